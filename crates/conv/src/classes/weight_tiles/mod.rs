//! The tilings of the classes that are built on `weight_tiles.cuh`, which explains the terms.

mod cost;
mod region;
mod search;

use purlin_core::Result;
use purlin_core::internal::Divisor;

use crate::axis::Axis;
use crate::class::{Run, Tiling};
use crate::geometry::Layout;
use crate::mirrored::region::TILE_THREADS;
use crate::mirrored::weight_tiles::{CHANNEL, COLUMN, FILTER, IMAGE, PLANE, ROW, TileAxis, TileParams};
use crate::problem::Problem;
use crate::views::Views;
use crate::weight_gradient::PartialSums;
use region::{Extent, Region};
pub(super) use search::offer;

pub(super) const LANES: usize = 32;

/// What one kernel's worker holds, and what a run costs it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Worker {
    pub(super) class: &'static str,
    pub(super) rounds_to_tf32: bool,
    pub(super) threads: usize,
    pub(super) filters: usize,
    pub(super) lines: usize,
    pub(super) taps: usize,
    pub(super) run: usize,
    /// A thread's, of x and of dy.
    pub(super) loads: [usize; 2],
    pub(super) instructions: usize,
    pub(super) tensor_cycles: f64,
}

impl Worker {
    /// Whether tiles leave out the columns between dilated taps, which is free only where a pixel fills sectors.
    fn skips_columns(&self, Problem { layer, columns, .. }: &Problem) -> bool {
        /// Beyond this, a run's columns and those between them crowd shared memory.
        const MOST_RUN_STEP: usize = 256;
        let has_wide_pixels = layer.layout == Layout::Nhwc && layer.channels() * layer.dtype.size_bytes() >= 32;
        self.taps > 1 && columns.filter > 1 && (has_wide_pixels || columns.window_step() > MOST_RUN_STEP)
    }

    /// The steps between the outputs of a run, among those of its tile, and between the taps of a line.
    fn steps(&self, problem: &Problem) -> [usize; 2] {
        let columns = &problem.columns;
        if self.taps == 1 || columns.filter == 1 {
            return [1, 1];
        }
        [if self.skips_columns(problem) { 1 } else { columns.window_step() }, columns.tap_step()]
    }

    /// The lines of one row of a filter: those that start among its first `tap_step` taps, and all.
    fn row_lines(&self, problem: &Problem) -> [usize; 2] {
        let ([_, tap_step], taps) = (self.steps(problem), problem.columns.filter);
        let phases = tap_step.min(taps);
        [phases, phases * taps.div_ceil(tap_step * self.taps)]
    }

    /// The groups, bundles and panels of a share, whose product is its tasks.
    fn tasks(&self, problem: &Problem, [groups, channels, filters]: Share) -> [usize; 3] {
        let lines = channels * problem.depth.filter * problem.rows.filter * self.row_lines(problem)[1];
        [groups, lines.div_ceil(self.lines), filters.div_ceil(self.filters)]
    }
}

/// Groups, and channels and filters of each.
type Share = [usize; 3];

/// The columns, rows, planes and images.
fn axes(problem: &Problem) -> [Axis; CHANNEL] {
    let Problem { batch, depth, rows, columns, .. } = *problem;
    let images = Axis { input: batch, output: batch, filter: 1, stride: 1, dilation: 1, pad_before: 0, pad_after: 0 };
    // A single tap's dilation is free, and this one skips what lies between the windows.
    let outer = |axis: Axis| if axis.filter == 1 { Axis { dilation: axis.stride, ..axis } } else { axis };
    [columns, outer(rows), outer(depth), images]
}

/// How the outputs of one axis are cut into tiles.
#[derive(Debug, Clone, Copy)]
struct Cut {
    size: usize,
    phases: usize,
    /// Of each phase.
    tiles: usize,
    /// The cells of x's region from one output to the next, and from one tap to the next.
    steps: [usize; 2],
    x: Extent,
    dy: Extent,
}

impl Cut {
    /// With `skips`, a tile's outputs are those whose windows share taps, and the region has only the cells under those.
    fn new(axis: &Axis, size: usize, skips: bool) -> Self {
        let (phases, step, steps) = match skips {
            true => (axis.window_step().min(axis.output), axis.dilation, [axis.tap_step(), 1]),
            false => (1, 1, [axis.stride, axis.dilation]),
        };
        let cells = (size - 1) * steps[0] + (axis.filter - 1) * steps[1] + 1;
        let x = Extent { size: cells, step, scale: axis.stride, back: axis.pad_before, limit: axis.input };
        let dy = Extent { step: phases, ..Extent::plain(size, axis.output) };
        Self { size, phases, tiles: axis.output.div_ceil(phases * size), steps, x, dy }
    }
}

#[derive(Debug, Clone, Copy)]
struct Tiles {
    worker: Worker,
    share: Share,
    cuts: [Cut; CHANNEL],
    /// Of x and dy.
    regions: [Region; 2],
    /// The places along each axis at which workers start, with each phase of the columns apart.
    starts: [usize; CHANNEL],
    rounds: usize,
    /// Those of a block.
    tasks: usize,
    parts: usize,
    sums: PartialSums,
}

impl Tiles {
    /// With one slice, and no gaps in the regions.
    fn new(problem: &Problem, worker: Worker, share: Share, cuts: [Cut; CHANNEL]) -> Self {
        let (layer, [columns, rows, planes, images]) = (&problem.layer, cuts);
        let ([run_step, tap_step], [line_phases, row_lines]) = (worker.steps(problem), worker.row_lines(problem));
        let across = columns.size.div_ceil(worker.run * run_step) * run_step;
        let spare_outputs = across * worker.run - columns.size;
        let last_line = line_phases - 1 + (row_lines / line_phases - 1) * worker.taps * tap_step;
        let last_cell =
            (across * worker.run - 1 + (worker.taps - 1) * run_step) * columns.steps[0] + last_line * columns.steps[1];
        let region = |pick: fn(Cut) -> Extent, part: usize, whole: usize, overhang: usize| {
            let [columns, rows, planes, images] = cuts.map(pick);
            let extents = [columns, rows, planes, images, Extent::plain(share[0] * part, layer.groups * whole)];
            let corner_bits = [if cuts[COLUMN].tiles > 1 { cuts[COLUMN].size } else { 0 }, share[0] * whole];
            Region::new(layer, extents, corner_bits, overhang)
        };
        let regions = [
            region(|cut| cut.x, share[1], layer.group_channels(), last_cell + 1 - columns.x.size),
            region(|cut| cut.dy, share[2], layer.group_filters(), spare_outputs),
        ];

        let (all_tasks, workers) =
            (worker.tasks(problem, share).iter().product::<usize>(), TILE_THREADS / worker.threads);
        let rounds = all_tasks.div_ceil(workers);
        let tasks = all_tasks.div_ceil(rounds);
        let walks = across * planes.size * images.size;
        let down = rows.size.div_ceil(rows.size.div_ceil((workers / tasks / walks).max(1)));
        let order = if has_adjacent_channels(problem, &worker) { [0, 2, 3, 4, 1] } else { PartialSums::ROW_MAJOR };
        Self {
            worker,
            share,
            cuts,
            regions,
            starts: [across, down, planes.size, images.size],
            rounds,
            tasks,
            parts: (workers / tasks).min(walks * down),
            sums: PartialSums { slices: 1, sizes: layer.weight_sizes, order },
        }
    }

    fn stage_bytes(&self) -> usize {
        self.regions.iter().map(Region::bytes).sum()
    }

    fn count(&self) -> usize {
        self.cuts.iter().map(|cut| cut.phases * cut.tiles).product()
    }

    fn shares(&self, problem: &Problem) -> [usize; 3] {
        let layer = &problem.layer;
        let whole = [layer.groups, layer.group_channels(), layer.group_filters()];
        [0, 1, 2].map(|index| whole[index].div_ceil(self.share[index]))
    }

    /// Threads lie along a plane's rows, and otherwise along the channels.
    fn adjacent_parts(&self, problem: &Problem) -> usize {
        if self.worker.threads == 1 && problem.layer.layout == Layout::Nchw { self.parts } else { 1 }
    }

    fn adjacent_channels(&self, problem: &Problem) -> usize {
        if has_adjacent_channels(problem, &self.worker) { self.share[1] } else { 1 }
    }

    fn params(&self, problem: &Problem, views: &Views, scratch: u64) -> TileParams {
        let (Self { worker, share, regions: [x, dy], .. }, layer) = (self, &problem.layer);
        let ([run_step, tap_step], [line_phases, row_lines]) = (worker.steps(problem), worker.row_lines(problem));
        let axis = |index: usize| {
            let (Axis { output, filter, .. }, cut) = (axes(problem)[index], self.cuts[index]);
            TileAxis {
                phases: Divisor::new(cut.phases),
                tiles: Divisor::new(cut.tiles),
                size: cut.size as u32,
                outputs: output as u32,
                starts: Divisor::new(self.starts[index] / if index == COLUMN { run_step } else { 1 }),
                lines: Divisor::new(if index == COLUMN { row_lines } else { filter }),
                taps: filter as u32,
                x_pitch: (cut.steps[0] * x.pitches[index]) as u32,
                dy_pitch: dy.pitches[index] as u32,
                tap_pitch: (cut.steps[1] * x.pitches[index]) as u32,
            }
        };
        let [group_shares, channel_shares, filter_shares] = self.shares(problem).map(Divisor::new);
        let [channel_step, window_step] =
            if has_adjacent_channels(problem, worker) { [1, layer.group_channels()] } else { [layer.window(), 1] };
        // The four lanes of a quad take turns along a warp's run.
        let cells =
            |pitch: u32| std::array::from_fn(|cell| (cell * run_step * worker.threads.min(4) * pitch as usize) as u32);
        TileParams {
            regions: [x.params(&views.input, CHANNEL), dy.params(&views.output, FILTER)],
            sums: scratch,
            axes: [COLUMN, ROW, PLANE, IMAGE].map(axis),
            rounds: Divisor::new(self.rounds),
            channel_shares,
            filter_shares,
            group_shares,
            share_groups: Divisor::new(share[0]),
            bundles: Divisor::new(worker.tasks(problem, *share)[1]),
            tasks: Divisor::new(self.tasks),
            adjacent_parts: Divisor::new(self.adjacent_parts(problem)),
            adjacent_channels: Divisor::new(self.adjacent_channels(problem)),
            run_phases: Divisor::new(run_step),
            line_phases: Divisor::new(line_phases),
            tap_step: tap_step as u32,
            share_channels: share[1] as u32,
            share_filters: share[2] as u32,
            groups: layer.groups as u32,
            group_channels: layer.group_channels() as u32,
            group_filters: layer.group_filters() as u32,
            slices: self.sums.slices as u32,
            tiles: self.count() as u32,
            parts: self.parts as u32,
            walks: self.starts.iter().product::<usize>() as u32,
            x_start: x.start_bytes() as u32,
            dy_start: x.bytes() as u32,
            stage_bytes: self.stage_bytes() as u32,
            channel_pitch: x.pitches[CHANNEL] as u32,
            filter_pitch: dy.pitches[CHANNEL] as u32,
            x_cells: cells(axis(COLUMN).x_pitch),
            dy_cells: cells(axis(COLUMN).dy_pitch),
            channel_step: channel_step as u32,
            window_step: window_step as u32,
        }
    }
}

/// A warp's lanes take adjacent lines, which should thus follow the layout.
fn has_adjacent_channels(problem: &Problem, worker: &Worker) -> bool {
    worker.threads > 1 && problem.layer.layout == Layout::Nhwc
}

impl Tiling for Tiles {
    fn entry(&self, problem: &Problem) -> String {
        let Worker { class, filters, lines, taps, rounds_to_tf32, .. } = self.worker;
        let arithmetic = if rounds_to_tf32 { "tf32".into() } else { problem.layer.dtype.to_string() };
        format!("{class}_{arithmetic}_{filters}x{lines}x{taps}")
    }

    fn takes(&self, _views: &Views) -> bool {
        true
    }

    fn is_tolerant(&self) -> bool {
        true
    }

    fn partial_sums(&self) -> Option<PartialSums> {
        Some(self.sums)
    }

    fn notes(&self) -> String {
        let ([columns, rows, planes, images], [groups, channels, filters]) =
            (self.cuts.map(|cut| cut.size), self.share);
        let (tile, share) = (format!("{images}x{planes}x{rows}x{columns}"), format!("{groups}x{filters}x{channels}"));
        format!(", tiles of {tile}, shares of {share}, {} slices", self.sums.slices)
    }

    unsafe fn launch(&self, run: &Run<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { run.kernel.launch(run.launch, &self.params(run.problem, run.views, run.scratch)) }
    }
}
