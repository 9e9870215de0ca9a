//! The codec's arithmetic on many blocks at once, one in each vector lane.
//!
//! The vectors handle finite values. A block with a NaN or an infinity is done again by the reference.
#![forbid(unsafe_code)]

use std::array;

use purlin_core::f16;
use purlin_core::internal::fearless_simd::prelude::*;
use purlin_core::internal::fearless_simd::{f32x16, i32x16};

use super::Rows;
use crate::problem::{Rounding, SIDE};
use crate::reference::{self, Block};

const LANES: usize = 16;
/// Enough that a vector is not loaded right after the narrower stores that filled it, which stalls.
pub(super) const BATCH_BLOCKS: usize = 4 * LANES;

/// Four 16-bit words for each lane: a row of cells, or a packed block.
type Quads = [[u16; 4]; LANES];

/// The least normal f16.
const LEAST_NORMAL: f32 = 1.0 / (1 << 14) as f32;
/// What [`widen`] makes of an infinity, and less than what it makes of a NaN.
const PAST_FINITE: f32 = 65536.0;
/// The exponent bias of f32 less that of f16.
const EXTRA_BIAS: i32 = 127 - 15;
/// How many more fraction bits f32 has.
const EXTRA_BITS: u32 = 23 - 10;

/// The cells of up to [`BATCH_BLOCKS`] blocks.
pub(super) struct Batch {
    rows: [[Quads; BATCH_BLOCKS / LANES]; SIDE],
    /// For encoding: how many rows and columns of each block are inside the plane.
    pub(super) extents: [[u8; 2]; BATCH_BLOCKS],
}

impl Batch {
    pub(super) fn new() -> Self {
        Self { rows: Default::default(), extents: [[1; 2]; BATCH_BLOCKS] }
    }

    #[inline(always)]
    pub(super) fn rows(&self, slot: usize) -> Rows {
        let row = |r: usize| self.rows[r].as_flattened()[slot];
        [row(0), row(1), row(2), row(3)]
    }

    #[inline(always)]
    pub(super) fn set_rows(&mut self, slot: usize, rows: Rows) {
        for (all, row) in self.rows.iter_mut().zip(rows) {
            all.as_flattened_mut()[slot] = row;
        }
    }

    /// Encodes the first blocks into `blocks`, and returns how many of them held a NaN or an infinity.
    #[inline(always)]
    pub(super) fn encode<S: Simd>(&self, simd: S, blocks: &mut [Block]) -> u64 {
        let mut non_finite_blocks = 0;
        for (group, blocks) in blocks.chunks_mut(LANES).enumerate() {
            let mut cells = [f32x16::splat(simd, 0.0); SIDE * SIDE];
            for (cells, row) in cells.as_chunks_mut().0.iter_mut().zip(&self.rows) {
                let (left, right) = load(simd, &row[group]);
                *cells = [widen(left), widen(left >> 16), widen(right), widen(right >> 16)];
            }
            let (mut lo, mut hi) = (cells[0], cells[0]);
            for &cell in &cells[1..] {
                (lo, hi) = (cell.simd_lt(lo).select(cell, lo), cell.simd_gt(hi).select(cell, hi));
            }
            let endpoints = narrow(lo, Rounding::TowardZero) | narrow(hi, Rounding::TowardZero) << 16;
            let (encoded, non_finite) = (store(endpoints, choose_indices(&cells, lo, hi)), non_finite_lanes(lo, hi));
            for (lane, block) in blocks.iter_mut().enumerate() {
                let slot = group * LANES + lane;
                *block = encoded[lane];
                if non_finite >> lane & 1 != 0 {
                    *block = reference::encode_block(&bytemuck::cast(self.rows(slot)));
                    non_finite_blocks += 1;
                }
                if self.extents[slot] != [SIDE as u8; 2] {
                    pad_indices(block, self.extents[slot]);
                }
            }
        }
        non_finite_blocks
    }

    /// Decodes `blocks` into the first slots.
    #[inline(always)]
    pub(super) fn decode<S: Simd>(&mut self, simd: S, blocks: &[Block], rounding: Rounding) {
        for (group, blocks) in blocks.chunks(LANES).enumerate() {
            let (endpoints, mut indices) = match blocks.try_into() {
                Ok(whole) => load(simd, whole),
                Err(_) => load(simd, &array::from_fn(|lane| blocks.get(lane).copied().unwrap_or_default())),
            };
            let (lo, hi) = (widen(endpoints), widen(endpoints >> 16));
            // Doubling is exact, so it may follow the division.
            let (lo_third, hi_third) = (lo / 3.0, hi / 3.0);
            let levels = [
                endpoints & 0xffff,
                narrow(hi_third + lo_third * 2.0, rounding),
                narrow(hi_third * 2.0 + lo_third, rounding),
                endpoints >> 16 & 0xffff,
            ];
            for row in &mut self.rows {
                let left = level(&levels, indices) | level(&levels, indices >> 2) << 16;
                let right = level(&levels, indices >> 4) | level(&levels, indices >> 6) << 16;
                row[group] = store(left, right);
                indices >>= 8;
            }
            let mut non_finite = non_finite_lanes(lo, hi);
            while non_finite != 0 {
                let lane = non_finite.trailing_zeros() as usize;
                let cells: [f16; SIDE * SIDE] = reference::decode_block(blocks[lane], rounding);
                self.set_rows(group * LANES + lane, bytemuck::cast(cells));
                non_finite &= non_finite - 1;
            }
        }
    }
}

#[inline(always)]
fn choose_indices<S: Simd>(cells: &[f32x16<S>], lo: f32x16<S>, hi: f32x16<S>) -> i32x16<S> {
    let (simd, base, span) = (lo.simd, lo * 7.0 / 6.0 - hi / 6.0, hi - lo);
    let scale = span.simd_gt(1e-6).select(f32x16::splat(simd, 3.0) / span, f32x16::splat(simd, 3e6));
    let mut indices = i32x16::splat(simd, 0);
    for &cell in cells.iter().rev() {
        indices = indices << 2 | ((cell - base) * scale).max(0.0).min(3.0).to_int::<i32x16<S>>();
    }
    indices
}

/// Gives the cells outside the plane the index of cell 0.
#[inline(always)]
fn pad_indices(block: &mut Block, [rows, columns]: [u8; 2]) {
    let inside = (0x0101_0101u32 >> (32 - 8 * rows)) * (0xff >> (8 - 2 * columns));
    let padding = (block[2] & 3) * 0x5555;
    for (word, inside) in block[2..].iter_mut().zip([inside as u16, (inside >> 16) as u16]) {
        *word = *word & inside | padding & !inside;
    }
}

/// The level that the lowest two bits of `indices` name.
#[inline(always)]
fn level<S: Simd>(levels: &[i32x16<S>; 4], indices: i32x16<S>) -> i32x16<S> {
    let even = (indices & 1).simd_eq(0);
    (indices & 2).simd_eq(0).select(even.select(levels[0], levels[1]), even.select(levels[2], levels[3]))
}

#[inline(always)]
fn non_finite_lanes<S: Simd>(lo: f32x16<S>, hi: f32x16<S>) -> u64 {
    lo.abs().max(hi.abs()).simd_ge(PAST_FINITE).to_bitmask()
}

/// The first two and the last two words of each lane.
#[inline(always)]
fn load<S: Simd>(simd: S, quads: &Quads) -> (i32x16<S>, i32x16<S>) {
    let [front, back]: [[i32; LANES]; 2] = bytemuck::cast(*quads);
    i32x16::simd_from(simd, front).deinterleave(i32x16::simd_from(simd, back))
}

/// The inverse of [`load`].
#[inline(always)]
fn store<S: Simd>(first: i32x16<S>, last: i32x16<S>) -> Quads {
    let (front, back) = first.interleave(last);
    bytemuck::cast::<[[i32; LANES]; 2], _>([front.into(), back.into()])
}

/// The value of the f16 in each lane's low half. No step makes a subnormal f32, on which some processors crawl.
#[inline(always)]
fn widen<S: Simd>(bits: i32x16<S>) -> f32x16<S> {
    let as_normal: f32x16<S> = (((bits & 0x7fff) << EXTRA_BITS) + (EXTRA_BIAS << 23)).bitcast();
    // The second is a subnormal's true magnitude, and the lesser of the two only for those.
    let magnitude = as_normal.min(as_normal + as_normal - LEAST_NORMAL);
    (magnitude.bitcast::<i32x16<S>>() | (bits & 0x8000) << 16).bitcast()
}

/// The f16 bits of values within f16's range.
#[inline(always)]
fn narrow<S: Simd>(value: f32x16<S>, rounding: Rounding) -> i32x16<S> {
    let magnitude = value.abs();
    let mut bits: i32x16<S> = magnitude.bitcast();
    let mut subnormal_steps = magnitude.min(LEAST_NORMAL) * (1024.0 / LEAST_NORMAL);
    if rounding == Rounding::Nearest {
        bits += (bits >> EXTRA_BITS & 1) + ((1 << (EXTRA_BITS - 1)) - 1);
        subnormal_steps = subnormal_steps.round_ties_even();
    }
    let normal = (bits >> EXTRA_BITS) - (EXTRA_BIAS << 10);
    let sign = value.bitcast::<i32x16<S>>() >> 16 & 0x8000;
    magnitude.simd_lt(LEAST_NORMAL).select(subnormal_steps.to_int::<i32x16<S>>(), normal) | sign
}
