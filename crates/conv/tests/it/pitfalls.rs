//! Faults that similar libraries have had.

use purlin_conv::{Activation, Conv2d, DType, Device, Layout, Padding, View, ViewMut, Weights};
use purlin_core::internal::copy;
use purlin_harness::{Placement, Values};

use crate::runner::{Runner, f32s, iota, on_every_runner};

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

const ONES: [f64; 9] = [1.0; 9];

fn three_by_three() -> Conv2d {
    Conv2d::new([1, 1, 3, 3])
}

fn rows_and_columns_are_not_swapped(runner: &Runner) {
    let expected = [100.0, 121.0, 142.0, 205.0, 226.0, 247.0];
    runner.expect(Conv2d::new([1, 1, 2, 3]), [1, 1, 3, 5], &iota(0, 15), &iota(1, 6), &expected);
    runner.expect(three_by_three(), [1, 1, 3, 5], &iota(0, 15), &iota(1, 9), &[366.0, 411.0, 456.0]);
}

fn each_side_has_its_own_padding(runner: &Runner) {
    let padded = |sides| three_by_three().padding(Padding::Sides(sides));
    for (sides, tap) in [([0, 0, 2, 2], 1.0), ([0, 2, 2, 0], 3.0), ([2, 1, 0, 1], 8.0), ([1, 0, 1, 2], 4.0)] {
        runner.expect(padded(sides), [1, 1, 1, 1], &[1.0], &iota(1, 9), &[tap]);
    }
}

fn same_padding_with_a_stride(runner: &Runner) {
    for (padding, expected) in [
        (Padding::Same, [45.0, 39.0, 66.0, 50.0]),
        (Padding::SameLower, [10.0, 24.0, 51.0, 90.0]),
        (Padding::all(1), [10.0, 24.0, 51.0, 90.0]),
    ] {
        runner.expect(three_by_three().stride([2, 2]).padding(padding), [1, 1, 4, 4], &iota(0, 16), &ONES, &expected);
    }
}

fn dilation_is_by_axis(runner: &Runner) {
    let layer = Conv2d::new([1, 1, 2, 2]).dilation([1, 3]).stride([1, 2]);
    runner.expect(layer, [1, 1, 2, 6], &iota(0, 12), &iota(1, 4), &[60.0, 80.0]);
}

fn nhwc_has_channels_last(runner: &Runner) {
    let layer = Conv2d::new([2, 2, 1, 2]).layout(Layout::Nhwc);
    runner.expect(layer, [1, 1, 3, 2], &iota(0, 6), &iota(1, 8), &[19.0, 43.0, 39.0, 95.0]);
}

fn thousands_of_groups(runner: &Runner) {
    for groups in [2, 2048] {
        let expected: Vec<f64> = (0..groups).map(|group| 36.0 + 81.0 * group as f64).collect();
        let layer = Conv2d::new([groups, 1, 3, 3]).groups(groups);
        runner.expect(layer, [1, groups, 3, 3], &iota(0, 9 * groups), &vec![1.0; 9 * groups], &expected);
    }
}

fn scratch_stays_small(runner: &Runner) {
    let packed = runner.pack(Conv2d::new([128, 128, 3, 3]), &Values::zeros(DType::F32, 128 * 128 * 9).unwrap());
    if let Some(plan) = runner.plan(&packed, [1, 128, 1024, 1024]) {
        assert!(plan.scratch_bytes() <= 4 * 128 * (1024 * 1024 + 128 * 9));
    }
}

fn views_keep_offset_and_strides(runner: &Runner) {
    let (shape, input) = ([1, 2, 32, 256], Values::random(DType::F32, 64 * 256, -1.0..1.0, 1).unwrap());
    let packed = runner.pack(Conv2d::new([3, 2, 3, 3]).padding(Padding::Same), &f32s(&iota(1, 54)));
    let Some(mut plan) = runner.plan(&packed, shape) else { return };
    let without_gaps = runner.output(&mut plan, &runner.guarded(&input, &Placement::new(&shape)));
    for offset in [256, 1] {
        let placement = Placement::new(&shape).strides(&[0, 32 * 1792, 1792, 1]).misaligned(offset);
        assert_eq!(runner.output(&mut plan, &runner.guarded(&input, &placement)), without_gaps);
    }
}

fn an_image_can_be_broadcast(runner: &Runner) {
    let shape = [32, 1, 3, 3];
    let Some(mut plan) = runner.plan(&runner.pack(three_by_three(), &f32s(&ONES)), shape) else { return };
    let input = runner.guarded(&f32s(&iota(0, 9).repeat(32)), &Placement::new(&shape).strides(&[0, 9, 3, 1]));
    assert_eq!(runner.output(&mut plan, &input).to_f64(), [36.0; 32]);
}

fn empty_shapes(runner: &Runner) {
    runner.expect(three_by_three(), [0, 1, 3, 3], &[], &ONES, &[]);
    runner.expect(Conv2d::new([0, 1, 3, 3]), [1, 1, 3, 3], &ONES, &[], &[]);
    runner.expect(three_by_three().padding(Padding::all(2)), [1, 1, 0, 0], &[], &ONES, &[0.0; 4]);

    let (none, bias) = (runner.device.zeros::<f32>(0).unwrap(), runner.device.upload(&[5.0f32, -2.0]).unwrap());
    let packed = Conv2d::new([2, 0, 3, 3]).pack(&runner.device, Weights::new(&none).bias(&bias)).unwrap();
    let Some(mut plan) = runner.plan(&packed, [1, 0, 3, 4]) else { return };
    let mut output = runner.device.upload(&[7.0f32; 4]).unwrap();
    plan.run(&none, &mut output).unwrap();
    assert_eq!(output.to_vec().unwrap(), [5.0, 5.0, -2.0, -2.0]);
}

fn f16_is_summed_in_f32(runner: &Runner) {
    let input = Values::from_fn(DType::F16, 4096, |_| 256.0).unwrap();
    let weights = Values::from_fn(DType::F16, 4096, |index| if index < 2048 { 1.0 } else { -1.0 }).unwrap();
    if let Some(found) = runner.run(Conv2d::new([1, 4096, 1, 1]).dtype(DType::F16), [1, 4096, 1, 1], &input, &weights) {
        assert_eq!(found.to_f64(), [0.0]);
    }
}

fn the_two_gelus_differ(runner: &Runner) {
    for (activation, expected) in [(Activation::Gelu, -0.00404969), (Activation::GeluTanh, -0.00363739)] {
        let input = f32s(&[-1.0, 0.0, 0.0].repeat(3));
        if let Some(found) = runner.run(three_by_three().activation(activation), [1, 1, 3, 3], &input, &f32s(&ONES)) {
            assert!((found.get(0) - expected).abs() < 1e-8, "{activation}: {found:?}");
        }
    }
}

/// The input and the output in turn have their second image past element 2^32 of a 17 GB buffer.
#[test]
#[ignore = "needs a GPU"]
fn offsets_pass_32_bits() {
    const FAR: usize = (1 << 32) + 64;
    for runner in Runner::gpus() {
        let device = &runner.announced().device;
        let packed = runner.pack(three_by_three().padding(Padding::Same), &f32s(&ONES));
        let Some(mut plan) = runner.plan(&packed, [2, 1, 1, 2]) else { continue };
        let (mut huge, mut small) =
            (device.zeros::<f32>(FAR + 2).unwrap(), device.upload(&[1f32, 2., 3., 4.]).unwrap());
        let (shape, strides) = ([2, 1, 1, 2], [FAR, 2, 2, 1]);

        plan.run(&small, ViewMut::from(&mut huge).strided(0, &shape, &strides).unwrap()).unwrap();
        let mut far_image = [0f32; 2];
        copy(device, View::from(&huge).slice(FAR, 2).unwrap(), (&mut far_image).into()).unwrap();
        assert_eq!(far_image, [7.0; 2]);
        plan.run(View::from(&huge).strided(0, &shape, &strides).unwrap(), &mut small).unwrap();
        assert_eq!(small.to_vec().unwrap(), [6.0, 6.0, 14.0, 14.0]);
    }
}
