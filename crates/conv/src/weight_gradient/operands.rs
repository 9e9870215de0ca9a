//! What one run of the weights' gradient is given.
#![forbid(unsafe_code)]

use purlin_core::internal::{Input, Output};
use purlin_core::{AnyDevice, Result, View, ViewMut};

use crate::operands::bind_images;
use crate::problem::{Problem, exchanged_if};

/// What becomes of a gradient's old values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Update {
    /// They are never read.
    #[default]
    Overwrite,
    /// The new gradient is added to them, before the one rounding to their type.
    Accumulate,
}

/// The operands of one run of a [`WeightGradientPlan`](super::WeightGradientPlan).
#[derive(Debug)]
#[must_use]
pub struct WeightGradientOperands<'a> {
    input: View<'a>,
    output_gradient: View<'a>,
    weight_gradient: ViewMut<'a>,
    bias_gradient: Option<ViewMut<'a>>,
    update: Update,
    scratch: Option<ViewMut<'a>>,
}

impl<'a> WeightGradientOperands<'a> {
    /// The layer's input, the gradient of its output, and where that of its weights goes.
    pub fn new(
        input: impl Into<View<'a>>,
        output_gradient: impl Into<View<'a>>,
        weight_gradient: impl Into<ViewMut<'a>>,
    ) -> Self {
        let (input, output_gradient, weight_gradient) = (input.into(), output_gradient.into(), weight_gradient.into());
        Self { input, output_gradient, weight_gradient, bias_gradient: None, update: Update::Overwrite, scratch: None }
    }

    /// Computes the bias's gradient too: a value of the layer's `output_dtype` for each output channel.
    pub fn bias_gradient(self, gradient: impl Into<ViewMut<'a>>) -> Self {
        Self { bias_gradient: Some(gradient.into()), ..self }
    }

    /// Whether both gradients are overwritten, which is the default, or added to.
    pub fn update(self, update: Update) -> Self {
        Self { update, ..self }
    }

    /// Working memory of at least the plan's `scratch_bytes`, in place of the plan's own.
    pub fn scratch(self, scratch: impl Into<ViewMut<'a>>) -> Self {
        Self { scratch: Some(scratch.into()), ..self }
    }
}

/// Those operands, checked against the problem. Images have three spatial axes, and are in the layout's order.
pub(crate) struct BoundGradients<'a> {
    /// The problem's x and y.
    pub(crate) factors: [Input<'a, 5>; 2],
    pub(crate) weights: Output<'a, 5>,
    /// With the factor that it is the sum of.
    pub(crate) bias: Option<(Output<'a, 1>, Input<'a, 5>)>,
    pub(crate) update: Update,
}

impl<'a> BoundGradients<'a> {
    /// With the caller's scratch, if there is one.
    pub(super) fn new(
        problem: &Problem,
        device: &AnyDevice,
        operands: WeightGradientOperands<'a>,
    ) -> Result<(Self, Option<ViewMut<'a>>)> {
        let WeightGradientOperands { input, output_gradient, weight_gradient, bias_gradient, update, scratch } =
            operands;
        let (layer, sizes, dtype) = (&problem.layer, problem.layer_sizes(), problem.layer.output_type());
        let input = bind_images("the input", input, device, (layer, layer.dtype), sizes[0])?;
        let gradient = bind_images("the output's gradient", output_gradient, device, (layer, layer.dtype), sizes[1])?;
        let (name, shown) = ("the weights' gradient", layer.weight_shape());
        let weights = Output::bind_shown_as(name, weight_gradient, device, dtype, layer.weight_sizes, &shown)?;
        let bind_bias = |view| Output::bind("the bias's gradient", view, device, dtype, [layer.output_channels()]);
        let bias = bias_gradient.map(bind_bias).transpose()?.map(|bias| (bias, gradient));
        Ok((Self { factors: exchanged_if(layer.transposed, [input, gradient]), weights, bias, update }, scratch))
    }
}
