//! Schedules `depthwise_lines.cu`.

use purlin_core::GpuInfo;
use purlin_core::internal::Launch;

use super::require_depthwise;
use crate::geometry::{Layout, MAX_SIZE};
use crate::planner::{Obstacle, OwnSchedule, Tiling, WARP_SET_THREADS, cheapest, cost_us};
use crate::problem::Problem;
use crate::variants::Variant;

// What the kernel was compiled for.
const RUN: usize = 7;
const SEGMENT_LANES: [usize; 3] = [32, 8, 4];
/// Small enough for several blocks to share an SM.
const MAX_SHARED_BYTES: usize = 48 << 10;

#[derive(Debug, Clone, Copy)]
pub(crate) struct LinesTiling {
    /// Of one line, and of all.
    pub(crate) segments: [usize; 2],
    /// The inputs that are staged for a segment.
    pub(crate) reach: usize,
    /// The step between segments in shared memory.
    pub(crate) pitch: usize,
}

pub(in crate::planner) fn schedule(problem: &Problem, gpu: &GpuInfo) -> Result<OwnSchedule, Obstacle> {
    require_depthwise(&problem.layer)?;
    if problem.layer.layout != Layout::Nchw || problem.rows.filter != 1 {
        return Err("it takes NCHW, and filters of one row");
    }
    cheapest(SEGMENT_LANES.into_iter().filter_map(|lanes| candidate(problem, gpu, lanes)))
        .ok_or("it takes fewer than 2^31 segments of lines, whose inputs fit shared memory")
}

fn candidate(problem: &Problem, gpu: &GpuInfo, lanes: usize) -> Option<OwnSchedule> {
    const SETUP_CYCLES: usize = 170;
    const LOAD_CYCLES: usize = 8;
    /// For each further segment of a warp, whose loads and stores fill less of their cache lines.
    const SEGMENT_CYCLES: usize = 30;
    const SLIDING_TAP_CYCLES: usize = 12;
    const PLAIN_TAP_CYCLES: usize = 40;

    let Problem { layer, rows, columns, .. } = problem;
    let (reach, block_segments) = (columns.reach(lanes * RUN) + RUN, WARP_SET_THREADS / lanes);
    // The lanes of a warp then read from different banks, as if they had one segment.
    let pitch = (reach + columns.filter - lanes * RUN).next_multiple_of(32) + lanes * RUN;
    let shared_bytes =
        pitch.checked_mul(block_segments * size_of::<f32>()).filter(|&bytes| bytes <= MAX_SHARED_BYTES)?;
    let line_segments = columns.output.div_ceil(lanes * RUN);
    let segments = problem.batch * layer.filters() * rows.output * line_segments;
    let tap_cycles = if (columns.stride, columns.dilation) == (1, 1) { SLIDING_TAP_CYCLES } else { PLAIN_TAP_CYCLES };
    let cycles = SETUP_CYCLES
        + (reach + columns.filter).div_ceil(lanes) * LOAD_CYCLES
        + (32 / lanes - 1) * SEGMENT_CYCLES
        + columns.filter * tap_cycles;
    let blocks = segments.div_ceil(block_segments);
    (segments <= MAX_SIZE - block_segments).then(|| OwnSchedule {
        variant: Variant::DepthwiseLines,
        entry: format!("lines_{}_{lanes}", layer.dtype),
        launch: Launch { shared_bytes: shared_bytes as u32, ..Launch::linear(blocks as u32, WARP_SET_THREADS as u32) },
        tiling: Tiling::Lines(LinesTiling { segments: [line_segments, segments], reach, pitch }),
        cost_us: cost_us(problem, gpu, blocks, cycles as f64),
    })
}
