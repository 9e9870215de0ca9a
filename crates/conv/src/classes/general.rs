//! Any layer on any views, slowly.

use purlin_core::internal::{Launch, MAX_GRID_X, fatbin};
use purlin_core::{GpuInfo, Result};

use crate::class::{Class, Obstacle, Offer, Run, Tiling, WARP_SET_THREADS, Work};
use crate::forms::group_panels;
use crate::problem::Problem;
use crate::views::Views;

pub(crate) static CLASS: Class = Class { name: "general", fatbin: fatbin!("general"), uses_tensor_cores: false, offer };

#[derive(Debug)]
struct General;

/// It takes empty problems too.
fn offer(problem: &Problem, gpu: &GpuInfo) -> Result<Offer, Obstacle> {
    // Its loads wait on one another, so these count stalls as well.
    const SETUP_CYCLES: f64 = 600.0;
    const TAP_CYCLES: f64 = 300.0;

    let layer = &problem.layer;
    let tiles = problem.pixels().div_ceil(WARP_SET_THREADS) * layer.groups * group_panels(layer);
    let launch = Launch::linear(tiles.min(MAX_GRID_X as usize) as u32, WARP_SET_THREADS as u32);
    let work = Work::new(problem, gpu, tiles, SETUP_CYCLES + TAP_CYCLES * layer.taps() as f64);
    Ok(Offer { tiling: std::sync::Arc::new(General), launch, work })
}

impl Tiling for General {
    fn entry(&self, _problem: &Problem) -> String {
        "general".into()
    }

    fn takes(&self, _views: &Views) -> bool {
        true
    }

    unsafe fn launch(&self, run: &Run<'_>) -> Result<()> {
        let params = run.base;
        // SAFETY: the caller's promise.
        unsafe { run.kernel.launch(run.launch, &params) }
    }
}
