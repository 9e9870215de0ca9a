//! Schedules `patch.cu`, whose terms `patch.cuh` explains.

mod bundles;
mod cost;

use std::fmt;

use purlin_core::internal::{Launch, MAX_GRID_X, MAX_GRID_YZ};
use purlin_core::{DType, GpuInfo};
use purlin_matmul::Precision;

pub(crate) use bundles::Bundles;
use bundles::STEP_BYTES;

use super::{Obstacle, OwnSchedule, Tiling, cheapest};
use crate::geometry::Layout;
use crate::problem::Problem;
use crate::variants::Variant;

/// Of a 16-bit plane.
const SECTOR_PIXELS: usize = 16;

/// Pairs are for rows and then columns.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PatchTiling {
    pub(crate) bundles: Bundles,
    pub(crate) tile: [usize; 2],
    pub(crate) tiles: [usize; 2],
    pub(crate) patch: [usize; 2],
    pub(crate) block_bundles: usize,
    /// Of all those bundles.
    pub(crate) block_chunks: usize,
    pub(crate) pixel_pitch: usize,
    /// Whether lanes trade their outputs, so that each store covers 32 pixels of one plane.
    pub(crate) turns_pixels: bool,
    /// Whether it copies 16 bytes at a time, where the input's view allows that.
    pub(crate) copies_vectors: bool,
}

impl PatchTiling {
    /// What the launch does not show.
    pub(super) fn write_notes(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.block_bundles > 1 {
            write!(f, ", {} bundles a block", self.block_bundles)?;
        }
        f.write_str(if self.turns_pixels { ", stores by plane" } else { "" })
    }
}

fn stores_pairs(problem: &Problem) -> bool {
    let layer = &problem.layer;
    layer.layout == Layout::Nchw && layer.output_type() != DType::F32 && problem.columns.output.is_multiple_of(2)
}

pub(super) fn schedule(problem: &Problem, gpu: &GpuInfo) -> Result<OwnSchedule, Obstacle> {
    let (layer, axes, bundles) = (&problem.layer, [problem.rows, problem.columns], Bundles::of(&problem.layer)?);
    let arithmetic = match (layer.dtype, layer.precision) {
        (DType::F32, Precision::Tf32) => "tf32".into(),
        (dtype, _) => dtype.to_string(),
    };
    let turns_pixels =
        layer.layout == Layout::Nchw && !stores_pairs(problem) && !problem.columns.output.is_multiple_of(8);
    let copies_vectors =
        layer.layout == Layout::Nhwc && (bundles.channels * layer.dtype.size_bytes()).is_multiple_of(16);
    let is_plain = bundles.blocks == 4 && !turns_pixels && !copies_vectors;
    let entry = format!("patch_{arithmetic}_b{}{}", bundles.blocks, if is_plain { "_plain" } else { "" });
    let candidate = |limits: [usize; 2], block_bundles: usize, block_chunks: usize, warps: usize| {
        let tiles = [0, 1].map(|axis| axes[axis].output.div_ceil(limits[axis]));
        let tile = [0, 1].map(|axis| axes[axis].output.div_ceil(tiles[axis]));
        // A plane's rows are best cut between sectors, and seldom.
        let cuts_pairs = stores_pairs(problem) && tiles[1] > 1;
        let tile = [tile[0], tile[1].next_multiple_of(if cuts_pairs { limits[1].min(SECTOR_PIXELS) } else { 1 })];
        let patch = [0, 1].map(|axis| axes[axis].reach(tile[axis]));
        let pixels = patch[0].checked_mul(patch[1]).filter(|&pixels| pixels < 1 << 16)?;
        let pixel_pitch = bundles.pixel_pitch(layer, block_bundles);
        let shared_bytes = pixels * pixel_pitch * bundles.unit_bytes
            + bundles.steps * STEP_BYTES / bundles.unit_bytes * size_of::<u32>();
        let grid = [
            problem.batch * tiles[0] * tiles[1] * bundles.count / block_bundles,
            (block_bundles * bundles.chunks).div_ceil(block_chunks),
        ];
        if shared_bytes > gpu.shared_bytes_per_block as usize
            || grid[0] > MAX_GRID_X as usize
            || grid[1] > MAX_GRID_YZ as usize
        {
            return None;
        }
        let launch = Launch {
            grid: [grid[0] as u32, grid[1] as u32, 1],
            shared_bytes: shared_bytes as u32,
            ..Launch::linear(0, 32 * warps as u32)
        };
        let tiling = PatchTiling {
            bundles,
            tile,
            tiles,
            patch,
            block_bundles,
            block_chunks,
            pixel_pitch,
            turns_pixels,
            copies_vectors,
        };
        let cost_us = cost::patch_us(problem, &tiling, &launch, gpu);
        Some(OwnSchedule {
            variant: Variant::Patch,
            entry: entry.clone(),
            launch,
            tiling: Tiling::Patch(tiling),
            cost_us,
        })
    };
    let mut best = None;
    let widths = if problem.rows.output == 1 { &[32, 64, 128, 256, 512, 1024][..] } else { &[8, 16, 32, 64, 128] };
    for limits in [1, 2, 4, 8, 16, 32].into_iter().flat_map(|height| widths.iter().map(move |&width| [height, width])) {
        let whole = bundles.sets(layer).map(|set| (set, set * bundles.chunks));
        for (block_bundles, block_chunks) in whole.chain([(1, bundles.chunks.div_ceil(4))]) {
            let each = [2, 4, 8].into_iter().filter_map(|warps| candidate(limits, block_bundles, block_chunks, warps));
            best = cheapest(best.into_iter().chain(each));
        }
    }
    best.ok_or("its patch does not fit shared memory")
}
