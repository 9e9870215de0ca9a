//! The convolution in candle, which takes NCHW and one padding, stride and dilation for both axes.
#![forbid(unsafe_code)]

use candle_core::{DType, Tensor};
use purlin_conv::Cpu;
use purlin_conv::internal::{Axis, Exact, ResidualOrder, position_of, reorder_from_nchw, reorder_to_nchw};
use purlin_harness::{Error, Result, Values, compare_at};

use super::spec::{BIAS, INPUT, RESIDUAL, Spec, WEIGHTS};
use crate::peers::{Entrant, candle};
use crate::product::activate_in_candle;

/// About how many multiply-adds a cross-check may cost.
const CROSS_CHECK_TERMS: usize = 1 << 22;

/// A problem's operands, in NCHW order.
struct Tensors {
    input: Tensor,
    weights: Tensor,
    bias: Option<Tensor>,
    residual: Option<Tensor>,
}

impl Tensors {
    /// The operands of the images from `first_image` on, in `dtype` if that is given.
    fn new(spec: &Spec, inputs: &[Values], first_image: usize, dtype: Option<DType>) -> Result<Self> {
        let Spec { settings, problem } = spec;
        let convert = |tensor: Tensor| tensor.to_dtype(dtype.unwrap_or(tensor.dtype())).map_err(Error::foreign);
        let images = |values: &Values, mut shape: [usize; 4]| {
            shape[0] -= first_image;
            let range = values.len() - shape.iter().product::<usize>()..values.len();
            let axes = reorder_to_nchw(settings.layout, [0, 1, 2, 3]);
            convert(candle::tensor_of(values, range, &shape)?)?.permute(axes.as_slice()).map_err(Error::foreign)
        };
        let bias = || convert(candle::tensor(&inputs[BIAS], &[settings.filters, 1, 1])?);
        Ok(Self {
            input: images(&inputs[INPUT], problem.input_shape().to_array())?,
            weights: convert(candle::tensor(&inputs[WEIGHTS], &settings.weight_shape())?)?,
            bias: settings.bias.then(bias).transpose()?,
            residual: settings
                .residual
                .map(|_| images(&inputs[RESIDUAL], problem.output_shape().to_array()))
                .transpose()?,
        })
    }

    /// The output's rows from `first_row` on, in the layout's order.
    fn run(&self, spec: &Spec, first_row: usize) -> candle_core::Result<Tensor> {
        let settings = &spec.settings;
        let mut sums = self.convolve(spec, first_row)?;
        if let Some(bias) = &self.bias {
            sums = sums.broadcast_add(bias)?;
        }
        let add_residual = |values: Tensor, order| match &self.residual {
            Some(residual) if settings.residual == Some(order) => {
                residual.narrow(2, first_row, values.dim(2)?)?.add(&values.to_dtype(residual.dtype())?)
            }
            _ => Ok(values),
        };
        let activated = activate_in_candle(add_residual(sums, ResidualOrder::BeforeActivation)?, settings.activation)?;
        let axes = reorder_from_nchw(settings.layout, [0, 1, 2, 3]);
        add_residual(activated, ResidualOrder::AfterActivation)?.permute(axes.as_slice())?.contiguous()
    }

    fn convolve(&self, spec: &Spec, first_row: usize) -> candle_core::Result<Tensor> {
        let (rows, columns) = (spec.problem.rows, spec.problem.columns);
        let (mut input, mut weights, mut padding) = (self.input.clone(), self.weights.clone(), rows.pad_before);
        if first_row > 0 || [rows.pad_after, columns.pad_before, columns.pad_after] != [padding; 3] {
            input = input.pad_with_zeros(2, rows.pad_before, rows.pad_after)?;
            input = input.narrow(2, first_row * rows.stride, input.dim(2)? - first_row * rows.stride)?;
            (input, padding) = (input.pad_with_zeros(3, columns.pad_before, columns.pad_after)?, 0);
        }
        let dilation = if rows.dilation == columns.dilation { rows.dilation } else { 1 };
        if rows.dilation != columns.dilation {
            weights = dilate(&dilate(&weights, 2, &rows)?, 3, &columns)?;
        }
        let (input, groups) = (input.contiguous()?, spec.settings.groups);
        if rows.stride == columns.stride {
            return input.conv2d(&weights, padding, rows.stride, dilation, groups);
        }
        subsample(&subsample(&input.conv2d(&weights, padding, 1, dilation, groups)?, 2, &rows)?, 3, &columns)
    }
}

/// Puts zeros between the taps along dimension `dim`.
fn dilate(weights: &Tensor, dim: usize, axis: &Axis) -> candle_core::Result<Tensor> {
    let spaced = weights.unsqueeze(dim + 1)?.pad_with_zeros(dim + 1, 0, axis.dilation - 1)?.flatten(dim, dim + 1)?;
    spaced.narrow(dim, 0, (axis.filter - 1) * axis.dilation + 1)?.contiguous()
}

/// Keeps the outputs along dimension `dim` that the stride reaches.
fn subsample(outputs: &Tensor, dim: usize, axis: &Axis) -> candle_core::Result<Tensor> {
    let kept = Tensor::arange_step(0, outputs.dim(dim)? as u32, axis.stride as u32, outputs.device())?;
    outputs.contiguous()?.index_select(&kept, dim)
}

/// Checks the end of `output`, which is all of a small one, against candle in f64.
pub(super) fn cross_check(spec: &Spec, inputs: &[Values], output: &Values) -> Result<()> {
    let Spec { settings, problem } = spec;
    // candle has no convolution of empty tensors.
    if inputs[INPUT].is_empty() || inputs[WEIGHTS].is_empty() {
        return Ok(());
    }
    let row_count = (CROSS_CHECK_TERMS / spec.taps() / settings.filters / problem.columns.output).max(1);
    let first_image = problem.batch.saturating_sub((row_count / problem.rows.output).max(1));
    let first_row = problem.rows.output.saturating_sub(row_count);
    let tensors = Tensors::new(spec, inputs, first_image, Some(DType::F64))?;
    let theirs = candle::values(&tensors.run(spec, first_row).map_err(Error::foreign)?)?;

    let shape = problem.output_shape();
    let row_of = |index| reorder_to_nchw(settings.layout, position_of(index, shape))[2];
    let from_first_image = output.len() / problem.batch * first_image..output.len();
    let indices: Vec<usize> = from_first_image.filter(|&index| row_of(index) >= first_row).collect();
    let expected = |index| {
        let value = theirs.get(indices.partition_point(|&other| other < index));
        spec.expected(Exact { value, ..spec.exact(inputs, index) })
    };
    let compared = compare_at(output, &shape, &indices, expected);
    compared.map(drop).map_err(|error| Error::wrong(format_args!("against candle, {error}")))
}

pub(super) fn peer(spec: &Spec, cpu: &Cpu, inputs: &[Values]) -> Entrant {
    candle::peer(cpu, || {
        let (rows, columns) = (spec.problem.rows, spec.problem.columns);
        // candle copies out each window. With unequal strides it makes those at stride 1.
        let skipped = if rows.stride == columns.stride { 1.0 } else { rows.stride as f64 * columns.stride as f64 };
        let windows = (spec.output_len() / spec.settings.filters.max(1) * spec.settings.groups) as f64 * skipped;
        candle::check_time(windows * spec.taps() as f64)?;
        let (spec, tensors) = (*spec, Tensors::new(spec, inputs, 0, None)?);
        Ok(move || tensors.run(&spec, 0))
    })
}
