//! The caller's weights and bias.
#![forbid(unsafe_code)]

use purlin_core::internal::{Input, invalid};
use purlin_core::{AnyDevice, Result, View};
use purlin_layer::Weights;
use purlin_layer::internal::WeightParts;

use crate::layer::Layer;

/// The caller's weights and bias, checked.
pub(crate) struct Source<'a> {
    pub(crate) weights: Input<'a, 5>,
    pub(crate) bias: Option<Input<'a, 1>>,
}

impl<'a> Source<'a> {
    pub(crate) fn bind(layer: &Layer, device: &AnyDevice, weights: Weights<'a>) -> Result<Self> {
        let (WeightParts { weights, bias }, channels) = (WeightParts::of(weights), [layer.output_channels()]);
        Ok(Self {
            weights: bind_float("the weight tensor", weights, device, layer.weight_sizes, &layer.weight_shape())?,
            bias: bias.map(|bias| bind_float("the bias", bias, device, channels, &channels)).transpose()?,
        })
    }
}

fn bind_float<'a, const RANK: usize>(
    name: &'static str,
    view: View<'a>,
    device: &AnyDevice,
    sizes: [usize; RANK],
    shown: &[usize],
) -> Result<Input<'a, RANK>> {
    if !view.dtype().is_float() {
        return Err(invalid(name, view.dtype(), "of a floating-point type"));
    }
    Input::bind_shown_as(name, view, device, view.dtype(), sizes, shown)
}
