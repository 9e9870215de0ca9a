//! Decodes a batch in vectors. A block whose endpoints are not finite is done again by the reference.
#![forbid(unsafe_code)]

use purlin_core::internal::fearless_simd::prelude::*;
use purlin_core::internal::vector::MAX_LANES;

use super::batch::{Ahead, BATCH_CELLS, load, row_start};
use super::lanes::{inner_levels, narrow, widen};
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
    ahead: Ahead,
) {
    let mut ragged = [Block::default(); MAX_LANES];
    for first in (0..blocks.len()).step_by(S::i32s::LEN) {
        ahead.fetch(blocks, first, S::i32s::LEN);
        let mut rest = &blocks[first..];
        if rest.len() < S::i32s::LEN {
            ragged[..rest.len()].copy_from_slice(rest);
            rest = &ragged;
        }
        let (front, back) = load(simd, rest.as_flattened());
        let endpoints = front.bitcast::<S::i32s>().unzip_low(back.bitcast::<S::i32s>());
        let (lo, hi) = (widen::<S>(format, endpoints), widen::<S>(format, endpoints >> 16));
        let [lower, upper] = inner_levels::<S>(format, lo, hi);
        let (lower, upper) = (narrow::<S>(format, lower, rounding), narrow::<S>(format, upper, rounding));
        let levels = (endpoints & 0xffff | lower << 16).interleave(upper & 0xffff | endpoints & !0xffff);
        look_up(simd, front, levels.0.bitcast(), first, batch);
        look_up(simd, back, levels.1.bitcast(), first + S::i32s::LEN / 2, batch);
        let mut non_finite = lo.abs().max(hi.abs()).simd_gt(format.largest()).to_bitmask();
        while non_finite != 0 {
            let slot = first + non_finite.trailing_zeros() as usize;
            for (row, cells) in reference::decode_block(format, blocks[slot], rounding).chunks(SIDE).enumerate() {
                batch[row_start(slot, row)..][..SIDE].copy_from_slice(cells);
            }
            non_finite &= non_finite - 1;
        }
    }
}

/// Fills the slots from `slot` on with the levels that the indices of `blocks` name. Each block takes four lanes.
#[inline(always)]
fn look_up<S: Simd>(simd: S, blocks: S::u16s, levels: S::u16s, slot: usize, batch: &mut [u16; BATCH_CELLS]) {
    // A swizzle names bytes within 16, which is two blocks. These are the two bytes of each lane's block's first word.
    let first_word = repeated(simd, [0x0100, 0x0100, 0x0100, 0x0100, 0x0908, 0x0908, 0x0908, 0x0908]);
    // Multiplying by these brings each lane's index for the even row to the top of its word.
    let lift = repeated(simd, [1 << 14, 1 << 12, 1 << 10, 1 << 8, 1 << 14, 1 << 12, 1 << 10, 1 << 8]);
    for row in 0..SIDE {
        let word = blocks.swizzle_dyn_within_blocks((first_word + 0x0202 * (2 + row as u16 / 2)).to_bytes());
        let indices = (word * (lift >> (8 * (row as u32 % 2)))) >> 14;
        let cells = levels.swizzle_dyn_within_blocks((indices * 0x0202 + first_word).to_bytes());
        cells.store_slice(&mut batch[row_start(slot, row)..][..S::u16s::LEN]);
    }
}

#[inline(always)]
fn repeated<S: Simd>(simd: S, words: [u16; 8]) -> S::u16s {
    S::u16s::block_splat(words.simd_into(simd))
}
