//! Many rows of X that stream past a small W in shared memory.

use std::fmt;

use purlin_core::internal::{Divisor, Fatbin, Launch, UntypedKernel, fatbin};
use purlin_core::{Architecture, Result};

use crate::class::{ALL, Class, Convolves, Obstacle, Tiling, Units, variant};
use crate::cost::{Demand, Figures, Table, limited_by, when};
use crate::cut::Cut;
use crate::matrix::PIECE_BYTES;
use crate::mirrored::factors::Factors;
use crate::mirrored::thin_product::ThinParams;
use crate::mirrored::warp_tile::STAGING_BYTES;
use crate::problem::Problem;
use crate::search::{Search, shape};

pub(super) static CLASS: Class = Class {
    name: "thin",
    variants: &[variant!("thin", 16 x 64, ALL), variant!("thin", 16 x 32, ALL)],
    units: Units::MmaOnTf32,
    needs_aligned_rows: false,
    convolves: Convolves::Windows,
    offer,
};

static FATBINS: [Fatbin; 3] = [fatbin!("thin_f32"), fatbin!("thin_f16"), fatbin!("thin_bf16")];
/// The kernel takes K in pieces, and four of those at a time.
const CHUNK_BYTES: usize = 4 * PIECE_BYTES;

crate::terms! {
    fixed,
    /// What it adds if W cannot be read while the previous kernel runs.
    late,
    /// A block's copy of W: each byte, and what each value adds that a warp copies alone.
    w_byte,
    w_scattered,
    /// The waits of a warp: for a strip, and for each group of chunks that it loads together.
    strip_wait,
    load_wait,
    /// Issue slots of a strip: for each column, and what it adds if that is not stored in quads or has a curved activation.
    column,
    scattered_column,
    curved_column,
    /// The same for each chunk: over its products' time, and if it is gathered from windows or by elements.
    chunk,
    product,
    window,
    scattered,
    /// Each byte that an SM loads.
    byte,
    /// Where X's rows are prefetched, and what it adds if they are long or cannot be.
    dram,
    long_dram,
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct Thin {
    /// Of a block.
    rows: usize,
    columns: usize,
    warps: usize,
}

fn tap_pieces(problem: &Problem) -> usize {
    (problem.tap_length() * problem.dtype.size_bytes()).div_ceil(PIECE_BYTES)
}

fn chunks(problem: &Problem) -> usize {
    (problem.taps() * tap_pieces(problem)).div_ceil(CHUNK_BYTES / PIECE_BYTES)
}

fn offer(search: &mut Search<'_>) -> Result<(), Obstacle> {
    let (problem, card, [rows, columns]) = (search.problem, search.card, search.variant.tile);
    let strip_bytes = (chunks(problem) * CHUNK_BYTES + size_of::<f32>()) * columns;
    let (strips, mut previous) = (problem.n.div_ceil(columns).max(1), usize::MAX);
    for width in [strips, strips.div_ceil(2), strips.div_ceil(3), strips.min(2), 1] {
        if width >= previous || width.saturating_mul(strip_bytes) > card.shared_bytes_per_block as usize {
            continue;
        }
        previous = width;
        let slots = card.sms as usize * 2 / (problem.batch * strips.div_ceil(width)).max(1);
        let rows_for = |tiles_m: usize| problem.m.div_ceil(tiles_m.max(1)).max(1).next_multiple_of(rows);
        // At most 16 warps fit an SM.
        let mut last = None;
        for (warps, tiles_m) in [(4, slots), (4, 2 * slots), (8, slots)] {
            let tiling = Thin { rows: rows_for(tiles_m), columns: width * columns, warps };
            let Some(shape) = shape(problem, [tiling.rows, tiling.columns], 1) else { continue };
            let shared_bytes = (warps * STAGING_BYTES + width * strip_bytes) as u32;
            if last.replace(tiling) != Some(tiling) {
                search.offer(tiling, shape, Launch { shared_bytes, ..Launch::linear(shape.items, 32 * warps as u32) });
            }
        }
    }
    Ok(())
}

impl Tiling for Thin {
    fn demand(&self, f: &Figures<'_>, table: &Table) -> Demand {
        let (t, problem, card) = (Terms::read(table, CLASS.name), &f.cut.problem, f.rates.card);
        let ([x_has_pieces, w_has_pieces], is_half) = (problem.has_pieces(), problem.arithmetic().is_half());
        let (chunks, values) = (chunks(problem) as f64, (CHUNK_BYTES / problem.dtype.size_bytes()) as f64);
        let chunk = t.chunk
            + t.product * f.rows * f.columns * values / f.rates.products
            + when(problem.window.is_some(), t.window)
            + when(!x_has_pieces, t.scattered * values);
        let is_scattered = f.has_ragged_outputs() || problem.y_transposed;
        let column = t.column + when(is_scattered, t.scattered_column) + when(f.is_curved(), t.curved_column);
        let strip = f.columns * column + chunks * chunk;

        let [rows, columns] = [self.rows.min(problem.m) as f64, self.columns.min(problem.n) as f64];
        let (down, across, w_bytes) = ((rows / f.rows).ceil(), (columns / f.columns).ceil(), columns * chunks * 64.0);
        // As `THIN_BLOCKS_AN_SM` has it.
        let warps_an_sm = if !is_half && f.columns > 32.0 && card.architecture == Architecture::Sm80 { 8 } else { 16 };
        let resident = (card.shared_bytes_per_block / f.cut.launch.shared_bytes).min(warps_an_sm / self.warps as u32);
        let waves = f.waves(f64::from(resident.max(1)));
        let in_flight = match is_half {
            true if x_has_pieces => 4.0,
            _ => 2.0,
        };
        let waiting = t.strip_wait + (chunks / in_flight).ceil() * t.load_wait;
        let work = limited_by([
            waves * (down / f.warps).ceil() * across * (waiting + 4.0 * strip),
            f.blocks * down * across * strip,
            f.blocks * (rows + columns) * chunks * 64.0 * t.byte,
        ]);
        let copying =
            f.blocks * w_bytes * t.w_byte + when(!w_has_pieces, waves * columns * f.depth / f.warps * t.w_scattered);
        let length =
            if problem.x.transposed || problem.window.is_some() { 1.0 } else { (f.row_bytes / 1024.0).min(1.0) };
        let (fixed, dram) = (t.fixed + when(!problem.packed, t.late) + copying, t.dram + length * t.long_dram);
        Demand { fixed, work, dram, stages_rows: f.columns > 32.0 }
    }

    fn source(&self, problem: &Problem) -> (&'static Fatbin, &'static str) {
        let index = (problem.arithmetic() as usize).saturating_sub(1);
        let windowed = ["windows_f32", "windows_f16", "windows_bf16"][index];
        (&FATBINS[index], if problem.window.is_some() { windowed } else { problem.dtype_name() })
    }

    fn band(&self) -> usize {
        1
    }

    unsafe fn launch(&self, kernel: &UntypedKernel, Cut { problem, launch, .. }: &Cut, factors: Factors) -> Result<()> {
        let piece = PIECE_BYTES / problem.dtype.size_bytes();
        let x_has_pieces = factors.x.has_vectors(piece, problem.dtype)
            && problem.tap_length().is_multiple_of(piece)
            && factors.window.image_strides().iter().all(|stride| stride.is_multiple_of(piece as u64));
        let params = ThinParams {
            factors,
            tap_pieces: Divisor::new(tap_pieces(problem)),
            chunks: chunks(problem) as u32,
            tile_rows: self.rows as u32,
            tile_columns: self.columns as u32,
            x_has_pieces: x_has_pieces.into(),
            x_has_words: (factors.x.has_vectors(2, problem.dtype) && problem.k.is_multiple_of(2)).into(),
        };
        // SAFETY: the caller's promise; the kernel loads pieces and words only where X has them.
        unsafe { kernel.launch(launch, &params) }
    }
}

impl fmt::Display for Thin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, ",block={}x{},warps={}", self.rows, self.columns, self.warps)
    }
}
