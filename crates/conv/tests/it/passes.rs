//! Seeded random layers of every rank, plain and transposed, in all passes.

use proptest::array::{uniform2, uniform3, uniform5, uniform6};
use proptest::prelude::*;
use proptest::sample::select;
use purlin_conv::internal::{Layer, Pass, Problem, Reference, reorder_from_nchw, schedule};
use purlin_conv::{AnyDevice, Conv1d, Conv2d, Conv3d, DType, Layout, Padding, PlanOptions, Precision};
use purlin_core::internal::{Dims, cards};
use purlin_harness::Values;

use crate::case::{Case, EPILOGUES, Epilogue, on_every_device};
use crate::properties::for_all;

on_every_device!(narrow_layers_agree_with_the_reference, deep_layers_agree_with_the_reference);

pub const PASSES: [Pass; 3] = [Pass::Forward, Pass::InputGradient, Pass::WeightGradient];

/// The groups, and the channels and filters of each. These are narrow or depthwise.
fn few_channels() -> impl Strategy<Value = (usize, [usize; 2])> {
    prop_oneof![(1..4usize, uniform2(1..5usize)), (1..20usize, Just([1, 1]))]
}

/// Enough for the matrix kernels. Half are multiples of 8, which the fastest of them need.
fn many_channels() -> impl Strategy<Value = (usize, [usize; 2])> {
    (select(vec![1, 1, 2]), prop_oneof![uniform2(8..71usize), uniform2((1..9usize).prop_map(|eights| 8 * eights))])
}

/// A layer, and its input's shape.
fn layers(channels: impl Strategy<Value = (usize, [usize; 2])>) -> impl Strategy<Value = (Layer, Vec<usize>)> {
    use DType::*;
    let types = select(vec![[F32, F32], [F32, F32], [F32, F32], [F16, F16], [F16, F32], [BF16, BF16], [BF16, F32]]);
    let precisions = select(vec![Precision::F32, Precision::F32, Precision::Strict, Precision::Tf32]);
    let kind = (1..4usize, any::<bool>(), select(vec![Layout::Nchw, Layout::Nhwc]), types, precisions);
    let steps = || uniform3(select(vec![1usize, 1, 2, 3]));
    let window = (uniform3(1..5usize), steps(), steps(), uniform3(0..3usize), uniform6(0..3usize), 0..6usize);
    (kind, window, channels, 1..3usize, uniform3(1..25usize)).prop_filter_map("it is valid", |parts| {
        let ((rank, transposed, layout, types, precision), window, (groups, [channels, filters]), batch, sizes) = parts;
        let (filter, stride, dilation, extra, sides, padding_kind) = window;
        let mut layer = Layer::new(&[&[groups * filters, channels], &filter[..rank]].concat()).ok()?;
        layer = layer.with_stride(&stride[..rank]).ok()?.with_dilation(&dilation[..rank]).ok()?;
        (layer.transposed, layer.groups, layer.layout, layer.precision) = (transposed, groups, layout, precision);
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
        let sizes = sizes.map(|size| size.div_ceil([1, 2, 4][rank - 1]));
        let shape = [&[batch, groups * if transposed { filters } else { channels }], &sizes[..rank]].concat();
        let shape = reorder_from_nchw(layout, shape);
        Problem::new(&layer, &shape).ok().map(|_| (layer, shape))
    })
}

fn narrow_layers_agree_with_the_reference(devices: &[AnyDevice]) {
    agree_with_the_reference(devices, 150, few_channels());
}

fn deep_layers_agree_with_the_reference(devices: &[AnyDevice]) {
    agree_with_the_reference(devices, 50, many_channels());
}

fn agree_with_the_reference(devices: &[AnyDevice], cases: u32, channels: impl Strategy<Value = (usize, [usize; 2])>) {
    let views = prop_oneof![Just(([0; 5], 0)), (uniform5(select(vec![0usize, 0, 1, 8])), 0..2usize)];
    for_all(
        cases,
        (layers(channels), views, select(EPILOGUES.to_vec())),
        |((layer, shape), (gaps, offset), epilogue)| {
            let case = Case { gaps, offset, epilogue, ..Case::new(layer, &shape) };
            let results = PASSES.map(|pass| case.verify(devices, pass));
            if epilogue != Epilogue::None {
                return;
            }
            // The reference sees only a sample of a large result. All of it counts in <y, dy> = <x, dx> = <w, dw>.
            let (forward, slack) = inner_product(&layer, &results[0][0].values, &case.dy);
            for (results, other) in results.iter().zip([&case.dy, &case.x, &case.w]) {
                for result in results {
                    let (found, more) = inner_product(&layer, &result.values, other);
                    assert!((found - forward).abs() <= slack + more, "{}: {found} and {forward}", result.name);
                }
            }
        },
    );
}

/// With how far the roundings of `result`, which are independent, can take it.
fn inner_product(layer: &Layer, result: &Values, other: &Values) -> (f64, f64) {
    let rounding = match result.dtype() {
        DType::F32 if layer.precision != Precision::Tf32 => 1e-6,
        DType::BF16 => 2f64.powi(-8),
        _ => 2f64.powi(-10),
    };
    let terms = || (0..other.len()).map(|at| result.get(at) * other.get(at));
    (terms().sum(), 5.0 * rounding * (1.0 + terms().map(|term| term * term).sum::<f64>()).sqrt())
}

/// <conv(x, w), dy> = <x, dx> = <w, dw> ties the gradients' references to that of the forward pass.
#[test]
fn the_references_are_adjoint() {
    for_all(150, layers(few_channels()), |(layer, shape)| {
        let Case { x, w, dy, .. } = Case::new(layer, &shape);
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
    for_all(
        150,
        (layers(prop_oneof![few_channels(), many_channels()]), select(PASSES.to_vec())),
        |((layer, shape), pass)| assert!(!variant(pass, &layer, &shape).is_empty()),
    );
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
