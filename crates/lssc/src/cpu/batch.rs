//! The codec's arithmetic on a batch of blocks, one in each vector lane.
//!
//! The vectors handle finite values. A block with a NaN or an infinity is done again by the reference.
#![forbid(unsafe_code)]

use std::array;

use purlin_core::internal::fearless_simd::prelude::*;

use super::lanes::{Unit, inner_levels, narrow, widen};
use super::refit::{Blocks, refit};
use crate::format::Format;
use crate::problem::{Quality, Rounding, SIDE};
use crate::reference::{self, Block};

/// Enough that a vector is not loaded right after the narrower stores that filled it, which stalls.
pub(super) const BATCH_BLOCKS: usize = 64;
pub(super) const BATCH_CELLS: usize = BATCH_BLOCKS * SIDE * SIDE;

/// Where a row of the block in `slot` starts among a batch's cells: all first rows, then all second rows, and so on.
#[inline(always)]
pub(super) fn row_start(slot: usize, row: usize) -> usize {
    (row * BATCH_BLOCKS + slot) * SIDE
}

/// The index bits of the cells in the first `rows` and `columns`.
#[inline(always)]
pub(super) fn index_mask([rows, columns]: [usize; 2]) -> i32 {
    ((0x0101_0101u32 >> (32 - 8 * rows)) * (0xff >> (8 - 2 * columns))) as i32
}

/// Encodes the first blocks of `batch` into `blocks`, and returns how many of them held a NaN or an infinity.
#[inline(always)]
pub(super) fn encode<S: Simd>(
    simd: S,
    (format, quality): (Format, Quality),
    batch: &[u16],
    index_masks: &[i32; BATCH_BLOCKS],
    blocks: &mut [Block],
) -> u64 {
    let (mut non_finite_blocks, mut encoded) = (0, [Block::default(); BATCH_BLOCKS]);
    for first in (0..blocks.len()).step_by(S::i32s::LEN) {
        let mut cells = [S::f32s::splat(simd, 0.0); SIDE * SIDE];
        for (row, cells) in cells.as_chunks_mut().0.iter_mut().enumerate() {
            let (left, right) = load(simd, &batch[row_start(first, row)..]);
            *cells = [
                widen::<S>(format, left),
                widen::<S>(format, left >> 16),
                widen::<S>(format, right),
                widen::<S>(format, right >> 16),
            ];
        }
        let (mut lo, mut hi) = (cells[0], cells[0]);
        for &cell in &cells[1..] {
            (lo, hi) = (cell.simd_lt(lo).select(cell, lo), cell.simd_gt(hi).select(cell, hi));
        }
        let unit = Unit::<S>::of(format, lo, hi);
        for cell in &mut cells {
            *cell = unit.scale(*cell);
        }
        let endpoints =
            narrow::<S>(format, lo, Rounding::TowardZero) | narrow::<S>(format, hi, Rounding::TowardZero) << 16;
        let mut coded =
            Blocks::<S> { endpoints, indices: choose_indices::<S>(format, &cells, unit.scale(lo), unit.scale(hi)) };
        let inside = S::i32s::from_slice(simd, &index_masks[first..][..S::i32s::LEN]);
        if quality == Quality::Refit {
            coded = refit(&cells, inside, unit, coded);
        }
        // Cells outside the plane take the index of cell 0.
        let indices = coded.indices & inside | ((coded.indices & 3) * 0x5555_5555) & !inside;
        store::<S>(coded.endpoints, indices, encoded[first..].as_flattened_mut());

        let mut non_finite = non_finite_lanes::<S>(format, lo, hi) & u64::MAX >> (64 - (blocks.len() - first));
        while non_finite != 0 {
            let slot = first + non_finite.trailing_zeros() as usize;
            let source = |k: usize| if index_masks[slot] >> (2 * k) & 1 == 1 { k } else { 0 };
            let cells = array::from_fn(|k| batch[row_start(slot, source(k) / SIDE) + source(k) % SIDE]);
            encoded[slot] = reference::encode_block(format, &cells);
            non_finite_blocks += 1;
            non_finite &= non_finite - 1;
        }
    }
    blocks.copy_from_slice(&encoded[..blocks.len()]);
    non_finite_blocks
}

/// Decodes `blocks` into the first slots of `batch`.
#[inline(always)]
pub(super) fn decode<S: Simd>(
    simd: S,
    (format, rounding): (Format, Rounding),
    blocks: &[Block],
    batch: &mut [u16; BATCH_CELLS],
) {
    let mut padded = [Block::default(); BATCH_BLOCKS];
    padded[..blocks.len()].copy_from_slice(blocks);
    let words = padded.as_flattened();
    for first in (0..blocks.len()).step_by(S::i32s::LEN) {
        let (endpoints, mut indices) = load(simd, &words[4 * first..]);
        let (lo, hi) = (widen::<S>(format, endpoints), widen::<S>(format, endpoints >> 16));
        let [lower, upper] = inner_levels::<S>(format, lo, hi);
        let levels = [
            endpoints & 0xffff,
            narrow::<S>(format, lower, rounding),
            narrow::<S>(format, upper, rounding),
            endpoints >> 16 & 0xffff,
        ];
        for row in 0..SIDE {
            let left = level::<S>(&levels, indices) | level::<S>(&levels, indices >> 2) << 16;
            let right = level::<S>(&levels, indices >> 4) | level::<S>(&levels, indices >> 6) << 16;
            store::<S>(left, right, &mut batch[row_start(first, row)..]);
            indices >>= 8;
        }
        let mut non_finite = non_finite_lanes::<S>(format, lo, hi);
        while non_finite != 0 {
            let slot = first + non_finite.trailing_zeros() as usize;
            for (row, cells) in reference::decode_block(format, blocks[slot], rounding).chunks(SIDE).enumerate() {
                batch[row_start(slot, row)..][..SIDE].copy_from_slice(cells);
            }
            non_finite &= non_finite - 1;
        }
    }
}

#[inline(always)]
fn choose_indices<S: Simd>(format: Format, cells: &[S::f32s], lo: S::f32s, hi: S::f32s) -> S::i32s {
    let (simd, base, span) = (lo.token(), lo * 7.0 / 6.0 - hi / 6.0, hi - lo);
    let (tiny_span, capped_scale) = format.tiny_span();
    let scale = span.simd_gt(tiny_span).select(S::f32s::splat(simd, 3.0) / span, S::f32s::splat(simd, capped_scale));
    let mut indices = S::i32s::splat(simd, 0);
    for &cell in cells.iter().rev() {
        indices = indices << 2 | ((cell - base) * scale).max(0.0).min(3.0).to_int::<S::i32s>();
    }
    indices
}

/// The level that the lowest two bits of `indices` name.
#[inline(always)]
fn level<S: Simd>(levels: &[S::i32s; 4], indices: S::i32s) -> S::i32s {
    let even = (indices & 1).simd_eq(0);
    (indices & 2).simd_eq(0).select(even.select(levels[0], levels[1]), even.select(levels[2], levels[3]))
}

#[inline(always)]
fn non_finite_lanes<S: Simd>(format: Format, lo: S::f32s, hi: S::f32s) -> u64 {
    lo.abs().max(hi.abs()).simd_gt(format.largest()).to_bitmask()
}

/// The first two and the last two of each lane's four words, which are a row of cells or a packed block.
#[inline(always)]
fn load<S: Simd>(simd: S, words: &[u16]) -> (S::i32s, S::i32s) {
    let (front, back) = words[..4 * S::i32s::LEN].split_at(S::u16s::LEN);
    S::u16s::from_slice(simd, front)
        .bitcast::<S::i32s>()
        .deinterleave(S::u16s::from_slice(simd, back).bitcast::<S::i32s>())
}

/// The inverse of [`load`].
#[inline(always)]
fn store<S: Simd>(first: S::i32s, last: S::i32s, words: &mut [u16]) {
    let (front, back) = first.interleave(last);
    front.bitcast::<S::u16s>().store_slice(&mut words[..S::u16s::LEN]);
    back.bitcast::<S::u16s>().store_slice(&mut words[S::u16s::LEN..][..S::u16s::LEN]);
}
