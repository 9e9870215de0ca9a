//! What only the CPU path has: its methods, their tiles and tasks, and threads, at every level.

use purlin_conv::internal::{Layer, Problem, Reference, ResidualOrder, reorder_from_nchw};
use purlin_conv::{Activation, Conv2d, Cpu, DType, Device, Isa, Layout, Operands, Padding, Weights};
use purlin_harness::{Expected, Guarded, Placement, Values, compare_at, compare_bits, sample_indices};

use crate::case::{self, EPILOGUES, layer};
use crate::passes::PASSES;

/// The input in NCHW order, the filters of a group, the groups, and the filter's size, stride and dilation.
type Case = ([usize; 4], usize, usize, [[usize; 2]; 3]);

const ONE: [usize; 2] = [1, 1];

/// Checks one thread against the reference, and three against the bits of one. `seed` picks types, gaps and epilogue.
fn check(case @ (shape, filters, groups, [size, stride, dilation]): Case, layout: Layout, seed: usize) {
    let (dtype, has_residual) = ([DType::F32, DType::F16, DType::F32, DType::BF16][seed % 4], seed % 5 == 3);
    let weight_shape = [groups * filters, shape[1] / groups, size[0], size[1]];
    let layer = Conv2d::new(weight_shape).groups(groups).stride(stride).dilation(dilation).layout(layout).dtype(dtype);
    let layer = layer.padding([Padding::Same, Padding::Sides([2, 3, 0, 1])][seed / 3 % 2]);
    let layer = layer.activation([Activation::Relu, Activation::Identity, Activation::Silu][seed % 3]);
    let problem = Problem::new(&layer, reorder_from_nchw(layout, shape)).unwrap();
    let (input_shape, shape) = (problem.input_shape(), problem.output_shape());
    let place =
        |shape: &[usize]| Placement::new(shape).padded(&[[0; 4], [0; 4], [0, 2, 1, 0], [1, 0, 0, 1]][seed / 2 % 4]);
    let random = |shape: &[usize], seed| Values::random(dtype, shape.iter().product(), -1.0..1.0, seed).unwrap();
    let (x, w, b, r) =
        (random(&input_shape, 1), random(&weight_shape, 2), random(&weight_shape[..1], 3), random(&shape, 4));
    let guarded = Guarded::input(&Cpu::new(), &x, &place(&input_shape)).unwrap();
    let run = |cpu: Cpu| {
        let mut plan =
            layer.pack(&cpu, Weights::new(w.view()).bias(b.view())).unwrap().plan(input_shape.to_array()).unwrap();
        let mut y = Guarded::output(&cpu, dtype, &place(&shape)).unwrap();
        let operands = Operands::new(guarded.view(), y.view_mut());
        plan.run_with(if has_residual { operands.residual(r.view()) } else { operands }).unwrap();
        y.read().unwrap()
    };
    let expected = |index| {
        let (input, weights, bias, residual) = (&|at| x.get(at), &|at| w.get(at), &|at| b.get(at), &|at| r.get(at));
        let residual = has_residual.then_some((residual as _, ResidualOrder::BeforeActivation));
        let exact = Reference { problem: &problem, input, weights, bias, residual }.at(index);
        Expected::within(exact.value, exact.tolerance).rounded_to(dtype)
    };
    for isa in Isa::available() {
        let [alone, shared] =
            [1, 3].map(|threads| run(Cpu::new().with_isa(isa).unwrap().with_threads(threads).unwrap()));
        let outcome = compare_at(&alone, &shape, &sample_indices(&shape, 1000, 0), expected);
        let outcome = outcome.and(compare_bits(&shared, &shape, &alone));
        outcome.unwrap_or_else(|error| panic!("{case:?}, {layout}, seed {seed}, with {isa}: {error}"));
    }
}

fn check_each(cases: &[Case]) {
    for (nth, &case) in cases.iter().enumerate() {
        for (turn, layout) in [Layout::Nchw, Layout::Nhwc].into_iter().flat_map(|layout| [layout; 2]).enumerate() {
            check(case, layout, if turn % 2 == 0 { 0 } else { 3 * nth + turn });
        }
    }
}

#[test]
fn products_are_right_on_any_number_of_threads() {
    check_each(&[
        ([1, 50, 37, 30], 21, 1, [[3, 3], ONE, ONE]),
        ([2, 3, 61, 90], 17, 1, [[7, 7], [2, 2], ONE]),
        ([1, 6, 50, 41], 9, 2, [[5, 2], [2, 3], [3, 2]]),
        ([1, 4, 40, 33], 8, 1, [[4, 3], [2, 1], [2, 4]]),
        // Tiles of several images, parts of a row and parts of the filters, and a window of several patches.
        ([23, 45, 5, 4], 13, 1, [[3, 3], ONE, ONE]),
        ([1, 2, 3, 4200], 10, 1, [[2, 3], ONE, ONE]),
        ([2, 410, 6, 7], 270, 1, [ONE, ONE, ONE]),
        ([1, 2, 30, 26], 8, 1, [[21, 20], ONE, ONE]),
        ([1, 40, 20, 21], 4, 10, [[3, 3], ONE, ONE]),
        // Deep layers, which have filters in the lanes in NCHW too: with a padded pitch, in groups, and window by window.
        ([3, 130, 9, 7], 131, 1, [[2, 3], [2, 1], ONE]),
        ([1, 120, 19, 22], 128, 2, [[3, 3], ONE, [1, 2]]),
        ([2, 515, 5, 6], 520, 1, [ONE, ONE, ONE]),
        ([1, 130, 11, 13], 140, 1, [[2, 2], [3, 3], ONE]),
    ]);
}

#[test]
fn depthwise_layers_are_right_on_any_number_of_threads() {
    check_each(&[
        ([2, 70, 35, 45], 1, 70, [[3, 3], ONE, ONE]),
        ([1, 21, 41, 139], 1, 21, [[5, 5], [2, 2], ONE]),
        ([1, 5, 20, 600], 1, 5, [[7, 9], ONE, ONE]),
        ([1, 6, 200, 50], 2, 6, [[3, 4], [1, 3], [2, 2]]),
        ([3, 83, 7, 7], 1, 83, [[3, 3], ONE, ONE]),
        ([1, 9, 33, 40], 1, 9, [[4, 2], [3, 4], [1, 3]]),
        // Several bands and tasks in a plane, several filters on one, and rows that are too long for bands.
        ([1, 3, 301, 270], 1, 3, [[3, 3], [2, 2], ONE]),
        ([2, 2, 150, 333], 3, 2, [[5, 5], ONE, ONE]),
        ([1, 4, 9, 2100], 1, 4, [[3, 3], ONE, ONE]),
        // These are too wide for a patch.
        ([1, 4, 30, 70], 1, 4, [[3, 3], [1, 5], ONE]),
        ([1, 4, 25, 25], 1, 4, [[21, 21], ONE, ONE]),
    ]);
}

#[test]
fn small_groups_that_share_a_vector_are_right() {
    check_each(&[
        // Whole vectors, in several tasks and tiles.
        ([1, 160, 20, 70], 4, 40, [[3, 3], ONE, ONE]),
        ([2, 72, 9, 11], 8, 9, [[3, 3], [2, 2], ONE]),
        // Spare lanes, and a last vector with fewer groups.
        ([1, 69, 13, 9], 3, 23, [[3, 2], ONE, [2, 1]]),
        ([1, 35, 8, 17], 2, 7, [[5, 5], [1, 2], ONE]),
        ([2, 22, 7, 10], 7, 11, [ONE, ONE, ONE]),
        ([1, 37, 12, 12], 2, 37, [[3, 3], ONE, ONE]),
        // No patch takes this stride.
        ([1, 16, 9, 40], 8, 2, [[3, 3], [1, 5], ONE]),
    ]);
}

#[test]
fn single_rows_are_right_with_columns_or_channels_in_the_lanes() {
    check_each(&[
        ([2, 21, 1, 1000], 1, 21, [[1, 31], ONE, ONE]),
        ([2, 83, 1, 300], 1, 83, [[1, 31], ONE, ONE]),
        ([1, 3, 1, 5001], 2, 3, [[1, 70], [1, 2], ONE]),
        ([3, 70, 1, 13], 1, 70, [[1, 4], ONE, ONE]),
        // A single column runs as a row.
        ([2, 9, 333, 1], 1, 9, [[5, 1], [2, 1], ONE]),
        ([2, 9, 333, 1], 12, 1, [[3, 1], ONE, [2, 1]]),
        ([1, 2, 1, 700], 1, 2, [[1, 19], ONE, [1, 4]]),
        ([1, 2, 1, 700], 1, 2, [[1, 19], [1, 3], [1, 32]]),
    ]);
}

/// Checks all passes against the reference, and at the best level three threads against the bits of one.
fn check_all_passes(layers: &[(Layer, &[usize])]) {
    let on = |isa, threads| Cpu::new().with_isa(isa).unwrap().with_threads(threads).unwrap().to_any();
    let shared = on(Isa::available().last().unwrap(), 3);
    let cpus: Vec<_> = Isa::available().map(|isa| on(isa, 1)).chain([shared]).collect();
    for (nth, &(layer, shape)) in layers.iter().enumerate() {
        for (turn, plain) in case::in_both_layouts(layer).into_iter().enumerate() {
            let (seed, shape) = (nth + turn, reorder_from_nchw(plain.layout, shape.to_vec()));
            let mut layer = plain;
            layer.dtype = [DType::F32, DType::F16, DType::BF16][seed / 2 % 3];
            let (gaps, epilogue) = ([[0, 2, 1, 0, 0], [1, 0, 0, 1, 1]][seed % 2], EPILOGUES[1 + nth % 2]);
            for case in [
                case::Case::new(plain, &shape).not_finite(),
                case::Case { gaps, epilogue, ..case::Case::new(layer, &shape) },
            ] {
                for pass in PASSES {
                    let [.., alone, shared] = &case.verify(&cpus, pass)[..] else { unreachable!("there are two") };
                    assert!(shared.has_bits_of(alone), "{}", shared.name);
                }
            }
        }
    }
}

#[test]
fn gradients_of_products_are_right_on_any_number_of_threads() {
    check_all_passes(&[
        // Several slices, parts of the taps and of the filters, and a window of several parts.
        (layer(&[20, 9, 3, 3], 1, 1), &[3, 9, 37, 45]),
        (layer(&[200, 70, 3, 3], 2, 1), &[2, 70, 9, 8]),
        (layer(&[3, 1, 25, 26], 1, 1), &[1, 1, 20, 30]),
        // In place, with x and y exchanged, and with a pitch that is copied.
        (layer(&[17, 40, 1, 1], 1, 1), &[5, 40, 30, 31]),
        (layer(&[70, 18, 1, 1], 1, 1), &[2, 18, 23, 21]),
        (layer(&[9, 256, 1, 1], 2, 1), &[2, 256, 9, 10]),
        // The input's gradient interleaves its phases: in several bands, groups and parts of a row.
        (layer(&[40, 3, 7, 7], 2, 1), &[1, 3, 90, 131]),
        (layer(&[10, 2, 4, 3], 2, 2), &[2, 4, 9, 1100]),
    ]);
}

#[test]
fn gradients_of_depthwise_layers_are_right_on_any_number_of_threads() {
    check_all_passes(&[
        (layer(&[70, 1, 3, 3], 1, 70), &[3, 70, 20, 21]),
        (layer(&[5, 1, 3, 3], 2, 5), &[2, 5, 151, 134]),
        (layer(&[4, 1, 5, 5], 1, 4), &[9, 4, 13, 11]),
        (layer(&[6, 1, 5, 5], 2, 6), &[2, 6, 70, 45]),
        (layer(&[19, 1, 9, 9], 1, 19), &[2, 19, 25, 22]),
        (layer(&[83, 1, 3, 3], 2, 83), &[9, 83, 14, 14]),
    ]);
}

#[test]
fn other_ranks_are_right_on_any_number_of_threads() {
    check_all_passes(&[
        (layer(&[20, 17, 3, 3, 3], 1, 1), &[2, 17, 5, 15, 14]),
        (layer(&[128, 20, 3, 3, 3], 2, 1), &[2, 20, 7, 6, 5]),
        (layer(&[18, 1, 3, 3, 3], 1, 18), &[2, 18, 4, 17, 19]),
        (case::transposed(layer(&[24, 9, 2, 2, 2], 2, 1)), &[2, 24, 4, 9, 10]),
        (case::transposed(layer(&[16, 12, 16], 8, 1)), &[2, 16, 300]),
        (layer(&[24, 4, 3, 3, 3], 1, 6), &[2, 24, 4, 7, 9]),
        (layer(&[6, 1, 3, 5, 1], 2, 6), &[2, 6, 4, 70, 1]),
        (layer(&[30, 2, 5], 2, 10), &[2, 20, 300]),
        (layer(&[5, 1, 7], 1, 5), &[2, 5, 9001]),
        (layer(&[5, 1, 4], 2, 5), &[2, 5, 777]),
    ]);
}

#[test]
fn bits_stay_where_smaller_tiles_would_favour_a_copy_of_each_window() {
    check(([1, 70, 30, 30], 16, 1, [[3, 3], ONE, [15, 15]]), Layout::Nhwc, 0);
}

#[test]
fn bits_stay_where_only_smaller_tiles_fit_a_depthwise_patch() {
    check(([1, 1, 448, 64], 1, 1, [[7, 7], ONE, [333, 30]]), Layout::Nchw, 0);
}

#[test]
fn padding_that_is_masked_still_counts_as_zeros() {
    let (side, x) = (37, vec![1.0f32; 3 * 37 * 37]);
    for (size, stride) in [(3, 1), (3, 2), (5, 1), (5, 2)] {
        let (pad, mut w) = (size / 2, vec![1.0f32; 3 * size * size]);
        // The first tap of the middle plane, which is read in place.
        w[size * size] = f32::INFINITY;
        let layer = Conv2d::new([3, 1, size, size]).groups(3).stride([stride; 2]).padding(Padding::Sides([pad; 4]));
        for cpu in Isa::available().map(|isa| Cpu::new().with_isa(isa).unwrap()) {
            let mut plan = layer.pack(&cpu, Weights::new(&w)).unwrap().plan([1, 3, side, side]).unwrap();
            let width = plan.output_shape()[3];
            let mut y = vec![0.0f32; 3 * width * width];
            plan.run(&x, &mut y).unwrap();
            for (at, found) in y[width * width..][..width * width].iter().enumerate() {
                let is_over_padding = (at / width).min(at % width) * stride < pad;
                assert!(if is_over_padding { found.is_nan() } else { *found == f32::INFINITY }, "{layer:?} at {at}");
            }
        }
    }
}

#[test]
fn an_output_that_is_written_past_the_caches_is_right() {
    for layout in [Layout::Nchw, Layout::Nhwc] {
        check(([1, 2, 257, 512], 32, 1, [[1, 2], ONE, ONE]), layout, 0);
    }
}

#[test]
fn scratch_is_small_for_any_size() {
    let cpu = Cpu::new().with_threads(3).unwrap();
    for (weight_shape, groups) in [([512, 64, 3, 3], 1), ([64, 1, 3, 3], 64), ([300, 1, 380, 1], 1)] {
        let weights = vec![0.0f32; weight_shape.iter().product()];
        for (layout, dilation) in [(Layout::Nchw, 1), (Layout::Nhwc, 1), (Layout::Nchw, 100)] {
            let layer = Conv2d::new(weight_shape).groups(groups).layout(layout).dilation([dilation; 2]);
            let shape = reorder_from_nchw(layout, [1000, groups * weight_shape[1], 100_000, 100_000]);
            let packed = layer.pack(&cpu, Weights::new(&weights)).unwrap();
            let [forward, input] =
                [packed.plan(shape), packed.plan_input_gradient(shape)].map(|plan| plan.unwrap().scratch_bytes());
            let bytes = forward.max(input).max(layer.plan_weight_gradient(&cpu, shape).unwrap().scratch_bytes());
            assert!(bytes <= 3 * (8 << 20), "{bytes} for {layer:?}");
        }
    }
}
