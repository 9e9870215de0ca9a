//! A linear stencil as a pipeline for the generator. Its weights are run-time values: only their places, and which of
//! many are equal, make a new kernel.
//!
//! Every sum gets its taps in row-major order.
#![forbid(unsafe_code)]

use std::collections::HashMap;

use crate::axis::{Axis, Boundary};
use crate::generator::pipeline::{Input, Kind, Pipeline, Stage};
use crate::generator::{Frame, Side};
use crate::operands::Value;
use crate::problem::Problem;
use crate::program::Program;
use crate::program::formula::{Builder, Op, Primitive};
use crate::program::graph::Offset;
use crate::program::system::Edges;

/// What a warp's uniform registers have left for weights.
const UNIFORM_BYTES: usize = 192;
/// The operands of an update are `a`, `b`, `c` and then `v`.
pub(crate) const V: usize = 3;
/// The first uniforms: the numbers `a`, `b` and `c`; whether each is a field instead; whether `b * v` and `c * u` count.
const NUMBER: [usize; 3] = [0, 1, 2];
const IS_FIELD: [usize; 3] = [3, 4, 5];
const COUNTS: [usize; 2] = [6, 7];
const UPDATE_UNIFORMS: usize = 8;
pub(super) const MOST_WEIGHTS: usize = Program::MAX_UNIFORMS - UPDATE_UNIFORMS;

/// For what is read only at the cells that are written.
const NO_EDGES: Edges = Edges { modes: [Boundary::Constant; 3], fill: 0.0 };

/// The sums that a step makes in turn, each of the one before.
fn sums(problem: &Problem) -> Vec<Vec<(Offset, f64)>> {
    let Some(factors) = &problem.factors else {
        return vec![problem.taps.iter().map(|tap| (tap.offset, tap.weight)).collect()];
    };
    let along = |axis: usize| {
        factors[axis]
            .iter()
            .map(move |&(at, weight)| ([0, 1, 2].map(|other| if other == axis { at } else { 0 }), weight))
    };
    // The axis that blocks march along comes last, and needs no margin. The threads of a margin of columns cost least.
    let order = if problem.rank == 3 { [1, 2, 0] } else { [2, 1, 0] };
    order.into_iter().filter(|&axis| factors[axis][..] != [(0, 1.0)]).map(|axis| along(axis).collect()).collect()
}

/// The weights that the kernel reads, and which of them each tap of the sums has.
///
/// Equal ones are shared where registers would run out. Elsewhere they are not, so that one kernel serves all values.
pub(super) fn weights(problem: &Problem) -> (Vec<f64>, Vec<usize>) {
    let shares = problem.factors.is_some() || problem.taps.len() * problem.dtype.size_bytes() > UNIFORM_BYTES;
    let (mut weights, mut known) = (Vec::new(), HashMap::new());
    let place = |(nth, (_, weight)): (usize, (Offset, f64))| {
        *known.entry(if shares { weight.to_bits() } else { nth as u64 }).or_insert_with(|| {
            weights.push(weight);
            weights.len() - 1
        })
    };
    let places = sums(problem).into_iter().flatten().enumerate().map(place).collect();
    (weights, places)
}

/// Those of a step without an update.
pub(crate) fn uniforms(problem: &Problem) -> Vec<f64> {
    [vec![0.0; UPDATE_UNIFORMS], weights(problem).0].concat()
}

/// The first uniforms, for `a`, `b` and `c` where their terms count.
pub(crate) fn update_uniforms<Field>(coefficients: [Option<Value<Field>>; 3]) -> [f64; UPDATE_UNIFORMS] {
    let mut uniforms = [0.0; UPDATE_UNIFORMS];
    for (counts, coefficient) in COUNTS.into_iter().zip(&coefficients[1..]) {
        uniforms[counts] = coefficient.is_some().into();
    }
    for (nth, coefficient) in coefficients.into_iter().enumerate() {
        match coefficient {
            Some(Value::Number(number)) => uniforms[NUMBER[nth]] = number,
            Some(Value::Field(_)) => uniforms[IS_FIELD[nth]] = 1.0,
            None => {}
        }
    }
    uniforms
}

fn input(side: Side, edges: Edges) -> Stage {
    Stage::new(Kind::Input(Input { slot: side.index(), side, has_shots: true, line: None, edges }))
}

fn computed(builder: Builder<usize>, result: usize) -> Stage {
    Stage::new(Kind::Computed { value: builder.finish(result), edges: None })
}

fn add_sums(stages: &mut Vec<Stage>, problem: &Problem, frame: Frame, is_eager: bool) {
    let mut places = weights(problem).1.into_iter();
    for taps in sums(problem) {
        let source = stages.len() - 1;
        // A stage for each plane, or each row in 2-D, keeps few cells in registers.
        let outer = usize::from(problem.rank == 2);
        for (index, taps) in taps.chunk_by(|a, b| !is_eager || a.0[outer] == b.0[outer]).enumerate() {
            let mut builder = Builder::new();
            let centre = builder.push(Op::Read(source, [0; 3]));
            let mut sum = match index {
                0 if problem.is_flux => centre,
                0 => builder.number(0.0),
                _ => builder.push(Op::Read(stages.len() - 1, [0; 3])),
            };
            for (&(offset, _), nth) in taps.iter().zip(&mut places) {
                let weight = builder.push(Op::Uniform(UPDATE_UNIFORMS + nth));
                let cell = builder.push(Op::Read(source, frame.axes(offset)));
                let term = if problem.is_flux { builder.apply(Primitive::Sub, [cell, centre]) } else { cell };
                sum = builder.apply(Primitive::MulAdd, [weight, term, sum]);
            }
            stages.push(computed(builder, sum));
        }
    }
}

/// `a * sum + b * v + c * u`, where the sum is the last stage, and `u` is a stage too.
fn add_update(stages: &mut Vec<Stage>, u: usize) {
    let mut builder = Builder::new();
    let sum = builder.push(Op::Read(stages.len() - 1, [0; 3]));
    let mut read = |builder: &mut Builder<usize>, side: Side| {
        stages.push(input(side, NO_EDGES));
        builder.push(Op::Read(stages.len() - 1, [0; 3]))
    };
    let [a, b, c] = [0, 1, 2].map(|nth| {
        let [number, is_field] = [NUMBER[nth], IS_FIELD[nth]].map(|uniform| builder.push(Op::Uniform(uniform)));
        let field = read(&mut builder, Side::Operand(nth));
        builder.select(is_field, field, number)
    });
    let v = read(&mut builder, Side::Operand(V));
    let u = builder.push(Op::Read(u, [0; 3]));
    let mut result = builder.apply(Primitive::Mul, [a, sum]);
    for (coefficient, cell, counts) in [(b, v, COUNTS[0]), (c, u, COUNTS[1])] {
        let (more, counts) =
            (builder.apply(Primitive::MulAdd, [coefficient, cell, result]), builder.push(Op::Uniform(counts)));
        result = builder.select(counts, more, result);
    }
    stages.push(computed(builder, result));
}

/// The widths of the kept border, and what lies beyond the grid. `unread` is the mode where that does not matter.
fn edges(problem: &Problem, frame: Frame, unread: Boundary) -> ([usize; 3], Edges) {
    let axes = frame.axes(problem.axes);
    let is_read = |axis: Axis| axis.radius > 0 && !matches!(axis.boundary, Boundary::Keep | Boundary::Valid);
    let modes = axes.map(|axis| if is_read(axis) { axis.boundary } else { unread });
    let fill =
        if axes.iter().any(|&axis| is_read(axis) && axis.boundary == Boundary::Constant) { problem.fill } else { 0.0 };
    (axes.map(|axis| if axis.boundary == Boundary::Keep { axis.radius } else { 0 }), Edges { modes, fill })
}

/// What a kernel does, and how.
#[derive(Clone, Copy)]
pub(super) struct Form {
    pub(super) steps: usize,
    /// Only for one step.
    pub(super) updates: bool,
    /// Those that were merged into the columns, or 1. Only for one step.
    pub(super) channels: usize,
    /// Whether one step reads `u` again for its update and kept cells, mostly from L2, and does not hold it on chip.
    pub(super) rereads: bool,
    /// Whether each plane adds to partial sums as it comes. The flux form cannot, since each term needs the centre.
    pub(super) is_eager: bool,
}

pub(super) fn pipeline(
    problem: &Problem,
    frame: Frame,
    Form { steps, updates, channels, rereads, is_eager }: Form,
) -> Pipeline {
    let mut stages = Vec::from_iter(rereads.then(|| input(Side::Input, NO_EDGES)));
    stages.push(input(Side::Input, edges(problem, frame, Boundary::Constant).1));
    let (widths, beyond) = edges(problem, frame, Boundary::Keep);
    for step in 1..=steps {
        let u = if rereads { 0 } else { stages.len() - 1 };
        add_sums(&mut stages, problem, frame, is_eager);
        if updates {
            add_update(&mut stages, u);
        }
        let result = stages.last_mut().expect("there is the input");
        result.kept = (widths != [0; 3]).then_some((widths, (updates || !problem.clears_border).then_some(u)));
        match &mut result.kind {
            Kind::Computed { edges, .. } if step < steps => *edges = Some(beyond),
            _ => result.output = Some(Side::Output.index()),
        }
    }
    Pipeline { dtype: problem.dtype, frame, stages, channels, is_padded: false, is_eager }
}
