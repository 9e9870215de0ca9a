//! The costs of the classes for few rows and small problems, where latency counts most.

use purlin_core::GpuInfo;

use super::{Model, Outputs, limited_by, when};
use crate::Precision;
use crate::engine::planner::Schedule;
use crate::engine::planner::dot::{self, Load};

impl Model<'_> {
    pub(super) fn dot(&self) -> (f64, f64) {
        const DOT_FIXED: f64 = 951.0;
        const DOT_LATE_START: f64 = 217.0;
        const DOT_LATENCY: f64 = 1210.0;
        const DOT_BLOCK: f64 = 52.4;
        const DOT_PART: f64 = 24.1;
        /// A warp's issue slots: once, for each round of loads, and for each term in them.
        const DOT_WARP: f64 = 396.0;
        const DOT_ROUND: f64 = 62.4;
        const DOT_TERM: f64 = 4.71;
        /// Each cache line that one load of a warp touches.
        const DOT_LINE: f64 = 1.66;
        const DOT_SM_BYTES_A_CYCLE: f64 = 55.1;
        const DOT_L2_BYTES_A_CYCLE_AND_SM: f64 = 103.0;
        /// Each output of a transposed Y, which is a store of its own.
        const DOT_SCATTERED_OUTPUT: f64 = 12.6;

        let Schedule { problem, tiling, shape, launch, .. } = self.schedule;
        let ([lanes, items, parts], load) = (launch.block.map(f64::from), Load::of(problem, tiling.columns));
        let (blocks, terms) = (f64::from(launch.grid[0]), (self.depth / tiling.sharers as f64).ceil());
        let (passes, width) = match load {
            Load::Element => (self.columns, 1.0),
            Load::Terms => (1.0, 16.0 / self.element_bytes),
            Load::Outputs => (1.0, 1.0),
        };
        let round_terms = load.round_terms(problem) as f64;
        let rounds = passes * (terms / round_terms).ceil();
        let row_bytes =
            self.element_bytes * self.columns * if dot::has_adjacent_rows(problem) { 1.0 } else { self.depth };
        let x_is_scattered = problem.x.transposed && problem.m.min(problem.n) > 1;
        let runs = if dot::has_adjacent_rows(problem) { (32.0 / items).max(1.0) } else { 1.0 };
        // Where rows of Y are short, a warp has several, and each has its row of X.
        let x_rows = if problem.n > 1 { (items.min(32.0 / lanes) / f64::from(shape.tiles_n)).max(1.0) } else { 1.0 };
        let x_lines = if x_is_scattered { lanes } else { x_rows };
        let lines = (32.0 / lanes * (row_bytes / 128.0).min(1.0)).max(runs) + x_lines;
        let scatters_y = problem.y_transposed && problem.m.min(problem.n) > 1;
        let (per_sm, resident) = ((blocks / self.sms).ceil(), (32.0 / self.warps).floor());
        let item_bytes = self.columns * self.depth * self.element_bytes;
        let round = DOT_ROUND + DOT_TERM * round_terms * self.columns / passes;
        let work = limited_by([
            (per_sm / resident).ceil() * (rounds * DOT_LATENCY + DOT_BLOCK + DOT_PART * parts),
            per_sm * self.warps / 4.0 * (DOT_WARP + rounds * round),
            per_sm * self.warps * passes * (terms / width).ceil() * lines * DOT_LINE,
            per_sm * items * item_bytes / DOT_SM_BYTES_A_CYCLE,
            self.items * item_bytes / (DOT_L2_BYTES_A_CYCLE_AND_SM * self.sms),
            when(scatters_y, DOT_SCATTERED_OUTPUT * problem.outputs() as f64 / self.sms),
        ]);
        (DOT_FIXED + when(self.starts_late(blocks, resident), DOT_LATE_START), work)
    }

    pub(super) fn stream(&self) -> (f64, f64) {
        const STREAM_FIXED: f64 = 1190.0;
        const STREAM_LATENCY: f64 = 1200.0;
        const STREAM_BLOCK: f64 = 69.3;
        const STREAM_VECTOR: f64 = 14.0;
        const STREAM_ROW: f64 = 35.4;
        const STREAM_SCATTERED: f64 = 4.62;
        const STREAM_TRANSPOSED: f64 = 4.71;
        /// What each row adds that is read through the caches, but by no other block.
        const UNSHARED_ROW: f64 = 169.0;

        let Schedule { problem, shape, .. } = self.schedule;
        let slowdown = 1.0 + self.mean_over_rows(STREAM_TRANSPOSED, STREAM_SCATTERED);
        let steps = (self.depth / (128.0 * self.warps)).ceil() * slowdown;
        let streams_x = self.columns < self.rows;
        let (few, readers) = if streams_x { (1.0, shape.tiles_m) } else { (self.rows, shape.tiles_n) };
        let resident = (32.0 - 8.0 * few.log2() - when(streams_x, 4.0)) / self.warps;
        let unshared = when(readers == 1, UNSHARED_ROW * few.min(problem.m as f64));
        let latency = (self.per_sm / resident).max(1.0) * (steps * (STREAM_LATENCY + unshared) + STREAM_BLOCK);
        let warp = steps * (self.rows + self.columns) * STREAM_VECTOR + few * STREAM_ROW;
        (STREAM_FIXED, limited_by([latency, self.per_sm * self.warps * warp]))
    }

    pub(super) fn direct(&self, max_warps: usize) -> (f64, f64) {
        const DIRECT_FIXED: f64 = 96.8;
        const DIRECT_LATE_START: f64 = 547.0;
        /// W is asked for only when the previous kernel has finished.
        const DIRECT_UNPACKED: f64 = 659.0;
        const CHUNK_LATENCY: f64 = 1300.0;
        const DIRECT_BLOCK: f64 = 1450.0;
        const DIRECT_WARP: f64 = 661.0;
        const DIRECT_SCATTERED_OUTPUT: f64 = 1.12;
        const DIRECT_RAGGED_HALF_OUTPUT: f64 = 0.572;
        const DIRECT_RAGGED_OUTPUT: f64 = 2.21;
        const SPLIT_FRAGMENT: f64 = 127.0;
        const HALF_FRAGMENT: f64 = 55.0;
        const STRICT_CHUNK: f64 = 277.0;
        const STRICT_OUTPUT: f64 = 4.15;
        /// What loads of single elements add: to the arithmetic, and to the time of the bytes.
        const SCATTERED_ISSUE: f64 = 0.376;
        const SCATTERED_HALF_ISSUE: f64 = 5.72;
        const DIRECT_TRANSPOSED: f64 = 1.15;
        const DIRECT_RAGGED: f64 = 0.571;
        const DIRECT_TRANSPOSED_HALF: f64 = 4.35;
        const DIRECT_RAGGED_HALF: f64 = 3.82;
        const DIRECT_SM_BYTES_A_CYCLE: f64 = 41.9;
        const DIRECT_L2_BYTES_A_CYCLE_AND_SM: f64 = 22.2;
        /// W bypasses L1, and L2 serves one line to one block at a time.
        const W_READER: f64 = 35.7;

        let Self { schedule: Schedule { problem, tiling, .. }, rows, columns, .. } = *self;
        let (fragment, issue, [transposed, ragged]) = if self.arithmetic.is_half() {
            (HALF_FRAGMENT, SCATTERED_HALF_ISSUE, [DIRECT_TRANSPOSED_HALF, DIRECT_RAGGED_HALF])
        } else {
            (SPLIT_FRAGMENT, SCATTERED_ISSUE, [DIRECT_TRANSPOSED, DIRECT_RAGGED])
        };
        // A chunk in which K ends within a vector is read by elements too.
        let is_short = self.depth * self.element_bytes < 128.0 && self.is_ragged(problem.k);
        let chunk = (1.0 + if is_short { issue } else { self.mean_over_rows(issue, issue) })
            * match problem.precision {
                Precision::Strict => STRICT_CHUNK + STRICT_OUTPUT * self.loaded[0] * columns,
                _ => fragment * (rows * columns / 128.0 + (rows + columns) / 24.0),
            };
        let output = match self.outputs {
            Outputs::Strips if self.arithmetic.is_half() => DIRECT_RAGGED_HALF_OUTPUT,
            Outputs::Strips => DIRECT_RAGGED_OUTPUT,
            _ => when(self.has_scattered_outputs(), DIRECT_SCATTERED_OUTPUT),
        };
        let writing = output * rows * columns;
        let all_chunks = (self.depth * self.element_bytes / 128.0).ceil();
        let (chunks, resident) = ((all_chunks / self.warps).ceil(), (max_warps / tiling.warps) as f64);
        let item_bytes = self.item_bytes();
        let work = limited_by([
            (self.per_sm / resident).ceil() * (chunks * (CHUNK_LATENCY + chunk) + DIRECT_BLOCK + writing),
            self.per_sm / 4.0 * (all_chunks * chunk + self.warps * (DIRECT_WARP + writing / 2.0)),
            self.per_sm * item_bytes * (1.0 + self.mean_over_rows(transposed, ragged)) / DIRECT_SM_BYTES_A_CYCLE,
            self.items * item_bytes / (DIRECT_L2_BYTES_A_CYCLE_AND_SM * self.sms),
            W_READER * self.w_readers(),
        ]);
        let waiting =
            when(!problem.packed, DIRECT_UNPACKED) + when(self.starts_late(self.items, resident), DIRECT_LATE_START);
        (DIRECT_FIXED + waiting, work)
    }

    pub(super) fn small(&self, card: &GpuInfo) -> (f64, f64) {
        const SMALL_FIXED: f64 = 428.0;
        /// Where three quarters of the rows of X or of W lie past their end.
        const MOSTLY_EMPTY: f64 = 1.57;
        const SMALL_LATE_START: f64 = 1400.0;
        const ROUND_LATENCY: f64 = 1740.0;
        const SMALL_COLUMN: f64 = 4.54;
        const SMALL_OUTPUT: f64 = 7.9;
        const SMALL_TAIL: f64 = 2230.0;
        const SMALL_SM_BYTES_A_CYCLE: f64 = 37.4;

        let rounds = ((self.depth / 64.0).ceil() / self.warps).ceil();
        let warps_an_sm = if self.columns > 32.0 { 12 } else { 16 };
        let resident = (card.shared_bytes_per_block / self.schedule.launch.shared_bytes)
            .min(warps_an_sm / self.schedule.tiling.warps as u32);
        let stage = SMALL_COLUMN * self.columns + (self.rows + self.columns) * 256.0 / SMALL_SM_BYTES_A_CYCLE;
        let latency = (self.per_sm / f64::from(resident)).ceil()
            * (rounds * ROUND_LATENCY + SMALL_TAIL + SMALL_OUTPUT * self.rows * self.columns / self.warps);
        let is_mostly_empty = 4.0 * self.loaded[0] <= self.rows || 4.0 * self.loaded[1] <= self.columns;
        let work = limited_by([latency, self.per_sm * rounds * self.warps * stage]);
        let waiting = when(self.starts_late(self.items, f64::from(resident)), SMALL_LATE_START);
        (SMALL_FIXED + waiting, if is_mostly_empty { MOSTLY_EMPTY * work } else { work })
    }
}
