//! Depthwise layers of any kind, and NHWC ones with small groups. A task copies a tile's input into a padded patch, and
//! slides the filters over that.

mod groups;
mod lines;
mod slide;

use std::ops::Range;

use purlin_core::internal::Workers;
use purlin_core::internal::vector::MAX_LANES;
use purlin_core::{Cpu, Result, ViewMut};
use purlin_gemm_cpu::kernel::MAX_DEPTH;
use purlin_gemm_cpu::{Along, BlockMut, Finish, Parts, Region, carve, copy, room_len, spread, threads_for};

use super::Run;
use super::patches::{Tile, repetition, sheets_of};
use super::source::{Walk, clear_padding};
use crate::axis::Axis;
use crate::geometry::Layout;
use crate::layer::Layer;
use crate::problem::Problem;
pub(super) use groups::Grouping;
pub(super) use lines::Lines;
use slide::{Filters, LINES, Patch, RUN_TAPS, TapRun, slide};

/// The outputs of a tile, with pixels in lanes. Its patch then fits a first-level cache.
const PLANE_TILE_PIXELS: usize = 4096;
const PLANE_TILE_COLUMNS: usize = 512;
/// The rows, columns and channels of a tile, with channels in lanes. Its patch then fits a second-level cache.
const PIXEL_TILE: [usize; 3] = [16, 64, 64];
/// The same in a single row.
const ROW_TILE: [usize; 3] = [1, 256, 64];
/// Narrower images leave so many lanes empty that transposing them is faster.
const LEAST_PLANE_WIDTH: usize = 10;
/// Only very wide strides or dilations need more than these. Those layers run as matrix products.
const MAX_PHASES: usize = 4;
const MAX_PATCH_LEN: usize = 1 << 19;
/// Enough outputs to hide the cost of a task.
const TASK_OUTPUTS: usize = 1 << 14;

const NOTHING_AHEAD: (*const u8, usize) = (std::ptr::null(), 0);

/// What lies in the lanes of the vectors.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Lanes {
    /// A patch is one channel's rows, and holds a plane for each phase of the stride across.
    Columns,
    /// A patch is rows of pixels, each with the channels of the task.
    Channels,
}

#[derive(Debug)]
pub(super) struct Depthwise {
    workers: Workers,
    lanes: Lanes,
    /// With channels in lanes, unless each has one filter to itself.
    grouping: Option<Grouping>,
    /// The rows and columns of a tile, and the groups of a task.
    parts: [Parts; 3],
    /// The patch's f32 values from one line, one plane or row of pixels, and one tap along the depth to the next.
    pitches: [usize; 3],
    /// Where the patch starts, so that the first column past the padding starts a cache line.
    origin: usize,
    runs: Vec<TapRun>,
    /// For the patch, the sums, and transposed or widened weights.
    buffer_lens: [usize; 3],
}

impl Depthwise {
    /// `None` if the filter is too large to be summed in one go, or its patch too large.
    pub(super) fn new(cpu: &Cpu, problem: &Problem) -> Option<Self> {
        // Copying costs about as much as eight more taps would.
        let threads =
            threads_for(cpu, &[problem.pixels(), problem.layer.filters(), problem.layer.taps().saturating_add(8)]);
        // One thread's tiles are the largest. They decide, so that the method and its bits are the same for any number.
        Self::for_threads(cpu, 1, problem).and(Self::for_threads(cpu, threads, problem))
    }

    fn for_threads(cpu: &Cpu, threads: usize, problem: &Problem) -> Option<Self> {
        let Problem { layer, depth: deep, rows, columns, .. } = problem;
        if layer.taps() > MAX_DEPTH || columns.stride > MAX_PHASES || problem.output_shape().contains(&0) {
            return None;
        }
        let prefers_channels =
            layer.layout == Layout::Nhwc || columns.output < LEAST_PLANE_WIDTH || is_one_row(problem);
        let grouping = Grouping::of(cpu, layer);
        let lanes = if grouping.is_some() || prefers_channels && has_channels(layer) {
            Lanes::Channels
        } else {
            Lanes::Columns
        };
        let [mut down, across, mut channels] = if lanes == Lanes::Columns {
            let across = Parts::new(columns.output, MAX_LANES, PLANE_TILE_COLUMNS);
            let down = Parts::new(rows.output, LINES, PLANE_TILE_PIXELS / across.longest());
            [down, across, Parts::new(layer.groups, 1, TASK_OUTPUTS / (down.longest() * across.longest()))]
        } else {
            let [height, width, depth] = if is_one_row(problem) { ROW_TILE } else { PIXEL_TILE };
            let groups = grouping.map_or(MAX_LANES, |grouping| grouping.groups);
            [
                Parts::new(rows.output, 1, height),
                Parts::new(columns.output, LINES, width),
                Parts::new(layer.groups, groups, depth / layer.group_channels().max(layer.group_filters())),
            ]
        };
        let tasks =
            spread(threads, 4, sheets_of(problem) * across.count(), &mut [(&mut channels, 1), (&mut down, LINES)]);

        let (height, width) = (down.longest(), across.longest());
        let (pitch, lines, planes) = match lanes {
            Lanes::Columns => (
                columns.reach(width).div_ceil(columns.stride),
                rows.reach(height.next_multiple_of(LINES)),
                columns.stride,
            ),
            Lanes::Channels => (
                channels.longest() * layer.group_channels(),
                columns.reach(width.next_multiple_of(LINES)),
                rows.reach(height),
            ),
        };
        let pitch = pitch.next_multiple_of(MAX_LANES);
        let patch_len = [lines, planes, deep.filter].into_iter().try_fold(pitch, usize::checked_mul);
        let patch_len = patch_len.filter(|&len| len <= MAX_PATCH_LEN)?;
        let pitches = [pitch, pitch * lines, pitch * lines * planes];
        let (origin, runs, depth) = match lanes {
            Lanes::Columns => {
                let offset = |at: usize| at % columns.stride * pitches[1] + at / columns.stride;
                let origin = columns.pad_before.div_ceil(columns.stride).wrapping_neg() % MAX_LANES;
                let runs = tap_runs([rows, columns], [columns.filter, 1], |row, column| row * pitch + offset(column));
                (origin, runs, 1)
            }
            Lanes::Channels => {
                let features = (channels.longest() * layer.group_filters()).next_multiple_of(MAX_LANES);
                (
                    0,
                    tap_runs([columns, rows], [1, columns.filter], |column, row| column * pitch + row * pitches[1]),
                    features,
                )
            }
        };
        let at_depth = |plane: usize, run: &TapRun| {
            let taps = run.taps.map(|first| first + plane * rows.filter * columns.filter);
            TapRun { offset: run.offset + plane % deep.filter * pitches[2], channel: plane / deep.filter, taps, ..*run }
        };
        let planes = 0..layer.group_channels() * deep.filter;
        let runs = planes.flat_map(|plane| runs.iter().map(move |run| at_depth(plane, run))).collect();
        let buffer_lens = [patch_len + 2 * MAX_LANES, height * width * depth, layer.taps() * depth + MAX_LANES];
        let workers = Workers::new(cpu, threads, tasks, room_len(&buffer_lens));
        Some(Self { workers, lanes, grouping, parts: [down, across, channels], pitches, origin, runs, buffer_lens })
    }

    pub(super) fn scratch_bytes(&self) -> usize {
        self.workers.scratch_bytes()
    }

    /// # Safety
    /// `run` is of the problem that this was made for.
    pub(super) unsafe fn run(&self, run: &Run<'_>, scratch: ViewMut<'_>) -> Result<()> {
        let [down, across, channels] = &self.parts;
        self.workers.run(scratch, &|task, room| {
            let (sheet, [rows, columns, channels]) = match self.lanes {
                Lanes::Channels => Parts::of_task(task, [down, across, channels]),
                Lanes::Columns => {
                    let (sheet, [channels, rows, columns]) = Parts::of_task(task, [channels, down, across]);
                    (sheet, [rows, columns, channels])
                }
            };
            let (tile, buffers) = (Tile { sheets: sheet..sheet + 1, rows, columns }, carve(room, self.buffer_lens));
            // SAFETY: tasks differ in their tile or their channels, all of which are the problem's.
            unsafe {
                match self.lanes {
                    Lanes::Columns => self.planes(run, &tile, channels, buffers),
                    Lanes::Channels => self.pixels(run, &tile, channels, buffers),
                }
            }
        })
    }

    /// # Safety
    /// No other thread produces the outputs of this tile and these channels.
    unsafe fn planes(
        &self,
        run: &Run<'_>,
        tile: &Tile,
        channels: Range<usize>,
        [patch, sums_room, widened]: [&mut [f32]; 3],
    ) {
        let (problem @ Problem { layer, rows, columns, .. }, patch) = (run.source.problem, &mut patch[self.origin..]);
        let ([pitch, plane_pitch, sheet_pitch], reach) = (self.pitches, columns.reach(tile.columns.len()));
        let (down, pixel) = (Walk::seen_by(rows, &tile.rows), tile.first_pixel(problem));
        let phases = columns.stride.min(reach);
        let walks: [Walk; MAX_PHASES] = std::array::from_fn(|phase| phase_walk(columns, &tile.columns, phase));
        for channel in channels.clone() {
            let mut deepest = None;
            for tap in 0..problem.depth.filter {
                deepest = run.source.sheet_under(tile.sheets.start, tap);
                for (phase, across) in walks[..phases].iter().enumerate() {
                    let cells = &mut patch[tap * sheet_pitch + phase * plane_pitch..];
                    let mut plane = BlockMut::new(cells, [down.len, across.len], pitch);
                    if channel == channels.start {
                        clear_padding(&mut plane, [&down, across]);
                    }
                    match deepest {
                        Some(sheet) => run.source.plane(sheet, channel, [&down, across], plane),
                        None => plane.clear(),
                    }
                }
            }
            let ahead = deepest.filter(|_| tile.columns.len() == columns.output);
            let ahead = ahead.and_then(|sheet| run.source.next_plane(sheet, channel, &down));
            let ahead = ahead.unwrap_or(NOTHING_AHEAD);
            let patch = Patch { values: patch, step: rows.stride * pitch, runs: &self.runs, ahead };
            for feature in channel * layer.group_filters()..(channel + 1) * layer.group_filters() {
                let (weights, _) = run.weights.rows(feature..feature + 1, 0..layer.taps(), widened);
                let filters = Filters::Shared { weights, bias: run.bias[feature] };
                let region = Region {
                    pixel,
                    feature,
                    axes: [Along::Rows, Along::Pixels],
                    sizes: [tile.rows.len(), tile.columns.len()],
                };
                // SAFETY: the caller's promise.
                unsafe {
                    run.outputs.produce(region, sums_room, |sums, finish| {
                        slide(run.source.level, patch, filters, finish.ramp, sums)
                    })
                };
            }
        }
    }

    /// # Safety
    /// As for [`Self::planes`].
    unsafe fn pixels(
        &self,
        run: &Run<'_>,
        tile: &Tile,
        groups: Range<usize>,
        [patch, sums_room, weights]: [&mut [f32]; 3],
    ) {
        let (problem @ Problem { layer, rows, columns, .. }, level) = (run.source.problem, run.source.level);
        let [channels, features] =
            [layer.group_channels(), layer.group_filters()].map(|each| groups.start * each..groups.end * each);
        let ([pitch, row_pitch, sheet_pitch], width, depth) = (self.pitches, tile.columns.len(), features.len());
        let (filters, weights_pitch) =
            (run.weights.block(features.clone(), 0..layer.taps()).transposed(), depth.next_multiple_of(MAX_LANES));
        copy(level, filters, BlockMut::new(weights, filters.sizes(), weights_pitch));
        let (bias, grouping) = (&run.bias[features.start..], self.grouping.as_ref());
        let filters = Filters::PerLane { weights, pitch: weights_pitch, bias, grouping };

        let (down, across) = (Walk::seen_by(rows, &tile.rows), Walk::seen_by(columns, &tile.columns));
        for tap in 0..problem.depth.filter {
            let sheet = run.source.sheet_under(tile.sheets.start, tap);
            for line in 0..down.len {
                let pixels = BlockMut::new(
                    &mut patch[tap * sheet_pitch + line * row_pitch..],
                    [across.len, channels.len()],
                    pitch,
                );
                run.source.pixels(sheet.zip(down.position(line)), &across, channels.start, pixels);
            }
        }
        // Whole rows follow each other in the output, and so are finished together.
        let band = if width == columns.output && run.outputs.joins_rows() { tile.rows.len() } else { 1 };
        for top in (0..tile.rows.len()).step_by(band) {
            let sum = |mut sums: BlockMut<'_>, finish: Finish| {
                for row in 0..band {
                    let values = &patch[(top + row) * rows.stride * row_pitch..];
                    let patch = Patch { values, step: columns.stride * pitch, runs: &self.runs, ahead: NOTHING_AHEAD };
                    slide(level, patch, filters, finish.ramp, sums.part([row * width..(row + 1) * width, 0..depth]));
                }
            };
            let (pixel, axes) = (tile.first_pixel(problem) + top * columns.output, [Along::Pixels, Along::Features]);
            let region = Region { pixel, feature: features.start, axes, sizes: [band * width, depth] };
            // SAFETY: the caller's promise.
            unsafe { run.outputs.produce(region, sums_room, sum) };
        }
    }
}

/// Whether a depthwise layer's channels can lie in the lanes, and fill enough of them.
fn has_channels(layer: &Layer) -> bool {
    layer.group_filters() == 1 && layer.groups >= 4
}

/// The positions of one phase of the stride that the windows of these outputs see.
fn phase_walk(axis: &Axis, outputs: &Range<usize>, phase: usize) -> Walk {
    let len = axis.reach(outputs.len()).saturating_sub(phase).div_ceil(axis.stride);
    Walk::new(axis, outputs.start * axis.stride + phase, axis.stride, len)
}

/// As in a 1-D layer.
fn is_one_row(problem: &Problem) -> bool {
    (problem.rows.output, problem.rows.filter) == (1, 1)
}

/// The filter's taps, in runs along the first axis.
///
/// `tap_steps` number the taps along both axes, and `offset` places a position along both in the patch.
fn tap_runs([along, other]: [&Axis; 2], tap_steps: [usize; 2], offset: impl Fn(usize, usize) -> usize) -> Vec<TapRun> {
    let (period, shift) = repetition(along);
    let mut runs = Vec::new();
    for (across, first) in
        (0..other.filter).flat_map(|across| (0..period.min(along.filter)).map(move |first| (across, first)))
    {
        let count = (along.filter - first).div_ceil(period);
        for part in Parts::new(count, 1, if shift == 1 { RUN_TAPS } else { 1 }).iter() {
            let tap = |nth: usize| first + (part.start + nth) * period;
            runs.push(TapRun {
                offset: offset(tap(0) * along.dilation, across * other.dilation),
                channel: 0,
                len: part.len(),
                taps: std::array::from_fn(|nth| tap(nth) * tap_steps[0] + across * tap_steps[1]),
            });
        }
    }
    runs
}
