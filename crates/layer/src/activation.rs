//! Activation functions. `activation.cuh` has the same for the GPU.
#![forbid(unsafe_code)]

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
use std::fmt;
use std::str::FromStr;

use purlin_core::internal::invalid;
use purlin_core::{Error, Result};

/// The most error of an activation in f32, over `|x|`; for the sigmoid, over 1.
const MOST_ERROR: f64 = 4e-7;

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
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `x`, or `exp(x) - 1` times this alpha where `x` is negative.
    Elu(f32),
    /// `x * min(max(x + 3, 0), 6) / 6`.
    HardSwish,
}

impl Activation {
    /// The function's value, as the references compute it.
    #[inline]
    pub fn apply(self, x: f64) -> f64 {
        match self {
            Self::Identity => x,
            // The formulas would multiply it by their limit of 0.
            Self::Silu | Self::Gelu | Self::GeluTanh | Self::HardSwish if x == f64::NEG_INFINITY => -0.0,
            Self::Relu | Self::LeakyRelu(0.0) => x.clamp(0.0, f64::INFINITY),
            Self::Relu6 => x.clamp(0.0, 6.0),
            Self::LeakyRelu(slope) if x < 0.0 => x * f64::from(slope),
            Self::LeakyRelu(_) => x,
            Self::Silu => x / (1.0 + (-x).exp()),
            // erfc and the sigmoid keep the negative tail, which 1 + erf and 1 + tanh would cancel.
            Self::Gelu => 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
            Self::GeluTanh => x / (1.0 + (-2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044715 * x * x * x)).exp()),
            Self::Sigmoid => 1.0 / (1.0 + (-x).exp()),
            Self::Tanh => x.tanh(),
            Self::Elu(alpha) if x < 0.0 => x.exp_m1() * f64::from(alpha),
            Self::Elu(_) => x,
            Self::HardSwish => x * ((x + 3.0).clamp(0.0, 6.0) / 6.0),
        }
    }

    /// Whether it takes more than two instructions a value.
    #[doc(hidden)]
    pub fn is_curved(self) -> bool {
        !matches!(self, Self::Identity | Self::Relu | Self::Relu6 | Self::LeakyRelu(_))
    }

    /// How far a kernel's result for `x` may be from [`Self::apply`]'s, if its argument is within `error` of `x`.
    #[doc(hidden)]
    pub fn tolerance(self, x: f64, error: f64) -> f64 {
        // An infinite sum is exact, and so is the limit that it gives.
        if !(x.is_finite() && error.is_finite()) {
            return 0.0;
        }
        let steepest = match self {
            Self::Identity | Self::Relu | Self::Relu6 => return error,
            Self::LeakyRelu(factor) | Self::Elu(factor) => f64::from(factor.abs().max(1.0)),
            Self::HardSwish => 1.5,
            _ => 1.13,
        };
        steepest * (error + MOST_ERROR * if self == Self::Sigmoid { 1.0 } else { x.abs() + error })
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
            Self::Sigmoid => f.write_str("sigmoid"),
            Self::Tanh => f.write_str("tanh"),
            Self::Elu(alpha) => write!(f, "elu:{alpha}"),
            Self::HardSwish => f.write_str("hard-swish"),
        }
    }
}

impl FromStr for Activation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        use Activation::*;
        let factor = |number: &str| number.parse::<f32>().ok().filter(|factor| factor.is_finite());
        let plain = [Identity, Relu, Relu6, Silu, Gelu, GeluTanh, Sigmoid, Tanh, HardSwish];
        let activation = match text.split_once(':') {
            Some(("leaky-relu", slope)) => factor(slope).map(LeakyRelu),
            Some(("elu", alpha)) => factor(alpha).map(Elu),
            None if text == "elu" => Some(Elu(1.0)),
            _ => plain.into_iter().find(|activation| activation.to_string() == text),
        };
        activation.ok_or_else(|| {
            let expected = "one of identity, relu, relu6, leaky-relu:SLOPE, silu, gelu, gelu-tanh, sigmoid, tanh, \
                            elu[:ALPHA], hard-swish";
            invalid("activation", format_args!("{text:?}"), expected)
        })
    }
}
