//! The weights' gradient of any layer on any views, slowly.

use std::sync::Arc;

use purlin_core::internal::{Launch, MAX_GRID_X, fatbin};
use purlin_core::{GpuInfo, Result};

use crate::class::{Class, Obstacle, Offer, Run, Scope, Tiling, WARP_SET_THREADS, Work};
use crate::forms::group_panels;
use crate::mirrored::general_weights::GeneralWeightsParams;
use crate::params;
use crate::problem::{Direction, Problem};
use crate::views::Views;
use crate::weight_gradient::PartialSums;

pub(crate) static CLASS: Class = Class {
    name: "general-weights",
    fatbin: fatbin!("general_weights"),
    uses_tensor_cores: false,
    scope: Scope { directions: &[Direction::Weights], takes_depth: true },
    reads: &[],
    offer,
};

const LANES: usize = 32;
const BLOCK_WARPS: usize = WARP_SET_THREADS / LANES;
/// A lane's 128 terms of such a slice are what the kernel sums apart, and the rows of dy stay in the cache.
const SLICE_PIXELS: usize = 4096;
/// The kernel that adds the slices then gives each thread few enough terms to stay accurate.
const MOST_SLICES: usize = 8192;

#[derive(Debug)]
struct GeneralWeights {
    sums: PartialSums,
}

/// It takes empty problems too.
fn offer(problem: &Problem, gpu: &GpuInfo) -> Result<Offer, Obstacle> {
    // Its loads wait on one another, so these count stalls as well.
    const SETUP_CYCLES: f64 = 600.0;
    const PIXEL_CYCLES: f64 = 600.0;

    let layer = &problem.layer;
    let slices = problem.pixels().div_ceil(SLICE_PIXELS).clamp(1, PartialSums::most_slices(problem).min(MOST_SLICES));
    let blocks = (slices * layer.groups * group_panels(layer) * layer.taps()).div_ceil(BLOCK_WARPS);
    let launch = Launch::linear(blocks.min(MAX_GRID_X as usize) as u32, WARP_SET_THREADS as u32);
    let cycles = SETUP_CYCLES + PIXEL_CYCLES * problem.pixels().div_ceil(slices * LANES) as f64;
    let sums = PartialSums { slices, sizes: layer.weight_sizes, order: PartialSums::ROW_MAJOR };
    Ok(Offer { tiling: Arc::new(GeneralWeights { sums }), launch, work: Work::new(problem, gpu, blocks, cycles) })
}

impl Tiling for GeneralWeights {
    fn entry(&self, _problem: &Problem) -> String {
        "general_weights".into()
    }

    fn takes(&self, _views: &Views) -> bool {
        true
    }

    fn partial_sums(&self) -> Option<PartialSums> {
        Some(self.sums)
    }

    fn notes(&self) -> String {
        format!(", {} slices", self.sums.slices)
    }

    unsafe fn launch(&self, run: &Run<'_>) -> Result<()> {
        let params = GeneralWeightsParams {
            p: run.base,
            depth: params::depth(run.problem, run.views),
            sums: run.scratch,
            slices: self.sums.slices as u64,
            slice_pixels: run.problem.pixels().div_ceil(self.sums.slices).next_multiple_of(LANES) as u64,
        };
        // SAFETY: the caller's promise.
        unsafe { run.kernel.launch(run.launch, &params) }
    }
}
