//! Every pass in candle, which takes NCHW, one or two spatial axes, and one padding, stride and dilation for both.
#![forbid(unsafe_code)]

use candle_core::{DType, Tensor, Var};
use purlin_conv::internal::{Axis, Direction, Exact, Pass, index_of, position_of, reorder_from_nchw, reorder_to_nchw};
use purlin_conv::{Cpu, Layout};
use purlin_harness::{Error, Reference, Result, Values};

use super::spec::{BIAS, INPUT, RESIDUAL, Spec, WEIGHTS};
use crate::peers::{Entrant, candle};
use crate::product::Epilogue;

/// About how many multiply-adds a cross-check may cost.
const CROSS_CHECK_TERMS: usize = 1 << 22;

type Computed = candle_core::Result<Tensor>;

/// The cells of the padded x that lie under the windows.
fn reach(axis: &Axis) -> usize {
    (axis.output - 1) * axis.stride + (axis.filter - 1) * axis.dilation + 1
}

/// Whether candle has an operation for these axes.
fn is_native(axes: &[Axis]) -> bool {
    axes.len() < 3 && axes.iter().all(|axis| (axis.stride, axis.dilation) == (axes[0].stride, axes[0].dilation))
}

/// The positions of the padded x that `tap` lies on.
fn positions(axis: &Axis, tap: usize, like: &Tensor) -> Computed {
    Tensor::from_iter((0..axis.output).map(|window| (window * axis.stride + tap * axis.dilation) as u32), like.device())
}

/// Applies `operation` to each slice along the outermost spatial axis.
fn by_slices(images: &Tensor, operation: impl FnOnce(&Tensor) -> Computed) -> Computed {
    let results = operation(&images.transpose(1, 2)?.flatten(0, 1)?.contiguous()?)?;
    results.reshape([&[images.dim(0)?, images.dim(2)?], &results.dims()[1..]].concat())?.transpose(1, 2)?.contiguous()
}

/// y from x, around which candle puts `padding` if it has an operation for these axes. Otherwise that is 0.
fn convolve(x: &Tensor, w: &Tensor, axes: &[Axis], padding: usize, groups: usize) -> Computed {
    let outer @ Axis { stride, dilation, .. } = &axes[0];
    // candle 0.11 gets the weights' gradient of `conv1d` wrong for several images.
    if axes.len() == 1 && w.track_op() {
        return x.unsqueeze(2)?.contiguous()?.conv2d(&w.unsqueeze(2)?, 0, *stride, *dilation, groups)?.squeeze(2);
    }
    if is_native(axes) {
        let operation = if axes.len() == 1 { Tensor::conv1d } else { Tensor::conv2d };
        return operation(&x.contiguous()?, w, padding, *stride, *dilation, groups);
    }
    let of_tap = |tap| {
        let (slices, w) = (x.contiguous()?.index_select(&positions(outer, tap, x)?, 2)?, w.get_on_dim(2, tap)?);
        by_slices(&slices, |x| convolve(x, &w.contiguous()?, &axes[1..], 0, groups))
    };
    (1..outer.filter).try_fold(of_tap(0)?, |sum, tap| sum + of_tap(tap)?)
}

/// The padded x from y, as far as the windows reach, for one group.
fn spread(y: &Tensor, w: &Tensor, axes: &[Axis]) -> Computed {
    let (outer @ Axis { stride, dilation, .. }, y, w) = (&axes[0], y.contiguous()?, w.contiguous()?);
    match axes.len() {
        // Without an output padding, candle 0.11 gets all images but the first wrong.
        1 => y.conv_transpose1d(&w, 0, 1, *stride, *dilation, 1)?.narrow(2, 0, reach(outer)),
        _ if is_native(axes) => y.conv_transpose2d(&w, 0, 0, *stride, *dilation),
        _ => {
            let shape: Vec<usize> = [y.dim(0)?, w.dim(1)?].into_iter().chain(axes.iter().map(reach)).collect();
            (0..outer.filter).try_fold(Tensor::zeros(shape, y.dtype(), y.device())?, |sum, tap| {
                let slices = by_slices(&y, |y| spread(y, &w.get_on_dim(2, tap)?, &axes[1..]))?;
                sum.index_add(&positions(outer, tap, &y)?, &slices, 2)
            })
        }
    }
}

/// The cells of the padded x that lie under the windows.
fn padded(x: &Tensor, axes: &[Axis]) -> Computed {
    (2..).zip(axes).try_fold(x.clone(), |x, (dim, axis)| {
        x.pad_with_zeros(dim, axis.pad_before, axis.pad_after)?.narrow(dim, 0, reach(axis))
    })
}

fn forward(x: &Tensor, w: &Tensor, axes: &[Axis], groups: usize) -> Computed {
    let padding = axes[0].pad_before;
    if is_native(axes) && axes.iter().all(|axis| [axis.pad_before, axis.pad_after] == [padding; 2]) {
        let y = convolve(x, w, axes, padding, groups)?;
        return (2..).zip(axes).try_fold(y, |y, (dim, axis)| y.narrow(dim, 0, axis.output));
    }
    convolve(&padded(x, axes)?, w, axes, 0, groups)
}

fn transposed(y: &Tensor, w: &Tensor, axes: &[Axis], groups: usize) -> Computed {
    let parts = y.chunk(groups, 1)?.into_iter().zip(w.chunk(groups, 0)?).map(|(y, w)| spread(&y, &w, axes));
    (2..).zip(axes).try_fold(Tensor::cat(&parts.collect::<Result<Vec<_>, _>>()?, 1)?, |x, (dim, axis)| {
        let unread = (axis.pad_before + axis.input).saturating_sub(reach(axis));
        x.pad_with_zeros(dim, 0, unread)?.narrow(dim, axis.pad_before, axis.input)
    })
}

/// By candle's backpropagation, which takes the rows that no window reads for the columns too. So it gets none.
fn weight_gradient(x: &Tensor, y: &Tensor, axes: &[Axis], groups: usize) -> Computed {
    let shape: Vec<usize> =
        [y.dim(1)?, x.dim(1)? / groups].into_iter().chain(axes.iter().map(|axis| axis.filter)).collect();
    let w = Var::zeros(shape, x.dtype(), x.device())?;
    let gradients = (convolve(&padded(x, axes)?, &w, axes, 0, groups)? * y)?.sum_all()?.backward()?;
    gradients.get(&w).cloned().ok_or_else(|| candle_core::Error::msg("candle gave the weights no gradient"))
}

/// The first outputs along each axis, as a problem of their own. Shapes are in NCHW order.
struct Corner {
    axes: Vec<Axis>,
    groups: usize,
    /// Those of the input, the weights and the output, or of what stands in their places.
    shapes: [Vec<usize>; 3],
}

/// The largest corner of `sizes` with at most `count` cells, of which it has at least one.
fn corner_of(sizes: &[usize], mut count: usize) -> Vec<usize> {
    let mut corner = sizes.to_vec();
    for size in corner.iter_mut().rev() {
        (*size, count) = (count.min(*size).max(1), count / (*size).max(1));
    }
    corner
}

impl Corner {
    /// One with up to `outputs`, but at least all channels of a pixel, or all taps of a filter's channel.
    fn new(Spec { settings, problem }: &Spec, outputs: usize) -> Self {
        let (mut axes, mut weights) = (settings.own(&problem.axes()).to_vec(), problem.layer.weight_shape().to_vec());
        let (mut batch, mut groups) = (problem.batch, settings.groups);
        if problem.direction == Direction::Weights {
            let taps: usize = weights[2..].iter().product();
            let kept = corner_of(&[groups, weights[0] / groups, weights[1]], outputs / taps);
            (groups, weights[0], weights[1]) = (kept[0], kept[0] * kept[1], kept[2]);
        } else {
            let mut pixels = reorder_to_nchw(settings.layout, problem.output_shape().to_vec());
            let channels = pixels.remove(1);
            let kept = corner_of(&pixels, outputs / channels.max(1));
            batch = kept[0];
            for (axis, &size) in axes.iter_mut().zip(&kept[1..]) {
                if problem.direction == Direction::Forward {
                    axis.output = size;
                    axis.input = axis.input.min((reach(axis) + axis.stride).saturating_sub(axis.pad_before).max(1));
                } else {
                    axis.input = size;
                    axis.output = axis.output.min((size + axis.pad_before).div_ceil(axis.stride));
                }
            }
        }
        let images =
            |channels, size: fn(&Axis) -> usize| [batch, channels].into_iter().chain(axes.iter().map(size)).collect();
        let (x, y) = (images(groups * weights[1], |axis| axis.input), images(weights[0], |axis| axis.output));
        let shapes = match problem.direction {
            Direction::Forward => [x, weights, y],
            Direction::Transposed => [y, weights, x],
            Direction::Weights if settings.transposed => [y, x, weights],
            Direction::Weights => [x, y, weights],
        };
        Self { axes, groups, shapes }
    }
}

/// The layouts of what stands in the places of the input, the weights and the output.
fn layouts(spec: &Spec) -> [Layout; 3] {
    let layout = spec.settings.layout;
    if spec.is_of_weights() { [layout, layout, Layout::Nchw] } else { [layout, Layout::Nchw, layout] }
}

/// The row-major index in `whole` of that in its corner of `shape`.
fn index_in(whole: &[usize], shape: &[usize], index: usize) -> usize {
    if whole == shape { index } else { index_of(&position_of(index, shape.to_vec())[..], whole) }
}

/// A corner's operands, in NCHW order.
struct Tensors {
    corner: Corner,
    factors: [Tensor; 2],
    bias: Option<Tensor>,
    residual: Option<Tensor>,
}

impl Tensors {
    /// In `dtype` if that is given.
    fn new(spec: &Spec, inputs: &[Values], corner: Corner, dtype: Option<DType>) -> Result<Self> {
        let (Spec { settings, .. }, kinds) = (spec, spec.input_kinds());
        let convert = |tensor: Tensor| tensor.to_dtype(dtype.unwrap_or(tensor.dtype())).map_err(Error::foreign);
        let cut = |operand: usize, place: usize| {
            let (layout, whole) = (layouts(spec)[place], &inputs[operand]);
            let shape = reorder_from_nchw(layout, corner.shapes[place].clone());
            let element = |index| whole.get(index_in(&kinds[operand].1, &shape, index));
            let values = Values::from_fn(whole.dtype(), shape.iter().product(), element)?;
            let order = reorder_to_nchw(layout, (0..shape.len()).collect::<Vec<_>>());
            convert(candle::tensor(&values, &shape)?)?.permute(order).map_err(Error::foreign)
        };
        let bias = || convert(candle::tensor(&inputs[BIAS], &[settings.out, 1, 1, 1][..=settings.rank])?);
        Ok(Self {
            factors: [cut(INPUT, 0)?, cut(WEIGHTS, 1)?],
            bias: (settings.bias && settings.pass == Pass::Forward).then(bias).transpose()?,
            residual: settings.residual.map(|_| cut(RESIDUAL, 2)).transpose()?,
            corner,
        })
    }

    /// The corner's output, laid out as ours.
    fn run(&self, spec @ Spec { settings, problem }: &Spec) -> Computed {
        let (Corner { axes, groups, .. }, [first, second]) = (&self.corner, &self.factors);
        let sums = match problem.direction {
            Direction::Forward => forward(first, second, axes, *groups),
            Direction::Transposed => transposed(first, second, axes, *groups),
            Direction::Weights if settings.transposed => weight_gradient(second, first, axes, *groups),
            Direction::Weights => weight_gradient(first, second, axes, *groups),
        }?;
        let epilogue =
            Epilogue { activation: problem.layer.activation, residual: settings.residual, ..Epilogue::default() };
        let dtype = self.residual.as_ref().unwrap_or(&sums).dtype();
        let bias = self.bias.as_ref().map(|bias| bias.to_dtype(dtype)).transpose()?;
        let order = reorder_from_nchw(layouts(spec)[2], (0..sums.rank()).collect::<Vec<_>>());
        epilogue.in_candle(sums.to_dtype(dtype)?, bias.as_ref(), self.residual.as_ref())?.permute(order)?.contiguous()
    }
}

fn is_empty(spec: &Spec, inputs: &[Values]) -> bool {
    inputs[INPUT].is_empty() || inputs[WEIGHTS].is_empty() || spec.output_len() == 0
}

/// A corner of the output, which is all of a small one, by candle in f64.
///
/// There is none for empty tensors, which candle does not convolve, or if one channel of a filter sums too many pixels.
pub(super) fn reference(spec: &Spec, inputs: &[Values]) -> Result<Option<Reference>> {
    let (outputs, taps) =
        (spec.outputs_of(CROSS_CHECK_TERMS), spec.settings.own(&spec.settings.filter).iter().product());
    if is_empty(spec, inputs) || (spec.is_of_weights() && outputs < taps) {
        return Ok(None);
    }
    let tensors = Tensors::new(spec, inputs, Corner::new(spec, outputs), Some(DType::F64))?;
    let result = tensors.run(spec).map_err(Error::foreign)?;
    let (theirs, shape) = (candle::values(&result)?, spec.problem.output_shape());
    let indices: Vec<usize> = (0..theirs.len()).map(|index| index_in(&shape, result.dims(), index)).collect();
    Ok(Some(Reference::at(&shape, &indices, |index| {
        let value = theirs.get(indices.partition_point(|&other| other < index));
        spec.rounded(Exact { value, ..spec.exact(inputs, |reference| reference.at(index)) })
    })))
}

pub(super) fn peer(spec: &Spec, cpu: &Cpu, inputs: &[Values]) -> Entrant {
    candle::peer(cpu, || {
        if spec.is_of_weights() {
            return Err(Error::foreign("candle computes the weights' gradient only with the other two passes"));
        }
        // candle copies out each window, for all filters of a group.
        let group_filters = spec.problem.layer.weight_shape()[0] / spec.settings.groups;
        candle::check_time(spec.terms() / group_filters.max(1) as f64)?;
        if is_empty(spec, inputs) {
            return Err(Error::foreign("candle convolves no empty tensor"));
        }
        let (spec, tensors) = (*spec, Tensors::new(spec, inputs, Corner::new(spec, usize::MAX), None)?);
        Ok(move || tensors.run(&spec))
    })
}
