//! The parameter of the strided product, with the choices that each of its blocks would otherwise make again.

use super::Factors;
use crate::engine::planner::Schedule;
use crate::matrix::{Matrix, PIECE_BYTES};

const STAGE_ROW_BYTES: usize = 128;

/// Mirrors `Walk` in `strided_operand.cuh`.
#[derive(Debug)]
#[repr(C)]
struct Walk {
    copy_step: u64,
    stage_step: u64,
    place_step: u64,
    along_k: u32,
    copy_bytes: u32,
    threads_a_line_log2: u32,
    lines_log2: u32,
    places: u32,
    lines: u32,
}

impl Walk {
    /// For an operand with so many `rows`, of which a block takes `tile`.
    fn new(Schedule { problem, launch, .. }: &Schedule, matrix: Matrix, rows: usize, tile: usize) -> Self {
        let (dtype, size) = (problem.dtype, problem.dtype.size_bytes());
        let depth = STAGE_ROW_BYTES / size;
        let along_k = matrix.strides[2] <= matrix.strides[1];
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
            copy_step: bytes_of(lines as usize, by_lines.strides[1]),
            stage_step: bytes_of(depth, matrix.strides[2]),
            place_step: bytes_of(1, by_lines.strides[2]),
            along_k: along_k.into(),
            copy_bytes: copy_bytes as u32,
            threads_a_line_log2: threads_a_line.ilog2(),
            lines_log2: lines.ilog2(),
            places: places as u32,
            lines,
        }
    }
}

/// Mirrors `StridedParams` in `strided_product.cuh`.
#[derive(Debug)]
#[repr(C)]
pub(in crate::engine) struct StridedParams {
    factors: Factors,
    x: Walk,
    w: Walk,
}

const _: () = assert!(size_of::<StridedParams>() == 568);

impl StridedParams {
    pub(in crate::engine) fn new(schedule @ Schedule { problem, tiling, .. }: &Schedule, factors: Factors) -> Self {
        let x = Walk::new(schedule, factors.x, problem.m, tiling.rows);
        Self { factors, x, w: Walk::new(schedule, factors.w, problem.n, tiling.columns) }
    }
}
