//! 16-bit NCHW outputs, which matrix kernels write four pixels at a time, or by rows after swapping their operands.

use purlin_conv::internal::{Problem, Reference, ResidualOrder};
use purlin_conv::{Activation, Conv2d, DType, Operands, Padding, Weights};
use purlin_harness::{Expected, Guarded, Placement, Values, compare};

use crate::runner::Runner;

/// The shapes of the weights and of the input. Only the planes of the first two allow swapping.
const LAYERS: [[[usize; 4]; 2]; 4] = [
    [[200, 40, 1, 1], [9, 40, 36, 38]],
    [[72, 1032, 1, 1], [2, 1032, 12, 18]],
    [[70, 40, 1, 1], [3, 40, 14, 14]],
    [[70, 16, 3, 3], [3, 16, 6, 10]],
];

fn layer(weight_shape: [usize; 4]) -> Conv2d {
    Conv2d::new(weight_shape).padding(Padding::Same).dtype(DType::BF16).activation(Activation::LeakyRelu(0.5))
}

#[test]
#[ignore = "needs a GPU"]
fn they_agree_with_the_reference() {
    for [weight_shape, shape] in LAYERS {
        let problem = Problem::new(&layer(weight_shape), shape).unwrap();
        let output_shape = problem.output_shape();
        let shapes = [&shape[..], &weight_shape, &weight_shape[..1], &output_shape];
        let values = shapes.map(|shape| {
            let len = shape.iter().product();
            Values::random(DType::BF16, len, -1.0..1.0, len as u64).unwrap()
        });
        let [input, weights, bias, residual] = values.each_ref().map(|values| move |index| values.get(index));
        let residual = Some((&residual as _, ResidualOrder::BeforeActivation));
        let reference = Reference { problem: &problem, input: &input, weights: &weights, bias: &bias, residual };
        let exact = (0..values[3].len()).map(|index| reference.at(index));
        let expected: Vec<_> =
            exact.map(|exact| Expected::within(exact.value, exact.tolerance).rounded_to(DType::BF16)).collect();

        for runner in Runner::gpus() {
            let [x, w, b, r] = [0, 1, 2, 3].map(|nth| runner.guarded(&values[nth], &Placement::new(shapes[nth])));
            let packed = layer(weight_shape).pack(&runner.device, Weights::new(w.view()).bias(b.view())).unwrap();
            let Some(mut plan) = runner.announced().plan(&packed, shape) else { continue };
            let mut y = Guarded::output(&runner.device, DType::BF16, &Placement::new(&output_shape)).unwrap();
            plan.run_with(Operands::new(x.view(), y.view_mut()).residual(r.view())).unwrap();
            compare(&y.read().unwrap(), &output_shape, |index| expected[index]).unwrap();
        }
    }
}
