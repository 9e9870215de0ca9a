//! Turns a formula into the machine's instructions.
#![forbid(unsafe_code)]

use std::collections::HashMap;

use super::hoist::{Input, Ops};
use super::machine::{FORMS, Form, Instruction, MOST_TAPS, Mode, Opcode};
use crate::program::formula::{Op, Primitive};

/// What a place holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Content {
    /// Any operation but `Apply`.
    Leaf(Op<Input>),
    /// The opposite of a number or a uniform.
    Negated(Op<Input>),
    Temporary(usize),
}

impl Content {
    pub(super) fn is_number(self) -> bool {
        matches!(self, Self::Leaf(Op::Number(_) | Op::Uniform(_)) | Self::Negated(_))
    }
}

/// An instruction whose places are still values of the formula.
struct Step {
    opcode: Opcode,
    operands: Vec<usize>,
    result: usize,
}

struct Compiler {
    ops: Ops,
    /// The values from here on are the opposites of their numbers.
    first_negated: usize,
    uses: Vec<usize>,
    is_computed: Vec<bool>,
    steps: Vec<Step>,
}

/// The instructions, which leave the result in the accumulator, and the contents of their places.
pub(super) fn compile(ops: Ops) -> (Vec<Instruction>, Vec<Content>) {
    let count = ops.len();
    let mut uses = vec![0; count];
    ops.iter().flat_map(Op::operands).for_each(|&operand| uses[operand] += 1);
    let mut compiler = Compiler { ops, first_negated: count, uses, is_computed: vec![false; count], steps: Vec::new() };
    compiler.move_signs_to_numbers();
    compiler.schedule(count - 1);
    compiler.allocate()
}

impl Compiler {
    fn is_number(&self, value: usize) -> bool {
        Content::Leaf(self.ops[value]).is_number()
    }

    /// `MulAdd` has the most forms, and rounds alike.
    fn move_signs_to_numbers(&mut self) {
        for value in 0..self.first_negated {
            let (mut operands, signed) = match self.ops[value] {
                Op::Apply(Primitive::NegMulAdd, operands) => (operands, 0..2),
                Op::Apply(Primitive::MulSub, operands) => (operands, 2..3),
                _ => continue,
            };
            if let Some(number) = operands[signed].iter_mut().find(|operand| self.is_number(**operand)) {
                self.ops.push(self.ops[*number]);
                *number = self.ops.len() - 1;
                self.ops[value] = Op::Apply(Primitive::MulAdd, operands);
            }
        }
    }

    fn is_pending(&self, value: usize) -> bool {
        matches!(self.ops[value], Op::Apply(..)) && !self.is_computed[value]
    }

    /// The mode in which the only instruction that needs this value could form it from leaves, and those leaves.
    fn as_taps(&self, mut value: usize) -> Option<(Mode, Vec<usize>)> {
        let (is_read, mut taps) = (|operand: usize| matches!(self.ops[operand], Op::Read(..)), Vec::new());
        while taps.len() + 1 < MOST_TAPS && self.uses[value] == 1 && self.is_pending(value) {
            match self.ops[value] {
                Op::Apply(primitive @ (Primitive::Sub | Primitive::Mul), [a, b, ..]) if taps.is_empty() => {
                    return match primitive {
                        Primitive::Sub => (is_read(a) && is_read(b)).then_some((Mode::Diff, vec![a, b])),
                        _ if is_read(a) && is_read(b) => Some((Mode::Prod, vec![a, b])),
                        _ if is_read(a) && self.is_number(b) => Some((Mode::Scaled, vec![a, b])),
                        _ => (is_read(b) && self.is_number(a)).then_some((Mode::Scaled, vec![b, a])),
                    };
                }
                Op::Apply(Primitive::Add, [a, b, ..]) if is_read(b) => {
                    taps.insert(0, b);
                    value = a;
                }
                _ => break,
            }
            if is_read(value) {
                taps.insert(0, value);
                return Some((Mode::Sum(taps.len()), taps));
            }
        }
        None
    }

    /// Depth first, so that a value mostly finds an operand in the accumulator. The deepest operand goes first, which
    /// keeps few temporaries alive. It does not recurse, since a long sum is a deep formula.
    fn schedule(&mut self, result: usize) {
        let mut depths = vec![0; self.ops.len()];
        for (value, op) in self.ops.iter().enumerate() {
            depths[value] = op.operands().iter().map(|&operand| depths[operand] + 1).max().unwrap_or(0);
        }
        if !self.is_pending(result) {
            return self.steps.push(Step { opcode: Opcode::Load, operands: vec![result], result });
        }
        let mut path = vec![result];
        while let Some(&value) = path.last() {
            let operands = self.ops[value].operands().iter().copied();
            let needed = operands.filter(|&operand| self.is_pending(operand) && self.as_taps(operand).is_none());
            if let Some(operand) = needed.max_by_key(|&operand| depths[operand]) {
                path.push(operand);
            } else {
                self.emit(value);
                path.pop();
            }
        }
    }

    /// Its operands are computed, or else taps.
    fn emit(&mut self, value: usize) {
        let Op::Apply(primitive, operands @ [a, b, c, d]) = self.ops[value] else { return };
        let commutes = {
            use Primitive::*;
            matches!(primitive, Add | Mul | Min | Max | MulAdd | MulSub | NegMulAdd | IfEqual)
        };
        let orders = [operands, if commutes { [b, a, c, d] } else { operands }];
        loop {
            let forms = FORMS.iter().filter(|form| form.primitive == primitive);
            let fitting = forms.flat_map(|form| orders.map(|order| self.fit(form, order, value))).flatten();
            if let Some(step) = fitting.min_by_key(|step| step.operands.len()) {
                self.is_computed[value] = true;
                return self.steps.push(step);
            }
            match operands[..primitive.arity()].iter().find(|&&operand| self.is_pending(operand)) {
                Some(&taps) => self.emit(taps),
                None => self.steps.push(Step { opcode: Opcode::Load, operands: vec![a], result: a }),
            }
        }
    }

    fn fit(&self, form: &Form, values: [usize; 4], result: usize) -> Option<Step> {
        let mut operands = Vec::new();
        for (&mode, value) in form.modes.iter().zip(values) {
            match mode {
                Mode::Acc if self.steps.last()?.result == value => {}
                _ if self.is_pending(value) => operands.extend(self.as_taps(value).filter(|taps| taps.0 == mode)?.1),
                Mode::Num if self.is_number(value) => operands.push(value),
                Mode::Mem if !self.is_number(value) => operands.push(value),
                Mode::Any => operands.push(value),
                _ => return None,
            }
        }
        Some(Step { opcode: form.opcode, operands, result })
    }

    /// Stores each value that is needed from memory, in the temporary that was freed last.
    fn allocate(self) -> (Vec<Instruction>, Vec<Content>) {
        let mut last_uses = vec![None; self.ops.len()];
        for (index, step) in self.steps.iter().enumerate() {
            step.operands.iter().for_each(|&operand| last_uses[operand] = Some(index));
        }
        let (mut code, mut contents, mut known) = (Vec::new(), Vec::new(), HashMap::new());
        let mut place = |content: Content| {
            *known.entry(content).or_insert_with(|| {
                contents.push(content);
                u16::try_from(contents.len() - 1).expect("each of a program's operations takes at most two places")
            })
        };
        let (mut temporaries, mut free, mut count) = (vec![None; self.ops.len()], Vec::new(), 0..);
        for (index, step) in self.steps.iter().enumerate() {
            let mut places = [0; MOST_TAPS + 2];
            for (slot, &operand) in places.iter_mut().zip(&step.operands) {
                *slot = place(match temporaries[operand] {
                    Some(temporary) => Content::Temporary(temporary),
                    None if operand >= self.first_negated => Content::Negated(self.ops[operand]),
                    None => Content::Leaf(self.ops[operand]),
                });
            }
            code.push(Instruction { opcode: step.opcode, places });
            let ended = step.operands.iter().filter(|&&operand| last_uses[operand] == Some(index));
            free.extend(ended.filter_map(|&operand| temporaries[operand].take()));
            if !matches!(step.opcode, Opcode::Load) && last_uses[step.result].is_some() {
                temporaries[step.result] = free.pop().or_else(|| count.next());
                let store = |temporary| Instruction {
                    opcode: Opcode::Store,
                    places: [place(Content::Temporary(temporary)); _],
                };
                code.extend(temporaries[step.result].map(store));
            }
        }
        (code, contents)
    }
}
