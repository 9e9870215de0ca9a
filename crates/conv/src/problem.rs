//! The description of a layer, and of a layer on one input shape.
#![forbid(unsafe_code)]

use std::fmt;

use purlin_core::internal::{Dims, element_count, invalid, too_large};
use purlin_core::{DType, Result};
use purlin_layer::internal::check_types;
use purlin_layer::{Activation, Precision};

use crate::geometry::{Axis, Layout, MAX_SIZE, Padding, reorder_from_nchw, reorder_to_nchw};

/// A 2-D convolution layer. As in neural networks, the filter is not flipped.
///
/// The defaults are f32, NCHW, one group, a stride and a dilation of 1, and no padding or activation. The values are
/// checked by [`pack`](Self::pack) and [`output_shape`](Self::output_shape). No size along an axis, padding included,
/// may reach 2^31.
#[derive(Debug, Clone, Copy, PartialEq)]
#[must_use]
pub struct Conv2d {
    pub(crate) weight_shape: [usize; 4],
    pub(crate) stride: [usize; 2],
    pub(crate) dilation: [usize; 2],
    pub(crate) padding: Padding,
    pub(crate) groups: usize,
    pub(crate) layout: Layout,
    pub(crate) activation: Activation,
    pub(crate) precision: Precision,
    pub(crate) dtype: DType,
    output_dtype: Option<DType>,
}

impl Conv2d {
    /// A layer whose weights are `[filters, input channels / groups, height, width]`, whatever the layout.
    pub fn new(weight_shape: [usize; 4]) -> Self {
        Self {
            weight_shape,
            stride: [1, 1],
            dilation: [1, 1],
            padding: Padding::Valid,
            groups: 1,
            layout: Layout::Nchw,
            activation: Activation::Identity,
            precision: Precision::F32,
            dtype: DType::F32,
            output_dtype: None,
        }
    }

    /// The step from one window to the next, down and across.
    pub fn stride(self, stride: [usize; 2]) -> Self {
        Self { stride, ..self }
    }

    /// The step from one tap of a filter to the next, down and across.
    pub fn dilation(self, dilation: [usize; 2]) -> Self {
        Self { dilation, ..self }
    }

    /// The zeros around each image.
    pub fn padding(self, padding: Padding) -> Self {
        Self { padding, ..self }
    }

    /// Splits channels and filters into this many independent parts. A depthwise layer has one for each input channel.
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// The order of the axes of the input, the output and the residual, in their shapes and their views.
    pub fn layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    /// What is applied to each output, after the bias.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// How products may be computed.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// The type of the input, to which the weights are rounded: f32, f16 or bf16. Sums are always taken in f32.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    /// The type of the output and the residual: the input's, which is the default, or f32.
    pub fn output_dtype(self, dtype: DType) -> Self {
        Self { output_dtype: Some(dtype), ..self }
    }

    /// The shape of the output for an input of `input_shape`. Both are in the layout's order.
    pub fn output_shape(&self, input_shape: [usize; 4]) -> Result<[usize; 4]> {
        Problem::new(self, input_shape).map(|problem| problem.output_shape())
    }

    pub(crate) fn output_type(&self) -> DType {
        self.output_dtype.unwrap_or(self.dtype)
    }

    pub(crate) fn filters(&self) -> usize {
        self.weight_shape[0]
    }

    pub(crate) fn group_filters(&self) -> usize {
        self.filters() / self.groups
    }

    pub(crate) fn group_channels(&self) -> usize {
        self.weight_shape[1]
    }

    pub(crate) fn filter_size(&self) -> [usize; 2] {
        [self.weight_shape[2], self.weight_shape[3]]
    }

    /// The number of weights in one filter.
    pub(crate) fn taps(&self) -> usize {
        self.weight_shape[1..].iter().product()
    }

    /// The steps between the filters and between the taps of depthwise weights, which lie as the input does.
    pub(crate) fn depthwise_steps(&self) -> [usize; 2] {
        if self.layout == Layout::Nhwc { [1, self.filters()] } else { [self.taps(), 1] }
    }

    /// The channel within the group, the row and the column of a filter's weight number `tap`.
    pub(crate) fn tap_position(&self, tap: usize) -> [usize; 3] {
        let [rows, columns] = self.filter_size();
        [tap / columns / rows, tap / columns % rows, tap % columns]
    }

    /// Checks all that does not depend on the input's shape.
    pub(crate) fn validate(&self) -> Result<()> {
        check_types(self.dtype, self.output_type())?;
        check_positive("stride", &self.stride)?;
        check_positive("dilation", &self.dilation)?;
        check_positive("groups", &[self.groups])?;
        check_positive("the filter's size", &self.filter_size())?;
        check_sizes("the shape of the weights", &self.weight_shape)?;
        if !self.filters().is_multiple_of(self.groups) {
            let expected = format_args!("a divisor of the number of filters, {}", self.filters());
            return Err(invalid("groups", self.groups, expected));
        }
        Ok(())
    }
}

fn check_positive(argument: &'static str, values: &[usize]) -> Result<()> {
    if values.contains(&0) {
        return Err(invalid(argument, Dims(values), "at least 1"));
    }
    check_each_size(argument, values)
}

fn check_each_size(argument: &'static str, sizes: &[usize]) -> Result<()> {
    if sizes.iter().any(|&size| size > MAX_SIZE) {
        return Err(too_large(argument, Dims(sizes), format_args!("{MAX_SIZE} along each axis")));
    }
    Ok(())
}

pub(crate) fn check_sizes(argument: &'static str, shape: &[usize]) -> Result<()> {
    check_each_size(argument, shape).and(element_count(argument, shape).map(drop))
}

/// A valid layer on a valid input shape.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Problem {
    /// The layer.
    pub layer: Conv2d,
    /// The number of images.
    pub batch: usize,
    /// The vertical axis.
    pub rows: Axis,
    /// The horizontal axis.
    pub columns: Axis,
}

impl Problem {
    /// Checks `layer`, and `input_shape`, which is in the layout's order.
    pub fn new(layer: &Conv2d, input_shape: [usize; 4]) -> Result<Self> {
        layer.validate()?;
        check_sizes("the input's shape", &input_shape)?;
        let [batch, channels, height, width] = reorder_to_nchw(layer.layout, input_shape);
        let (groups, group_channels) = (layer.groups, layer.group_channels());
        let needed = groups as u64 * group_channels as u64;
        if channels as u64 != needed {
            let expected = format_args!("{needed}: the weights' {group_channels} times groups, which is {groups}");
            return Err(invalid("the number of input channels", channels, expected));
        }
        let axis = |index: usize, input| {
            let window = [layer.filter_size()[index], layer.stride[index], layer.dilation[index]];
            Axis::new(index, input, window, layer.padding)
        };
        let problem = Self { layer: *layer, batch, rows: axis(0, height)?, columns: axis(1, width)? };
        element_count("the output's shape", &problem.output_shape())?;
        Ok(problem)
    }

    /// The input's shape, in the layout's order.
    pub fn input_shape(&self) -> [usize; 4] {
        let channels = self.layer.groups * self.layer.group_channels();
        reorder_from_nchw(self.layer.layout, [self.batch, channels, self.rows.input, self.columns.input])
    }

    /// The output's shape, in the layout's order.
    pub fn output_shape(&self) -> [usize; 4] {
        reorder_from_nchw(self.layer.layout, [self.batch, self.layer.filters(), self.rows.output, self.columns.output])
    }

    /// The number of output positions in all images.
    pub(crate) fn pixels(&self) -> usize {
        self.batch * self.rows.output * self.columns.output
    }
}

impl Problem {
    /// Whether each output pixel is made of the input pixel in the same place, and of no other.
    pub(crate) fn is_pointwise(&self) -> bool {
        [self.rows, self.columns]
            .iter()
            .all(|axis| (axis.filter, axis.stride, axis.pad_before + axis.pad_after) == (1, 1, 0))
    }
}

/// As a tuning names it.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (
            Conv2d { weight_shape, stride, dilation, groups, layout, precision, dtype, .. },
            Self { rows, columns, .. },
        ) = (&self.layer, self);
        let (shape, pad) =
            (self.input_shape(), [rows.pad_before, columns.pad_before, rows.pad_after, columns.pad_after]);
        let [shape, weights, stride, dilation, pad] = [&shape[..], weight_shape, stride, dilation, &pad].map(Dims);
        write!(
            f,
            "conv:shape={shape},weights={weights},stride={stride},dilation={dilation},pad={pad},groups={groups}"
        )?;
        write!(f, ",layout={layout},dtype={dtype},output-dtype={},precision={precision}", self.layer.output_type())?;
        f.write_str(if self.layer.activation.is_curved() { ",curved" } else { "" })
    }
}
