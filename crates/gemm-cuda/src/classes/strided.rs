//! Tiles on the tensor cores, from operands as they lie.

use std::fmt;

use purlin_core::Result;
use purlin_core::internal::{Fatbin, Launch, UntypedKernel, blocks_that_fit, fatbin, shared_bytes_that_limit_to};

use crate::class::{ALL, Class, Convolves, Obstacle, Tiling, Units, variant};
use crate::cost::{Demand, Figures, Table, limited_by, when};
use crate::cut::Cut;
use crate::matrix::PIECE_BYTES;
use crate::mirrored::factors::Factors;
use crate::mirrored::product::Matrix;
use crate::mirrored::strided_operand::Walk;
use crate::mirrored::strided_product::{STAGES, StridedParams};
use crate::problem::Problem;
use crate::problem::Storage;
use crate::search::{LEAST_SLICE, Search};

pub(super) static CLASS: Class = Class {
    name: "strided",
    variants: &[variant!("strided", 64 x 64, ALL)],
    units: Units::MmaOnTf32,
    needs_aligned_rows: false,
    convolves: Convolves::Matrices,
    offer,
};

/// In the order of `Arithmetic`.
static FATBINS: [Fatbin; 4] =
    [fatbin!("strided_f32"), fatbin!("strided_tf32"), fatbin!("strided_f16"), fatbin!("strided_bf16")];
const STAGE_ROW_BYTES: usize = 128;

crate::terms! {
    fixed,
    /// What it adds if blocks cannot start while the previous kernel runs.
    late,
    /// The waits of a lone block: once, for each stage, and if its outputs are turned in shared memory.
    block,
    stage_wait,
    turning,
    /// Issue slots of a stage: over the time of a warp's products, and for each of a thread's copies.
    product,
    copy,
    /// The same for each output, and what it adds if that is not stored in quads.
    output,
    scattered_output,
    /// Each byte that an SM loads, and each block that reads the same row.
    byte,
    reader,
    dram,
}

#[derive(Debug)]
struct Strided;

fn offer(search: &mut Search<'_>) -> Result<(), Obstacle> {
    let (problem, card, [rows, columns]) = (search.problem, search.card, search.variant.tile);
    // As `strided_operand.cuh` has it.
    let panel_bytes = |rows: usize| (144 * rows).max(128 * (rows + 8));
    // Its warps do not share out K.
    for shape in search.shapes(&[1, 2, 3], LEAST_SLICE / 2) {
        let row_bytes = shape.k.min(shape.slice_k) as usize * problem.dtype.size_bytes();
        let bytes = row_bytes.div_ceil(STAGE_ROW_BYTES).min(STAGES) * (panel_bytes(rows) + panel_bytes(columns));
        // Blocks that start early go wherever there is room, so more room than they need would spread them unevenly.
        let an_sm = shape.items.div_ceil(card.sms) as usize;
        let crowding = if an_sm > 1 { shared_bytes_that_limit_to(card, an_sm) } else { 0 };
        search.offer(
            Strided,
            shape,
            Launch { shared_bytes: bytes.max(crowding) as u32, ..Launch::linear(shape.items, 128) },
        );
    }
    Ok(())
}

impl Tiling for Strided {
    fn demand(&self, f: &Figures<'_>, table: &Table) -> Demand {
        let (t, Cut { problem, shape, launch, .. }) = (Terms::read(table, CLASS.name), f.cut);
        // In the place of one copy of 16 bytes.
        let copies = |storage: Storage, rows: usize, is_packed: bool| {
            let line_bytes = if storage.transposed { rows } else { problem.k } * problem.dtype.size_bytes();
            if is_packed { 1.0 } else { f64::from(16 >> line_bytes.trailing_zeros().min(4)) }
        };
        let copying = t.copy * (copies(problem.x, problem.m, false) + copies(problem.w, problem.n, problem.packed));
        let ([x_rows, w_rows], values) = (f.loaded(), (STAGE_ROW_BYTES / problem.dtype.size_bytes()) as f64);
        // A warp takes 32 by 32 sums, or none.
        let (warp, busy_warps) =
            (t.product * 1024.0 * values / f.rates.products, (x_rows / 32.0).ceil() * (w_rows / 32.0).ceil());
        let stages = (f.row_bytes / STAGE_ROW_BYTES as f64).ceil();
        let is_scattered = f.has_ragged_outputs() || (problem.y_transposed && shape.slices == 1);
        let stores = x_rows * w_rows * (t.output + when(is_scattered, t.scattered_output));
        // As the kernels' registers allow.
        let resident = blocks_that_fit(f.rates.card, launch.shared_bytes as usize)
            .min(3 + usize::from(problem.arithmetic().is_half())) as f64;
        let block = t.block + when(f.has_ragged_outputs(), t.turning) + stores;
        let readers = |tiles: u32, storage: Storage| {
            f64::from(tiles) * if storage.broadcast { problem.batch as f64 } else { 1.0 }
        };
        let work = limited_by([
            f.waves(resident) * (block + stages * (t.stage_wait + 4.0 * warp + 2.0 * copying)),
            f.blocks * (stages * (busy_warps * warp + copying) + stores),
            f.blocks * (x_rows + w_rows) * f.row_bytes * t.byte,
            t.reader * readers(shape.tiles_n, problem.x).max(readers(shape.tiles_m, problem.w)),
        ]);
        Demand { fixed: t.fixed + when(f.starts_late(resident), t.late), work, dram: t.dram, stages_rows: false }
    }

    fn source(&self, problem: &Problem) -> (&'static Fatbin, &'static str) {
        (&FATBINS[problem.arithmetic() as usize], problem.arithmetic().name())
    }

    fn band(&self) -> usize {
        8
    }

    unsafe fn launch(&self, kernel: &UntypedKernel, cut: &Cut, factors: Factors) -> Result<()> {
        let [rows, columns] = cut.variant.tile;
        let (x, w) =
            (Walk::new(cut, factors.x, cut.problem.m, rows), Walk::new(cut, factors.w, cut.problem.n, columns));
        // SAFETY: the caller's promise; each walk copies only as much at a time as its operand's alignment allows.
        unsafe { kernel.launch(&cut.launch, &StridedParams { factors, x, w }) }
    }
}

impl fmt::Display for Strided {
    fn fmt(&self, _f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ok(())
    }
}

/// The choices that each block would otherwise make again.
impl Walk {
    /// For an operand with so many `rows`, of which a block takes `tile`.
    fn new(Cut { problem, launch, .. }: &Cut, matrix: Matrix, rows: usize, tile: usize) -> Self {
        let (dtype, size) = (problem.dtype, problem.dtype.size_bytes());
        let depth = STAGE_ROW_BYTES / size;
        let along_k = matrix.column_stride <= matrix.row_stride;
        let (by_lines, length, line_places) =
            if along_k { (matrix, problem.k, depth) } else { (matrix.transposed(), rows, tile) };
        // Only a copy of a whole piece can stop short.
        let can_copy = |bytes: usize| {
            by_lines.has_vectors(bytes / size, dtype) && (bytes == PIECE_BYTES || length.is_multiple_of(bytes / size))
        };
        let copy_bytes = [PIECE_BYTES, 8, 4].into_iter().find(|&bytes| can_copy(bytes)).unwrap_or(size);
        let places = copy_bytes.max(4) / size;
        let threads_a_line = (line_places / places) as u32;
        let lines = launch.block[0] / threads_a_line;
        // A step that leaves the operand is never taken.
        let bytes_of = |count: usize, stride: u64| stride.wrapping_mul((count * size) as u64);
        Self {
            copy_step: bytes_of(lines as usize, by_lines.row_stride),
            stage_step: bytes_of(depth, matrix.column_stride),
            place_step: bytes_of(1, by_lines.column_stride),
            along_k: along_k.into(),
            copy_bytes: copy_bytes as u32,
            threads_a_line_log2: threads_a_line.ilog2(),
            lines_log2: lines.ilog2(),
            places: places as u32,
            lines,
        }
    }
}
