//! What bad arguments are told.

use purlin_conv::internal::{Problem, schedule};
use purlin_conv::{Conv2d, Cpu, DType, Error, Layout, Operands, Padding, PlanOptions, View, Weights, f16};
use purlin_core::internal::cards;

fn lines(errors: impl IntoIterator<Item = Error>) -> String {
    errors.into_iter().map(|error| format!("{error}\n")).collect()
}

#[test]
fn layers() {
    let (layer, shape) = (Conv2d::new([3, 2, 3, 3]), [1, 2, 4, 5]);
    let problems = [
        (layer.stride([1, 0]), shape),
        (layer.stride([1 << 31, 1]), shape),
        (layer.dilation([0, 0]), shape),
        (layer.groups(0), shape),
        (layer.groups(2), shape),
        (layer.groups(3), shape),
        (layer.layout(Layout::Nhwc), shape),
        (layer.dtype(DType::F64), shape),
        (layer.output_dtype(DType::F16), shape),
        (Conv2d::new([3, 2, 0, 3]), shape),
        (Conv2d::new([3, 2, 5, 3]), shape),
        (Conv2d::new([1 << 30; 4]), shape),
        (layer.dilation([1, 3]), shape),
        (layer.padding(Padding::Sides([0, usize::MAX, 0, 1])), shape),
        (layer.padding(Padding::all(1 << 29)), shape),
        (layer, [1 << 31, 2, 4, 5]),
    ];
    let texts = ["", "1x2x3", "-1", "full"].map(|text| text.parse::<Padding>().unwrap_err());
    let refusals = problems.map(|(layer, shape)| layer.output_shape(shape).unwrap_err());
    insta::assert_snapshot!(lines(refusals.into_iter().chain(texts)));
}

#[test]
fn operands() {
    let (layer, cpu, nine) = (Conv2d::new([1, 1, 3, 3]), Cpu::new(), [0f32; 9]);
    let packed = layer.pack(&cpu, Weights::new(&nine)).unwrap();
    let (mut plan, mut one) = (packed.plan([1, 1, 3, 3]).unwrap(), [0f32]);
    insta::assert_snapshot!(lines([
        layer.stride([0, 1]).pack(&cpu, Weights::new(&nine)).unwrap_err(),
        layer.pack(&cpu, Weights::new(&nine[..8])).unwrap_err(),
        layer.pack(&cpu, Weights::new(&[0u8; 9])).unwrap_err(),
        packed.refill(Weights::new(&nine).bias(&nine)).unwrap_err(),
        packed.plan_with([1, 1, 3, 3], &PlanOptions::new().variant("general")).unwrap_err(),
        plan.run(&[f16::ZERO; 9], &mut one).unwrap_err(),
        plan.run(View::from(&nine).shaped(&[9, 1, 1, 1]).unwrap(), &mut one).unwrap_err(),
        plan.run(&nine, &mut [0f32; 2]).unwrap_err(),
        plan.run_with(Operands::new(&nine, &mut one).residual(&nine)).unwrap_err(),
    ]));
}

#[test]
fn forced_variants() {
    let layer = Conv2d::new([8, 3, 3, 3]);
    let refusal = |(name, layer, channels): (&str, Conv2d, usize)| {
        let problem = Problem::new(&layer, [1, channels, 9, 9]).unwrap();
        schedule(&problem, &cards()[0], &PlanOptions::new().variant(name)).unwrap_err()
    };
    let problems = [
        ("winograd", layer, 3),
        ("direct-3x3", layer.dtype(DType::F16), 3),
        ("direct-3x3", layer.dilation([2, 1]), 3),
        ("direct-3x3", layer.stride([2, 1]), 3),
        ("direct-3x3", Conv2d::new([8, 5, 3, 3]), 5),
    ];
    insta::assert_snapshot!(lines(problems.map(refusal)));
}
