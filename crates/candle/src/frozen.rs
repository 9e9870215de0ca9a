//! A layer whose weights cannot change.

use candle_core::{Module, Result, Tensor};

use crate::{Conv2d, Linear, Residual};

/// A [`Linear`] or a [`Conv2d`] with a copy of its weights that nothing else can reach, so they are packed only once.
///
/// Its weights get no gradient, but its input and its residual do. Clones share the weights.
#[derive(Debug, Clone)]
pub struct Frozen(Layer);

#[derive(Debug, Clone)]
enum Layer {
    Linear(Linear),
    Conv(Conv2d),
}

impl Frozen {
    pub(crate) fn linear(layer: Linear) -> Self {
        Self(Layer::Linear(layer))
    }

    pub(crate) fn conv(layer: Conv2d) -> Self {
        Self(Layer::Conv(layer))
    }

    /// Like `forward`, and adds a residual.
    pub fn forward_with(&self, x: &Tensor, residual: Residual<'_>) -> Result<Tensor> {
        match &self.0 {
            Layer::Linear(layer) => layer.forward_with(x, residual),
            Layer::Conv(layer) => layer.forward_with(x, residual),
        }
    }
}

impl Module for Frozen {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        match &self.0 {
            Layer::Linear(layer) => layer.forward(x),
            Layer::Conv(layer) => layer.forward(x),
        }
    }
}
