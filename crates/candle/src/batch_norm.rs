//! The stand-in for candle-nn's `BatchNorm`.

use std::ops::Deref;

use candle_core::{ModuleT, Tensor};
use candle_nn::{BatchNormConfig, Conv1dConfig, VarBuilder};

use crate::Conv1d;
use crate::error::{Result, invalid, shown};

/// Batch normalisation of `x [images, channels, ...]`, in f32, f16 or bf16. It dereferences to candle-nn's.
///
/// At inference it makes one pass over the input, where candle's makes four. In training it is candle's.
#[derive(Debug, Clone)]
pub struct BatchNorm(candle_nn::BatchNorm);

/// Constructors that take what candle-nn's of the same name take.
macro_rules! constructors {
    ($($name:ident($($argument:ident: $Type:ty),*);)*) => {$(
        #[doc = concat!("As [`candle_nn::BatchNorm::", stringify!($name), "`].")]
        pub fn $name(channels: usize, mean: Tensor, variance: Tensor, $($argument: $Type),*) -> candle_core::Result<Self> {
            candle_nn::BatchNorm::$name(channels, mean, variance, $($argument),*).map(Self)
        }
    )*};
}

impl BatchNorm {
    constructors! {
        new(weight: Tensor, bias: Tensor, eps: f64);
        new_no_bias(eps: f64);
        new_with_momentum(weight: Tensor, bias: Tensor, eps: f64, momentum: f64);
        new_no_bias_with_momentum(eps: f64, momentum: f64);
    }

    /// A depthwise convolution with one tap.
    fn infer(&self, x: &Tensor) -> Result<Tensor> {
        let (scale, shift) = scale_and_shift(self, None)?;
        let channels = scale.elem_count();
        if x.dims().get(1) != Some(&channels) {
            return Err(invalid(
                "the input's shape",
                shown(x.dims()),
                format_args!("one whose second axis is {channels}"),
            ));
        }
        let config = Conv1dConfig { groups: channels, ..Conv1dConfig::default() };
        let layer = Conv1d::new(scale.reshape((channels, 1, 1))?, Some(shift), config);
        let y = match x.dims()[2..].iter().product() {
            _ if x.elem_count() == 0 => x.clone(),
            // The batch becomes one line of pixels, so that the kernel has a long axis.
            1 => x.reshape((1, (), channels))?.t()?.apply(&layer.channels_last(true))?.t()?,
            _ => x.flatten_from(2)?.apply(&layer)?,
        };
        Ok(y.reshape(x.shape())?)
    }
}

/// What each channel is multiplied by at inference, and what is then added, if `bias` is added before the normalisation.
pub(crate) fn scale_and_shift(norm: &candle_nn::BatchNorm, bias: Option<&Tensor>) -> Result<(Tensor, Tensor)> {
    let (mean, deviation) = (norm.running_mean().detach(), (norm.running_var().detach() + norm.eps())?.sqrt()?);
    let mean = bias.map_or(Ok(mean.clone()), |bias| &mean - bias.to_dtype(mean.dtype())?)?;
    Ok(match norm.weight_and_bias() {
        Some((gain, offset)) => {
            let scale = (gain / deviation)?;
            (scale.clone(), (offset - (mean * scale)?)?)
        }
        None => (deviation.recip()?, (mean / deviation)?.neg()?),
    })
}

impl ModuleT for BatchNorm {
    fn forward_t(&self, x: &Tensor, train: bool) -> candle_core::Result<Tensor> {
        if train { self.forward_train(x) } else { Ok(self.infer(x)?) }
    }
}

impl Deref for BatchNorm {
    type Target = candle_nn::BatchNorm;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// The two layers share their weights and statistics.
impl From<candle_nn::BatchNorm> for BatchNorm {
    fn from(layer: candle_nn::BatchNorm) -> Self {
        Self(layer)
    }
}

/// Loads or initialises a layer, as [`candle_nn::batch_norm()`] does.
pub fn batch_norm(
    channels: usize,
    config: impl Into<BatchNormConfig>,
    variables: VarBuilder<'_>,
) -> candle_core::Result<BatchNorm> {
    candle_nn::batch_norm(channels, config, variables).map(BatchNorm)
}
