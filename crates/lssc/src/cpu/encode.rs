//! Encodes a batch in vectors. A block with a NaN or an infinity is done again by the reference.
#![forbid(unsafe_code)]

use std::array;

use purlin_core::internal::fearless_simd::prelude::*;
use purlin_core::internal::vector::{MAX_LANES, widen_f16};

use super::batch::{Ahead, BATCH_BLOCKS, BATCH_CELLS, load, row_start};
use super::lanes::{Unit, widen};
use super::refit::{Blocks, refit};
use crate::format::Format;
use crate::problem::{Quality, SIDE};
use crate::reference::{self, Block};

const SIGN: i32 = 0x8000;

/// A task's working memory, with what the first pass over a batch leaves for the second.
///
/// In a single pass, the long chain from the cells through the endpoints to the indices would leave most units idle.
#[repr(C, align(64))]
pub(super) struct Encoder {
    endpoints: [i32; BATCH_BLOCKS],
    /// An index is `(cell - base) * scale`, rounded down.
    base: [f32; BATCH_BLOCKS],
    scale: [f32; BATCH_BLOCKS],
    /// The index bits of each block's cells inside the plane.
    pub(super) inside: [i32; BATCH_BLOCKS],
}

impl Encoder {
    pub(super) fn new() -> Self {
        let (words, floats) = ([0; BATCH_BLOCKS], [0.0; BATCH_BLOCKS]);
        Self { endpoints: words, base: floats, scale: floats, inside: words }
    }

    /// Encodes the first blocks of `batch` into `blocks`, and returns how many of them held a NaN or an infinity.
    #[inline(always)]
    pub(super) fn encode<S: Simd>(
        &mut self,
        simd: S,
        (format, quality): (Format, Quality),
        batch: &[u16],
        blocks: &mut [Block],
        ahead: Ahead,
    ) -> u64 {
        let (lanes, batch, count) = (S::i32s::LEN, &batch[..BATCH_CELLS], blocks.len().min(BATCH_BLOCKS));
        let (mut non_finite, mut ragged) = (0u128, [Block::default(); MAX_LANES]);
        for vector in 0..count.div_ceil(lanes) {
            ahead.fetch(blocks, vector * lanes / 2, lanes / 2);
            non_finite |= u128::from(self.measure(simd, format, batch, vector * lanes)) << (vector * lanes);
        }
        for vector in 0..count.div_ceil(lanes) {
            ahead.fetch(blocks, (count.next_multiple_of(lanes) + vector * lanes) / 2, lanes / 2);
            let (coded, rest) =
                (self.code(simd, (format, quality), batch, vector * lanes), &mut blocks[vector * lanes..]);
            if rest.len() >= lanes {
                store(coded, rest.as_flattened_mut());
            } else {
                store(coded, ragged.as_flattened_mut());
                rest.copy_from_slice(&ragged[..rest.len()]);
            }
        }
        non_finite &= u128::MAX >> (BATCH_BLOCKS - count);
        let non_finite_blocks = non_finite.count_ones().into();
        while non_finite != 0 {
            let slot = non_finite.trailing_zeros() as usize;
            let source = |k: usize| if self.inside[slot] >> (2 * k) & 1 == 1 { k } else { 0 };
            let cells = array::from_fn(|k| batch[row_start(slot, source(k) / SIDE) + source(k) % SIDE]);
            blocks[slot] = reference::encode_block(format, &cells);
            non_finite &= non_finite - 1;
        }
        non_finite_blocks
    }

    /// The first pass, for a vector of blocks. It returns a bit for each that is not finite.
    #[inline(always)]
    fn measure<S: Simd>(&mut self, simd: S, format: Format, batch: &[u16], first: usize) -> u64 {
        let lanes = S::f32s::LEN;
        let (lo, hi) = endpoints(simd, format, batch, first);
        (lo | hi << 16).store_slice(&mut self.endpoints[first..][..lanes]);
        let (lo, hi) = (widen::<S>(format, lo), widen::<S>(format, hi));
        let non_finite = lo.abs().max(hi.abs()).simd_gt(format.largest()).to_bitmask();
        let (unit, (tiny_span, capped_scale)) = (Unit::<S>::of(format, lo, hi), format.tiny_span());
        let (lo, hi) = (unit.scale(lo), unit.scale(hi));
        let (mut base, span) = (lo * 7.0 / 6.0 - hi / 6.0, hi - lo);
        let mut scale =
            span.simd_gt(tiny_span).select(S::f32s::splat(simd, 3.0) / span, S::f32s::splat(simd, capped_scale));
        // Only in a flat block is the rounding error of `base` as large as the span. Elsewhere, cells lie between 0 and
        // 3.6. A flat block gets a base and a scale that give its one index, so that no cell needs clamping.
        let is_flat = span.simd_eq(0.0) & !lo.simd_eq(0.0);
        if is_flat.any_true() {
            let index = ((lo - base) * scale).max(0.0).min(3.0).to_int::<S::i32s>().to_float::<S::f32s>();
            let reach = lo.abs().max(1.0);
            (base, scale) = (is_flat.select(lo - reach, base), is_flat.select((index + 0.5) / reach, scale));
        }
        base.store_slice(&mut self.base[first..][..lanes]);
        scale.store_slice(&mut self.scale[first..][..lanes]);
        non_finite
    }

    /// The second pass, for a vector of blocks.
    #[inline(always)]
    fn code<S: Simd>(&self, simd: S, (format, quality): (Format, Quality), batch: &[u16], first: usize) -> Blocks<S> {
        let lanes = S::f32s::LEN;
        let endpoints = S::i32s::from_slice(simd, &self.endpoints[first..][..lanes]);
        let base = S::f32s::from_slice(simd, &self.base[first..][..lanes]);
        let scale = S::f32s::from_slice(simd, &self.scale[first..][..lanes]);
        let unit = Unit::<S>::of(format, widen::<S>(format, endpoints), widen::<S>(format, endpoints >> 16));
        let mut coded = Blocks::<S> { endpoints, indices: S::i32s::splat(simd, 0) };
        for row in (0..SIDE).rev() {
            let mut indices = S::i32s::splat(simd, 0);
            for (shift, cell) in [0, 2, 4, 6].into_iter().zip(load_row(simd, format, &batch[row_start(first, row)..])) {
                indices |= ((unit.scale(cell) - base) * scale).to_int::<S::i32s>() << shift;
            }
            coded.indices = coded.indices << 8 | indices;
        }
        let inside = S::i32s::from_slice(simd, &self.inside[first..][..lanes]);
        if quality == Quality::Refit {
            let mut cells = [base; SIDE * SIDE];
            for (row, cells) in cells.as_chunks_mut().0.iter_mut().enumerate() {
                let [a, b, c, d] = load_row(simd, format, &batch[row_start(first, row)..]);
                *cells = [unit.scale(a), unit.scale(b), unit.scale(c), unit.scale(d)];
            }
            coded = refit(&cells, inside, unit, coded);
        }
        // Cells outside the plane take the index of cell 0.
        Blocks { indices: coded.indices & inside | ((coded.indices & 3) * 0x5555_5555) & !inside, ..coded }
    }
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

/// The bits of each lane's least and greatest cell. If a block has a NaN, one of them is a NaN.
#[inline(always)]
fn endpoints<S: Simd>(simd: S, format: Format, batch: &[u16], first: usize) -> (S::i32s, S::i32s) {
    /// Reduces each block's words with `$pick`, as `$Words`.
    macro_rules! reduce {
        ($pick:ident as $Words:ident) => {{
            let (front, back) = load(simd, &batch[row_start(first, 0)..]);
            let (mut front, mut back) = (front.bitcast::<S::$Words>(), back.bitcast::<S::$Words>());
            for row in 1..SIDE {
                let next = load(simd, &batch[row_start(first, row)..]);
                (front, back) = (front.$pick(next.0.bitcast::<S::$Words>()), back.$pick(next.1.bitcast::<S::$Words>()));
            }
            let (left, right) = front.bitcast::<S::u32s>().deinterleave(back.bitcast::<S::u32s>());
            let pairs = left.bitcast::<S::$Words>().$pick(right.bitcast::<S::$Words>());
            let lifted = (pairs.bitcast::<S::u32s>() << 16).bitcast::<S::$Words>();
            (pairs.$pick(lifted).bitcast::<S::u32s>() >> 16).bitcast::<S::i32s>()
        }};
    }
    // As integers, the bits of positive values are in order, and those of negative values in reverse order.
    let (most_positive, most_negative, nearest_zero) =
        (reduce!(max as i16s), reduce!(max as u16s), reduce!(min as u16s));
    let has_negative = most_negative.simd_ge(SIGN);
    let (lo, hi) = (
        has_negative.select(most_negative, nearest_zero),
        most_positive.simd_lt(SIGN).select(most_positive, nearest_zero),
    );
    if !(lo.simd_eq(SIGN) | hi.simd_eq(0) & has_negative).any_true() {
        return (lo, hi);
    }
    // An endpoint may be a zero of either sign, of which the earliest counts.
    let mut zero = S::f32s::splat(simd, 0.0);
    for row in (0..SIDE).rev() {
        for cell in load_row(simd, format, &batch[row_start(first, row)..]).into_iter().rev() {
            zero = cell.simd_eq(0.0).select(cell, zero);
        }
    }
    let zero = zero.bitcast::<S::i32s>() >> 16 & SIGN;
    ((lo & !SIGN).simd_eq(0).select(zero, lo), (hi & !SIGN).simd_eq(0).select(zero, hi))
}

/// Stores each lane's packed block.
#[inline(always)]
fn store<S: Simd>(blocks: Blocks<S>, words: &mut [u16]) {
    let (front, back) = blocks.endpoints.interleave(blocks.indices);
    front.bitcast::<S::u16s>().store_slice(&mut words[..S::u16s::LEN]);
    back.bitcast::<S::u16s>().store_slice(&mut words[S::u16s::LEN..][..S::u16s::LEN]);
}
