//! Loads and stores of whole and partial vectors, at every level.

use purlin_core::internal::fearless_simd::{dispatch, prelude::*};
use purlin_core::internal::simd_level;
use purlin_core::internal::vector::{MAX_LANES, copy_short, load, store};
use purlin_core::{Cpu, Float, Isa, bf16, f16};

/// Converts `from` in pieces of up to `most` lanes, at one level.
fn converted<From: Float, To: Float>(isa: Isa, from: &[From], most: usize) -> Vec<To> {
    #[inline(always)]
    fn convert<S: Simd, From: Float, To: Float>(simd: S, from: &[From], most: usize, to: &mut [To]) {
        let len = most.min(S::f32s::LEN);
        // Backwards, so that a store that went too far would spoil the piece after it.
        for (from, to) in from.chunks(len).zip(to.chunks_mut(len)).rev() {
            store(simd, load(simd, from), to);
        }
    }
    let mut to = vec![To::default(); from.len()];
    dispatch!(simd_level(&Cpu::new().with_isa(isa).unwrap()), simd => convert(simd, from, most, &mut to));
    to
}

fn check_conversion<From: Float, To: Float>(from: &[From], most: usize) {
    let bits = |value: f32| if value.is_nan() { None } else { Some(value.to_bits()) };
    for isa in Isa::available() {
        for (value, found) in from.iter().zip(converted::<From, To>(isa, from, most)) {
            assert_eq!(bits(found.to_f32()), bits(To::from_f32(value.to_f32()).to_f32()), "{value:?} with {isa}");
        }
    }
}

fn check_type<T: Float>(from_bits: fn(u16) -> T) {
    let all: Vec<T> = (0..=u16::MAX).map(from_bits).collect();
    check_conversion::<T, f32>(&all, MAX_LANES);
    // Each value, the midpoint to the next, and the neighbours of both.
    let midpoints = all.windows(2).map(|pair| (pair[0].to_f64().midpoint(pair[1].to_f64())) as f32);
    let centres = all.iter().map(|value| value.to_f32()).chain(midpoints).chain([65520.0, f32::MAX]);
    let around: Vec<f32> = centres.flat_map(|x| [x.next_down(), x, x.next_up()]).collect();
    check_conversion::<f32, T>(
        &[&around[..], &[f32::from_bits(0x7f80_0001), f32::from_bits(u32::MAX)]].concat(),
        MAX_LANES,
    );
    for most in 1..MAX_LANES {
        check_conversion::<T, f32>(&all[0x3c00..][..50], most);
        check_conversion::<f32, T>(&around[3 * 0x3c00..][..50], most);
    }
}

#[test]
fn sixteen_bit_floats_widen_exactly_and_narrow_to_nearest_even() {
    check_type(f16::from_bits);
    check_type(bf16::from_bits);
}

#[test]
fn short_copies_of_any_length_are_whole() {
    let from: Vec<u8> = (1..=100).collect();
    for len in 0..=from.len() {
        let mut to = vec![0; len];
        copy_short(&from[..len], &mut to);
        assert_eq!(to, from[..len]);
    }
}
