//! A formula's operations in PTX. Each names its rounding, which keeps the driver's compiler from fusing any.

use std::mem::offset_of;

use purlin_core::DType;

use super::params::Params;
use super::ptx::Class::{Predicate, Wide, Word};
use super::ptx::Value::Int;
use super::ptx::{Class, Ptx, Value};
use crate::program::formula::{Formula, Op, Primitive};

/// f32 or f64.
#[derive(Debug, Clone, Copy)]
pub(super) struct Real(pub(super) DType);

impl Real {
    pub(super) fn class(self) -> Class {
        Class::of_bytes(self.0.size_bytes())
    }

    /// Of the nearest element. An f32's are the lower half.
    pub(super) fn bits(self, value: f64) -> u64 {
        if self.0 == DType::F32 { (value as f32).to_bits().into() } else { value.to_bits() }
    }

    pub(super) fn number(self, ptx: &mut Ptx, value: f64) -> Value {
        ptx.named(self.class(), &format!("{:#x}", self.bits(value)))
    }

    /// The formula's result. `leaf` gives its reads and sources, each when it is first needed.
    pub(super) fn evaluate<Grid>(
        self,
        ptx: &mut Ptx,
        formula: &Formula<Grid>,
        mut leaf: impl FnMut(&mut Ptx, &Op<Grid>) -> Value,
    ) -> Value {
        let mut values: Vec<Option<Value>> = vec![None; formula.ops.len()];
        let mut value_of = |ptx: &mut Ptx, values: &mut [Option<Value>], index: usize| {
            *values[index].get_or_insert_with(|| match formula.ops[index] {
                Op::Number(bits) => self.number(ptx, f64::from_bits(bits)),
                Op::Uniform(uniform) => ptx.param(self.class(), offset_of!(Params, uniforms) + 8 * uniform),
                ref other => leaf(ptx, other),
            })
        };
        for (index, op) in formula.ops.iter().enumerate() {
            if let Op::Apply(primitive, operands) = *op {
                let operands = operands.map(|operand| value_of(ptx, &mut values, operand));
                values[index] = Some(self.apply(ptx, primitive, operands));
            }
        }
        value_of(ptx, &mut values, formula.ops.len() - 1)
    }

    fn op(self, ptx: &mut Ptx, opcode: &str, operands: &[Value]) -> Value {
        ptx.pure(self.class(), &format!("{opcode}.{}", self.0), operands)
    }

    fn choose(self, ptx: &mut Ptx, comparison: &str, [a, b, c, d]: [Value; 4]) -> Value {
        let test = ptx.pure(Predicate, &format!("setp.{comparison}.{}", self.0), &[a, b]);
        ptx.select(self.class(), test, c, d)
    }

    pub(super) fn apply(self, ptx: &mut Ptx, primitive: Primitive, operands @ [a, b, c, _]: [Value; 4]) -> Value {
        let is_f32 = self.0 == DType::F32;
        let (mantissa_bits, bias) = if is_f32 { (23, 127) } else { (52, 1023) };
        // In one order, so that neighbouring cells find the sums that they share.
        let either_way = if a.to_string() < b.to_string() { [a, b] } else { [b, a] };
        match primitive {
            Primitive::Neg => self.op(ptx, "neg", &[a]),
            Primitive::Abs => self.op(ptx, "abs", &[a]),
            Primitive::Sqrt => self.op(ptx, "sqrt.rn", &[a]),
            Primitive::Round => self.op(ptx, &format!("cvt.rni.{}", self.0), &[a]),
            Primitive::Power2 => {
                // Adding 2^mantissa_bits leaves the biased exponent in the lowest bits.
                let shifter = self.number(ptx, 2f64.powi(mantissa_bits) + f64::from(bias));
                let biased = self.op(ptx, "add.rn", &[a, shifter]);
                ptx.pure(self.class(), &format!("shl.{}", self.class()), &[biased, mantissa_bits.into()])
            }
            Primitive::Exponent => {
                let biased = ptx.pure(self.class(), &format!("shr.{}", self.class()), &[a, mantissa_bits.into()]);
                let biased = if is_f32 { biased } else { ptx.pure(Word, "cvt.u32.u64", &[biased]) };
                let exponent = ptx.sub(biased, bias);
                ptx.pure(self.class(), &format!("cvt.rn.{}.s32", self.0), &[exponent])
            }
            Primitive::Add => self.op(ptx, "add.rn", &either_way),
            Primitive::Sub => self.op(ptx, "sub.rn", &[a, b]),
            Primitive::Mul => self.op(ptx, "mul.rn", &either_way),
            Primitive::Div => self.quotient(ptx, a, b),
            Primitive::Min | Primitive::Max => {
                let name = if primitive == Primitive::Min { "min" } else { "max" };
                if is_f32 {
                    return self.op(ptx, &format!("{name}.NaN"), &[a, b]);
                }
                let (number, nan) = (self.op(ptx, name, &[a, b]), ptx.pure(Wide, "mov.b64", &[Int(i64::MAX)]));
                self.choose(ptx, "nan", [a, b, nan, number])
            }
            Primitive::MulAdd => self.op(ptx, "fma.rn", &[a, b, c]),
            Primitive::MulSub => {
                let c = self.op(ptx, "neg", &[c]);
                self.op(ptx, "fma.rn", &[a, b, c])
            }
            Primitive::NegMulAdd => {
                let a = self.op(ptx, "neg", &[a]);
                self.op(ptx, "fma.rn", &[a, b, c])
            }
            Primitive::IfLess => self.choose(ptx, "lt", operands),
            Primitive::IfAtMost => self.choose(ptx, "le", operands),
            Primitive::IfEqual => self.choose(ptx, "eq", operands),
        }
    }

    /// About `a / b` in f64, and `1 / b` unless that is out of range.
    fn wide_estimates(self, ptx: &mut Ptx, a: Value, b: Value) -> (Value, Value) {
        // The seed takes and gives no subnormals.
        let [one, least, most, up, down] = [0, -1000, 1000, 64, -64].map(|power| self.number(ptx, 2f64.powi(power)));
        let magnitude = self.op(ptx, "abs", &[b]);
        let scale = self.choose(ptx, "lt", [magnitude, least, up, one]);
        let scale = self.choose(ptx, "gt", [magnitude, most, down, scale]);
        let divisor = self.op(ptx, "mul.rn", &[b, scale]);
        // One step of third order takes its 20 bits to all 53. For zeros and infinities it is exact already.
        let seed = self.op(ptx, "rcp.approx.ftz", &[divisor]);
        let error = self.apply(ptx, Primitive::NegMulAdd, [divisor, seed, one, one]);
        let error = self.op(ptx, "fma.rn", &[error, error, error]);
        let refined = self.op(ptx, "fma.rn", &[seed, error, seed]);
        let reciprocal = self.choose(ptx, "nan", [refined, refined, seed, refined]);
        let scaled = self.op(ptx, "mul.rn", &[a, reciprocal]);
        (self.op(ptx, "mul.rn", &[scaled, scale]), self.op(ptx, "mul.rn", &[reciprocal, scale]))
    }

    /// `div.rn` calls a subroutine for zeros and subnormals, which are most of a wave's field, and the call spills
    /// registers. This has no branch, and its one correction nearly always gives the same bits.
    fn quotient(self, ptx: &mut Ptx, a: Value, b: Value) -> Value {
        let (estimate, reciprocal) = match self.0 {
            DType::F32 => (self.op(ptx, "div.full", &[a, b]), self.op(ptx, "rcp.approx.ftz", &[b])),
            _ => self.wide_estimates(ptx, a, b),
        };
        let residual = self.apply(ptx, Primitive::NegMulAdd, [b, estimate, a, a]);
        let corrected = self.op(ptx, "fma.rn", &[residual, reciprocal, estimate]);
        let (magnitude, infinity) = (self.op(ptx, "abs", &[corrected]), self.number(ptx, f64::INFINITY));
        self.choose(ptx, "lt", [magnitude, infinity, corrected, estimate])
    }
}

impl Primitive {
    /// About how many instructions it takes.
    pub(super) fn instructions(self) -> usize {
        match self {
            Self::Neg | Self::Abs => 0,
            Self::Div | Self::Sqrt => 13,
            Self::Round | Self::Exponent => 4,
            Self::Power2 | Self::IfLess | Self::IfAtMost | Self::IfEqual => 2,
            _ => 1,
        }
    }
}
