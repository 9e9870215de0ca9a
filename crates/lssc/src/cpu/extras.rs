//! The sign plane and the full range, as passes over a batch beside the plain codec's.
#![forbid(unsafe_code)]

use purlin_core::internal::fearless_simd::prelude::*;

use super::batch::{BATCH_BLOCKS, row_start};
use crate::format::{Format, NAN_BLOCK, NARROW_NAN};
use crate::problem::SIDE;
use crate::reference::Block;

/// A word for each column of a batch's blocks.
type Columns = [u16; SIDE * BATCH_BLOCKS];

/// In each lane, the sign bit of its cell in the blocks' first row.
#[inline(always)]
fn first_row_bits<S: Simd>(simd: S) -> S::u16s {
    S::u16s::from_fn(simd, |lane| 1 << (lane % SIDE))
}

/// `masks` has the index bits of each block's cells inside the plane.
#[inline(always)]
pub(super) fn find_signs<S: Simd>(simd: S, format: Format, cells: &[u16], masks: &[i32], signs: &mut [u16]) {
    let (mut columns, zero): (Columns, _) = ([0; _], S::u16s::splat(simd, 0));
    for (nth, columns) in columns.chunks_exact_mut(S::u16s::LEN).enumerate() {
        let (mut found, mut bits) = (zero, first_row_bits(simd));
        for row in 0..SIDE {
            let cells = S::u16s::from_slice(simd, &cells[row_start(0, row) + nth * S::u16s::LEN..][..S::u16s::LEN]);
            // Zero wraps around, to beyond the NaNs and the negative values.
            found |= (cells - 1).simd_lt(format.infinity()).select(bits, zero);
            bits <<= SIDE as u32;
        }
        found.store_slice(columns);
    }
    for ((signs, [a, b, c, d]), &mask) in signs.iter_mut().zip(columns.as_chunks().0).zip(masks) {
        *signs = (a | b | c | d) & even_bits(mask as u32);
    }
}

#[inline(always)]
fn even_bits(word: u32) -> u16 {
    let pairs = (word & 0x1111_1111) | (word >> 1 & 0x2222_2222);
    let nibbles = (pairs | pairs >> 2) & 0x0f0f_0f0f;
    let bytes = (nibbles | nibbles >> 4) & 0x00ff_00ff;
    (bytes | bytes >> 8) as u16
}

/// Moves each cell to the side of zero that its bit names.
#[inline(always)]
pub(super) fn apply_signs<S: Simd>(simd: S, format: Format, signs: &[u16], cells: &mut [u16]) {
    let mut columns: Columns = [0; _];
    for (columns, &signs) in columns.as_chunks_mut::<SIDE>().0.iter_mut().zip(signs) {
        *columns = [signs; SIDE];
    }
    let [zero, least, infinity, nan] =
        [0, format.least_positive(), format.infinity(), NARROW_NAN].map(|bits| S::u16s::splat(simd, bits));
    for (nth, signs) in columns.chunks_exact(S::u16s::LEN).enumerate() {
        let (signs, mut bits) = (S::u16s::from_slice(simd, signs), first_row_bits(simd));
        for row in 0..SIDE {
            let place = &mut cells[row_start(0, row) + nth * S::u16s::LEN..][..S::u16s::LEN];
            let levels = S::u16s::from_slice(simd, place);
            let (is_nan, is_negative) = ((levels & 0x7fff).simd_gt(infinity), levels.simd_gt(0x7fff));
            let above = is_nan.select(infinity, is_negative.select(least, levels.max(least)));
            let below = is_nan.select(nan, is_negative.select(levels, zero));
            (signs & bits).simd_eq(zero).select(below, above).store_slice(place);
            bits <<= SIDE as u32;
        }
    }
}

/// Makes a NaN of each block that has a NaN or an infinity.
pub(super) fn spread_non_finite(format: Format, cells: &[u16], blocks: &mut [Block]) {
    for (slot, block) in blocks.iter_mut().enumerate() {
        let mut own = (0..SIDE).flat_map(|row| &cells[row_start(slot, row)..][..SIDE]);
        if own.any(|cell| cell & 0x7fff >= format.infinity()) {
            *block = NAN_BLOCK;
        }
    }
}
