//! Faults that similar libraries have had.

use purlin_conv::{Activation, Conv2d, DType, Device, Layout, Padding, Precision, Weights};
use purlin_harness::{Placement, Values};

use crate::runner::{Runner, f32s, iota, on_every_runner};
use crate::small::Small;

on_every_runner!(
    rows_and_columns_are_not_swapped,
    each_side_has_its_own_padding,
    same_padding_with_a_stride,
    dilation_is_by_axis,
    nhwc_has_channels_last,
    thousands_of_groups,
    scratch_stays_small,
    views_keep_offset_and_strides,
    an_image_can_be_broadcast,
    empty_shapes,
    f16_is_summed_in_f32,
    the_two_gelus_differ,
);

const SQUARE: [usize; 4] = [1, 1, 3, 3];
const ONES: [f64; 9] = [1.0; 9];

fn rows_and_columns_are_not_swapped(runner: &Runner) {
    let input = ([1, 1, 3, 5], &iota(0, 15)[..]);
    for (shape, expected) in [
        ([1, 1, 2, 3], vec![100.0, 121.0, 142.0, 205.0, 226.0, 247.0]),
        (SQUARE, vec![366.0, 411.0, 456.0]),
        ([1, 1, 1, 1], iota(0, 15)),
    ] {
        Small { input, weights: (shape, &iota(1, 9)) }.expect(runner, |layer| layer, &expected);
    }
}

fn each_side_has_its_own_padding(runner: &Runner) {
    let small = Small { input: ([1; 4], &[1.0]), weights: (SQUARE, &iota(1, 9)) };
    for (sides, tap) in [([0, 0, 2, 2], 1.0), ([0, 2, 2, 0], 3.0), ([2, 1, 0, 1], 8.0), ([1, 0, 1, 2], 4.0)] {
        small.expect(runner, |layer| layer.padding(Padding::Sides(sides)), &[tap]);
    }
}

fn same_padding_with_a_stride(runner: &Runner) {
    let small = Small { input: ([1, 1, 4, 4], &iota(0, 16)), weights: (SQUARE, &ONES) };
    for (padding, expected) in [
        (Padding::Same, [45.0, 39.0, 66.0, 50.0]),
        (Padding::SameLower, [10.0, 24.0, 51.0, 90.0]),
        (Padding::all(1), [10.0, 24.0, 51.0, 90.0]),
    ] {
        small.expect(runner, |layer| layer.stride([2, 2]).padding(padding), &expected);
    }
}

fn dilation_is_by_axis(runner: &Runner) {
    let small = Small { input: ([1, 1, 2, 6], &iota(0, 12)), weights: ([1, 1, 2, 2], &iota(1, 4)) };
    small.expect(runner, |layer| layer.dilation([1, 3]).stride([1, 2]), &[60.0, 80.0]);
}

fn nhwc_has_channels_last(runner: &Runner) {
    let layer = Conv2d::new([2, 2, 1, 2]).layout(Layout::Nhwc);
    let found = runner.run(layer, [1, 1, 3, 2], &f32s(&iota(0, 6)), &f32s(&iota(1, 8)));
    assert!(found.is_none_or(|found| found.to_f64() == [19.0, 43.0, 39.0, 95.0]));
}

fn thousands_of_groups(runner: &Runner) {
    for groups in [2, 2048] {
        let expected: Vec<f64> = (0..groups).map(|group| 36.0 + 81.0 * group as f64).collect();
        let (input, ones) = (iota(0, 9 * groups), vec![1.0; 9 * groups]);
        let small = Small { input: ([1, groups, 3, 3], &input), weights: ([groups, 1, 3, 3], &ones) };
        small.expect(runner, |layer| layer, &expected);
    }
}

fn scratch_stays_small(runner: &Runner) {
    for dtype in [DType::F32, DType::F16] {
        let layer = Conv2d::new([128, 128, 3, 3]).dtype(dtype);
        let packed = runner.pack(layer, &Values::zeros(dtype, 128 * 128 * 9).unwrap());
        if let Some(plan) = runner.plan(&packed, [1, 128, 1024, 1024]) {
            assert!(plan.scratch_bytes() <= dtype.size_bytes() * 128 * (1024 * 1024 + 128 * 9));
        }
    }
}

fn views_keep_offset_and_strides(runner: &Runner) {
    use DType::*;
    for (weight_shape, groups, dtype, precision) in [
        ([3, 2, 3, 3], 1, F32, Precision::F32),
        ([3, 8, 1, 1], 1, F32, Precision::F32),
        ([3, 8, 3, 3], 1, F32, Precision::Tf32),
        ([3, 8, 3, 3], 1, F16, Precision::F32),
        ([3, 8, 1, 1], 1, F16, Precision::F32),
        ([8, 1, 3, 3], 8, F32, Precision::F32),
        ([8, 1, 1, 3], 8, F32, Precision::F32),
    ] {
        let (layer, channels) =
            (Conv2d::new(weight_shape).groups(groups).precision(precision), groups * weight_shape[1]);
        // Sums of small integers are exact, so the kernel for such a view must agree with the one for a whole tensor.
        let integers = |len| Values::from_fn(dtype, len, |at| (at * at % 7) as f64 - 3.0).unwrap();
        let (shape, input) = ([1, channels, 8, 256], integers(channels * 8 * 256));
        let weights = integers(weight_shape.iter().product());
        let packed = runner.pack(layer.dtype(dtype).padding(Padding::Same), &weights);
        let Some(mut plan) = runner.plan(&packed, shape) else { continue };
        let without_gaps = runner.output(&mut plan, &runner.guarded(&input, &Placement::new(&shape)), dtype);
        for offset in [256, 1] {
            let placement = Placement::new(&shape).strides(&[0, 8 * 1792, 1792, 1]).misaligned(offset);
            let found = runner.output(&mut plan, &runner.guarded(&input, &placement), dtype);
            assert_eq!(found.to_f64(), without_gaps.to_f64());
        }
    }
}

fn an_image_can_be_broadcast(runner: &Runner) {
    for (dtype, channels) in [(DType::F32, 1), (DType::F32, 8), (DType::F16, 8)] {
        let ones = |len| Values::from_fn(dtype, len, |_| 1.0).unwrap();
        let (shape, layer) = ([32, channels, 3, 3], Conv2d::new([1, channels, 3, 3]).dtype(dtype));
        let Some(mut plan) = runner.plan(&runner.pack(layer, &ones(9 * channels)), shape) else { continue };
        let input = runner.guarded(&ones(32 * 9 * channels), &Placement::new(&shape).strides(&[0, 9, 3, 1]));
        assert_eq!(runner.output(&mut plan, &input, dtype).to_f64(), [9.0 * channels as f64; 32]);
    }
}

fn empty_shapes(runner: &Runner) {
    Small { input: ([0, 1, 3, 3], &[]), weights: (SQUARE, &ONES) }.expect(runner, |layer| layer, &[]);
    Small { input: (SQUARE, &ONES), weights: ([0, 1, 3, 3], &[]) }.expect(runner, |layer| layer, &[]);
    let only_padding = Small { input: ([1, 1, 0, 0], &[]), weights: (SQUARE, &ONES) };
    only_padding.expect(runner, |layer| layer.padding(Padding::all(2)), &[0.0; 4]);

    let (none, bias) = (runner.device.zeros::<f32>(0).unwrap(), runner.device.upload(&[5.0f32, -2.0]).unwrap());
    let packed = Conv2d::new([2, 0, 3, 3]).pack(&runner.device, Weights::new(&none).bias(&bias)).unwrap();
    let Some(mut plan) = runner.plan(&packed, [1, 0, 3, 4]) else { return };
    let mut output = runner.device.upload(&[7.0f32; 4]).unwrap();
    plan.run(&none, &mut output).unwrap();
    assert_eq!(output.to_vec().unwrap(), [5.0, 5.0, -2.0, -2.0]);
}

fn f16_is_summed_in_f32(runner: &Runner) {
    let weights: Vec<f64> = (0..4096).map(|index| if index < 2048 { 1.0 } else { -1.0 }).collect();
    for shape in [[1, 4096, 1, 1], [1, 16, 16, 16], [1, 1, 64, 64]] {
        Small { input: (shape, &[256.0; 4096]), weights: (shape, &weights) }.expect(runner, |layer| layer, &[0.0]);
    }
    let planes = Small { input: ([1, 4096, 2, 4], &vec![256.0; 8 * 4096]), weights: ([1, 4096, 1, 1], &weights) };
    planes.expect(runner, |layer| layer, &[0.0; 8]);
}

fn the_two_gelus_differ(runner: &Runner) {
    for (activation, expected) in [(Activation::Gelu, -0.00404969), (Activation::GeluTanh, -0.00363739)] {
        for (shape, input) in [(SQUARE, [-1.0, 0.0, 0.0].repeat(3)), ([1; 4], vec![-3.0])] {
            let small = Small { input: (shape, &input), weights: (shape, &ONES) };
            for found in small.outputs(runner, |layer| layer.activation(activation)) {
                assert!((found[0] - expected).abs() < 1e-8, "{activation}: {found:?}");
            }
        }
    }
}
