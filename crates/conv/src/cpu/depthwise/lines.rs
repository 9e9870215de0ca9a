//! Depthwise layers on a single row, such as 1-D ones in NCHW. A task copies the padded rows of several channels at
//! once, and a tile of sums is neighbouring vectors of one row.

use purlin_core::internal::vector::MAX_LANES;
use purlin_core::internal::{Workers, simd_level};
use purlin_core::{Cpu, Result, ViewMut};
use purlin_gemm_cpu::kernel::{MAX_DEPTH, lanes};
use purlin_gemm_cpu::{Along, BlockMut, Finish, Parts, Region, carve, read, room_len, spread, threads_for};

use super::slide::{ROW_SLACK, Rows, TapRun, slide_along_rows};
use super::{MAX_PATCH_LEN, MAX_PHASES, has_channels, is_one_row, phase_walk, tap_runs};
use crate::axis::Axis;
use crate::cpu::Run;
use crate::cpu::patches::sheets_of;
use crate::cpu::source::{Walk, clear_padding};
use crate::cpu::weights::widened_len;
use crate::geometry::Layout;
use crate::problem::Problem;

/// The f32 values that a patch aims for. It then stays in a first-level cache.
const PATCH_LEN: usize = 5 << 10;
const TILE_COLUMNS: usize = 4096;

#[derive(Debug)]
pub(in crate::cpu) struct Lines {
    workers: Workers,
    /// The channels and the columns of a task.
    parts: [Parts; 2],
    /// The patch's f32 values from one channel, and from one phase of the stride, to the next.
    pitches: [usize; 2],
    /// Where the patch starts, so that the first column past the padding starts a cache line.
    origin: usize,
    runs: Vec<TapRun>,
    /// For the patch, the sums and widened weights.
    buffer_lens: [usize; 3],
}

impl Lines {
    /// `None` for other shapes, where channels had better lie in the lanes, and if a patch would be too large.
    pub(in crate::cpu) fn new(cpu: &Cpu, problem: &Problem) -> Option<Self> {
        let Problem { layer, depth, columns, .. } = problem;
        // Short rows leave so many lanes empty that transposing them is faster.
        let lanes = lanes(simd_level(cpu));
        let prefers_channels = layer.layout == Layout::Nhwc || 2 * columns.output < 3 * lanes;
        let is_line = is_one_row(problem) && depth.filter == 1 && !problem.output_shape().contains(&0);
        if !is_line
            || prefers_channels && has_channels(layer)
            || layer.taps() > MAX_DEPTH
            || columns.stride > MAX_PHASES
        {
            return None;
        }
        let across = Parts::new(columns.output, ROW_SLACK, TILE_COLUMNS / columns.stride);
        let pitch = columns.reach(across.longest()).div_ceil(columns.stride).next_multiple_of(MAX_LANES);
        let row_len = pitch.checked_mul(columns.stride).filter(|&len| len <= MAX_PATCH_LEN)?;
        let mut channels = Parts::new(layer.groups, 1, PATCH_LEN / row_len);
        // Copying costs about as much as eight more taps would.
        let threads = threads_for(cpu, &[problem.pixels(), layer.filters(), layer.taps() + 8]);
        let tasks = spread(threads, 4, sheets_of(problem) * across.count(), &mut [(&mut channels, 1)]);

        let (pitches, features) = ([pitch, channels.longest() * pitch], channels.longest() * layer.group_filters());
        // From one vector of sums to the next, the windows move by all its lanes.
        let along = Axis { stride: columns.stride * lanes, ..*columns };
        let offset = |at: usize, _| at % columns.stride * pitches[1] + at / columns.stride;
        let runs = tap_runs([&along, &problem.rows], [1, 0], offset);
        let origin = columns.pad_before.div_ceil(columns.stride).wrapping_neg() % MAX_LANES;
        let patch_len = origin + channels.longest() * row_len + ROW_SLACK;
        let buffer_lens = [patch_len, features * across.longest(), widened_len(layer, features * layer.taps())];
        let workers = Workers::new(cpu, threads, tasks, room_len(&buffer_lens));
        Some(Self { workers, parts: [channels, across], pitches, origin, runs, buffer_lens })
    }

    pub(in crate::cpu) fn scratch_bytes(&self) -> usize {
        self.workers.scratch_bytes()
    }

    /// # Safety
    /// `run` is of the problem that this was made for.
    pub(in crate::cpu) unsafe fn run(&self, run: &Run<'_>, scratch: ViewMut<'_>) -> Result<()> {
        let (source, [pitch, phase_pitch]) = (&run.source, self.pitches);
        let (Problem { layer, rows, columns, .. }, filters) = (source.problem, source.problem.layer.group_filters());
        self.workers.run(scratch, &|task, room| {
            let (sheet, [channels, outputs]) = Parts::of_task(task, self.parts.each_ref());
            let [patch, sums_room, widened] = carve(room, self.buffer_lens);
            let (patch, place) = (&mut patch[self.origin..], source.sheet_under(sheet, 0).zip(rows.source(0, 0)));
            for phase in 0..columns.stride {
                let across = phase_walk(columns, &outputs, phase);
                let mut lines = BlockMut::new(&mut patch[phase * phase_pitch..], [channels.len(), across.len], pitch);
                let Some((sheet, row)) = place else {
                    lines.clear();
                    continue;
                };
                clear_padding(&mut lines, [&Walk::whole(channels.len()), &across]);
                let (first, steps) =
                    ([sheet, row, across.first, channels.start], [source.input.strides[3], source.step(2, &across)]);
                read(source.level, &source.input, first, steps, lines.part([0..channels.len(), across.inside]));
            }
            let features = channels.start * filters..channels.end * filters;
            let (weights, weights_pitch) = run.weights.rows(features.clone(), 0..layer.taps(), widened);
            let (pixel, sizes) = (sheet * columns.output + outputs.start, [features.len(), outputs.len()]);
            let region = Region { pixel, feature: features.start, axes: [Along::Features, Along::Pixels], sizes };
            let rows = Rows {
                values: patch,
                pitch,
                runs: &self.runs,
                filters,
                weights,
                weights_pitch,
                bias: &run.bias[features],
            };
            let sum = |sums: BlockMut<'_>, finish: Finish| slide_along_rows(source.level, &rows, finish.ramp, sums);
            // SAFETY: tasks differ in their sheet, channels or columns, all of which are the problem's.
            unsafe { run.outputs.produce(region, sums_room, sum) };
        })
    }
}
