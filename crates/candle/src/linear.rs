//! The stand-in for candle-nn's `Linear`.

use candle_core::{Module, Tensor};
use candle_nn::VarBuilder;

use crate::Frozen;
use crate::dense::Dense;
use crate::layer::{Layer, Parameters, layer_methods};

/// `y = activation(x W^T + bias)` for `x [..., inputs]`, in f32, f16 or bf16.
///
/// Each call reads the weights where they lie, so it sees every change to them.
#[derive(Debug, Clone)]
pub struct Linear {
    pub(crate) layer: Layer<Dense>,
}

impl Linear {
    /// A layer whose weight is `[outputs, inputs]`, with one bias for each output.
    pub fn new(weight: Tensor, bias: Option<Tensor>) -> Self {
        Self { layer: Layer { operator: Dense, parameters: Parameters::new(weight, bias) } }
    }

    layer_methods!();

    /// This layer with a packed copy of its weights as they are now.
    pub fn freeze(&self) -> candle_core::Result<Frozen> {
        Ok(Frozen::of_layer(&self.layer, ())?)
    }
}

impl Module for Linear {
    fn forward(&self, x: &Tensor) -> candle_core::Result<Tensor> {
        Ok(self.layer.forward(x, None, None)?)
    }
}

/// The two layers share their weights.
impl From<candle_nn::Linear> for Linear {
    fn from(layer: candle_nn::Linear) -> Self {
        Self::new(layer.weight().clone(), layer.bias().cloned())
    }
}

/// Loads or initialises `weight` and `bias`, as [`candle_nn::linear()`] does.
pub fn linear(inputs: usize, outputs: usize, variables: VarBuilder<'_>) -> candle_core::Result<Linear> {
    linear_b(inputs, outputs, true, variables)
}

/// Like [`linear`], without a bias.
pub fn linear_no_bias(inputs: usize, outputs: usize, variables: VarBuilder<'_>) -> candle_core::Result<Linear> {
    linear_b(inputs, outputs, false, variables)
}

/// Like [`linear`], with or without a bias.
pub fn linear_b(
    inputs: usize,
    outputs: usize,
    has_bias: bool,
    variables: VarBuilder<'_>,
) -> candle_core::Result<Linear> {
    candle_nn::linear_b(inputs, outputs, has_bias, variables).map(Linear::from)
}
