//! Small layers with known results, restated in forms of which every variant takes one.

use purlin_conv::internal::{index_of, position_of, reorder_from_nchw, reorder_to_nchw};
use purlin_conv::{Conv2d, DType, Layout, Padding, Precision};
use purlin_harness::Values;

use crate::runner::Runner;

/// A way to state a layer that leaves its results as they are.
#[derive(Debug, Clone, Copy)]
struct Form {
    dtype: DType,
    precision: Precision,
    layout: Layout,
    /// Each group is filled up to this many channels with zeros.
    least_channels: usize,
    /// The layer stands this many times side by side, in groups of its own.
    copies: usize,
}

fn forms() -> [Form; 6] {
    let plain =
        Form { dtype: DType::F32, precision: Precision::F32, layout: Layout::Nchw, least_channels: 1, copies: 1 };
    let deep = Form { least_channels: 8, ..plain };
    [
        plain,
        deep,
        Form { layout: Layout::Nhwc, copies: 2, ..plain },
        Form { layout: Layout::Nhwc, precision: Precision::Tf32, ..deep },
        Form { layout: Layout::Nhwc, dtype: DType::F16, ..deep },
        Form { dtype: DType::BF16, ..deep },
    ]
}

impl Form {
    /// A tensor in this form's type, unless that would round it. `value` takes positions in NCHW order.
    fn tensor(&self, layout: Layout, nchw: [usize; 4], value: impl Fn([usize; 4]) -> f64 + Sync) -> Option<Values> {
        let shape = reorder_from_nchw(layout, nchw);
        let exact = |index| value(reorder_to_nchw(layout, position_of(index, shape)));
        let rounded = |dtype| Values::from_fn(dtype, shape.iter().product(), exact).unwrap();
        // tf32 has the significand of f16.
        let narrowest = rounded(if self.precision == Precision::Tf32 { DType::F16 } else { self.dtype });
        (0..narrowest.len()).all(|at| exact(at).is_nan() || exact(at) == narrowest.get(at)).then(|| rounded(self.dtype))
    }
}

/// Shapes and values are in NCHW order. The number of groups follows from the shapes.
pub struct Small<'a> {
    pub input: ([usize; 4], &'a [f64]),
    pub weights: ([usize; 4], &'a [f64]),
}

impl Small<'_> {
    /// The f32 outputs of each form that the runner takes.
    pub fn outputs(&self, runner: &Runner, settings: impl Fn(Conv2d) -> Conv2d) -> Vec<Vec<f64>> {
        let Self { input: (x_shape, x), weights: (w_shape, w) } = *self;
        let ([images, channels, height, width], [filters, group_channels, rows, columns]) = (x_shape, w_shape);
        let run = |form: Form| {
            let (groups, padded) = (channels / group_channels, group_channels.max(form.least_channels));
            let shape = [images, form.copies * groups * padded, height, width];
            let input = form.tensor(form.layout, shape, |[n, c, y, at]| {
                let channel = c / padded % groups * group_channels + c % padded;
                if c % padded < group_channels { x[index_of([n, channel, y, at], x_shape)] } else { 0.0 }
            })?;
            let weight_shape = [form.copies * filters, padded, rows, columns];
            let weights = form.tensor(Layout::Nchw, weight_shape, |[k, c, r, s]| {
                if c < group_channels { w[index_of([k % filters, c, r, s], w_shape)] } else { 0.0 }
            })?;
            let layer = settings(Conv2d::new(weight_shape)).groups(form.copies * groups).layout(form.layout);
            let layer = layer.dtype(form.dtype).output_dtype(DType::F32).precision(form.precision);
            let shape = reorder_from_nchw(form.layout, shape);
            let found = runner.run_into(DType::F32, layer, shape, &input, &weights)?;

            let found_shape = layer.output_shape(shape).unwrap();
            let mut last_copy = reorder_to_nchw(form.layout, found_shape);
            last_copy[1] = filters;
            let value = |index| {
                let [n, k, y, at] = position_of(index, last_copy);
                let position = reorder_from_nchw(form.layout, [n, k + (form.copies - 1) * filters, y, at]);
                found.get(index_of(position, found_shape))
            };
            Some((0..last_copy.iter().product()).map(value).collect())
        };
        forms().into_iter().filter_map(run).collect()
    }

    /// Checks the exact output, in which NaN equals NaN.
    #[track_caller]
    pub fn expect(&self, runner: &Runner, settings: impl Fn(Conv2d) -> Conv2d, expected: &[f64]) {
        for found in self.outputs(runner, settings) {
            assert_eq!(format!("{found:?}"), format!("{expected:?}"));
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn every_forward_variant_takes_some_form() {
    for runner in Runner::gpus().filter(|runner| !runner.variant.ends_with("-weights")) {
        let takes = |[height, width, rows, columns]: [usize; 4]| {
            let small =
                Small { input: ([1, 1, height, width], &[1.0; 8]), weights: ([1, 1, rows, columns], &[1.0; 9]) };
            !small.outputs(&runner, |layer| layer.padding(Padding::Same)).is_empty()
        };
        assert!([[2, 4, 3, 3], [2, 4, 1, 1], [1, 8, 1, 3]].into_iter().any(takes), "{runner:?}");
    }
}
