//! The stand-in for candle-nn's `Conv2d`.

use candle_core::{Module, Tensor};
use candle_nn::{Conv2dConfig, VarBuilder};
use purlin_conv::internal::{reorder_from_nchw, reorder_to_nchw};
use purlin_conv::{Activation, Layout, Packed, Padding, Plan, Precision};
use purlin_core::internal::invalid;

use crate::engine::Pool;
use crate::epilogue::{Parameters, Residual, check_operands, fill_output};
use crate::error::Result;
use crate::frozen::Frozen;
use crate::graph;
use crate::site::{Site, purlin_dtype};

/// A 2-D convolution of `x [images, channels, height, width]`, in f32, f16 or bf16.
///
/// If `x` is a permuted view whose channels lie side by side, so is the result. That order suits a GPU's tensor cores.
///
/// Each call packs the weights anew, so it sees every change to them; [`freeze`](Self::freeze) avoids that. Purlin's
/// convolutions have no backward pass, so if a gradient may be asked for, candle's own convolution runs instead.
#[derive(Debug, Clone)]
pub struct Conv2d {
    parameters: Parameters,
    config: Conv2dConfig,
    engines: Pool<purlin_conv::Conv2d, Packed, Plan>,
}

impl Conv2d {
    /// A layer whose weight is `[filters, channels / groups, height, width]`, with one bias for each filter.
    pub fn new(weight: Tensor, bias: Option<Tensor>, config: Conv2dConfig) -> Self {
        Self { parameters: Parameters::new(weight, bias), config, engines: Pool::default() }
    }

    /// What is applied to each output, after the bias.
    #[must_use]
    pub fn activation(self, activation: Activation) -> Self {
        self.with(Parameters { activation, ..self.parameters.clone() })
    }

    /// How f32 products may be computed. The default keeps f32's accuracy.
    #[must_use]
    pub fn precision(self, precision: Precision) -> Self {
        self.with(Parameters { precision, ..self.parameters.clone() })
    }

    /// The padding, stride, dilation and groups.
    pub fn config(&self) -> &Conv2dConfig {
        &self.config
    }

    /// The filters.
    pub fn weight(&self) -> &Tensor {
        &self.parameters.weight
    }

    /// What is added for each filter.
    pub fn bias(&self) -> Option<&Tensor> {
        self.parameters.bias.as_ref()
    }

    /// A layer with new weights, which does this layer's sum and then `norm` as at inference, before the activation.
    pub fn absorb_bn(&self, norm: &candle_nn::BatchNorm) -> candle_core::Result<Self> {
        let folded =
            candle_nn::Conv2d::new(self.weight().clone(), self.bias().cloned(), self.config).absorb_bn(norm)?;
        Ok(self.with(Parameters { weight: folded.weight().clone(), bias: folded.bias().cloned(), ..self.parameters }))
    }

    /// This layer with a copy of its weights as they are now, which is packed only once.
    pub fn freeze(&self) -> candle_core::Result<Frozen> {
        Ok(Frozen::conv(self.with(self.parameters.private_copy()?)))
    }

    /// Like `forward`, and adds a residual.
    pub fn forward_with(&self, x: &Tensor, residual: Residual<'_>) -> candle_core::Result<Tensor> {
        Ok(self.run(x, Some(residual))?)
    }

    fn with(&self, parameters: Parameters) -> Self {
        Self { parameters, config: self.config, engines: Pool::default() }
    }

    fn run(&self, x: &Tensor, residual: Option<Residual<'_>>) -> Result<Tensor> {
        let (parameters, Conv2dConfig { padding, stride, dilation, groups, .. }) = (&self.parameters, self.config);
        let layer = purlin_conv::Conv2d::new(self.weight().dims4()?.into())
            .padding(Padding::all(padding))
            .stride([stride; 2])
            .dilation([dilation; 2])
            .groups(groups)
            .dtype(purlin_dtype(self.weight().dtype())?)
            .activation(parameters.activation)
            .precision(parameters.precision);
        // This also refuses the arguments on which candle's convolution would panic.
        let shape = layer.output_shape(x.dims4()?.into())?;
        check_operands(self.weight(), x, residual, &shape)?;
        if parameters.is_tracked(x, residual) {
            let plain = candle_nn::Conv2d::new(self.weight().contiguous()?, None, self.config);
            return parameters.finish_unfused(plain.forward(&x.contiguous()?)?, &[shape[1], 1, 1], residual);
        }

        let is_channels_last = x.stride()[1] == 1 && x.dims()[1] > 1 && !x.is_contiguous();
        let layout = if is_channels_last { Layout::Nhwc } else { Layout::Nchw };
        let in_layout = |tensor: &Tensor| tensor.permute(reorder_from_nchw(layout, [0, 1, 2, 3]));
        let (x, added) = (in_layout(x)?, residual.map(Residual::tensor).map(in_layout).transpose()?);
        let (layer, input_shape, shape) = (layer.layout(layout), x.dims4()?.into(), reorder_from_nchw(layout, shape));
        let site = Site::of(self.weight())?;
        let pack = || parameters.with_weights(&site, |weights| layer.pack(&site.device, weights));
        let y = self.engines.with(layer, &site.device, pack, |engine, is_new| {
            if !is_new && !parameters.are_private {
                parameters.with_weights(&site, |weights| engine.packed.refill(weights))?;
            }
            let plan = engine.plan(x.dims(), |packed| packed.plan(input_shape))?;
            fill_output(&site, &x, added.as_ref(), residual, &shape, |operands| plan.run_with(operands))
        })?;
        Ok(graph::untracked(y, &shape).permute(reorder_to_nchw(layout, [0, 1, 2, 3]))?)
    }
}

impl Module for Conv2d {
    fn forward(&self, x: &Tensor) -> candle_core::Result<Tensor> {
        Ok(self.run(x, None)?)
    }
}

/// The two layers share their weights.
impl From<candle_nn::Conv2d> for Conv2d {
    fn from(layer: candle_nn::Conv2d) -> Self {
        Self::new(layer.weight().clone(), layer.bias().cloned(), *layer.config())
    }
}

/// Loads or initialises `weight` and `bias` for square filters, as [`candle_nn::conv2d`] does.
pub fn conv2d(
    channels: usize,
    filters: usize,
    size: usize,
    config: Conv2dConfig,
    variables: VarBuilder<'_>,
) -> candle_core::Result<Conv2d> {
    candle_nn::conv2d(channels, filters, size, checked(config)?, variables).map(Conv2d::from)
}

/// Like [`conv2d`], without a bias.
pub fn conv2d_no_bias(
    channels: usize,
    filters: usize,
    size: usize,
    config: Conv2dConfig,
    variables: VarBuilder<'_>,
) -> candle_core::Result<Conv2d> {
    candle_nn::conv2d_no_bias(channels, filters, size, checked(config)?, variables).map(Conv2d::from)
}

/// candle-nn divides by the groups.
fn checked(config: Conv2dConfig) -> Result<Conv2dConfig> {
    if config.groups == 0 { Err(invalid("groups", 0, "at least 1").into()) } else { Ok(config) }
}
