//! The gradients of the weights and the bias, one value at a time.
#![forbid(unsafe_code)]

use purlin_core::internal::Input;
use purlin_core::{Cpu, Result, ViewMut};

use super::elements::{load, store_each};
use crate::geometry::{position_of, reorder_from_nchw, reorder_to_nchw};
use crate::problem::Problem;
use crate::weight_gradient::{BoundGradients, Update};

#[derive(Debug)]
pub(crate) struct WeightTasks {
    cpu: Cpu,
    problem: Problem,
}

impl WeightTasks {
    pub(crate) fn new(cpu: &Cpu, problem: &Problem) -> Self {
        Self { cpu: cpu.clone(), problem: *problem }
    }

    pub(crate) fn scratch_bytes(&self) -> usize {
        0
    }

    /// `bound` was made for the problem of these tasks.
    pub(crate) fn run(&self, bound: BoundGradients<'_>, _scratch: ViewMut<'_>) -> Result<()> {
        let BoundGradients { factors, mut weights, bias, update } = bound;
        let kept = |old| if update == Update::Accumulate { old } else { 0.0 };
        store_each(&self.cpu, &mut weights, &|position, old| kept(old) + self.weight(&factors, position));
        if let Some((mut bias, gradient)) = bias {
            store_each(&self.cpu, &mut bias, &|[channel], old| kept(old) + self.bias(&gradient, channel));
        }
        Ok(())
    }

    fn load(&self, values: &Input<'_, 5>, image: usize, channel: usize, [d, h, w]: [usize; 3]) -> f64 {
        load(values, reorder_from_nchw(self.problem.layer.layout, [image, channel, d, h, w]))
    }

    fn weight(&self, [x, y]: &[Input<'_, 5>; 2], [filter, channel, tap @ ..]: [usize; 5]) -> f64 {
        let layer = &self.problem.layer;
        let (channel, mut sum) = (filter / layer.group_filters() * layer.group_channels() + channel, 0.0);
        for image in 0..self.problem.batch {
            self.problem.for_each_window(tap, |pixel, under| {
                sum +=
                    self.load(y, image, filter, pixel) * under.map_or(0.0, |cell| self.load(x, image, channel, cell));
            });
        }
        sum
    }

    fn bias(&self, gradient: &Input<'_, 5>, channel: usize) -> f64 {
        let [images, _, depth, rows, columns] = reorder_to_nchw(self.problem.layer.layout, gradient.shape());
        let sizes = [images, depth, rows, columns];
        let positions = (0..sizes.iter().product()).map(|index| position_of(index, sizes));
        positions.fold(0.0, |sum, [image, pixel @ ..]| sum + self.load(gradient, image, channel, pixel))
    }
}
