//! The plain reference: the expressions as their user wrote them, in f64 and with a bound on a right run's error.
//!
//! It shares no formula, order of updates or interpolation with the engines. It trusts its caller's sizes and handles.
#![forbid(unsafe_code)]

use std::collections::{HashMap, VecDeque};

use purlin_core::internal::for_each_chunk;
use purlin_core::{Cpu, DType, Result};

use super::graph::{Function, Level, Node, Offset, Time};
use super::system::{Extent, Fold};
use super::{Domain, Expr, Field, Parameter, Program, Reduction, Sources};
use crate::axis::{Axis, Boundary};
use crate::reference::Estimate;
use crate::stencil::{AXES, modes_of};

/// The most relative error of `exp`, `log` and `tanh`, and absolute error of `sin` and `cos`, in epsilons.
const FUNCTION_EPSILONS: f64 = 4.0;
const CHUNK_LEN: usize = 4096;
const ZERO: Estimate = Estimate { value: 0.0, tolerance: 0.0 };

/// A field's value at each row-major index.
type Grid<'a> = Box<dyn Fn(usize) -> Estimate + Sync + 'a>;

/// Shot, plane, row and column.
type Cell = [usize; 4];

/// The nodes that an expression needs, each at an offset and after its operands, which are places in this list.
type Terms = Vec<(Node, Offset)>;

struct FieldState<'a> {
    modes: [Boundary; AXES],
    strides: Cell,
    update: Option<Terms>,
    /// So many cells at both ends of each axis keep their values.
    kept: [usize; AXES],
    /// From the present one back. Those that are missing are zeros.
    levels: VecDeque<Option<Grid<'a>>>,
    /// Within a step, once it is known everywhere.
    next: Option<Grid<'a>>,
}

#[derive(Default)]
struct Injection {
    /// The points beside each cell, and their weights.
    shares: HashMap<usize, Vec<(usize, f64)>>,
    /// Those of the steps to come.
    rows: VecDeque<Vec<f64>>,
}

/// A stand-in for a [`Run`](super::Run), whose cells are [`Estimate`]s.
pub struct Interpreter<'a> {
    program: &'a Program,
    shape: Vec<usize>,
    sizes: Cell,
    fields: Vec<FieldState<'a>>,
    parameters: Vec<f64>,
    sources: Vec<Injection>,
}

fn terms_of(program: &Program, value: Expr) -> Result<Terms> {
    fn visit(
        nodes: &[Node],
        key: (usize, Offset),
        known: &mut HashMap<(usize, Offset), usize>,
        to: &mut Terms,
    ) -> usize {
        if let Some(&place) = known.get(&key) {
            return place;
        }
        let (index, offset) = key;
        let node = match nodes[index] {
            Node::Shift(operand, by) => {
                return visit(nodes, (operand, [0, 1, 2].map(|a| offset[a] + by[a])), known, to);
            }
            Node::Apply(function, operands) => {
                Node::Apply(function, operands.map(|operand| visit(nodes, (operand, offset), known, to)))
            }
            leaf => leaf,
        };
        known.insert(key, to.len());
        to.push((node, offset));
        to.len() - 1
    }
    let (mut nodes, mut terms) = (program.graph.nodes(), Terms::new());
    let root = value.index_in(program.graph.number, &mut nodes)?;
    visit(&nodes, (root, [0; AXES]), &mut HashMap::new(), &mut terms);
    Ok(terms)
}

fn reads(terms: &Terms) -> impl Iterator<Item = (Level, Offset)> {
    terms.iter().filter_map(|&(node, offset)| if let Node::Field(level) = node { Some((level, offset)) } else { None })
}

impl<'a> Interpreter<'a> {
    /// With grids of zeros, for a program that can be planned.
    pub fn new(program: &'a Program, domain: &Domain) -> Result<Self> {
        let sizes @ [_, planes, rows, columns] = domain.sizes(program.rank)?;
        let first_axis = AXES - program.rank;
        let mut fields = Vec::new();
        for declared in &program.fields {
            let strides = match declared.extent {
                Extent::Shots => [planes * rows * columns, rows * columns, columns, 1],
                Extent::Grid => [0, rows * columns, columns, 1],
                Extent::Line(own) => [0, 1, 2, 3].map(|axis| usize::from(axis == 1 + first_axis + own)),
            };
            let modes = modes_of(&declared.boundaries, program.rank)?;
            let update = declared.update.map(|value| terms_of(program, value)).transpose()?;
            fields.push(FieldState { modes, strides, update, kept: [0; AXES], levels: VecDeque::new(), next: None });
        }
        for field in 0..fields.len() {
            for (level, offset) in fields[field].update.iter().flat_map(reads).collect::<Vec<_>>() {
                for (axis, along) in offset.into_iter().enumerate() {
                    if fields[field].modes[axis] == Boundary::Keep && fields[level.field].strides[1 + axis] > 0 {
                        fields[field].kept[axis] = fields[field].kept[axis].max(along.unsigned_abs());
                    }
                }
            }
        }
        let (shape, parameters) = (domain.shape(), vec![f64::NAN; program.parameters.len()]);
        let sources = (0..program.sources).map(|_| Injection::default()).collect();
        Ok(Self { program, shape, sizes, fields, parameters, sources })
    }

    /// Gives the field the exact `values` of its row-major indices. Only those that are needed are asked for.
    pub fn write(&mut self, field: Field, values: impl Fn(usize) -> f64 + Sync + 'a) {
        let levels = &mut self.fields[field.handle.index].levels;
        levels.resize_with(levels.len().max(field.steps_ago + 1), || None);
        levels[field.steps_ago] = Some(Box::new(move |index| Estimate { value: values(index), tolerance: 0.0 }));
    }

    /// As [`Run::set`](super::Run::set).
    pub fn set(&mut self, parameter: Parameter, value: f64) {
        self.parameters[parameter.handle.index] = value;
    }

    /// As [`Run::inject`](super::Run::inject).
    pub fn inject(&mut self, sources: Sources, coordinates: &[f64], series: &[f64]) {
        let (points, mut shares) = (coordinates.chunks(self.shape.len()), HashMap::<_, Vec<_>>::new());
        let rows = series.chunks(points.len().max(1)).map(Vec::from).collect();
        for (point, position) in points.enumerate() {
            for (index, weight) in self.around(position) {
                shares.entry(index).or_default().push((point, weight));
            }
        }
        self.sources[sources.handle.index] = Injection { shares, rows };
    }

    /// The indices of the cells that are less than one away from a point on every axis, with their weights.
    pub fn around(&self, position: &[f64]) -> Vec<(usize, f64)> {
        position.iter().zip(&self.shape).fold(vec![(0, 1.0)], |outer, (&at, &size)| {
            let near = at.floor() as usize..=at.ceil() as usize;
            let descend = |(index, weight): (usize, f64)| {
                near.clone().map(move |cell| (index * size + cell, weight * (1.0 - (at - cell as f64).abs())))
            };
            outer.into_iter().flat_map(descend).collect()
        })
    }

    /// What a receiver at `position` reads from the cells that `value` gives.
    pub fn interpolate(&self, position: &[f64], value: impl Fn(usize) -> Estimate) -> Estimate {
        self.weighted_sum(self.around(position).into_iter().map(|(index, weight)| (weight, value(index))))
    }

    /// Makes one step everywhere.
    pub fn advance(&mut self) {
        let is_waiting = |field: &FieldState<'_>| field.update.is_some() && field.next.is_none();
        let is_ready = |field: &FieldState<'_>, all: &[FieldState<'_>]| {
            let mut read = field.update.iter().flat_map(reads);
            is_waiting(field) && read.all(|(level, _)| level.time != Time::Next || !is_waiting(&all[level.field]))
        };
        while let Some(field) = self.fields.iter().position(|field| is_ready(field, &self.fields)) {
            let mut cells = vec![ZERO; self.shape.iter().product()];
            for_each_chunk(&Cpu::new(), &mut cells, CHUNK_LEN, |chunk, cells| {
                let mut stack = Vec::new();
                for (index, cell) in (chunk * CHUNK_LEN..).zip(cells) {
                    *cell = self.updated(field, index, &mut stack);
                }
            });
            self.fields[field].next = Some(Box::new(move |index| cells[index]));
        }
        for field in self.fields.iter_mut().filter(|field| field.update.is_some()) {
            field.levels.push_front(field.next.take());
            field.levels.truncate(Program::MAX_GRIDS);
        }
        self.sources.iter_mut().for_each(|sources| drop(sources.rows.pop_front()));
    }

    /// The field's value at a row-major index.
    pub fn value(&self, field: Field, index: usize) -> Estimate {
        self.stored(field.handle.index, field.steps_ago, index)
    }

    /// What the next step would make of it. That costs only the cells around it.
    pub fn next(&self, field: Field, index: usize) -> Estimate {
        self.updated(field.handle.index, index, &mut Vec::new())
    }

    /// As [`Run::reduce_within`](super::Run::reduce_within).
    pub fn reduce(&self, reduction: Reduction, range: std::ops::Range<usize>) -> Result<Vec<Estimate>> {
        let (fold, value) = self.program.reductions[reduction.0.index];
        let (terms, len) = (terms_of(self.program, value)?, self.sizes[1..].iter().product::<usize>());
        let slab = len / self.sizes[1 + AXES - self.program.rank];
        let of_shot = |shot: usize| {
            let (indices, mut stack) = (shot * len + range.start * slab..shot * len + range.end * slab, Vec::new());
            let cells: Vec<_> = indices.map(|index| self.evaluate(&terms, index, &mut stack)).collect();
            let folded = |part: &dyn Fn(&Estimate) -> f64| match fold {
                Fold::Sum => cells.iter().map(part).sum(),
                Fold::Norm => cells.iter().map(|cell| part(cell).powi(2)).sum::<f64>().sqrt(),
                Fold::Maximum => cells.iter().map(part).fold(f64::NEG_INFINITY, |a, b| Function::Max.of([a, b, b])),
            };
            let summing = cells.len() as f64 * f64::EPSILON;
            let tolerance = folded(&|cell| cell.tolerance + summing * cell.value.abs());
            Estimate { value: folded(&|cell| cell.value), tolerance }
        };
        Ok((0..self.sizes[0]).map(of_shot).collect())
    }

    fn stored(&self, field: usize, steps_ago: usize, index: usize) -> Estimate {
        self.fields[field].levels.get(steps_ago).and_then(Option::as_ref).map_or(ZERO, |grid| grid(index))
    }

    fn cell(&self, index: usize) -> Cell {
        let [_, planes, rows, columns] = self.sizes;
        let (row, plane) = (index / columns, index / columns / rows);
        [plane / planes, plane % planes, row % rows, index % columns]
    }

    fn updated(&self, field: usize, index: usize, stack: &mut Vec<Estimate>) -> Estimate {
        let FieldState { update, kept, next, .. } = &self.fields[field];
        let is_kept = || {
            let cell = self.cell(index);
            (0..AXES).any(|a| cell[1 + a] < kept[a] || cell[1 + a] + kept[a] >= self.sizes[1 + a])
        };
        match (next, update) {
            (Some(known), _) => known(index),
            (None, Some(terms)) if !is_kept() => self.evaluate(terms, index, stack),
            _ => self.stored(field, 0, index),
        }
    }

    fn evaluate(&self, terms: &Terms, index: usize, values: &mut Vec<Estimate>) -> Estimate {
        let cell = self.cell(index);
        values.clear();
        for &(node, offset) in terms {
            values.push(match node {
                Node::Number(number) => self.number(number),
                Node::Parameter(parameter) => self.number(self.parameters[parameter]),
                Node::Field(level) => self.read(level, cell, offset),
                Node::Sources(set) => match (self.sources[set].shares.get(&index), self.sources[set].rows.front()) {
                    (Some(shares), Some(row)) => {
                        self.weighted_sum(shares.iter().map(|&(point, weight)| (weight, self.number(row[point]))))
                    }
                    _ => ZERO,
                },
                Node::Apply(function, [a, b, c]) => self.apply(function, [values[a], values[b], values[c]]),
                Node::Shift(..) => unreachable!("shifts became offsets"),
            });
        }
        values[values.len() - 1]
    }

    fn read(&self, level: Level, cell: Cell, offset: Offset) -> Estimate {
        let FieldState { modes, strides, .. } = &self.fields[level.field];
        let mut index = cell[0] * strides[0];
        // A profile has no edges but those of its own axis.
        for a in (0..AXES).filter(|a| strides[1 + a] > 0) {
            match (Axis { size: self.sizes[1 + a], radius: 0, boundary: modes[a] }).source(cell[1 + a], offset[a]) {
                Some(place) => index += place * strides[1 + a],
                None => return self.number(self.program.fields[level.field].fill),
            }
        }
        match level.time {
            Time::Next => self.updated(level.field, index, &mut Vec::new()),
            Time::Before(steps) => self.stored(level.field, steps, index),
        }
    }

    /// A run holds it in its element type.
    fn number(&self, value: f64) -> Estimate {
        let is_rounded = self.program.dtype == DType::F32 && value.is_finite();
        Estimate { value, tolerance: if is_rounded { (f64::from(value as f32) - value).abs() } else { 0.0 } }
    }

    fn weighted_sum(&self, terms: impl Iterator<Item = (f64, Estimate)>) -> Estimate {
        terms.fold(ZERO, |sum, (weight, term)| {
            // Each axis's share of a weight comes from a subtraction in f64.
            let tolerance = self.number(weight).tolerance + 4.0 * f64::EPSILON;
            let product = self.apply(Function::Mul, [Estimate { value: weight, tolerance }, term, term]);
            self.apply(Function::Add, [sum, product, product])
        })
    }

    /// The operands' errors as the function passes them on, and its own rounding. A whole epsilon for that covers
    /// ours too.
    #[inline]
    fn apply(&self, function: Function, [a, b, c]: [Estimate; 3]) -> Estimate {
        let value = function.of([a.value, b.value, c.value]);
        let (size, both) = (value.abs(), a.tolerance + b.tolerance);
        let least = |x: Estimate| (x.value.abs() - x.tolerance).max(0.0);
        let (passed_on, rounded) = match function {
            Function::Neg | Function::Abs => (a.tolerance, 0.0),
            Function::Sqrt => (a.tolerance.sqrt().min(a.tolerance / value), size),
            Function::Exp => (value * a.tolerance.exp_m1(), FUNCTION_EPSILONS * size),
            Function::Log => (a.tolerance / least(a), FUNCTION_EPSILONS * size),
            Function::Sin | Function::Cos => (a.tolerance, FUNCTION_EPSILONS),
            Function::Tanh => (a.tolerance, FUNCTION_EPSILONS * size),
            Function::Add | Function::Sub => (both, size),
            Function::Mul => ((a.value.abs() + a.tolerance) * b.tolerance + b.value.abs() * a.tolerance, size),
            Function::Div => ((a.tolerance + size * b.tolerance) / least(b), size),
            Function::Min | Function::Max => (a.tolerance.max(b.tolerance), 0.0),
            // Where a comparison is too close to call, either answer is right.
            Function::Less | Function::AtMost => (f64::from(both > 0.0 && (a.value - b.value).abs() <= both), 0.0),
            Function::Select if a.tolerance > 0.0 && least(a) == 0.0 => {
                ((b.value - c.value).abs() + b.tolerance + c.tolerance, 0.0)
            }
            Function::Select => (if a.value == 0.0 { c.tolerance } else { b.tolerance }, 0.0),
        };
        let (epsilon, least_normal) = match self.program.dtype {
            DType::F32 => (f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
            _ => (f64::EPSILON, f64::MIN_POSITIVE),
        };
        let rounding = if rounded > 0.0 { (epsilon * (rounded + passed_on)).max(least_normal) } else { 0.0 };
        Estimate { value, tolerance: passed_on + rounding }
    }
}
