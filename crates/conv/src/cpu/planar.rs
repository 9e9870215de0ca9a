//! Shallow NCHW layers and those with few filters, as a matrix product with filters for rows and pixels in the lanes.
//!
//! A task takes a tile of pixels through some of one group's filters, a few hundred taps at a time.

use std::ops::Range;

use purlin_core::internal::vector::MAX_LANES;
use purlin_core::internal::{Workers, simd_level};
use purlin_core::{Cpu, Result, ViewMut};
use purlin_gemm_cpu::kernel::{Factor, Layout, Lines, MAX_DEPTH, STRIP, Start, lanes, multiply};
use purlin_gemm_cpu::{Along, Block, BlockMut, Parts, Region, Upcoming, carve, room_len, spread, threads_for};

use super::Run;
use super::patches::{Tile, fill_patch, patch_input, patch_len, sheets_of};
use super::weights::widened_len;
use crate::geometry::Shape;
use crate::problem::Problem;

/// The f32 values that a patch aims for: with a task's weights and sums, it stays in a second-level cache.
const PATCH_LEN: usize = 96 << 10;
/// The most taps in a patch at the narrower levels, whose kernels want the lines of a panel in the first-level cache.
const NARROW_DEPTH: usize = 160;
/// The most sums of a task.
const TASK_SUMS: usize = 128 << 10;
/// Smaller tiles leave too many lanes empty.
const LEAST_TILE_PIXELS: usize = 192;
/// Filling a patch costs about as much as multiplying it by three filters.
const TASK_FILTERS: usize = 256;
/// With fewer values in the input and the output, both are likely in a cache, and fetching ahead only costs time.
const LEAST_FETCHED_LEN: usize = 2 << 20;

#[derive(Debug)]
pub(super) struct Planar {
    workers: Workers,
    /// The sheets, rows and columns of tiles. A tile's pixels follow each other in the output.
    tiles: [Parts; 3],
    /// Within a group.
    filters: Parts,
    taps: Parts,
    fetches_ahead: bool,
    /// For the patch, the sums and widened weights.
    buffer_lens: [usize; 3],
}

impl Planar {
    pub(super) fn new(cpu: &Cpu, problem: &Problem) -> Self {
        let (layer, [height, width]) = (&problem.layer, [problem.rows.output, problem.columns.output]);
        // A part holds whole channels, unless one is too large for that.
        let window = layer.window();
        let depth = if lanes(simd_level(cpu)) == MAX_LANES { MAX_DEPTH } else { NARROW_DEPTH };
        let taps = Parts::new(layer.taps(), if window <= depth { window } else { 1 }, depth);
        let taps_per_plane = problem.rows.filter.div_ceil(problem.rows.stride);
        let pixels = PATCH_LEN / taps.longest().div_ceil(taps_per_plane).max(1);
        let pixels = pixels.min(TASK_SUMS / layer.group_filters().clamp(4 * STRIP, TASK_FILTERS));
        // Only small images share a tile, since their taps can then share no planes.
        let sheets = if height * width < LEAST_TILE_PIXELS {
            pixels.min(PATCH_LEN / taps.longest().max(1)) / (height * width)
        } else {
            1
        };
        let mut sheets = Parts::new(sheets_of(problem), 1, sheets);
        // This many rows fill whole vectors.
        let unit = Some(MAX_LANES >> width.trailing_zeros().min(MAX_LANES.ilog2()))
            .filter(|unit| unit * width <= pixels.min(LEAST_TILE_PIXELS));
        let (mut rows, columns) =
            (Parts::new(height, unit.unwrap_or(1), pixels / width), Parts::new(width, MAX_LANES, pixels));
        let mut filters = Parts::new(layer.group_filters(), STRIP, TASK_FILTERS);

        let threads = threads_for(cpu, &[problem.pixels(), layer.filters(), layer.taps().max(STRIP)]);
        let repeats = if problem.output_shape().contains(&0) { 0 } else { layer.groups * columns.count() };
        let [least_sheets, least_rows] = [height * width, width].map(|each| LEAST_TILE_PIXELS.div_ceil(each));
        let axes = &mut [(&mut sheets, least_sheets), (&mut rows, least_rows), (&mut filters, 8 * STRIP)];
        spread(threads, 4, repeats, axes);
        axes[2].1 = STRIP;
        let tasks = spread(threads, 1, repeats, axes);

        let tile_pixels = sheets.longest() * rows.longest() * columns.longest();
        let weights_len = widened_len(layer, filters.longest() * taps.longest());
        let buffer_lens = [patch_len(taps.longest(), tile_pixels), filters.longest() * tile_pixels, weights_len];
        let workers = Workers::new(cpu, threads, tasks, room_len(&buffer_lens));
        let len = |shape: Shape| shape.iter().copied().fold(1, usize::saturating_mul);
        let fetches_ahead = len(problem.input_shape()).saturating_add(len(problem.output_shape())) >= LEAST_FETCHED_LEN;
        Self { workers, tiles: [sheets, rows, columns], filters, taps, fetches_ahead, buffer_lens }
    }

    pub(super) fn scratch_bytes(&self) -> usize {
        self.workers.scratch_bytes()
    }

    /// A task's group, tile and filters.
    fn task(&self, task: usize) -> (usize, Tile, Range<usize>) {
        let [sheets, rows, columns] = &self.tiles;
        let (group, [sheets, rows, columns, filters]) = Parts::of_task(task, [sheets, rows, columns, &self.filters]);
        (group, Tile { sheets, rows, columns }, filters)
    }

    /// The input of the patch that this thread most likely fills after the one for this part of the taps.
    fn upcoming(&self, run: &Run<'_>, task: usize, part: usize) -> Option<Upcoming> {
        let (task, part) =
            if part + 1 < self.taps.count() { (task, part + 1) } else { (self.workers.likely_after(task)?, 0) };
        let (group, tile, _) = self.task(task);
        patch_input(&run.source, &tile, group, self.taps.get(part))
    }

    /// # Safety
    /// `run` is of the problem that this was made for.
    pub(super) unsafe fn run(&self, run: &Run<'_>, scratch: ViewMut<'_>) -> Result<()> {
        let problem = run.source.problem;
        self.workers.run(scratch, &|task, room| {
            let (group, tile, filters) = self.task(task);
            let (pixel, feature) = (tile.first_pixel(problem), group * problem.layer.group_filters() + filters.start);
            let region = Region {
                pixel,
                feature,
                axes: [Along::Features, Along::Pixels],
                sizes: [filters.len(), tile.pixels()],
            };
            let [patch, sums_room, widened] = carve(room, self.buffer_lens);
            let (start, mut starts) = (Start::RowBias(&run.bias[feature..]), [0; MAX_DEPTH]);
            let sum = |mut sums: BlockMut<'_>, finish| {
                for (part, taps) in self.taps.iter().enumerate() {
                    let starts = &mut starts[..taps.len()];
                    fill_patch(&run.source, &tile, group, taps.start, patch, starts);
                    let (weights, pitch) = run.weights.rows(feature..feature + filters.len(), taps.clone(), widened);
                    let weights = Block::new(weights, [filters.len(), taps.len()], [pitch, 1]);
                    let next = self.fetches_ahead.then(|| self.upcoming(run, task, part)).flatten().unwrap_or_default();
                    let lines = Lines { values: patch, starts, layout: Layout::Straight { next } };
                    multiply(
                        run.source.level,
                        Factor::Block(weights),
                        lines,
                        start.of_part(finish, &taps, self.taps.total()),
                        sums.reborrow(),
                    );
                }
            };
            // SAFETY: tasks differ in their tile or their filters, all of which are the problem's.
            unsafe { run.outputs.produce(region, sums_room, sum) };
        })
    }
}
