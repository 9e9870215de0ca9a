//! The description of a dense layer.
#![forbid(unsafe_code)]

use std::fmt;
use std::str::FromStr;

use purlin_core::internal::{Input, element_count, invalid, parse_name};
use purlin_core::{DType, Device, Error, Result, View};
use purlin_matmul::internal::WeightParts;
use purlin_matmul::{Activation, Precision, Weights};

use crate::packed::Packed;
use purlin_matmul::engine::{Problem, Storage};

/// The order of the axes of a layer's 2-D weights.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum WeightsLayout {
    /// `[outputs, inputs]`, as PyTorch and candle store them.
    #[default]
    Nk,
    /// `[inputs, outputs]`.
    Kn,
}

impl fmt::Display for WeightsLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Nk => "nk",
            Self::Kn => "kn",
        })
    }
}

impl FromStr for WeightsLayout {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse_name("the weights' layout", text, &[Self::Nk, Self::Kn])
    }
}

/// A dense layer: `y = activation(x W^T + bias)`, for any number of rows of `x`.
///
/// The numbers of rows, inputs and outputs are each at most 2^30. Any of them may be 0.
#[derive(Debug, Clone, Copy, PartialEq)]
#[must_use]
pub struct Dense {
    /// `[O, C, I, M]`. A plain layer has `[1, 1, inputs, outputs]`.
    shape: [usize; 4],
    is_channel_layer: bool,
    layout: WeightsLayout,
    dtype: DType,
    output: Option<DType>,
    precision: Precision,
    pub(crate) activation: Activation,
}

impl Dense {
    /// An f32 layer from rows of `inputs` values to rows of `outputs` values.
    pub fn new(outputs: usize, inputs: usize) -> Self {
        Self {
            shape: [1, 1, inputs, outputs],
            is_channel_layer: false,
            layout: WeightsLayout::Nk,
            dtype: DType::F32,
            output: None,
            precision: Precision::F32,
            activation: Activation::Identity,
        }
    }

    /// The channel layer `Y[b,m,o] = sum over c,i of X[b,c,i] * W[o,c,i,m]`, given its weights' shape `[O, C, I, M]`.
    ///
    /// A row of `x` is `[C, I]`; a row of `y` and the bias are `[M, O]`. In a view, those two axes must merge into
    /// one: the outer stride is the inner one times the inner length.
    pub fn channels(weights_shape: [usize; 4]) -> Self {
        Self { shape: weights_shape, is_channel_layer: true, ..Self::new(0, 0) }
    }

    /// How 2-D weights are stored. The channel layer has only its own layout.
    pub fn weights_layout(self, layout: WeightsLayout) -> Self {
        Self { layout, ..self }
    }

    /// The type of the input and of the packed weights: f32, f16 or bf16. Sums are always kept in f32.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    /// The type of the output and the residual: the input's, which is the default, or f32.
    pub fn output_dtype(self, dtype: DType) -> Self {
        Self { output: Some(dtype), ..self }
    }

    /// How products may be computed.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// The function that is applied to each output.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Copies the weights into the layouts that the kernels read.
    ///
    /// On a GPU rows are padded, and f32 weights at the default precision are kept in two forms.
    pub fn pack(&self, device: &impl Device, weights: Weights<'_>) -> Result<Packed> {
        Packed::new(*self, device.to_any(), weights)
    }

    /// `[O, C, I, M]`, if this is the channel layer.
    pub(crate) fn channel_shape(&self) -> Option<[usize; 4]> {
        self.is_channel_layer.then_some(self.shape)
    }

    pub(crate) fn problem(&self, rows: usize) -> Result<Problem> {
        if self.is_channel_layer && self.layout != WeightsLayout::Nk {
            return Err(invalid("the weights' layout", self.layout, "left at its default for the channel layer"));
        }
        element_count("the weights", &self.shape)?;
        let [out_channels, in_channels, in_neurons, out_neurons] = self.shape;
        let problem = Problem {
            batch: 1,
            m: rows,
            n: out_neurons * out_channels,
            k: in_channels * in_neurons,
            dtype: self.dtype,
            output: self.output.unwrap_or(self.dtype),
            precision: self.precision,
            x: Storage::default(),
            w: Storage::default(),
            packed: true,
            window: None,
            y_transposed: false,
        };
        problem.validated(["the number of rows", "the number of outputs", "the number of inputs"])
    }

    pub(crate) fn bind_weights<'a>(&self, device: &impl Device, weights: Weights<'a>) -> Result<BoundWeights<'a>> {
        let WeightParts { weights, bias } = WeightParts::of(weights);
        let Problem { n, k, .. } = self.problem(0)?;
        let (shape, axes) = match (self.is_channel_layer, self.layout) {
            (true, _) => (self.shape, [3, 0, 1, 2]),
            (false, WeightsLayout::Nk) => ([1, 1, n, k], [0, 2, 1, 3]),
            (false, WeightsLayout::Kn) => ([1, 1, k, n], [0, 3, 1, 2]),
        };
        let values = if self.is_channel_layer {
            bind_floats("the weights", weights, device, shape)?
        } else {
            // Bound in two axes first, so that an error shows the shape that the caller knows.
            bind_floats("the weights", weights, device, [shape[2], shape[3]])?;
            bind_floats("the weights", weights, device, shape)?
        };
        Ok(BoundWeights {
            values,
            sizes: axes.map(|axis| shape[axis]),
            strides: axes.map(|axis| values.strides()[axis]),
            bias: bias.map(|bias| bind_floats("the bias", bias, device, [n])).transpose()?,
        })
    }
}

fn bind_floats<'a, const RANK: usize>(
    name: &'static str,
    view: View<'a>,
    device: &impl Device,
    shape: [usize; RANK],
) -> Result<Input<'a, RANK>> {
    if !view.dtype().is_float() {
        return Err(invalid(name, view.dtype(), "of a floating-point type"));
    }
    Input::bind(name, view, device, view.dtype(), shape)
}

/// A layer's weights as the caller stores them, in whatever floating-point type.
#[derive(Debug, Clone, Copy)]
pub(crate) struct BoundWeights<'a> {
    pub(crate) values: Input<'a, 4>,
    /// The outer and the inner axis of N, then those of K.
    pub(crate) sizes: [usize; 4],
    pub(crate) strides: [usize; 4],
    pub(crate) bias: Option<Input<'a, 1>>,
}

impl BoundWeights<'_> {
    pub(crate) fn row_offset(&self, n: usize) -> usize {
        n / self.sizes[1] * self.strides[0] + n % self.sizes[1] * self.strides[1]
    }

    /// The offsets of one row's elements from its first, in the order of K.
    pub(crate) fn k_offsets(&self) -> impl Iterator<Item = usize> + use<> {
        let ([_, _, outer, inner], [_, _, outer_stride, inner_stride]) = (self.sizes, self.strides);
        (0..outer).flat_map(move |a| (0..inner).map(move |b| a * outer_stride + b * inner_stride))
    }
}
