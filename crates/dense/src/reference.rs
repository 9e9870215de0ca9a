//! The plain reference, summed in f64, and how far from it the accuracy promise lets an output be.
#![forbid(unsafe_code)]

use purlin_core::internal::Input;
use purlin_core::{Cpu, DType, Float, Result, View, with_float};
use purlin_layer::internal::ResidualOrder;
use purlin_layer::{Activation, Precision, Weights};

use crate::call::{Factor, offset};
use crate::layer::Dense;
use crate::product::Product;
use purlin_gemm_cuda::{Problem, Storage};

/// Half a unit in the last place of an f32 near 1.
const F32_ROUNDING: f64 = f32::EPSILON as f64 / 2.0;

/// One output, before it is rounded to the output's type.
#[derive(Debug, Clone, Copy)]
pub struct Exact {
    /// Its value.
    pub value: f64,
    /// The largest error that is allowed.
    pub tolerance: f64,
    /// The sum of its terms' magnitudes overflows f32 though all are finite, so anything is allowed.
    pub overflows: bool,
}

/// Any output of one problem, on request. It is made from views of host memory.
#[derive(Debug)]
pub struct Reference {
    problem: Problem,
    /// `[matrices, rows, k]`, as is `w`. Every input type widens to f32 exactly.
    x: Vec<f32>,
    w: Vec<f32>,
    bias: Option<Vec<f32>>,
    alpha: f64,
    /// Values in the output's shape, their multiplier, and where they are added.
    addend: Option<(Vec<f32>, f64, ResidualOrder)>,
    activation: Activation,
}

fn gather<const RANK: usize>(input: &Input<'_, RANK>, offsets: impl Iterator<Item = usize>) -> Vec<f32> {
    with_float!(input.dtype(), T => {
        let values = input.host::<T>();
        offsets.map(|offset| values[offset].to_f32()).collect()
    }, _ => unreachable!("operands are bound as floats"))
}

fn row_major([batch, rows, columns]: [usize; 3], strides: [usize; 3]) -> impl Iterator<Item = usize> {
    (0..batch * rows)
        .flat_map(move |row| (0..columns).map(move |column| offset([row / rows, row % rows, column], strides)))
}

fn factor(name: &'static str, view: View<'_>, problem: &Problem, storage: Storage, rows: usize) -> Result<Vec<f32>> {
    let factor = Factor::bind(name, view, &Cpu::new(), problem, storage, rows)?;
    Ok(gather(&factor.values, row_major([problem.matrices(storage), rows, problem.k], factor.strides)))
}

fn like_output(name: &'static str, view: View<'_>, problem: &Problem) -> Result<Vec<f32>> {
    let input = Input::bind(name, view, &Cpu::new(), problem.output, problem.y_shape())?;
    Ok(gather(&input, row_major(input.shape(), input.strides())))
}

impl Reference {
    /// The reference for `layer` on `rows` rows.
    pub fn layer(
        layer: &Dense,
        weights: Weights<'_>,
        rows: usize,
        input: View<'_>,
        residual: Option<(View<'_>, ResidualOrder)>,
    ) -> Result<Self> {
        let (problem, weights) = (layer.problem(rows)?, layer.bind_weights(&Cpu::new(), weights)?);
        let offsets =
            (0..problem.n).map(|n| weights.row_offset(n)).flat_map(|row| weights.k_offsets().map(move |k| row + k));
        let round =
            |weight: f64| with_float!(problem.dtype, T => Float::to_f32(<T as Float>::from_f64(weight)), _ => f32::NAN);
        let w = with_float!(weights.values.dtype(), T => {
            let values = weights.values.host::<T>();
            offsets.map(|offset| round(Float::to_f64(values[offset]))).collect()
        }, _ => unreachable!("weights are bound as floats"));
        let addend = |(view, order)| like_output("the residual", view, &problem).map(|values| (values, 1.0, order));
        Ok(Self {
            x: factor("the input", input, &problem, problem.x, rows)?,
            w,
            bias: weights.bias.map(|bias| gather(&bias.values, bias.offsets())),
            alpha: 1.0,
            addend: residual.map(addend).transpose()?,
            activation: layer.activation,
            problem,
        })
    }

    /// The reference for `product`. `old` is `beta` with C's old values, if they count.
    pub fn product(
        product: &Product,
        a: View<'_>,
        b: View<'_>,
        alpha: f32,
        bias: Option<View<'_>>,
        old: Option<(f32, View<'_>)>,
    ) -> Result<Self> {
        let problem = product.problem()?;
        let addend = |(beta, view)| {
            like_output("C", view, &problem).map(|values| (values, f64::from(beta), ResidualOrder::BeforeActivation))
        };
        let bias =
            bias.map(|view| Input::bind("the bias", view, &Cpu::new(), view.dtype(), [problem.n])).transpose()?;
        Ok(Self {
            x: factor("A", a, &problem, problem.x, problem.m)?,
            w: factor("B", b, &problem, problem.w, problem.n)?,
            bias: bias.map(|bias| gather(&bias, (0..problem.n).map(|n| n * bias.strides()[0]))),
            alpha: alpha.into(),
            addend: old.filter(|&(beta, _)| beta != 0.0).map(addend).transpose()?,
            activation: product.activation,
            problem,
        })
    }

    /// The output at row-major `index`. Panics if there is none.
    pub fn at(&self, index: usize) -> Exact {
        let [_, rows, columns] = self.problem.y_shape();
        let (batch, row, column) = (index / columns / rows, index / columns % rows, index % columns);
        let addend = self.addend.as_ref().map(|(values, scale, order)| (f64::from(values[index]) * scale, *order));
        let [before, after] = [ResidualOrder::BeforeActivation, ResidualOrder::AfterActivation]
            .map(|wanted| addend.filter(|&(_, order)| order == wanted).map_or(0.0, |(value, _)| value));

        let sum = self.sum([batch, row, if self.problem.gated { 2 * column } else { column }], before);
        let mut output = Exact {
            value: self.activation.apply(sum.value),
            tolerance: self.activation.tolerance(sum.value, sum.tolerance),
            ..sum
        };
        if self.problem.gated {
            let other = self.sum([batch, row, 2 * column + 1], 0.0);
            output = Exact {
                value: output.value * other.value,
                tolerance: output.tolerance * (other.value.abs() + other.tolerance)
                    + output.value.abs() * (other.tolerance + F32_ROUNDING * other.value.abs()),
                overflows: output.overflows || other.overflows,
            };
        }
        let value = output.value + after;
        let tolerance = output.tolerance + if after == 0.0 { 0.0 } else { F32_ROUNDING * value.abs() };
        Exact { value, tolerance: if tolerance.is_finite() { tolerance } else { 0.0 }, ..output }
    }

    /// One scaled sum, with its bias and `addend`.
    fn sum(&self, [batch, row, column]: [usize; 3], addend: f64) -> Exact {
        let Problem { m, n, k, .. } = self.problem;
        let x = &self.x[(batch % self.problem.matrices(self.problem.x) * m + row) * k..][..k];
        let w = &self.w[(batch % self.problem.matrices(self.problem.w) * n + column) * k..][..k];
        let terms = x.iter().zip(w).map(|(&x, &w)| f64::from(x) * f64::from(w));
        let (products, products_size) = terms.fold((0.0, 0.0), |(sum, size), term| (sum + term, size + term.abs()));
        let bias = self.bias.as_ref().map_or(0.0, |bias| f64::from(bias[column]));
        let size = self.alpha.abs() * products_size + bias.abs() + addend.abs();
        let underflow = (k as f64 + 2.0) * f64::from(f32::from_bits(1)) * self.alpha.abs().max(1.0);
        Exact {
            value: self.alpha * products + bias + addend,
            tolerance: self.relative_bound() * size + underflow,
            overflows: size.is_finite() && size.max(products_size) > f64::from(f32::MAX),
        }
    }

    /// The error that is allowed, as a share of the sum of the terms' magnitudes.
    fn relative_bound(&self) -> f64 {
        let promised = (self.problem.k as f64 + 16.0) * F32_ROUNDING;
        match (self.problem.dtype, self.problem.precision) {
            (_, Precision::Strict) | (DType::F32, Precision::F32) => promised,
            // Both factors may lose all but 11 bits.
            (DType::F32, _) => 2.0 * promised + 2.0 / 1024.0,
            // The tensor cores truncate their sums, where FMA rounds.
            _ => 2.0 * promised,
        }
    }
}
