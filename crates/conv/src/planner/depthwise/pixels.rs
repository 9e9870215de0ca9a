//! Schedules `depthwise_pixels.cu`.

use purlin_core::GpuInfo;
use purlin_core::internal::{Launch, MAX_GRID_X};

use super::require_depthwise;
use crate::geometry::Layout;
use crate::planner::{Obstacle, OwnSchedule, Tiling, cost_us};
use crate::problem::Problem;
use crate::variants::Variant;

/// Pairs are for rows and then columns.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PixelsTiling {
    pub(crate) chunks: usize,
    pub(crate) tiles: [usize; 2],
    pub(crate) patch: [usize; 2],
}

pub(in crate::planner) fn schedule(problem: &Problem, gpu: &GpuInfo) -> Result<OwnSchedule, Obstacle> {
    // What the kernel was compiled for.
    const CHANNELS: usize = 32;
    const THREAD_TILE: [usize; 2] = [2, 7];
    const MAX_THREAD_TILES: usize = 16;
    /// Small enough for several blocks to share an SM.
    const MAX_SHARED_BYTES: usize = 56 << 10;
    const SETUP_CYCLES: usize = 250;
    const COPY_CYCLES: usize = 20;
    const LONE_SLOWDOWN: usize = 3;
    /// Over the times by which tilings are compared, with filters 3, 5 and 7 wide at a stride of 1 and of 2.
    const SLOWDOWN: [[f64; 2]; 3] = [[1.13, 1.2], [1.15, 1.4], [1.1, 1.4]];

    let Problem { layer, rows, columns, .. } = problem;
    require_depthwise(layer)?;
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
    let cost_us = cost_us * SLOWDOWN[columns.filter / 2 - 1][columns.stride - 1];
    let entry = format!("pixels_{}_w{}_s{}", layer.dtype, columns.filter, columns.stride);
    Ok(OwnSchedule { variant: Variant::DepthwisePixels, entry, launch, tiling: Tiling::Pixels(tiling), cost_us })
}
