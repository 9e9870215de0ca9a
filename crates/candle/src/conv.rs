//! The stand-ins for candle-nn's convolutions, and their 3-D sibling.

use candle_core::{Module, Tensor};
use candle_nn::{
    BatchNorm, Conv1dConfig, Conv2dConfig, ConvTranspose1dConfig, ConvTranspose2dConfig, Init, VarBuilder,
};
use purlin_conv::{Layout, Padding};

use crate::Frozen;
use crate::batch_norm::scale_and_shift;
use crate::convolution::Convolution;
use crate::error::{Result, invalid};
use crate::layer::{Layer, Parameters, layer_methods};

/// A convolution of `x [images, channels, length]`.
pub type Conv1d = Conv<Conv1dConfig, 1, 3>;
/// A convolution of `x [images, channels, height, width]`.
pub type Conv2d = Conv<Conv2dConfig, 2, 4>;
/// A convolution of `x [images, channels, depth, height, width]`.
pub type Conv3d = Conv<Conv3dConfig, 3, 5>;
/// A transposed convolution of `x [images, channels, length]`.
pub type ConvTranspose1d = Conv<ConvTranspose1dConfig, 1, 3>;
/// A transposed convolution of `x [images, channels, height, width]`.
pub type ConvTranspose2d = Conv<ConvTranspose2dConfig, 2, 4>;

/// What [`Conv2dConfig`] is for a [`Conv2d`]: one value for all three axes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Conv3dConfig {
    /// The zeros on each side.
    pub padding: usize,
    /// The step between windows.
    pub stride: usize,
    /// The step between taps.
    pub dilation: usize,
    /// The independent parts of channels and filters.
    pub groups: usize,
}

impl Default for Conv3dConfig {
    fn default() -> Self {
        Self { padding: 0, stride: 1, dilation: 1, groups: 1 }
    }
}

/// A convolution in f32, f16 or bf16: [`Conv1d`], [`Conv2d`], [`Conv3d`], [`ConvTranspose1d`] or [`ConvTranspose2d`].
///
/// Each call packs the weights anew, so it sees every change to them; [`freeze`](Self::freeze) avoids that.
///
/// ```
/// use candle_core::{DType, Device, Tensor};
/// use purlin_candle::{Conv2d, Padding};
///
/// let weight = Tensor::ones((8, 3, 1, 5), DType::F32, &Device::Cpu)?;
/// let layer = Conv2d::new(weight, None, Default::default()).stride([1, 2]).padding(Padding::Sides([0, 2, 0, 2]));
/// assert_eq!(Tensor::ones((1, 3, 6, 6), DType::F32, &Device::Cpu)?.apply(&layer)?.dims(), [1, 8, 6, 3]);
/// # Ok::<(), candle_core::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Conv<Config, const RANK: usize, const AXES: usize> {
    layer: Layer<Convolution<RANK, AXES>>,
    config: Config,
}

impl<const RANK: usize, const AXES: usize> Convolution<RANK, AXES> {
    /// With the same values along all axes. A layer with an output padding is transposed.
    fn uniform([padding, stride, dilation, groups]: [usize; 4], output_padding: Option<usize>) -> Self {
        Self {
            padding: Padding::all(padding),
            stride: [stride; RANK],
            dilation: [dilation; RANK],
            groups,
            transposed: output_padding.is_some(),
            output_padding: [output_padding.unwrap_or(0); RANK],
            layout: Layout::Nchw,
        }
    }
}

/// The constructor of one kind of layer, and any that it has in common with candle-nn's of the same name.
macro_rules! constructors {
    ($Layer:ident, |$config:ident: $Config:ty| ($groups:expr, $output_padding:expr) $(, $($load:ident),+)?) => {
        impl $Layer {
            /// A layer with one bias for each channel of its output. The weight is `[filters, channels / groups, ...]`, or
            /// for a transposed layer `[channels, filters / groups, ...]`.
            pub fn new(weight: Tensor, bias: Option<Tensor>, $config: $Config) -> Self {
                let values = [$config.padding, $config.stride, $config.dilation, $groups];
                let operator = Convolution::uniform(values, $output_padding);
                Self { layer: Layer { operator, parameters: Parameters::new(weight, bias) }, config: $config }
            }
        }
        $(
            /// The two layers share their weights.
            impl From<candle_nn::$Layer> for $Layer {
                fn from(layer: candle_nn::$Layer) -> Self {
                    Self::new(layer.weight().clone(), layer.bias().cloned(), *layer.config())
                }
            }
            $(
                #[doc = concat!("Loads or initialises a layer, as [`candle_nn::", stringify!($load), "`] does.")]
                pub fn $load(
                    channels: usize,
                    filters: usize,
                    size: usize,
                    $config: $Config,
                    variables: VarBuilder<'_>,
                ) -> candle_core::Result<$Layer> {
                    check_groups($groups)?;
                    candle_nn::$load(channels, filters, size, $config, variables).map($Layer::from)
                }
            )+
        )?
    };
}

constructors!(Conv1d, |config: Conv1dConfig| (config.groups, None), conv1d, conv1d_no_bias);
constructors!(Conv2d, |config: Conv2dConfig| (config.groups, None), conv2d, conv2d_no_bias);
constructors!(Conv3d, |config: Conv3dConfig| (config.groups, None));
constructors!(
    ConvTranspose1d,
    |config: ConvTranspose1dConfig| (config.groups, Some(config.output_padding)),
    conv_transpose1d,
    conv_transpose1d_no_bias
);
constructors!(
    ConvTranspose2d,
    |config: ConvTranspose2dConfig| (1, Some(config.output_padding)),
    conv_transpose2d,
    conv_transpose2d_no_bias
);

/// Loads or initialises `weight` and `bias` for cubic filters, in the way of [`conv2d`].
pub fn conv3d(
    channels: usize,
    filters: usize,
    size: usize,
    config: Conv3dConfig,
    variables: VarBuilder<'_>,
) -> candle_core::Result<Conv3d> {
    let weight = conv3d_no_bias(channels, filters, size, config, variables.clone())?.layer.parameters.weight;
    let bound = (channels.max(1) as f64).sqrt().recip();
    let bias = variables.get_with_hints(filters, "bias", Init::Uniform { lo: -bound, up: bound })?;
    Ok(Conv3d::new(weight, Some(bias), config))
}

/// Like [`conv3d`], without a bias.
pub fn conv3d_no_bias(
    channels: usize,
    filters: usize,
    size: usize,
    config: Conv3dConfig,
    variables: VarBuilder<'_>,
) -> candle_core::Result<Conv3d> {
    check_groups(config.groups)?;
    let shape = (filters, channels / config.groups, size, size, size);
    Ok(Conv3d::new(variables.get_with_hints(shape, "weight", candle_nn::init::DEFAULT_KAIMING_NORMAL)?, None, config))
}

/// The weight's shape is divided by them.
fn check_groups(groups: usize) -> Result<()> {
    if groups == 0 { Err(invalid("groups", 0, "at least 1")) } else { Ok(()) }
}

impl<Config: Copy + Send + Sync + 'static, const RANK: usize, const AXES: usize> Conv<Config, RANK, AXES> {
    layer_methods!();

    /// The configuration that the layer was made with. It does not show what the next five methods replace.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The zeros at each side, or for a transposed layer the cells that are cut off there.
    #[must_use]
    pub fn padding(mut self, padding: Padding) -> Self {
        self.layer.operator.padding = padding;
        self
    }

    /// A stride for each axis, from the outermost on.
    #[must_use]
    pub fn stride(mut self, stride: [usize; RANK]) -> Self {
        self.layer.operator.stride = stride;
        self
    }

    /// A dilation for each axis.
    #[must_use]
    pub fn dilation(mut self, dilation: [usize; RANK]) -> Self {
        self.layer.operator.dilation = dilation;
        self
    }

    /// A transposed layer's output padding for each axis.
    #[must_use]
    pub fn output_padding(mut self, cells: [usize; RANK]) -> Self {
        self.layer.operator.output_padding = cells;
        self
    }

    /// The groups, which [`ConvTranspose2dConfig`] lacks.
    #[must_use]
    pub fn groups(mut self, groups: usize) -> Self {
        self.layer.operator.groups = groups;
        self
    }

    /// Makes the result a permuted view whose channels lie side by side, and copies an input that lies otherwise.
    ///
    /// The axes stay the same. That order suits a GPU's tensor cores, but some of candle's operations refuse such a view.
    #[must_use]
    pub fn channels_last(mut self, channels_last: bool) -> Self {
        self.layer.operator.layout = if channels_last { Layout::Nhwc } else { Layout::Nchw };
        self
    }

    /// A layer with new weights, which does this layer's sum and then `norm` as at inference, before the activation.
    pub fn absorb_bn(&self, norm: &BatchNorm) -> candle_core::Result<Self> {
        let Layer { operator: Convolution { groups, transposed, .. }, parameters } = &self.layer;
        let (weight, (scale, shift)) = (&parameters.weight, scale_and_shift(norm, parameters.bias.as_ref())?);
        check_groups(*groups)?;
        // A transposed layer's filters are its weight's second axis, within each group of the first.
        let (outer, inner) = (weight.dim(0)? / groups, weight.dim(1)?);
        let factors = scale.reshape(if *transposed { (*groups, 1, inner, 1) } else { (*groups, outer, 1, 1) })?;
        let scaled = weight.reshape((*groups, outer, inner, ()))?.broadcast_mul(&factors)?;
        let mut folded = self.clone();
        folded.layer.parameters.weight = scaled.reshape(weight.shape())?;
        folded.layer.parameters.bias = Some(shift);
        Ok(folded)
    }

    /// This layer with a copy of its weights as they are now, which is packed only once.
    pub fn freeze(&self) -> candle_core::Result<Frozen> {
        Ok(Frozen::of_layer(&self.layer, self.config)?)
    }
}

impl<Config, const RANK: usize, const AXES: usize> Module for Conv<Config, RANK, AXES> {
    fn forward(&self, x: &Tensor) -> candle_core::Result<Tensor> {
        Ok(self.layer.forward(x, None, None)?)
    }
}
