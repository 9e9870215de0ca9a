//! What bad arguments are told.

use purlin_conv::internal::{Problem, schedule};
use purlin_conv::{
    Conv1d, Conv2d, Conv3d, Cpu, DType, Error, Layout, Operands, Padding, PlanOptions, View, ViewMut,
    WeightGradientOperands, Weights, f16,
};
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
    let texts = ["", "1x2x3x4x5", "-1", "full"].map(|text| text.parse::<Padding>().unwrap_err());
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
fn other_ranks_and_passes() {
    let (cpu, three, shape) = (Cpu::new(), [0f32; 3], [1, 1, 4]);
    let (layer, four, two) = (Conv1d::new([1, 1, 3]), [0f32; 4], [0f32; 2]);
    let transposed = layer.stride([2]).transposed();
    let mut input = layer.pack(&cpu, Weights::new(&three)).unwrap().plan_input_gradient(shape).unwrap();
    let mut weights = layer.plan_weight_gradient(&cpu, shape).unwrap();
    insta::assert_snapshot!(lines([
        layer.output_padding([1]).output_shape(shape).unwrap_err(),
        transposed.output_padding([2]).output_shape(shape).unwrap_err(),
        transposed.output_padding([1]).padding(Padding::Same).output_shape(shape).unwrap_err(),
        transposed.padding(Padding::Ends([4, 5])).output_shape(shape).unwrap_err(),
        transposed.output_shape([1, 2, 4]).unwrap_err(),
        transposed.output_shape([1, 1, 0]).unwrap_err(),
        transposed.output_shape([1, 1, 1 << 30]).unwrap_err(),
        Conv3d::new([1; 5]).padding(Padding::Sides([0, 1, 0, 1])).output_shape([1; 5]).unwrap_err(),
        Padding::parse("1x2x3", 1).unwrap_err(),
        input.run(&four, &mut [0f32; 4]).unwrap_err(),
        input.run(&two, &mut [0f32; 2]).unwrap_err(),
        weights.run(&four, &four, &mut [0f32; 3]).unwrap_err(),
        weights.run(&four, &two, &mut [f16::ZERO; 3]).unwrap_err(),
        weights
            .run_with(WeightGradientOperands::new(&four, &two, &mut [0f32; 3]).bias_gradient(&mut [0f32; 2]))
            .unwrap_err(),
    ]));
}

#[test]
fn refusals_of_gradients_name_their_argument() {
    let (cpu, layer, shape) = (Cpu::new(), Conv2d::new([3, 2, 1, 2]).stride([2, 1]), [1, 2, 4, 5]);
    let (x, dy, w, [mut dx, mut dw]) = ([0f32; 40], [0f32; 24], [0f32; 12], [vec![7f32; 40], vec![7f32; 12]]);
    let packed = layer.pack(&cpu, Weights::new(&w)).unwrap();
    let (mut input, mut weights) =
        (packed.plan_input_gradient(shape).unwrap(), layer.plan_weight_gradient(&cpu, shape).unwrap());
    // These have the right number of elements, in the wrong order.
    let turned = |values, shape: [usize; 4]| View::from(values).shaped(&shape).unwrap();
    let (turned_x, turned_dy) = (turned(&x[..], [1, 4, 5, 2]), turned(&dy[..], [1, 2, 4, 3]));
    let refusals = [
        ("the output's gradient", input.run(turned_dy, &mut dx)),
        ("the input's gradient", input.run(&dy, ViewMut::from(&mut dx).shaped(&[1, 2, 5, 4]).unwrap())),
        ("the residual", input.run_with(Operands::new(&dy, &mut dx).residual(&dy))),
        ("the input", weights.run(turned_x, &dy, &mut dw)),
        ("the output's gradient", weights.run(&x, turned_dy, &mut dw)),
        ("the output's gradient", weights.run(&x, &[f16::ZERO; 24], &mut dw)),
        ("the weights' gradient", weights.run(&x, &dy, ViewMut::from(&mut dw).shaped(&[2, 3, 1, 2]).unwrap())),
        ("the bias's gradient", weights.run_with(WeightGradientOperands::new(&x, &dy, &mut dw).bias_gradient(&mut dx))),
        ("scratch", weights.run_with(WeightGradientOperands::new(&x, &dy, &mut dw).scratch(&mut [0u8; 4]))),
        ("the number of input channels", packed.plan_input_gradient([1, 3, 2, 4]).map(drop)),
        ("the number of input channels", layer.transposed().plan_weight_gradient(&cpu, shape).map(drop)),
        ("output padding", layer.transposed().output_padding([1, 1]).pack(&cpu, Weights::new(&w)).map(drop)),
        ("groups", layer.transposed().groups(2).plan_weight_gradient(&cpu, shape).map(drop)),
    ];
    for (name, refusal) in refusals {
        assert!(
            matches!(refusal, Err(Error::InvalidArgument { argument, .. }) if argument == name),
            "{name}: {refusal:?}"
        );
    }
    assert!(dx.iter().chain(&dw).all(|&value| value == 7.0));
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
