//! The accuracy promise.

use purlin_conv::internal::uses_only_fma;
use purlin_conv::{Activation, Conv2d, DType, Padding};
use purlin_harness::Values;

use crate::runner::{Runner, on_every_runner};
use crate::small::Small;

on_every_runner!(
    small_terms_survive_large_neighbours,
    truncation_stays_within_the_bound,
    long_sums_stay_accurate,
    large_images_are_right,
    padding_is_real_zeros,
    depthwise_layers_keep_the_promise,
    nan_reaches_only_its_windows,
    minus_infinity_becomes_zero,
);

const SQUARE: [usize; 4] = [1, 1, 3, 3];

fn one_tap(tap: usize, weight: f64) -> [f64; 9] {
    std::array::from_fn(|index| if index == tap { weight } else { 0.0 })
}

fn small_terms_survive_large_neighbours(runner: &Runner) {
    let [huge, tiny] = [1e10f32, 1e-10].map(f64::from);
    let input = one_tap(4, 1.0).map(|weight| if weight == 0.0 { huge } else { tiny });
    for shape in [SQUARE, [1, 9, 1, 1]] {
        let small = Small { input: (shape, &input), weights: (shape, &one_tap(4, 1.0)) };
        for found in small.outputs(runner, |layer| layer) {
            assert!((found[0] / tiny - 1.0).abs() < 25.0 * 2f64.powi(-24), "{found:?}");
        }
    }
}

/// After one large term, the tensor cores truncate each small one, and each of its cross products.
fn truncation_stays_within_the_bound(runner: &Runner) {
    for [channels, side] in [[64, 1], [32, 1], [16, 2], [3, 3], [4, 3], [8, 3], [3, 7]] {
        let (shape, weight_shape) = ([16, channels, side, side], [64, channels, side, side]);
        let operand = |shape: [usize; 4], first: u32, rest: u32| {
            let value =
                |at: usize| f32::from_bits(if at.is_multiple_of(channels * side * side) { first } else { rest });
            Values::from_fn(DType::F32, shape.iter().product(), |at| value(at).into()).unwrap()
        };
        let (input, weights) =
            (operand(shape, 0x3f80_1015, 0x3bdb_ac91), operand(weight_shape, 0x3f80_1001, 0x3ca2_c94a));
        runner.verify(Conv2d::new(weight_shape), shape, &input, &weights);
    }
}

fn minus_infinity_becomes_zero(runner: &Runner) {
    use Activation::*;
    for activation in [Relu, Relu6, LeakyRelu(0.0), Silu, Gelu, GeluTanh] {
        for shape in [SQUARE, [1, 9, 1, 1]] {
            let small = Small { input: (shape, &one_tap(4, f64::NEG_INFINITY)), weights: (shape, &[1.0; 9]) };
            small.outputs(runner, |layer| layer.activation(activation)).iter().for_each(|y| assert_eq!(y, &[0.0]));
        }
    }
}

fn long_sums_stay_accurate(runner: &Runner) {
    for (low, weight_shape, shape) in
        [(0.0, [8, 2048, 2, 2], [1, 2048, 2, 127]), (-1.0, [8, 1, 1, 8192], [1, 1, 1, 8320])]
    {
        let random =
            |shape: [usize; 4], seed| Values::random(DType::F32, shape.iter().product(), low..1.0, seed).unwrap();
        if let Some(error) =
            runner.verify(Conv2d::new(weight_shape), shape, &random(shape, 1), &random(weight_shape, 2))
        {
            assert!(error < if uses_only_fma(runner.variant) { 2e-6 } else { 1e-6 }, "{error}");
        }
    }
}

/// These get other block shapes than small problems do.
fn large_images_are_right(runner: &Runner) {
    for (shape, filters, stride) in [([1, 3, 416, 416], 32, 1), ([3, 4, 299, 299], 5, 1), ([2, 3, 224, 224], 70, 2)] {
        let layer = Conv2d::new([filters, shape[1], 3, 3]).stride([stride; 2]).padding(Padding::Same);
        let input = Values::random(DType::F32, shape.iter().product(), -1.0..1.0, 1).unwrap();
        let weights = Values::random(DType::F32, filters * shape[1] * 9, -1.0..1.0, 2).unwrap();
        if let Some(error) = runner.verify(layer, shape, &input, &weights) {
            assert!(error < 1e-6, "{error}");
        }
    }
}

fn padding_is_real_zeros(runner: &Runner) {
    let small = Small { input: ([1, 1, 1, 3], &[1.0, -1.0, 1.0]), weights: (SQUARE, &one_tap(3, f64::INFINITY)) };
    small.expect(runner, |layer| layer.padding(Padding::Same), &[f64::NAN, f64::INFINITY, f64::NEG_INFINITY]);
}

/// With an infinite weight over the padding, a NaN, and a large value beside small ones. On a GPU, the last size gets
/// the largest tiles.
fn depthwise_layers_keep_the_promise(runner: &Runner) {
    let shapes = [[2, 3, 9, 2], [1, 3, 10, 14], [1, 3, 5, 8], [22, 3, 341, 340]];
    let takes_large = runner.variant == "depthwise-rows";
    for shape in shapes.into_iter().take(if takes_large { 4 } else { 3 }) {
        let filters = [[3, 3], [5, 5], [7, 7], [9, 9], [1, 9]].into_iter().take(if takes_large { 3 } else { 5 });
        for ([rows, columns], dtype) in
            filters.flat_map(|size| [DType::F32, DType::F16, DType::BF16].map(|dtype| (size, dtype)))
        {
            let layer = Conv2d::new([6, 1, rows, columns]).groups(3).padding(Padding::Same).dtype(dtype);
            let mut input = Values::random(dtype, shape.iter().product(), -1.0..1.0, 1).unwrap();
            let mut weights = Values::random(dtype, 6 * rows * columns, -1.0..1.0, 2).unwrap();
            input.set(input.len() - 1, f64::NAN);
            input.set(shape[3], 6e4);
            weights.set(0, f64::INFINITY);
            let was_taken = runner.verify(layer, shape, &input, &weights).is_some();
            assert!(was_taken || !takes_large);
        }
    }
}

fn nan_reaches_only_its_windows(runner: &Runner) {
    use Activation::*;
    let input = [f64::NAN, 0.0, 0.0, 0.0].repeat(6);
    for activation in [Identity, Relu, Relu6, LeakyRelu(0.1), Silu, Gelu, GeluTanh] {
        let small = Small { input: ([1, 1, 6, 4], &input), weights: (SQUARE, &[1.0; 9]) };
        small.expect(runner, |layer| layer.activation(activation), &[f64::NAN, 0.0].repeat(4));
        let line = Small { weights: ([1, 1, 1, 3], &[1.0; 3]), ..small };
        line.expect(runner, |layer| layer.activation(activation), &[f64::NAN, 0.0].repeat(6));
        let planes = Small { input: ([1, 9, 2, 4], &input.repeat(3)), weights: ([1, 9, 1, 1], &[1.0; 9]) };
        planes.expect(runner, |layer| layer.activation(activation), &input[..8]);
    }
}
