//! One pass of a convolution and its epilogue as one graph of cuDNN operations.
#![forbid(unsafe_code)]

use std::rc::Rc;

use cudarc::cudnn::sys::cudnnBackendAttributeName_t::{self as Name, *};
use cudarc::cudnn::sys::cudnnBackendDescriptorType_t::{self as Kind, *};
use cudarc::cudnn::sys::cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION;
use cudarc::cudnn::sys::cudnnDataType_t::*;
use cudarc::cudnn::sys::cudnnPointwiseMode_t::{self as Mode, *};
use purlin_conv::Activation;
use purlin_conv::internal::{Axis, Direction, ResidualOrder, reorder_from_nchw, reorder_to_nchw};
use purlin_core::DType;
use purlin_harness::{Error, Result};

use super::backend::Value::*;
use super::backend::{Descriptor, Handle};
use crate::conv::spec::{BIAS, INPUT, RESIDUAL, Spec, WEIGHTS};

/// An input's identifier is its place in the list of inputs. Tensors between operations come after this one.
pub(super) const OUTPUT: usize = 4;

/// What every allocation has. Some engines need 16 bytes or more.
const ALIGNMENT_BYTES: i64 = 32;

/// One elementwise operation.
#[derive(Clone, Copy)]
enum Step {
    Add(usize),
    Apply(Mode, Option<(Name, f64)>),
}

fn steps(spec: &Spec) -> Result<Vec<Step>> {
    let activation = match spec.problem.layer.activation {
        Activation::Identity => None,
        Activation::Relu => Some((CUDNN_POINTWISE_RELU_FWD, None)),
        Activation::Relu6 => Some((CUDNN_POINTWISE_RELU_FWD, Some((CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP, 6.0)))),
        Activation::LeakyRelu(slope) => {
            Some((CUDNN_POINTWISE_RELU_FWD, Some((CUDNN_ATTR_POINTWISE_RELU_LOWER_CLIP_SLOPE, slope.into()))))
        }
        Activation::Silu => Some((CUDNN_POINTWISE_SWISH_FWD, None)),
        Activation::Gelu => Some((CUDNN_POINTWISE_GELU_FWD, None)),
        Activation::GeluTanh => Some((CUDNN_POINTWISE_GELU_APPROX_TANH_FWD, None)),
        Activation::Sigmoid => Some((CUDNN_POINTWISE_SIGMOID_FWD, None)),
        Activation::Tanh => Some((CUDNN_POINTWISE_TANH_FWD, None)),
        Activation::Elu(alpha) => Some((CUDNN_POINTWISE_ELU_FWD, Some((CUDNN_ATTR_POINTWISE_ELU_ALPHA, alpha.into())))),
        other => return Err(Error::foreign(format_args!("cuDNN lacks {other}"))),
    };
    let residual = |order| (spec.settings.residual == Some(order)).then_some(Step::Add(RESIDUAL));
    // cuDNN's ready-made fusions want the residual before the bias.
    let steps = [
        residual(ResidualOrder::BeforeActivation),
        spec.settings.bias.then_some(Step::Add(BIAS)),
        activation.map(|(mode, parameter)| Step::Apply(mode, parameter)),
        residual(ResidualOrder::AfterActivation),
    ];
    Ok(steps.into_iter().flatten().collect())
}

fn signed(sizes: impl IntoIterator<Item = usize>) -> Vec<i64> {
    sizes.into_iter().map(|size| size as i64).collect()
}

/// cuDNN's operation for a direction, and its names for x, w, y, the convolution, alpha and beta.
fn operation(direction: Direction) -> (Kind, [Name; 6]) {
    match direction {
        Direction::Forward => (
            CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
            [
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
            ],
        ),
        Direction::Transposed => (
            CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
            [
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
            ],
        ),
        Direction::Weights => (
            CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
            [
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
            ],
        ),
    }
}

struct Builder<'a> {
    handle: &'a Handle,
    spec: &'a Spec,
}

impl Builder<'_> {
    /// The tensor with identifier `id`. The weights and their gradient have their channels where the input has.
    fn tensor(&self, id: usize) -> Result<Rc<Descriptor>> {
        let Spec { settings, problem } = self.spec;
        let images = |shape| reorder_to_nchw(settings.layout, shape);
        let (second, output) = if self.spec.is_of_weights() {
            (images(problem.layer_shapes()[1]), problem.output_shape())
        } else {
            (problem.layer.weight_shape(), images(problem.output_shape()))
        };
        let (dtype, mut shape) = match id {
            INPUT => (settings.dtype, images(problem.input_shape()).to_vec()),
            WEIGHTS => (settings.dtype, second.to_vec()),
            BIAS => (settings.dtype, [1, settings.out, 1, 1, 1][..settings.rank + 2].to_vec()),
            RESIDUAL | OUTPUT => (settings.output_dtype, output.to_vec()),
            _ => (DType::F32, output.to_vec()),
        };
        if settings.rank == 1 {
            shape.insert(2, 1);
        }
        let data_type = match dtype {
            DType::F16 => CUDNN_DATA_HALF,
            DType::BF16 => CUDNN_DATA_BFLOAT16,
            _ => CUDNN_DATA_FLOAT,
        };
        let laid_out = reorder_from_nchw(settings.layout, shape.clone());
        let steps = (1..=shape.len()).map(|inner| laid_out[inner..].iter().product());
        let strides = reorder_to_nchw(settings.layout, steps.collect::<Vec<usize>>());
        let attributes = [
            (CUDNN_ATTR_TENSOR_DATA_TYPE, DataType(data_type)),
            (CUDNN_ATTR_TENSOR_DIMENSIONS, Integers(&signed(shape))),
            (CUDNN_ATTR_TENSOR_STRIDES, Integers(&signed(strides))),
            (CUDNN_ATTR_TENSOR_UNIQUE_ID, Integers(&[id as i64])),
            (CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, Integers(&[ALIGNMENT_BYTES])),
            (CUDNN_ATTR_TENSOR_IS_VIRTUAL, Flag(id > OUTPUT)),
        ];
        self.handle.describe(CUDNN_BACKEND_TENSOR_DESCRIPTOR, &attributes)
    }

    /// cuDNN takes the number of groups from the shapes. A 1-D layer is a 2-D one with one row.
    fn convolution(&self, output: usize) -> Result<Rc<Descriptor>> {
        let Spec { settings, problem } = self.spec;
        let axes = &problem.axes()[3 - settings.rank.max(2)..];
        let each = |field: fn(&Axis) -> usize| signed(axes.iter().map(field));
        let attributes = [
            (CUDNN_ATTR_CONVOLUTION_COMP_TYPE, DataType(CUDNN_DATA_FLOAT)),
            (CUDNN_ATTR_CONVOLUTION_CONV_MODE, Convolution(CUDNN_CROSS_CORRELATION)),
            (CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, Integers(&[axes.len() as i64])),
            (CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, Integers(&each(|axis| axis.pad_before))),
            (CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, Integers(&each(|axis| axis.pad_after))),
            (CUDNN_ATTR_CONVOLUTION_DILATIONS, Integers(&each(|axis| axis.dilation))),
            (CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, Integers(&each(|axis| axis.stride))),
        ];
        let convolution = self.handle.describe(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR, &attributes)?;
        let ids = match problem.direction {
            Direction::Forward => [INPUT, WEIGHTS, output],
            Direction::Transposed => [output, WEIGHTS, INPUT],
            Direction::Weights if settings.transposed => [WEIGHTS, output, INPUT],
            Direction::Weights => [INPUT, output, WEIGHTS],
        };
        let ([x, w, y], (kind, names)) = (ids.map(|id| self.tensor(id)), operation(problem.direction));
        let values = [Part(&x?), Part(&w?), Part(&y?), Part(&convolution), Float(1.0), Float(0.0)];
        self.handle.describe(kind, &names.into_iter().zip(values).collect::<Vec<_>>())
    }

    fn pointwise(&self, step: Step, input: usize, output: usize) -> Result<Rc<Descriptor>> {
        let (mode, parameter, addend) = match step {
            Step::Add(id) => (CUDNN_POINTWISE_ADD, None, Some(self.tensor(id)?)),
            Step::Apply(mode, parameter) => (mode, parameter, None),
        };
        let mut attributes = vec![
            (CUDNN_ATTR_POINTWISE_MODE, Pointwise(mode)),
            (CUDNN_ATTR_POINTWISE_MATH_PREC, DataType(CUDNN_DATA_FLOAT)),
        ];
        attributes.extend(parameter.map(|(name, value)| (name, Double(value))));
        let function = self.handle.describe(CUDNN_BACKEND_POINTWISE_DESCRIPTOR, &attributes)?;
        let (input, output) = (self.tensor(input)?, self.tensor(output)?);
        let mut attributes = vec![
            (CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, Part(&function)),
            (CUDNN_ATTR_OPERATION_POINTWISE_XDESC, Part(&input)),
            (CUDNN_ATTR_OPERATION_POINTWISE_YDESC, Part(&output)),
        ];
        attributes.extend(addend.as_ref().map(|addend| (CUDNN_ATTR_OPERATION_POINTWISE_BDESC, Part(addend))));
        self.handle.describe(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR, &attributes)
    }
}

pub(super) fn graph(handle: &Handle, spec: &Spec) -> Result<Rc<Descriptor>> {
    let (builder, steps) = (Builder { handle, spec }, steps(spec)?);
    // Identifiers count down, so that the last operation writes `OUTPUT`.
    let sums = OUTPUT + steps.len();
    let mut operations = vec![builder.convolution(sums)?];
    for (done, step) in steps.into_iter().enumerate() {
        operations.push(builder.pointwise(step, sums - done, sums - done - 1)?);
    }
    let attributes =
        [(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, Handle(handle)), (CUDNN_ATTR_OPERATIONGRAPH_OPS, Parts(&operations))];
    handle.describe(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, &attributes)
}
