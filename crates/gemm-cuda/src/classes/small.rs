//! Split f32 for up to 16 rows and for small problems, with all loads in flight at once.

use std::fmt;

use purlin_core::internal::{Fatbin, Launch, fatbin};

use crate::aligned::can_read;
use crate::class::{Class, Convolves, Obstacle, Tiling, Units, variant};
use crate::cost::{Demand, Figures, Table, limited_by, when};
use crate::cut::Cut;
use crate::matrix::Addresses;
use crate::mirrored::split::SPLIT_DEPTH;
use crate::problem::Arithmetic::Split;
use crate::problem::Problem;
use crate::search::{LEAST_SLICE, Search};

pub(super) static CLASS: Class = Class {
    name: "small",
    variants: &[variant!("small", 16 x 32, &[Split]), variant!("small", 16 x 64, &[Split])],
    units: Units::MmaOnF16,
    needs_aligned_rows: true,
    convolves: Convolves::Matrices,
    offer,
};

static FATBIN: Fatbin = fatbin!("small_product");
const MOST_WARPS: usize = 11;

crate::terms! {
    fixed,
    /// What it adds if blocks cannot start while the previous kernel runs.
    late,
    /// The waits of a block: once, for each round of loads, and for each output of a warp.
    block,
    round,
    output,
    /// Each row of a stage that an SM loads.
    row,
    /// With every SM at work, and what the share adds that has no block in the last round.
    dram,
    idle_dram,
}

#[derive(Debug)]
struct Small;

fn offer(search: &mut Search<'_>) -> Result<(), Obstacle> {
    let [rows, columns] = search.variant.tile;
    let (stage_bytes, stages) = ((rows + columns) * Split.stage_row_bytes(), search.problem.k.div_ceil(SPLIT_DEPTH));
    let most_warps = (search.card.shared_bytes_per_block as usize / stage_bytes).clamp(1, MOST_WARPS);
    let warps = stages.div_ceil(stages.div_ceil(most_warps)) as u32;
    for shape in search.shapes(&[1, 2, 4], LEAST_SLICE) {
        search.offer(
            Small,
            shape,
            Launch { shared_bytes: warps * stage_bytes as u32, ..Launch::linear(shape.items, 32 * warps) },
        );
    }
    Ok(())
}

impl Tiling for Small {
    fn demand(&self, f: &Figures<'_>, table: &Table) -> Demand {
        let (t, rounds) = (Terms::read(table, CLASS.name), ((f.depth / SPLIT_DEPTH as f64).ceil() / f.warps).ceil());
        let by_registers = (if f.columns > 32.0 { 12.0 } else { 16.0 } / f.warps).floor();
        let resident = f64::from(f.rates.card.shared_bytes_per_block / f.cut.launch.shared_bytes).min(by_registers);
        let work = limited_by([
            f.waves(resident) * (t.block + rounds * t.round + t.output * f.rows * f.columns / f.warps),
            f.blocks * rounds * f.warps * (f.rows + f.columns) * t.row,
        ]);
        let dram = t.dram + t.idle_dram * (1.0 - f.items / (f.blocks * f.sms));
        Demand { fixed: t.fixed + when(f.starts_late(resident), t.late), work, dram, stages_rows: false }
    }

    fn source(&self, _: &Problem) -> (&'static Fatbin, &'static str) {
        (&FATBIN, "f32")
    }

    fn band(&self) -> usize {
        16
    }

    fn takes(&self, cut: &Cut, operands: &Addresses) -> bool {
        can_read(cut, operands)
    }
}

impl fmt::Display for Small {
    fn fmt(&self, _f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ok(())
    }
}
