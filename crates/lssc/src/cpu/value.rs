//! The three types of values, and their conversion to and from a batch's 16-bit cells.
#![forbid(unsafe_code)]

use purlin_core::internal::fearless_simd::{Level, dispatch, prelude::*};
use purlin_core::{Element, bf16, f16};

use super::lanes::{narrow_words, widen_words};
use crate::format::{Format, NARROW_NAN, WIDE_NAN};
use crate::problem::Rounding;

pub(super) trait Value: Element {
    /// Cells that are above zero just where `values` are, and their format.
    fn to_sign_cells<'a>(
        _level: Level,
        format: Format,
        values: &'a [Self],
        _room: &'a mut [u16],
    ) -> (Format, &'a [u16]) {
        (format, bytemuck::cast_slice(values))
    }

    /// The cells of `values`, which are put in `room` if they need converting.
    fn to_cells<'a>(_level: Level, _format: Format, values: &'a [Self], _room: &'a mut [u16]) -> &'a [u16] {
        bytemuck::cast_slice(values)
    }

    /// The values of `cells`, which are put in `room` if they need converting.
    fn from_cells<'a>(_level: Level, _format: Format, cells: &'a [u16], _room: &'a mut [Self]) -> &'a [Self] {
        bytemuck::cast_slice(cells)
    }
}

impl Value for f16 {}
impl Value for bf16 {}

impl Value for f32 {
    fn to_sign_cells<'a>(level: Level, _: Format, values: &'a [f32], room: &'a mut [u16]) -> (Format, &'a [u16]) {
        dispatch!(level, simd => truncate(simd, values, 1, room));
        (Format::BF16, room)
    }

    fn to_cells<'a>(level: Level, format: Format, values: &'a [f32], room: &'a mut [u16]) -> &'a [u16] {
        match format {
            Format::F16 => dispatch!(level, simd => narrow_all(simd, values, room)),
            // This may turn a NaN into an infinity, which gives the same block at full range.
            Format::BF16 => dispatch!(level, simd => truncate(simd, values, 0, room)),
        }
        room
    }

    fn from_cells<'a>(level: Level, format: Format, cells: &'a [u16], room: &'a mut [f32]) -> &'a [f32] {
        match format {
            Format::F16 => dispatch!(level, simd => widen_all(simd, cells, room)),
            Format::BF16 => dispatch!(level, simd => extend(simd, cells, room)),
        }
        room
    }
}

#[inline(always)]
fn narrow_all<S: Simd>(simd: S, values: &[f32], cells: &mut [u16]) {
    for (values, cells) in values.chunks_exact(S::u16s::LEN).zip(cells.chunks_exact_mut(S::u16s::LEN)) {
        let mut words = S::u16s::splat(simd, 0);
        for half in [0, S::f32s::LEN] {
            let values = S::f32s::from_slice(simd, &values[half..][..S::f32s::LEN]);
            narrow_words::<S>(Format::F16, values, Rounding::Nearest, &mut words.as_mut_slice()[half..]);
        }
        let is_nan = (words & 0x7fff).simd_gt(Format::F16.infinity());
        is_nan.select(S::u16s::splat(simd, NARROW_NAN), words).store_slice(cells);
    }
}

#[inline(always)]
fn widen_all<S: Simd>(simd: S, cells: &[u16], values: &mut [f32]) {
    for (cells, values) in cells.chunks_exact(S::f32s::LEN).zip(values.chunks_exact_mut(S::f32s::LEN)) {
        let wide = widen_words(simd, Format::F16, cells);
        wide.is_nan().select(S::f32s::splat(simd, WIDE_NAN), wide).store_slice(values);
    }
}

/// Narrows to bf16, toward zero. With a `sticky_bit` of 1 any low bit sets the last one, so that no value becomes zero
/// and no NaN infinite.
#[inline(always)]
fn truncate<S: Simd>(simd: S, values: &[f32], sticky_bit: u16, cells: &mut [u16]) {
    let halves: &[u16] = bytemuck::cast_slice(values);
    for (halves, cells) in halves.chunks_exact(2 * S::u16s::LEN).zip(cells.chunks_exact_mut(S::u16s::LEN)) {
        let (front, back) = halves.split_at(S::u16s::LEN);
        let (front, back) = (S::u16s::from_slice(simd, front), S::u16s::from_slice(simd, back));
        (front.unzip_high(back) | front.unzip_low(back).min(S::u16s::splat(simd, sticky_bit))).store_slice(cells);
    }
}

/// Widens bf16, and keeps a NaN's bits.
#[inline(always)]
fn extend<S: Simd>(simd: S, cells: &[u16], values: &mut [f32]) {
    for (cells, values) in cells.chunks_exact(S::f32s::LEN).zip(values.chunks_exact_mut(S::f32s::LEN)) {
        widen_words(simd, Format::BF16, cells).store_slice(values);
    }
}
