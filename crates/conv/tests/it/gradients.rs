//! The accuracy promise in all passes, and what only gradients can get wrong.

use purlin_conv::internal::{Layer, Pass, Problem, position_of, reorder_from_nchw, reorder_to_nchw};
use purlin_conv::{AnyDevice, DType, Padding};
use purlin_harness::Values;

use crate::case::{Case, Epilogue, in_both_layouts, layer, on_every_device, transposed};
use crate::passes::PASSES;

on_every_device!(
    small_terms_survive_large_neighbours,
    infinities_and_nan_reach_only_their_sums,
    a_million_pixels_are_summed_accurately,
    rows_that_no_window_reads_get_zeros,
    sixteen_bit_gradients_are_added_before_they_are_rounded,
    views_may_be_turned_or_broadcast,
    empty_sums_are_zero,
);

/// `shape` is in NCHW order.
fn cases(layer: Layer, shape: &[usize]) -> [Case; 2] {
    in_both_layouts(layer).map(|layer| Case::new(layer, &reorder_from_nchw(layer.layout, shape.to_vec())))
}

fn of_types(mut layer: Layer, dtype: DType, output_dtype: DType) -> Layer {
    (layer.dtype, layer.output_dtype) = (dtype, Some(output_dtype));
    layer
}

/// One layer for each kind of kernel. All are small enough for the reference to see each result.
fn kinds() -> impl Iterator<Item = Case> {
    let layers: [(Layer, &[usize]); 7] = [
        (layer(&[16, 16, 3, 3], 1, 1), &[2, 16, 6, 8]),
        (layer(&[16, 3, 3, 3], 2, 1), &[2, 3, 10, 12]),
        (layer(&[24, 16, 1, 1], 1, 1), &[2, 16, 4, 8]),
        (layer(&[8, 1, 3, 3], 1, 8), &[2, 8, 5, 21]),
        (layer(&[8, 1, 3, 3], 2, 8), &[2, 8, 9, 24]),
        (transposed(layer(&[16, 8, 4], 2, 1)), &[2, 16, 20]),
        (layer(&[8, 8, 3, 3, 3], 2, 1), &[2, 8, 4, 5, 6]),
    ];
    layers.into_iter().flat_map(|(layer, shape)| cases(layer, shape))
}

/// Multiplies the values whose position along `axis` is 0 by the first factor, and the others by the second.
fn scale(values: &mut Values, shape: &[usize], axis: usize, factors: [f64; 2]) {
    for at in 0..values.len() {
        values.set(at, values.get(at) * factors[position_of(at, shape.to_vec())[axis].min(1)]);
    }
}

/// The first of the channels or images that are summed over is huge in one factor, and zero in the other.
fn small_terms_survive_large_neighbours(devices: &[AnyDevice]) {
    let (huge_and_tiny, zero_and_one) = ([1e10, 1e-10], [0.0, 1.0]);
    for (pass, mut case) in PASSES.into_iter().flat_map(|pass| kinds().map(move |case| (pass, case))) {
        let (Case { layer, shape, x, w, dy, .. }, is_forward) = (&mut case, pass == Pass::Forward);
        let output_shape = Problem::new(layer, &shape).unwrap().output_shape();
        let channels = reorder_to_nchw(layer.layout, (0..shape.len()).collect::<Vec<_>>())[1];
        if pass == Pass::WeightGradient {
            scale(x, shape, 0, huge_and_tiny);
            scale(dy, &output_shape, 0, zero_and_one);
        } else {
            let (input, shape) = if is_forward { (x, &shape[..]) } else { (dy, &output_shape[..]) };
            scale(input, shape, channels, huge_and_tiny);
            let axis = usize::from(is_forward != layer.transposed && layer.groups == 1);
            scale(w, &layer.weight_shape(), axis, zero_and_one);
        }
        case.verify(devices, pass);
    }
}

fn infinities_and_nan_reach_only_their_sums(devices: &[AnyDevice]) {
    let halved = |case: Case| Case::new(of_types(case.layer, DType::F16, DType::F16), &case.shape);
    for case in kinds().chain(kinds().map(halved).skip(1).step_by(3)).map(Case::not_finite) {
        PASSES.into_iter().for_each(|pass| drop(case.verify(devices, pass)));
    }
}

/// Positive terms are the harder ones: their sum outgrows them, and truncations do not cancel.
fn a_million_pixels_are_summed_accurately(devices: &[AnyDevice]) {
    let (dense, depthwise) = (layer(&[8, 8, 1, 3], 1, 1), layer(&[4, 1, 3, 3], 1, 4));
    let [_, reduced] = cases(of_types(layer(&[8, 8, 1], 1, 1), DType::BF16, DType::F32), &[4, 8, 1 << 18]);
    let [planar, _] = cases(depthwise, &[4, 4, 512, 512]);
    for mut case in cases(dense, &[4, 8, 512, 512]).into_iter().chain([reduced, planar]) {
        let positive = |values: &Values, seed| Values::random(values.dtype(), values.len(), 0.0..1.0, seed).unwrap();
        (case.x, case.dy) = (positive(&case.x, 1), positive(&case.dy, 2));
        for outcome in case.verify(devices, Pass::WeightGradient) {
            println!("{:.1e} for {}", outcome.error, outcome.name);
            assert!(outcome.error <= 1e-5);
        }
    }
}

fn rows_that_no_window_reads_get_zeros(devices: &[AnyDevice]) {
    // The last have gaps between their windows too, and thousands of phases without a tap.
    for (weight_shape, stride, groups, side) in
        [([16, 16, 3, 3], 2, 1, 10), ([8, 1, 3, 3], 2, 8, 10), ([8, 8, 2, 2], 3, 1, 10), ([2, 1, 2, 2], 70, 1, 75)]
    {
        let mut layer = layer(&weight_shape, stride, groups);
        layer.padding = Padding::Valid;
        let (filter, windows) = (weight_shape[2], (side - weight_shape[2]) / stride + 1);
        let is_read = |&at: &usize| at % stride < filter && at < (windows - 1) * stride + filter;
        for case in cases(layer, &[2, weight_shape[1] * groups, side, side]) {
            for outcome in case.verify(devices, Pass::InputGradient) {
                for at in 0..outcome.values.len() {
                    let position = reorder_to_nchw(case.layer.layout, position_of(at, case.shape.clone()));
                    let is_zero = outcome.values.get(at) == 0.0;
                    assert_eq!(is_zero, !position[2..].iter().all(is_read), "{position:?} of {}", outcome.name);
                }
            }
        }
    }
}

/// The reference allows one rounding to the gradient's type, so a sum that passed through 16 bits before that fails.
fn sixteen_bit_gradients_are_added_before_they_are_rounded(devices: &[AnyDevice]) {
    use DType::*;
    for (case, [dtype, output]) in
        kinds().zip([[F16, F32], [BF16, BF16], [BF16, F32], [F16, F16], [BF16, F32]].into_iter().cycle())
    {
        let case = Case { epilogue: Epilogue::Added, ..Case::new(of_types(case.layer, dtype, output), &case.shape) };
        case.verify(devices, Pass::WeightGradient);
    }
}

/// The gradient of a sum comes as one value, repeated.
fn views_may_be_turned_or_broadcast(devices: &[AnyDevice]) {
    for (nth, case) in kinds().enumerate() {
        let mut case = Case { is_column_major: nth % 3 > 0, is_broadcast: nth % 3 < 2, ..case };
        if case.is_broadcast {
            case.dy = Values::from_fn(DType::F32, case.dy.len(), |_| 0.3).unwrap();
        }
        PASSES[1..].iter().for_each(|&pass| drop(case.verify(devices, pass)));
    }
}

fn empty_sums_are_zero(devices: &[AnyDevice]) {
    let mut only_padding = layer(&[8, 8, 3, 3], 2, 1);
    only_padding.padding = Padding::all(2);
    let layers = [
        (layer(&[8, 8, 3, 3], 2, 1), [0, 8, 6, 6]),
        (layer(&[8, 1, 3, 3], 1, 8), [0, 8, 12, 12]),
        (layer(&[0, 8, 3, 3], 2, 1), [2, 8, 6, 6]),
        (layer(&[8, 0, 3, 3], 2, 1), [2, 0, 6, 6]),
        (only_padding, [2, 8, 0, 6]),
    ];
    for case in layers.into_iter().flat_map(|(layer, shape)| cases(layer, &shape)) {
        PASSES[1..].iter().for_each(|&pass| drop(case.verify(devices, pass)));
    }
}
