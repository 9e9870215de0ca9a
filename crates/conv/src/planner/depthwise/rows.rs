//! Schedules `depthwise_rows.cu`.

use purlin_core::internal::Launch;
use purlin_core::{DType, GpuInfo};

use super::require_depthwise;
use crate::geometry::{Axis, Layout, MAX_SIZE};
use crate::planner::{Obstacle, OwnSchedule, Tiling, WARP_SET_THREADS, cost_us};
use crate::problem::Problem;
use crate::variants::Variant;

#[derive(Debug, Clone, Copy)]
pub(crate) struct RowsTiling {
    /// A thread's adjacent outputs.
    pub(crate) width: usize,
    pub(crate) row_tiles: usize,
    pub(crate) threads: usize,
}

pub(in crate::planner) fn schedule(problem: &Problem, gpu: &GpuInfo) -> Result<OwnSchedule, Obstacle> {
    const SETUP_CYCLES: usize = 130;
    const INPUT_ROW_CYCLES: usize = 9;
    /// With fewer outputs an SM, tiles of 7x4 leave it short of threads.
    const MANY_OUTPUTS: usize = 2048 * 7 * 4;

    let Problem { layer, rows, columns, .. } = problem;
    require_depthwise(layer)?;
    let is_plain = |axis: &Axis| (axis.filter, axis.stride, axis.dilation) == (rows.filter, 1, 1);
    if layer.layout != Layout::Nchw || !matches!(rows.filter, 3 | 5 | 7) || !is_plain(rows) || !is_plain(columns) {
        return Err("it takes NCHW, and filters of 3x3, 5x5 or 7x7 at stride 1 without dilation");
    }
    if columns.output != columns.input || columns.pad_before != columns.filter / 2 || !columns.input.is_multiple_of(2) {
        return Err("it takes an even width, which equal padding on both sides keeps");
    }
    let is_large = problem.pixels() * layer.filters() >= gpu.sms as usize * MANY_OUTPUTS;
    let [height, width] = match (columns.input.is_multiple_of(4), rows.filter, layer.dtype) {
        (true, 3, _) => [2, 4],
        (true, 5, _) | (true, 7, DType::F32) if is_large => [7, 4],
        _ => [7, 2],
    };
    let row_tiles = rows.output.div_ceil(height);
    let threads = problem.batch * layer.filters() * row_tiles * (columns.output / width);
    if threads > MAX_SIZE - WARP_SET_THREADS {
        return Err("it takes fewer than 2^31 tiles of outputs");
    }
    let blocks = threads.div_ceil(WARP_SET_THREADS);
    let cycles = SETUP_CYCLES + rows.reach(height) * INPUT_ROW_CYCLES + height * width * layer.taps();
    Ok(OwnSchedule {
        variant: Variant::DepthwiseRows,
        entry: format!("rows_{}_f{}_{height}x{width}", layer.dtype, rows.filter),
        launch: Launch::linear(blocks as u32, WARP_SET_THREADS as u32),
        tiling: Tiling::Rows(RowsTiling { width, row_tiles, threads }),
        cost_us: cost_us(problem, gpu, blocks, cycles as f64),
    })
}
