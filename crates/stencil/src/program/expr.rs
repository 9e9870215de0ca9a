//! Expressions, and the operators that build them.
#![forbid(unsafe_code)]

use std::ops;

use purlin_core::internal::{invalid, too_large};
use purlin_core::{Error, Result};

use super::Program;
use super::graph::{Function, Node, with_graph};
use super::handles::{Field, Parameter, Sources};
use crate::stencil::{AXES, Stencil, pad_axes};

/// A value at each cell, made of the fields, parameters and sources of one [`Program`], and of numbers.
///
/// Operators cannot fail, so a mistake travels with the result until [`Program::plan`] or [`Self::check`] reports it.
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct Expr(pub(super) Term);

#[derive(Debug, Clone, Copy)]
pub(super) enum Term {
    Number(f64),
    Node { graph: u64, index: usize },
    Mistake(Mistake),
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Mistake {
    Foreign,
    TooManyNodes,
    Axis { found: usize, rank: usize },
    Offsets { found: usize, rank: usize },
    Reach(usize),
    Order(usize),
}

impl From<Mistake> for Error {
    fn from(mistake: Mistake) -> Self {
        match mistake {
            Mistake::Foreign => invalid("an operand", "of another program", "of this one"),
            Mistake::TooManyNodes => too_large("the number of expressions", "higher", Program::MAX_EXPRESSIONS),
            Mistake::Axis { found, rank } => invalid("the axis", found, format_args!("below the rank, {rank}")),
            Mistake::Offsets { found, rank } => {
                invalid("the number of offsets", found, format_args!("the rank, {rank}"))
            }
            Mistake::Reach(found) => too_large("an offset", found, Stencil::MAX_RADIUS),
            Mistake::Order(found) => invalid("the order", found, format_args!("even, from 2 to {}", Expr::MAX_ORDER)),
        }
    }
}

impl From<Mistake> for Expr {
    fn from(mistake: Mistake) -> Self {
        Self(Term::Mistake(mistake))
    }
}

impl From<f64> for Expr {
    fn from(number: f64) -> Self {
        Self(Term::Number(number))
    }
}

fn push(nodes: &mut Vec<Node>, node: Node) -> Result<usize, Mistake> {
    // A run's calls name earlier levels again and again, which must not fill the graph.
    if let Some(known) = matches!(node, Node::Field(_)).then(|| nodes.iter().position(|other| *other == node)).flatten()
    {
        return Ok(known);
    }
    if nodes.len() >= Program::MAX_EXPRESSIONS {
        return Err(Mistake::TooManyNodes);
    }
    nodes.push(node);
    Ok(nodes.len() - 1)
}

impl Expr {
    /// The highest order of a derivative.
    pub const MAX_ORDER: usize = 64;

    /// Adds the node that `make` gives for the graph's rank and nodes.
    pub(super) fn added(graph: u64, make: impl FnOnce(usize, &mut Vec<Node>) -> Result<Node, Mistake>) -> Self {
        let index = with_graph(graph, |rank, nodes| make(rank, nodes).and_then(|node| push(nodes, node)));
        Self(index.unwrap_or(Err(Mistake::Foreign)).map_or_else(Term::Mistake, |index| Term::Node { graph, index }))
    }

    /// Its place among the nodes of `graph`, to which a number is added.
    pub(super) fn index_in(self, graph: u64, nodes: &mut Vec<Node>) -> Result<usize, Mistake> {
        match self.0 {
            Term::Number(number) => push(nodes, Node::Number(number)),
            Term::Node { graph: own, index } if own == graph => Ok(index),
            Term::Node { .. } => Err(Mistake::Foreign),
            Term::Mistake(mistake) => Err(mistake),
        }
    }

    fn apply<const N: usize>(function: Function, operands: [Self; N]) -> Self {
        let (mut numbers, mut home) = ([0.0; 3], None);
        for (number, operand) in numbers.iter_mut().zip(operands) {
            match operand.0 {
                Term::Number(value) => *number = value,
                Term::Node { graph, .. } => home = Some(graph),
                Term::Mistake(_) => return operand,
            }
        }
        let Some(graph) = home else { return function.of(numbers).into() };
        Self::added(graph, |_, nodes| {
            let mut indices = [0; 3];
            for (place, operand) in operands.into_iter().enumerate() {
                indices[place..].fill(operand.index_in(graph, nodes)?);
            }
            Ok(Node::Apply(function, indices))
        })
    }

    /// The first mistake that went into it, if any.
    pub fn check(self) -> Result<Self> {
        if let Term::Mistake(mistake) = self.0 { Err(mistake.into()) } else { Ok(self) }
    }

    /// That of its program. A number has none.
    pub(super) fn rank(self) -> Option<usize> {
        let Term::Node { graph, .. } = self.0 else { return None };
        with_graph(graph, |rank, _| rank)
    }

    /// Its value at the cell that lies these offsets away, one for each axis.
    pub fn at(self, offsets: &[isize]) -> Self {
        let Term::Node { graph, index } = self.0 else { return self };
        Self::added(graph, |rank, _| match offsets.iter().map(|offset| offset.unsigned_abs()).max() {
            _ if offsets.len() != rank || rank > AXES => Err(Mistake::Offsets { found: offsets.len(), rank }),
            Some(reach) if reach > Stencil::MAX_RADIUS => Err(Mistake::Reach(reach)),
            _ => Ok(Node::Shift(index, pad_axes(offsets, 0))),
        })
    }

    /// Its value at the cell that lies `offset` away along `axis`.
    pub fn along(self, axis: usize, offset: isize) -> Self {
        match self.rank().map(|rank| rank.min(AXES)) {
            Some(rank) if axis >= rank => Mistake::Axis { found: axis, rank }.into(),
            rank => self.at(&[0, 1, 2].map(|other| if other == axis { offset } else { 0 })[..rank.unwrap_or(0)]),
        }
    }

    /// `then` where this is not zero, and elsewhere `otherwise`. What is not chosen does no harm, even as a NaN.
    pub fn select(self, then: impl Into<Self>, otherwise: impl Into<Self>) -> Self {
        Self::apply(Function::Select, [self, then.into(), otherwise.into()])
    }

    /// 1 where it is greater than `other`, and elsewhere 0.
    pub fn greater_than(self, other: impl Into<Self>) -> Self {
        other.into().less_than(self)
    }

    /// 1 where it is greater than or equal to `other`, and elsewhere 0.
    pub fn at_least(self, other: impl Into<Self>) -> Self {
        other.into().at_most(self)
    }
}

macro_rules! functions {
    ($($(#[$doc:meta])* $name:ident($($other:ident)?) = $function:ident;)*) => {
        impl Expr {$(
            $(#[$doc])*
            pub fn $name(self $(, $other: impl Into<Self>)?) -> Self {
                Self::apply(Function::$function, [self $(, $other.into())?])
            }
        )*}
    };
}

functions! {
    /// The magnitude.
    abs() = Abs;
    /// The square root.
    sqrt() = Sqrt;
    /// e to this power.
    exp() = Exp;
    /// The natural logarithm.
    log() = Log;
    /// The sine, of radians.
    sin() = Sin;
    /// The cosine, of radians.
    cos() = Cos;
    /// The hyperbolic tangent.
    tanh() = Tanh;
    /// The lesser of the two, or NaN if either is one.
    min(other) = Min;
    /// The greater of the two, or NaN if either is one.
    max(other) = Max;
    /// 1 where it is less than `other`, and elsewhere 0.
    less_than(other) = Less;
    /// 1 where it is less than or equal to `other`, and elsewhere 0.
    at_most(other) = AtMost;
}

macro_rules! operators {
    ($($Operand:ty),*) => {$(
        operators!($Operand: Add add, Sub sub, Mul mul, Div div);

        impl ops::Neg for $Operand {
            type Output = Expr;

            fn neg(self) -> Expr {
                Expr::apply(Function::Neg, [self.into()])
            }
        }
    )*};
    ($Operand:ty: $($Trait:ident $method:ident),*) => {$(
        impl<Other: Into<Expr>> ops::$Trait<Other> for $Operand {
            type Output = Expr;

            fn $method(self, other: Other) -> Expr {
                Expr::apply(Function::$Trait, [self.into(), other.into()])
            }
        }

        impl ops::$Trait<$Operand> for f64 {
            type Output = Expr;

            fn $method(self, other: $Operand) -> Expr {
                Expr::apply(Function::$Trait, [self.into(), other.into()])
            }
        }
    )*};
}

operators!(Expr, Field, Parameter, Sources);

impl<Item: Into<Self>> std::iter::Sum<Item> for Expr {
    fn sum<I: Iterator<Item = Item>>(terms: I) -> Self {
        terms.map(Into::into).reduce(ops::Add::add).unwrap_or(0.0.into())
    }
}
