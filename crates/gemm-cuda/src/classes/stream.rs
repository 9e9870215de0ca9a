//! A stream over W, for a few rows of f32.

use std::fmt;

use purlin_core::internal::{Fatbin, Launch, fatbin};

use crate::class::{Class, Convolves, F32, Obstacle, Tiling, Units, variant};
use crate::cost::{Demand, Figures, Table, limited_by};
use crate::problem::Problem;
use crate::search::{LEAST_SLICE, Search};

pub(super) static CLASS: Class = Class {
    name: "stream",
    variants: &[variant!("stream", 1 x 4, F32), variant!("stream", 4 x 4, F32)],
    units: Units::Fma,
    needs_aligned_rows: false,
    convolves: Convolves::Matrices,
    offer,
};

static FATBIN: Fatbin = fatbin!("stream_product");

crate::terms! {
    fixed,
    /// The wait for a step's loads.
    step,
    /// Issue slots of a warp: for each vector that it loads, and for each row of sums that it adds up.
    vector,
    row,
    /// How many times more a row takes that is read by elements.
    scattered,
    dram,
}

#[derive(Debug)]
struct Stream {
    warps: u32,
}

fn offer(search: &mut Search<'_>) -> Result<(), Obstacle> {
    let [rows, columns] = search.variant.tile;
    for shape in search.shapes(&[1, 2, 4], LEAST_SLICE) {
        for warps in [2, 4, 8] {
            let shared_bytes = warps * (rows * (columns + 4) * size_of::<f32>()) as u32;
            search.offer(Stream { warps }, shape, Launch { shared_bytes, ..Launch::linear(shape.items, 32 * warps) });
        }
    }
    Ok(())
}

impl Tiling for Stream {
    fn demand(&self, f: &Figures<'_>, table: &Table) -> Demand {
        let t = Terms::read(table, CLASS.name);
        let steps =
            (f.depth / (128.0 * f.warps)).ceil() * (1.0 + t.scattered * f.scattered_rows() / (f.rows + f.columns));
        let resident = if f.rows > 1.0 { 16.0 } else { 32.0 } / f.warps;
        let waiting = f.waves(resident) * steps * t.step;
        let issue = f.blocks * f.warps * (steps * (f.rows + f.columns) * t.vector + f.rows * t.row);
        Demand { fixed: t.fixed, work: limited_by([waiting, issue]), dram: t.dram, stages_rows: false }
    }

    fn source(&self, _: &Problem) -> (&'static Fatbin, &'static str) {
        (&FATBIN, "f32")
    }

    fn band(&self) -> usize {
        16
    }
}

impl fmt::Display for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, ",warps={}", self.warps)
    }
}
