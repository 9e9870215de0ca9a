//! Encodes a batch in vectors. A block with a NaN or an infinity is done again by the reference.
#![forbid(unsafe_code)]

use std::array;

use purlin_core::internal::fearless_simd::prelude::*;
use purlin_core::internal::vector::MAX_LANES;

use super::batch::{Ahead, BATCH_BLOCKS, BATCH_CELLS, fetch_packed, load, row_start};
use super::lanes::{Unit, widen, widen_words};
use super::refit::{Blocks, refit};
use crate::format::Format;
use crate::problem::{Quality, SIDE};
use crate::reference::{self, Block};

const SIGN: u16 = 0x8000;
const CELLS: usize = SIDE * SIDE;

/// A task's working memory, with what each pass over a batch leaves for the next.
///
/// In a single pass, the long chain from the cells through the endpoints to the indices would leave most units idle.
#[repr(C, align(64))]
pub(super) struct Encoder {
    /// Each cell of all blocks.
    cells: [[u16; BATCH_BLOCKS]; CELLS],
    /// All `lo`, and all `hi`.
    ends: [[u16; BATCH_BLOCKS]; 2],
    /// The same in pairs.
    endpoints: [i32; BATCH_BLOCKS],
    /// An index is `(cell - base) * scale`, rounded down.
    base: [f32; BATCH_BLOCKS],
    scale: [f32; BATCH_BLOCKS],
    /// The index bits of each block's cells inside the plane.
    pub(super) inside: [i32; BATCH_BLOCKS],
}

impl Encoder {
    pub(super) fn new() -> Self {
        let (halves, words, floats) = ([0; BATCH_BLOCKS], [0; BATCH_BLOCKS], [0.0; BATCH_BLOCKS]);
        Self { cells: [halves; CELLS], ends: [halves; 2], endpoints: words, base: floats, scale: floats, inside: words }
    }

    /// Encodes the first blocks of `batch` into `blocks`, and returns how many of them held a NaN or an infinity.
    #[inline(always)]
    pub(super) fn encode<S: Simd>(
        &mut self,
        simd: S,
        (format, quality): (Format, Quality),
        batch: &[u16],
        blocks: &mut [Block],
        mut ahead: Ahead,
    ) -> u64 {
        let (lanes, batch, count) = (S::i32s::LEN, &batch[..BATCH_CELLS], blocks.len().min(BATCH_BLOCKS));
        let mut has_non_finite = false;
        for first in (0..count.div_ceil(2 * lanes)).map(|vector| vector * 2 * lanes) {
            ahead.fetch(lanes);
            has_non_finite |= self.find_ends(simd, format, batch, first);
        }
        for first in (0..count.div_ceil(lanes)).map(|vector| vector * lanes) {
            fetch_packed(blocks, first, lanes);
            self.measure(simd, format, first);
        }
        for first in (0..count.div_ceil(lanes)).map(|vector| vector * lanes) {
            ahead.fetch(lanes / 2);
            let (coded, rest) = (self.code(simd, (format, quality), first), &mut blocks[first..]);
            if rest.len() >= lanes {
                store(coded, rest.as_flattened_mut());
            } else {
                let mut ragged = [Block::default(); MAX_LANES];
                store(coded, ragged.as_flattened_mut());
                rest.copy_from_slice(&ragged[..rest.len()]);
            }
        }
        if has_non_finite { self.redo_non_finite(format, &mut blocks[..count]) } else { 0 }
    }

    #[cold]
    fn redo_non_finite(&self, format: Format, blocks: &mut [Block]) -> u64 {
        let mut count = 0;
        for (slot, block) in blocks.iter_mut().enumerate() {
            if self.ends.iter().any(|ends| ends[slot] & !SIGN >= format.infinity()) {
                let source = |k: usize| if self.inside[slot] >> (2 * k) & 1 == 1 { k } else { 0 };
                *block = reference::encode_block(format, &array::from_fn(|k| self.cells[source(k)][slot]));
                count += 1;
            }
        }
        count
    }

    /// The first pass, with a block in each 16-bit lane. It returns whether any is not finite.
    ///
    /// If a block has a NaN, one of its ends is a NaN.
    #[inline(always)]
    fn find_ends<S: Simd>(&mut self, simd: S, format: Format, batch: &[u16], first: usize) -> bool {
        let (lanes, zero) = (S::u16s::LEN, S::u16s::splat(simd, 0));
        // As integers, the bits of positive values are in order, and those of negative values in reverse order.
        let (mut most_positive, mut most_negative, mut nearest_zero) = (S::i16s::splat(simd, i16::MIN), zero, !zero);
        for row in 0..SIDE {
            for (column, cells) in columns(simd, &batch[row_start(first, row)..]).into_iter().enumerate() {
                cells.store_slice(&mut self.cells[row * SIDE + column][first..][..lanes]);
                most_positive = most_positive.max(cells.bitcast::<S::i16s>());
                (most_negative, nearest_zero) = (most_negative.max(cells), nearest_zero.min(cells));
            }
        }
        let (has_negative, most_positive) = (most_negative.simd_ge(SIGN), most_positive.bitcast::<S::u16s>());
        let mut lo = has_negative.select(most_negative, nearest_zero);
        let mut hi = most_positive.simd_lt(SIGN).select(most_positive, nearest_zero);
        // An endpoint may be a zero of either sign, of which the earliest counts.
        if (lo.simd_eq(SIGN) | hi.simd_eq(0) & has_negative).any_true() {
            let mut earliest = zero;
            for cells in self.cells.iter().rev() {
                let cells = S::u16s::from_slice(simd, &cells[first..][..lanes]);
                earliest = (cells & !SIGN).simd_eq(0).select(cells, earliest);
            }
            (lo, hi) = ((lo & !SIGN).simd_eq(0).select(earliest, lo), (hi & !SIGN).simd_eq(0).select(earliest, hi));
        }
        lo.store_slice(&mut self.ends[0][first..][..lanes]);
        hi.store_slice(&mut self.ends[1][first..][..lanes]);
        let (front, back) = lo.interleave(hi);
        front.bitcast::<S::i32s>().store_slice(&mut self.endpoints[first..][..lanes / 2]);
        back.bitcast::<S::i32s>().store_slice(&mut self.endpoints[first + lanes / 2..][..lanes / 2]);
        (lo & !SIGN).max(hi & !SIGN).simd_ge(format.infinity()).any_true()
    }

    /// The second pass, for a vector of blocks.
    #[inline(always)]
    fn measure<S: Simd>(&mut self, simd: S, format: Format, first: usize) {
        let (lanes, [lo, hi]) = (S::f32s::LEN, &self.ends);
        let (lo, hi) = (widen_words(simd, format, &lo[first..]), widen_words(simd, format, &hi[first..]));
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
    }

    /// The third pass, for a vector of blocks.
    #[inline(always)]
    fn code<S: Simd>(&self, simd: S, (format, quality): (Format, Quality), first: usize) -> Blocks<S> {
        let lanes = S::f32s::LEN;
        let endpoints = S::i32s::from_slice(simd, &self.endpoints[first..][..lanes]);
        let base = S::f32s::from_slice(simd, &self.base[first..][..lanes]);
        let scale = S::f32s::from_slice(simd, &self.scale[first..][..lanes]);
        let unit = Unit::<S>::of(format, widen::<S>(format, endpoints), widen::<S>(format, endpoints >> 16));
        let mut indices = S::u32s::splat(simd, 0);
        for cell in 0..CELLS {
            let value = unit.scale(widen_words(simd, format, &self.cells[cell][first..]));
            let index: S::u32s = ((value - base) * scale).to_int::<S::i32s>().bitcast();
            // With AVX-512, both shifts and their union are one instruction.
            indices =
                if lanes == MAX_LANES { indices >> 2 | index << 30 } else { indices | index << (2 * cell as u32) };
        }
        let mut coded = Blocks::<S> { endpoints, indices: indices.bitcast() };
        let inside = S::i32s::from_slice(simd, &self.inside[first..][..lanes]);
        if quality == Quality::Refit {
            let mut cells = [base; CELLS];
            for (value, words) in cells.iter_mut().zip(&self.cells) {
                *value = unit.scale(widen_words(simd, format, &words[first..]));
            }
            coded = refit(&cells, inside, unit, coded);
        }
        // Cells outside the plane take the index of cell 0.
        Blocks { indices: coded.indices & inside | ((coded.indices & 3) * 0x5555_5555) & !inside, ..coded }
    }
}

/// The four cells of one row of each 16-bit lane's block.
#[inline(always)]
fn columns<S: Simd>(simd: S, words: &[u16]) -> [S::u16s; SIDE] {
    let (front, back) = (load(simd, words), load(simd, &words[2 * S::u16s::LEN..]));
    let front = front.0.bitcast::<S::u32s>().deinterleave(front.1.bitcast::<S::u32s>());
    let back = back.0.bitcast::<S::u32s>().deinterleave(back.1.bitcast::<S::u32s>());
    let (a, b) = front.0.bitcast::<S::u16s>().deinterleave(back.0.bitcast::<S::u16s>());
    let (c, d) = front.1.bitcast::<S::u16s>().deinterleave(back.1.bitcast::<S::u16s>());
    [a, b, c, d]
}

/// Stores each lane's packed block.
#[inline(always)]
fn store<S: Simd>(blocks: Blocks<S>, words: &mut [u16]) {
    let (front, back) = blocks.endpoints.interleave(blocks.indices);
    front.bitcast::<S::u16s>().store_slice(&mut words[..S::u16s::LEN]);
    back.bitcast::<S::u16s>().store_slice(&mut words[S::u16s::LEN..][..S::u16s::LEN]);
}
