//! Depthwise filters that have a depth or are transposed, with a column of outputs in each thread.

use purlin_core::internal::{Divisor, Launch, fatbin};
use purlin_core::{DType, GpuInfo, Result};

use crate::class::{Class, Obstacle, Offer, Run, Scope, Tiling, WARP_SET_THREADS, Work, require_depthwise};
use crate::forms::Form;
use crate::geometry::{Layout, MAX_SIZE};
use crate::mirrored::depthwise_walks::WalksParams;
use crate::params;
use crate::problem::Problem;
use crate::route::Route;
use crate::views::Views;

pub(crate) static CLASS: Class = Class {
    name: "depthwise-walks",
    fatbin: fatbin!("depthwise_walks"),
    uses_tensor_cores: false,
    scope: Scope::EITHER_WAY,
    reads: &[Form::Depthwise],
    offer,
};

/// One of the kernel's entry points.
#[derive(Debug, Clone, Copy)]
struct Entry {
    suffix: &'static str,
    /// A thread's outputs for each filter.
    rows: usize,
    /// The taps of a column whose inputs it loads at a time, if its outputs share them.
    taps: Option<usize>,
}

const ANY: Entry = Entry { suffix: "any", rows: 8, taps: None };

/// Those that can take `down` as their rows.
fn entries(down: &Route, filters: usize) -> impl Iterator<Item = Entry> + use<> {
    let sliding = |suffix, rows, taps| Entry { suffix, rows, taps: Some(taps) };
    let entries = [
        (down.leap == 1, sliding("t2", 16 / filters, 2)),
        (down.leap == 1 && down.phases == 1 && down.taps == 3, sliding("h3", 8, 3)),
        (down.leap == 1, sliding("s1", 8, 4)),
        (down.leap == 2, sliding("s2", 4, 4)),
        (filters == 1, ANY),
    ];
    entries.into_iter().filter_map(|(fits, entry)| fits.then_some(entry))
}

#[derive(Debug)]
struct Walks {
    entry: Entry,
    /// The problem's axes that are the kernel's depth, rows and columns.
    order: [usize; 3],
    /// A thread's adjacent filters.
    filters: usize,
    /// The neighbouring threads that take neighbouring filters.
    lanes: usize,
    /// The step between a thread's rows.
    spacing: usize,
    /// The longer of that and the step between its taps' inputs.
    longest_step: usize,
    row_tiles: usize,
    threads: usize,
}

fn candidate(
    problem: &Problem,
    gpu: &GpuInfo,
    order: [usize; 3],
    filters: usize,
    entry: Entry,
) -> Option<(Walks, Launch, Work)> {
    const SECTOR_BYTES: usize = 32;
    const SETUP_CYCLES: f64 = 320.0;
    const OUTPUT_CYCLES: f64 = 4.0;
    const COLUMN_CYCLES: f64 = 25.0;
    /// For each round of a column's taps, besides moving its inputs down.
    const ROUND_CYCLES: usize = 20;
    const LOAD_CYCLES: f64 = 5.0;
    /// A thread waits for the loads of each of a filter's columns in turn, but for the first few.
    const WAIT_US: f64 = 0.1;

    let (layer, [deep, down, across]) = (problem.selected_layer(), order.map(|axis| problem.routes()[axis]));
    let is_planar = layer.layout == Layout::Nchw;
    let spacing = match entry.taps {
        // A thread's outputs along a plane's row lie far apart, so that the lanes' are adjacent.
        None if is_planar && order[1] == 2 => {
            down.outputs.div_ceil(entry.rows).min(WARP_SET_THREADS).next_multiple_of(16 * down.phases)
        }
        _ if is_planar && order[1] == 2 => return None,
        None => down.phases,
        Some(_) => down.phases * down.step,
    };
    let tile = spacing.checked_mul(entry.rows).filter(|&tile| tile.max(tile / down.phases * down.leap) <= MAX_SIZE)?;
    let (units, row_tiles) = (layer.filters() / filters, down.outputs.div_ceil(tile));
    // With few lanes a block holds several columns, whose threads share their inputs in L1.
    let suits =
        |&lanes: &usize| units.is_multiple_of(lanes) && lanes * filters * layer.dtype.size_bytes() >= SECTOR_BYTES;
    let lanes = if is_planar { 1 } else { [32, 16, 8].into_iter().find(suits).unwrap_or(units) };
    let columns = problem.batch * units * deep.outputs * across.outputs;
    let threads = columns.checked_mul(row_tiles * spacing.min(down.outputs));
    let threads = threads.filter(|&threads| threads <= MAX_SIZE - WARP_SET_THREADS)?;

    let rounds = down.taps.div_ceil(entry.taps.unwrap_or(1));
    let loads = entry.taps.map_or((entry.rows + 1) * rounds, |taps| (entry.rows - 1) * down.leap + 2 * taps * rounds);
    // Unless their number is compiled in, taps come in rounds, and each widens 16-bit inputs anew.
    let (widenings, moves) = if entry.suffix == "h3" { (1, 0) } else { (down.taps, rounds) };
    let steps = down.taps + if layer.dtype == DType::F32 { 0 } else { widenings };
    let sum_cycles = (entry.rows * filters * steps + moves * (entry.rows + ROUND_CYCLES)) as f64;
    let column_cycles = COLUMN_CYCLES + LOAD_CYCLES * loads as f64 + sum_cycles;
    let cycles =
        SETUP_CYCLES + OUTPUT_CYCLES * (entry.rows * filters) as f64 + (deep.taps * across.taps) as f64 * column_cycles;
    let (blocks, waits) = (threads.div_ceil(WARP_SET_THREADS), (deep.taps * across.taps * rounds).saturating_sub(3));
    let work = Work { waiting_us: WAIT_US * waits as f64, ..Work::new(problem, gpu, blocks, cycles) };
    let tiling =
        Walks { entry, order, filters, lanes, spacing, longest_step: spacing.max(down.step), row_tiles, threads };
    Some((tiling, Launch::linear(blocks as u32, WARP_SET_THREADS as u32), work))
}

fn best(problem: &Problem, gpu: &GpuInfo, allows_pairs: bool) -> Result<Offer, Obstacle> {
    let (layer, routes) = (&problem.selected_layer(), problem.routes());
    require_depthwise(layer)?;
    if Scope::PLANES.check(problem).is_ok() && (layer.layout == Layout::Nhwc || problem.rows.output > 1) {
        return Err("of forward layers without a depth it takes only single rows in NCHW");
    }
    let has_pairs = allows_pairs
        && (layer.layout, layer.group_filters(), layer.groups % 2) == (Layout::Nhwc, 1, 0)
        && layer.dtype != DType::F32;
    let may_turn = layer.layout == Layout::Nhwc || routes[1].outputs == 1;
    let orders = [[0, 1, 2], [1, 0, 2]].into_iter().chain(may_turn.then_some([0, 2, 1]));
    let candidates = orders.flat_map(|order| {
        (1..=1 + usize::from(has_pairs)).flat_map(move |filters| {
            entries(&routes[order[1]], filters).filter_map(move |entry| candidate(problem, gpu, order, filters, entry))
        })
    });
    Offer::best_of(candidates).ok_or("it takes fewer than 2^31 columns of outputs")
}

fn offer(problem: &Problem, gpu: &GpuInfo) -> Result<Offer, Obstacle> {
    best(problem, gpu, true)
}

/// For views whose channels may not come in aligned pairs.
pub(crate) fn offer_for_any_views(problem: &Problem, gpu: &GpuInfo) -> Result<Offer, Obstacle> {
    best(problem, gpu, false)
}

impl Tiling for Walks {
    fn entry(&self, problem: &Problem) -> String {
        format!("walks_{}_{}{}", problem.layer.dtype, if self.filters == 2 { "pairs_" } else { "" }, self.entry.suffix)
    }

    fn takes(&self, views: &Views) -> bool {
        views.all().all(|view| {
            let row_step = [view.depth_stride, view.strides[2], view.strides[3]][self.order[1]];
            u32::try_from(row_step.saturating_mul(self.longest_step)).is_ok()
                && (self.filters == 1 || view.has_runs_of_channels(self.filters))
        })
    }

    fn is_tolerant(&self) -> bool {
        self.filters == 1
    }

    fn notes(&self) -> String {
        [", slides along the depth", "", ", slides along a row"][self.order[1]].into()
    }

    unsafe fn launch(&self, run: &Run<'_>) -> Result<()> {
        let (layer, [deep, down, across]) =
            (run.problem.selected_layer(), self.order.map(|axis| run.problem.routes()[axis]));
        let (p, depth) = params::reordered(run.base, params::depth(run.problem, run.views), self.order);
        let ([filter_step, tap_step], [rows, columns]) = (layer.depthwise_steps(), layer.filter_size());
        let params = WalksParams {
            p,
            depth,
            weights: run.forms.depthwise(),
            filter_step: filter_step as u32,
            tap_steps: self.order.map(|axis| ([rows * columns, columns, 1][axis] * tap_step) as u32),
            deep: deep.into(),
            down: down.into(),
            across: across.into(),
            lanes: Divisor::new(self.lanes),
            columns: Divisor::new(across.outputs),
            phases: Divisor::new(self.spacing.min(down.outputs)),
            row_tiles: Divisor::new(self.row_tiles),
            planes: Divisor::new(deep.outputs),
            sets: Divisor::new(layer.filters() / self.filters / self.lanes),
            multiplier: Divisor::new(layer.group_filters()),
            spacing: Divisor::new(self.spacing),
            dilation: Divisor::new(down.step),
            stride: (self.spacing / down.phases * down.leap) as u32,
            threads: self.threads as u32,
        };
        // SAFETY: the caller's promise.
        unsafe { run.kernel.launch(run.launch, &params) }
    }
}
