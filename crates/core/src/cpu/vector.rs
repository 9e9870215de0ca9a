//! What the portable vectors lack: 16-bit floats, partial vectors, prefetching and stores that bypass the cache.
//!
//! Tests of the level fold away, since each function is inlined into code for one level.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use bytemuck::{cast_slice, cast_slice_mut};
#[cfg(target_arch = "x86_64")]
use fearless_simd::Level;
use fearless_simd::prelude::*;

use crate::element::{DType, Element, Float};

/// The most f32 lanes at any level. That many fill a cache line.
pub const MAX_LANES: usize = 16;

/// The exponent bias of f32 less that of f16, in place.
const EXTRA_BIAS: i32 = (127 - 15) << 23;
const F16_LEAST_NORMAL: f32 = 1.0 / 16384.0;

/// The first lanes of `values`, which are f32, f16 or bf16. Lanes past their end are zero.
#[inline(always)]
pub fn load<S: Simd, T: Float>(simd: S, values: &[T]) -> S::f32s {
    match values.get(..S::f32s::LEN) {
        Some(whole) => load_whole(simd, whole),
        None => load_whole(simd, &padded(simd, values)[..S::f32s::LEN]),
    }
}

/// Rounds as many lanes as fit into `slots`, which are f32, f16 or bf16.
#[inline(always)]
pub fn store<S: Simd, T: Float>(simd: S, vector: S::f32s, slots: &mut [T]) {
    if let Some(whole) = slots.get_mut(..S::f32s::LEN) {
        return store_whole(simd, vector, whole);
    }
    let mut lanes = [T::default(); MAX_LANES];
    store_whole(simd, vector, &mut lanes[..S::f32s::LEN]);
    #[cfg(target_arch = "x86_64")]
    if let Level::Avx512(_) = simd.level() {
        let (mask, from, to) = (!(u16::MAX << slots.len()), lanes.as_ptr(), slots.as_mut_ptr());
        // SAFETY: the level has the instructions. They read 16 lanes, and the mask keeps the store within `slots`.
        return unsafe {
            match size_of::<T>() {
                2 => _mm256_mask_storeu_epi16(to.cast(), mask, _mm256_loadu_si256(from.cast())),
                _ => _mm512_mask_storeu_ps(to.cast(), mask, _mm512_loadu_ps(from.cast())),
            }
        };
    }
    copy_short(&lanes[..slots.len()], slots);
}

/// Rounds a vector toward zero into `slots`, which are f16 or bf16. Its values are within their range.
#[inline(always)]
pub fn store_toward_zero<S: Simd, T: Float>(simd: S, vector: S::f32s, slots: &mut [T]) {
    match T::DTYPE {
        DType::F16 => narrow_to_f16::<S, true>(simd, vector, cast_slice_mut(slots)),
        _ => truncate::<S>(vector.bitcast::<S::i32s>() >> 16, cast_slice_mut(slots)),
    }
}

/// `values`, which are fewer than a vector's lanes, and then zeros.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables, reason = "only x86 has masked loads"))]
fn padded<S: Simd, T: Float>(simd: S, values: &[T]) -> [T; MAX_LANES] {
    let mut lanes = [T::default(); MAX_LANES];
    #[cfg(target_arch = "x86_64")]
    if let Level::Avx512(_) = simd.level() {
        let (mask, from, to) = (!(u16::MAX << values.len()), values.as_ptr(), lanes.as_mut_ptr());
        // SAFETY: the level has the instructions. They write 16 lanes, and the mask keeps the load within `values`.
        unsafe {
            match size_of::<T>() {
                2 => _mm256_storeu_si256(to.cast(), _mm256_maskz_loadu_epi16(mask, from.cast())),
                _ => _mm512_storeu_ps(to.cast(), _mm512_maskz_loadu_ps(mask, from.cast())),
            }
        }
        return lanes;
    }
    #[cfg(target_arch = "x86_64")]
    if let (Level::Avx2(_), DType::F32) = (simd.level(), T::DTYPE) {
        // SAFETY: the level has the instructions. They write 8 lanes, and the mask keeps the load within `values`.
        unsafe {
            let mask =
                _mm256_cmpgt_epi32(_mm256_set1_epi32(values.len() as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
            _mm256_storeu_ps(lanes.as_mut_ptr().cast(), _mm256_maskload_ps(values.as_ptr().cast(), mask));
        }
        return lanes;
    }
    copy_short(values, &mut lanes[..values.len()]);
    lanes
}

#[inline(always)]
fn load_whole<S: Simd, T: Float>(simd: S, values: &[T]) -> S::f32s {
    match T::DTYPE {
        DType::F16 => widen_f16(simd, cast_slice(values)),
        DType::BF16 => (extend(simd, cast_slice(values)) << 16).bitcast(),
        _ => S::f32s::from_slice(simd, cast_slice(values)),
    }
}

#[inline(always)]
fn store_whole<S: Simd, T: Float>(simd: S, vector: S::f32s, slots: &mut [T]) {
    match T::DTYPE {
        DType::F16 => narrow_to_f16::<S, false>(simd, vector, cast_slice_mut(slots)),
        DType::BF16 => {
            let bits: S::i32s = vector.bitcast();
            let rounded = vector.is_nan().select(bits | 1 << 22, bits + (bits >> 16 & 1) + 0x7fff);
            truncate::<S>(rounded >> 16, cast_slice_mut(slots));
        }
        _ => vector.store_slice(cast_slice_mut(slots)),
    }
}

#[inline(always)]
fn extend<S: Simd>(simd: S, words: &[u16]) -> S::i32s {
    let mut both_halves = S::u16s::splat(simd, 0);
    both_halves.as_mut_slice()[..S::i32s::LEN].copy_from_slice(words);
    both_halves.widen().0.bitcast()
}

#[inline(always)]
fn truncate<S: Simd>(lanes: S::i32s, words: &mut [u16]) {
    let lanes: S::u32s = lanes.bitcast();
    words.copy_from_slice(&lanes.narrow(lanes).as_slice()[..S::i32s::LEN]);
}

/// The f16 values with these bits, of which there is one for each lane.
#[inline(always)]
fn widen_f16<S: Simd>(simd: S, words: &[u16]) -> S::f32s {
    assert_eq!(words.len(), S::f32s::LEN);
    #[cfg(target_arch = "x86_64")]
    {
        let (from, mut wide) = (words.as_ptr(), S::f32s::splat(simd, 0.0));
        let to = wide.as_mut_slice().as_mut_ptr();
        if let Level::Avx512(_) = simd.level() {
            // SAFETY: the level has the instructions, and both sides have its 16 lanes.
            unsafe { _mm512_storeu_ps(to, _mm512_cvtph_ps(_mm256_loadu_si256(from.cast()))) };
            return wide;
        }
        if let Level::Avx2(_) = simd.level() {
            // SAFETY: the level includes F16C, and both sides have its 8 lanes.
            unsafe { _mm256_storeu_ps(to, _mm256_cvtph_ps(_mm_loadu_si128(from.cast()))) };
            return wide;
        }
    }
    let bits = extend(simd, words);
    let magnitude = bits & 0x7fff;
    let rebiased = (magnitude << 13) + EXTRA_BIAS;
    let normal: S::f32s = magnitude.simd_ge(0x7c00).select(rebiased + EXTRA_BIAS, rebiased).bitcast();
    let subnormal = magnitude.to_float::<S::f32s>() * (F16_LEAST_NORMAL / 1024.0);
    (magnitude.simd_lt(0x400).select(subnormal, normal).bitcast::<S::i32s>() | (bits & 0x8000) << 16).bitcast()
}

#[inline(always)]
fn narrow_to_f16<S: Simd, const TOWARD_ZERO: bool>(simd: S, vector: S::f32s, words: &mut [u16]) {
    assert_eq!(words.len(), S::f32s::LEN);
    #[cfg(target_arch = "x86_64")]
    {
        const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT;
        const ZERO: i32 = _MM_FROUND_TO_ZERO;
        let (from, to) = (vector.as_slice().as_ptr(), words.as_mut_ptr());
        if let Level::Avx512(_) = simd.level() {
            // SAFETY: the level has the instructions, and both sides have its 16 lanes.
            return unsafe {
                let wide = _mm512_loadu_ps(from);
                let narrow = if TOWARD_ZERO { _mm512_cvtps_ph::<ZERO>(wide) } else { _mm512_cvtps_ph::<NEAREST>(wide) };
                _mm256_storeu_si256(to.cast(), narrow)
            };
        }
        if let Level::Avx2(_) = simd.level() {
            // SAFETY: the level includes F16C, and both sides have its 8 lanes.
            return unsafe {
                let wide = _mm256_loadu_ps(from);
                let narrow = if TOWARD_ZERO { _mm256_cvtps_ph::<ZERO>(wide) } else { _mm256_cvtps_ph::<NEAREST>(wide) };
                _mm_storeu_si128(to.cast(), narrow)
            };
        }
    }
    let magnitude = vector.abs();
    let bits: S::i32s = magnitude.bitcast();
    let (normal, subnormal) = if TOWARD_ZERO {
        ((bits - EXTRA_BIAS) >> 13, (magnitude.min(F16_LEAST_NORMAL) * (1024.0 / F16_LEAST_NORMAL)).to_int::<S::i32s>())
    } else {
        // The last place of a half is that of f16's subnormals, so the addition does the rounding.
        let subnormal = (magnitude + 0.5).bitcast::<S::i32s>() - 0.5f32.to_bits() as i32;
        (((bits - EXTRA_BIAS + (bits >> 13 & 1) + 0xfff) >> 13).min(0x7c00), subnormal)
    };
    let number = magnitude.simd_lt(F16_LEAST_NORMAL).select(subnormal, normal);
    let sign = vector.bitcast::<S::i32s>() >> 16 & 0x8000;
    truncate::<S>(vector.is_nan().select(S::i32s::splat(simd, 0x7e00), number) | sign, words);
}

/// `x` within these limits. Unlike with the portable `min` and `max`, a NaN stays one.
#[inline(always)]
pub fn clamp<S: Simd>(simd: S, x: S::f32s, least: f32, most: f32) -> S::f32s {
    let (least, most) = (S::f32s::splat(simd, least), S::f32s::splat(simd, most));
    #[cfg(target_arch = "x86_64")]
    if let Level::Avx2(_) | Level::Avx512(_) = simd.level() {
        // These instructions give their second operand if either is a NaN.
        return most.min(least.max(x));
    }
    x.simd_gt(most).select(most, x.simd_lt(least).select(least, x))
}

/// Copies between slices of one length, in a few overlapping moves where a call to `memcpy` would take longer.
#[inline(always)]
pub fn copy_short<T: Element>(from: &[T], to: &mut [T]) {
    #[inline(always)]
    fn ends<const BYTES: usize>(from: &[u8], to: &mut [u8]) {
        let last = from.len() - BYTES;
        to[..BYTES].copy_from_slice(&from[..BYTES]);
        to[last..][..BYTES].copy_from_slice(&from[last..][..BYTES]);
    }
    let (from, to): (&[u8], &mut [u8]) = (cast_slice(from), cast_slice_mut(to));
    assert_eq!(from.len(), to.len());
    match from.len() {
        32..=64 => ends::<32>(from, to),
        16..32 => ends::<16>(from, to),
        8..16 => ends::<8>(from, to),
        4..8 => ends::<4>(from, to),
        2..4 => ends::<2>(from, to),
        _ => to.copy_from_slice(from),
    }
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables, reason = "others rely on the hardware's prefetcher"))]
pub fn prefetch<T>(address: *const T) {
    // SAFETY: every x86-64 processor has the instruction, and it never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        _mm_prefetch::<_MM_HINT_T1>(address.cast())
    };
}

/// Like [`prefetch`], into the first-level cache, for a line that is read very soon.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables, reason = "others rely on the hardware's prefetcher"))]
pub fn prefetch_near<T>(address: *const T) {
    // SAFETY: as in `prefetch`.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        _mm_prefetch::<_MM_HINT_T0>(address.cast())
    };
}

/// Stores the bytes of `vector` past the caches where the level can, which saves reading the old line.
///
/// # Safety
/// `to` is valid for the vector and aligned to its size. This thread calls [`finish_streams`] before anything else
/// touches that memory.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables, reason = "only x86 has such stores"))]
pub unsafe fn stream<S: Simd>(simd: S, vector: &[u8], to: *mut u8) {
    let from = vector[..S::u8s::LEN].as_ptr();
    // SAFETY: each level has its instruction and a vector of that size, and the caller vouches for `to`.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        match simd.level() {
            Level::Avx512(_) => return _mm512_stream_si512(to.cast(), _mm512_loadu_si512(from.cast())),
            Level::Avx2(_) => return _mm256_stream_si256(to.cast(), _mm256_loadu_si256(from.cast())),
            _ => {}
        }
        to.copy_from_nonoverlapping(from, S::u8s::LEN);
    }
}

/// Orders this thread's calls of [`stream`] before whatever it does next.
#[inline(always)]
pub fn finish_streams() {
    // SAFETY: every x86-64 processor has the instruction.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        _mm_sfence()
    };
}
