//! The CPU path: which method takes a layer, the weights that it reads, and what all methods share in a run.

mod bands;
mod depthwise;
mod patches;
mod pixels;
mod planar;
mod source;
mod windows;

use purlin_core::internal::Memory;
use purlin_core::internal::simd_level;
use purlin_core::{Cpu, DType, Result, ViewMut};
use purlin_gemm_cpu::{Addend, Outputs, Panels, Tensor};

use crate::geometry::{Layout, reorder_from_nchw, reorder_to_nchw};
use crate::operands::Bound;
use crate::problem::{Conv2d, Problem};
use bands::Bands;
use depthwise::Depthwise;
use pixels::Pixels;
use planar::Planar;
use source::Source;
use windows::Windows;

/// With more filters for each channel, a matrix product reuses its loads better than the depthwise kernel does.
const MOST_DEPTHWISE_FILTERS: usize = 3;
/// Fewer filters in a group leave so many lanes empty that transposing an NHWC input is faster.
const LEAST_LANE_FILTERS: usize = 8;
/// An NCHW layer with this many filters mostly has images that are too small to fill the lanes.
const LEAST_DEEP_FILTERS: usize = 128;
/// With this many multiply-adds for each input and each output, transposing both hardly counts.
const LEAST_DEEP_USES: usize = 512;

fn is_depthwise(layer: &Conv2d) -> bool {
    layer.group_channels() == 1 && layer.group_filters() <= MOST_DEPTHWISE_FILTERS
}

/// Whether filters lie in the vectors' lanes. Their weights are then in the order row, column, channel.
fn has_filter_lanes(layer: &Conv2d) -> bool {
    let (filters, [.., height, width]) = (layer.group_filters(), layer.weight_shape);
    match layer.layout {
        Layout::Nhwc => filters >= LEAST_LANE_FILTERS,
        _ => {
            filters >= LEAST_DEEP_FILTERS
                && layer.taps().min(filters.saturating_mul(height).saturating_mul(width)) >= LEAST_DEEP_USES
        }
    }
}

/// How the layer's weights are stored.
pub(crate) fn panels(cpu: &Cpu, layer: &Conv2d) -> Panels {
    if has_filter_lanes(layer) {
        Panels::for_right(cpu, [layer.groups, layer.group_filters(), layer.taps()])
    } else {
        Panels::for_left(layer.filters(), layer.taps())
    }
}

/// The offsets of a filter's weights under the caller's `strides`, in the order in which they are stored.
pub(crate) fn tap_offsets(layer: &Conv2d, strides: [usize; 4]) -> impl Iterator<Item = usize> + use<> {
    let order = if has_filter_lanes(layer) { Layout::Nhwc } else { Layout::Nchw };
    let ([_, outer, middle, inner], steps) =
        (reorder_from_nchw(order, layer.weight_shape), reorder_from_nchw(order, strides));
    let lines = (0..outer * middle * inner.min(1)).map(move |line| line / middle * steps[1] + line % middle * steps[2]);
    lines.flat_map(move |line| (0..inner).map(move |at| line + at * steps[3]))
}

/// What the tasks of one run share.
struct Run<'a> {
    source: Source<'a>,
    weights: &'a [f32],
    /// From one filter to the next, unless filters lie in lanes.
    weights_pitch: usize,
    bias: &'a [f32],
    outputs: Outputs<'a>,
}

#[derive(Debug)]
enum Method {
    Depthwise(Depthwise),
    Bands(Bands),
    Pixels(Pixels),
    Planar(Planar),
    Windows(Windows),
}

/// One problem, cut into tasks.
#[derive(Debug)]
pub(crate) struct Tasks {
    cpu: Cpu,
    problem: Problem,
    method: Method,
}

impl Tasks {
    pub(crate) fn new(cpu: &Cpu, problem: &Problem) -> Self {
        let method = if has_filter_lanes(&problem.layer) {
            Pixels::new(cpu, problem).map_or_else(|| Method::Windows(Windows::new(cpu, problem)), Method::Pixels)
        } else {
            let sliding = || Depthwise::new(cpu, problem).map(Method::Depthwise);
            let depthwise = || Bands::new(cpu, problem).map(Method::Bands).or_else(sliding);
            let method = is_depthwise(&problem.layer).then(depthwise).flatten();
            method.unwrap_or_else(|| Method::Planar(Planar::new(cpu, problem)))
        };
        Self { cpu: cpu.clone(), problem: *problem, method }
    }

    pub(crate) fn scratch_bytes(&self) -> usize {
        match &self.method {
            Method::Depthwise(method) => method.scratch_bytes(),
            Method::Bands(method) => method.scratch_bytes(),
            Method::Pixels(method) => method.scratch_bytes(),
            Method::Planar(method) => method.scratch_bytes(),
            Method::Windows(method) => method.scratch_bytes(),
        }
    }

    /// The packed weights and `bound` were made for the problem of these tasks, whose output is not empty.
    pub(crate) fn run(&self, [weights, bias]: [&Memory; 2], bound: Bound<'_>, scratch: ViewMut<'_>) -> Result<()> {
        let (Bound { input, mut output, residual }, problem, level) = (bound, &self.problem, simd_level(&self.cpu));
        let in_nhwc = |strides| reorder_from_nchw(Layout::Nhwc, reorder_to_nchw(problem.layer.layout, strides));
        let addend = residual.map_or(Addend::Nothing, |(values, order)| {
            Addend::Residual(Tensor::of_input(&values, in_nhwc(values.strides())), order)
        });
        let (strides, image) = (in_nhwc(output.strides()), [problem.rows.output, problem.columns.output]);
        let f32_cells = if input.dtype() == DType::F32 { input.host() } else { &[] };
        let run = Run {
            source: Source { level, problem, input: Tensor::of_input(&input, in_nhwc(input.strides())), f32_cells },
            weights: weights.host(),
            weights_pitch: panels(&self.cpu, &problem.layer).step(),
            bias: bias.host(),
            outputs: Outputs::new(level, (&mut output, strides), image, (1.0, addend, problem.layer.activation)),
        };
        // SAFETY: the output was bound at the sizes that the method was made for.
        unsafe {
            match &self.method {
                Method::Depthwise(method) => method.run(&run, scratch),
                Method::Bands(method) => method.run(&run, scratch),
                Method::Pixels(method) => method.run(&run, scratch),
                Method::Planar(method) => method.run(&run, scratch),
                Method::Windows(method) => method.run(&run, scratch),
            }
        }
    }
}
