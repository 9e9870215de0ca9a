//! A linear stencil as a pipeline for the generator. Its weights are run-time values: only their places, and which are
//! equal, make a new kernel.
//!
//! Each plane that arrives adds its taps to the partial sums of the planes around it, in row-major order.
#![forbid(unsafe_code)]

use std::collections::HashSet;

use purlin_core::GpuInfo;

use crate::axis::Boundary;
use crate::generator::pipeline::{Input, Kind, Part, Pipeline, Stage};
use crate::generator::{Frame, Marching, Region};
use crate::problem::Problem;
use crate::program::Program;
use crate::program::formula::{Builder, Op, Primitive};
use crate::program::graph::Offset;
use crate::program::system::Edges;

/// It bounds the time of planning, and a kernel for more would be too long.
const MOST_TAPS: usize = 1024;
/// What a launch takes beyond the generator's estimate, since blocks at the edges of a user's grid go cell by cell.
pub(super) const EDGES_US: f64 = 4.0;
/// The slots of the kernel's parameter.
pub(crate) const INPUT: usize = 0;
pub(crate) const OUTPUT: usize = 1;

/// The sums that a step makes in turn, each of the one before, with taps on the kernel's axes.
fn sums(problem: &Problem, frame: Frame) -> Vec<Vec<(Offset, f64)>> {
    let Some(factors) = &problem.factors else {
        return vec![problem.taps.iter().map(|tap| (frame.axes(tap.offset), tap.weight)).collect()];
    };
    let factors = frame.axes(factors.each_ref());
    let along = |axis: usize| {
        factors[axis]
            .iter()
            .map(move |&(at, weight)| ([0, 1, 2].map(|other| if other == axis { at } else { 0 }), weight))
    };
    // Rows come first, since the threads of a margin of columns cost least. Planes come last, and need no margin.
    [1, 2, 0].into_iter().filter(|&axis| factors[axis][..] != [(0, 1.0)]).map(|axis| along(axis).collect()).collect()
}

fn frame(problem: &Problem) -> Frame {
    Frame::all(problem.rank)[0]
}

/// The kernel's uniforms. Equal weights share one, since an SM has few registers for them.
pub(crate) fn weights(problem: &Problem) -> Vec<f64> {
    let mut known = HashSet::new();
    let all = sums(problem, frame(problem)).into_iter().flatten().map(|(_, weight)| weight);
    all.filter(|weight| known.insert(weight.to_bits())).collect()
}

fn computed(builder: Builder<usize>, result: usize) -> Stage {
    Stage::new(Kind::Computed { value: builder.finish(result), edges: None })
}

fn pipeline(problem: &Problem) -> Pipeline {
    let (frame, weights) = (frame(problem), weights(problem));
    let axes = frame.axes(problem.axes);
    let is_unread =
        |axis: usize| axes[axis].radius == 0 || matches!(axes[axis].boundary, Boundary::Keep | Boundary::Valid);
    let modes = [0, 1, 2].map(|axis| if is_unread(axis) { Boundary::Constant } else { axes[axis].boundary });
    let input = Input { slot: INPUT, has_shots: true, line: None, edges: Edges { modes, fill: problem.fill } };
    let mut stages = vec![Stage::new(Kind::Input(input))];
    for taps in sums(problem, frame) {
        let source = stages.len() - 1;
        // The flux form needs the centre's cell for each term.
        for (index, taps) in taps.chunk_by(|a, b| problem.is_flux || a.0[0] == b.0[0]).enumerate() {
            let mut builder = Builder::new();
            let centre = builder.push(Op::Read(source, [0; 3]));
            let mut sum = match index {
                0 if problem.is_flux => centre,
                0 => builder.number(0.0),
                _ => builder.push(Op::Read(stages.len() - 1, [0; 3])),
            };
            for &(offset, weight) in taps {
                let uniform = weights.iter().take_while(|other| other.to_bits() != weight.to_bits()).count();
                let (weight, cell) = (builder.push(Op::Uniform(uniform)), builder.push(Op::Read(source, offset)));
                let term = if problem.is_flux { builder.apply(Primitive::Sub, [cell, centre]) } else { cell };
                sum = builder.apply(Primitive::MulAdd, [weight, term, sum]);
            }
            stages.push(computed(builder, sum));
        }
    }
    let widths = axes.map(|axis| if axis.boundary == Boundary::Keep { axis.radius } else { 0 });
    stages.last_mut().expect("there is the input").output = Some((OUTPUT, Part::Inner(widths)));
    if widths != [0; 3] {
        let mut builder = Builder::new();
        let kept = if problem.clears_border { builder.number(0.0) } else { builder.push(Op::Read(0, [0; 3])) };
        stages.push(Stage { output: Some((OUTPUT, Part::Border(widths))), ..computed(builder, kept) });
    }
    Pipeline { dtype: problem.dtype, frame, stages, is_padded: false, is_eager: true }
}

/// The fastest kernel for one step without an update. There is none if nothing is summed.
pub(super) fn marching(problem: &Problem, card: &GpuInfo) -> Result<Option<Marching>, String> {
    let taps = problem.factor_tap_count().unwrap_or(problem.taps.len());
    if taps > MOST_TAPS || weights(problem).len() > Program::MAX_UNIFORMS {
        return Err(format!("it takes up to {MOST_TAPS} taps, with {} different weights", Program::MAX_UNIFORMS));
    }
    if taps == 0 || problem.written_len() == 0 || problem.axes.iter().any(|axis| axis.summed().is_empty()) {
        return Ok(None);
    }
    let in_input = |axis: usize| {
        let (written, origin) = (&problem.written[axis], problem.axes[axis].origin());
        written.start + origin..written.end + origin
    };
    let ([shots, sizes @ ..], frame) = (problem.input_sizes(), frame(problem));
    let region = Region { frame, shots, sizes: frame.axes(sizes), written: frame.axes([0, 1, 2].map(in_input)) };
    Ok(Some(Marching::fastest(pipeline(problem), &region, card)?))
}
