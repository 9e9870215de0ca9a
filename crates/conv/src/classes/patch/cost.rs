//! The instructions and the waits of a tiling.

use purlin_core::internal::Launch;
use purlin_core::{DType, GpuInfo};
use purlin_layer::Precision;

use super::{Patch, SECTOR_PIXELS, stores_pairs};
use crate::class::Work;
use crate::geometry::{Layout, Shape};
use crate::mirrored::patch::WARP_PIXELS;
use crate::problem::Problem;

pub(super) fn work(problem: &Problem, tiling: &Patch, launch: &Launch, gpu: &GpuInfo) -> Work {
    // Cycles of one scheduler.
    const MMA_CYCLES: f64 = 8.5;
    const STEP_CYCLES: f64 = 35.0;
    const ITEM_CYCLES: f64 = 260.0;
    const WARP_CYCLES: f64 = 150.0;
    /// A block's wait for its patch, which the other blocks of its SM hide.
    const LATENCY_CYCLES: f64 = 3000.0;
    /// Blocks that copy vectors keep in step, so this share of one block's life overlaps nothing.
    const EXPOSED: f64 = 0.385;
    /// As the kernel's registers allow.
    const WARPS_AN_SM: usize = 16;

    let (layer, Patch { bundles, tile, tiles, block_chunks, .. }) = (&problem.layer, *tiling);
    let products = if layer.dtype == DType::F32 && layer.precision != Precision::Tf32 { 3 } else { 1 };
    let item_cycles =
        ITEM_CYCLES + bundles.steps as f64 * (STEP_CYCLES + MMA_CYCLES * (2 * bundles.blocks * products) as f64);
    let (blocks, warps) = (launch.grid[0] as usize * launch.grid[1] as usize, launch.block[0] as usize / 32);
    let items = (tile[0] * tile[1]).div_ceil(tiling.warp_step) * block_chunks;
    // A quarter of shared memory is better left to L1, for the weights.
    let resident = (gpu.shared_bytes_per_block as usize * 3 / 4 / launch.shared_bytes as usize)
        .clamp(1, WARPS_AN_SM / warps)
        .min(blocks.div_ceil(gpu.sms as usize));
    let (rounds, setup_cycles) = (items.div_ceil(warps), copy_cycles(problem, tiling) + warps as f64 * WARP_CYCLES);
    let issue_cycles = (items as f64 * item_cycles + setup_cycles) / 4.0;
    // A warp alone runs at about half of its scheduler's rate.
    let alone_cycles = LATENCY_CYCLES + 2.0 * (rounds as f64 * item_cycles + setup_cycles / warps as f64);
    let cycles = (issue_cycles.powi(3) + (alone_cycles / resident as f64).powi(3)).cbrt();
    let cuts_pairs = stores_pairs(problem) && tiles[1] > 1;
    let cut_slowdown = if cuts_pairs { 1.0 + SECTOR_PIXELS as f64 / tile[1] as f64 / 2.0 } else { 1.0 };
    let exposed_cycles = if tiling.copies_vectors { EXPOSED * alone_cycles } else { 0.0 };
    let added_cycles = exposed_cycles + single_element_cycles(problem, tiling, rounds) / f64::from(gpu.sms);
    let Work { dram_us, issue_us, .. } = Work::new(problem, gpu, blocks, cycles);
    let waiting_us = added_cycles / f64::from(gpu.sm_clock_mhz);
    Work { dram_us: cut_slowdown * dram_us, issue_us: cut_slowdown * issue_us, waiting_us }
}

/// Of one block's patch.
fn copy_cycles(problem: &Problem, tiling: &Patch) -> f64 {
    const COPY_CYCLES: f64 = 45.0;
    /// What it adds when a block takes one sector of each pixel. It adds less for more.
    const ONE_SECTOR_CYCLES: f64 = 22.0;

    let Patch { bundles, patch, block_bundles, .. } = *tiling;
    let bytes = block_bundles * bundles.channels * problem.layer.dtype.size_bytes();
    let pixel_copies = if tiling.copies_vectors { bytes / 16 } else { block_bundles * bundles.units };
    let is_scattered = problem.layer.layout == Layout::Nhwc && bundles.count > 1;
    let scattered = if is_scattered { ONE_SECTOR_CYCLES * 32.0 / bytes as f64 } else { 0.0 };
    (problem.depth.filter * (patch[0] * patch[1] * pixel_copies).div_ceil(32)) as f64 * (COPY_CYCLES + scattered)
}

/// What it adds to load or store elements in less than whole units and runs. Each warp takes `rounds` items.
fn single_element_cycles(problem: &Problem, tiling: &Patch, rounds: usize) -> f64 {
    // Cycles of an SM for each element.
    const PLANAR_INPUT: f64 = 0.15;
    const PLANAR_OUTPUT: f64 = 0.1;
    const TURNED_OUTPUT: f64 = 0.35;
    /// For each doubling of the rounds. L2 merges the parts of a sector only if they come at about the same time.
    const LATE_OUTPUT: f64 = 0.125;
    const SCATTERED_OUTPUT: f64 = 1.5;

    let (bundles, is_planar) = (tiling.bundles, problem.layer.layout == Layout::Nchw);
    let input = if is_planar && problem.layer.dtype != DType::F32 { PLANAR_INPUT } else { 0.0 };
    let output = match is_planar {
        _ if tiling.warp_step < WARP_PIXELS => PLANAR_OUTPUT,
        _ if tiling.turns_pixels => TURNED_OUTPUT + LATE_OUTPUT * (rounds.min(16) as f64).log2(),
        true => PLANAR_OUTPUT,
        false if bundles.filters.is_multiple_of(2 * bundles.blocks) => 0.0,
        false => SCATTERED_OUTPUT,
    };
    let elements = |shape: Shape| shape.iter().product::<usize>() as f64;
    input * elements(problem.input_shape()) + output * elements(problem.output_shape())
}
