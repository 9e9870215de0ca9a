//! Straight-line arithmetic for one cell, in the few operations that each device implements.
#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::hash::Hash;

use super::graph::Offset;
use crate::stencil::AXES;

/// An operation on `a`, `b`, `c` and `d`. Each rounds once, to the nearest, and a device fuses none by itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Primitive {
    Neg,
    Abs,
    Sqrt,
    /// To a whole number, with ties to even.
    Round,
    /// `2^a`, for a whole `a` with a normal result. For any other it is anything.
    Power2,
    /// `floor(log2(a))`, for a positive and normal `a`. For any other it is anything.
    Exponent,
    Add,
    Sub,
    Mul,
    Div,
    /// These two give NaN if either operand is one.
    Min,
    Max,
    /// `a * b + c`
    MulAdd,
    /// `a * b - c`
    MulSub,
    /// `c - a * b`
    NegMulAdd,
    /// `c` if `a < b`, and otherwise `d`.
    IfLess,
    IfAtMost,
    IfEqual,
}

impl Primitive {
    pub(crate) fn arity(self) -> usize {
        match self {
            Self::Neg | Self::Abs | Self::Sqrt | Self::Round | Self::Power2 | Self::Exponent => 1,
            Self::Add | Self::Sub | Self::Mul | Self::Div | Self::Min | Self::Max => 2,
            Self::MulAdd | Self::MulSub | Self::NegMulAdd => 3,
            Self::IfLess | Self::IfAtMost | Self::IfEqual => 4,
        }
    }
}

/// One value of a formula that reads grids which it calls `Grid`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Op<Grid> {
    /// The bits of an f64, which is rounded to the element type.
    Number(u64),
    /// A number that is given at run time.
    Uniform(usize),
    Read(Grid, Offset),
    Sources(usize),
    /// The operands are earlier values. Those beyond the arity repeat the last.
    Apply(Primitive, [usize; 4]),
}

impl<Grid> Op<Grid> {
    pub(crate) fn operands(&self) -> &[usize] {
        if let Self::Apply(primitive, operands) = self { &operands[..primitive.arity()] } else { &[] }
    }
}

/// Values without repeats, of which the last is the result and needs all others.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Formula<Grid> {
    pub(crate) ops: Vec<Op<Grid>>,
}

impl<Grid: Copy> Formula<Grid> {
    pub(crate) fn reads(&self) -> impl Iterator<Item = (Grid, Offset)> {
        self.ops.iter().filter_map(|op| if let &Op::Read(grid, offset) = op { Some((grid, offset)) } else { None })
    }

    /// How far it reads from its cell along each axis.
    pub(crate) fn reach(&self) -> [usize; AXES] {
        [0, 1, 2].map(|axis| self.reads().map(|(_, offset)| offset[axis].unsigned_abs()).fold(0, usize::max))
    }
}

/// Makes a [`Formula`].
pub(crate) struct Builder<Grid> {
    ops: Vec<Op<Grid>>,
    known: HashMap<Op<Grid>, usize>,
}

impl<Grid: Copy + Eq + Hash> Builder<Grid> {
    pub(crate) fn new() -> Self {
        Self { ops: Vec::new(), known: HashMap::new() }
    }

    pub(crate) fn len(&self) -> usize {
        self.ops.len()
    }

    pub(crate) fn push(&mut self, op: Op<Grid>) -> usize {
        *self.known.entry(op).or_insert_with(|| {
            self.ops.push(op);
            self.ops.len() - 1
        })
    }

    pub(crate) fn number(&mut self, value: f64) -> usize {
        self.push(Op::Number(value.to_bits()))
    }

    pub(crate) fn apply<const N: usize>(&mut self, primitive: Primitive, operands: [usize; N]) -> usize {
        debug_assert_eq!(N, primitive.arity());
        let is_one = |index: usize| self.ops[index] == Op::Number(1.0f64.to_bits());
        match (primitive, &operands[..]) {
            (Primitive::Mul, &[one, other] | &[other, one]) if is_one(one) => other,
            _ => self.push(Op::Apply(primitive, std::array::from_fn(|place| operands[place.min(N - 1)]))),
        }
    }

    /// `then` where `condition` is not zero, and elsewhere `otherwise`.
    pub(crate) fn select(&mut self, condition: usize, then: usize, otherwise: usize) -> usize {
        let [one, zero] = [1.0, 0.0].map(|value| self.number(value));
        match self.ops[condition] {
            Op::Apply(test @ (Primitive::IfLess | Primitive::IfAtMost), [a, b, c, d]) if [c, d] == [one, zero] => {
                self.apply(test, [a, b, then, otherwise])
            }
            _ => self.apply(Primitive::IfEqual, [condition, zero, otherwise, then]),
        }
    }

    /// How often each value is an operand of those that `result` needs.
    fn uses(&self, result: usize) -> Vec<usize> {
        let mut uses = vec![0; self.ops.len()];
        uses[result] = 1;
        for index in (0..=result).rev() {
            if uses[index] > 0 {
                self.ops[index].operands().iter().for_each(|&operand| uses[operand] += 1);
            }
        }
        uses
    }

    /// A product that only one sum needs is fused into it here, so that every kernel rounds alike.
    pub(crate) fn finish(mut self, result: usize) -> Formula<Grid> {
        use Primitive::{Add, Mul, MulAdd, MulSub, NegMulAdd, Sub};
        let uses = self.uses(result);
        for index in 0..=result {
            let Op::Apply(sum @ (Add | Sub), [left, right, ..]) = self.ops[index] else { continue };
            let fuse = |product: usize, addend: usize, difference: Primitive| match self.ops[product] {
                Op::Apply(Mul, [a, b, ..]) if uses[product] == 1 => {
                    Some(Op::Apply(if sum == Add { MulAdd } else { difference }, [a, b, addend, addend]))
                }
                _ => None,
            };
            self.ops[index] = fuse(right, left, NegMulAdd).or(fuse(left, right, MulSub)).unwrap_or(self.ops[index]);
        }
        let (uses, mut places, mut ops) = (self.uses(result), vec![0; self.ops.len()], Vec::new());
        for (index, op) in self.ops.into_iter().enumerate().filter(|&(index, _)| uses[index] > 0) {
            places[index] = ops.len();
            ops.push(match op {
                Op::Apply(primitive, operands) => Op::Apply(primitive, operands.map(|operand| places[operand])),
                leaf => leaf,
            });
        }
        Formula { ops }
    }
}
