//! Schedules `depthwise_columns.cu`, `depthwise_rows.cu` and `depthwise_pixels.cu`.

use purlin_core::internal::{Launch, MAX_GRID_X};
use purlin_core::{DType, GpuInfo};

use super::{Obstacle, OwnSchedule, Tiling, WARP_SET_THREADS, cost_us};
use crate::geometry::{Axis, Layout, MAX_SIZE};
use crate::problem::{Conv2d, Problem};
use crate::variants::Variant;

const NOT_DEPTHWISE: Obstacle = "it takes one input channel a group, and fewer than 2^31 weights";

/// Whether the layer's weights are packed for these kernels.
pub(crate) fn is_depthwise(layer: &Conv2d) -> bool {
    layer.group_channels() == 1 && layer.filters() * layer.taps() <= MAX_SIZE
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct ColumnsTiling {
    pub(crate) row_tiles: usize,
    pub(crate) threads: usize,
}

pub(super) fn columns(problem: &Problem, gpu: &GpuInfo) -> Result<OwnSchedule, Obstacle> {
    const ROWS: usize = 7;
    const SETUP_CYCLES: usize = 130;
    const LOAD_CYCLES: usize = 7;
    const PRODUCT_CYCLES: f64 = 1.7;
    /// A thread waits for the loads of each of a filter's columns in turn, but for the first few.
    const COLUMN_US: f64 = 0.5;

    let Problem { layer, rows, columns, .. } = problem;
    if !is_depthwise(layer) {
        return Err(NOT_DEPTHWISE);
    }
    let (suffix, tile_rows, loads) = match (rows.filter, rows.stride, rows.dilation) {
        _ if rows.output < 3 => ("line".into(), 1, 2 * rows.filter),
        // Twice the rows pay where the filter is tall, unless they would be wasted or leave the chip short of threads.
        (height @ (5 | 7), 1, 1)
            if rows.output.div_ceil(ROWS).is_multiple_of(2)
                && problem.pixels() * layer.filters() > gpu.sms as usize * 2 * ROWS * 1024 =>
        {
            (format!("h{height}_tall"), 2 * ROWS, 2 * ROWS - 1 + height)
        }
        (height @ (3 | 5 | 7), stride @ (1 | 2), 1) => {
            (format!("h{height}_s{stride}"), ROWS, (ROWS - 1) * stride + height)
        }
        _ => ("any".into(), ROWS, ROWS * rows.filter),
    };
    let row_tiles = rows.output.div_ceil(tile_rows);
    let threads = problem.batch * layer.filters() * row_tiles * columns.output;
    if threads > MAX_SIZE - WARP_SET_THREADS {
        return Err("it takes fewer than 2^31 columns of outputs");
    }
    let blocks = threads.div_ceil(WARP_SET_THREADS);
    let column_cycles = (loads * LOAD_CYCLES) as f64 + PRODUCT_CYCLES * ((tile_rows + 2) * rows.filter) as f64;
    let cycles = SETUP_CYCLES as f64 + columns.filter as f64 * column_cycles;
    Ok(OwnSchedule {
        variant: Variant::DepthwiseColumns,
        entry: format!("columns_{}_{suffix}", layer.dtype),
        launch: Launch::linear(blocks as u32, WARP_SET_THREADS as u32),
        tiling: Tiling::Columns(ColumnsTiling { row_tiles, threads }),
        cost_us: cost_us(problem, gpu, blocks, cycles) + COLUMN_US * columns.filter.saturating_sub(3) as f64,
    })
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct RowsTiling {
    /// A thread's adjacent outputs.
    pub(crate) width: usize,
    pub(crate) row_tiles: usize,
    pub(crate) threads: usize,
}

pub(super) fn rows(problem: &Problem, gpu: &GpuInfo) -> Result<OwnSchedule, Obstacle> {
    const SETUP_CYCLES: usize = 130;
    const INPUT_ROW_CYCLES: usize = 9;
    /// With fewer outputs an SM, tiles of 7x4 leave it short of threads.
    const MANY_OUTPUTS: usize = 2048 * 7 * 4;

    let Problem { layer, rows, columns, .. } = problem;
    if !is_depthwise(layer) {
        return Err(NOT_DEPTHWISE);
    }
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

/// Pairs are for rows and then columns.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PixelsTiling {
    pub(crate) chunks: usize,
    pub(crate) tiles: [usize; 2],
    pub(crate) patch: [usize; 2],
}

pub(super) fn pixels(problem: &Problem, gpu: &GpuInfo) -> Result<OwnSchedule, Obstacle> {
    // What the kernel was compiled for.
    const CHANNELS: usize = 32;
    const THREAD_TILE: [usize; 2] = [2, 7];
    const MAX_THREAD_TILES: usize = 16;
    /// Small enough for several blocks to share an SM.
    const MAX_SHARED_BYTES: usize = 56 << 10;
    const SETUP_CYCLES: usize = 250;
    const COPY_CYCLES: usize = 20;
    const LONE_SLOWDOWN: usize = 3;
    /// Over the times by which tilings are compared, with a filter wider than 3 at a stride of 1 and of 2.
    const WIDE_SLOWDOWN: [f64; 2] = [1.1, 1.5];

    let Problem { layer, rows, columns, .. } = problem;
    if !is_depthwise(layer) {
        return Err(NOT_DEPTHWISE);
    }
    if layer.layout != Layout::Nhwc || layer.group_filters() != 1 || !layer.groups.is_multiple_of(2) {
        return Err("it takes NHWC with an even number of channels, and one filter for each");
    }
    if !matches!((columns.filter, columns.stride, columns.dilation), (3 | 5 | 7, 1 | 2, 1)) {
        return Err("it takes filters 3, 5 or 7 wide, at a horizontal stride of 1 or 2 without dilation");
    }
    let (axes, pixel_bytes, chunks) =
        ([rows, columns], CHANNELS * layer.dtype.size_bytes(), layer.groups.div_ceil(CHANNELS));
    let candidate = |threads: [usize; 2]| {
        let tile = [0, 1].map(|axis| threads[axis] * THREAD_TILE[axis]);
        let (patch, tiles) = (
            [0, 1].map(|axis| axes[axis].reach(tile[axis])),
            [0, 1].map(|axis| axes[axis].output.div_ceil(tile[axis])),
        );
        let patch_bytes = patch[0].checked_mul(patch[1] * pixel_bytes).filter(|&bytes| bytes <= MAX_SHARED_BYTES)?;
        let shared_bytes = patch_bytes + layer.taps() * CHANNELS * size_of::<f32>();
        let blocks = problem.batch * tiles[0] * tiles[1] * chunks;
        if shared_bytes > MAX_SHARED_BYTES || blocks > MAX_GRID_X as usize {
            return None;
        }
        let line_cycles = 2 * THREAD_TILE[1] * columns.filter + 3 * columns.reach(THREAD_TILE[1]);
        let warp_cycles = SETUP_CYCLES + rows.filter * THREAD_TILE[0] * line_cycles;
        let cycles = ((threads[0] * threads[1]).div_ceil(2) * warp_cycles + patch_bytes.div_ceil(512) * COPY_CYCLES)
            as f64
            / 4.0;
        // Where memory is the limit, smaller blocks interleave their loads and arithmetic more finely.
        let cycles = cycles * if threads[0] * threads[1] > 8 && layer.taps() < 25 { 1.1 } else { 1.0 };
        let block = [CHANNELS / 2, threads[1], threads[0]].map(|size| size as u32);
        let launch = Launch { block, shared_bytes: shared_bytes as u32, ..Launch::linear(blocks as u32, 0) };
        // A block loads its whole patch before it starts, and then a warp alone issues slowly.
        let latency_us = (LONE_SLOWDOWN * warp_cycles) as f64 / f64::from(gpu.sm_clock_mhz);
        Some((latency_us + cost_us(problem, gpu, blocks, cycles), launch, PixelsTiling { chunks, tiles, patch }))
    };
    let shapes = (1..=4).flat_map(|across| (1..=MAX_THREAD_TILES / across).map(move |down| [down, across]));
    let best = shapes.filter_map(candidate).min_by(|a, b| a.0.total_cmp(&b.0));
    let (cost_us, launch, tiling) = best.ok_or("its patch does not fit shared memory")?;
    let cost_us = cost_us * if columns.filter > 3 { WIDE_SLOWDOWN[columns.stride - 1] } else { 1.0 };
    let entry = format!("pixels_{}_w{}_s{}", layer.dtype, columns.filter, columns.stride);
    Ok(OwnSchedule { variant: Variant::DepthwisePixels, entry, launch, tiling: Tiling::Pixels(tiling), cost_us })
}
