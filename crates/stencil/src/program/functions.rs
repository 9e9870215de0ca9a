//! `exp`, `tanh`, `log`, `sin` and `cos` as primitives, since PTX has none that are accurate and both devices should agree.
//!
//! Each reduces its argument to a short range, and sums a Taylor series there.
#![forbid(unsafe_code)]

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, LN_2, LOG2_E, SQRT_2};

use purlin_core::DType;

use super::formula::Builder;
use super::formula::Primitive::*;
use super::graph::Level;

/// What f64 lacks of these constants, and what it lacks of that.
const LN_2_REST: f64 = 2.3190468138462996e-17;
const FRAC_PI_2_RESTS: [f64; 2] = [6.123233995736766e-17, -1.4973849048591698e-33];

fn inverse_factorial(n: usize) -> f64 {
    1.0 / (1..=n).map(|factor| factor as f64).product::<f64>()
}

pub(super) struct Functions<'a> {
    pub(super) builder: &'a mut Builder<Level>,
    pub(super) dtype: DType,
}

impl Functions<'_> {
    fn by_type<T>(&self, for_f32: T, for_f64: T) -> T {
        if self.dtype == DType::F32 { for_f32 } else { for_f64 }
    }

    fn with_number(&mut self, primitive: super::formula::Primitive, x: usize, number: f64) -> usize {
        let number = self.builder.number(number);
        self.builder.apply(primitive, [x, number])
    }

    fn clamp(&mut self, x: usize, least: f64, most: f64) -> usize {
        let x = self.with_number(Max, x, least);
        self.with_number(Min, x, most)
    }

    fn nearest_multiple(&mut self, x: usize, factor: f64) -> usize {
        let scaled = self.with_number(Mul, x, factor);
        self.builder.apply(Round, [scaled])
    }

    /// `x + count * constant`, where the constant is the sum of `parts`, and is held in as many elements.
    fn add_multiple<const N: usize>(&mut self, mut x: usize, count: usize, parts: [f64; N]) -> usize {
        let mut rest = 0.0;
        for part in parts {
            let held = self.by_type(f64::from((rest + part) as f32), part);
            rest = rest + part - held;
            let held = self.builder.number(held);
            x = self.builder.apply(MulAdd, [count, held, x]);
        }
        x
    }

    /// The sum of `coefficient(n) * x^n` over the first `terms`.
    fn series(&mut self, x: usize, terms: usize, coefficient: impl Fn(usize) -> f64) -> usize {
        let highest = self.builder.number(coefficient(terms - 1));
        (0..terms - 1).rev().fold(highest, |sum, n| {
            let term = self.builder.number(coefficient(n));
            self.builder.apply(MulAdd, [sum, x, term])
        })
    }

    /// `k` and `q` with `exp(x) = 2^k * (1 + q)`.
    fn split_exp(&mut self, x: usize) -> (usize, usize) {
        let k = self.nearest_multiple(x, LOG2_E);
        let r = self.add_multiple(x, k, [-LN_2, -LN_2_REST]);
        let series = self.series(r, self.by_type(7, 13), |n| inverse_factorial(n + 1));
        (k, self.builder.apply(Mul, [series, r]))
    }

    pub(super) fn exp(&mut self, x: usize) -> usize {
        let (least, most) = self.by_type((-105.0, 89.0), (-746.0, 710.0));
        let x = self.clamp(x, least, most);
        let (k, q) = self.split_exp(x);
        // In two factors, so that results which are subnormal or infinite come by rounding.
        let half = self.nearest_multiple(k, 0.5);
        let exponents = [half, self.builder.apply(Sub, [k, half])];
        let mantissa = self.with_number(Add, q, 1.0);
        exponents.into_iter().fold(mantissa, |value, exponent| {
            let power = self.builder.apply(Power2, [exponent]);
            self.builder.apply(Mul, [value, power])
        })
    }

    /// `e / (e + 2)` with `e = exp(2 x) - 1`, which keeps the digits of a small `x`.
    pub(super) fn tanh(&mut self, x: usize) -> usize {
        let doubled = self.builder.apply(Add, [x, x]);
        let doubled = self.clamp(doubled, -40.0, 40.0);
        let (k, q) = self.split_exp(doubled);
        let power = self.builder.apply(Power2, [k]);
        let less_one = self.with_number(Sub, power, 1.0);
        let e = self.builder.apply(MulAdd, [power, q, less_one]);
        let divisor = self.with_number(Add, e, 2.0);
        self.builder.apply(Div, [e, divisor])
    }

    /// `e ln 2 + 2 atanh((m - 1) / (m + 1))` for `x = 2^e m`.
    pub(super) fn log(&mut self, x: usize) -> usize {
        // A first scaling makes subnormals normal, and keeps `2^-e` so.
        let [one, up, down] = [1.0, 64.0, -64.0].map(|number| self.builder.number(number));
        let shift = self.builder.apply(IfLess, [x, one, up, down]);
        let scale = self.builder.apply(Power2, [shift]);
        let scaled = self.builder.apply(Mul, [x, scale]);
        let centred = self.with_number(Mul, scaled, SQRT_2);
        let exponent = self.builder.apply(Exponent, [centred]);
        let opposite = self.builder.apply(Neg, [exponent]);
        let power = self.builder.apply(Power2, [opposite]);
        let m = self.builder.apply(Mul, [scaled, power]);

        let sides = [Sub, Add].map(|primitive| self.with_number(primitive, m, 1.0));
        let s = self.builder.apply(Div, sides);
        let square = self.builder.apply(Mul, [s, s]);
        let series = self.series(square, self.by_type(5, 11), |n| 2.0 / (2 * n + 1) as f64);
        let (of_m, e) = (self.builder.apply(Mul, [series, s]), self.builder.apply(Sub, [exponent, shift]));
        let usual = self.add_multiple(of_m, e, [LN_2]);

        let [zero, infinity, at_zero, nan] =
            [0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN].map(|number| self.builder.number(number));
        let positive = self.builder.apply(IfLess, [x, infinity, usual, x]);
        let other = self.builder.apply(IfEqual, [x, zero, at_zero, nan]);
        self.builder.apply(IfLess, [zero, x, positive, other])
    }

    /// The sine of `x` plus so many quarter turns.
    pub(super) fn sin(&mut self, x: usize, quarter_turns: f64) -> usize {
        let (mut r, mut quadrant) = (x, self.builder.number(quarter_turns));
        // For a large `x` the first count is rounded, and leaves more than an eighth of a turn.
        for _ in 0..2 {
            let k = self.nearest_multiple(r, FRAC_2_PI);
            r = self.add_multiple(r, k, [-FRAC_PI_2, -FRAC_PI_2_RESTS[0], -FRAC_PI_2_RESTS[1]]);
            let k = self.modulo_four(k);
            quadrant = self.builder.apply(Add, [quadrant, k]);
        }
        let (r, quadrant) = (self.clamp(r, -0.8, 0.8), self.modulo_four(quadrant));
        let square = self.builder.apply(Mul, [r, r]);
        let [cosine, sine_over_r] = [0, 1].map(|odd| {
            let coefficient = |n: usize| (-1.0f64).powi(n as i32) * inverse_factorial(2 * n + odd);
            self.series(square, self.by_type(6 - odd, 9), coefficient)
        });
        let (sine, one) = (self.builder.apply(Mul, [sine_over_r, r]), self.builder.number(1.0));
        let magnitude = self.builder.apply(Abs, [quadrant]);
        let value = self.builder.apply(IfEqual, [magnitude, one, cosine, sine]);
        // Quadrants 0 and 1 keep the sign.
        let off_centre = self.with_number(Sub, quadrant, 0.5);
        let (off_centre, opposite) = (self.builder.apply(Abs, [off_centre]), self.builder.apply(Neg, [value]));
        self.builder.apply(IfLess, [off_centre, one, value, opposite])
    }

    /// From -2 to 2.
    fn modulo_four(&mut self, whole: usize) -> usize {
        let fours = self.nearest_multiple(whole, 0.25);
        self.add_multiple(whole, fours, [-4.0])
    }
}
