//! The definition of each pass, summed in f64, one result at a time.
#![forbid(unsafe_code)]

use purlin_layer::Precision;
use purlin_layer::internal::ResidualOrder;

use crate::geometry::{Layout, index_of, position_of, reorder_from_nchw, reorder_to_nchw};
use crate::problem::{Direction, Pass, Problem, exchanged_if};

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
    /// The layer's input, or for that one's gradient the output's gradient.
    pub input: Elements<'a>,
    /// The weights, already rounded to the layer's type. For their own gradient, the output's gradient.
    pub weights: Elements<'a>,
    /// The bias; zeros if there is none. For the bias's gradient, what that is added to.
    pub bias: Elements<'a>,
    /// The residual, and where it is added. For the weights' gradient, what that is added to.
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

/// The terms of one result so far.
#[derive(Default)]
struct Sum {
    value: f64,
    magnitude: f64,
    products: usize,
}

impl Sum {
    fn add(&mut self, product: f64) {
        *self = Self {
            value: self.value + product,
            magnitude: self.magnitude + product.abs(),
            products: self.products + 1,
        };
    }
}

impl Reference<'_> {
    /// The pass's result at row-major `index` of the problem's [output shape](Problem::output_shape).
    pub fn at(&self, index: usize) -> Exact {
        let (sum, bias) = if self.problem.direction == Direction::Weights {
            (self.weight_gradient(index), 0.0)
        } else {
            let position = position_of(index, self.in_layout(self.problem.operand_sizes()[1]));
            let position = reorder_to_nchw(self.problem.layer.layout, position);
            (self.output(position), if self.problem.pass() == Pass::Forward { (self.bias)(position[1]) } else { 0.0 })
        };
        self.finish(sum, bias, self.residual.map(|(values, order)| (values(index), order)))
    }

    /// The gradient of the bias of `channel`, in a problem of the weights' gradient.
    pub fn bias_gradient(&self, channel: usize) -> Exact {
        let sizes @ [images, _, depth, rows, columns] = self.problem.layer_sizes()[1];
        let mut sum = Sum::default();
        for pixel in 0..images * depth * rows * columns {
            let [image, pixel @ ..] = position_of(pixel, [images, depth, rows, columns]);
            sum.add(self.element((self.weights, sizes), image, channel, Some(pixel)));
        }
        self.finish(sum, (self.bias)(channel), None)
    }

    fn in_layout(&self, axes: [usize; 5]) -> [usize; 5] {
        reorder_from_nchw(self.problem.layer.layout, axes)
    }

    /// Of a tensor of these sizes in NCDHW order. The padding holds zeros.
    fn element(
        &self,
        (values, sizes): (Elements<'_>, [usize; 5]),
        image: usize,
        channel: usize,
        at: Option<[usize; 3]>,
    ) -> f64 {
        let (Some([d, h, w]), [_, channels, depth, rows, columns]) = (at, sizes) else { return 0.0 };
        let (pixel, pixels) = ((d * rows + h) * columns + w, depth * rows * columns);
        values(match self.problem.layer.layout {
            Layout::Nchw => (image * channels + channel) * pixels + pixel,
            Layout::Nhwc => (image * pixels + pixel) * channels + channel,
        })
    }

    fn output(&self, [image, written, pixel @ ..]: [usize; 5]) -> Sum {
        let (layer, sizes) = (&self.problem.layer, self.problem.operand_sizes());
        let [group_reads, group_writes] = sizes.map(|sizes| sizes[1] / layer.groups);
        let (group, mut sum) = (written / group_writes, Sum::default());
        self.problem.for_each_tap(pixel, |[q, r, s], under| {
            for read in group * group_reads..(group + 1) * group_reads {
                let [channel, filter] = exchanged_if(self.problem.direction == Direction::Transposed, [read, written]);
                let weight = index_of([filter, channel % layer.group_channels(), q, r, s], layer.weight_sizes);
                sum.add((self.weights)(weight) * self.element((self.input, sizes[0]), image, read, under));
            }
        });
        sum
    }

    fn weight_gradient(&self, index: usize) -> Sum {
        let (layer, [x_sizes, y_sizes]) = (&self.problem.layer, self.problem.sizes());
        let [x, y] = exchanged_if(layer.transposed, [self.input, self.weights]);
        let [filter, channel, tap @ ..] = position_of(index, layer.weight_sizes);
        let (channel, mut sum) = (filter / layer.group_filters() * layer.group_channels() + channel, Sum::default());
        for image in 0..self.problem.batch {
            self.problem.for_each_window(tap, |pixel, under| {
                sum.add(
                    self.element((y, y_sizes), image, filter, Some(pixel))
                        * self.element((x, x_sizes), image, channel, under),
                );
            });
        }
        sum
    }

    fn finish(&self, sum: Sum, bias: f64, residual: Option<(f64, ResidualOrder)>) -> Exact {
        let layer = &self.problem.layer;
        let magnitude = sum.magnitude + bias.abs() + residual.map_or(0.0, |(value, _)| value.abs());
        let mut tolerance = (sum.products + 16) as f64 * (ROUNDING * magnitude + f64::from(f32::from_bits(1)));
        if layer.precision == Precision::Tf32 {
            tolerance += 2.0 * TF32_ROUNDING * magnitude;
        }
        let (sum, before) = (sum.value + bias, residual.filter(|&(_, order)| order == ResidualOrder::BeforeActivation));
        let value = ResidualOrder::finish(layer.activation, sum, residual);
        let tolerance = layer.activation.tolerance(sum + before.map_or(0.0, |(value, _)| value), tolerance);
        Exact { value, tolerance }
    }
}
