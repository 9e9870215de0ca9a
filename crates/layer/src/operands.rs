//! What a layer is packed from, and what one run is given.
#![forbid(unsafe_code)]

use purlin_core::{View, ViewMut};

use crate::epilogue::ResidualOrder;

/// A layer's weights and optional bias, on the layer's device.
///
/// Each may be of any floating-point type and have any strides. Packing rounds the weights to the layer's type, and
/// the bias to f32.
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct Weights<'a>(WeightParts<'a>);

/// The contents of [`Weights`].
#[derive(Debug, Clone, Copy)]
pub struct WeightParts<'a> {
    /// The weights.
    pub weights: View<'a>,
    /// One value for each output feature or channel.
    pub bias: Option<View<'a>>,
}

impl<'a> Weights<'a> {
    /// Weights without a bias.
    pub fn new(weights: impl Into<View<'a>>) -> Self {
        Self(WeightParts { weights: weights.into(), bias: None })
    }

    /// Adds one value to each output feature or channel.
    pub fn bias(self, bias: impl Into<View<'a>>) -> Self {
        Self(WeightParts { bias: Some(bias.into()), ..self.0 })
    }
}

impl<'a> WeightParts<'a> {
    /// Opens `weights`.
    pub fn of(weights: Weights<'a>) -> Self {
        weights.0
    }
}

/// The operands of one run of a layer.
#[derive(Debug)]
#[must_use]
pub struct Operands<'a>(OperandParts<'a>);

/// The contents of [`Operands`].
#[derive(Debug)]
pub struct OperandParts<'a> {
    /// What is multiplied by the weights.
    pub input: View<'a>,
    /// Where the result goes.
    pub output: ViewMut<'a>,
    /// What is added, in the output's shape and type.
    pub residual: Option<(View<'a>, ResidualOrder)>,
    /// The caller's scratch.
    pub scratch: Option<ViewMut<'a>>,
}

impl<'a> Operands<'a> {
    /// An input and an output. The output's old contents are never read.
    pub fn new(input: impl Into<View<'a>>, output: impl Into<ViewMut<'a>>) -> Self {
        Self(OperandParts { input: input.into(), output: output.into(), residual: None, scratch: None })
    }

    /// Adds a tensor of the output's shape and type before the activation, in place of any earlier residual.
    pub fn residual(self, residual: impl Into<View<'a>>) -> Self {
        Self(OperandParts { residual: Some((residual.into(), ResidualOrder::BeforeActivation)), ..self.0 })
    }

    /// Adds a tensor of the output's shape and type after the activation, in place of any earlier residual.
    pub fn residual_after_activation(self, residual: impl Into<View<'a>>) -> Self {
        Self(OperandParts { residual: Some((residual.into(), ResidualOrder::AfterActivation)), ..self.0 })
    }

    /// Working memory of at least the plan's `scratch_bytes`, in place of the plan's own.
    pub fn scratch(self, scratch: impl Into<ViewMut<'a>>) -> Self {
        Self(OperandParts { scratch: Some(scratch.into()), ..self.0 })
    }
}

impl<'a> OperandParts<'a> {
    /// Opens `operands`.
    pub fn of(operands: Operands<'a>) -> Self {
        operands.0
    }
}

/// Refuses a refill that adds or drops the bias, which is more likely a slip than a wish.
pub fn check_same_bias(was_packed: bool, is_given: bool) -> purlin_core::Result<()> {
    let (found, expected) = if was_packed { ("missing", "given") } else { ("given", "left out") };
    if was_packed == is_given {
        return Ok(());
    }
    Err(purlin_core::internal::invalid("the bias", found, format_args!("{expected}, as when the layer was packed")))
}
