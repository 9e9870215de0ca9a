//! The activation functions on vectors of f32.
#![forbid(unsafe_code)]

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LOG2_E};

use purlin_core::internal::fearless_simd::prelude::*;
use purlin_core::internal::vector::clamp;

use purlin_layer::Activation;

/// The Taylor series of `exp`, which is within 6e-9 of it up to half of `ln 2`.
const EXP_SERIES: [f32; 8] = [1.0, 1.0, 1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0];

/// The normal distribution's tail beyond `x` is `exp(-x^2 / 2) * t * p(t)`, where `t = 1 / (1 + x / 4)`. This `p` is a
/// least-squares fit up to where the tail underflows, with a relative error of 3e-7 when evaluated in f32.
const TAIL_FIT: [f32; 10] = [
    0.09974694,
    0.09951592,
    0.09528296,
    0.07326364,
    0.082489364,
    0.021420918,
    0.016835341,
    0.061192136,
    -0.067203976,
    0.017456768,
];

/// An activation that is made of straight pieces, and so is small enough to be part of every kernel.
#[derive(Debug, Clone, Copy)]
pub enum Ramp {
    /// Between 0 and this.
    Clamped(f32),
    /// With this slope for negative values.
    Leaky(f32),
}

impl Ramp {
    #[inline(always)]
    pub(super) fn of(activation: Activation) -> Option<Self> {
        match activation {
            Activation::Relu | Activation::LeakyRelu(0.0) => Some(Self::Clamped(f32::INFINITY)),
            Activation::Relu6 => Some(Self::Clamped(6.0)),
            Activation::LeakyRelu(slope) => Some(Self::Leaky(slope)),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn apply<S: Simd>(self, simd: S, x: S::f32s) -> S::f32s {
        match self {
            Self::Clamped(most) => clamp(simd, x, 0.0, most),
            Self::Leaky(slope) => x.simd_lt(0.0).select(x * slope, x),
        }
    }
}

#[inline(always)]
pub(super) fn activate<S: Simd>(simd: S, activation: Activation, x: S::f32s) -> S::f32s {
    let (zero, one) = (S::f32s::splat(simd, 0.0), S::f32s::splat(simd, 1.0));
    // The smooth ones have underflowed by there, and minus infinity would make a NaN of that.
    let bounded = x.simd_lt(-128.0).select(S::f32s::splat(simd, -128.0), x);
    // `exp` may drop a NaN.
    let is_number = x.simd_eq(x);
    match activation {
        Activation::Silu => bounded / (exp(simd, -x) + one),
        Activation::GeluTanh => {
            let cubic = (x * x * 0.044715).mul_add(x, x);
            bounded / (exp(simd, cubic * (-2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2)) + one)
        }
        Activation::Gelu => {
            let t = one / x.abs().mul_add(0.25, one);
            let tail = exp(simd, x * x * -0.5) * t * polynomial(simd, &TAIL_FIT, t);
            bounded * x.simd_lt(zero).select(tail, one - tail)
        }
        Activation::Sigmoid => is_number.select(one / (exp(simd, -x) + one), x),
        Activation::Tanh => {
            let less_one = exp_less_one(simd, x.abs() * -2.0);
            is_number.select((less_one / (less_one + 2.0)).copysign(x), x)
        }
        Activation::Elu(alpha) => x.simd_lt(zero).select(exp_less_one(simd, x) * alpha, x),
        Activation::HardSwish => bounded * clamp(simd, (x + 3.0) * (1.0 / 6.0), 0.0, 1.0),
        _ => match Ramp::of(activation) {
            Some(ramp) => ramp.apply(simd, x),
            None => x,
        },
    }
}

/// It is zero below about -87.7, and infinite above about 88.4. NaN gives any value.
#[inline(always)]
fn exp<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    /// Few enough bits of `ln 2` that their product with any exponent is exact.
    const LN_2_HEAD: f32 = f32::from_bits(LN_2.to_bits() & !0xfff);
    const LN_2_REST: f32 = (std::f64::consts::LN_2 - LN_2_HEAD as f64) as f32;
    /// Adding this rounds to a whole number, and leaves that number's biased exponent in the lowest bits.
    const SHIFT: f32 = (3 << 22) as f32 + 127.0;
    let x = x.max(-88.0).min(89.0);
    let shifted = x.mul_add(LOG2_E, SHIFT);
    let exponent = shifted - SHIFT;
    let rest = exponent.mul_add(-LN_2_REST, exponent.mul_add(-LN_2_HEAD, x));
    polynomial(simd, &EXP_SERIES, rest) * (shifted.bitcast::<S::i32s>() << 23).bitcast::<S::f32s>()
}

/// `exp(x) - 1` for `x` up to 0. Near 0 that would cancel, so the series takes over.
#[inline(always)]
fn exp_less_one<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let [_, series @ ..] = EXP_SERIES;
    x.simd_gt(-0.35).select(x * polynomial(simd, &series, x), exp(simd, x) - 1.0)
}

#[inline(always)]
fn polynomial<S: Simd, const LEN: usize>(simd: S, coefficients: &[f32; LEN], x: S::f32s) -> S::f32s {
    let mut value = S::f32s::splat(simd, coefficients[LEN - 1]);
    for &coefficient in coefficients[..LEN - 1].iter().rev() {
        value = value.mul_add(x, coefficient);
    }
    value
}
