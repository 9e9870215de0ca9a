//! Fragments that go from memory straight to the tensor cores, for few rows and small problems.

use std::fmt;

use purlin_core::Result;
use purlin_core::internal::{Fatbin, Launch, UntypedKernel, fatbin};

use crate::class::{ALL, Class, Convolves, Obstacle, Tiling, Units, variant};
use crate::cost::{Demand, Figures, Table, limited_by, when};
use crate::cut::Cut;
use crate::mirrored::factors::Factors;
use crate::problem::Problem;
use crate::search::{LEAST_SLICE, Search};

pub(super) static CLASS: Class = Class {
    name: "direct",
    variants: &[variant!("direct", 16 x 16, ALL)],
    units: Units::MmaOnTf32OrFma,
    needs_aligned_rows: false,
    convolves: Convolves::Matrices,
    offer,
};

static FATBINS: [Fatbin; 3] = [fatbin!("direct_f32"), fatbin!("direct_f16"), fatbin!("direct_bf16")];
/// As many fit an SM's registers.
const MOST_WARPS: f64 = 16.0;
const CHUNK_BYTES: f64 = 128.0;

crate::terms! {
    fixed,
    /// What it adds if blocks cannot start, or W cannot be read, while the previous kernel runs.
    late,
    /// The waits of a block: once, and for each chunk of a warp.
    block,
    chunk_wait,
    /// Issue slots: for each warp, for each chunk, over its products' time, and for each value that is loaded alone.
    warp,
    chunk,
    product,
    scattered,
    /// Each byte that an SM loads, and each block that reads the same row of W.
    byte,
    reader,
    dram,
}

#[derive(Debug)]
struct Direct {
    warps: u32,
}

fn offer(search: &mut Search<'_>) -> Result<(), Obstacle> {
    let (problem, [rows, columns]) = (search.problem, search.variant.tile);
    let chunks = (problem.k * problem.dtype.size_bytes()).div_ceil(CHUNK_BYTES as usize);
    // A lone warp, with its two chunks in flight, pays only where a matrix is one tile.
    let least_warps = if problem.m <= rows && problem.n <= columns && chunks <= 2 { 1 } else { 2 };
    for shape in search.shapes(&[1, 2, 4], LEAST_SLICE) {
        for warps in [1, 2, 4, 8, 16].into_iter().filter(|&warps| warps >= least_warps && warps as usize <= 2 * chunks)
        {
            let shared_bytes = warps * (rows * (columns + 4) * size_of::<f32>()) as u32;
            search.offer(Direct { warps }, shape, Launch { shared_bytes, ..Launch::linear(shape.items, 32 * warps) });
        }
    }
    Ok(())
}

impl Tiling for Direct {
    fn demand(&self, f: &Figures<'_>, table: &Table) -> Demand {
        let (t, problem) = (Terms::read(table, CLASS.name), &f.cut.problem);
        let (chunks, values) = ((f.row_bytes / CHUNK_BYTES).ceil(), CHUNK_BYTES / problem.dtype.size_bytes() as f64);
        let chunk =
            t.chunk + values * (t.product * f.rows * f.columns / f.rates.products + t.scattered * f.scattered_rows());
        let ([x_rows, w_rows], resident) = (f.loaded(), (MOST_WARPS / f.warps).floor());
        let work = limited_by([
            f.waves(resident) * (t.block + (chunks / f.warps).ceil() * (t.chunk_wait + 4.0 * chunk)),
            f.blocks * (chunks * chunk + f.warps * t.warp),
            f.blocks * (x_rows + w_rows) * f.row_bytes * t.byte,
            f64::from(f.cut.shape.tiles_m) * if problem.w.broadcast { problem.batch as f64 } else { 1.0 } * t.reader,
        ]);
        let fixed = t.fixed + when(!problem.packed, t.late) + when(f.starts_late(resident), t.late);
        Demand { fixed, work, dram: t.dram, stages_rows: false }
    }

    fn source(&self, problem: &Problem) -> (&'static Fatbin, &'static str) {
        (&FATBINS[(problem.arithmetic() as usize).saturating_sub(1)], problem.dtype_name())
    }

    fn band(&self) -> usize {
        16
    }

    unsafe fn launch(&self, kernel: &UntypedKernel, cut @ Cut { problem, .. }: &Cut, factors: Factors) -> Result<()> {
        // Warps load their first two chunks ahead of time anyway, and few of them ask slowly for more.
        let prefetches = problem.packed && problem.k * problem.dtype.size_bytes() > self.warps as usize * 256;
        // An eighth of L2 is about what DRAM delivers between two kernels.
        let row_bytes = kernel.gpu().info().l2_bytes / 8 / (problem.matrices(problem.w) * problem.n).max(1);
        let prefetch_bytes = if prefetches { row_bytes as u32 } else { 0 };
        // SAFETY: the caller's promise; the kernel prefetches no more than a row has.
        unsafe { kernel.launch(&cut.launch, &Factors { prefetch_bytes, ..factors }) }
    }
}

impl fmt::Display for Direct {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, ",warps={}", self.warps)
    }
}
