//! 1x1 filters on 16-bit planes as they lie.

use purlin_core::internal::{Divisor, Launch, MAX_GRID_X, fatbin};
use purlin_core::{DType, GpuInfo, Result};

use crate::class::{Class, Obstacle, Offer, Run, Scope, Tiling, WARP_SET_THREADS, Work};
use crate::forms::{Form, product_weights};
use crate::geometry::{Layout, MAX_SIZE};
use crate::mirrored::pointwise::{PointwiseParams, RUN as PIXEL_RUN, WARP_RUNS, WARPS};
use crate::problem::Problem;
use crate::views::Views;

pub(crate) static CLASS: Class = Class {
    name: "pointwise",
    fatbin: fatbin!("pointwise"),
    uses_tensor_cores: true,
    scope: Scope::PLANES,
    reads: &[Form::MATRICES],
    offer,
};

const BLOCK_RUNS: usize = WARPS * WARP_RUNS;

#[derive(Debug)]
struct Pointwise {
    tile_filters: usize,
}

fn offer(problem: &Problem, gpu: &GpuInfo) -> Result<Offer, Obstacle> {
    const SETUP_CYCLES: f64 = 150.0;
    const FILTER_CYCLES: f64 = 10.0;
    /// For each round of 32 channels: its loads, each filter's products, and the wait of a warp that is alone.
    const ROUND_CYCLES: f64 = 260.0;
    const PRODUCT_CYCLES: f64 = 4.0;
    const ROUND_US: f64 = 0.5;

    let Problem { layer, rows, columns, .. } = problem;
    if layer.dtype == DType::F32 || layer.layout != Layout::Nchw || layer.groups != 1 {
        return Err("it takes 16-bit NCHW without groups");
    }
    if !problem.is_pointwise() {
        return Err("it takes 1x1 filters at stride 1 without padding");
    }
    product_weights(layer).ok_or("it takes 8 or more channels")?;
    if !(rows.input * columns.input).is_multiple_of(PIXEL_RUN) || problem.pixels() > MAX_SIZE {
        return Err("it takes planes of a multiple of 8 pixels, and fewer than 2^31 in all");
    }
    let rounds = layer.group_channels().div_ceil(32) as f64;
    let candidate = |tile_filters: usize| {
        let blocks = problem.pixels().div_ceil(PIXEL_RUN * BLOCK_RUNS) * layer.filters().div_ceil(tile_filters);
        let filters = tile_filters as f64;
        let cycles = SETUP_CYCLES + FILTER_CYCLES * filters + rounds * (ROUND_CYCLES + PRODUCT_CYCLES * filters);
        let work = Work { waiting_us: ROUND_US * (rounds - 1.0), ..Work::new(problem, gpu, blocks, cycles) };
        let launch = Launch::linear(blocks as u32, WARP_SET_THREADS as u32);
        (blocks <= MAX_GRID_X as usize).then_some((Pointwise { tile_filters }, launch, work))
    };
    Offer::best_of([16, 32].into_iter().filter_map(candidate))
        .ok_or("its grid cannot hold this many pixels and filters")
}

impl Tiling for Pointwise {
    fn entry(&self, problem: &Problem) -> String {
        format!("pointwise_{}_{}", problem.layer.dtype, self.tile_filters)
    }

    fn takes(&self, views: &Views) -> bool {
        views.all().all(|view| view.has_short_steps() && view.has_runs_of_pixels(PIXEL_RUN))
    }

    unsafe fn launch(&self, run: &Run<'_>) -> Result<()> {
        let (runs, weights) = (run.problem.pixels() / PIXEL_RUN, run.forms.matrices().exact());
        let params = PointwiseParams {
            p: run.base,
            weights: weights.base,
            plane_runs: Divisor::new(runs / run.problem.batch),
            filter_tiles: Divisor::new(run.problem.layer.filters().div_ceil(self.tile_filters)),
            weights_pitch: weights.row_stride as u32,
            runs: runs as u32,
        };
        // SAFETY: the caller's promise.
        unsafe { run.kernel.launch(run.launch, &params) }
    }
}
