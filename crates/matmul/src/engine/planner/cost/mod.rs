//! The cost model: how long a schedule takes with a cold L2, in a chain of calls.
//!
//! Constants are cycles unless named otherwise. They are fitted to the times of tens of thousands of schedules on an
//! H100, for the least error and the best choice among them, so only their sums are meaningful. The problems are
//! random ones, the layers of well-known networks, and, with more weight, the headline ones of `docs/performance.md`.
//! On Hopper, `correction` takes out much of the error that remains.

mod narrow;
mod outputs;
mod strided;
mod tiled;
mod wgmma;

use purlin_core::GpuInfo;

pub(super) use self::outputs::Outputs;
use super::schedule::Schedule;
use crate::engine::problem::Storage;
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
    outputs: Outputs,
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

/// What the model expects of a schedule, in microseconds.
#[derive(Debug, Clone, Copy)]
pub(super) struct Estimate {
    pub(super) total: f64,
    /// What nothing overlaps, the work and DRAM's time beside it, and the kernels that fill and empty the scratch.
    pub(super) parts: [f64; 4],
}

pub(super) fn estimate(schedule: &Schedule, card: &GpuInfo) -> Estimate {
    /// Over a copy. The shorter a kernel's runs of adjacent bytes are, the more DRAM's pages are opened.
    const DOT_DRAM: f64 = 1.0;
    const STREAM_DRAM: f64 = 0.833;
    const DIRECT_DRAM: f64 = 1.22;
    const SMALL_DRAM: f64 = 0.872;
    const THIN_DRAM: f64 = 2.06;
    const PREFETCHING_DRAM: f64 = 0.833;
    /// What each KiB of a row adds that it prefetches, and how many of them count.
    const LONG_ROWS_DRAM: f64 = 1.33;
    const MOST_ROW_KIB: f64 = 1.5;
    const STRIDED_DRAM: f64 = 1.08;
    const PLAIN_DRAM: f64 = 1.32;
    const WGMMA_DRAM: f64 = 0.677;
    const WGMMA_UNPACKED_DRAM: f64 = 0.761;
    /// What it adds when few stages fit, and their loads wait for the epilogue.
    const FEW_STAGES_DRAM: f64 = 1.28;
    /// What it adds, over a tile's rows, when a product of f32 reads a K-outermost X.
    const SHORT_RUNS_ROWS: f64 = 9.81;

    /// What multiplies its time over many waves.
    const LONG_DRAM: f64 = 1.15;

    /// Until DRAM's first bytes arrive.
    const DRAM_LATENCY: f64 = 1040.0;

    /// Where DRAM is the limit, blocks that share W wait for each other's X too. This is for each doubling of them.
    const TEAM_WAIT: f64 = 0.0854;

    let (problem, columns) = (&schedule.problem, schedule.tiling.columns);
    let (items, sms, clock) =
        (f64::from(schedule.shape.items), f64::from(card.sms), SUSTAINED * f64::from(card.sm_clock_mhz));
    let model = Model {
        schedule,
        arithmetic: schedule.arithmetic(),
        outputs: Outputs::of(schedule),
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
        Class::Wgmma => {
            let has_short_runs = problem.x.transposed && !problem.packed && model.arithmetic == Arithmetic::Split;
            let stages = schedule.shared.stages as f64;
            let least = if problem.packed { WGMMA_DRAM } else { WGMMA_UNPACKED_DRAM };
            (model.wgmma(card), least + FEW_STAGES_DRAM / stages + when(has_short_runs, SHORT_RUNS_ROWS / model.rows))
        }
        // Each row of Y reads all of its matrix of W.
        Class::Dot if problem.m > 1 && model.matrix_w_bytes() > card.l2_bytes as f64 / 2.0 => {
            (model.dot(), DOT_DRAM * problem.m as f64)
        }
        Class::Dot => (model.dot(), DOT_DRAM),
        Class::Stream => (model.stream(), STREAM_DRAM),
        Class::Direct { max_warps } => (model.direct(max_warps), DIRECT_DRAM),
        Class::Small => (model.small(card), SMALL_DRAM),
        Class::Thin if problem.x.transposed || problem.window.is_some() => (model.thin(card), THIN_DRAM),
        Class::Thin => {
            let row_kib = model.depth * model.element_bytes / 1024.0;
            (model.thin(card), PREFETCHING_DRAM + LONG_ROWS_DRAM * row_kib.min(MOST_ROW_KIB))
        }
        Class::Strided { .. } => (model.strided(card), STRIDED_DRAM),
        Class::Mma => (model.mma(), PLAIN_DRAM),
        Class::Fma => (model.fma(), PLAIN_DRAM),
    };
    let dram_cycles_a_byte = clock / (SUSTAINED * 1e-6 * card.peak_bytes_per_second());
    // Operands that stream through L2 push the slices' sums out of it.
    let sums_bytes = schedule.scratch_parts()[2] as f64;
    let y_bytes = (problem.outputs() * problem.output.size_bytes()) as f64;
    let bytes = dram_slowdown * (problem.touched_bytes() - y_bytes + sums_bytes)
        + model.outputs.write_slowdown(schedule) * y_bytes;
    let dram = DRAM_LATENCY + bytes * dram_cycles_a_byte;
    let dram = dram * (1.0 + TEAM_WAIT * f64::from(schedule.tiling.team[0].ilog2()));
    // Over many waves, the loaders of persistent blocks run far enough ahead to hide the lesser limit.
    let is_long = schedule.variant.class == Class::Wgmma
        && items * schedule.tiling.team_blocks() as f64 > 3.0 * sms
        && schedule.tiling.splits == 1;
    let overlapped = if is_long {
        sharply_limited_by([work, LONG_DRAM * dram].map(|limit| limit * limit)).sqrt()
    } else {
        limited_by([work, dram])
    };
    let others = model.other_kernels(dram_cycles_a_byte);
    Estimate {
        total: (fixed + overlapped + others) / clock,
        parts: [fixed, work, dram, others].map(|part| part / clock),
    }
}

/// Each class gives the cycles that nothing overlaps, and those of the work that runs beside DRAM's.
impl Model<'_> {
    /// Whether some of `blocks` find no room beside those of the previous call, where an SM holds `resident`.
    fn starts_late(&self, blocks: f64, resident: f64) -> bool {
        2.0 * blocks > resident * self.sms
    }

    /// Whether a row of `length` elements ends within a vector of 16 bytes.
    fn is_ragged(&self, length: usize) -> bool {
        !(length * self.schedule.problem.dtype.size_bytes()).is_multiple_of(16)
    }

    /// The mean, over a tile's rows of X and W, of what a row adds that is transposed, or else not aligned.
    fn mean_over_rows(&self, transposed: f64, ragged: f64) -> f64 {
        let problem = &self.schedule.problem;
        let ragged = when(self.is_ragged(problem.k), ragged);
        let x = if problem.x.transposed { transposed } else { ragged };
        let w = if problem.w.transposed { transposed } else { when(!problem.packed, ragged) };
        (x * self.rows + w * self.columns) / (self.rows + self.columns)
    }

    /// How many tiles read each row of W.
    fn w_readers(&self) -> f64 {
        self.readers(self.schedule.shape.tiles_m, self.schedule.problem.w)
    }

    fn x_readers(&self) -> f64 {
        self.readers(self.schedule.shape.tiles_n, self.schedule.problem.x)
    }

    fn readers(&self, tiles: u32, storage: Storage) -> f64 {
        f64::from(tiles) * if storage.broadcast { self.schedule.problem.batch as f64 } else { 1.0 }
    }

    /// Of X and W.
    fn item_bytes(&self) -> f64 {
        (self.loaded[0] + self.loaded[1]) * self.depth * self.element_bytes
    }

    fn matrix_w_bytes(&self) -> f64 {
        self.schedule.problem.n as f64 * self.schedule.problem.k as f64 * self.element_bytes
    }

    fn has_scattered_outputs(&self) -> bool {
        self.schedule.problem.y_transposed || !self.schedule.problem.n.is_multiple_of(4)
    }

    /// The kernels that fill and empty the scratch: a fixed time each, and so many trips of its bytes through DRAM.
    fn other_kernels(&self, dram_cycles_a_byte: f64) -> f64 {
        const COPY: f64 = 3500.0;
        const COPY_TRIPS: f64 = 2.25;
        const SPLITTING: f64 = 4450.0;
        const SPLITTING_TRIPS: f64 = 2.07;
        const SPLITTING_A_ROUND: f64 = 1460.0;
        /// Each value of one block, where K is innermost and where it is outermost.
        const SPLITTING_A_VALUE: f64 = 0.0582;
        const SPLITTING_A_STRIDED_VALUE: f64 = 0.504;
        const SPLITTING_STRIDED_TRIPS: f64 = 2.79;
        const ADDING: f64 = 3160.0;
        const ADDING_TRIPS: f64 = 0.747;
        const ADDING_A_ROUND: f64 = 1110.0;
        /// Each output of a transposed Y, which is a store of its own.
        const ADDING_TRANSPOSED: f64 = 0.0463;

        let w = self.schedule.split_layout().map_or((COPY, COPY_TRIPS), |layout| {
            let k_outermost = self.schedule.problem.w.transposed;
            let (value, trips) = if k_outermost {
                (SPLITTING_A_STRIDED_VALUE, SPLITTING_STRIDED_TRIPS)
            } else {
                (SPLITTING_A_VALUE, SPLITTING_TRIPS)
            };
            let [rounds, values] =
                [layout.rounds(k_outermost), layout.block_values(k_outermost)].map(|count| count as f64);
            (SPLITTING + SPLITTING_A_ROUND * rounds + value * values, trips)
        });
        let problem = &self.schedule.problem;
        let adding = ADDING
            + ADDING_A_ROUND * self.schedule.adding_rounds() as f64
            + when(problem.y_transposed, ADDING_TRANSPOSED * problem.outputs() as f64);
        let kernels = [(COPY, COPY_TRIPS), w, (adding, ADDING_TRIPS)];
        let cycles = |(bytes, (fixed, trips)): (usize, (f64, f64))| {
            when(bytes > 0, fixed + trips * bytes as f64 * dram_cycles_a_byte)
        };
        self.schedule.scratch_parts().into_iter().zip(kernels).map(cycles).sum()
    }
}
