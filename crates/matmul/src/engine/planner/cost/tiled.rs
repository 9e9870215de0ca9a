//! The costs of the classes that take larger tiles on any card.

use purlin_core::GpuInfo;

use super::{Model, Outputs, limited_by, when};
use crate::engine::planner::Schedule;
use crate::engine::problem::Storage;
use crate::engine::variants::Arithmetic;

impl Model<'_> {
    pub(super) fn thin(&self, card: &GpuInfo) -> (f64, f64) {
        const THIN_FIXED: f64 = 510.0;
        /// W is asked for only when the previous kernel has finished.
        const THIN_UNPACKED: f64 = 1380.0;
        /// A block's wait for W, and what each of its bytes adds.
        const THIN_BLOCK: f64 = 1130.0;
        const THIN_W_BYTE: f64 = 0.031;
        /// Each round in which a block copies a W without aligned pieces.
        const THIN_SCATTERED_W: f64 = 921.0;
        /// The waits of a warp: for a strip, and for each group of chunks that it loads together.
        const STRIP_LATENCY: f64 = 627.0;
        const LOAD_LATENCY: f64 = 725.0;
        /// The issue slots of a strip: for each column that it writes, each chunk that it loads, and each of both.
        const THIN_STRIP: f64 = 12.2;
        const THIN_COLUMN: f64 = 6.27;
        const THIN_CHUNK: f64 = 140.0;
        const THIN_HALF_PRODUCT: f64 = 2.93;
        const THIN_SPLIT_PRODUCT: f64 = 7.95;
        const WINDOW_GATHER: f64 = 48.7;
        const THIN_WINDOW: f64 = 66.4;
        /// What it adds when loads or stores have no aligned vectors.
        const RAGGED_LOAD: f64 = 92.5;
        const TRANSPOSED_HALF_LOAD: f64 = 245.0;
        const STRIP_STORE: f64 = 9.3;
        const STAGED_STORE: f64 = 2.28;
        const TRANSPOSED_HALF_STORE: f64 = 11.9;
        const TRANSPOSED_STORE: f64 = 9.52;
        const THIN_L2_BYTES_A_CYCLE: f64 = 78.4;
        const THIN_TURNING: f64 = 577.0;
        const THIN_STAGING: f64 = 313.0;

        let Schedule { problem, variant, tiling, launch, .. } = self.schedule;
        let (chunks, width, is_half) = (problem.chunks() as f64, variant.tile[1] as f64, self.arithmetic.is_half());
        let has_pieces = !problem.x.transposed && !self.is_ragged(problem.tap_length());
        let load = if problem.x.transposed {
            when(is_half && problem.window.is_none(), TRANSPOSED_HALF_LOAD)
        } else {
            when(!has_pieces, RAGGED_LOAD)
        };
        let window = when(problem.window.is_some(), THIN_WINDOW + when(!has_pieces, WINDOW_GATHER));
        let in_flight = match is_half {
            true if has_pieces => 4.0,
            true => 1.0,
            false => 2.0,
        };
        let store = match (self.outputs, is_half) {
            (Outputs::Strips, _) => STRIP_STORE,
            (Outputs::StagedRows, _) => STAGED_STORE,
            (Outputs::Columns, true) => TRANSPOSED_HALF_STORE,
            (Outputs::Columns, false) => TRANSPOSED_STORE,
            (Outputs::Sums | Outputs::Quads | Outputs::ShortRows, _) => 0.0,
        };
        let turning = match self.outputs {
            Outputs::StagedRows => THIN_STAGING,
            outputs => when(outputs.are_turned(), THIN_TURNING),
        };
        let product = if is_half { THIN_HALF_PRODUCT } else { THIN_SPLIT_PRODUCT };
        let issue =
            THIN_STRIP + width * (THIN_COLUMN + store) + chunks * (THIN_CHUNK + load + window + width * product);
        let (down, across) = ((self.loaded[0] / 16.0).ceil(), (self.loaded[1] / width).ceil());
        let resident = (card.shared_bytes_per_block / launch.shared_bytes).min(16 / tiling.warps as u32);
        let waiting = STRIP_LATENCY + turning + (chunks / in_flight).ceil() * LOAD_LATENCY;
        let warp = (down / self.warps).ceil() * across * (waiting + issue);
        let waves = (self.per_sm / f64::from(resident.max(1))).ceil();
        let block_bytes = (self.loaded[0] + self.loaded[1]) * chunks * 64.0;
        let work = limited_by([
            waves * warp,
            self.per_sm * down * across * issue / 4.0,
            self.per_sm * block_bytes / THIN_L2_BYTES_A_CYCLE,
        ]);
        let w_bytes = self.loaded[1] * chunks * 64.0;
        let w_is_scattered = !problem.packed && (problem.w.transposed || self.is_ragged(problem.k));
        let copying = when(w_is_scattered, THIN_SCATTERED_W * w_bytes / (512.0 * self.warps * self.element_bytes));
        let fetching = when(!problem.packed, THIN_UNPACKED) + waves * (THIN_BLOCK + copying);
        (THIN_FIXED + fetching + THIN_W_BYTE * self.per_sm * w_bytes, work)
    }

    pub(super) fn strided(&self, card: &GpuInfo) -> (f64, f64) {
        const STRIDED_FIXED: f64 = 2180.0;
        const STRIDED_LATE_START: f64 = 562.0;
        const STRIDED_BLOCK: f64 = 866.0;
        /// A stage's time in a lone block, and its share of a busy SM.
        const SPLIT_STAGE_LATENCY: f64 = 1520.0;
        const SPLIT_STAGE: f64 = 963.0;
        const HALF_STAGE_LATENCY: f64 = 936.0;
        const HALF_STAGE: f64 = 615.0;
        /// What an operand adds to a stage that is copied by words, or by halves of them.
        const WORD_COPIES: f64 = 97.1;
        const HALF_COPIES: f64 = 315.0;
        const HALF_COPIES_LATENCY: f64 = 883.0;
        const STRIDED_TILE: f64 = 1140.0;
        const STRIDED_RAGGED_TILE: f64 = 643.0;
        const STRIDED_TRANSPOSED_TILE: f64 = 419.0;
        /// The wait for rows that are turned in shared memory, however few they are.
        const STRIDED_TURNING: f64 = 1690.0;

        let Schedule { problem, launch, .. } = self.schedule;
        let copying_one = |storage: Storage, rows: usize, is_packed: bool, half_copies: f64| {
            let line = if storage.transposed { rows } else { problem.k };
            match line * problem.dtype.size_bytes() % 16 {
                offset if offset == 0 || is_packed => 0.0,
                4 | 8 | 12 => WORD_COPIES,
                _ => half_copies,
            }
        };
        let copying = |halves| {
            copying_one(problem.x, problem.m, false, halves) + copying_one(problem.w, problem.n, problem.packed, halves)
        };
        let (latency, stage, most_resident) = if self.arithmetic.is_half() {
            (HALF_STAGE_LATENCY, HALF_STAGE, 4)
        } else {
            (SPLIT_STAGE_LATENCY, SPLIT_STAGE, 3)
        };
        let stages = (self.depth * self.element_bytes / 128.0).ceil();
        let tile = (STRIDED_TILE
            + when(self.outputs.are_turned(), STRIDED_RAGGED_TILE)
            + when(self.outputs == Outputs::Columns, STRIDED_TRANSPOSED_TILE))
            * (self.loaded[0] * self.loaded[1] / (self.rows * self.columns)).sqrt();
        // The driver keeps a KiB of each block.
        let resident = ((card.shared_bytes_per_block + 1024) / (launch.shared_bytes + 1024)).min(most_resident);
        let waves = (self.per_sm / f64::from(resident)).ceil();
        let block = STRIDED_BLOCK + when(self.outputs.are_turned(), STRIDED_TURNING);
        let work = limited_by([
            waves * (stages * (latency + copying(HALF_COPIES_LATENCY)) + block + tile),
            self.per_sm * (stages * (stage + copying(HALF_COPIES)) + tile),
        ]);
        (STRIDED_FIXED + when(self.starts_late(self.items, f64::from(resident)), STRIDED_LATE_START), work)
    }

    pub(super) fn mma(&self) -> (f64, f64) {
        const MMA_FIXED: f64 = 1880.0;
        const MMA_SLOWDOWN: f64 = 2.69;
        const MMA_STEP: f64 = 3230.0;
        const MMA_TILE: f64 = 2240.0;
        const MMA_RAGGED_TILE: f64 = 1320.0;

        let (products, step) = match self.arithmetic {
            Arithmetic::Split => (3.0, MMA_STEP),
            Arithmetic::Tf32 => (2.0, 0.3 * MMA_STEP),
            _ => (1.0, 0.3 * MMA_STEP),
        };
        let outputs = self.rows * self.columns;
        let step = step + MMA_SLOWDOWN * products * outputs / 32.0;
        let tile = MMA_TILE + when(self.outputs.are_turned(), MMA_RAGGED_TILE);
        (MMA_FIXED, self.per_sm * ((self.depth / 64.0).ceil() * step + tile * outputs / 8192.0))
    }

    pub(super) fn fma(&self) -> (f64, f64) {
        const FMA_FIXED: f64 = 2910.0;
        const LARGE_SLOWDOWN: f64 = 1.47;
        const SMALL_SLOWDOWN: f64 = 1.92;
        const FMA_WINDOW_SLOWDOWN: f64 = 1.46;
        const FMA_TILE: f64 = 1450.0;
        const FMA_SCATTERED_TILE: f64 = 3700.0;
        const HALF_SLOWDOWN: f64 = 1.4;
        /// Of one step, which the other blocks of an SM hide.
        const LARGE_LATENCY: f64 = 2800.0;
        const SMALL_LATENCY: f64 = 1410.0;

        let (slowdown, latency, resident) = if self.columns > 64.0 {
            (LARGE_SLOWDOWN, LARGE_LATENCY, 2.0)
        } else {
            (SMALL_SLOWDOWN, SMALL_LATENCY, 3.0)
        };
        let slowdown = slowdown
            * if self.arithmetic.is_half() { HALF_SLOWDOWN } else { 1.0 }
            * if self.schedule.problem.window.is_some() { FMA_WINDOW_SLOWDOWN } else { 1.0 };
        let tile = if self.has_scattered_outputs() { FMA_SCATTERED_TILE } else { FMA_TILE };
        let issue = self.per_sm * self.rows * self.columns * (self.depth * slowdown / 128.0 + tile / 4096.0);
        let steps = (self.per_sm / resident).ceil() * (self.depth * self.columns / 1024.0).ceil();
        (FMA_FIXED, issue.max(steps * latency))
    }
}
