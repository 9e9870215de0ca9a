//! The description of a layer, with its rank in its type.
#![forbid(unsafe_code)]

use purlin_core::{DType, Device, PlanOptions, Result};
use purlin_layer::{Activation, Precision, Weights};

use crate::geometry::{Layout, three_axes};
use crate::layer::Layer;
use crate::padding::Padding;
use crate::problem::Problem;
use crate::shells::Packed;
use crate::weight_gradient::WeightGradientPlan;

/// A 1-D layer, on tensors of 3 axes.
pub type Conv1d = Conv<1, 3>;
/// A 2-D layer, on tensors of 4 axes.
pub type Conv2d = Conv<2, 4>;
/// A 3-D layer, on tensors of 5 axes.
pub type Conv3d = Conv<3, 5>;

/// A convolution layer: [`Conv1d`], [`Conv2d`] or [`Conv3d`]. As in neural networks, the filter is not flipped.
///
/// The defaults are f32, NCHW, one group, a stride and a dilation of 1, and no padding or activation. The values are
/// checked by the methods that return a `Result`. No size along an axis, padding included, may reach 2^31.
#[derive(Debug, Clone, Copy, PartialEq)]
#[must_use]
pub struct Conv<const RANK: usize, const AXES: usize>(Layer);

#[doc(hidden)]
impl<const RANK: usize, const AXES: usize> AsRef<Layer> for Conv<RANK, AXES> {
    fn as_ref(&self) -> &Layer {
        &self.0
    }
}

impl<const RANK: usize, const AXES: usize> Conv<RANK, AXES> {
    /// A layer whose weights are `[filters, input channels / groups, ...]` and then the filter's sizes, whatever the layout.
    pub fn new(weight_shape: [usize; AXES]) -> Self {
        const { assert!(1 <= RANK && RANK <= 3 && AXES == RANK + 2, "a layer is a Conv1d, a Conv2d or a Conv3d") };
        Self(Layer::new(&weight_shape).expect("the rank was asserted"))
    }

    /// The step from one window to the next, along each axis from the outermost on.
    pub fn stride(self, stride: [usize; RANK]) -> Self {
        Self(Layer { stride: three_axes(&stride, 1), ..self.0 })
    }

    /// The step from one tap of a filter to the next, along each axis.
    pub fn dilation(self, dilation: [usize; RANK]) -> Self {
        Self(Layer { dilation: three_axes(&dilation, 1), ..self.0 })
    }

    /// The zeros around each image.
    pub fn padding(self, padding: Padding) -> Self {
        Self(Layer { padding, ..self.0 })
    }

    /// Makes it a transposed layer, as PyTorch has them: the weights are `[input channels, output channels / groups, ...]`.
    ///
    /// Along each axis, the output's size is `(input - 1) * stride + (filter - 1) * dilation + 1`, less the padding at
    /// both ends, plus the [output padding](Self::output_padding).
    ///
    /// ```
    /// use purlin_conv::{Conv1d, Cpu, Weights};
    ///
    /// let layer = Conv1d::new([1, 1, 3]).stride([2]).transposed().output_padding([1]);
    /// let mut y = [f32::NAN; 6];
    /// layer.pack(&Cpu::new(), Weights::new(&[1.0f32, 2.0, 3.0]))?.plan([1, 1, 2])?.run(&[1.0f32, 10.0], &mut y)?;
    /// assert_eq!(y, [1.0, 2.0, 13.0, 20.0, 30.0, 0.0]);
    /// # Ok::<(), purlin_conv::Error>(())
    /// ```
    pub fn transposed(self) -> Self {
        Self(Layer { transposed: true, ..self.0 })
    }

    /// More cells at the end of each axis of a transposed layer's output: fewer than its stride or its dilation.
    pub fn output_padding(self, cells: [usize; RANK]) -> Self {
        Self(Layer { output_padding: three_axes(&cells, 0), ..self.0 })
    }

    /// Splits channels and filters into this many independent parts. A depthwise layer has one for each input channel.
    pub fn groups(self, groups: usize) -> Self {
        Self(Layer { groups, ..self.0 })
    }

    /// The order of the axes of the input, the output, the residual and their gradients, in their shapes and their views.
    pub fn layout(self, layout: Layout) -> Self {
        Self(Layer { layout, ..self.0 })
    }

    /// What is applied to each output, after the bias.
    pub fn activation(self, activation: Activation) -> Self {
        Self(Layer { activation, ..self.0 })
    }

    /// How products may be computed.
    pub fn precision(self, precision: Precision) -> Self {
        Self(Layer { precision, ..self.0 })
    }

    /// The type of the input and of the output's gradient, to which the weights are rounded: f32, f16 or bf16. Sums are
    /// always taken in f32.
    pub fn dtype(self, dtype: DType) -> Self {
        Self(Layer { dtype, ..self.0 })
    }

    /// The type of the residual and of all that is written, gradients too: the input's, which is the default, or f32.
    pub fn output_dtype(self, dtype: DType) -> Self {
        Self(Layer { output_dtype: Some(dtype), ..self.0 })
    }

    /// The shape of the output for an input of `input_shape`. Both are in the layout's order.
    pub fn output_shape(&self, input_shape: [usize; AXES]) -> Result<[usize; AXES]> {
        Problem::new(&self.0, input_shape).map(|problem| problem.output_shape().to_array())
    }

    /// Copies the weights and the bias. Each plan then packs them into the forms that its kernels read.
    pub fn pack(&self, device: &impl Device, weights: Weights<'_>) -> Result<Packed<AXES>> {
        self.0.pack(&device.to_any(), weights).map(Packed)
    }

    /// Chooses and loads a kernel for the gradients of the weights and the bias, for inputs of `input_shape`.
    pub fn plan_weight_gradient(&self, device: &impl Device, input_shape: [usize; AXES]) -> Result<WeightGradientPlan> {
        self.plan_weight_gradient_with(device, input_shape, &PlanOptions::new())
    }

    /// Like [`plan_weight_gradient`](Self::plan_weight_gradient), with choices.
    pub fn plan_weight_gradient_with(
        &self,
        device: &impl Device,
        input_shape: [usize; AXES],
        options: &PlanOptions,
    ) -> Result<WeightGradientPlan> {
        self.0.plan_weight_gradient(&device.to_any(), &input_shape, options)
    }
}
