//! What happens to a finished sum: the residual and the activation.
#![forbid(unsafe_code)]

use crate::activation::Activation;
use crate::mirrored::activation::Activation as Code;
use crate::mirrored::epilogue::Epilogue;

/// Where a residual is added.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ResidualOrder {
    /// `activation(sum + residual)`.
    BeforeActivation,
    /// `activation(sum) + residual`.
    AfterActivation,
}

impl ResidualOrder {
    /// The output for `sum`, which includes the bias. References and CPU kernels share it.
    #[inline]
    pub fn finish(activation: Activation, sum: f64, residual: Option<(f64, Self)>) -> f64 {
        match residual {
            None => activation.apply(sum),
            Some((residual, Self::BeforeActivation)) => activation.apply(sum + residual),
            Some((residual, Self::AfterActivation)) => activation.apply(sum) + residual,
        }
    }
}

impl Epilogue {
    /// `bias` is the address of f32 values, and `residual` that of a tensor of the output's type.
    pub fn new(bias: Option<u64>, activation: Activation, residual: Option<(u64, ResidualOrder)>) -> Self {
        let (activation, factor) = match activation {
            Activation::Identity => (Code::Identity, 0.0),
            Activation::Relu | Activation::LeakyRelu(0.0) => (Code::Relu, 0.0),
            Activation::LeakyRelu(slope) => (Code::LeakyRelu, slope),
            Activation::Elu(alpha) => (Code::Elu, alpha),
            Activation::Relu6 => (Code::Relu6, 0.0),
            Activation::Silu => (Code::Silu, 0.0),
            Activation::Gelu => (Code::Gelu, 0.0),
            Activation::GeluTanh => (Code::GeluTanh, 0.0),
            Activation::Sigmoid => (Code::Sigmoid, 0.0),
            Activation::Tanh => (Code::Tanh, 0.0),
            Activation::HardSwish => (Code::HardSwish, 0.0),
        };
        Self {
            bias: bias.unwrap_or(0),
            residual: residual.map_or(0, |(address, _)| address),
            activation,
            factor,
            residual_after: u32::from(matches!(residual, Some((_, ResidualOrder::AfterActivation)))),
            is_gated: 0,
        }
    }

    /// Whether there is no bias, residual, activation or gate.
    pub fn is_none(&self) -> bool {
        (self.bias, self.residual, self.activation, self.is_gated) == (0, 0, Code::Identity, 0)
    }
}
