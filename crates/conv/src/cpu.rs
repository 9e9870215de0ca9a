//! The CPU path: which method takes a layer, the weights that it reads, and what all methods share in a run.

mod bands;
mod depthwise;
mod interleaved;
mod patches;
mod pieces;
mod pixels;
mod planar;
mod source;
mod weight_gradient;
mod windows;

use purlin_core::internal::{simd_level, with_float};
use purlin_core::{Cpu, Float, Result, ViewMut};
use purlin_gemm_cpu::{Addend, Outputs, Panels};

use crate::geometry::Layout;
use crate::layer::Layer;
use crate::master::Master;
use crate::operands::Bound;
use crate::problem::{Direction, Problem};
use crate::selection::Selection;
use bands::Bands;
use depthwise::Depthwise;
use interleaved::Interleaved;
pub(crate) use pieces::Pieces;
use pixels::Pixels;
use planar::Planar;
use source::{Source, in_nhwc, tensor_of};
pub(crate) use weight_gradient::WeightTasks;
use windows::Windows;

/// With more filters for each channel, a matrix product reuses its loads better than the depthwise kernel does.
const MOST_DEPTHWISE_FILTERS: usize = 3;
/// Fewer filters in a group leave so many lanes empty that transposing an NHWC input is faster.
const LEAST_LANE_FILTERS: usize = 8;
/// An NCHW layer with this many filters mostly has images that are too small to fill the lanes.
const LEAST_DEEP_FILTERS: usize = 128;
/// With this many multiply-adds for each input and each output, transposing both hardly counts.
const LEAST_DEEP_USES: usize = 512;

fn is_depthwise(layer: &Layer) -> bool {
    layer.group_channels() == 1 && layer.group_filters() <= MOST_DEPTHWISE_FILTERS
}

/// Whether filters lie in the vectors' lanes. Their weights are then in the order depth, row, column, channel.
fn has_filter_lanes(layer: &Layer) -> bool {
    let filters = layer.group_filters();
    match layer.layout {
        Layout::Nhwc => filters >= LEAST_LANE_FILTERS,
        _ => {
            filters >= LEAST_DEEP_FILTERS && layer.taps().min(filters.saturating_mul(layer.window())) >= LEAST_DEEP_USES
        }
    }
}

/// How the layer's weights are stored.
pub(crate) fn panels(cpu: &Cpu, layer: &Layer) -> Panels {
    if has_filter_lanes(layer) {
        Panels::for_right(cpu, [layer.groups, layer.group_filters(), layer.taps()])
    } else {
        Panels::for_left(layer.filters(), layer.taps())
    }
}

/// Packs selected weights into their [`panels`].
pub(crate) fn fill_panels(cpu: &Cpu, master: &Master, selection: &Selection, slots: &mut [f32]) {
    let (layer, located) = (selection.layer(&master.layer), selection.locate(&master.layer));
    let ([_, channels, depth, rows, columns], [deep, down, across]) = (layer.weight_sizes, located.tap_steps);
    let mut axes = [(channels, located.channel_step as isize), (depth, deep), (rows, down), (columns, across)];
    axes.rotate_left(usize::from(has_filter_lanes(&layer)));
    let along = |axis: usize| {
        let (size, step) = axes[axis];
        move |start: usize| (0..size as isize).map(move |at| start.wrapping_add_signed(at * step))
    };
    let taps = || along(0)(located.first).take(layer.taps()).flat_map(along(1)).flat_map(along(2)).flat_map(along(3));
    let filter = |filter| located.filter(filter, layer.group_filters());
    with_float!(layer.dtype, T => {
        let weights = master.weights.host::<T>();
        panels(cpu, &layer).fill(cpu, slots, filter, taps, |at| Float::to_f32(weights[at]));
    }, _ => ());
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
    Interleaved(Interleaved),
    Pixels(Pixels),
    Planar(Planar),
    Windows(Windows),
}

/// One problem, cut into tasks.
#[derive(Debug)]
struct Tasks {
    cpu: Cpu,
    problem: Problem,
    method: Method,
}

impl Tasks {
    fn forward(cpu: &Cpu, problem: &Problem) -> Self {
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

    /// `None` if the phases of this transposed problem had better run one by one.
    fn transposed(cpu: &Cpu, problem: &Problem) -> Option<Self> {
        let method = Method::Interleaved(Interleaved::new(cpu, problem)?);
        Some(Self { cpu: cpu.clone(), problem: *problem, method })
    }

    fn scratch_bytes(&self) -> usize {
        match &self.method {
            Method::Depthwise(method) => method.scratch_bytes(),
            Method::Bands(method) => method.scratch_bytes(),
            Method::Interleaved(method) => method.scratch_bytes(),
            Method::Pixels(method) => method.scratch_bytes(),
            Method::Planar(method) => method.scratch_bytes(),
            Method::Windows(method) => method.scratch_bytes(),
        }
    }

    /// The packed weights and `bound` were made for the problem of these tasks, whose output is not empty.
    fn run(&self, [weights, bias]: [&[f32]; 2], bound: Bound<'_>, scratch: ViewMut<'_>) -> Result<()> {
        let (Bound { input, mut output, residual }, problem, level) = (bound, &self.problem, simd_level(&self.cpu));
        let (layer, [_, [_, _, depth, height, width]]) = (&problem.layer, problem.operand_sizes());
        let addend = residual
            .map_or(Addend::Nothing, |(values, order)| Addend::Residual(tensor_of(layer.layout, &values), order));
        let (strides, depth_stride) = in_nhwc(layer.layout, output.strides());
        let outputs = Outputs::new(level, (&mut output, strides), [height, width], (1.0, addend, layer.activation));
        let selected = Selection::whole(layer, problem.direction == Direction::Transposed).layer(layer);
        let run = Run {
            source: Source::new(level, problem, &input),
            weights,
            weights_pitch: panels(&self.cpu, &selected).step(),
            bias,
            outputs: outputs.with_depth(depth, depth_stride),
        };
        // SAFETY: the output was bound at the sizes that the method was made for.
        unsafe {
            match &self.method {
                Method::Depthwise(method) => method.run(&run, scratch),
                Method::Bands(method) => method.run(&run, scratch),
                Method::Interleaved(method) => method.run(&run, scratch),
                Method::Pixels(method) => method.run(&run, scratch),
                Method::Planar(method) => method.run(&run, scratch),
                Method::Windows(method) => method.run(&run, scratch),
            }
        }
    }
}
