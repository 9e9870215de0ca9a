//! The costs of the classes that take larger tiles on any card.

use purlin_core::GpuInfo;

use super::{Model, Outputs, limited_by, when};
use crate::engine::planner::Schedule;
use crate::engine::problem::Storage;
use crate::engine::variants::Arithmetic;

impl Model<'_> {
    pub(super) fn thin(&self, card: &GpuInfo) -> (f64, f64) {
        const THIN_FIXED: f64 = 189.0;
        /// W is asked for only when the previous kernel has finished.
        const THIN_UNPACKED: f64 = 1350.0;
        /// A block's wait for W, and what each of its bytes adds.
        const THIN_BLOCK: f64 = 897.0;
        const THIN_W_BYTE: f64 = 0.0354;
        /// Each round in which a block copies a W without aligned pieces: by words, or by halves of them.
        const THIN_WORDS_W: f64 = 268.0;
        const THIN_SCATTERED_W: f64 = 782.0;
        /// The waits of a warp: for a strip, and for each group of chunks that it loads together.
        const STRIP_LATENCY: f64 = 635.0;
        const LOAD_LATENCY: f64 = 768.0;
        /// The issue slots of a strip: for each column that it writes, each chunk that it loads, and each of both.
        const THIN_STRIP: f64 = 20.0;
        const THIN_COLUMN: f64 = 9.26;
        const THIN_CHUNK: f64 = 51.2;
        const THIN_HALF_PRODUCT: f64 = 1.15;
        const THIN_SPLIT_PRODUCT: f64 = 9.37;
        const WINDOW_GATHER: f64 = 34.6;
        const STRIDED_GATHER: f64 = 323.0;
        const THIN_WINDOW: f64 = 106.0;
        /// What it adds when loads or stores have no aligned vectors.
        const RAGGED_LOAD: f64 = 14.7;
        const RAGGED_HALF_LOAD: f64 = 23.9;
        const HALF_WORD_LOAD: f64 = 46.3;
        const TRANSPOSED_HALF_LOAD: f64 = 98.5;
        const STRIP_STORE: f64 = 8.91;
        const STAGED_STORE: f64 = 4.59;
        const TRANSPOSED_HALF_STORE: f64 = 3.87;
        const TRANSPOSED_STORE: f64 = 6.69;
        const THIN_L2_BYTES_A_CYCLE: f64 = 15.4;
        const THIN_TURNING: f64 = 1030.0;
        const THIN_STAGING: f64 = 780.0;

        let Schedule { problem, variant, tiling, launch, .. } = self.schedule;
        let (chunks, width, is_half) = (problem.chunks() as f64, variant.tile[1] as f64, self.arithmetic.is_half());
        let has_pieces = !problem.x.transposed && !self.is_ragged(problem.tap_length());
        let has_words = |storage: Storage| is_half && !storage.transposed && problem.k.is_multiple_of(2);
        let x_has_words = !has_pieces && has_words(problem.x) && problem.window.is_none();
        let load = if x_has_words {
            HALF_WORD_LOAD
        } else if problem.x.transposed {
            when(is_half && problem.window.is_none(), TRANSPOSED_HALF_LOAD)
        } else {
            when(!has_pieces, if is_half { RAGGED_HALF_LOAD } else { RAGGED_LOAD })
        };
        let window = problem.window.map_or(0.0, |window| {
            THIN_WINDOW + when(!has_pieces, if window.stride[1] > 1 { STRIDED_GATHER } else { WINDOW_GATHER })
        });
        let in_flight = match is_half {
            true if has_pieces || x_has_words => 4.0,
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
        // As `thin_product.cuh` has it.
        let warps_an_sm = if !self.arithmetic.is_half() && width > 32.0 && !card.runs_sm90a { 8 } else { 16 };
        let resident = (card.shared_bytes_per_block / launch.shared_bytes).min(warps_an_sm / tiling.warps as u32);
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
        let round = if !is_half || has_words(problem.w) { THIN_WORDS_W } else { THIN_SCATTERED_W };
        let copying = when(w_is_scattered, round * w_bytes / (512.0 * self.warps * self.element_bytes));
        let fetching = when(!problem.packed, THIN_UNPACKED) + waves * (THIN_BLOCK + copying);
        (THIN_FIXED + fetching + THIN_W_BYTE * self.per_sm * w_bytes, work)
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
        const FMA_FIXED: f64 = 2800.0;
        const LARGE_SLOWDOWN: f64 = 1.4;
        const SMALL_SLOWDOWN: f64 = 2.09;
        const FMA_WINDOW_SLOWDOWN: f64 = 1.22;
        const FMA_TILE: f64 = 1880.0;
        const FMA_SCATTERED_TILE: f64 = 3920.0;
        const HALF_SLOWDOWN: f64 = 1.18;
        /// Of one step, which the other blocks of an SM hide.
        const LARGE_LATENCY: f64 = 2800.0;
        const SMALL_LATENCY: f64 = 1350.0;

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
