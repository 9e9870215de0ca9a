//! Depthwise filters of one row on planes, with segments of lines in shared memory.

use purlin_core::internal::{Divisor, Launch, fatbin};
use purlin_core::{GpuInfo, Result};

use crate::class::{Class, Obstacle, Offer, Run, Scope, Tiling, WARP_SET_THREADS, Work, require_depthwise};
use crate::forms::Form;
use crate::geometry::{Layout, MAX_SIZE};
use crate::mirrored::depthwise_lines::{LinesParams, RUN};
use crate::problem::Problem;
use crate::views::Views;

pub(crate) static CLASS: Class = Class {
    name: "depthwise-lines",
    fatbin: fatbin!("depthwise_lines"),
    uses_tensor_cores: false,
    scope: Scope::PLANES,
    reads: &[Form::Depthwise],
    offer,
};

/// What the kernel is compiled for.
const SEGMENT_LANES: [usize; 3] = [32, 8, 4];
/// Small enough for several blocks to share an SM.
const MAX_SHARED_BYTES: usize = 48 << 10;

#[derive(Debug)]
struct Lines {
    lanes: usize,
    /// Of one line, and of all.
    segments: [usize; 2],
    /// The inputs that are staged for a segment.
    reach: usize,
    /// The step between segments in shared memory.
    pitch: usize,
}

fn offer(problem: &Problem, gpu: &GpuInfo) -> Result<Offer, Obstacle> {
    require_depthwise(&problem.layer)?;
    if problem.layer.layout != Layout::Nchw || problem.rows.filter != 1 {
        return Err("it takes NCHW, and filters of one row");
    }
    Offer::best_of(SEGMENT_LANES.into_iter().filter_map(|lanes| candidate(problem, gpu, lanes)))
        .ok_or("it takes fewer than 2^31 segments of lines, whose inputs fit shared memory")
}

fn candidate(problem: &Problem, gpu: &GpuInfo, lanes: usize) -> Option<(Lines, Launch, Work)> {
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
    let launch = Launch { shared_bytes: shared_bytes as u32, ..Launch::linear(blocks as u32, WARP_SET_THREADS as u32) };
    let tiling = Lines { lanes, segments: [line_segments, segments], reach, pitch };
    (segments <= MAX_SIZE - block_segments).then(|| (tiling, launch, Work::new(problem, gpu, blocks, cycles as f64)))
}

impl Tiling for Lines {
    fn entry(&self, problem: &Problem) -> String {
        format!("lines_{}_{}", problem.layer.dtype, self.lanes)
    }

    fn takes(&self, views: &Views) -> bool {
        views.all().all(|view| view.has_short_steps() && view.has_runs_of_columns(1))
    }

    unsafe fn launch(&self, run: &Run<'_>) -> Result<()> {
        let params = LinesParams {
            p: run.base,
            weights: run.forms.depthwise(),
            segments: Divisor::new(self.segments[0]),
            rows: Divisor::new(run.problem.rows.output),
            filters: Divisor::new(run.problem.layer.filters()),
            multiplier: Divisor::new(run.problem.layer.group_filters()),
            all_segments: self.segments[1] as u32,
            pitch: self.pitch as u32,
            reach: self.reach as u32,
        };
        // SAFETY: the caller's promise.
        unsafe { run.kernel.launch(run.launch, &params) }
    }
}
