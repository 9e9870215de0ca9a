//! Faults that users of similar libraries have met.

use purlin_dense::{Activation, DType, Dense, Device, Gpu, Product, ProductOperands, View, ViewMut, Weights, f16};
use purlin_harness::{Guarded, Placement, Values};

use crate::runner::{Runner, Sums, on_every_runner};

on_every_runner!(
    a_views_offset_and_stride_count,
    rows_of_the_output_may_start_and_end_anywhere,
    rows_of_the_operands_may_start_and_end_on_any_word,
    either_side_can_be_broadcast,
    empty_shapes_give_zeros_or_the_bias,
    the_old_output_does_not_leak_in,
    narrow_types_are_summed_in_f32,
    the_two_gelus_differ,
);

fn all_are(found: &Guarded, value: f64) -> bool {
    found.read().unwrap().to_f64().iter().all(|&found| found == value)
}

fn a_views_offset_and_stride_count(runner: &Runner) {
    // Sums of small integers are exact, so kernels that differ must still agree.
    let integers =
        |len, period: usize| Values::from_fn(runner.dtype, len, |at| (at * at % period % 5) as f64 - 2.0).unwrap();
    let (a, b) = (integers(64 * 256, 11), integers(256 * 24, 13));
    let Some(mut plan) = runner.product(Product::new(64, 24, 256)) else { return };
    let expected: Vec<f64> =
        (0..64 * 24).map(|at| (0..256).map(|k| a.get(at / 24 * 256 + k) * b.get(k * 24 + at % 24)).sum()).collect();
    for offset in [256, 1] {
        let wide = |rows, columns| Placement::new(&[rows, columns]).strides(&[1792, 1]).misaligned(offset);
        let mut c = Guarded::output(&runner.device, runner.dtype, &wide(64, 24)).unwrap();
        plan.run(runner.guarded(&a, &wide(64, 256)).view(), runner.guarded(&b, &wide(256, 24)).view(), c.view_mut())
            .unwrap();
        assert_eq!(c.read().unwrap().to_f64(), expected);
    }
}

fn rows_of_the_output_may_start_and_end_anywhere(runner: &Runner) {
    const M: usize = 27;
    const K: usize = 8;
    for (dtype, n) in [DType::F32, DType::F16].into_iter().flat_map(|dtype| [33, 64, 79, 136, 263].map(|n| (dtype, n)))
    {
        let integers = |len, period: usize| Values::from_fn(dtype, len, |at| (at * at % period % 7) as f64).unwrap();
        let (a, b, old) = (integers(M * K, 31), integers(n * K, 37), integers(M * n, 41));
        let product = Product::new(M, n, K).transpose_b(true).dtype(dtype);
        let Some(mut plan) = runner.planned(|options| product.plan_with(&runner.device, options)) else { continue };
        let sum = |at: usize| (0..K).map(|k| a.get(at / n * K + k) * b.get(at % n * K + k)).sum::<f64>();
        let expected: Vec<f64> = (0..M * n).map(|at| sum(at) - old.get(at)).collect();
        let (a, b) = (a.upload(&runner.device).unwrap(), b.upload(&runner.device).unwrap());
        // An odd step starts a row at each place in a sector, and the guards in the gaps show a store past its ends.
        for (step, offset) in [(n | 1, 0), (n.next_multiple_of(16) + 4, 0), (n.next_multiple_of(16), 3)] {
            let mut c = runner.guarded(&old, &Placement::new(&[M, n]).strides(&[step, 1]).misaligned(offset));
            plan.run_with(ProductOperands::new(a.view(), b.view(), c.view_mut()).beta(-1.0)).unwrap();
            assert_eq!(c.read().unwrap().to_f64(), expected, "{dtype}, {n} columns, step {step}, offset {offset}");
        }
    }
}

fn rows_of_the_operands_may_start_and_end_on_any_word(runner: &Runner) {
    // What each size has over a multiple of 16, and what the step between rows has. Their gaps hold guards.
    let excesses = [(1, 1), (2, 2), (4, 4), (8, 8), (1, 2), (2, 4), (3, 4), (4, 16)];
    let kinds = [DType::F32, DType::F16].into_iter().flat_map(|dtype| [(dtype, false), (dtype, true)]);
    for ((dtype, k_is_outer), (excess, step)) in kinds.flat_map(|kind| excesses.map(|excess| (kind, excess))) {
        let [m, n, k] = [48, 96, 208].map(|size| size + excess);
        let product = Product::new(m, n, k).transpose_a(k_is_outer).transpose_b(!k_is_outer).dtype(dtype);
        let Some(mut plan) = runner.planned(|options| product.plan_with(&runner.device, options)) else { continue };
        let placed = |shape: [usize; 2]| Placement::new(&shape).strides(&[shape[1] - excess + step, 1]);
        let value = |row: usize, k: usize, period: usize| ((row * 7 + k * k) % period % 5) as f64 - 2.0;
        let operand = |rows: usize, period| {
            let at = |at: usize| if k_is_outer { (at % rows, at / rows) } else { (at / k, at % k) };
            let values = Values::from_fn(dtype, rows * k, |index| value(at(index).0, at(index).1, period)).unwrap();
            runner.guarded(&values, &placed(if k_is_outer { [k, rows] } else { [rows, k] }))
        };
        let mut c = Guarded::output(&runner.device, dtype, &placed([m, n])).unwrap();
        plan.run(operand(m, 31).view(), operand(n, 37).view(), c.view_mut()).unwrap();
        let sum = |at: usize| (0..k).map(|k| value(at / n, k, 31) * value(at % n, k, 37)).sum::<f64>();
        let is_right = c.read().unwrap().to_f64().into_iter().eq((0..m * n).map(sum));
        assert!(is_right, "{dtype}, K outermost: {k_is_outer}, excess {excess}, step {step}");
    }
}

fn either_side_can_be_broadcast(runner: &Runner) {
    let (one, many, product) =
        (runner.filled(1.0, &[32, 32]), runner.filled(1.0, &[32; 3]), Product::new(32, 32, 32).batch(32));
    let repeated = one.view().strided(0, &[32; 3], &[0, 32, 1]).unwrap();
    let ways = [
        (product.broadcast_a(true), one.view(), many.view()),
        (product.broadcast_b(true), many.view(), one.view()),
        (product, repeated, many.view()),
        (product, many.view(), repeated),
    ];
    for (product, a, b) in ways {
        let (Some(mut plan), mut c) = (runner.product(product), runner.filled(7.0, &[32; 3])) else { continue };
        plan.run(a, b, c.view_mut()).unwrap();
        assert!(all_are(&c, 32.0));
    }
}

fn empty_shapes_give_zeros_or_the_bias(runner: &Runner) {
    let (nothing, mut sevens) = (runner.filled(0.0, &[0]), runner.filled(7.0, &[16, 16]));
    if let Some(mut plan) = runner.product(Product::new(16, 16, 0)) {
        plan.run(nothing.view(), nothing.view(), sevens.view_mut()).unwrap();
        assert!(all_are(&sevens, 0.0));
    }
    let packed = Dense::channels([1, 1, 0, 16])
        .dtype(runner.dtype)
        .pack(&runner.device, Weights::new(nothing.view()).bias(runner.filled(2.0, &[16]).view()))
        .unwrap();
    if let Some(mut plan) = runner.planned(|options| packed.plan_with(16, options)) {
        plan.run(nothing.view(), sevens.view_mut()).unwrap();
        assert!(all_are(&sevens, 2.0));
    }
    if let Some(mut plan) = runner.product(Product::new(0, 3, 4)) {
        let mut none = runner.filled(7.0, &[0, 3]);
        plan.run(nothing.view(), runner.filled(1.0, &[4, 3]).view(), none.view_mut()).unwrap();
        assert!(none.read().unwrap().is_empty());
    }
}

fn the_old_output_does_not_leak_in(runner: &Runner) {
    let Some(mut plan) = runner.product(Product::new(33, 65, 17)) else { return };
    let (a, b, mut c) =
        (runner.filled(1.0, &[33, 17]), runner.filled(1.0, &[17, 65]), runner.filled(f64::NAN, &[33, 65]));
    plan.run_with(ProductOperands::new(a.view(), b.view(), c.view_mut()).beta(0.0)).unwrap();
    assert!(all_are(&c, 17.0));
    plan.run_with(ProductOperands::new(a.view(), b.view(), c.view_mut()).alpha(2.0).beta(-1.0)).unwrap();
    assert!(all_are(&c, 17.0));
}

fn narrow_types_are_summed_in_f32(runner: &Runner) {
    let sums = Sums::new(DType::F16, [1, 1, 4096], |_, _| 256.0, |_, k| if k < 2048 { 1.0 } else { -1.0 });
    assert!(runner.run(&sums).is_none_or(|found| found.get(0) == 0.0));
}

fn the_two_gelus_differ(runner: &Runner) {
    for (activation, expected) in [(Activation::Gelu, -0.004_049_69), (Activation::GeluTanh, -0.003_637_39)] {
        let sums = Sums::new(runner.dtype, [1, 4, 4], |_, _| -0.75, |_, _| 1.0).precision(runner.precision);
        let tolerance = if runner.dtype == DType::F32 { 2e-8 } else { 4e-6 };
        let found = runner.run(&Sums { layer: sums.layer.activation(activation), ..sums });
        assert!(found.is_none_or(|found| (found.get(3) - expected).abs() < tolerance));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn indices_do_not_wrap_past_two_to_the_32() {
    const ROWS: usize = 8_388_609;
    const K: usize = 512;
    let gpu = Gpu::new(0).unwrap();
    let (mut x, marker) = (gpu.zeros::<f16>(ROWS * K).unwrap(), gpu.upload(&[f16::from_f32(3.0)]).unwrap());
    purlin_core::internal::copy(&gpu, View::from(&marker), ViewMut::from(&mut x).slice(ROWS * K - 1, 1).unwrap())
        .unwrap();
    let packed =
        Dense::new(8, K).dtype(DType::F16).pack(&gpu, Weights::new(&gpu.upload(&[2.0f32; 8 * K]).unwrap())).unwrap();
    for runner in Runner::gpus() {
        let Some(mut plan) = runner.planned(|options| packed.plan_with(ROWS, options)) else { continue };
        let (mut y, mut ends) = (gpu.zeros::<f16>(ROWS * 8).unwrap(), gpu.zeros::<f16>(16).unwrap());
        plan.run(&x, &mut y).unwrap();
        purlin_core::internal::copy(&gpu, View::from(&y).slice(ROWS * 8 - 16, 16).unwrap(), ViewMut::from(&mut ends))
            .unwrap();
        assert_eq!(ends.to_vec().unwrap(), [[f16::ZERO; 8], [f16::from_f32(6.0); 8]].concat(), "{}", runner.variant);
    }
}
