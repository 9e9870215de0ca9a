//! The costs of the classes for few rows and small problems, where latency counts most.

use purlin_core::GpuInfo;

use super::{Model, limited_by, when};
use crate::Precision;
use crate::engine::planner::{Schedule, dot};

impl Model<'_> {
    pub(super) fn dot(&self) -> (f64, f64) {
        const DOT_FIXED: f64 = 1390.0;
        const DOT_LATENCY: f64 = 1280.0;
        const DOT_BLOCK: f64 = 802.0;
        const DOT_PART: f64 = 32.8;
        /// A warp's issue slots: once, and for each round of terms.
        const DOT_WARP: f64 = 192.0;
        const DOT_ROUND: f64 = 143.0;
        /// Each cache line that one load of a warp touches.
        const DOT_LINE: f64 = 1.22;
        const DOT_SM_BYTES_A_CYCLE: f64 = 45.5;

        let Schedule { problem, tiling, launch, .. } = self.schedule;
        let ([lanes, outputs, parts], sharers) = (launch.block.map(f64::from), tiling.sharers as f64);
        let (per_sm, terms) = ((f64::from(launch.grid[0]) / self.sms).ceil(), (self.depth / sharers).ceil());
        let rounds = (terms / dot::ROUND_TERMS as f64).ceil();
        let rows_a_line =
            if dot::has_adjacent_rows(problem) { 32.0 } else { 128.0 / (self.depth * self.element_bytes) };
        let x_is_scattered = problem.x.transposed && problem.m.min(problem.n) > 1;
        let lines = (32.0 / lanes / rows_a_line.max(1.0)).max(1.0) + if x_is_scattered { lanes } else { 1.0 };
        let resident = (32.0 / self.warps).floor();
        let work = limited_by([
            (per_sm / resident).ceil() * (rounds * DOT_LATENCY + DOT_BLOCK + DOT_PART * parts),
            per_sm * self.warps / 4.0 * (DOT_WARP + rounds * DOT_ROUND),
            per_sm * self.warps * terms * lines * DOT_LINE,
            per_sm * outputs * self.depth * self.element_bytes / DOT_SM_BYTES_A_CYCLE,
        ]);
        (DOT_FIXED, work)
    }

    pub(super) fn stream(&self) -> (f64, f64) {
        const STREAM_FIXED: f64 = 1340.0;
        const STREAM_LATENCY: f64 = 1290.0;
        const STREAM_BLOCK: f64 = 76.3;
        const STREAM_VECTOR: f64 = 14.2;
        const STREAM_ROW: f64 = 48.9;
        const STREAM_SCATTERED: f64 = 4.58;
        const STREAM_TRANSPOSED: f64 = 6.71;
        /// What each row adds that is read through the caches, but by no other block.
        const UNSHARED_ROW: f64 = 67.3;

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
        const DIRECT_FIXED: f64 = 644.0;
        /// Where some blocks find no room beside those of the previous call.
        const DIRECT_LATE_START: f64 = 784.0;
        const CHUNK_LATENCY: f64 = 1440.0;
        const DIRECT_BLOCK: f64 = 1350.0;
        const DIRECT_WARP: f64 = 519.0;
        const DIRECT_SCATTERED_OUTPUT: f64 = 1.42;
        const SPLIT_FRAGMENT: f64 = 123.0;
        const HALF_FRAGMENT: f64 = 95.7;
        const STRICT_CHUNK: f64 = 277.0;
        const STRICT_OUTPUT: f64 = 4.15;
        /// What loads of single elements add: to the arithmetic, and to the time of the bytes.
        const SCATTERED_ISSUE: f64 = 0.669;
        const SCATTERED_HALF_ISSUE: f64 = 2.01;
        const DIRECT_TRANSPOSED: f64 = 1.03;
        const DIRECT_RAGGED: f64 = 1.33;
        const DIRECT_TRANSPOSED_HALF: f64 = 1.99;
        const DIRECT_RAGGED_HALF: f64 = 2.18;
        const DIRECT_SM_BYTES_A_CYCLE: f64 = 35.0;
        const DIRECT_L2_BYTES_A_CYCLE_AND_SM: f64 = 39.2;
        /// W bypasses L1, and L2 serves one line to one block at a time.
        const W_READER: f64 = 12.8;

        let Self { schedule: Schedule { problem, tiling, .. }, rows, columns, .. } = *self;
        let (fragment, issue, [transposed, ragged]) = if self.arithmetic.is_half() {
            (HALF_FRAGMENT, SCATTERED_HALF_ISSUE, [DIRECT_TRANSPOSED_HALF, DIRECT_RAGGED_HALF])
        } else {
            (SPLIT_FRAGMENT, SCATTERED_ISSUE, [DIRECT_TRANSPOSED, DIRECT_RAGGED])
        };
        // A chunk that K does not fill is read by elements too.
        let is_short = self.depth * self.element_bytes < 128.0;
        let chunk = (1.0 + if is_short { issue } else { self.mean_over_rows(issue, issue) })
            * match problem.precision {
                Precision::Strict => STRICT_CHUNK + STRICT_OUTPUT * self.loaded[0] * columns,
                _ => fragment * (rows * columns / 128.0 + (rows + columns) / 24.0),
            };
        let writing = when(self.has_scattered_outputs(), DIRECT_SCATTERED_OUTPUT * rows * columns);
        let all_chunks = (self.depth * self.element_bytes / 128.0).ceil();
        let (chunks, resident) = ((all_chunks / self.warps).ceil(), (max_warps / tiling.warps) as f64);
        let item_bytes = (self.loaded[0] + self.loaded[1]) * self.depth * self.element_bytes;
        let work = limited_by([
            (self.per_sm / resident).ceil() * (chunks * (CHUNK_LATENCY + chunk) + DIRECT_BLOCK + writing),
            self.per_sm / 4.0 * (all_chunks * chunk + self.warps * (DIRECT_WARP + writing / 2.0)),
            self.per_sm * item_bytes * (1.0 + self.mean_over_rows(transposed, ragged)) / DIRECT_SM_BYTES_A_CYCLE,
            self.items * item_bytes / (DIRECT_L2_BYTES_A_CYCLE_AND_SM * self.sms),
            W_READER * self.w_readers(),
        ]);
        (DIRECT_FIXED + when(2.0 * self.items > resident * self.sms, DIRECT_LATE_START), work)
    }

    pub(super) fn small(&self, card: &GpuInfo) -> (f64, f64) {
        const SMALL_FIXED: f64 = 549.0;
        /// Where three quarters of the rows of X or of W lie past their end.
        const MOSTLY_EMPTY: f64 = 1.43;
        const ROUND_LATENCY: f64 = 2680.0;
        const SMALL_COLUMN: f64 = 4.33;
        const SMALL_OUTPUT: f64 = 8.21;
        const SMALL_TAIL: f64 = 2720.0;
        const SMALL_SM_BYTES_A_CYCLE: f64 = 31.1;

        let rounds = ((self.depth / 64.0).ceil() / self.warps).ceil();
        let warps_an_sm = if self.columns > 32.0 { 12 } else { 16 };
        let resident = (card.shared_bytes_per_block / self.schedule.launch.shared_bytes)
            .min(warps_an_sm / self.schedule.tiling.warps as u32);
        let stage = SMALL_COLUMN * self.columns + (self.rows + self.columns) * 256.0 / SMALL_SM_BYTES_A_CYCLE;
        let latency = (self.per_sm / f64::from(resident)).ceil()
            * (rounds * ROUND_LATENCY + SMALL_TAIL + SMALL_OUTPUT * self.rows * self.columns / self.warps);
        let is_mostly_empty = 4.0 * self.loaded[0] <= self.rows || 4.0 * self.loaded[1] <= self.columns;
        let work = limited_by([latency, self.per_sm * rounds * self.warps * stage]);
        (SMALL_FIXED, if is_mostly_empty { MOSTLY_EMPTY * work } else { work })
    }
}
