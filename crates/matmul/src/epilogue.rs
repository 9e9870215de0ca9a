//! What happens to a finished sum: the residual and the activation.
#![forbid(unsafe_code)]

use crate::activation::Activation;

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

/// The kernel parameter that `Epilogue` in `epilogue.cuh` mirrors.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct Epilogue {
    bias: u64,
    residual: u64,
    activation: u32,
    slope: f32,
    residual_after: u32,
    padding: u32,
}

const _: () = assert!(size_of::<Epilogue>() == 32);

impl Epilogue {
    /// `bias` is the address of f32 values, and `residual` that of a tensor of the output's type.
    pub fn new(bias: Option<u64>, activation: Activation, residual: Option<(u64, ResidualOrder)>) -> Self {
        let (activation, slope) = match activation {
            Activation::Identity => (0, 0.0),
            Activation::Relu | Activation::LeakyRelu(0.0) => (1, 0.0),
            Activation::Relu6 => (2, 0.0),
            Activation::LeakyRelu(slope) => (3, slope),
            Activation::Silu => (4, 0.0),
            Activation::Gelu => (5, 0.0),
            Activation::GeluTanh => (6, 0.0),
        };
        Self {
            bias: bias.unwrap_or(0),
            residual: residual.map_or(0, |(address, _)| address),
            activation,
            slope,
            residual_after: u32::from(matches!(residual, Some((_, ResidualOrder::AfterActivation)))),
            padding: 0,
        }
    }

    /// Whether there is no bias, residual or activation.
    pub(crate) fn is_none(&self) -> bool {
        (self.bias, self.residual, self.activation) == (0, 0, 0)
    }
}
