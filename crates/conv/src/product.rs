//! A convolution as a matrix product, with one row for each output pixel and one matrix of weights for each group.

use purlin_gemm_cuda::{self as engine, MAX_AXIS, Storage, Window};

use crate::class::{Obstacle, Scope};
use crate::forms::product_weights;
use crate::geometry::Layout;
use crate::problem::Problem;

/// The forms of the problem: on its windows, and for a 1x1 filter perhaps on its pixels as they lie.
pub(crate) fn forms(problem: &Problem) -> Result<impl Iterator<Item = engine::Problem>, Obstacle> {
    let (Problem { layer, batch, rows, columns, .. }, axes) = (problem, [problem.rows, problem.columns]);
    Scope::PLANES.check(problem)?;
    let (channel_pitch, k) = product_weights(layer).ok_or("it takes 8 or more channels a group")?;
    if problem.pixels() > MAX_AXIS
        || axes.iter().any(|axis| axis.input + axis.pad_before + axis.pad_after + axis.dilation > MAX_AXIS)
    {
        return Err("it takes at most 2^30 pixels");
    }
    let window = Window {
        images: *batch,
        channels: layer.group_channels(),
        channel_pitch,
        input: axes.map(|axis| axis.input),
        output: axes.map(|axis| axis.output),
        filter: layer.filter_size(),
        stride: axes.map(|axis| axis.stride),
        dilation: axes.map(|axis| axis.dilation),
        padding: axes.map(|axis| axis.pad_before),
    };
    let planar = layer.layout == Layout::Nchw;
    let windowed = engine::Problem {
        batch: layer.groups,
        m: problem.pixels(),
        n: layer.group_filters(),
        k,
        dtype: layer.dtype,
        output: layer.output_type(),
        precision: layer.precision,
        x: Storage { transposed: planar, broadcast: false },
        w: Storage::default(),
        packed: true,
        window: Some(window),
        y_transposed: planar,
        gated: false,
        curved: layer.activation.is_curved(),
    };
    let plain = engine::Problem { window: None, ..windowed };
    let plain = match (planar, rows.output * columns.output) {
        _ if !problem.is_pointwise() => None,
        (false, _) | (true, 1) => Some(engine::Problem { x: Storage::default(), y_transposed: false, ..plain }),
        // Each image is a matrix.
        (true, m) => (layer.groups == 1).then_some(engine::Problem {
            batch: *batch,
            m,
            w: Storage { transposed: false, broadcast: true },
            ..plain
        }),
    };
    Ok(plain.into_iter().chain([windowed]))
}
