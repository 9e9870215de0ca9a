//! Layers with filters in the vectors' lanes, whose windows overlap. A task copies the input under a tile once, as padded
//! NHWC, and the kernel picks each window's terms out of that.

use std::ops::Range;

use purlin_core::internal::Workers;
use purlin_core::internal::vector::MAX_LANES;
use purlin_core::{Cpu, DType, Result, ViewMut};
use purlin_gemm_cpu::kernel::{Factor, Layout, Lines, MAX_DEPTH, STRIP, Start, multiply, parts_of_terms};
use purlin_gemm_cpu::{Along, BlockMut, Panels, Parts, Region, Upcoming, carve, copy, room_len, spread, threads_for};

use super::Run;
use super::patches::{Tile, sheets_of};
use super::source::Walk;
use super::weights::widened_len;
use super::windows::pieces;
use crate::problem::Problem;

/// The f32 values that a patch aims for, and a task's sums: with a panel of weights, both stay in a second-level cache.
const PATCH_LEN: usize = 64 << 10;
const TASK_SUMS: usize = 64 << 10;
/// Each tile reads all weights again, and needs this many pixels to hide that.
const LEAST_TILE_PIXELS: usize = 96;
const MOST_TILE_PIXELS: usize = 1024;
const MOST_PATCH_LEN: usize = 1 << 20;
/// Filling a patch costs about as much as multiplying it by a few filters.
const LEAST_TASK_FILTERS: usize = 48;

#[derive(Debug)]
pub(super) struct Pixels {
    workers: Workers,
    panels: Panels,
    /// The sheets, rows and columns of tiles, whose pixels follow each other in the output, and filters within a group.
    parts: [Parts; 4],
    taps: Parts,
    /// The patch's f32 values from one sheet, row and pixel to the next. Each tap along the depth has a sheet.
    pitches: [usize; 3],
    /// For the patch, the sums and a part of a widened panel.
    buffer_lens: [usize; 3],
}

impl Pixels {
    /// `None` if a patch would be too large, or no smaller than a copy of each window.
    pub(super) fn new(cpu: &Cpu, problem: &Problem) -> Option<Self> {
        let Problem { layer, depth, rows, columns, .. } = problem;
        if problem.output_shape().contains(&0) {
            return None;
        }
        let (channels, width) = (layer.group_channels(), columns.output);
        // An odd number of cache lines spreads the windows of a tile over the sets of a cache.
        let pitch = if channels >= 8 * MAX_LANES { (channels.div_ceil(MAX_LANES) | 1) * MAX_LANES } else { channels };
        let pixel_len = [depth.filter, rows.stride, columns.stride].into_iter().fold(pitch, usize::saturating_mul);
        let pixels = (PATCH_LEN / pixel_len.max(1)).clamp(LEAST_TILE_PIXELS, MOST_TILE_PIXELS);
        let mut sheets = Parts::new(sheets_of(problem), 1, pixels / (rows.output * width));
        let (mut down, across) = (Parts::new(rows.output, 1, pixels / width), Parts::new(width, STRIP, pixels));
        let panels = Panels::for_right(cpu, [layer.groups, layer.group_filters(), layer.taps()]);
        let tile_pixels = sheets.longest() * down.longest() * across.longest();
        let mut filters = Parts::new(layer.group_filters(), panels.width(), TASK_SUMS / tile_pixels);

        let threads = threads_for(cpu, &[problem.pixels(), layer.filters(), layer.taps()]);
        let repeats = layer.groups * across.count();
        let least_sheets = LEAST_TILE_PIXELS.div_ceil(rows.output * width);
        let least_rows = (2 * LEAST_TILE_PIXELS).div_ceil(width).max(2 * rows.filter);
        let axes = &mut [(&mut sheets, least_sheets), (&mut down, least_rows), (&mut filters, LEAST_TASK_FILTERS)];
        spread(threads, 6, repeats, axes);
        let tasks = spread(threads, 1, repeats, &mut [(&mut sheets, 1), (&mut filters, 1), (&mut down, 1)]);

        let tile_pixels = sheets.longest() * down.longest() * across.longest();
        let row_len = columns.reach(across.longest()).checked_mul(pitch)?;
        let sheet_len = rows.reach(down.longest()).checked_mul(row_len)?;
        let patch_len =
            (sheets.longest() * depth.filter).checked_mul(sheet_len).filter(|&len| len <= MOST_PATCH_LEN)?;
        if patch_len >= tile_pixels.saturating_mul(layer.taps()) {
            return None;
        }
        let buffer_lens = [patch_len, tile_pixels * filters.longest(), widened_len(layer, MAX_DEPTH * panels.width())];
        Some(Self {
            workers: Workers::new(cpu, threads, tasks, room_len(&buffer_lens)),
            panels,
            parts: [sheets, down, across, filters],
            taps: parts_of_terms(layer.taps()),
            pitches: [sheet_len, row_len, pitch],
            buffer_lens,
        })
    }

    pub(super) fn scratch_bytes(&self) -> usize {
        self.workers.scratch_bytes()
    }

    /// # Safety
    /// `run` is of the problem that this was made for.
    pub(super) unsafe fn run(&self, run: &Run<'_>, scratch: ViewMut<'_>) -> Result<()> {
        let problem = run.source.problem;
        self.workers.run(scratch, &|task, room| {
            let (group, [sheets, rows, columns, filters]) = Parts::of_task(task, self.parts.each_ref());
            let (tile, [patch, sums_room, widened]) = (Tile { sheets, rows, columns }, carve(room, self.buffer_lens));
            let region = Region {
                pixel: tile.first_pixel(problem),
                feature: group * problem.layer.group_filters() + filters.start,
                axes: [Along::Pixels, Along::Features],
                sizes: [tile.pixels(), filters.len()],
            };
            self.fill(run, &tile, group, patch);
            let (mut windows, mut terms, mut starts) = ([0; MOST_TILE_PIXELS], [0; MAX_DEPTH], [0; MAX_DEPTH]);
            let windows = list(self.windows(problem, &tile), &mut windows);
            let sum = |mut sums: BlockMut<'_>, finish| {
                for taps in self.taps.iter() {
                    let left = Factor::Listed {
                        values: patch,
                        rows: windows,
                        terms: list(self.terms(problem, &taps), &mut terms),
                    };
                    let (width, step) = (self.panels.width(), self.panels.step());
                    let starts = list((0..taps.len()).map(|term| term * width), &mut starts);
                    let mut add = |values: &[f32], layout, some: Range<usize>| {
                        let ends = Start::ColumnBias(&run.bias[region.feature + some.start..]).of_part(
                            finish,
                            &taps,
                            self.taps.total(),
                        );
                        multiply(
                            run.source.level,
                            left,
                            Lines { values, starts, layout },
                            ends,
                            sums.part([0..windows.len(), some]),
                        );
                    };
                    let first = self.panels.offset(group, filters.start, taps.start);
                    if problem.layer.dtype == DType::F32 {
                        add(&run.weights.f32_values[first..], Layout::Panels { step }, 0..filters.len());
                        continue;
                    }
                    for (nth, _, some) in pieces(0..filters.len(), width) {
                        let lines =
                            run.weights.values.block([first + nth * step, 0, 0, 0], [1, taps.len() * width], [0, 1]);
                        copy(run.source.level, lines, BlockMut::new(widened, lines.sizes(), taps.len() * width));
                        // After the last panel comes the first again, with its next taps.
                        let next = if some.end < filters.len() { (nth + 1) * step } else { taps.len() * width };
                        let start = run.weights.values.address([first + next, 0, 0, 0]).addr();
                        let run_bytes = taps.len() * width * problem.layer.dtype.size_bytes();
                        let next = Upcoming { start, runs: 1, run_bytes, pitch: 0 };
                        add(widened, Layout::Straight { next }, some);
                    }
                }
            };
            // SAFETY: tasks differ in their tile or their filters, all of which are the problem's.
            unsafe { run.outputs.produce(region, sums_room, sum) };
        })
    }

    fn fill(&self, run: &Run<'_>, tile: &Tile, group: usize, patch: &mut [f32]) {
        let (Problem { layer, depth, rows, columns, .. }, [sheet_len, row_len, pitch]) =
            (run.source.problem, self.pitches);
        let (down, across) = (Walk::seen_by(rows, &tile.rows), Walk::seen_by(columns, &tile.columns));
        for nth in 0..tile.sheets.len() * depth.filter {
            let sheet = run.source.sheet_under(tile.sheets.start + nth / depth.filter, nth % depth.filter);
            for line in 0..down.len {
                let slots = &mut patch[nth * sheet_len + line * row_len..];
                let pixels = BlockMut::new(slots, [across.len, layer.group_channels()], pitch);
                run.source.pixels(sheet.zip(down.position(line)), &across, group * layer.group_channels(), pixels);
            }
        }
    }

    /// Where in the patch each pixel's window starts.
    fn windows(&self, Problem { depth, rows, columns, .. }: &Problem, tile: &Tile) -> impl Iterator<Item = usize> {
        let ([sheet_len, row_len, pitch], height, width) = (self.pitches, tile.rows.len(), tile.columns.len());
        let (down, across) = (rows.stride.wrapping_mul(row_len), columns.stride.wrapping_mul(pitch));
        let deep = depth.filter * sheet_len;
        let lines = (0..tile.sheets.len()).flat_map(move |sheet| (0..height).map(move |row| sheet * deep + row * down));
        lines.flat_map(move |line| (0..width).map(move |column| line + column * across))
    }

    /// Where in a window each of these taps looks.
    fn terms(&self, problem: &Problem, taps: &Range<usize>) -> impl Iterator<Item = usize> {
        let (Problem { layer, rows, columns, .. }, [sheet_len, row_len, pitch]) = (problem, self.pitches);
        pieces(taps.clone(), layer.group_channels()).flat_map(move |(place, channels, _)| {
            let [sheet, row, column] = layer.tap_position(place);
            let start = sheet * sheet_len + row * rows.dilation * row_len + column * columns.dilation * pitch;
            start + channels.start..start + channels.end
        })
    }
}

/// Puts offsets within a patch or a panel into the first `slots`.
pub(super) fn list(offsets: impl Iterator<Item = usize>, slots: &mut [u32]) -> &[u32] {
    let count = offsets.fold(0, |count, offset| {
        slots[count] = offset as u32;
        count + 1
    });
    &slots[..count]
}
