//! Finds expressions that a formula computes at several nearby cells of a plane, such as a flux under a derivative.
//!
//! Each is hoisted: it is computed once for all cells around a strip, by the same operations, and read from there.
#![forbid(unsafe_code)]

use std::array::from_fn;
use std::collections::{BTreeMap, HashMap};

use crate::program::formula::{Op, Primitive};
use crate::program::graph::{Level, Offset};

/// Each has a buffer for each thread.
const MOST_HOISTED: usize = 16;
/// The most rows between an expression's cells.
const MOST_ROWS: usize = 16;
/// Writing a buffer and reading it back takes as long as so many operations.
const BUFFER_COST: f64 = 5.0;

/// What a read finds its value in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Input {
    Grid(Level),
    /// Its offsets count from the first row and column of its buffer.
    Hoisted(usize),
}

/// As in a formula, the last is the result and needs all others.
pub(super) type Ops = Vec<Op<Input>>;

pub(super) struct Hoisted {
    /// For the first row and column that it is needed at.
    pub(super) ops: Ops,
    /// How many more it is needed at.
    pub(super) extra: [usize; 2],
}

/// What is left of a value if it is moved to any other cell.
#[derive(PartialEq, Eq, Hash)]
enum Shape {
    Leaf(Op<Input>),
    /// Each operand's shape, and its anchor less the value's.
    Apply(Primitive, [(usize, Option<Offset>); 4]),
}

/// The values of one shape in one plane, each with its anchor: the offset of its first read.
type Class = Vec<(usize, Offset)>;

fn less(offset: Offset, other: Offset) -> Offset {
    from_fn(|axis| offset[axis] - other[axis])
}

/// Those of a value's operands come before its own.
fn classes(ops: &Ops) -> Vec<Class> {
    let (mut shapes, mut values, mut classes) =
        (HashMap::new(), Vec::<(usize, Option<Offset>)>::new(), BTreeMap::new());
    for (value, &op) in ops.iter().enumerate() {
        let (shape, anchor) = match op {
            Op::Read(input, offset) => (Shape::Leaf(Op::Read(input, [0; 3])), Some(offset)),
            Op::Sources(_) => (Shape::Leaf(op), Some([0; 3])),
            Op::Number(_) | Op::Uniform(_) => (Shape::Leaf(op), None),
            Op::Apply(primitive, operands) => {
                let operands = operands.map(|operand| values[operand]);
                let anchor = operands.iter().find_map(|operand| operand.1);
                let relative =
                    |(shape, own): (usize, Option<Offset>)| (shape, own.zip(anchor).map(|(a, b)| less(a, b)));
                (Shape::Apply(primitive, operands.map(relative)), anchor)
            }
        };
        let count = shapes.len();
        let shape = *shapes.entry(shape).or_insert(count);
        values.push((shape, anchor));
        if let (Op::Apply(..), Some(anchor)) = (op, anchor) {
            classes.entry((shape, anchor[0])).or_insert_with(Vec::new).push((value, anchor));
        }
    }
    classes.into_values().collect()
}

/// Whether `result` needs each value.
fn needed(ops: &[Op<Input>], result: usize) -> Vec<bool> {
    let mut is_needed = vec![false; ops.len()];
    is_needed[result] = true;
    for value in (0..=result).rev() {
        if is_needed[value] {
            ops[value].operands().iter().for_each(|&operand| is_needed[operand] = true);
        }
    }
    is_needed
}

/// What `result` needs, with its reads moved back. No product is fused anew, which would change the bits.
fn extract(ops: &[Op<Input>], result: usize, back: Offset) -> Ops {
    let (mut places, mut kept) = (vec![0; ops.len()], Vec::new());
    for (value, _) in needed(ops, result).into_iter().enumerate().filter(|&(_, is_needed)| is_needed) {
        places[value] = kept.len();
        kept.push(match ops[value] {
            Op::Apply(primitive, operands) => Op::Apply(primitive, operands.map(|operand| places[operand])),
            Op::Read(input, offset) => Op::Read(input, less(offset, back)),
            other => other,
        });
    }
    kept
}

/// How many operations those values are.
fn cost(ops: &[Op<Input>], is_needed: &[bool]) -> f64 {
    ops.iter().zip(is_needed).filter(|&(op, &is_needed)| is_needed && matches!(op, Op::Apply(..))).count() as f64
}

/// What is left of a formula whose strips have so many rows, and what it pays to hoist. Larger expressions come first.
pub(super) fn hoist(mut ops: Ops, strip_rows: usize) -> (Ops, Vec<Hoisted>) {
    let (whole, result, mut hoisted) = (ops.clone(), ops.len() - 1, Vec::new());
    let mut is_needed = needed(&ops, result);
    for mut class in classes(&whole).into_iter().rev() {
        class.retain(|&(value, _)| is_needed[value]);
        let [(value, anchor), _, ..] = class[..] else { continue };
        let along = |axis: usize| class.iter().map(move |member| member.1[axis]);
        let first: Offset = from_fn(|axis| along(axis).fold(isize::MAX, isize::min));
        let extra = [1, 2].map(|axis| along(axis).fold(isize::MIN, isize::max).abs_diff(first[axis]));
        // A part of a row has a strip for each of those rows.
        if hoisted.len() == MOST_HOISTED || extra[0] > class.len().min(MOST_ROWS) {
            continue;
        }
        let mut rest = ops.clone();
        for &(value, anchor) in &class {
            rest[value] = Op::Read(Input::Hoisted(hoisted.len()), less(anchor, first));
        }
        let (still_needed, share) = (needed(&rest, result), (strip_rows + extra[0]) as f64 / strip_rows as f64);
        let added = share * (cost(&whole, &needed(&whole, value)) + BUFFER_COST);
        if cost(&rest, &still_needed) + added < cost(&ops, &is_needed) {
            hoisted.push(Hoisted { ops: extract(&whole, value, less(anchor, first)), extra });
            (ops, is_needed) = (rest, still_needed);
        }
    }
    (extract(&ops, result, [0; 3]), hoisted)
}
