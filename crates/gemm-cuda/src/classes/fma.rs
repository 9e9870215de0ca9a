//! Tiles on the FMA units, which take any problem.

use std::fmt;

use purlin_core::internal::{Fatbin, Launch, fatbin};

use crate::class::{ALL, Class, Convolves, F32, Obstacle, Tiling, Units, variant};
use crate::cost::{Demand, Figures, Table, limited_by, when};
use crate::mirrored::fma_product::PANEL_PADDING;
use crate::problem::{Problem, Writes};
use crate::search::{LEAST_SLICE, Search};

pub(super) static CLASS: Class = Class {
    name: "fma",
    variants: &[variant!("fma", 128 x 256, F32), variant!("fma", 128 x 128, F32), variant!("fma", 64 x 64, ALL)],
    units: Units::Fma,
    needs_aligned_rows: false,
    convolves: Convolves::AllPasses,
    offer,
};

static FATBIN: Fatbin = fatbin!("fma_product");

crate::terms! {
    fixed,
    /// The wait for one step's loads, which the other blocks of an SM hide.
    step,
    /// Issue slots: for each multiply-add, for each value that is loaded or gathered from windows, and for each output.
    product,
    value,
    gathered,
    output,
    dram,
}

#[derive(Debug)]
struct Fma {
    /// The terms of a step, and the blocks that fit an SM's registers, as the kernel is compiled.
    depth: usize,
    resident: usize,
}

fn offer(search: &mut Search<'_>) -> Result<(), Obstacle> {
    let ([rows, columns], has_windows) = (search.variant.tile, search.problem.window.is_some());
    if search.problem.writes == Writes::Spread && !has_windows {
        return Err("it spreads only the sums of windows");
    }
    let (depth, resident) = match columns {
        64 => (16, 3),
        128 => (8, if has_windows { 1 } else { 2 }),
        _ if has_windows => return Err("it takes no windows"),
        _ => (8, 1),
    };
    let shared_bytes = (2 * depth * (rows + columns + 2 * PANEL_PADDING) * size_of::<f32>()) as u32;
    for shape in search.shapes(&[1, 2, 4], LEAST_SLICE) {
        search.offer(Fma { depth, resident }, shape, Launch { shared_bytes, ..Launch::linear(shape.items, 256) });
    }
    Ok(())
}

impl Tiling for Fma {
    fn demand(&self, f: &Figures<'_>, table: &Table) -> Demand {
        let (t, outputs) = (Terms::read(table, CLASS.name), f.rows * f.columns);
        let loads = t.value * (f.rows + f.columns) + when(f.cut.problem.window.is_some(), t.gathered * f.rows);
        let issue = f.blocks * (f.depth * (t.product * outputs / f.rates.products + loads) + t.output * outputs);
        let waiting = f.waves(self.resident as f64) * (f.depth / self.depth as f64).ceil() * t.step;
        Demand { fixed: t.fixed, work: limited_by([issue, waiting]), dram: t.dram, stages_rows: false }
    }

    fn source(&self, problem: &Problem) -> (&'static Fatbin, &'static str) {
        let types = if problem.window.is_some() { ["windows_f32", "windows_half"] } else { ["f32", "half"] };
        (&FATBIN, types[usize::from(problem.arithmetic().is_half())])
    }

    fn band(&self) -> usize {
        8
    }
}

impl fmt::Display for Fma {
    fn fmt(&self, _f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ok(())
    }
}
