//! The cost model: a launch takes as long as the slower of its memory traffic and its instructions.
#![forbid(unsafe_code)]

use purlin_core::internal::{Launch, blocks_that_fit};
use purlin_core::{DType, GpuInfo};

use super::stage::WARP;
use crate::problem::Problem;

/// What is left of a launch, and of the first loads' latency, when kernels overlap.
pub(crate) const LAUNCH_US: f64 = 1.8;
/// A copy reaches this much of the bandwidth that clock and bus allow.
pub(crate) const COPY_EFFICIENCY: f64 = 0.9;
/// The warp instructions that an SM issues in a clock, of 4 at most, and that one warp does when nothing competes.
const SM_INSTRUCTIONS_PER_CLOCK: f64 = 2.9;
const WARP_INSTRUCTIONS_PER_CLOCK: f64 = 0.36;

/// What each block of a launch does.
pub(super) struct Work {
    /// Issued by each warp. An access to shared memory counts as the instructions that fit in its time.
    pub(super) instructions: f64,
    /// The cells that it reads, halos included, over those that it writes.
    pub(super) read_ratio: f64,
    /// How many blocks an SM's registers hold.
    pub(super) most_blocks: usize,
}

/// How many f32 instructions take as long as one multiply-add.
pub(crate) fn fma_cost(card: &GpuInfo, dtype: DType) -> f64 {
    match (dtype, card.compute_capability) {
        (DType::F64, (8, 0)) => 4.0,
        (DType::F64, (9 | 10, _)) | (DType::F32, (8, 0)) => 2.0,
        (DType::F64, _) => 64.0,
        _ => 1.0,
    }
}

pub(super) fn time_us(problem: &Problem, card: &GpuInfo, launch: &Launch, work: &Work) -> f64 {
    let (blocks, warps) = (launch.grid[0] as usize, launch.block[0] as usize / WARP);
    let resident = blocks_that_fit(card, launch.shared_bytes as usize).clamp(1, work.most_blocks);
    let turns = blocks.div_ceil(card.sms as usize);
    let clocks_each = f64::max(
        (turns * warps) as f64 / SM_INSTRUCTIONS_PER_CLOCK,
        turns.div_ceil(resident) as f64 / WARP_INSTRUCTIONS_PER_CLOCK,
    );
    let compute_us = work.instructions * clocks_each / f64::from(card.sm_clock_mhz);

    // Neighbours read each other's halos, mostly from the L2 cache.
    let grids = 2.0 + 0.15 * (work.read_ratio - 1.0);
    let bytes = grids * (problem.written_len() * problem.dtype.size_bytes()) as f64;
    // Idle SMs move nothing, but the others then get up to a quarter more.
    let busy = blocks as f64 / (turns.max(1) * card.sms as usize) as f64;
    let memory_us = 1e6 * bytes / (COPY_EFFICIENCY * card.peak_bytes_per_second() * (1.25 * busy).clamp(1e-3, 1.0));
    // The two overlap less well the closer they are.
    LAUNCH_US + (compute_us.powi(8) + memory_us.powi(8)).powf(0.125)
}
