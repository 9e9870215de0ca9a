//! The definition of the convolution, summed in f64, one output at a time.
#![forbid(unsafe_code)]

use purlin_matmul::Activation;
use purlin_matmul::internal::ResidualOrder;

use crate::geometry::{reorder_from_nchw, reorder_to_nchw};
use crate::problem::Problem;

/// Half a unit in the last place of an f32, as a share of its value.
const ROUNDING: f64 = f32::EPSILON as f64 / 2.0;

/// A problem's operands, each without gaps and in row-major order of its own shape.
#[derive(Debug, Clone, Copy)]
pub struct Reference<'a> {
    /// The problem.
    pub problem: &'a Problem,
    /// The input.
    pub input: &'a [f64],
    /// The weights, already rounded to the layer's type.
    pub weights: &'a [f64],
    /// The bias.
    pub bias: Option<&'a [f64]>,
    /// The residual, and where it is added.
    pub residual: Option<(&'a [f64], ResidualOrder)>,
}

/// One output.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Exact {
    /// Its value.
    pub value: f64,
    /// How far the accuracy promise lets a result be from it, before the rounding to the output's type.
    pub tolerance: f64,
}

impl Reference<'_> {
    /// The output at row-major `index`. Panics if an operand is too short.
    pub fn at(&self, index: usize) -> Exact {
        let Problem { layer, rows, columns, .. } = self.problem;
        let [_, b, c, d] = self.problem.output_shape();
        let position = [index / d / c / b, index / d / c % b, index / d % c, index % d];
        let [image, filter, row, column] = reorder_to_nchw(layer.layout, position);
        let first_channel = filter / layer.group_filters() * layer.group_channels();
        let input_shape = self.problem.input_shape();

        let mut sum = self.bias.map_or(0.0, |bias| bias[filter]);
        let mut magnitude = sum.abs();
        for (tap, weight) in self.weights[filter * layer.taps()..][..layer.taps()].iter().enumerate() {
            let [channel, r, s] = layer.tap_position(tap);
            let input = rows.source(row, r).zip(columns.source(column, s)).map_or(0.0, |(h, w)| {
                let position = reorder_from_nchw(layer.layout, [image, first_channel + channel, h, w]);
                self.input[position.iter().zip(input_shape).fold(0, |offset, (at, size)| offset * size + at)]
            });
            sum += weight * input;
            magnitude += (weight * input).abs();
        }

        let residual = self.residual.map(|(values, order)| (values[index], order));
        magnitude += residual.map_or(0.0, |(value, _)| value.abs());
        let tolerance = (layer.taps() + 16) as f64 * (ROUNDING * magnitude + f64::from(f32::MIN_POSITIVE));
        let value = ResidualOrder::finish(layer.activation, sum, residual);
        // An activation can turn an infinite sum into a finite output, which is then exact.
        let tolerance = if tolerance.is_finite() { tolerance * error_gain(layer.activation) } else { 0.0 };
        Exact { value, tolerance }
    }
}

/// How much an activation can grow the sum's error, by its slope and by its own rounding.
fn error_gain(activation: Activation) -> f64 {
    match activation {
        Activation::Identity | Activation::Relu | Activation::Relu6 => 1.0,
        Activation::LeakyRelu(slope) => f64::from(slope.abs().max(1.0)),
        _ => 1.5,
    }
}
