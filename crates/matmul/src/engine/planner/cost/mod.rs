//! The cost model: how long a schedule takes with a cold L2, in a chain of calls.
//!
//! Constants are cycles unless named otherwise. They are fitted to the times of tens of thousands of schedules on an
//! H100, for the least error and the best choice among them, so only their sums are meaningful. The problems are
//! random ones, the layers of well-known networks, and those of `docs/performance.md`.

mod wgmma;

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
    const STREAM_DRAM: f64 = 0.873;
    const DIRECT_DRAM: f64 = 1.08;
    const SMALL_DRAM: f64 = 0.95;
    const THIN_DRAM: f64 = 1.63;
    const PREFETCHING_DRAM: f64 = 1.04;
    const PLAIN_DRAM: f64 = 1.1;
    const WGMMA_DRAM: f64 = 0.873;
    /// What it adds when few stages fit, and their loads wait for the epilogue.
    const FEW_STAGES_DRAM: f64 = 0.393;

    /// Where DRAM is the limit, blocks that share W wait for each other's X too. This is for each doubling of them.
    const TEAM_WAIT: f64 = 0.062;

    let (problem, columns) = (&schedule.problem, schedule.tiling.columns);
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
        Class::Wgmma => (model.wgmma(card), WGMMA_DRAM + FEW_STAGES_DRAM / schedule.shared.stages as f64),
        Class::Stream => (model.stream(), STREAM_DRAM),
        Class::Direct { max_warps } => (model.direct(max_warps), DIRECT_DRAM),
        Class::Small => (model.small(card), SMALL_DRAM),
        Class::Thin if problem.x.transposed || problem.window.is_some() => (model.thin(card), THIN_DRAM),
        Class::Thin => (model.thin(card), PREFETCHING_DRAM),
        Class::Mma => (model.mma(), PLAIN_DRAM),
        Class::Fma => (model.fma(), PLAIN_DRAM),
    };
    let dram_cycles_a_byte = clock / (SUSTAINED * 1e-6 * card.peak_bytes_per_second());
    // Operands that stream through L2 push the slices' sums out of it.
    let sums_bytes = schedule.scratch_parts()[2] as f64;
    let dram = dram_slowdown * (problem.touched_bytes() + sums_bytes) * dram_cycles_a_byte;
    let limits = [work, dram * (1.0 + TEAM_WAIT * f64::from(schedule.tiling.team[0].ilog2()))];
    // Over many waves, the loaders of persistent blocks run far enough ahead to hide the lesser limit.
    let is_long = schedule.variant.class == Class::Wgmma
        && items * schedule.tiling.team_blocks() as f64 > 3.0 * sms
        && schedule.tiling.splits == 1;
    let overlapped =
        if is_long { sharply_limited_by(limits.map(|limit| limit * limit)).sqrt() } else { limited_by(limits) };
    (fixed + overlapped + model.other_kernels(dram_cycles_a_byte)) / clock
}

/// Each class gives the cycles that nothing overlaps, and those of the work that runs beside DRAM's.
impl Model<'_> {
    /// The share of a tile's rows of X and W that are not read as aligned vectors.
    fn scattered_share(&self) -> f64 {
        let problem = &self.schedule.problem;
        let is_ragged = !(problem.k * problem.dtype.size_bytes()).is_multiple_of(16);
        let scattered = when(problem.x.transposed || is_ragged, self.rows)
            + when(problem.w.transposed || (is_ragged && !problem.packed), self.columns);
        scattered / (self.rows + self.columns)
    }

    fn has_scattered_outputs(&self) -> bool {
        self.schedule.problem.y_transposed || !self.schedule.problem.n.is_multiple_of(4)
    }

    fn stream(&self) -> (f64, f64) {
        const STREAM_FIXED: f64 = 1580.0;
        const STREAM_LATENCY: f64 = 2020.0;
        const STREAM_BLOCK: f64 = 81.9;
        const STREAM_VECTOR: f64 = 15.2;
        const STREAM_ROW: f64 = 44.5;
        const STREAM_SCATTERED: f64 = 4.58;

        let slowdown = 1.0 + STREAM_SCATTERED * self.scattered_share();
        let steps = (self.depth / (128.0 * self.warps)).ceil() * slowdown;
        let resident = (40.0 - 8.0 * (self.rows.log2() + 1.0)) / self.warps;
        let latency = (self.per_sm / resident).max(1.0) * (steps * STREAM_LATENCY + STREAM_BLOCK);
        let warp = steps * (self.rows + self.columns) * STREAM_VECTOR + self.rows * STREAM_ROW;
        (STREAM_FIXED, limited_by([latency, self.per_sm * self.warps * warp]))
    }

    fn direct(&self, max_warps: usize) -> (f64, f64) {
        const DIRECT_FIXED: f64 = 667.0;
        const CHUNK_LATENCY: f64 = 1420.0;
        const DIRECT_BLOCK: f64 = 1320.0;
        const DIRECT_SCATTERED_OUTPUT: f64 = 1.73;
        const SPLIT_FRAGMENT: f64 = 107.0;
        const HALF_FRAGMENT: f64 = 119.0;
        const STRICT_CHUNK: f64 = 277.0;
        const STRICT_OUTPUT: f64 = 4.15;
        const SCATTERED_SLOWDOWN: f64 = 1.89;
        const DIRECT_SM_BYTES_A_CYCLE: f64 = 50.0;
        const DIRECT_L2_BYTES_A_CYCLE_AND_SM: f64 = 45.6;

        let Self { schedule: Schedule { problem, tiling, .. }, rows, columns, .. } = *self;
        let slowdown = 1.0 + SCATTERED_SLOWDOWN * self.scattered_share();
        let fragments = rows * columns / 128.0 + (rows + columns) / 24.0;
        let chunk = slowdown
            * match (problem.precision, self.arithmetic.is_half()) {
                (Precision::Strict, _) => STRICT_CHUNK + STRICT_OUTPUT * self.loaded[0] * columns,
                (_, is_half) => fragments * if is_half { HALF_FRAGMENT } else { SPLIT_FRAGMENT },
            };
        let block = DIRECT_BLOCK + when(self.has_scattered_outputs(), DIRECT_SCATTERED_OUTPUT * rows * columns);
        let chunks = ((self.depth * self.element_bytes / 128.0).ceil() / self.warps).ceil();
        let item_bytes = (self.loaded[0] + self.loaded[1]) * self.depth * self.element_bytes;
        let work = limited_by([
            (self.per_sm / (max_warps / tiling.warps) as f64).ceil() * (chunks * (CHUNK_LATENCY + chunk) + block),
            self.per_sm * self.warps / 4.0 * (chunks * chunk + block / 2.0),
            self.per_sm * item_bytes * slowdown / DIRECT_SM_BYTES_A_CYCLE,
            self.items * item_bytes / (DIRECT_L2_BYTES_A_CYCLE_AND_SM * self.sms),
        ]);
        (DIRECT_FIXED, work)
    }

    fn small(&self, card: &GpuInfo) -> (f64, f64) {
        const SMALL_FIXED: f64 = 549.0;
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
        (SMALL_FIXED, limited_by([latency, self.per_sm * rounds * self.warps * stage]))
    }

    fn thin(&self, card: &GpuInfo) -> (f64, f64) {
        const THIN_FIXED: f64 = 636.0;
        /// A block's wait for W, and what each of its bytes adds.
        const THIN_BLOCK: f64 = 1490.0;
        const THIN_W_BYTE: f64 = 0.0628;
        /// The waits of a warp: for a strip, and for each group of chunks that it loads together.
        const STRIP_LATENCY: f64 = 881.0;
        const LOAD_LATENCY: f64 = 747.0;
        /// The issue slots of a strip: for each column that it writes, each chunk that it loads, and each of both.
        const THIN_STRIP: f64 = 12.7;
        const THIN_COLUMN: f64 = 6.48;
        const THIN_CHUNK: f64 = 139.0;
        const THIN_HALF_PRODUCT: f64 = 2.6;
        const THIN_SPLIT_PRODUCT: f64 = 7.49;
        const WINDOW_GATHER: f64 = 37.1;
        const THIN_WINDOW: f64 = 48.9;
        /// What it adds when elements are loaded or stored one by one.
        const RAGGED_LOAD: f64 = 203.0;
        const RAGGED_STORE: f64 = 15.9;
        const TRANSPOSED_STORE: f64 = 7.64;
        const THIN_L2_BYTES_A_CYCLE: f64 = 78.6;

        let Schedule { problem, variant, tiling, launch, .. } = self.schedule;
        let (chunks, width, is_half) = (problem.chunks() as f64, variant.tile[1] as f64, self.arithmetic.is_half());
        let is_ragged = |length: usize| !(length * problem.dtype.size_bytes()).is_multiple_of(16);
        let has_pieces = !problem.x.transposed && !is_ragged(problem.tap_length());
        let load = when(!has_pieces && !problem.x.transposed, RAGGED_LOAD);
        let window = when(problem.window.is_some(), THIN_WINDOW + when(!has_pieces, WINDOW_GATHER));
        let in_flight = match is_half {
            true if has_pieces => 4.0,
            true => 1.0,
            false => 2.0,
        };
        let store = when(problem.y_transposed, TRANSPOSED_STORE) + when(problem.has_ragged_outputs(), RAGGED_STORE);
        let product = if is_half { THIN_HALF_PRODUCT } else { THIN_SPLIT_PRODUCT };
        let issue =
            THIN_STRIP + width * (THIN_COLUMN + store) + chunks * (THIN_CHUNK + load + window + width * product);
        let (down, across) = ((self.loaded[0] / 16.0).ceil(), (self.loaded[1] / width).ceil());
        let resident = (card.shared_bytes_per_block / launch.shared_bytes).min(16 / tiling.warps as u32);
        let warp =
            (down / self.warps).ceil() * across * (STRIP_LATENCY + (chunks / in_flight).ceil() * LOAD_LATENCY + issue);
        let waves = (self.per_sm / f64::from(resident.max(1))).ceil();
        let block_bytes = (self.loaded[0] + self.loaded[1]) * chunks * 64.0;
        let work = limited_by([
            waves * warp,
            self.per_sm * down * across * issue / 4.0,
            self.per_sm * block_bytes / THIN_L2_BYTES_A_CYCLE,
        ]);
        (THIN_FIXED + waves * THIN_BLOCK + THIN_W_BYTE * self.per_sm * self.loaded[1] * chunks * 64.0, work)
    }

    fn mma(&self) -> (f64, f64) {
        const MMA_FIXED: f64 = 1880.0;
        const MMA_SLOWDOWN: f64 = 2.69;
        const MMA_STEP: f64 = 3230.0;
        const MMA_TILE: f64 = 2240.0;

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
        const FMA_FIXED: f64 = 3450.0;
        const LARGE_SLOWDOWN: f64 = 1.47;
        const SMALL_SLOWDOWN: f64 = 1.8;
        const FMA_WINDOW_SLOWDOWN: f64 = 1.6;
        const FMA_TILE: f64 = 1400.0;
        const FMA_SCATTERED_TILE: f64 = 2140.0;
        const HALF_SLOWDOWN: f64 = 1.08;
        /// Of one step, which the other blocks of an SM hide.
        const LARGE_LATENCY: f64 = 2800.0;
        const SMALL_LATENCY: f64 = 1700.0;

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

    /// The kernels that fill and empty the scratch: a fixed time each, and so many trips of its bytes through DRAM.
    fn other_kernels(&self, dram_cycles_a_byte: f64) -> f64 {
        const COPY: f64 = 3750.0;
        const COPY_TRIPS: f64 = 2.15;
        const SPLITTING: f64 = 3000.0;
        const SPLITTING_TRIPS: f64 = 2.6;
        const SPLITTING_A_ROUND: f64 = 2000.0;
        const ADDING: f64 = 6560.0;
        const ADDING_TRIPS: f64 = 1.05;
        const ADDING_A_SLICE: f64 = 43.1;

        let w = self.schedule.split_layout().map_or((COPY, COPY_TRIPS), |layout| {
            (SPLITTING + SPLITTING_A_ROUND * layout.rounds(self.schedule.problem.w.transposed) as f64, SPLITTING_TRIPS)
        });
        let kernels =
            [(COPY, COPY_TRIPS), w, (ADDING + ADDING_A_SLICE * f64::from(self.schedule.shape.slices), ADDING_TRIPS)];
        let cycles = |(bytes, (fixed, trips)): (usize, (f64, f64))| {
            when(bytes > 0, fixed + trips * bytes as f64 * dram_cycles_a_byte)
        };
        self.schedule.scratch_parts().into_iter().zip(kernels).map(cycles).sum()
    }
}
