//! Element types and their rounding.

use purlin_core::{DType, Float, bf16, f16};

/// Between every two neighbours, a tie goes to the even one, and the least step off the tie to the nearer one.
fn rounds_once_to_nearest_even<T: Float>(from_bits: fn(u16) -> T, largest_bits: u16) {
    for bits in 0..largest_bits {
        let (below, above) = (from_bits(bits).to_f64(), from_bits(bits + 1).to_f64());
        let tie = (below + above) / 2.0;
        let even = if bits % 2 == 0 { below } else { above };
        for (value, nearest) in [(below, below), (tie.next_down(), below), (tie, even), (tie.next_up(), above)] {
            assert_eq!(T::from_f64(value).to_f64(), nearest, "{value:e}");
            assert_eq!(T::from_f64(-value).to_f64().to_bits(), (-nearest).to_bits(), "{value:e}");
        }
    }
}

#[test]
fn f16_rounds_once() {
    rounds_once_to_nearest_even(f16::from_bits, f16::MAX.to_bits());
}

#[test]
fn bf16_rounds_once() {
    rounds_once_to_nearest_even(bf16::from_bits, bf16::MAX.to_bits());
}

#[test]
fn narrowing_overflows_underflows_and_keeps_nan() {
    let narrow = <f16 as Float>::from_f64;
    assert_eq!([65520f64.next_down(), 65520.0, -1e300].map(narrow), [f16::MAX, f16::INFINITY, f16::NEG_INFINITY]);
    assert_eq!([1e-300, -1e-300].map(|value| narrow(value).to_bits()), [0, 0x8000]);
    assert!(narrow(f64::NAN).is_nan() && <bf16 as Float>::from_f64(f64::NAN).is_nan());
}

#[test]
fn names_and_sizes() {
    for (name, bytes) in
        [("f16", 2), ("bf16", 2), ("f32", 4), ("f64", 8), ("u8", 1), ("u16", 2), ("u32", 4), ("u64", 8)]
    {
        let dtype: DType = name.parse().unwrap();
        assert_eq!((&*dtype.to_string(), dtype.size_bytes(), dtype.is_float()), (name, bytes, name.contains('f')));
    }
}
