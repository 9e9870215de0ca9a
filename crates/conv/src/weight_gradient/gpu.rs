//! The kernels of one plan, in the order in which they run.

use purlin_core::{Gpu, Result};
use purlin_layout::Side;

use super::BoundGradients;
use super::bias::BiasSums;
use super::partial_sums::Adder;
use crate::launchers::Launchers;
use crate::planner::Schedule;
use crate::problem::Problem;

#[derive(Debug)]
pub(super) struct Kernels {
    weights: Launchers,
    bias: BiasSums,
    adder: Adder,
}

impl Kernels {
    pub(super) fn load(gpu: &Gpu, problem: &Problem, schedules: Vec<Schedule>) -> Result<Self> {
        let weights = Launchers::load(gpu, problem, schedules)?;
        Ok(Self { weights, bias: BiasSums::load(gpu, problem)?, adder: Adder::load(gpu)? })
    }

    pub(super) fn chosen(&self) -> &Schedule {
        &self.weights.schedules[0]
    }

    /// The two gradients use it in turn.
    pub(super) fn scratch_bytes(&self) -> usize {
        self.weights.scratch_bytes().max(self.bias.sums.bytes())
    }

    /// `bound` and the scratch at `scratch` were made for the plan's problem.
    pub(super) fn run(&self, bound: BoundGradients<'_>, scratch: u64) -> Result<()> {
        let BoundGradients { factors, weights, bias, update } = bound;
        if !weights.shape().contains(&0) {
            let schedule = self.weights.sum_weights(factors.each_ref(), scratch)?;
            let sums = schedule.partial_sums().expect("each schedule of the weights' gradient has them");
            let target = Side { address: weights.address(), strides: weights.strides(), dtype: weights.dtype() };
            // SAFETY: that kernel left these sums in the scratch, and the target was bound at their sizes.
            unsafe { self.adder.launch(&sums, scratch, target, update) }?;
        }
        let Some((bias, gradient)) = bias.filter(|(bias, _)| bias.shape() != [0]) else { return Ok(()) };
        let target = Side { address: bias.address(), strides: [bias.strides()[0], 0, 0, 0, 0], dtype: bias.dtype() };
        // SAFETY: both were bound for the problem, and the scratch has room for the sums.
        unsafe {
            self.bias.launch(&gradient, scratch)?;
            self.adder.launch(&self.bias.sums.into(), scratch, target, update)
        }
    }
}
