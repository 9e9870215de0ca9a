//! A convolution as a matrix product, with one row for each output pixel and one matrix of weights for each group.

use purlin_core::GpuInfo;
use purlin_matmul::Precision;
use purlin_matmul::engine::{self, MAX_AXIS, Storage, Window};

use super::{Obstacle, is_pointwise};
use crate::geometry::Layout;
use crate::problem::{Conv2d, Problem};

/// With fewer channels a group, the tensor cores would multiply little but padding.
const MIN_CHANNELS: usize = 8;

/// The values of K for each tap and in all, if the layer's weights are packed as matrices.
pub(crate) fn product_weights(layer: &Conv2d) -> Option<(usize, usize)> {
    let (channels, [rows, columns]) = (layer.group_channels(), layer.filter_size());
    let least_channels = if layer.precision == Precision::Strict && layer.groups == 1 { 1 } else { MIN_CHANNELS };
    let pitch = Window::channel_pitch(channels, layer.dtype, layer.precision);
    let k = (rows * columns - 1).checked_mul(pitch)?.checked_add(channels)?;
    (channels >= least_channels && k <= MAX_AXIS && (1..=MAX_AXIS).contains(&layer.filters())).then_some((pitch, k))
}

/// The forms of the problem: on its windows, and for a 1x1 filter perhaps on its pixels as they lie.
fn forms(problem: &Problem) -> Result<impl Iterator<Item = engine::Problem>, Obstacle> {
    let (Problem { layer, batch, rows, columns }, axes) = (problem, [problem.rows, problem.columns]);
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
        stride: layer.stride,
        dilation: layer.dilation,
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
    };
    let plain = engine::Problem { window: None, ..windowed };
    let plain = match (planar, rows.output * columns.output) {
        _ if !is_pointwise(problem) => None,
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

pub(super) fn schedule(
    variant: &'static engine::Variant,
    problem: &Problem,
    gpu: &GpuInfo,
) -> Result<engine::Schedule, Obstacle> {
    let mut best = Err("");
    for form in forms(problem)? {
        best = match (best, engine::cheapest(variant, &form, gpu)) {
            (Ok(old), Ok(new)) => {
                Ok(std::cmp::min_by(old, new, |a: &engine::Schedule, b| a.cost_us().total_cmp(&b.cost_us())))
            }
            (old, new) => old.or(new),
        };
    }
    best
}

/// Every schedule of every form.
pub(super) fn schedules(problem: &Problem, gpu: &GpuInfo) -> impl Iterator<Item = engine::Schedule> {
    forms(problem).into_iter().flatten().flat_map(|form| engine::ranked(&form, gpu))
}

/// A schedule that needs neither aligned operands nor scratch.
pub(super) fn tolerant(problem: &Problem, gpu: &GpuInfo) -> Option<engine::Schedule> {
    engine::fallback(&forms(problem).ok()?.next()?, gpu).ok()
}
