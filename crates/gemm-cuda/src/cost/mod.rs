//! The cost model: how long a schedule takes with a cold L2, in a chain of calls.
//!
//! A class gives a fixed time, and the time under each of its limits: waiting, issue, the tensor cores, L2. The worst
//! of those and of DRAM's time counts, and then come the kernels that fill and empty the scratch. Terms are cycles
//! unless they say otherwise. They are fitted to an H100, and the card's own rates scale them and set the floor.
#![forbid(unsafe_code)]

mod table;

use purlin_core::GpuInfo;

pub use self::table::{Row, Table};
use crate::class::{Class, Tiling, Units, Variant};
use crate::cut::Cut;
use crate::mirrored::warp_tile::FEW_COLUMNS;
use crate::problem::{Problem, Writes};

/// The share of the highest clock that a card keeps under load.
pub const SUSTAINED: f64 = 0.9;

crate::terms! {
    /// Until DRAM's first bytes arrive.
    dram_latency,
    /// What writing a byte of Y takes, over DRAM's peak; and what it adds if rows without quads are stored by elements.
    write,
    ragged_write,
    /// The kernels that copy X or W, that split W, and that add slices: their start, and their bytes' trips through DRAM.
    copy,
    copy_trips,
    split_round,
    add,
    add_round,
    add_trips,
}

/// The time of work that has several limits. It is a little over the largest where they are close.
pub fn limited_by<const COUNT: usize>(limits: [f64; COUNT]) -> f64 {
    limits.iter().map(|limit| limit.powi(4)).sum::<f64>().sqrt().sqrt()
}

/// The same, for limits that a pipeline keeps well apart.
pub(crate) fn sharply_limited_by<const COUNT: usize>(limits: [f64; COUNT]) -> f64 {
    limited_by(limits.map(|limit| limit * limit)).sqrt()
}

pub(crate) fn when(condition: bool, cycles: f64) -> f64 {
    if condition { cycles } else { 0.0 }
}

/// What a card can do at most for one class on one problem.
#[derive(Debug)]
pub(crate) struct Rates<'a> {
    pub(crate) card: &'a GpuInfo,
    pub(crate) cycles_a_us: f64,
    /// The multiply-adds of one SM in a cycle.
    pub(crate) products: f64,
    /// The most rows and columns that are multiplied, however few there are.
    padding: [usize; 2],
    dram_cycles_a_byte: f64,
    /// Of X and W, and of Y.
    bytes: [f64; 2],
}

impl<'a> Rates<'a> {
    pub(crate) fn new(class: &Class, problem: &Problem, card: &'a GpuInfo) -> Self {
        let cycles_a_us = SUSTAINED * f64::from(card.sm_clock_mhz);
        let y_bytes = (problem.outputs() * problem.output.size_bytes()) as f64;
        Self {
            card,
            cycles_a_us,
            products: class.units.rate(problem, card),
            padding: if class.units == Units::Wgmma { [64, usize::MAX] } else { [32; 2] },
            dram_cycles_a_byte: 1e6 * cycles_a_us / card.peak_bytes_per_second(),
            bytes: [problem.touched_bytes() - y_bytes, y_bytes],
        }
    }

    /// Of all operands.
    pub(crate) fn bytes(&self) -> f64 {
        self.bytes[0] + self.bytes[1]
    }

    /// No estimate of the variant lies below either: its arithmetic with the padding of its tiles, and its bytes.
    pub(crate) fn floors(&self, problem: &Problem, variant: &Variant) -> [f64; 2] {
        let [rows, columns] =
            [0, 1].map(|axis| [problem.m, problem.n][axis].max(variant.tile[axis].min(self.padding[axis])));
        let terms = if problem.sums_pixels() { problem.k } else { problem.taps() * problem.tap_length() };
        let products = (problem.batch * rows) as f64 * columns as f64 * terms as f64;
        let arithmetic = products / (self.products * f64::from(self.card.sms));
        [arithmetic, self.bytes() * self.dram_cycles_a_byte]
    }
}

/// A cut's sizes, as numbers.
pub(crate) struct Figures<'a> {
    pub(crate) cut: &'a Cut,
    pub(crate) rates: &'a Rates<'a>,
    pub(crate) sms: f64,
    pub(crate) items: f64,
    /// The blocks of the busiest SM.
    pub(crate) blocks: f64,
    pub(crate) warps: f64,
    /// Of the variant's tile.
    pub(crate) rows: f64,
    pub(crate) columns: f64,
    /// The values of K of one item, and their bytes.
    pub(crate) depth: f64,
    pub(crate) row_bytes: f64,
}

impl Figures<'_> {
    /// How often an SM fills with blocks, if it holds `resident`.
    pub(crate) fn waves(&self, resident: f64) -> f64 {
        (self.blocks / resident).ceil()
    }

    /// Whether some blocks find no room beside those of the previous call.
    pub(crate) fn starts_late(&self, resident: f64) -> bool {
        2.0 * f64::from(self.cut.launch.grid[0]) > resident * self.sms
    }

    /// The rows of X and of W that a tile really has.
    pub(crate) fn loaded(&self) -> [f64; 2] {
        [self.rows.min(self.cut.problem.m as f64), self.columns.min(self.cut.problem.n as f64)]
    }

    /// Those of them that are read by elements.
    pub(crate) fn scattered_rows(&self) -> f64 {
        let [x_has_pieces, w_has_pieces] = self.cut.problem.has_pieces();
        when(!x_has_pieces, self.rows) + when(!w_has_pieces, self.columns)
    }

    /// Whether Y's rows are adjacent, but do not come in aligned quads.
    pub(crate) fn has_ragged_outputs(&self) -> bool {
        !self.cut.is_sliced() && !self.cut.problem.y_transposed && !self.cut.problem.n.is_multiple_of(4)
    }

    /// Whether the kernel applies a curved activation.
    pub(crate) fn is_curved(&self) -> bool {
        self.cut.problem.curved && self.cut.shape.slices == 1
    }
}

/// What a class expects of its main kernel.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Demand {
    /// What nothing overlaps.
    pub(crate) fixed: f64,
    /// What runs beside DRAM's work.
    pub(crate) work: f64,
    /// DRAM's time for X and W, over that at its peak.
    pub(crate) dram: f64,
    /// Whether rows without quads are staged, and leave in whole sectors.
    pub(crate) stages_rows: bool,
}

pub(crate) fn estimate_us(cut: &Cut, tiling: &(impl Tiling + ?Sized), rates: &Rates<'_>, table: &Table) -> f64 {
    let (t, Cut { problem, shape, launch, variant, .. }) = (Terms::read(table, "shared"), cut);
    let (sms, depth) = (f64::from(rates.card.sms), f64::from(shape.k.min(shape.slice_k)));
    let figures = Figures {
        cut,
        rates,
        sms,
        items: f64::from(shape.items),
        blocks: f64::from(launch.grid[0].div_ceil(rates.card.sms)),
        warps: f64::from(launch.block.iter().product::<u32>() / 32),
        rows: variant.tile[0] as f64,
        columns: variant.tile[1] as f64,
        depth,
        row_bytes: depth * problem.dtype.size_bytes() as f64,
    };
    let demand = tiling.demand(&figures, table);

    let [x_bytes, w_bytes, sums_bytes] = cut.scratch_parts().map(|bytes| bytes as f64);
    // L2 takes the parts of a sector one by one.
    let run = problem.output_run();
    let is_ragged = problem.writes == Writes::Matrices
        && run > FEW_COLUMNS
        && !run.is_multiple_of(4)
        && (problem.y_transposed || !demand.stages_rows);
    let write = t.write + when(is_ragged, t.ragged_write / problem.output.size_bytes().pow(2) as f64);
    let dram = t.dram_latency
        + (demand.dram * (rates.bytes[0] + sums_bytes) + write * rates.bytes[1]) * rates.dram_cycles_a_byte;

    let copying = |bytes: f64| when(bytes > 0.0, t.copy + t.copy_trips * bytes * rates.dram_cycles_a_byte);
    let mut others = copying(x_bytes) + copying(w_bytes);
    if let Some(layout) = cut.split_layout().filter(|_| w_bytes > 0.0) {
        others += t.split_round * layout.rounds(problem.w.transposed) as f64;
    }
    if sums_bytes > 0.0 {
        others +=
            t.add + t.add_round * cut.adding_rounds() as f64 + t.add_trips * sums_bytes * rates.dram_cycles_a_byte;
    }
    let [least_work, least_dram] = rates.floors(problem, variant);
    let main = limited_by([demand.work.max(least_work), dram.max(least_dram)]);
    (demand.fixed + main + others) / rates.cycles_a_us
}
