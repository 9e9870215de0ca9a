//! Activation functions. `epilogue.cuh` has the same for the GPU.
#![forbid(unsafe_code)]

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
use std::fmt;
use std::str::FromStr;

use purlin_core::internal::invalid;
use purlin_core::{Error, Result};

/// A function that is applied to each output. All of them pass NaN on, and take their limits at the infinities.
#[derive(Debug, Clone, Copy, PartialEq, Default)]
#[non_exhaustive]
pub enum Activation {
    /// `x`.
    #[default]
    Identity,
    /// `max(x, 0)`.
    Relu,
    /// `min(max(x, 0), 6)`.
    Relu6,
    /// `x`, or `x` times this slope where `x` is negative.
    LeakyRelu(f32),
    /// `x * sigmoid(x)`.
    Silu,
    /// `x` times the normal distribution's integral up to `x`.
    Gelu,
    /// GELU's approximation by `tanh`.
    GeluTanh,
}

impl Activation {
    /// The function's value, as the references compute it.
    #[inline]
    pub fn apply(self, x: f64) -> f64 {
        match self {
            Self::Identity => x,
            // The formulas would multiply it by their limit of 0.
            Self::Silu | Self::Gelu | Self::GeluTanh if x == f64::NEG_INFINITY => -0.0,
            Self::Relu | Self::LeakyRelu(0.0) => x.clamp(0.0, f64::INFINITY),
            Self::Relu6 => x.clamp(0.0, 6.0),
            Self::LeakyRelu(slope) if x < 0.0 => x * f64::from(slope),
            Self::LeakyRelu(_) => x,
            Self::Silu => x / (1.0 + (-x).exp()),
            // erfc and the sigmoid keep the negative tail, which 1 + erf and 1 + tanh would cancel.
            Self::Gelu => 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
            Self::GeluTanh => x / (1.0 + (-2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044715 * x * x * x)).exp()),
        }
    }
}

impl fmt::Display for Activation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Identity => f.write_str("identity"),
            Self::Relu => f.write_str("relu"),
            Self::Relu6 => f.write_str("relu6"),
            Self::LeakyRelu(slope) => write!(f, "leaky-relu:{slope}"),
            Self::Silu => f.write_str("silu"),
            Self::Gelu => f.write_str("gelu"),
            Self::GeluTanh => f.write_str("gelu-tanh"),
        }
    }
}

impl FromStr for Activation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let plain = [Self::Identity, Self::Relu, Self::Relu6, Self::Silu, Self::Gelu, Self::GeluTanh];
        let slope = text.strip_prefix("leaky-relu:").and_then(|slope| slope.parse::<f32>().ok());
        let leaky = slope.filter(|slope| slope.is_finite()).map(Self::LeakyRelu);
        leaky.or_else(|| plain.into_iter().find(|activation| activation.to_string() == text)).ok_or_else(|| {
            let expected = "one of identity, relu, relu6, leaky-relu:SLOPE, silu, gelu, gelu-tanh";
            invalid("activation", format_args!("{text:?}"), expected)
        })
    }
}
