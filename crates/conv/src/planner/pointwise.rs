//! Schedules `pointwise.cu`.

use purlin_core::internal::{Launch, MAX_GRID_X};
use purlin_core::{DType, GpuInfo};

use super::{Obstacle, OwnSchedule, Tiling, WARP_SET_THREADS, cheapest, cost_us, is_pointwise, product_weights};
use crate::geometry::{Layout, MAX_SIZE};
use crate::problem::Problem;
use crate::variants::Variant;

/// The pixels that the kernel loads and stores at once.
pub(crate) const PIXEL_RUN: usize = 8;
const BLOCK_RUNS: usize = WARP_SET_THREADS / 32 * 8;

pub(super) fn schedule(problem: &Problem, gpu: &GpuInfo) -> Result<OwnSchedule, Obstacle> {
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
    if !is_pointwise(problem) {
        return Err("it takes 1x1 filters at stride 1 without padding");
    }
    product_weights(layer).ok_or("it takes 8 or more channels")?;
    if !(rows.input * columns.input).is_multiple_of(PIXEL_RUN) || problem.pixels() > MAX_SIZE {
        return Err("it takes planes of a multiple of 8 pixels, and fewer than 2^31 in all");
    }
    let rounds = layer.group_channels().div_ceil(32) as f64;
    let candidate = |tile_filters: usize| {
        let filter_tiles = layer.filters().div_ceil(tile_filters);
        let blocks = problem.pixels().div_ceil(PIXEL_RUN * BLOCK_RUNS) * filter_tiles;
        let filters = tile_filters as f64;
        let cycles = SETUP_CYCLES + FILTER_CYCLES * filters + rounds * (ROUND_CYCLES + PRODUCT_CYCLES * filters);
        (blocks <= MAX_GRID_X as usize).then(|| OwnSchedule {
            variant: Variant::Pointwise,
            entry: format!("pointwise_{}_{tile_filters}", layer.dtype),
            launch: Launch::linear(blocks as u32, WARP_SET_THREADS as u32),
            tiling: Tiling::Pointwise(filter_tiles),
            cost_us: cost_us(problem, gpu, blocks, cycles) + ROUND_US * (rounds - 1.0),
        })
    };
    cheapest([16, 32].into_iter().filter_map(candidate)).ok_or("its grid cannot hold this many pixels and filters")
}
