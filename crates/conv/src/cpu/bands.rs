//! NCHW depthwise layers with the usual filters. A task takes bands of whole rows, and needs no padded copy of them.

pub(super) mod roll;

use std::ops::Range;

use purlin_core::internal::{Workers, simd_level};
use purlin_core::{Cpu, Result, ViewMut};
use purlin_gemm_cpu::kernel::lanes;
use purlin_gemm_cpu::{Along, BlockMut, Finish, Parts, Region, carve, room_len, spread, threads_for};

use super::Run;
use super::source::Walk;
use super::weights::widened_len;
use crate::geometry::Layout;
use crate::problem::Problem;
use roll::{Plane, Window, roll};

/// The input cells under a band. With its sums, they about fit a first-level cache.
const BAND_CELLS: usize = 4096;
/// In lower bands, too many rows are loaded twice.
const LEAST_BAND_ROWS: usize = 16;
/// The lowest band of a wider image would not fit a second-level cache.
const MOST_COLUMNS: usize = 2048;
/// Enough input to hide the cost of a task, and of its first band's not being fetched ahead.
const TASK_CELLS: usize = 1 << 15;
const TASK_BANDS: usize = 4;

#[derive(Debug)]
pub(super) struct Bands {
    workers: Workers,
    window: Window,
    /// The channels and the rows of a task.
    parts: [Parts; 2],
    band_rows: usize,
    /// For a band that cannot be read in place, the sums and widened weights.
    buffer_lens: [usize; 3],
}

/// The filter, and the rows of a band.
///
/// `None` for other filters, ranks and layouts, and for rows that are very long or fill under a third of a vector.
pub(super) fn bands_of(cpu: &Cpu, problem: &Problem) -> Option<(Window, usize)> {
    let Problem { layer, rows, columns, .. } = problem;
    let (window, width) = (Window::of(rows, columns)?, columns.output);
    let fits = (lanes(simd_level(cpu)).div_ceil(3)..=MOST_COLUMNS / columns.stride).contains(&width);
    if layer.layout == Layout::Nhwc || !fits || !problem.is_flat() || problem.output_shape().contains(&0) {
        return None;
    }
    Some((window, (BAND_CELLS / (width * rows.stride * columns.stride)).max(LEAST_BAND_ROWS).min(rows.output)))
}

impl Bands {
    pub(super) fn new(cpu: &Cpu, problem: &Problem) -> Option<Self> {
        let Problem { layer, rows, columns, .. } = problem;
        let ((window, band_rows), width) = (bands_of(cpu, problem)?, columns.output);
        let row_cells = width * rows.stride * columns.stride;
        let mut down = Parts::new(rows.output, 1, (TASK_CELLS / row_cells).max(TASK_BANDS * band_rows));
        let mut channels = Parts::new(layer.groups, 1, TASK_CELLS / (down.longest() * row_cells));
        let threads = threads_for(cpu, &[problem.pixels(), layer.filters(), layer.taps()]);
        let tasks = spread(threads, 4, problem.batch, &mut [(&mut channels, 1), (&mut down, LEAST_BAND_ROWS)]);
        let sums_len = channels.longest() * layer.group_filters() * down.longest() * width;
        let weights_len = widened_len(layer, channels.longest() * layer.group_filters() * layer.taps());
        let buffer_lens = [rows.reach(band_rows) * window.loaded(width), sums_len, weights_len];
        let workers = Workers::new(cpu, threads, tasks, room_len(&buffer_lens));
        Some(Self { workers, window, parts: [channels, down], band_rows, buffer_lens })
    }

    pub(super) fn scratch_bytes(&self) -> usize {
        self.workers.scratch_bytes()
    }

    /// # Safety
    /// `run` is of the problem that this was made for.
    pub(super) unsafe fn run(&self, run: &Run<'_>, scratch: ViewMut<'_>) -> Result<()> {
        let Problem { layer, rows: down, columns: across, .. } = run.source.problem;
        self.workers.run(scratch, &|task, room| {
            let (image, [channels, rows]) = Parts::of_task(task, self.parts.each_ref());
            let region = Region {
                pixel: (image * down.output + rows.start) * across.output,
                feature: channels.start * layer.group_filters(),
                axes: [Along::Features, Along::Pixels],
                sizes: [channels.len() * layer.group_filters(), rows.len() * across.output],
            };
            let [copy, sums_room, widened] = carve(room, self.buffer_lens);
            let weights = run.weights.rows(region.feature..region.feature + region.sizes[0], 0..layer.taps(), widened);
            let sheet = run.source.images.offset_of(image, 0);
            let sum = |sums: BlockMut<'_>, finish| self.sum(run, (sheet, channels, rows), weights, copy, sums, finish);
            // SAFETY: tasks differ in their image, channels or rows, all of which are the problem's.
            unsafe { run.outputs.produce(region, sums_room, sum) };
        })
    }

    /// Fills a row of `sums` for each filter of these channels, with these rows of its plane.
    fn sum(
        &self,
        run: &Run<'_>,
        (sheet, channels, rows): (usize, Range<usize>, Range<usize>),
        (weights, weights_pitch): (&[f32], usize),
        copy: &mut [f32],
        mut sums: BlockMut<'_>,
        finish: Finish,
    ) {
        let (source, problem) = (&run.source, run.source.problem);
        let (width, filters) = (problem.columns.output, problem.layer.group_filters());
        let (across, loaded) = (Walk::seen_by(&problem.columns, &(0..width)), self.window.loaded(width));
        for band in Parts::new(rows.len(), 1, self.band_rows).iter() {
            let down = Walk::seen_by(&problem.rows, &(rows.start + band.start..rows.start + band.end));
            for (nth, channel) in channels.clone().enumerate() {
                let (cells, pitch) = source.rows(sheet, channel, [&down, &across], loaded, copy);
                for filter in 0..filters {
                    let (feature, row) = (channel * filters + filter, nth * filters + filter);
                    let (next_input, next_sums) = match channels.len() {
                        1 => ([sheet, down.first + down.inside.len(), 0, channel], [row, band.end * width]),
                        _ => ([sheet, down.first, 0, channel + 1], [row + 1, band.start * width]),
                    };
                    let ahead = [source.input.address(next_input), sums.as_block().address::<u8>(next_sums)];
                    let plane = Plane { cells, pitch, inside: [down.inside.clone(), across.inside.clone()], ahead };
                    let filter = (&weights[row * weights_pitch..], run.bias[feature], finish.ramp);
                    let slots = &mut sums.row(row)[band.start * width..band.end * width];
                    roll(source.level, self.window, &plane, filter, (slots, [band.len(), width]));
                }
            }
        }
    }
}
