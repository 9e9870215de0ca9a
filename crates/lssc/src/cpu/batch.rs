//! The codec's arithmetic on a batch of blocks, one in each vector lane.
//!
//! The vectors handle finite values. A block with a NaN or an infinity is done again by the reference.
#![forbid(unsafe_code)]

use std::array;

use purlin_core::internal::fearless_simd::prelude::*;
use purlin_core::internal::vector::{MAX_LANES, prefetch, widen_f16};

use super::lanes::{Unit, inner_levels, narrow, widen};
use super::refit::{Blocks, refit};
use crate::format::Format;
use crate::problem::{Quality, Rounding, SIDE};
use crate::reference::{self, Block};

/// Enough that a vector is not loaded right after the narrower stores that filled it, which stalls.
pub(super) const BATCH_BLOCKS: usize = 128;
pub(super) const BATCH_CELLS: usize = BATCH_BLOCKS * SIDE * SIDE;
const LINE_BYTES: usize = 64;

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

/// The values that a later batch needs. Fetching a few with each vector keeps the memory busy all the time.
#[derive(Clone, Copy)]
pub(super) struct Ahead {
    values: *const u8,
    block_bytes: usize,
}

impl Ahead {
    pub(super) fn new<T>(values: *const T) -> Self {
        Self { values: values.cast(), block_bytes: SIDE * SIDE * size_of::<T>() }
    }

    /// Fetches the values and the packed words that correspond to these blocks of the batch.
    #[inline(always)]
    fn fetch(self, blocks: &[Block], first: usize, count: usize) {
        for line in 0..count * self.block_bytes / LINE_BYTES {
            prefetch(self.values.wrapping_add(first * self.block_bytes + line * LINE_BYTES));
        }
        for block in (first..first + count).step_by(LINE_BYTES / size_of::<Block>()) {
            prefetch(blocks.as_ptr().wrapping_add(2 * BATCH_BLOCKS + block));
        }
    }
}

/// Encodes the first blocks of `batch` into `blocks`, and returns how many of them held a NaN or an infinity.
#[inline(always)]
pub(super) fn encode<S: Simd>(
    simd: S,
    (format, quality): (Format, Quality),
    batch: &[u16],
    index_masks: &[i32; BATCH_BLOCKS],
    blocks: &mut [Block],
    ahead: Ahead,
) -> u64 {
    let (mut non_finite_blocks, mut ragged) = (0, [Block::default(); MAX_LANES]);
    for first in (0..blocks.len()).step_by(S::i32s::LEN) {
        ahead.fetch(blocks, first, S::i32s::LEN);
        let rows = [
            load_row(simd, format, &batch[row_start(first, 0)..]),
            load_row(simd, format, &batch[row_start(first, 1)..]),
            load_row(simd, format, &batch[row_start(first, 2)..]),
            load_row(simd, format, &batch[row_start(first, 3)..]),
        ];
        let mut cells = [rows[0][0]; SIDE * SIDE];
        cells.copy_from_slice(rows.as_flattened());
        let (lo, hi) = extremes::<S>(&rows);
        let non_finite = non_finite_rows::<S>(format, &rows);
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
            // The copy lets the default quality keep its cells in registers.
            coded = refit(&{ cells }, inside, unit, coded);
        }
        // Cells outside the plane take the index of cell 0.
        let indices = coded.indices & inside | ((coded.indices & 3) * 0x5555_5555) & !inside;
        let rest = &mut blocks[first..];
        if rest.len() >= S::i32s::LEN {
            store::<S>(coded.endpoints, indices, rest.as_flattened_mut());
        } else {
            store::<S>(coded.endpoints, indices, ragged.as_flattened_mut());
            rest.copy_from_slice(&ragged[..rest.len()]);
        }

        let in_use = u64::MAX >> 64usize.saturating_sub(blocks.len() - first);
        let mut non_finite = non_finite & in_use;
        while non_finite != 0 {
            let slot = first + non_finite.trailing_zeros() as usize;
            let source = |k: usize| if index_masks[slot] >> (2 * k) & 1 == 1 { k } else { 0 };
            let cells = array::from_fn(|k| batch[row_start(slot, source(k) / SIDE) + source(k) % SIDE]);
            blocks[slot] = reference::encode_block(format, &cells);
            non_finite_blocks += 1;
            non_finite &= non_finite - 1;
        }
    }
    non_finite_blocks
}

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
    for (k, &cell) in (0..).zip(cells) {
        indices |= ((cell - base) * scale).to_int::<S::i32s>() << (2 * k);
    }
    // Any other span is far above the rounding error of `base`, so its cells lie between 0 and 3.6 unclamped.
    let flat_index = ((lo - base) * scale).max(0.0).min(3.0).to_int::<S::i32s>();
    span.simd_eq(0.0).select(flat_index * 0x5555_5555, indices)
}

/// The least and the greatest cell. Of equal ones, which may be zeros of either sign, the earliest counts.
#[inline(always)]
fn extremes<S: Simd>(rows: &[[S::f32s; SIDE]; SIDE]) -> (S::f32s, S::f32s) {
    #[inline(always)]
    fn join<S: Simd>(early: (S::f32s, S::f32s), late: (S::f32s, S::f32s)) -> (S::f32s, S::f32s) {
        // x86's `min` and `max` return their second operand if neither wins, as these comparisons would.
        if cfg!(target_arch = "x86_64") && S::f32s::LEN > 4 {
            return (late.0.min(early.0), late.1.max(early.1));
        }
        (late.0.simd_lt(early.0).select(late.0, early.0), late.1.simd_gt(early.1).select(late.1, early.1))
    }
    #[inline(always)]
    fn of_row<S: Simd>([a, b, c, d]: [S::f32s; SIDE]) -> (S::f32s, S::f32s) {
        join::<S>(join::<S>((a, a), (b, b)), join::<S>((c, c), (d, d)))
    }
    join::<S>(
        join::<S>(of_row::<S>(rows[0]), of_row::<S>(rows[1])),
        join::<S>(of_row::<S>(rows[2]), of_row::<S>(rows[3])),
    )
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

/// A bit for each lane with a cell that is not finite.
#[inline(always)]
fn non_finite_rows<S: Simd>(format: Format, rows: &[[S::f32s; SIDE]; SIDE]) -> u64 {
    // Sums of f16 values cannot overflow. Those of bf16 values can, so they are multiplied by zero first.
    let mut sums = rows[0];
    for (sum, row) in sums.iter_mut().zip(rows) {
        let [a, b, c, d] = *row;
        *sum = if format == Format::F16 {
            (a + b) + (c + d)
        } else {
            a.mul_add(0.0, b.mul_add(0.0, c.mul_add(0.0, d * 0.0)))
        };
    }
    (!((sums[0] + sums[1]) + (sums[2] + sums[3])).is_finite()).to_bitmask()
}

#[inline(always)]
fn non_finite_lanes<S: Simd>(format: Format, lo: S::f32s, hi: S::f32s) -> u64 {
    lo.abs().max(hi.abs()).simd_gt(format.largest()).to_bitmask()
}

/// Four words for each 32-bit lane, which are a row of cells or a packed block.
#[inline(always)]
fn load<S: Simd>(simd: S, words: &[u16]) -> (S::u16s, S::u16s) {
    let (front, back) = words[..4 * S::i32s::LEN].split_at(S::u16s::LEN);
    (S::u16s::from_slice(simd, front), S::u16s::from_slice(simd, back))
}

/// The four cells of one row of each lane's block.
#[inline(always)]
fn load_row<S: Simd>(simd: S, format: Format, words: &[u16]) -> [S::f32s; SIDE] {
    let (front, back) = load(simd, words);
    if format == Format::BF16 {
        let (left, right) = front.bitcast::<S::i32s>().deinterleave(back.bitcast::<S::i32s>());
        return [
            (left << 16).bitcast(),
            (left & !0xffff).bitcast(),
            (right << 16).bitcast(),
            (right & !0xffff).bitcast(),
        ];
    }
    let (even, odd) = front.deinterleave(back);
    let (left, right) = even.deinterleave(odd);
    let ((a, b), (c, d)) = (left.as_slice().split_at(S::f32s::LEN), right.as_slice().split_at(S::f32s::LEN));
    [widen_f16(simd, a), widen_f16(simd, b), widen_f16(simd, c), widen_f16(simd, d)]
}

/// Stores each lane's packed block.
#[inline(always)]
fn store<S: Simd>(first: S::i32s, last: S::i32s, words: &mut [u16]) {
    let (front, back) = first.interleave(last);
    front.bitcast::<S::u16s>().store_slice(&mut words[..S::u16s::LEN]);
    back.bitcast::<S::u16s>().store_slice(&mut words[S::u16s::LEN..][..S::u16s::LEN]);
}
