//! Decodes a batch in vectors. A block whose endpoints are not finite is done again by the reference.
#![forbid(unsafe_code)]

use purlin_core::internal::fearless_simd::prelude::*;
use purlin_core::internal::vector::MAX_LANES;

use super::batch::{Ahead, BATCH_CELLS, fetch_packed, load, row_start};
use super::lanes::{Unit, narrow_words, widen_words};
use crate::format::Format;
use crate::problem::{Rounding, SIDE};
use crate::reference::{self, Block};

/// Decodes `blocks` into the first slots of `batch`.
#[inline(always)]
pub(super) fn decode<S: Simd>(
    simd: S,
    (format, rounding): (Format, Rounding),
    blocks: &[Block],
    batch: &mut [u16; BATCH_CELLS],
    mut ahead: Ahead,
) {
    let mut ragged = [Block::default(); MAX_LANES];
    for first in (0..blocks.len()).step_by(S::i32s::LEN) {
        fetch_packed(blocks, first, S::i32s::LEN);
        ahead.fetch(S::i32s::LEN);
        let mut rest = &blocks[first..];
        if rest.len() < S::i32s::LEN {
            ragged[..rest.len()].copy_from_slice(rest);
            rest = &ragged;
        }
        let (front, back) = load(simd, rest.as_flattened());
        let endpoints = front.bitcast::<S::i32s>().unzip_low(back.bitcast::<S::i32s>());
        let (endpoints, mut inner) = (endpoints.bitcast::<S::u16s>(), S::u16s::splat(simd, 0));
        for half in [0, S::f32s::LEN] {
            let levels = nearer_levels::<S>(format, widen_words(simd, format, &endpoints.as_slice()[half..]));
            narrow_words::<S>(format, levels, rounding, &mut inner.as_mut_slice()[half..]);
        }
        let levels = endpoints.bitcast::<S::i32s>().interleave(inner.bitcast::<S::i32s>());
        look_up(simd, front, levels.0.bitcast(), first, batch);
        look_up(simd, back, levels.1.bitcast(), first + S::i32s::LEN / 2, batch);
        let mut non_finite = (endpoints & 0x7fff).simd_ge(format.infinity()).to_bitmask();
        while non_finite != 0 {
            let slot = first + non_finite.trailing_zeros() as usize / 2;
            for (row, cells) in reference::decode_block(format, blocks[slot], rounding).chunks(SIDE).enumerate() {
                batch[row_start(slot, row)..][..SIDE].copy_from_slice(cells);
            }
            non_finite &= non_finite - 1;
        }
    }
}

/// For each end of pairs of `lo` and `hi`, the inner level that is next to it.
#[inline(always)]
fn nearer_levels<S: Simd>(format: Format, ends: S::f32s) -> S::f32s {
    let unit = Unit::<S>::of(format, ends, swap_pairs::<S>(ends));
    // Doubling is exact, so it may follow the division.
    let thirds = unit.scale(ends) / 3.0;
    unit.unscale(thirds.mul_add(2.0, swap_pairs::<S>(thirds)))
}

#[inline(always)]
fn swap_pairs<S: Simd>(values: S::f32s) -> S::f32s {
    let order = repeated(values.token(), [0x0504, 0x0706, 0x0100, 0x0302, 0x0d0c, 0x0f0e, 0x0908, 0x0b0a]);
    values.swizzle_dyn_within_blocks(order.to_bytes())
}

/// Fills the slots from `slot` on with the levels that the indices of `blocks` name. Each block takes four lanes, which
/// in `levels` are its levels 0, 3, 1 and 2.
#[inline(always)]
fn look_up<S: Simd>(simd: S, blocks: S::u16s, levels: S::u16s, slot: usize, batch: &mut [u16; BATCH_CELLS]) {
    // A swizzle names bytes within 16, which is two blocks. Each gets its levels' low bytes, and then their high ones.
    let order = repeated(simd, [0x0400, 0x0206, 0x0501, 0x0307, 0x0c08, 0x0a0e, 0x0d09, 0x0b0f]);
    let table = levels.swizzle_dyn_within_blocks(order.to_bytes());
    let level_0 = repeated(simd, [0x0400, 0x0400, 0x0400, 0x0400, 0x0c08, 0x0c08, 0x0c08, 0x0c08]);
    let row_0 = repeated(simd, [0x0404, 0x0404, 0x0404, 0x0404, 0x0c0c, 0x0c0c, 0x0c0c, 0x0c0c]);
    // Multiplying by these brings each lane's index to the top of both its bytes.
    let lift = repeated(simd, [64, 16, 4, 1, 64, 16, 4, 1]);
    for row in 0..SIDE {
        let indices = blocks.swizzle_dyn_within_blocks((row_0 + 0x0101 * row as u16).to_bytes());
        let cells = table.swizzle_dyn_within_blocks(((indices * lift) >> 6 & 0x0303 | level_0).to_bytes());
        cells.store_slice(&mut batch[row_start(slot, row)..][..S::u16s::LEN]);
    }
}

#[inline(always)]
fn repeated<S: Simd>(simd: S, words: [u16; 8]) -> S::u16s {
    S::u16s::block_splat(words.simd_into(simd))
}
