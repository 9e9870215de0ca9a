//! Seeded random layers of every rank, plain and transposed, in all passes.

use proptest::array::{uniform2, uniform3, uniform5, uniform6};
use proptest::prelude::*;
use proptest::sample::select;
use purlin_conv::internal::{Exact, Layer, Pass, Problem, Reference, ResidualOrder, reorder_from_nchw, schedule};
use purlin_conv::{
    Activation, Conv1d, Conv2d, Conv3d, DType, Error, Layout, Operands, Padding, PlanOptions, Result, Update,
    WeightGradientOperands, Weights,
};
use purlin_core::internal::{Dims, cards};
use purlin_harness::{Expected, Guarded, Placement, Values, compare};

use crate::properties::for_all;
use crate::runner::{Runner, on_every_runner};

on_every_runner!(every_pass_agrees_with_the_reference);

pub const PASSES: [Pass; 3] = [Pass::Forward, Pass::InputGradient, Pass::WeightGradient];

/// A layer, and its input's shape.
fn layers() -> impl Strategy<Value = (Layer, Vec<usize>)> {
    use DType::*;
    let types = select(vec![[F32, F32], [F16, F16], [F16, F32], [BF16, BF16]]);
    let kind = (1..4usize, any::<bool>(), select(vec![Layout::Nchw, Layout::Nhwc]), types);
    let steps = || uniform3(select(vec![1usize, 1, 2, 3]));
    let window = (uniform3(1..4usize), steps(), steps(), uniform3(0..3usize), uniform6(0..3usize), 0..6usize);
    // The groups, and the channels and filters of each: narrow, deep and depthwise.
    let channels =
        prop_oneof![(1..3usize, uniform2(1..4usize)), (Just(1), uniform2(8..11usize)), (1..9usize, Just([1, 1]))];
    (kind, window, channels, 1..3usize, uniform3(1..7usize)).prop_filter_map("it is valid", |parts| {
        let ((rank, transposed, layout, types), window, (groups, [channels, filters]), batch, sizes) = parts;
        let (filter, stride, dilation, extra, sides, padding_kind) = window;
        let mut layer = Layer::new(&[&[groups * filters, channels], &filter[..rank]].concat()).ok()?;
        layer = layer.with_stride(&stride[..rank]).ok()?.with_dilation(&dilation[..rank]).ok()?;
        (layer.transposed, layer.groups, layer.layout, layer.activation) =
            (transposed, groups, layout, Activation::Silu);
        (layer.dtype, layer.output_dtype) = (types[0], Some(types[1]));
        layer.padding = match padding_kind {
            0 => Padding::Same,
            1 => Padding::all(sides[0]),
            _ => Padding::parse(&Dims(&sides[..2 * rank]).to_string(), rank).ok()?,
        };
        if transposed && padding_kind > 0 {
            let extra = [0, 1, 2].map(|axis| extra[axis] % stride[axis].max(dilation[axis]));
            layer = layer.with_output_padding(&extra[..rank]).ok()?;
        }
        let shape = [&[batch, groups * if transposed { filters } else { channels }], &sizes[..rank]].concat();
        let shape = reorder_from_nchw(layout, shape);
        Problem::new(&layer, &shape).ok().map(|_| (layer, shape))
    })
}

fn random(dtype: DType, shape: &[usize], seed: u64) -> Values {
    Values::random(dtype, shape.iter().product(), -1.0..1.0, seed).unwrap()
}

/// `None` if a special variant was forced that is not for this problem.
fn suited<T>(plan: Result<T>, variant: &str, pass: Pass) -> Option<T> {
    let takes_all = if pass == Pass::WeightGradient { "general-weights" } else { "general" };
    match plan {
        Err(Error::UnsuitableVariant { .. }) if variant != takes_all => None,
        plan => Some(plan.unwrap()),
    }
}

fn every_pass_agrees_with_the_reference(runner: &Runner) {
    let (gaps, options) = (uniform5(select(vec![0usize, 0, 0, 0, 1])), PlanOptions::new().variant(runner.variant));
    for_all(150, (layers(), gaps, 0..2usize, any::<bool>()), |((layer, shape), gaps, offset, adds)| {
        let place = |shape: &[usize]| Placement::new(shape).padded(&gaps[..shape.len()]).misaligned(offset);
        let operand = |dtype, shape: &[usize], seed| {
            let values = random(dtype, shape, seed);
            (runner.guarded(&values, &place(shape)), move |index| values.get(index))
        };
        let (dtype, bias_shape) = (layer.output_type(), [layer.output_channels()]);
        let poisoned = |shape: &[usize]| Guarded::output(&runner.device, dtype, &place(shape)).unwrap();
        let check = |found: Guarded, shape: &[usize], exact: &dyn Fn(usize) -> Exact| {
            let all: Vec<_> = (0..shape.iter().product()).map(exact).collect();
            let expected = |index: usize| Expected::within(all[index].value, all[index].tolerance).rounded_to(dtype);
            compare(&found.read().unwrap(), shape, expected).unwrap();
        };
        let [(stale, _), (w, weights)] = [1, 2].map(|seed| operand(layer.dtype, &layer.weight_shape(), seed));
        let (b, bias) = operand(dtype, &bias_shape, 3);
        // Half of the plans read forms that were refilled.
        let packed =
            layer.pack(&runner.device, Weights::new(if adds { &stale } else { &w }.view()).bias(b.view())).unwrap();

        for pass in PASSES {
            let problem = Problem::of(pass, &layer, &shape).unwrap();
            let ((x, input), result_shape) = (operand(layer.dtype, &problem.input_shape(), 4), problem.output_shape());
            let (r, residual) = operand(dtype, &result_shape, 5);
            let residual = adds.then_some((&residual as _, ResidualOrder::BeforeActivation));
            let reference = Reference { problem: &problem, input: &input, weights: &weights, bias: &bias, residual };
            if pass == Pass::WeightGradient {
                let plan = layer.plan_weight_gradient(&runner.device, &shape, &options);
                let Some(mut plan) = suited(plan, runner.variant, pass) else { continue };
                let (dy, gradient) = operand(layer.dtype, &problem.layer_shapes()[1], 6);
                let (mut dw, mut db, update) = match adds {
                    true => (r, operand(dtype, &bias_shape, 3).0, Update::Accumulate),
                    false => (poisoned(&result_shape), poisoned(&bias_shape), Update::Overwrite),
                };
                let operands = WeightGradientOperands::new(x.view(), dy.view(), dw.view_mut());
                plan.run_with(operands.bias_gradient(db.view_mut()).update(update)).unwrap();
                let old_bias = |channel| if adds { bias(channel) } else { 0.0 };
                let reference = Reference { weights: &gradient, bias: &old_bias, ..reference };
                check(dw, &result_shape, &|index| reference.at(index));
                check(db, &bias_shape, &|channel| reference.bias_gradient(channel));
                continue;
            }
            let plan = if pass == Pass::Forward {
                packed.plan(&shape, &options)
            } else {
                packed.plan_input_gradient(&shape, &options)
            };
            let Some(mut plan) = suited(plan, runner.variant, pass) else { continue };
            if adds {
                packed.refill(Weights::new(w.view()).bias(b.view())).unwrap();
            }
            let mut y = poisoned(&result_shape);
            let operands = Operands::new(x.view(), y.view_mut());
            plan.run_with(if adds { operands.residual(r.view()) } else { operands }).unwrap();
            check(y, &result_shape, &|index| reference.at(index));
        }
    });
}

/// <conv(x, w), dy> = <x, dx> = <w, dw> ties the gradients' references to that of the forward pass.
#[test]
fn the_references_are_adjoint() {
    for_all(150, layers(), |(mut layer, shape)| {
        layer.activation = Activation::Identity;
        let shapes = [&shape[..], &layer.weight_shape(), &Problem::new(&layer, &shape).unwrap().output_shape()]
            .map(<[_]>::to_vec);
        let [x, w, dy] = [0, 1, 2].map(|seed| random(DType::F32, &shapes[seed], seed as u64));
        let product = |pass, input: &Values, factor: &Values, other: &Values| {
            let (problem, input, weights) =
                (&Problem::of(pass, &layer, &shape).unwrap(), &|at| input.get(at), &|at| factor.get(at));
            let reference = Reference { problem, input, weights, bias: &|_| 0.0, residual: None };
            (0..other.len()).map(|at| reference.at(at).value * other.get(at)).sum::<f64>()
        };
        let forward = product(Pass::Forward, &x, &w, &dy);
        for backward in [product(Pass::InputGradient, &dy, &w, &x), product(Pass::WeightGradient, &x, &dy, &w)] {
            assert!((forward - backward).abs() < 1e-9, "{forward} and {backward}");
        }
    });
}

#[test]
fn every_pass_has_a_schedule_and_flat_ones_of_stride_1_a_tuned_one() {
    let variant = |pass, layer: &Layer, shape: &[usize]| {
        schedule(&Problem::of(pass, layer, shape).unwrap(), &cards()[0], &PlanOptions::new()).unwrap().variant()
    };
    for_all(150, (layers(), select(PASSES.to_vec())), |((layer, shape), pass)| {
        assert!(!variant(pass, &layer, &shape).is_empty())
    });
    let flat: [(&dyn AsRef<Layer>, &[usize]); 3] = [
        (&Conv1d::new([64, 64, 3]), &[8, 64, 4096]),
        (&Conv2d::new([64, 64, 3, 3]).transposed(), &[8, 64, 56, 56]),
        (&Conv3d::new([64, 64, 1, 3, 3]), &[8, 64, 1, 56, 56]),
    ];
    for (layer, shape) in flat {
        for pass in [Pass::Forward, Pass::InputGradient] {
            assert_ne!(variant(pass, layer.as_ref(), shape), "general");
        }
    }
}
