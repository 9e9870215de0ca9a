//! The caller's weights and bias.
#![forbid(unsafe_code)]

use purlin_core::internal::{Input, invalid};
use purlin_core::{AnyDevice, Result, View};
use purlin_layer::Weights;
use purlin_layer::internal::WeightParts;

use crate::problem::Conv2d;

/// The caller's weights and bias, checked.
pub(crate) struct Source<'a> {
    pub(crate) layer: &'a Conv2d,
    pub(crate) weights: Input<'a, 4>,
    pub(crate) bias: Option<Input<'a, 1>>,
}

impl<'a> Source<'a> {
    pub(crate) fn bind(layer: &'a Conv2d, device: &AnyDevice, weights: Weights<'a>) -> Result<Self> {
        let WeightParts { weights, bias } = WeightParts::of(weights);
        Ok(Self {
            layer,
            weights: bind_float("the weight tensor", weights, device, layer.weight_shape)?,
            bias: bias.map(|bias| bind_float("the bias", bias, device, [layer.filters()])).transpose()?,
        })
    }
}

fn bind_float<'a, const RANK: usize>(
    name: &'static str,
    view: View<'a>,
    device: &AnyDevice,
    shape: [usize; RANK],
) -> Result<Input<'a, RANK>> {
    if !view.dtype().is_float() {
        return Err(invalid(name, view.dtype(), "of a floating-point type"));
    }
    Input::bind(name, view, device, view.dtype(), shape)
}
