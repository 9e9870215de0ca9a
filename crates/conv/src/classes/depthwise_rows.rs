//! Square depthwise filters on planes, with runs of a row in each thread.

use purlin_core::internal::{Divisor, Launch, fatbin};
use purlin_core::{DType, GpuInfo, Result};

use crate::axis::Axis;
use crate::class::{Class, Obstacle, Offer, Run, Scope, Tiling, WARP_SET_THREADS, Work, require_depthwise};
use crate::forms::Form;
use crate::geometry::{Layout, MAX_SIZE};
use crate::mirrored::depthwise_rows::RowsParams;
use crate::params;
use crate::problem::Problem;
use crate::views::Views;

pub(crate) static CLASS: Class = Class {
    name: "depthwise-rows",
    fatbin: fatbin!("depthwise_rows"),
    uses_tensor_cores: false,
    scope: Scope::FORWARD,
    reads: &[Form::Depthwise],
    offer,
};

#[derive(Debug)]
struct Rows {
    /// Of a thread's outputs.
    height: usize,
    width: usize,
    threads: usize,
}

fn offer(problem: &Problem, gpu: &GpuInfo) -> Result<Offer, Obstacle> {
    const SETUP_CYCLES: usize = 130;
    const INPUT_ROW_CYCLES: usize = 9;
    /// With fewer outputs an SM, tiles of 7x4 leave it short of threads.
    const MANY_OUTPUTS: usize = 2048 * 7 * 4;

    let Problem { layer, depth, rows, columns, .. } = problem;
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
        (true, ..) if !problem.is_flat() => [4, 4],
        _ if !problem.is_flat() => return Err("with a depth it takes a width that is a multiple of 4"),
        (true, 3, _) => [2, 4],
        (true, 5, _) | (true, 7, DType::F32) if is_large => [7, 4],
        _ => [7, 2],
    };
    let threads =
        problem.batch * layer.filters() * depth.output * rows.output.div_ceil(height) * (columns.output / width);
    if threads > MAX_SIZE - WARP_SET_THREADS {
        return Err("it takes fewer than 2^31 tiles of outputs");
    }
    let blocks = threads.div_ceil(WARP_SET_THREADS);
    let cycles = SETUP_CYCLES + depth.filter * rows.reach(height) * INPUT_ROW_CYCLES + height * width * layer.taps();
    let (launch, work) =
        (Launch::linear(blocks as u32, WARP_SET_THREADS as u32), Work::new(problem, gpu, blocks, cycles as f64));
    Ok(Offer { tiling: std::sync::Arc::new(Rows { height, width, threads }), launch, work })
}

impl Tiling for Rows {
    fn entry(&self, problem: &Problem) -> String {
        let suffix = if problem.is_flat() { "" } else { "_deep" };
        format!("rows_{}_f{}_{}x{}{suffix}", problem.layer.dtype, problem.rows.filter, self.height, self.width)
    }

    fn takes(&self, views: &Views) -> bool {
        views.all().all(|view| view.has_short_steps() && view.has_runs_of_columns(self.width))
    }

    unsafe fn launch(&self, run: &Run<'_>) -> Result<()> {
        let Problem { layer, rows, columns, .. } = run.problem;
        let params = RowsParams {
            p: run.base,
            weights: run.forms.depthwise(),
            runs: Divisor::new(columns.output / self.width),
            row_tiles: Divisor::new(rows.output.div_ceil(self.height)),
            filters: Divisor::new(layer.filters()),
            multiplier: Divisor::new(layer.group_filters()),
            threads: self.threads as u32,
            planes: Divisor::new(run.problem.depth.output),
            depth: params::depth(run.problem, run.views),
        };
        // SAFETY: the caller's promise.
        unsafe { run.kernel.launch(run.launch, &params) }
    }
}
