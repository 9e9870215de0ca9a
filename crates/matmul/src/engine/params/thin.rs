//! The parameter of the thin product.

use purlin_core::internal::Divisor;

use super::Factors;
use crate::engine::planner::Schedule;
use crate::matrix::PIECE_BYTES;

/// Mirrors `ThinParams` in `thin_product.cuh`.
#[derive(Debug)]
#[repr(C)]
pub(in crate::engine) struct ThinParams {
    factors: Factors,
    tap_pieces: Divisor,
    chunks: u32,
    tile: [u32; 2],
    x_has_pieces: u32,
    x_has_words: u32,
    padding: u32,
}

const _: () = assert!(size_of::<ThinParams>() == 512);

impl ThinParams {
    pub(in crate::engine) fn new(Schedule { problem, tiling, .. }: &Schedule, factors: Factors) -> Self {
        let piece = PIECE_BYTES / problem.dtype.size_bytes();
        let x_has_pieces = factors.x.has_vectors(piece, problem.dtype)
            && problem.tap_length().is_multiple_of(piece)
            && factors.window.image_strides.iter().all(|stride| stride.is_multiple_of(piece as u64));
        Self {
            factors,
            tap_pieces: Divisor::new(problem.tap_pieces()),
            chunks: problem.chunks() as u32,
            tile: [tiling.rows as u32, tiling.columns as u32],
            x_has_pieces: x_has_pieces.into(),
            x_has_words: (factors.x.has_vectors(2, problem.dtype) && problem.k.is_multiple_of(2)).into(),
            padding: 0,
        }
    }
}
