//! The description of a dense layer.
#![forbid(unsafe_code)]

use std::fmt;
use std::str::FromStr;

use purlin_core::internal::{Input, element_count, invalid, parse_name};
use purlin_core::{DType, Device, Error, Result, View};
use purlin_layer::internal::WeightParts;
use purlin_layer::{Activation, Precision, Weights};

use purlin_gemm_cuda::{Problem, Storage, Writes};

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
    gated: bool,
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
            gated: false,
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

    /// Makes the layer `y = activation(x G^T + g) * (x U^T + u)`: SwiGLU with `Silu`, and GeGLU with `Gelu`.
    ///
    /// The weights and the bias then have twice the outputs: first the gate's G and g, and then U and u. A residual can
    /// only follow the product. The channel layer has no gate.
    pub fn gated(self, gated: bool) -> Self {
        Self { gated, ..self }
    }

    pub(crate) fn problem(&self, rows: usize) -> Result<Problem> {
        if self.is_channel_layer && self.layout != WeightsLayout::Nk {
            return Err(invalid("the weights' layout", self.layout, "left at its default for the channel layer"));
        }
        if self.is_channel_layer && self.gated {
            return Err(invalid("the channel layer", "gated", "without a gate"));
        }
        element_count("the weights", &self.shape)?;
        let [out_channels, in_channels, in_neurons, out_neurons] = self.shape;
        let problem = Problem {
            batch: 1,
            m: rows,
            n: (out_neurons * out_channels).saturating_mul(self.sums_an_output()),
            k: in_channels * in_neurons,
            dtype: self.dtype,
            output: self.output.unwrap_or(self.dtype),
            precision: self.precision,
            x: Storage::default(),
            w: Storage::default(),
            packed: true,
            window: None,
            y_transposed: false,
            gated: self.gated,
            curved: self.activation.is_curved(),
            writes: Writes::Matrices,
        };
        let outputs = if self.gated { "twice the number of outputs" } else { "the number of outputs" };
        problem.validated(["the number of rows", outputs, "the number of inputs"])
    }

    fn sums_an_output(&self) -> usize {
        1 + usize::from(self.gated)
    }

    pub(crate) fn bind_weights<'a>(&self, device: &impl Device, weights: Weights<'a>) -> Result<BoundWeights<'a>> {
        let WeightParts { weights, bias } = WeightParts::of(weights);
        let Problem { n, k, .. } = self.problem(0)?;
        // A gate's row and its partner's become neighbours, so that one thread holds both sums.
        let rows @ [outputs, halves] = [n / self.sums_an_output(), self.sums_an_output()];
        let (values, sizes, strides) = if self.is_channel_layer {
            let values = bind_floats("the weights", weights, device, self.shape)?;
            let [sizes, strides] = [self.shape, values.strides()].map(|[o, c, i, m]| [m, o, c, i]);
            (values, sizes, strides)
        } else {
            let is_kn = self.layout == WeightsLayout::Kn;
            let [outer, inner] = if is_kn { [k, n] } else { [n, k] };
            // Bound in two axes first, so that an error shows the shape that the caller knows.
            let steps = bind_floats("the weights", weights, device, [outer, inner])?.strides();
            let (row, term) = (steps[usize::from(is_kn)], steps[usize::from(!is_kn)]);
            let values = bind_floats("the weights", weights, device, [1, 1, outer, inner])?;
            (values, [outputs, halves, 1, k], [row, outputs * row, 0, term])
        };
        let bias = bias.map(|bias| bind_floats("the bias", bias, device, [n])).transpose()?;
        Ok(BoundWeights { values, sizes, strides, bias: bias.map(|values| BoundBias { values, sizes: rows }) })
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
    pub(crate) bias: Option<BoundBias<'a>>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct BoundBias<'a> {
    pub(crate) values: Input<'a, 1>,
    /// The outputs, and the sums of each.
    pub(crate) sizes: [usize; 2],
}

impl BoundBias<'_> {
    pub(crate) fn strides(&self) -> [usize; 2] {
        [1, self.sizes[0]].map(|step| step * self.values.strides()[0])
    }

    /// In the order of the sums.
    pub(crate) fn offsets(&self) -> impl Iterator<Item = usize> + use<> {
        let ([outputs, halves], [output_step, half_step]) = (self.sizes, self.strides());
        (0..outputs).flat_map(move |output| (0..halves).map(move |half| output * output_step + half * half_step))
    }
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
