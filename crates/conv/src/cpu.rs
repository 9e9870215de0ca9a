//! The CPU path: which method takes a layer, and what all methods share in a run.

mod bands;
mod depthwise;
mod interleaved;
mod packing;
mod patches;
mod pieces;
mod pixels;
mod planar;
mod source;
mod weight_gradient;
mod weights;
mod windows;

use purlin_core::internal::{Memory, simd_level};
use purlin_core::{Cpu, Result, ViewMut};
use purlin_gemm_cpu::{Addend, Outputs};

use crate::forms::Form;
use crate::geometry::Layout;
use crate::layer::Layer;
use crate::operands::Bound;
use crate::problem::{Direction, Problem};
use crate::selection::Selection;
use bands::Bands;
use depthwise::{Depthwise, Grouping, Lines};
use interleaved::Interleaved;
pub(crate) use packing::{fill_panels, round_into};
pub(crate) use pieces::Pieces;
use pixels::Pixels;
use planar::Planar;
use source::{Source, in_nhwc, tensor_of};
pub(crate) use weight_gradient::WeightTasks;
pub(crate) use weights::panels;
use weights::{Weights, form_of};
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
fn has_filter_lanes(cpu: &Cpu, layer: &Layer) -> bool {
    let filters = layer.group_filters();
    match layer.layout {
        Layout::Nhwc => filters >= LEAST_LANE_FILTERS && Grouping::of(cpu, layer).is_none(),
        _ => {
            filters >= LEAST_DEEP_FILTERS && layer.taps().min(filters.saturating_mul(layer.window())) >= LEAST_DEEP_USES
        }
    }
}

/// The same problem on one row, if it is on one column. The methods are made for long rows, and the weights keep their order.
fn column_as_row(problem: &Problem) -> Option<Problem> {
    let Problem { depth, rows, columns, .. } = *problem;
    ([columns.input, columns.filter, columns.output] == [1; 3] && rows.output > 1).then(|| {
        let mut turned = problem.with_axes([depth, columns, rows]);
        turned.layer.weight_sizes.swap(3, 4);
        turned
    })
}

/// What the tasks of one run share.
struct Run<'a> {
    source: Source<'a>,
    weights: Weights<'a>,
    bias: &'a [f32],
    outputs: Outputs<'a>,
}

#[derive(Debug)]
enum Method {
    Depthwise(Depthwise),
    Bands(Bands),
    Lines(Lines),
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
    /// Whether the operands' rows are the problem's columns.
    is_turned: bool,
    method: Method,
}

impl Tasks {
    fn forward(cpu: &Cpu, problem: &Problem) -> Self {
        let turned = column_as_row(problem);
        let (is_turned, problem) = (turned.is_some(), turned.as_ref().unwrap_or(problem));
        let method = if has_filter_lanes(cpu, &problem.layer) {
            Pixels::new(cpu, problem).map_or_else(|| Method::Windows(Windows::new(cpu, problem)), Method::Pixels)
        } else {
            let sliding = || Depthwise::new(cpu, problem).map(Method::Depthwise);
            let lines = || Lines::new(cpu, problem).map(Method::Lines);
            let depthwise = || Bands::new(cpu, problem).map(Method::Bands).or_else(lines).or_else(sliding);
            let method = match () {
                () if Grouping::of(cpu, &problem.layer).is_some() => sliding(),
                () => is_depthwise(&problem.layer).then(depthwise).flatten(),
            };
            method.unwrap_or_else(|| Method::Planar(Planar::new(cpu, problem)))
        };
        Self { cpu: cpu.clone(), problem: *problem, is_turned, method }
    }

    /// `None` if the phases of this transposed problem had better run one by one.
    fn transposed(cpu: &Cpu, problem: &Problem) -> Option<Self> {
        let method = Method::Interleaved(Interleaved::new(cpu, problem)?);
        Some(Self { cpu: cpu.clone(), problem: *problem, is_turned: false, method })
    }

    /// The plain layer whose weights the method reads.
    fn selected(&self) -> Layer {
        let Problem { layer, direction, .. } = &self.problem;
        Selection::whole(layer, *direction == Direction::Transposed).layer(layer)
    }

    /// The form that holds them, given where they are selected from.
    fn form(&self, selection: &Selection) -> Form {
        form_of(&self.cpu, &self.selected(), selection)
    }

    fn scratch_bytes(&self) -> usize {
        match &self.method {
            Method::Depthwise(method) => method.scratch_bytes(),
            Method::Bands(method) => method.scratch_bytes(),
            Method::Lines(method) => method.scratch_bytes(),
            Method::Interleaved(method) => method.scratch_bytes(),
            Method::Pixels(method) => method.scratch_bytes(),
            Method::Planar(method) => method.scratch_bytes(),
            Method::Windows(method) => method.scratch_bytes(),
        }
    }

    /// The packed weights and `bound` were made for the problem of these tasks, whose output is not empty.
    fn run(&self, weights: &Memory, bias: &[f32], bound: Bound<'_>, scratch: ViewMut<'_>) -> Result<()> {
        let (Bound { input, mut output, residual }, problem, level) = (bound, &self.problem, simd_level(&self.cpu));
        let (layer, [_, [_, _, depth, height, width]]) = (&problem.layer, problem.operand_sizes());
        let mut source = Source::new(level, problem, &input);
        let mut residual = residual.map(|(values, order)| (tensor_of(layer.layout, &values), order));
        let (mut strides, depth_stride) = in_nhwc(layer.layout, output.strides());
        if self.is_turned {
            let all = [&mut source.images.strides, &mut source.input.strides, &mut strides].into_iter();
            all.chain(residual.as_mut().map(|(values, _)| &mut values.strides)).for_each(|strides| strides.swap(1, 2));
        }
        let addend = residual.map_or(Addend::Nothing, |(values, order)| Addend::Residual(values, order));
        let outputs = Outputs::new(level, (&mut output, strides), [height, width], (1.0, addend, layer.activation));
        let run = Run {
            source,
            weights: Weights::new(&self.cpu, &self.selected(), weights),
            bias,
            outputs: outputs.with_depth(depth, depth_stride),
        };
        // SAFETY: the output was bound at the sizes that the method was made for.
        unsafe {
            match &self.method {
                Method::Depthwise(method) => method.run(&run, scratch),
                Method::Bands(method) => method.run(&run, scratch),
                Method::Lines(method) => method.run(&run, scratch),
                Method::Interleaved(method) => method.run(&run, scratch),
                Method::Pixels(method) => method.run(&run, scratch),
                Method::Planar(method) => method.run(&run, scratch),
                Method::Windows(method) => method.run(&run, scratch),
            }
        }
    }
}
