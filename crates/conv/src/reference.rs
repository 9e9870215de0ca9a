//! The definition of the convolution, summed in f64, one output at a time.
#![forbid(unsafe_code)]

use purlin_layer::Precision;
use purlin_layer::internal::ResidualOrder;

use crate::geometry::{index_of, position_of, reorder_from_nchw, reorder_to_nchw};
use crate::problem::Problem;

/// Half a unit in the last place of an f32, as a share of its value.
const ROUNDING: f64 = f32::EPSILON as f64 / 2.0;
/// What cutting a factor to 11 significant bits can lose.
const TF32_ROUNDING: f64 = 1.0 / 1024.0;

/// An operand's element at a row-major index.
type Elements<'a> = &'a dyn Fn(usize) -> f64;

/// A problem with its operands.
#[derive(Clone, Copy)]
pub struct Reference<'a> {
    /// The problem.
    pub problem: &'a Problem,
    /// The input.
    pub input: Elements<'a>,
    /// The weights, already rounded to the layer's type.
    pub weights: Elements<'a>,
    /// The bias; zeros if there is none.
    pub bias: Elements<'a>,
    /// The residual, and where it is added.
    pub residual: Option<(Elements<'a>, ResidualOrder)>,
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
    /// The output at row-major `index`.
    pub fn at(&self, index: usize) -> Exact {
        let Problem { layer, rows, columns, .. } = self.problem;
        let position = position_of(index, self.problem.output_shape());
        let [image, filter, row, column] = reorder_to_nchw(layer.layout, position);
        let first_channel = filter / layer.group_filters() * layer.group_channels();
        let input_shape = self.problem.input_shape();

        let mut sum = (self.bias)(filter);
        let mut magnitude = sum.abs();
        let mut weight_index = filter * layer.taps();
        for channel in first_channel..first_channel + layer.group_channels() {
            for r in 0..rows.filter {
                for s in 0..columns.filter {
                    let input = rows.source(row, r).zip(columns.source(column, s)).map_or(0.0, |(h, w)| {
                        let position = reorder_from_nchw(layer.layout, [image, channel, h, w]);
                        (self.input)(index_of(position, input_shape))
                    });
                    let term = (self.weights)(weight_index) * input;
                    (sum, magnitude, weight_index) = (sum + term, magnitude + term.abs(), weight_index + 1);
                }
            }
        }

        let residual = self.residual.map(|(values, order)| (values(index), order));
        magnitude += residual.map_or(0.0, |(value, _)| value.abs());
        let mut tolerance = (layer.taps() + 16) as f64 * (ROUNDING * magnitude + f64::from(f32::from_bits(1)));
        if layer.precision == Precision::Tf32 {
            tolerance += 2.0 * TF32_ROUNDING * magnitude;
        }
        let before = residual.filter(|&(_, order)| order == ResidualOrder::BeforeActivation);
        let value = ResidualOrder::finish(layer.activation, sum, residual);
        let tolerance = layer.activation.tolerance(sum + before.map_or(0.0, |(value, _)| value), tolerance);
        Exact { value, tolerance }
    }
}
