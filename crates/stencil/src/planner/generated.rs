//! Chooses the generated kernels of a [linear](super::linear) stencil.
#![forbid(unsafe_code)]

use std::sync::Arc;

use purlin_core::GpuInfo;

use super::linear::{Form, MOST_WEIGHTS, pipeline, weights};
use crate::axis::Boundary;
use crate::channels;
use crate::generator::{Frame, Marching, Region, recall_fastest};
use crate::problem::Problem;

/// It bounds the time of planning, and a kernel for more would be too long.
const MOST_TAPS: usize = 1024;

/// The kernels of one step. A run chooses between them, and must not compile.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Step {
    pub(crate) plain: Arc<Marching>,
    pub(crate) updating: Arc<Marching>,
    /// Without an update, on the problem with [merged](channels::merge) channels, where that is faster.
    pub(crate) merged: Option<Arc<Marching>>,
}

/// The generator writes no kernel for such a problem.
pub(super) fn sums_nothing(problem: &Problem) -> bool {
    problem.tap_count() == 0 || problem.written_len() == 0 || problem.axes.iter().any(|axis| axis.summed().is_empty())
}

/// The fastest kernel of these forms.
fn fastest(problem: &Problem, card: &GpuInfo, forms: &[Form]) -> Result<Arc<Marching>, String> {
    let taps = problem.factor_tap_count().unwrap_or(problem.taps.len());
    if taps > MOST_TAPS || weights(problem).0.len() > MOST_WEIGHTS {
        return Err(format!("it takes up to {MOST_TAPS} taps, with {MOST_WEIGHTS} different weights"));
    }
    let written = [0, 1, 2].map(|axis| {
        let (written, origin) = (&problem.written[axis], problem.axes[axis].origin());
        written.start + origin..written.end + origin
    });
    let [shots, sizes @ ..] = problem.input_sizes();
    let in_frame = |&frame: &Frame| {
        let region = Region { frame, shots, sizes: frame.axes(sizes), written: frame.axes(written.clone()) };
        forms.iter().map(move |&form| recall_fastest(pipeline(problem, frame, form), &region, card))
    };
    Ok(Marching::fastest_of(Frame::all(problem.rank).iter().flat_map(in_frame))?)
}

/// The fastest kernel for a pass of several steps without an update.
pub(super) fn fused(problem: &Problem, card: &GpuInfo, steps: usize) -> Result<Arc<Marching>, String> {
    if problem.factors.is_some() {
        return Err("it takes no weights that are summed axis by axis".into());
    }
    // Partial sums read each plane once. A 3-D star does that anyway, and then needs fewer registers without them.
    let is_star = problem.taps.iter().all(|tap| tap.offset.iter().filter(|&&along| along != 0).count() <= 1);
    let is_eager = !(problem.is_flux || is_star && problem.rank == 3);
    let form = Form { steps, updates: false, channels: 1, rereads: false, is_eager };
    fastest(problem, card, &[form])
}

impl Step {
    /// The fastest kernels. There are none if nothing is summed.
    pub(super) fn new(problem: &Problem, card: &GpuInfo) -> Result<Option<Self>, String> {
        if sums_nothing(problem) {
            return Ok(None);
        }
        let step = |problem: &Problem, updates: bool, channels: usize| {
            let forms =
                [false, true].map(|rereads| Form { steps: 1, updates, channels, rereads, is_eager: !problem.is_flux });
            let keeps = problem.axes.iter().any(|axis| axis.boundary == Boundary::Keep && axis.radius > 0);
            fastest(problem, card, if updates || keeps { &forms } else { &forms[..1] })
        };
        let (plain, updating) = (step(problem, false, 1)?, step(problem, true, 1)?);
        let merged = channels::merge(problem).and_then(|merged| step(&merged, false, problem.axes[2].size).ok());
        Ok(Some(Self { merged: merged.filter(|merged| merged.time_us < plain.time_us), plain, updating }))
    }

    /// What makes the step on contiguous grids, without an update.
    pub(super) fn usual(&self) -> &Marching {
        self.merged.as_ref().unwrap_or(&self.plain)
    }
}

#[cfg(test)]
mod tests {
    use purlin_core::internal::cards;

    use super::*;
    use crate::{Stencil, Sweep};

    #[test]
    fn another_sigma_of_the_same_radius_needs_no_other_kernel() {
        for least in [0.4, 1.9] {
            let ptx = |nth: u8| {
                let sigma = least + 0.01 * f64::from(nth);
                let problem =
                    Problem::new(&Stencil::gaussian(&[sigma, sigma, 0.0]).unwrap(), &Sweep::new(&[400, 600, 3]));
                Step::new(&problem.unwrap(), &cards()[0]).unwrap().unwrap().usual().ptx().to_owned()
            };
            assert!((1..20).all(|nth| ptx(nth) == ptx(0)), "{least}");
        }
    }
}
