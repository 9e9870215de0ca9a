//! Large tiles on the tensor cores of any card.

use std::fmt;

use purlin_core::internal::{Fatbin, Launch, fatbin};

use crate::aligned::can_read;
use crate::class::{Class, Convolves, HALF, Obstacle, Tiling, Units, variant};
use crate::cost::{Demand, Figures, Table, limited_by, when};
use crate::cut::Cut;
use crate::matrix::Addresses;
use crate::mirrored::mma_product::CORNER_BYTES;
use crate::problem::Arithmetic::{Bf16, F16, Split, Tf32};
use crate::problem::Problem;
use crate::search::{LEAST_SLICE, Search};

pub(super) static CLASS: Class = Class {
    name: "mma",
    variants: &[
        variant!("mma", 256 x 128, HALF),
        variant!("mma", 128 x 128, &[Tf32]),
        variant!("mma", 128 x 64, &[Split, F16, Bf16]),
    ],
    units: Units::MmaOnF16,
    needs_aligned_rows: true,
    convolves: Convolves::AllPasses,
    offer,
};

static FATBIN: Fatbin = fatbin!("mma_product");

crate::terms! {
    fixed,
    /// A stage's work beside its products: for each byte that it loads, and for each row of f32 that it splits.
    byte,
    split_row,
    /// Each output.
    output,
    dram,
}

#[derive(Debug)]
struct Mma;

fn offer(search: &mut Search<'_>) -> Result<(), Obstacle> {
    let (problem, [rows, columns]) = (search.problem, search.variant.tile);
    let stage_bytes = (rows + columns) * problem.arithmetic().stage_row_bytes();
    let corner_bytes = if problem.window.is_some() { rows * CORNER_BYTES } else { 0 };
    let stages = ((search.card.shared_bytes_per_block as usize).saturating_sub(corner_bytes) / stage_bytes).clamp(2, 3);
    let shared_bytes = (stages * stage_bytes + corner_bytes) as u32;
    for shape in search.shapes(&[1, 2], LEAST_SLICE) {
        search.offer(Mma, shape, Launch { shared_bytes, ..Launch::linear(shape.items, 256) });
    }
    Ok(())
}

impl Tiling for Mma {
    fn demand(&self, f: &Figures<'_>, table: &Table) -> Demand {
        let (t, arithmetic, outputs) = (Terms::read(table, CLASS.name), f.cut.problem.arithmetic(), f.rows * f.columns);
        let loading = t.byte * (f.rows + f.columns) * arithmetic.stage_row_bytes() as f64
            + when(arithmetic == Split, t.split_row * f.rows);
        // An H100 is not limited by the products, so its timings could not fit a term for them.
        let stage = limited_by([outputs * arithmetic.depth() as f64 / f.rates.products, loading]);
        let work = f.blocks * ((f.depth / arithmetic.depth() as f64).ceil() * stage + t.output * outputs);
        Demand { fixed: t.fixed, work, dram: t.dram, stages_rows: true }
    }

    fn source(&self, problem: &Problem) -> (&'static Fatbin, &'static str) {
        (&FATBIN, problem.arithmetic().name())
    }

    fn band(&self) -> usize {
        8
    }

    fn takes(&self, cut: &Cut, operands: &Addresses) -> bool {
        can_read(cut, operands)
    }
}

impl fmt::Display for Mma {
    fn fmt(&self, _f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ok(())
    }
}
