//! The cost model: how long a schedule takes with a cold L2, in a chain of calls.
//!
//! Constants are cycles unless named otherwise. They are fitted to the times of several thousand schedules of random
//! problems on an H100, for the least error and the best choice among them, so only their sums are meaningful.

use purlin_core::GpuInfo;

use super::schedule::Schedule;
use crate::Precision;
use crate::engine::variants::{Arithmetic, Class};

/// The share of the highest clock that a card keeps under load, and of its peak bandwidth that it reaches.
const SUSTAINED: f64 = 0.9;

/// The time of work that has several limits. It is a little over the largest where they are close.
fn limited_by<const COUNT: usize>(limits: [f64; COUNT]) -> f64 {
    limits.iter().map(|limit| limit.powi(4)).sum::<f64>().sqrt().sqrt()
}

/// The same, for limits that a pipeline keeps well apart.
fn sharply_limited_by<const COUNT: usize>(limits: [f64; COUNT]) -> f64 {
    limited_by(limits.map(|limit| limit * limit)).sqrt()
}

fn when(condition: bool, cycles: f64) -> f64 {
    if condition { cycles } else { 0.0 }
}

/// A schedule's figures, as numbers.
struct Model<'a> {
    schedule: &'a Schedule,
    arithmetic: Arithmetic,
    sms: f64,
    items: f64,
    /// The items of the busiest SM, where each is a block.
    per_sm: f64,
    warps: f64,
    /// Of a tile.
    rows: f64,
    columns: f64,
    /// The rows of X and of W that a tile really has.
    loaded: [f64; 2],
    /// The values of K of one item.
    depth: f64,
    element_bytes: f64,
}

pub(super) fn cost_us(schedule: &Schedule, card: &GpuInfo) -> f64 {
    /// Over a copy. The shorter a kernel's runs of adjacent bytes are, the more DRAM's pages are opened.
    const STREAM_DRAM: f64 = 0.893;
    const DIRECT_DRAM: f64 = 0.947;
    const SMALL_DRAM: f64 = 0.92;
    const TILE_DRAM: f64 = 0.926;
    /// What it adds when few stages fit, and their loads wait for the epilogue.
    const FEW_STAGES_DRAM: f64 = 0.321;

    /// Over several waves, pairs of blocks draw less power and keep in step.
    const LONG_PAIR: f64 = 0.985;
    /// But where DRAM is the limit, each waits for the other's loads too.
    const PAIRED_DRAM: f64 = 1.04;

    let (problem, columns) = (&schedule.problem, schedule.variant.tile[1]);
    let (items, sms, clock) =
        (f64::from(schedule.shape.items), f64::from(card.sms), SUSTAINED * f64::from(card.sm_clock_mhz));
    let model = Model {
        schedule,
        arithmetic: schedule.arithmetic(),
        sms,
        items,
        per_sm: (items / sms).ceil(),
        warps: schedule.tiling.warps as f64,
        rows: schedule.tiling.rows as f64,
        columns: columns as f64,
        loaded: [schedule.tiling.rows.min(problem.m) as f64, columns.min(problem.n) as f64],
        depth: f64::from(schedule.shape.k.min(schedule.shape.slice_k)),
        element_bytes: problem.dtype.size_bytes() as f64,
    };
    let ((fixed, work), dram_slowdown) = match schedule.variant.class {
        Class::Wgmma => (model.wgmma(card), TILE_DRAM + FEW_STAGES_DRAM / schedule.shared.stages as f64),
        Class::Stream => (model.stream(), STREAM_DRAM),
        Class::Direct { max_warps } => (model.direct(max_warps), DIRECT_DRAM),
        Class::Small => (model.small(card), SMALL_DRAM),
        Class::Mma => (model.mma(), TILE_DRAM),
        Class::Fma => (model.fma(), TILE_DRAM),
    };
    let dram_cycles_a_byte = clock / (SUSTAINED * 1e-6 * card.peak_bytes_per_second());
    let dram = dram_slowdown * problem.touched_bytes() * dram_cycles_a_byte;
    let limits = match schedule.tiling.pair {
        1 => [work, dram],
        _ => [work * if items > sms { LONG_PAIR } else { 1.0 }, dram * PAIRED_DRAM],
    };
    // Over many waves, the loaders of persistent blocks run far enough ahead to hide the lesser limit.
    let is_long = schedule.variant.class == Class::Wgmma
        && items * schedule.tiling.pair as f64 > 3.0 * sms
        && schedule.tiling.splits == 1;
    let overlapped =
        if is_long { sharply_limited_by(limits.map(|limit| limit * limit)).sqrt() } else { limited_by(limits) };
    (fixed + overlapped + model.other_kernels(dram_cycles_a_byte)) / clock
}

/// Each class gives the cycles that nothing overlaps, and those of the work that runs beside DRAM's.
impl Model<'_> {
    fn wgmma(&self, card: &GpuInfo) -> (f64, f64) {
        const WGMMA_FIXED: f64 = 118.0;
        const CLUSTER_FIXED: f64 = 14.4;
        /// Blocks that find no free SM cannot set up while the previous kernel runs.
        const LATE_START: f64 = 1040.0;
        /// Blocks that split K take one tile, so each further wave starts with empty stages.
        const RELAUNCH: f64 = 2420.0;
        const TENSOR_SLOWDOWN: f64 = 1.12;
        const PLAIN_STEP: f64 = 311.0;
        /// A warp's splitting and adding, and what each column adds, with one warpgroup and with two.
        const SPLIT_STEP_ALONE: f64 = 466.0;
        const SPLIT_COLUMN_ALONE: f64 = 7.28;
        const SPLIT_STEP: f64 = 783.0;
        const SPLIT_COLUMN: f64 = 9.36;
        const SM_BYTES_A_CYCLE: f64 = 70.0;
        const L2_BYTES_A_CYCLE_AND_SM: f64 = 31.9;
        const SM_DRAM_BYTES_A_CYCLE: f64 = 42.1;
        const PAIRED_SHARE: f64 = 0.923;
        const SHARED_LOAD: f64 = 0.565;
        /// What a row of X costs that starts within a sector of 32 bytes, or else within a cache line.
        const SPLIT_SECTORS: f64 = 2.25;
        const SPLIT_LINES: f64 = 1.1;

        const FIRST_STAGE_BYTE: f64 = 0.0518;
        const TILE: f64 = 1220.0;
        /// The share of the last tile's end during which DRAM is idle.
        const EXPOSED: f64 = 0.0405;
        /// TMA gathers windows a pixel at a time.
        const WINDOW_BYTES_A_CYCLE: f64 = 29.1;
        const UNSCALE: f64 = 1520.0;
        const OUTPUT: f64 = 0.0763;
        /// What 16-bit outputs cost that TMA stores in half lines, or of which it leaves some to the lanes.
        const HALF_LINES: f64 = 1.2;
        const PART_BOXES: f64 = 1.5;
        /// TMA is slow on a row of X that ends within its box.
        const RAGGED_ROW: f64 = 9.0;
        const TRANSPOSED_OUTPUT: f64 = 0.164;
        const SCATTERED_OUTPUT: f64 = 0.698;
        const HALF_EXCHANGE: f64 = 237.0;
        const EXCHANGE: f64 = 215.0;
        const EXCHANGED_SUM: f64 = 0.221;
        const EXCHANGE_A_SPLIT: f64 = 66.1;

        let Self { schedule: Schedule { problem, tiling, shape, .. }, rows, columns, .. } = *self;
        let (cluster, splits, is_split) =
            (tiling.pair * tiling.splits, tiling.splits as f64, self.arithmetic == Arithmetic::Split);
        let resident = f64::from(card.clusters[cluster - 1]);
        let (active, row_bytes) = (self.items.min(resident), self.arithmetic.stage_row_bytes() as f64);

        // Blocks that ask for the same lines at about the same time are served together.
        let share = |readers: u32| SHARED_LOAD + (1.0 - SHARED_LOAD) / f64::from(readers).min(active).sqrt();
        let w_readers = shape.tiles_m.saturating_mul(if problem.w.broadcast { problem.batch as u32 } else { 1 });
        let taps = tiling.taps as f64;
        let x_row_bytes = problem.dtype.size_bytes() * if problem.x.transposed { problem.m } else { problem.k };
        let x_slowdown = match x_row_bytes % 128 {
            _ if problem.window.is_some() || self.schedule.copies[0] => 1.0,
            0 => 1.0,
            32 | 64 | 96 => SPLIT_LINES,
            _ => SPLIT_SECTORS,
        };
        let w_taps = if self.schedule.shared.keeps_w { taps * active / self.items } else { taps };
        let l2_rows = x_slowdown * self.loaded[0] * share(shape.tiles_n)
            + w_taps * self.loaded[1] * share(w_readers) * if tiling.pair > 1 { PAIRED_SHARE } else { 1.0 };
        let multiplying = taps
            * sharply_limited_by([
                TENSOR_SLOWDOWN * self.warps / 4.0 * columns * if is_split { 6.0 } else { 2.0 },
                match (is_split, tiling.warps) {
                    (false, _) => PLAIN_STEP,
                    (true, 4) => SPLIT_STEP_ALONE + SPLIT_COLUMN_ALONE * columns,
                    (true, _) => SPLIT_STEP + SPLIT_COLUMN * columns,
                },
            ]);
        let loading = sharply_limited_by([
            (x_slowdown * rows + w_taps * columns) * row_bytes / SM_BYTES_A_CYCLE,
            when(problem.window.is_some(), rows * row_bytes / WINDOW_BYTES_A_CYCLE),
            active * cluster as f64 * l2_rows * row_bytes / (L2_BYTES_A_CYCLE_AND_SM * self.sms),
        ]);
        let output = match (shape.slices == 1, problem.y_transposed) {
            (true, true) => 2.0 * TRANSPOSED_OUTPUT,
            (true, false) if !problem.n.is_multiple_of(4) => SCATTERED_OUTPUT,
            (true, false) if self.arithmetic.is_half() && tiling.splits <= 2 => match columns as usize % 64 {
                0 => OUTPUT,
                32 => HALF_LINES * OUTPUT,
                _ => PART_BOXES * OUTPUT,
            },
            _ => 2.0 * OUTPUT,
        };
        let exchange = EXCHANGED_SUM * rows * columns * (1.0 - 1.0 / splits)
            + if tiling.splits == 2 { HALF_EXCHANGE } else { EXCHANGE + EXCHANGE_A_SPLIT * splits };
        let row_length = problem.window.map_or(problem.k, |window| window.channels);
        let is_ragged = self.arithmetic.is_half() && !row_length.is_multiple_of(64);
        let tile = TILE
            + when(is_ragged, RAGGED_ROW * rows)
            + when(is_split, UNSCALE)
            + output * rows * columns / splits
            + when(tiling.splits > 1, exchange);
        let steps = ((self.depth / self.arithmetic.depth() as f64).ceil() / splits).ceil();
        let waves = (self.items / resident).ceil();
        (
            WGMMA_FIXED
                + when(cluster > 1, CLUSTER_FIXED)
                + LATE_START * active / resident
                + when(tiling.splits > 1, RELAUNCH * (waves - 1.0))
                + EXPOSED * tile
                + FIRST_STAGE_BYTE * (rows + taps * columns) * row_bytes,
            limited_by([
                // The loaders go on while a tile is written.
                sharply_limited_by([waves * (steps * multiplying + tile), waves * steps * loading + tile])
                    - EXPOSED * tile,
                problem.touched_bytes() / (active * cluster as f64 * SM_DRAM_BYTES_A_CYCLE),
            ]),
        )
    }

    /// The share of a tile's rows of X and W that are not read as aligned vectors.
    fn scattered_share(&self) -> f64 {
        let problem = &self.schedule.problem;
        let is_ragged = !(problem.k * problem.dtype.size_bytes()).is_multiple_of(16);
        let scattered = when(problem.x.transposed || is_ragged, self.rows)
            + when(problem.w.transposed || (is_ragged && !problem.packed), self.columns);
        scattered / (self.rows + self.columns)
    }

    fn stream(&self) -> (f64, f64) {
        const STREAM_FIXED: f64 = 1640.0;
        const STREAM_LATENCY: f64 = 954.0;
        const STREAM_BLOCK: f64 = 44.4;
        const STREAM_VECTOR: f64 = 10.6;
        const STREAM_ROW: f64 = 25.6;
        const STREAM_SCATTERED: f64 = 3.3;

        let slowdown = 1.0 + STREAM_SCATTERED * self.scattered_share();
        let steps = (self.depth / (128.0 * self.warps)).ceil() * slowdown;
        let resident = (40.0 - 8.0 * (self.rows.log2() + 1.0)) / self.warps;
        let latency = (self.per_sm / resident).max(1.0) * (steps * STREAM_LATENCY + STREAM_BLOCK);
        let warp = steps * (self.rows + self.columns) * STREAM_VECTOR + self.rows * STREAM_ROW;
        (STREAM_FIXED, limited_by([latency, self.per_sm * self.warps * warp]))
    }

    fn direct(&self, max_warps: usize) -> (f64, f64) {
        const DIRECT_FIXED: f64 = 1320.0;
        const CHUNK_LATENCY: f64 = 789.0;
        const DIRECT_BLOCK: f64 = 1230.0;
        const SPLIT_FRAGMENT: f64 = 159.0;
        const HALF_FRAGMENT: f64 = 114.0;
        const STRICT_CHUNK: f64 = 277.0;
        const STRICT_OUTPUT: f64 = 4.15;
        const SCATTERED_SLOWDOWN: f64 = 0.447;
        const DIRECT_SM_BYTES_A_CYCLE: f64 = 28.9;
        const DIRECT_L2_BYTES_A_CYCLE_AND_SM: f64 = 24.7;

        let Self { schedule: Schedule { problem, tiling, .. }, rows, columns, .. } = *self;
        let slowdown = 1.0 + SCATTERED_SLOWDOWN * self.scattered_share();
        let fragments = rows * columns / 128.0 + (rows + columns) / 24.0;
        let chunk = slowdown
            * match (problem.precision, self.arithmetic.is_half()) {
                (Precision::Strict, _) => STRICT_CHUNK + STRICT_OUTPUT * self.loaded[0] * columns,
                (_, is_half) => fragments * if is_half { HALF_FRAGMENT } else { SPLIT_FRAGMENT },
            };
        let chunks = ((self.depth * self.element_bytes / 128.0).ceil() / self.warps).ceil();
        let item_bytes = (self.loaded[0] + self.loaded[1]) * self.depth * self.element_bytes;
        let work = limited_by([
            (self.per_sm / (max_warps / tiling.warps) as f64).ceil()
                * (chunks * (CHUNK_LATENCY + chunk) + DIRECT_BLOCK),
            self.per_sm * self.warps / 4.0 * (chunks * chunk + DIRECT_BLOCK / 2.0),
            self.per_sm * item_bytes * slowdown / DIRECT_SM_BYTES_A_CYCLE,
            self.items * item_bytes / (DIRECT_L2_BYTES_A_CYCLE_AND_SM * self.sms),
        ]);
        (DIRECT_FIXED, work)
    }

    fn small(&self, card: &GpuInfo) -> (f64, f64) {
        const SMALL_FIXED: f64 = 1710.0;
        const ROUND_LATENCY: f64 = 1480.0;
        const SMALL_COLUMN: f64 = 0.489;
        const SMALL_OUTPUT: f64 = 6.16;
        const SMALL_TAIL: f64 = 731.0;
        const SMALL_SM_BYTES_A_CYCLE: f64 = 29.0;

        let rounds = ((self.depth / 64.0).ceil() / self.warps).ceil();
        let warps_an_sm = if self.columns > 32.0 { 12 } else { 16 };
        let resident = (card.shared_bytes_per_block / self.schedule.launch.shared_bytes)
            .min(warps_an_sm / self.schedule.tiling.warps as u32);
        let stage = SMALL_COLUMN * self.columns + (self.rows + self.columns) * 256.0 / SMALL_SM_BYTES_A_CYCLE;
        let latency = (self.per_sm / f64::from(resident)).ceil()
            * (rounds * ROUND_LATENCY + SMALL_TAIL + SMALL_OUTPUT * self.rows * self.columns / self.warps);
        (SMALL_FIXED, limited_by([latency, self.per_sm * rounds * self.warps * stage]))
    }

    fn mma(&self) -> (f64, f64) {
        const MMA_FIXED: f64 = 1120.0;
        const MMA_SLOWDOWN: f64 = 2.98;
        const MMA_STEP: f64 = 2150.0;
        const MMA_TILE: f64 = 2570.0;

        let (products, step) = match self.arithmetic {
            Arithmetic::Split => (3.0, MMA_STEP),
            Arithmetic::Tf32 => (2.0, 0.3 * MMA_STEP),
            _ => (1.0, 0.3 * MMA_STEP),
        };
        let outputs = self.rows * self.columns;
        let step = step + MMA_SLOWDOWN * products * outputs / 32.0;
        (MMA_FIXED, self.per_sm * ((self.depth / 64.0).ceil() * step + MMA_TILE * outputs / 8192.0))
    }

    fn fma(&self) -> (f64, f64) {
        const FMA_FIXED: f64 = 3920.0;
        const LARGE_SLOWDOWN: f64 = 1.47;
        const SMALL_SLOWDOWN: f64 = 1.8;
        const WINDOW_SLOWDOWN: f64 = 1.6;
        const FMA_TILE: f64 = 2060.0;
        /// Of one step, which the other blocks of an SM hide.
        const LARGE_LATENCY: f64 = 2800.0;
        const SMALL_LATENCY: f64 = 1700.0;

        let (slowdown, latency, resident) = if self.columns > 64.0 {
            (LARGE_SLOWDOWN, LARGE_LATENCY, 2.0)
        } else {
            (SMALL_SLOWDOWN, SMALL_LATENCY, 3.0)
        };
        let slowdown = slowdown * if self.schedule.problem.window.is_some() { WINDOW_SLOWDOWN } else { 1.0 };
        let issue = self.per_sm * self.rows * self.columns * (self.depth * slowdown / 128.0 + FMA_TILE / 4096.0);
        let steps = (self.per_sm / resident).ceil() * (self.depth * self.columns / 1024.0).ceil();
        (FMA_FIXED, issue.max(steps * latency))
    }

    /// The kernels that fill and empty the scratch: a fixed time each, and so many trips of its bytes through DRAM.
    fn other_kernels(&self, dram_cycles_a_byte: f64) -> f64 {
        const COPY: f64 = 4060.0;
        const COPY_TRIPS: f64 = 2.18;
        const SPLITTING: f64 = 9370.0;
        const SPLITTING_TRIPS: f64 = 5.92;
        const ADDING: f64 = 3260.0;
        const ADDING_TRIPS: f64 = 2.68;
        const ADDING_A_SLICE: f64 = 124.0;

        let w = if self.schedule.split_layout().is_some() { (SPLITTING, SPLITTING_TRIPS) } else { (COPY, COPY_TRIPS) };
        let kernels =
            [(COPY, COPY_TRIPS), w, (ADDING + ADDING_A_SLICE * f64::from(self.schedule.shape.slices), ADDING_TRIPS)];
        let cycles = |(bytes, (fixed, trips)): (usize, (f64, f64))| {
            when(bytes > 0, fixed + trips * bytes as f64 * dram_cycles_a_byte)
        };
        self.schedule.scratch_parts().into_iter().zip(kernels).map(cycles).sum()
    }
}
