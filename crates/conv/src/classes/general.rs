//! Any layer on any views, forward or transposed, slowly.

use std::sync::Arc;

use purlin_core::internal::{Launch, MAX_GRID_X, fatbin};
use purlin_core::{GpuInfo, Result};

use crate::axis::Axis;
use crate::class::{Class, Obstacle, Offer, Run, Scope, Tiling, WARP_SET_THREADS, Work};
use crate::forms::{Form, group_panels};
use crate::mirrored::general::GeneralParams;
use crate::params;
use crate::problem::{Direction, Problem};
use crate::selection::Selection;
use crate::views::Views;

pub(crate) static CLASS: Class = Class {
    name: "general",
    fatbin: fatbin!("general"),
    uses_tensor_cores: false,
    scope: Scope { directions: &[Direction::Forward, Direction::Transposed], takes_depth: true },
    reads: &[Form::Panels],
    offer,
};

#[derive(Debug)]
struct General;

/// It takes empty problems too.
fn offer(problem: &Problem, gpu: &GpuInfo) -> Result<Offer, Obstacle> {
    // Its loads wait on one another, so these count stalls as well.
    const SETUP_CYCLES: f64 = 600.0;
    const TAP_CYCLES: f64 = 300.0;

    let is_transposed = problem.direction == Direction::Transposed;
    let layer = &Selection::whole(&problem.layer, is_transposed).layer(&problem.layer);
    let [images, _, depth, rows, columns] = problem.operand_sizes()[1];
    let tiles = (images * depth * rows * columns).div_ceil(WARP_SET_THREADS) * layer.groups * group_panels(layer);
    let launch = Launch::linear(tiles.min(MAX_GRID_X as usize) as u32, WARP_SET_THREADS as u32);
    // A warp takes as long as its pixel with the most taps.
    let taps = |axis: &Axis| axis.filter.div_ceil(if is_transposed { axis.tap_step() } else { 1 });
    let terms = layer.group_channels() * problem.axes().iter().map(taps).product::<usize>();
    let work = Work::new(problem, gpu, tiles, SETUP_CYCLES + TAP_CYCLES * terms as f64);
    Ok(Offer { tiling: Arc::new(General), launch, work })
}

impl Tiling for General {
    fn entry(&self, problem: &Problem) -> String {
        if Scope::PLANES.check(problem).is_ok() { "general" } else { "general_volume" }.into()
    }

    fn takes(&self, _views: &Views) -> bool {
        true
    }

    unsafe fn launch(&self, run: &Run<'_>) -> Result<()> {
        let params = GeneralParams {
            p: run.base,
            depth: params::depth(run.problem, run.views),
            is_transposed: (run.problem.direction == Direction::Transposed).into(),
            tap_steps: run.problem.axes().map(|axis| axis.tap_step() as u32),
        };
        // SAFETY: the caller's promise.
        unsafe { run.kernel.launch(run.launch, &params) }
    }
}
