//! The cost of the strided product, counted in stages and in squares of 32 by 32 sums.

use purlin_core::GpuInfo;
use purlin_core::internal::blocks_that_fit;

use super::{Model, Outputs, limited_by, when};
use crate::engine::planner::Schedule;
use crate::engine::problem::Storage;
use crate::engine::variants::Arithmetic;

impl Model<'_> {
    pub(super) fn strided(&self, card: &GpuInfo) -> (f64, f64) {
        const STRIDED_FIXED: f64 = 861.0;
        const STRIDED_LATE_START: f64 = 1070.0;
        /// What each square of a block adds to its start.
        const STRIDED_TILE: f64 = 48.1;
        const STRIDED_BLOCK: f64 = 892.0;
        /// A stage's time in a lone block: once, and for each square that a warp has.
        const STAGE_LATENCY: f64 = 179.0;
        const SPLIT_SQUARE_LATENCY: f64 = 1730.0;
        const TF32_SQUARE_LATENCY: f64 = 721.0;
        const HALF_SQUARE_LATENCY: f64 = 821.0;
        /// Its share of a busy SM, for each warp and each square.
        const STAGE_WARP: f64 = 22.1;
        const SPLIT_SQUARE: f64 = 224.0;
        const TF32_SQUARE: f64 = 104.0;
        const HALF_SQUARE: f64 = 80.1;
        /// What 32 rows add to both, if they are copied by vectors, by two words, by one, and by halves of one.
        const VECTOR_COPIES: f64 = 25.7;
        const VECTOR_COPIES_LATENCY: f64 = 67.5;
        const PAIR_COPIES: f64 = 58.8;
        const PAIR_COPIES_LATENCY: f64 = 115.0;
        const WORD_COPIES: f64 = 78.7;
        const WORD_COPIES_LATENCY: f64 = 266.0;
        const HALF_COPIES: f64 = 117.0;
        const HALF_COPIES_LATENCY: f64 = 1970.0;
        const STRIDED_SM_BYTES_A_CYCLE: f64 = 25.3;
        const STRIDED_L2_BYTES_A_CYCLE_AND_SM: f64 = 24.4;
        /// A warp's start, and the stores of a square.
        const STRIDED_WARP: f64 = 70.0;
        const SQUARE_STORES: f64 = 170.0;
        const TURNED_SQUARE: f64 = 145.0;
        const TRANSPOSED_SQUARE: f64 = 168.0;
        const STORES_LATENCY: f64 = 4.55;
        /// Vectors bypass L1, and L2 serves a line to one block at a time. Runs under a sector are asked for one by one.
        const STRIDED_READER: f64 = 14.2;
        /// The wait for rows that are turned in shared memory, however few they are.
        const STRIDED_TURNING: f64 = 2360.0;

        let Self { schedule: Schedule { problem, launch, .. }, rows, columns, loaded, warps, .. } = *self;
        let copying_one = |storage: Storage, length: usize, is_packed: bool| {
            let line = if storage.transposed { length } else { problem.k };
            match line * problem.dtype.size_bytes() % 16 {
                offset if offset == 0 || is_packed => [VECTOR_COPIES, VECTOR_COPIES_LATENCY],
                8 => [PAIR_COPIES, PAIR_COPIES_LATENCY],
                4 | 12 => [WORD_COPIES, WORD_COPIES_LATENCY],
                _ => [HALF_COPIES, HALF_COPIES_LATENCY],
            }
        };
        let (x, w) = (copying_one(problem.x, problem.m, false), copying_one(problem.w, problem.n, problem.packed));
        let [copying, copying_latency] = [0, 1].map(|index| (x[index] * rows + w[index] * columns) / 32.0);
        let (square, square_latency) = match self.arithmetic {
            Arithmetic::Split => (SPLIT_SQUARE, SPLIT_SQUARE_LATENCY),
            Arithmetic::Tf32 => (TF32_SQUARE, TF32_SQUARE_LATENCY),
            Arithmetic::F16 | Arithmetic::Bf16 => (HALF_SQUARE, HALF_SQUARE_LATENCY),
        };
        let warp_squares = rows * columns / (1024.0 * warps);
        let squares = (loaded[0] / 32.0).ceil() * (loaded[1] / (32.0 * warp_squares)).ceil() * warp_squares;
        let stages = (self.depth * self.element_bytes / 128.0).ceil();
        let stores = (SQUARE_STORES
            + when(self.outputs.are_turned(), TURNED_SQUARE)
            + when(self.outputs == Outputs::Columns, TRANSPOSED_SQUARE))
            * (loaded[0] * loaded[1] / (1024.0 * squares)).sqrt();
        // About as many as the kernels' registers allow.
        let warps_an_sm = if self.arithmetic == Arithmetic::Split { 12.0 } else { 16.0 }
            - when(warp_squares > 1.0 && warps < 8.0, 4.0);
        let resident = (blocks_that_fit(card, launch.shared_bytes as usize) as f64).min(warps_an_sm / warps);
        let block =
            STRIDED_BLOCK + when(self.outputs.are_turned(), STRIDED_TURNING) + STORES_LATENCY * warp_squares * stores;
        let requests = |storage: Storage, length: usize| {
            (32.0 / (self.element_bytes * if storage.transposed { length } else { problem.k } as f64)).clamp(1.0, 2.0)
        };
        let readers =
            (self.x_readers() * requests(problem.x, problem.m)).max(self.w_readers() * requests(problem.w, problem.n));
        let stage = STAGE_LATENCY + warp_squares * square_latency + copying_latency / warps;
        let item_bytes = self.item_bytes();
        let work = limited_by([
            (self.per_sm / resident).ceil() * (stages * stage + block),
            self.per_sm
                * (stages * (warps * STAGE_WARP + squares * square + copying)
                    + warps * STRIDED_WARP
                    + squares * stores),
            self.per_sm * item_bytes / STRIDED_SM_BYTES_A_CYCLE,
            STRIDED_READER * readers,
            self.items * item_bytes / (STRIDED_L2_BYTES_A_CYCLE_AND_SM * self.sms),
        ]);
        let late_start = when(self.starts_late(self.items, resident), STRIDED_LATE_START);
        (STRIDED_FIXED + STRIDED_TILE * warps * warp_squares + late_start, work)
    }
}
