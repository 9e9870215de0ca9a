//! A checked program, as the devices get it.
#![forbid(unsafe_code)]

use purlin_core::DType;

use super::formula::Formula;
use super::graph::{Level, Node};
use crate::axis::Boundary;
use crate::stencil::AXES;

/// Where a field has values of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// At each cell of each shot.
    Shots,
    /// At each cell.
    Grid,
    /// Along one axis.
    Line(usize),
}

/// What a read finds beyond the grid.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Edges {
    /// None is `Keep` or `Valid`. A cell that is beyond any `Constant` end has the fill value.
    pub(crate) modes: [Boundary; AXES],
    pub(crate) fill: f64,
}

/// A kernel holds the fill value's bits.
impl PartialEq for Edges {
    fn eq(&self, other: &Self) -> bool {
        (self.modes, self.fill.to_bits()) == (other.modes, other.fill.to_bits())
    }
}

#[derive(Debug, Clone)]
pub(crate) struct FieldInfo {
    pub(crate) name: String,
    /// A line's axis is one of planes, rows and columns, and it is read at no offset along the others.
    pub(crate) extent: Extent,
    /// The present one and those before it.
    pub(crate) levels: usize,
    pub(crate) edges: Edges,
}

#[derive(Debug, Clone)]
pub(crate) struct Update {
    pub(crate) field: usize,
    pub(crate) value: Formula<Level>,
    /// So many cells at both ends of each axis keep their present values.
    pub(crate) kept: [usize; AXES],
}

/// How the cells' values become one number. It is formed in f64.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fold {
    /// Their sum.
    Sum,
    /// The root of the sum of their squares.
    Norm,
    /// The greatest, or NaN.
    Maximum,
}

impl Fold {
    /// The partial result of no cells. That of a norm is the sum of the squares.
    pub(crate) fn neutral(self) -> f64 {
        if self == Self::Maximum { f64::NEG_INFINITY } else { 0.0 }
    }

    /// Of two partial results.
    pub(crate) fn combine(self, a: f64, b: f64) -> f64 {
        if self == Self::Maximum { super::graph::Function::Max.of([a, b, b]) } else { a + b }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct System {
    pub(crate) rank: usize,
    pub(crate) dtype: DType,
    pub(crate) fields: Vec<FieldInfo>,
    /// Each reads the next level only of those before it.
    pub(crate) updates: Vec<Update>,
    pub(crate) sources: usize,
    /// The field that each set reads.
    pub(crate) receivers: Vec<usize>,
    /// They read neither sources nor next levels.
    pub(crate) reductions: Vec<(Fold, Formula<Level>)>,
    pub(crate) uniforms: Uniforms,
}

impl System {
    pub(crate) fn evolves(&self, field: usize) -> bool {
        self.updates.iter().any(|update| update.field == field)
    }

    /// Those of the updates, and then of the reductions.
    pub(crate) fn formulas(&self) -> impl Iterator<Item = &Formula<Level>> {
        self.updates.iter().map(|update| &update.value).chain(self.reductions.iter().map(|(_, value)| value))
    }
}

/// The expressions of parameters alone. The host computes them, once and in f64.
#[derive(Debug, Clone)]
pub(crate) struct Uniforms {
    pub(super) nodes: Vec<Node>,
    /// The node of each uniform.
    pub(super) roots: Vec<usize>,
}

impl Uniforms {
    /// Each one's value, or the index of a parameter that it needs and that has none.
    pub(super) fn values(&self, parameters: &[Option<f64>]) -> Result<Vec<f64>, usize> {
        let mut values: Vec<Result<f64, usize>> = Vec::new();
        for node in self.nodes.iter().take(self.roots.iter().max().map_or(0, |last| last + 1)) {
            values.push(match *node {
                Node::Number(number) => Ok(number),
                Node::Parameter(index) => parameters[index].ok_or(index),
                Node::Shift(operand, _) => values[operand],
                Node::Apply(function, [a, b, c]) => (|| Ok(function.of([values[a]?, values[b]?, values[c]?])))(),
                Node::Field(_) | Node::Sources(_) => Ok(f64::NAN),
            });
        }
        self.roots.iter().map(|&root| values[root]).collect()
    }
}
