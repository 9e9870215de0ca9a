//! The ways in which sums leave a kernel, and what each costs the memory system.

use crate::engine::planner::Schedule;
use crate::engine::problem::FEW_COLUMNS;
use crate::engine::variants::Class;

/// `warp_tile.cuh` has the same.
const STRIP_COLUMNS: usize = 32;

/// How a schedule's kernel stores a Y without gaps. `TileWriter` in `warp_tile.cuh` makes the choice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::engine::planner) enum Outputs {
    /// Each slice's sums go to the scratch.
    Sums,
    /// Rows of aligned quads.
    Quads,
    /// Rows without them, so short that they share stores.
    ShortRows,
    /// Longer ones, which are stored an element at a time.
    Strips,
    /// Longer ones, which are staged and leave in whole sectors.
    StagedRows,
    /// Y is transposed.
    Columns,
}

impl Outputs {
    pub(in crate::engine::planner) fn of(schedule: &Schedule) -> Self {
        let Schedule { problem, variant, tiling, shape, .. } = schedule;
        // More than two splits of K share a tile out by strips.
        let can_stage = matches!(variant.class, Class::Wgmma | Class::Mma | Class::Thin)
            && tiling.splits <= 2
            && variant.tile[1].min(problem.n) > STRIP_COLUMNS
            && problem.output == problem.dtype;
        match problem.n {
            _ if shape.slices > 1 => Self::Sums,
            _ if problem.y_transposed => Self::Columns,
            n if n.is_multiple_of(4) => Self::Quads,
            ..=FEW_COLUMNS => Self::ShortRows,
            _ if can_stage => Self::StagedRows,
            _ => Self::Strips,
        }
    }

    /// Whether they pass through shared memory on their way to rows without quads.
    pub(super) fn are_turned(self) -> bool {
        matches!(self, Self::ShortRows | Self::Strips | Self::StagedRows)
    }

    /// How many bytes could be read while one of Y is written. L2 takes the parts of a sector one by one.
    pub(super) fn write_slowdown(self, schedule: &Schedule) -> f64 {
        const WHOLE_WRITES: f64 = 0.29;
        const SPLIT_WRITES: f64 = 0.364;
        /// 16-bit outputs in runs without quads, by how they are stored.
        const SINGLE_HALVES: f64 = 4.92;
        const THIN_STAGED_HALVES: f64 = 1.29;
        const STRIP_HALVES: f64 = 6.67;
        const DIRECT_HALVES: f64 = 18.9;
        /// Of a swapped problem, whose tiles leave only short runs of each of the caller's rows.
        const SWAPPED_WRITES: f64 = 2.48;
        const SWAPPED_HALVES: f64 = 3.61;

        let problem = &schedule.problem;
        let is_half = problem.output.size_bytes() == 2;
        match (self, schedule.variant.class, is_half) {
            _ if !problem.splits_sectors() => WHOLE_WRITES,
            (Self::StagedRows, Class::Thin, true) => THIN_STAGED_HALVES,
            (Self::StagedRows, ..) => WHOLE_WRITES,
            (Self::Columns, ..) if schedule.boxes_columns() => SPLIT_WRITES,
            (Self::Strips, Class::Direct { .. }, true) => DIRECT_HALVES,
            (Self::Strips, _, true) => STRIP_HALVES,
            (Self::Columns, _, true) if schedule.swapped => SWAPPED_HALVES,
            (Self::Columns, _, false) if schedule.swapped => SWAPPED_WRITES,
            (.., true) if !problem.output_run().is_multiple_of(4) => SINGLE_HALVES,
            _ => SPLIT_WRITES,
        }
    }
}

impl Schedule {
    /// Whether TMA stores a transposed Y, as `NarrowStorer` in `wgmma_output.cuh` has it.
    pub(super) fn boxes_columns(&self) -> bool {
        let Self { problem, variant, tiling, .. } = self;
        let image_rows = problem.window.map_or(problem.m, |window| window.output[0] * window.output[1]);
        variant.class == Class::Wgmma
            && problem.output.size_bytes() == 2
            && (tiling.splits, tiling.taps, image_rows) == (1, 1, problem.m)
            && problem.m.is_multiple_of(8)
            && (tiling.rows.is_multiple_of(64) || tiling.rows >= problem.m)
    }
}
