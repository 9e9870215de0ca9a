//! Seeded random layers.

use proptest::array::{uniform2, uniform4};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use purlin_conv::internal::{Problem, Reference, ResidualOrder, host_bytes, reorder_from_nchw, schedule};
use purlin_conv::{Activation, Conv2d, Cpu, DType, Device, Error, Layout, Operands, Padding, PlanOptions, Weights};
use purlin_core::internal::cards;
use purlin_harness::{Expected, Guarded, Placement, Values, compare};

use crate::passes::PASSES;
use crate::runner::{Runner, on_every_runner};

on_every_runner!(layers_agree_with_the_reference);

pub fn for_all<S: Strategy>(cases: u32, strategy: S, test: impl Fn(S::Value)) {
    let config = Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let passes = |value| {
        test(value);
        Ok(())
    };
    TestRunner::new(config).run(&strategy, passes).unwrap();
}

fn padding(cells: impl Strategy<Value = usize>) -> impl Strategy<Value = Padding> {
    prop_oneof![Just(Padding::Same), Just(Padding::SameLower), uniform4(cells).prop_map(Padding::Sides)]
}

/// A layer, its problem, its weights' shape, and the types of its input and output.
fn problems() -> impl Strategy<Value = (Conv2d, Problem, [usize; 4], [DType; 2])> {
    use DType::*;
    let types = select(vec![[F32, F32], [F16, F16], [F16, F32], [BF16, BF16], [BF16, F32]]);
    let layouts = select(vec![Layout::Nchw, Layout::Nhwc]);
    let any_kind = (uniform2(1..5usize), uniform2(1..4usize), uniform2(1..3usize), layouts.clone(), types.clone());
    let first_layer = (1..3usize).prop_map(|stride| ([3, 3], [stride; 2], [1, 1], Layout::Nchw, [F32, F32]));
    // The groups, and the channels and filters of each: narrow, deep and depthwise.
    let channels = prop_oneof![
        (1..4usize, 1..6usize, 1..20usize),
        (1..3usize, 8..20usize, 1..12usize),
        (1..12usize, Just(1), select(vec![1, 1, 2])),
    ];
    let sizes = (1..3usize, channels, uniform2(1..16usize));
    let pointwise = (layouts, types).prop_map(|(layout, types)| ([1, 1], [1, 1], [1, 1], layout, types));
    let activations =
        select(vec![Activation::Identity, Activation::Relu6, Activation::LeakyRelu(0.1), Activation::Silu]);
    let parts = (prop_oneof![3 => any_kind, 1 => first_layer, 1 => pointwise], sizes, padding(0..4usize), activations);
    parts.prop_filter_map("the filter fits", |(kind, sizes, padding, activation)| {
        let ([rows, columns], stride, dilation, layout, types) = kind;
        let (batch, (groups, channels, filters), [height, width]) = sizes;
        let weight_shape = [groups * filters, channels, rows, columns];
        let layer = Conv2d::new(weight_shape).stride(stride).dilation(dilation).padding(padding).groups(groups);
        let layer = layer.layout(layout).activation(activation).dtype(types[0]).output_dtype(types[1]);
        let problem = Problem::new(&layer, reorder_from_nchw(layout, [batch, groups * channels, height, width]));
        Some((layer, problem.ok()?, weight_shape, types))
    })
}

fn layers_agree_with_the_reference(runner: &Runner) {
    let orders = select(vec![None, Some(ResidualOrder::BeforeActivation), Some(ResidualOrder::AfterActivation)]);
    let gaps = uniform4(select(vec![0usize, 0, 0, 0, 1, 2]));
    for_all(
        150,
        (problems(), orders, gaps, 0..3usize),
        |((layer, problem, weight_shape, types), order, gaps, offset)| {
            let place = |shape: &[usize]| Placement::new(shape).padded(&gaps).misaligned(offset);
            let operand = |dtype, shape: &[usize], seed| {
                let values = Values::random(dtype, shape.iter().product(), -1.0..1.0, seed).unwrap();
                (runner.guarded(&values, &place(shape)), move |index| values.get(index))
            };
            let shape = problem.output_shape();
            let (x, input) = operand(types[0], &problem.input_shape(), 1);
            let (w, weights) = operand(types[0], &weight_shape, 2);
            let (b, bias) = operand(DType::F32, &weight_shape[..1], 3);
            let (r, residual) = operand(types[1], &shape, 4);
            let packed = layer.pack(&runner.device, Weights::new(w.view()).bias(b.view())).unwrap();
            let Some(mut plan) = runner.plan(&packed, problem.input_shape().to_array()) else { return };

            let mut y = Guarded::output(&runner.device, types[1], &place(&shape)).unwrap();
            let operands = Operands::new(x.view(), y.view_mut());
            let operands = match order {
                Some(ResidualOrder::BeforeActivation) => operands.residual(r.view()),
                Some(ResidualOrder::AfterActivation) => operands.residual_after_activation(r.view()),
                None => operands,
            };
            plan.run_with(operands).unwrap();
            let expected = |index| {
                let residual = order.map(|order| (&residual as _, order));
                let exact =
                    Reference { problem: &problem, input: &input, weights: &weights, bias: &bias, residual }.at(index);
                Expected::within(exact.value, exact.tolerance).rounded_to(types[1])
            };
            compare(&y.read().unwrap(), &shape, expected).unwrap();
        },
    );
}

#[test]
fn extreme_sizes_are_refused_or_have_a_schedule() {
    let size =
        || prop_oneof![6 => 1..5usize, 1 => select(vec![0, 70_000, (1 << 31) - 1, 1 << 31, 1 << 32, usize::MAX])];
    let cpu = Cpu::new().with_threads(3).unwrap().to_any();
    let parts = (uniform4(size()), uniform4(size()), uniform4(size()), padding(size()));
    for_all(5000, parts, |([filters, channels, rows, columns], [batch, groups, height, width], steps, padding)| {
        let layer = Conv2d::new([groups.saturating_mul(filters), channels, rows, columns]).groups(groups);
        let layer = layer.stride([steps[0], steps[1]]).dilation([steps[2], steps[3]]).padding(padding);
        for (layer, channels) in [(layer, channels), (layer.transposed(), filters)] {
            let shape = [batch, groups.saturating_mul(channels), height, width];
            for problem in PASSES.into_iter().filter_map(|pass| Problem::of(pass, layer.as_ref(), &shape).ok()) {
                schedule(&problem, &cards()[0], &PlanOptions::new()).unwrap();
            }
            // The CPU's plans grow with the filter, as its weights do.
            if rows.max(columns) < 5 {
                let forward = host_bytes(&layer, &cpu, shape).map(drop);
                for refusal in
                    [forward, layer.plan_weight_gradient(&cpu, shape).map(drop)].into_iter().filter_map(Result::err)
                {
                    assert!(matches!(refusal, Error::InvalidArgument { .. } | Error::TooLarge { .. }), "{refusal}");
                }
            }
        }
    });
}

#[test]
fn padding_reads_back_what_it_prints() {
    for_all(50, padding(any::<usize>()), |padding| assert_eq!(padding.to_string().parse(), Ok(padding)));
}
