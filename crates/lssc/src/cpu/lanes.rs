//! The format's conversions and levels, in vectors. Those on 32-bit lanes hold for finite values only.
#![forbid(unsafe_code)]

use bytemuck::{cast_slice, cast_slice_mut};
use purlin_core::internal::fearless_simd::prelude::*;
use purlin_core::internal::vector::{load, store, store_toward_zero};
use purlin_core::{bf16, f16};

use crate::format::Format;
use crate::problem::Rounding;

/// The exponent bias of f32 less that of f16.
const EXTRA_BIAS: i32 = 127 - 15;
/// How many more fraction bits f32 has than f16.
const EXTRA_BITS: u32 = 23 - 10;

/// The value in each lane's low half. A NaN or an infinity becomes a number beyond the format's largest.
#[inline(always)]
pub(super) fn widen<S: Simd>(format: Format, bits: S::i32s) -> S::f32s {
    let magnitude = match format {
        Format::BF16 => (bits & 0x7fff).min(0x7f80) << 16,
        // No step makes a subnormal f32, on which some processors crawl.
        Format::F16 => {
            let as_normal: S::f32s = (((bits & 0x7fff) << EXTRA_BITS) + (EXTRA_BIAS << 23)).bitcast();
            // The second is a subnormal's true magnitude, and the lesser of the two only for those.
            as_normal.min(as_normal + as_normal - format.least_normal()).bitcast()
        }
    };
    (magnitude | (bits & 0x8000) << 16).bitcast()
}

/// The values of the first `words`, one for each lane.
#[inline(always)]
pub(super) fn widen_words<S: Simd>(simd: S, format: Format, words: &[u16]) -> S::f32s {
    let words = &words[..S::f32s::LEN];
    match format {
        Format::F16 => load::<S, f16>(simd, cast_slice(words)),
        Format::BF16 => load::<S, bf16>(simd, cast_slice(words)),
    }
}

/// Puts the bits of each lane's value into the first `words`. Toward zero, it must be within the format's range.
#[inline(always)]
pub(super) fn narrow_words<S: Simd>(format: Format, value: S::f32s, rounding: Rounding, words: &mut [u16]) {
    let (simd, words) = (value.token(), &mut words[..S::f32s::LEN]);
    match (format, rounding) {
        (Format::F16, Rounding::Nearest) => store::<S, f16>(simd, value, cast_slice_mut(words)),
        (Format::BF16, Rounding::Nearest) => store::<S, bf16>(simd, value, cast_slice_mut(words)),
        (Format::F16, Rounding::TowardZero) => store_toward_zero::<S, f16>(simd, value, cast_slice_mut(words)),
        (Format::BF16, Rounding::TowardZero) => store_toward_zero::<S, bf16>(simd, value, cast_slice_mut(words)),
    }
}

/// The bits of values within the format's range.
#[inline(always)]
pub(super) fn narrow<S: Simd>(format: Format, value: S::f32s, rounding: Rounding) -> S::i32s {
    let (magnitude, least_normal) = (value.abs(), format.least_normal());
    let sign = value.bitcast::<S::i32s>() >> 16 & 0x8000;
    let dropped_bits = if format == Format::F16 { EXTRA_BITS } else { 16 };
    let mut bits: S::i32s = magnitude.bitcast();
    if rounding == Rounding::Nearest {
        bits += (bits >> dropped_bits & 1) + ((1 << (dropped_bits - 1)) - 1);
    }
    if format == Format::BF16 {
        return bits >> 16 | sign;
    }
    let mut subnormal_steps = magnitude.min(least_normal) * (1024.0 / least_normal);
    if rounding == Rounding::Nearest {
        subnormal_steps = subnormal_steps.round_ties_even();
    }
    let normal = (bits >> EXTRA_BITS) - (EXTRA_BIAS << 10);
    magnitude.simd_lt(least_normal).select(subnormal_steps.to_int::<S::i32s>(), normal) | sign
}

/// The power of two by which each block's values are divided.
#[derive(Clone, Copy)]
pub(super) struct Unit<S: Simd> {
    pub(super) format: Format,
    size: S::f32s,
    inverse: S::f32s,
}

impl<S: Simd> Unit<S> {
    #[inline(always)]
    pub(super) fn of(format: Format, lo: S::f32s, hi: S::f32s) -> Self {
        if format == Format::F16 {
            let one = S::f32s::splat(lo.token(), 1.0);
            return Self { format, size: one, inverse: one };
        }
        let bits = (lo.abs().max(hi.abs()).bitcast::<S::i32s>() & 0x7f80_0000).max(1 << 23).min(253 << 23);
        Self { format, size: bits.bitcast(), inverse: (S::i32s::splat(lo.token(), 254 << 23) - bits).bitcast() }
    }

    #[inline(always)]
    pub(super) fn scale(self, value: S::f32s) -> S::f32s {
        if self.format == Format::F16 { value } else { value * self.inverse }
    }

    #[inline(always)]
    pub(super) fn unscale(self, value: S::f32s) -> S::f32s {
        if self.format == Format::F16 { value } else { value * self.size }
    }

    /// The value in each lane's low half, in units.
    #[inline(always)]
    pub(super) fn widen(self, bits: S::i32s) -> S::f32s {
        self.scale(widen::<S>(self.format, bits))
    }
}

/// Levels 1 and 2, before they are narrowed.
#[inline(always)]
pub(super) fn inner_levels<S: Simd>(format: Format, lo: S::f32s, hi: S::f32s) -> [S::f32s; 2] {
    let unit = Unit::<S>::of(format, lo, hi);
    // Doubling is exact, so it may follow the division.
    let (lo_third, hi_third) = (unit.scale(lo) / 3.0, unit.scale(hi) / 3.0);
    [unit.unscale(hi_third + lo_third * 2.0), unit.unscale(hi_third * 2.0 + lo_third)]
}
