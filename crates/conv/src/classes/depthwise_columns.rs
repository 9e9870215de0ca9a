//! Any depthwise filter, with a column of outputs in each thread.

use purlin_core::internal::{Divisor, Launch, fatbin};
use purlin_core::{DType, GpuInfo, Result};

use crate::axis::Axis;
use crate::class::{Class, Obstacle, Offer, Run, Scope, Tiling, WARP_SET_THREADS, Work, require_depthwise};
use crate::forms;
use crate::geometry::{Layout, MAX_SIZE};
use crate::mirrored::depthwise_columns::ColumnsParams;
use crate::mirrored::params::{Params, Strides};
use crate::problem::Problem;
use crate::views::Views;

pub(crate) static CLASS: Class = Class {
    name: "depthwise-columns",
    fatbin: fatbin!("depthwise_columns"),
    uses_tensor_cores: false,
    scope: Scope::PLANES,
    reads: &[forms::Form::Depthwise],
    offer,
};

const ROWS: usize = 7;

#[derive(Debug)]
struct Columns {
    /// Of the kernel's name.
    suffix: String,
    /// The kernel's rows are the problem's columns, so that it slides along a filter of one row.
    is_turned: bool,
    /// A thread's adjacent filters.
    filters: usize,
    /// The step between a thread's rows.
    spacing: usize,
    /// The tiles whose rows interleave.
    phases: usize,
    row_tiles: usize,
    threads: usize,
}

/// One of the kernel's entry points.
struct Form {
    suffix: String,
    /// A thread's outputs for each filter.
    rows: usize,
    /// Whether they share their inputs.
    slides: bool,
    takes_pairs: bool,
    /// For a column of the filter: the inputs that it loads, and how often it waits for them.
    loads: usize,
    waits: usize,
}

/// The forms that can take `axis` as their rows.
fn forms(axis: &Axis, has_many_outputs: bool) -> Vec<Form> {
    let Axis { filter: height, stride, .. } = *axis;
    let plain = |suffix: &str, rows| Form {
        suffix: suffix.into(),
        rows,
        slides: false,
        takes_pairs: false,
        loads: (rows + 3) * height,
        waits: height,
    };
    let sliding = |suffix: String, rows: usize, waits| Form {
        suffix,
        rows,
        slides: true,
        takes_pairs: rows <= ROWS,
        loads: (rows - 1) * stride + height,
        waits,
    };
    let mut forms = match (height, stride) {
        _ if axis.output < 3 => return vec![plain("line", 1)],
        (3 | 5 | 7, 1 | 2) => vec![sliding(format!("h{height}_s{stride}"), ROWS, 1)],
        (_, 1 | 2) => {
            // It loads inputs and weights for this many taps at a time, however few are left.
            let (taps, waits) = (6 - stride, height.div_ceil(6 - stride));
            vec![Form { loads: (ROWS - 1) * stride + 2 * taps * waits, ..sliding(format!("s{stride}"), ROWS, waits) }]
        }
        _ => vec![plain("any", ROWS)],
    };
    match (height, stride) {
        (3, 1) => forms.push(sliding("h3_short".into(), 3, 1)),
        (5 | 7, 1) if has_many_outputs => forms.push(sliding(format!("h{height}_tall"), 2 * ROWS, 1)),
        _ => {}
    }
    forms
}

fn best(problem: &Problem, gpu: &GpuInfo, allows_pairs: bool) -> Result<Offer, Obstacle> {
    const SETUP_CYCLES: f64 = 130.0;
    const PAIR_SETUP_CYCLES: f64 = 30.0;
    const LOAD_CYCLES: f64 = 7.0;
    const PRODUCT_CYCLES: f64 = 1.7;
    /// A thread waits for the loads of each of a filter's columns in turn, but for the first few.
    const WAIT_US: f64 = 0.5;

    let layer = &problem.layer;
    require_depthwise(layer)?;
    let is_turned = layer.layout == Layout::Nhwc && problem.rows.filter == 1 && problem.columns.output >= 3;
    let [rows, columns] = if is_turned { [problem.columns, problem.rows] } else { [problem.rows, problem.columns] };
    let has_pairs = allows_pairs
        && (layer.layout, layer.group_filters(), layer.groups % 2) == (Layout::Nhwc, 1, 0)
        && layer.dtype != DType::F32;
    // With fewer, the tallest tiles would leave the chip short of threads.
    let has_many_outputs = problem.pixels() * layer.filters() > gpu.sms as usize * 2 * ROWS * 1024;

    let candidate = |form: &Form, filters: usize| {
        let spacing = if form.slides { rows.dilation } else { 1 };
        let phases = spacing.min(rows.output);
        let row_tiles = phases * rows.output.div_ceil(spacing * form.rows);
        let threads = (problem.batch * layer.filters() / filters * columns.output).checked_mul(row_tiles);
        let threads = threads.filter(|&threads| threads <= MAX_SIZE - WARP_SET_THREADS)?;
        let blocks = threads.div_ceil(WARP_SET_THREADS);
        let column_cycles =
            form.loads as f64 * LOAD_CYCLES + PRODUCT_CYCLES * ((form.rows * filters + 2) * rows.filter) as f64;
        let cycles = SETUP_CYCLES + PAIR_SETUP_CYCLES * (filters - 1) as f64 + columns.filter as f64 * column_cycles;
        let waits = (columns.filter + form.waits - 1).saturating_sub(3);
        let tiling = Columns { suffix: form.suffix.clone(), is_turned, filters, spacing, phases, row_tiles, threads };
        let work = Work { waiting_us: WAIT_US * waits as f64, ..Work::new(problem, gpu, blocks, cycles) };
        Some((tiling, Launch::linear(blocks as u32, WARP_SET_THREADS as u32), work))
    };
    let with_each_width =
        |form: &Form| [candidate(form, 1), (has_pairs && form.takes_pairs).then(|| candidate(form, 2)).flatten()];
    Offer::best_of(forms(&rows, has_many_outputs).iter().flat_map(with_each_width).flatten())
        .ok_or("it takes fewer than 2^31 columns of outputs")
}

fn offer(problem: &Problem, gpu: &GpuInfo) -> Result<Offer, Obstacle> {
    best(problem, gpu, true)
}

/// For views whose channels may not come in aligned pairs.
pub(crate) fn offer_for_any_views(problem: &Problem, gpu: &GpuInfo) -> Result<Offer, Obstacle> {
    best(problem, gpu, false)
}

/// With rows for columns. The weights keep their order only if the filter has one row.
fn turned(p: Params) -> Params {
    let turn = |strides: Strides| Strides { row: strides.column, column: strides.row, ..strides };
    let [input_strides, output_strides, residual_strides] =
        [p.input_strides, p.output_strides, p.residual_strides].map(turn);
    Params { input_strides, output_strides, residual_strides, rows: p.columns, columns: p.rows, ..p }
}

impl Tiling for Columns {
    fn entry(&self, problem: &Problem) -> String {
        format!("columns_{}_{}{}", problem.layer.dtype, if self.filters == 2 { "pairs_" } else { "" }, self.suffix)
    }

    fn takes(&self, views: &Views) -> bool {
        views.all().all(|view| {
            let row_step = view.strides[2 + usize::from(self.is_turned)].saturating_mul(self.spacing);
            view.has_short_steps()
                && u32::try_from(row_step).is_ok()
                && (self.filters == 1 || view.has_runs_of_channels(self.filters))
        })
    }

    fn is_tolerant(&self) -> bool {
        self.filters == 1
    }

    unsafe fn launch(&self, run: &Run<'_>) -> Result<()> {
        let (layer, p) = (&run.problem.layer, if self.is_turned { turned(run.base) } else { run.base });
        let [filter_step, tap_step] = layer.depthwise_steps().map(|step| step as u32);
        let params = ColumnsParams {
            p,
            weights: run.forms.depthwise(),
            filter_step,
            tap_step,
            filters: Divisor::new(layer.filters() / self.filters),
            columns: Divisor::new(p.columns.output as usize),
            row_tiles: Divisor::new(self.row_tiles),
            multiplier: Divisor::new(layer.group_filters()),
            spacing: Divisor::new(self.spacing),
            phases: Divisor::new(self.phases),
            threads: self.threads as u32,
            channels_are_adjacent: (layer.layout == Layout::Nhwc).into(),
        };
        // SAFETY: the caller's promise.
        unsafe { run.kernel.launch(run.launch, &params) }
    }
}
