//! Arithmetic on positions, which have 32 bits, on addresses and on predicates.

use super::ptx::Class::{Predicate, Wide, Word};
use super::ptx::Value::Int;
use super::ptx::{Class, FALSE, Ptx, TRUE, Value};
use crate::axis::Boundary;

impl Ptx {
    pub(super) fn add(&mut self, a: impl Into<Value>, b: impl Into<Value>) -> Value {
        match (a.into(), b.into()) {
            (Int(a), Int(b)) => Int(a + b),
            (Int(0), other) | (other, Int(0)) => other,
            (a, b) => self.pure(Word, "add.s32", &[a, b]),
        }
    }

    pub(super) fn sub(&mut self, a: impl Into<Value>, b: impl Into<Value>) -> Value {
        match b.into() {
            Int(b) => self.add(a, Int(-b)),
            b => self.pure(Word, "sub.s32", &[a.into(), b]),
        }
    }

    /// `a * b + c`
    pub(super) fn mad(&mut self, a: impl Into<Value>, b: impl Into<Value>, c: impl Into<Value>) -> Value {
        match (a.into(), b.into()) {
            (Int(a), Int(b)) => self.add(Int(a * b), c),
            (Int(0), _) => c.into(),
            (a, b) => self.pure(Word, "mad.lo.s32", &[a, b, c.into()]),
        }
    }

    /// The quotient and the remainder of numbers that are not negative.
    pub(super) fn divide(&mut self, a: Value, b: impl Into<Value>) -> (Value, Value) {
        match b.into() {
            Int(1) => (a, Int(0)),
            b => (self.pure(Word, "div.u32", &[a, b]), self.pure(Word, "rem.u32", &[a, b])),
        }
    }

    pub(super) fn clamp(&mut self, value: Value, least: impl Into<Value>, most: impl Into<Value>) -> Value {
        let raised = self.pure(Word, "max.s32", &[value, least.into()]);
        self.pure(Word, "min.s32", &[raised, most.into()])
    }

    /// `value` modulo `period`, given that it is below twice that.
    pub(super) fn wrap_once(&mut self, value: Value, period: usize) -> Value {
        let lowered = self.sub(value, period);
        self.pure(Word, "min.u32", &[value, lowered])
    }

    /// `base + index * stride`, in 64 bits.
    pub(super) fn step(&mut self, base: Value, index: Value, stride: impl Into<Value>) -> Value {
        match (index, stride.into()) {
            (Int(0), _) => base,
            (_, stride @ Int(_)) => self.pure(Wide, "mad.wide.s32", &[index, stride, base]),
            (Int(_), stride) => self.pure(Wide, "mad.lo.s64", &[index, stride, base]),
            (_, stride) => {
                let index = self.pure(Wide, "cvt.s64.s32", &[index]);
                self.pure(Wide, "mad.lo.s64", &[index, stride, base])
            }
        }
    }

    pub(super) fn less(&mut self, a: impl Into<Value>, b: impl Into<Value>) -> Value {
        match (a.into(), b.into()) {
            (Int(a), Int(b)) => Int((a < b).into()),
            (a, b) => self.pure(Predicate, "setp.lt.s32", &[a, b]),
        }
    }

    pub(super) fn equal(&mut self, a: Value, b: impl Into<Value>) -> Value {
        self.pure(Predicate, "setp.eq.s32", &[a, b.into()])
    }

    /// Whether `first <= value < end`.
    pub(super) fn within(&mut self, value: Value, first: impl Into<Value>, end: impl Into<Value>) -> Value {
        let (first, end) = (first.into(), end.into());
        let (is_before, is_below_end) = (self.less(value, first), self.less(value, end));
        let has_begun = self.not(is_before);
        self.and(has_begun, is_below_end)
    }

    /// A bit for each of `count` positions, `step` apart from `start` on, that lies within `range`.
    pub(super) fn bits_within(&mut self, start: Value, step: usize, count: usize, [first, end]: [Value; 2]) -> Value {
        (0..count).fold(Int(0), |bits, nth| {
            let position = self.add(start, nth * step);
            let is_within = self.within(position, first, end);
            let bit = self.select(Word, is_within, 1 << nth, 0);
            self.add(bits, bit)
        })
    }

    pub(super) fn has_bit(&mut self, bits: Value, nth: usize) -> Value {
        let bit = self.pure(Word, "and.b32", &[bits, (1 << nth).into()]);
        self.pure(Predicate, "setp.ne.s32", &[bit, Int(0)])
    }

    pub(super) fn not(&mut self, a: Value) -> Value {
        if let Int(a) = a { Int(1 - a) } else { self.pure(Predicate, "not.pred", &[a]) }
    }

    pub(super) fn and(&mut self, a: Value, b: Value) -> Value {
        match (a, b) {
            (FALSE, _) | (_, FALSE) => FALSE,
            (TRUE, other) | (other, TRUE) => other,
            _ => self.pure(Predicate, "and.pred", &[a, b]),
        }
    }

    pub(super) fn select(&mut self, class: Class, test: Value, a: impl Into<Value>, b: impl Into<Value>) -> Value {
        match test {
            TRUE => a.into(),
            FALSE => b.into(),
            _ => self.pure(class, &format!("selp.{class}"), &[a.into(), b.into(), test]),
        }
    }

    /// The cell within an axis that stands for `place`, and whether it does, and not the fill value.
    ///
    /// Unless `is_far`, that is right only for places that one shift or reflection brings within.
    pub(super) fn source(&mut self, mode: Boundary, mut place: Value, size: Value, is_far: bool) -> (Value, Value) {
        if size == Int(1) {
            return (Int(0), TRUE);
        }
        let last = self.sub(size, 1);
        if is_far && !matches!(mode, Boundary::Constant | Boundary::Nearest) {
            let period = match mode {
                Boundary::Wrap => size,
                Boundary::Reflect => self.add(size, size),
                _ => self.add(last, last),
            };
            let period = self.pure(Word, "max.u32", &[period, Int(1)]);
            let (is_before, distance) = (self.less(place, 0), self.pure(Word, "abs.s32", &[place]));
            let phase = self.divide(distance, period).1;
            let opposite = self.sub(0, phase);
            place = self.select(Word, is_before, opposite, phase);
            if mode != Boundary::Wrap {
                let (is_before, raised) = (self.less(place, 0), self.add(place, period));
                place = self.select(Word, is_before, raised, place);
            }
        }
        let (before, beyond) = match mode {
            Boundary::Wrap => (self.add(place, size), self.sub(place, size)),
            Boundary::Reflect | Boundary::Mirror => {
                let repeats = i32::from(mode == Boundary::Reflect);
                let pivot = self.mad(last, 2, repeats);
                (self.sub(-repeats, place), self.sub(pivot, place))
            }
            Boundary::Nearest => return (self.clamp(place, 0, last), TRUE),
            _ => return (self.clamp(place, 0, last), self.pure(Predicate, "setp.lt.u32", &[place, size])),
        };
        let (is_before, is_within) = (self.less(place, 0), self.less(place, size));
        let folded = self.select(Word, is_within, place, beyond);
        let folded = self.select(Word, is_before, before, folded);
        (self.clamp(folded, 0, last), TRUE)
    }
}
