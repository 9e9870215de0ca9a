//! Encodes a batch in vectors. A block with a NaN or an infinity is done again by the reference.
#![forbid(unsafe_code)]

use std::array;

use purlin_core::internal::fearless_simd::prelude::*;
use purlin_core::internal::vector::{MAX_LANES, widen_f16};

use super::batch::{Ahead, BATCH_BLOCKS, BATCH_CELLS, load, row_start};
use super::lanes::{Unit, narrow};
use super::refit::{Blocks, refit};
use crate::format::Format;
use crate::problem::{Quality, Rounding, SIDE};
use crate::reference::{self, Block};

const CELLS: usize = SIDE * SIDE;

/// A task's working memory, with what the first pass over a batch leaves for the second.
///
/// In a single pass, the long chain from the cells through the endpoints to the indices would leave most units idle.
#[repr(C, align(64))]
pub(super) struct Encoder {
    /// In units: for each vector of blocks, a vector for each cell.
    cells: [f32; BATCH_CELLS],
    lo: [f32; BATCH_BLOCKS],
    hi: [f32; BATCH_BLOCKS],
    /// An index is `(cell - base) * scale`, rounded down.
    base: [f32; BATCH_BLOCKS],
    scale: [f32; BATCH_BLOCKS],
    /// The index bits of each block's cells inside the plane.
    pub(super) inside: [i32; BATCH_BLOCKS],
}

impl Encoder {
    pub(super) fn new() -> Self {
        let [lo, hi, base, scale] = [[0.0; BATCH_BLOCKS]; 4];
        Self { cells: [0.0; BATCH_CELLS], lo, hi, base, scale, inside: [0; BATCH_BLOCKS] }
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
            let (coded, rest) = (self.code(simd, format, quality, vector * lanes), &mut blocks[vector * lanes..]);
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
        let rows = [
            load_row(simd, format, &batch[row_start(first, 0)..]),
            load_row(simd, format, &batch[row_start(first, 1)..]),
            load_row(simd, format, &batch[row_start(first, 2)..]),
            load_row(simd, format, &batch[row_start(first, 3)..]),
        ];
        let (lo, hi) = extremes::<S>(&rows);
        lo.store_slice(&mut self.lo[first..][..lanes]);
        hi.store_slice(&mut self.hi[first..][..lanes]);
        let (unit, slots) = (Unit::<S>::of(format, lo, hi), &mut self.cells[first * CELLS..][..CELLS * lanes]);
        for (k, &cell) in rows.as_flattened().iter().enumerate() {
            unit.scale(cell).store_slice(&mut slots[k * lanes..][..lanes]);
        }
        let (lo, hi, (tiny_span, capped_scale)) = (unit.scale(lo), unit.scale(hi), format.tiny_span());
        let scale = (hi - lo)
            .simd_gt(tiny_span)
            .select(S::f32s::splat(simd, 3.0) / (hi - lo), S::f32s::splat(simd, capped_scale));
        (lo * 7.0 / 6.0 - hi / 6.0).store_slice(&mut self.base[first..][..lanes]);
        scale.store_slice(&mut self.scale[first..][..lanes]);
        non_finite_lanes::<S>(format, &rows)
    }

    /// The second pass, for a vector of blocks.
    #[inline(always)]
    fn code<S: Simd>(&self, simd: S, format: Format, quality: Quality, first: usize) -> Blocks<S> {
        let (lanes, slots) = (S::f32s::LEN, &self.cells[first * CELLS..][..CELLS * S::f32s::LEN]);
        let (lo, hi) = (vector_at(simd, &self.lo, first), vector_at(simd, &self.hi, first));
        let (base, scale) = (vector_at(simd, &self.base, first), vector_at(simd, &self.scale, first));
        let (unit, mut indices) = (Unit::<S>::of(format, lo, hi), S::i32s::splat(simd, 0));
        for k in 0..CELLS {
            indices |= ((vector_at(simd, slots, k * lanes) - base) * scale).to_int::<S::i32s>() << (2 * k as u32);
        }
        // Any other span is far above the rounding error of `base`, so its cells lie between 0 and 3.6 unclamped.
        let flat_index = ((unit.scale(lo) - base) * scale).max(0.0).min(3.0).to_int::<S::i32s>();
        let mut coded = Blocks::<S> {
            endpoints: narrow::<S>(format, lo, Rounding::TowardZero)
                | narrow::<S>(format, hi, Rounding::TowardZero) << 16,
            indices: lo.simd_eq(hi).select(flat_index * 0x5555_5555, indices),
        };
        let inside = S::i32s::from_slice(simd, &self.inside[first..][..lanes]);
        if quality == Quality::Refit {
            let mut cells = [lo; CELLS];
            for (k, cell) in cells.iter_mut().enumerate() {
                *cell = vector_at(simd, slots, k * lanes);
            }
            coded = refit(&cells, inside, unit, coded);
        }
        // Cells outside the plane take the index of cell 0.
        Blocks { indices: coded.indices & inside | ((coded.indices & 3) * 0x5555_5555) & !inside, ..coded }
    }
}

#[inline(always)]
fn vector_at<S: Simd>(simd: S, values: &[f32], first: usize) -> S::f32s {
    S::f32s::from_slice(simd, &values[first..][..S::f32s::LEN])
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

/// A bit for each lane with a cell that is not finite.
#[inline(always)]
fn non_finite_lanes<S: Simd>(format: Format, rows: &[[S::f32s; SIDE]; SIDE]) -> u64 {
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

/// Stores each lane's packed block.
#[inline(always)]
fn store<S: Simd>(blocks: Blocks<S>, words: &mut [u16]) {
    let (front, back) = blocks.endpoints.interleave(blocks.indices);
    front.bitcast::<S::u16s>().store_slice(&mut words[..S::u16s::LEN]);
    back.bitcast::<S::u16s>().store_slice(&mut words[S::u16s::LEN..][..S::u16s::LEN]);
}
