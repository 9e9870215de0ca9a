//! A linear stencil as a pipeline for the generator. Its weights are run-time values: only their places, and which are
//! equal, make a new kernel.
//!
//! Each plane that arrives adds its taps to the partial sums of the planes around it, in row-major order.
#![forbid(unsafe_code)]

use std::collections::HashSet;

use purlin_core::GpuInfo;

use crate::axis::Boundary;
use crate::generator::pipeline::{Input, Kind, Part, Pipeline, Stage};
use crate::generator::{Frame, Marching, Region, Side};
use crate::operands::Value;
use crate::problem::Problem;
use crate::program::Program;
use crate::program::formula::{Builder, Op, Primitive};
use crate::program::graph::Offset;
use crate::program::system::Edges;

/// It bounds the time of planning, and a kernel for more would be too long.
const MOST_TAPS: usize = 1024;
/// What a launch takes beyond the generator's estimate, since blocks at the edges of a user's grid go cell by cell.
const EDGES_US: f64 = 4.0;
/// The operands of an update are `a`, `b`, `c` and then `v`.
pub(crate) const V: usize = 3;
/// The first uniforms: the numbers `a`, `b` and `c`; whether each is a field instead; whether `b * v` and `c * u` count.
const UPDATE_UNIFORMS: usize = 8;
const MOST_WEIGHTS: usize = Program::MAX_UNIFORMS - UPDATE_UNIFORMS;

/// The kernels of one step. A run chooses between them, and must not compile.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Step {
    pub(crate) plain: Marching,
    pub(crate) updating: Marching,
}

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

/// Equal weights share a uniform, since an SM has few registers for them.
fn weights(problem: &Problem) -> Vec<f64> {
    let mut known = HashSet::new();
    let all = sums(problem).into_iter().flatten().map(|(_, weight)| weight);
    all.filter(|weight| known.insert(weight.to_bits())).collect()
}

/// Those of a step without an update.
pub(crate) fn uniforms(problem: &Problem) -> Vec<f64> {
    [vec![0.0; UPDATE_UNIFORMS], weights(problem)].concat()
}

/// The first uniforms, for `a`, `b` and `c` where their terms count.
pub(crate) fn update_uniforms<Field>(coefficients: [Option<Value<Field>>; 3]) -> [f64; UPDATE_UNIFORMS] {
    let mut uniforms = [0.0; UPDATE_UNIFORMS];
    for (nth, coefficient) in coefficients.into_iter().enumerate() {
        match coefficient {
            Some(Value::Number(number)) => uniforms[nth] = number,
            Some(Value::Field(_)) => uniforms[3 + nth] = 1.0,
            None => continue,
        }
        if nth > 0 {
            uniforms[5 + nth] = 1.0;
        }
    }
    uniforms
}

/// Whether a step has an update, and where that finds `u`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Plain,
    /// The input's planes stay on chip until their sums are complete.
    HeldInput,
    /// They are read again, mostly from the L2 cache.
    RereadInput,
}

fn input(side: Side, edges: Edges) -> Stage {
    Stage::new(Kind::Input(Input { slot: side.index(), side, has_shots: true, line: None, edges }))
}

fn computed(builder: Builder<usize>, result: usize) -> Stage {
    Stage::new(Kind::Computed { value: builder.finish(result), edges: None })
}

fn add_sums(stages: &mut Vec<Stage>, problem: &Problem, frame: Frame) {
    let weights = weights(problem);
    for taps in sums(problem) {
        let source = stages.len() - 1;
        // A stage for each plane, or each row in 2-D, keeps few cells in registers. The flux form needs the centre's
        // cell for each term.
        let outer = usize::from(problem.rank == 2);
        for (index, taps) in taps.chunk_by(|a, b| problem.is_flux || a.0[outer] == b.0[outer]).enumerate() {
            let mut builder = Builder::new();
            let centre = builder.push(Op::Read(source, [0; 3]));
            let mut sum = match index {
                0 if problem.is_flux => centre,
                0 => builder.number(0.0),
                _ => builder.push(Op::Read(stages.len() - 1, [0; 3])),
            };
            for &(offset, weight) in taps {
                let nth = weights.iter().take_while(|other| other.to_bits() != weight.to_bits()).count();
                let weight = builder.push(Op::Uniform(UPDATE_UNIFORMS + nth));
                let cell = builder.push(Op::Read(source, frame.axes(offset)));
                let term = if problem.is_flux { builder.apply(Primitive::Sub, [cell, centre]) } else { cell };
                sum = builder.apply(Primitive::MulAdd, [weight, term, sum]);
            }
            stages.push(computed(builder, sum));
        }
    }
}

/// `a * sum + b * v + c * u`, where the sum is the last stage.
fn add_update(stages: &mut Vec<Stage>, ending: Ending) {
    let mut builder = Builder::new();
    let sum = builder.push(Op::Read(stages.len() - 1, [0; 3]));
    let mut read = |builder: &mut Builder<usize>, side: Side| {
        stages.push(input(side, Edges { modes: [Boundary::Constant; 3], fill: 0.0 }));
        builder.push(Op::Read(stages.len() - 1, [0; 3]))
    };
    let [a, b, c] = [0, 1, 2].map(|nth| {
        let [number, is_field] = [nth, 3 + nth].map(|uniform| builder.push(Op::Uniform(uniform)));
        let field = read(&mut builder, Side::Operand(nth));
        builder.select(is_field, field, number)
    });
    let v = read(&mut builder, Side::Operand(V));
    let u =
        if ending == Ending::HeldInput { builder.push(Op::Read(0, [0; 3])) } else { read(&mut builder, Side::Input) };
    let mut result = builder.apply(Primitive::Mul, [a, sum]);
    for (coefficient, cell, counts) in [(b, v, 6), (c, u, 7)] {
        let (more, counts) =
            (builder.apply(Primitive::MulAdd, [coefficient, cell, result]), builder.push(Op::Uniform(counts)));
        result = builder.select(counts, more, result);
    }
    stages.push(computed(builder, result));
}

fn pipeline(problem: &Problem, frame: Frame, ending: Ending) -> Pipeline {
    let axes = frame.axes(problem.axes);
    let is_unread =
        |axis: usize| axes[axis].radius == 0 || matches!(axes[axis].boundary, Boundary::Keep | Boundary::Valid);
    let modes = [0, 1, 2].map(|axis| if is_unread(axis) { Boundary::Constant } else { axes[axis].boundary });
    let mut stages = vec![input(Side::Input, Edges { modes, fill: problem.fill })];
    add_sums(&mut stages, problem, frame);
    if ending != Ending::Plain {
        add_update(&mut stages, ending);
    }
    let (slot, widths) =
        (Side::Output.index(), axes.map(|axis| if axis.boundary == Boundary::Keep { axis.radius } else { 0 }));
    stages.last_mut().expect("there is the input").output = Some((slot, Part::Inner(widths)));
    if widths != [0; 3] {
        let (mut builder, clears) = (Builder::new(), problem.clears_border && ending == Ending::Plain);
        let kept = if clears { builder.number(0.0) } else { builder.push(Op::Read(0, [0; 3])) };
        stages.push(Stage { output: Some((slot, Part::Border(widths))), ..computed(builder, kept) });
    }
    Pipeline { dtype: problem.dtype, frame, stages, is_padded: false, is_eager: true }
}

impl Step {
    /// The fastest kernels. There are none if nothing is summed.
    pub(super) fn new(problem: &Problem, card: &GpuInfo) -> Result<Option<Self>, String> {
        let taps = problem.factor_tap_count().unwrap_or(problem.taps.len());
        if taps > MOST_TAPS || weights(problem).len() > MOST_WEIGHTS {
            return Err(format!("it takes up to {MOST_TAPS} taps, with {MOST_WEIGHTS} different weights"));
        }
        if taps == 0 || problem.written_len() == 0 || problem.axes.iter().any(|axis| axis.summed().is_empty()) {
            return Ok(None);
        }
        let written = [0, 1, 2].map(|axis| {
            let (written, origin) = (&problem.written[axis], problem.axes[axis].origin());
            written.start + origin..written.end + origin
        });
        let [shots, sizes @ ..] = problem.input_sizes();
        let fastest = |endings: &[Ending]| {
            let way = |frame: Frame, ending| {
                let region = Region { frame, shots, sizes: frame.axes(sizes), written: frame.axes(written.clone()) };
                Marching::fastest(pipeline(problem, frame, ending), &region, card)
            };
            let in_frame = |&frame| endings.iter().map(move |&ending| way(frame, ending));
            Marching::fastest_of(Frame::all(problem.rank).iter().flat_map(in_frame))
        };
        Ok(Some(Self {
            plain: fastest(&[Ending::Plain])?,
            updating: fastest(&[Ending::HeldInput, Ending::RereadInput])?,
        }))
    }

    /// Without an update.
    pub(super) fn time_us(&self) -> f64 {
        self.plain.time_us + EDGES_US
    }
}
