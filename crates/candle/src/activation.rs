//! The activations that a layer can fuse, and their gradients.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
use std::fmt;
use std::str::FromStr;

use candle_core::{DType, Error, Tensor};
use candle_nn::ops::sigmoid;

use crate::error::{Result, invalid};

/// Declares the twin of the kernel crates' enum. Only a type of this crate can be made from candle-nn's.
macro_rules! activations {
    ($($(#[$attribute:meta])* $Name:ident $(($factor:ident: $Factor:ty))?,)*) => {
        /// A function that is applied to each output. All of them pass NaN on, and take their limits at the infinities.
        ///
        /// `try_from` converts candle-nn's, and refuses those that no kernel has.
        #[derive(Debug, Clone, Copy, PartialEq, Default)]
        #[non_exhaustive]
        pub enum Activation {
            $($(#[$attribute])* $Name $(($Factor))?,)*
        }

        impl From<Activation> for purlin_dense::Activation {
            fn from(activation: Activation) -> Self {
                match activation {
                    $(Activation::$Name $(($factor))? => Self::$Name $(($factor))?,)*
                }
            }
        }

        impl TryFrom<purlin_dense::Activation> for Activation {
            type Error = Error;

            fn try_from(activation: purlin_dense::Activation) -> candle_core::Result<Self> {
                match activation {
                    $(purlin_dense::Activation::$Name $(($factor))? => Ok(Self::$Name $(($factor))?),)*
                    other => Err(invalid("the activation", other, "one whose gradient is known").into()),
                }
            }
        }
    };
}

activations! {
    /// None.
    #[default]
    Identity,
    /// `max(x, 0)`. Its gradient at 0 is 0.
    Relu,
    /// `Relu`, and at most 6.
    Relu6,
    /// Negative values are scaled by this slope.
    LeakyRelu(slope: f32),
    /// `x * sigmoid(x)`, also called swish.
    Silu,
    /// GELU by `erf`, as candle's `gelu_erf`.
    Gelu,
    /// GELU by `tanh`, as candle's `gelu`.
    GeluTanh,
    /// The logistic function.
    Sigmoid,
    /// `tanh(x)`.
    Tanh,
    /// Negative values become `exp(x) - 1` times this alpha.
    Elu(alpha: f32),
    /// `x * relu6(x + 3) / 6`.
    HardSwish,
}

impl TryFrom<candle_nn::Activation> for Activation {
    type Error = Error;

    fn try_from(activation: candle_nn::Activation) -> candle_core::Result<Self> {
        use candle_nn::Activation as Theirs;
        Ok(match activation {
            Theirs::Relu => Self::Relu,
            Theirs::Relu6 => Self::Relu6,
            Theirs::LeakyRelu(slope) => Self::LeakyRelu(slope as f32),
            Theirs::Silu | Theirs::Swish => Self::Silu,
            Theirs::Gelu => Self::Gelu,
            Theirs::NewGelu | Theirs::GeluPytorchTanh => Self::GeluTanh,
            Theirs::Sigmoid => Self::Sigmoid,
            Theirs::Elu(alpha) => Self::Elu(alpha as f32),
            Theirs::HardSwish => Self::HardSwish,
            Theirs::Relu2 | Theirs::HardSigmoid | Theirs::Swiglu | Theirs::Mish => {
                let expected = "applied after the layer, since no kernel fuses it";
                return Err(invalid("the activation", format_args!("{activation:?}"), expected).into());
            }
        })
    }
}

impl fmt::Display for Activation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        purlin_dense::Activation::from(*self).fmt(f)
    }
}

impl FromStr for Activation {
    type Err = Error;

    fn from_str(text: &str) -> candle_core::Result<Self> {
        text.parse::<purlin_dense::Activation>().map_err(Error::wrap)?.try_into()
    }
}

impl Activation {
    /// The gradient of its argument, from that of its result `y`. If `y` does not tell the slope, it calls `argument`.
    pub(crate) fn backward(
        self,
        y: &Tensor,
        gradient: &Tensor,
        argument: impl FnOnce() -> Result<Tensor>,
    ) -> Result<Tensor> {
        let zero_where = |mask: Tensor, values: &Tensor| mask.where_cond(&values.zeros_like()?, values);
        let (wide_y, x) = (|| y.to_dtype(DType::F32), || Result::Ok(argument()?.to_dtype(DType::F32)?));
        let below_zero = |x: &Tensor, slope: Tensor| x.lt(0.0)?.where_cond(&slope, &x.ones_like()?);
        let slope = match self {
            Self::Identity => return Ok(gradient.clone()),
            // Two launches, where a comparison and a selection take five.
            Self::Relu => return Ok((gradient * y.sign()?)?),
            Self::Relu6 => return Ok(zero_where((y.le(0.0)? + y.ge(6.0)?)?, gradient)?),
            Self::Sigmoid => wide_y().and_then(|y| &y * (1.0 - &y)?)?,
            Self::Tanh => (1.0 - wide_y()?.sqr()?)?,
            Self::LeakyRelu(slope) => {
                // A slope that is not negative keeps the sign, but for values that it takes to 0.
                let is_negative = if slope >= 0.0 { y.le(0.0)? } else { x()?.le(0.0)? };
                return Ok(is_negative.where_cond(&(gradient * f64::from(slope))?, gradient)?);
            }
            Self::Elu(alpha) => x().and_then(|x| Ok(below_zero(&x, (x.exp()? * f64::from(alpha))?)?))?,
            Self::Silu => x().and_then(|x| Ok(slope_of_gate(&x, &x)?))?,
            Self::GeluTanh => {
                let (x, scale) = (x()?, 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2);
                let cubic = |factor: f64| &x * x.sqr()?.affine(factor * 0.044715 * scale, scale)?;
                slope_of_gate(&cubic(1.0)?, &cubic(3.0)?)?
            }
            Self::Gelu => {
                let x = (x()? * FRAC_1_SQRT_2)?;
                ((&x * x.sqr()?.neg()?.exp()?)? * FRAC_2_SQRT_PI)?.add(&x.erf()?)?.affine(0.5, 0.5)?
            }
            Self::HardSwish => {
                let x = x()?;
                x.ge(3.0)?.where_cond(&x.ones_like()?, &zero_where(x.le(-3.0)?, &x.affine(1.0 / 3.0, 0.5)?)?)?
            }
        };
        Ok((gradient.to_dtype(DType::F32)? * slope)?.to_dtype(gradient.dtype())?)
    }
}

/// The slope of `x * sigmoid(u)`, given `u` and `x * du/dx`.
fn slope_of_gate(u: &Tensor, x_du: &Tensor) -> candle_core::Result<Tensor> {
    let gate = sigmoid(u)?;
    &gate * (((1.0 - &gate)? * x_du)? + 1.0)?
}
