//! The description of a layer of any rank.
#![forbid(unsafe_code)]

use purlin_core::internal::{Dims, element_count, invalid, too_large};
use purlin_core::{DType, Result};
use purlin_layer::internal::check_types;
use purlin_layer::{Activation, Precision};

use crate::geometry::{Layout, MAX_SIZE, Shape, five_axes, reorder_from_nchw, three_axes};
use crate::padding::Padding;

/// What a [`Conv`](crate::Conv) holds, whose methods explain the fields. There are three spatial axes; those that the
/// layer lacks are the first, and have a size of 1.
///
/// Filters and channels are the first and second axis of the weights. For a transposed layer they are thus those of
/// the plain convolution that it is the transpose of: its input has the filters, and its output the channels.
#[derive(Debug, Clone, Copy, PartialEq)]
#[allow(missing_docs)]
pub struct Layer {
    pub(crate) rank: usize,
    pub(crate) weight_sizes: [usize; 5],
    pub(crate) stride: [usize; 3],
    pub(crate) dilation: [usize; 3],
    pub(crate) output_padding: [usize; 3],
    pub padding: Padding,
    pub transposed: bool,
    pub groups: usize,
    pub layout: Layout,
    pub activation: Activation,
    pub precision: Precision,
    pub dtype: DType,
    pub output_dtype: Option<DType>,
}

impl AsRef<Self> for Layer {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl Layer {
    /// A layer with the defaults, whose weights have 3, 4 or 5 axes.
    pub fn new(weight_shape: &[usize]) -> Result<Self> {
        if !(3..=5).contains(&weight_shape.len()) {
            return Err(invalid("the shape of the weights", Dims(weight_shape), "one of 3, 4 or 5 axes"));
        }
        Ok(Self {
            rank: weight_shape.len() - 2,
            weight_sizes: five_axes(weight_shape),
            stride: [1; 3],
            dilation: [1; 3],
            output_padding: [0; 3],
            padding: Padding::Valid,
            transposed: false,
            groups: 1,
            layout: Layout::Nchw,
            activation: Activation::Identity,
            precision: Precision::F32,
            dtype: DType::F32,
            output_dtype: None,
        })
    }

    /// With one stride for all axes, or one for each.
    pub fn with_stride(self, stride: &[usize]) -> Result<Self> {
        Ok(Self { stride: self.per_axis("stride", stride, 1)?, ..self })
    }

    /// With one dilation for all axes, or one for each.
    pub fn with_dilation(self, dilation: &[usize]) -> Result<Self> {
        Ok(Self { dilation: self.per_axis("dilation", dilation, 1)?, ..self })
    }

    /// With one output padding for all axes, or one for each.
    pub fn with_output_padding(self, cells: &[usize]) -> Result<Self> {
        Ok(Self { output_padding: self.per_axis("output padding", cells, 0)?, ..self })
    }

    fn per_axis(&self, argument: &'static str, values: &[usize], missing: usize) -> Result<[usize; 3]> {
        match *values {
            [all] => Ok(three_axes(&[all; 3][..self.rank], missing)),
            _ if values.len() == self.rank => Ok(three_axes(values, missing)),
            _ => Err(invalid(
                argument,
                Dims(values),
                format_args!("one number, or one for each axis of a {}-D layer", self.rank),
            )),
        }
    }

    /// The number of spatial axes.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The shape of the weights and of their gradient.
    pub fn weight_shape(&self) -> Shape {
        Shape::of_rank(self.rank, self.weight_sizes)
    }

    /// The channels of a valid layer's own output, and so the length of its bias.
    pub fn output_channels(&self) -> usize {
        if self.transposed { self.channels() } else { self.filters() }
    }

    /// The type of every pass's result.
    pub fn output_type(&self) -> DType {
        self.output_dtype.unwrap_or(self.dtype)
    }

    /// Of values for three axes, those of the axes that the layer has.
    pub(crate) fn own<'a>(&self, values: &'a [usize]) -> &'a [usize] {
        &values[values.len() - self.rank..]
    }

    /// How callers know a tensor of these sizes in NCDHW order.
    pub(crate) fn shape_of(&self, sizes: [usize; 5]) -> Shape {
        reorder_from_nchw(self.layout, Shape::of_rank(self.rank, sizes))
    }

    pub(crate) fn filters(&self) -> usize {
        self.weight_sizes[0]
    }

    pub(crate) fn channels(&self) -> usize {
        self.groups.saturating_mul(self.group_channels())
    }

    pub(crate) fn group_filters(&self) -> usize {
        self.filters() / self.groups
    }

    pub(crate) fn group_channels(&self) -> usize {
        self.weight_sizes[1]
    }

    /// The filter's rows and columns.
    pub(crate) fn filter_size(&self) -> [usize; 2] {
        [self.weight_sizes[3], self.weight_sizes[4]]
    }

    /// The number of weights in one channel of a filter.
    pub(crate) fn window(&self) -> usize {
        self.weight_sizes[2..].iter().product()
    }

    /// The number of weights in one filter.
    pub(crate) fn taps(&self) -> usize {
        self.group_channels() * self.window()
    }

    /// The steps between the filters and between the taps of depthwise weights, which lie as the input does.
    pub(crate) fn depthwise_steps(&self) -> [usize; 2] {
        if self.layout == Layout::Nhwc { [1, self.filters()] } else { [self.taps(), 1] }
    }

    /// The channel within the group, the row and the column of weight number `tap` of a filter without depth.
    pub(crate) fn tap_position(&self, tap: usize) -> [usize; 3] {
        let [rows, columns] = self.filter_size();
        [tap / columns / rows, tap / columns % rows, tap % columns]
    }

    /// Checks all that does not depend on the input's shape.
    pub(crate) fn validate(&self) -> Result<()> {
        check_types(self.dtype, self.output_type())?;
        check_positive("stride", self.own(&self.stride))?;
        check_positive("dilation", self.own(&self.dilation))?;
        check_positive("groups", &[self.groups])?;
        check_positive("the filter's size", self.own(&self.weight_sizes))?;
        check_sizes("the shape of the weights", &self.weight_shape())?;
        if !self.filters().is_multiple_of(self.groups) {
            let what = if self.transposed { "input channels" } else { "filters" };
            let expected = format_args!("a divisor of the number of {what}, {}", self.filters());
            return Err(invalid("groups", self.groups, expected));
        }
        check_each_size("the number of output channels", &[self.output_channels()])?;
        self.padding.check_rank(self.rank)?;
        self.check_output_padding()
    }

    fn check_output_padding(&self) -> Result<()> {
        let [cells, stride, dilation] =
            [&self.output_padding, &self.stride, &self.dilation].map(|all| Dims(self.own(all)));
        let refuse = |expected: std::fmt::Arguments<'_>| Err(invalid("output padding", cells, expected));
        match self.output_padding {
            [0, 0, 0] => Ok(()),
            _ if !self.transposed => refuse(format_args!("0 unless the layer is transposed")),
            _ if self.padding.is_same() => refuse(format_args!("0 with the padding {}", self.padding)),
            all if (0..3).all(|axis| all[axis] < self.stride[axis].max(self.dilation[axis])) => Ok(()),
            _ => refuse(format_args!("less than the stride ({stride}) or the dilation ({dilation}) along each axis")),
        }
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
