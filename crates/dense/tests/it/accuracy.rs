//! The accuracy promise of docs/accuracy.md.

use purlin_dense::{Activation, DType, Precision};

use crate::runner::{Runner, Sums, on_every_runner, signed, uniform};

on_every_runner!(
    a_small_term_survives_beside_a_large_one,
    each_output_is_within_its_bound,
    truncation_stays_within_the_bound,
    activations_take_their_limits_at_the_infinities,
    random_sums_have_f32s_error,
    only_what_is_not_finite_spreads,
    reduced_precisions_keep_their_error_and_range,
    runs_repeat_their_bits,
);

type Operand<'a> = &'a (dyn Fn(usize, usize) -> f64 + Sync);

fn a_small_term_survives_beside_a_large_one(runner: &Runner) {
    let (wide, pick) = (|_, k: usize| [1e10, 1e-10, 0.0, 0.0][k], |_, k: usize| f64::from(k == 1));
    for sums in [Sums::new(DType::F32, [1, 1, 4], wide, pick), Sums::new(DType::F32, [1, 1, 4], pick, wide)] {
        if let Some(found) = runner.run(&sums) {
            assert!((found.get(0) / 1e-10 - 1.0).abs() < 1e-6, "{}", found.get(0));
        }
    }
}

fn each_output_is_within_its_bound(runner: &Runner) {
    let plain = |row, k| signed(1, row, k);
    let spread = |row, k| signed(2, row, k) * (100.0 * signed(3, row, k)).exp2();
    let mask = |row, k| if uniform(4, row, k) < 0.02 { signed(5, row, k) } else { 0.0 };
    let pairs: [(&str, Operand, Operand); 9] = [
        ("a wide range, of which a few terms count", &spread, &mask),
        ("one huge value under a zero", &|row, k| if k == 3 { 1e30 } else { plain(row, k) }, &|row, k| {
            f64::from(k != 3) * signed(6, row, k)
        }),
        ("a scale that keeps growing", &|row, k| plain(row, k) * (k as f64 / 4.0).exp2(), &|row, k| {
            signed(6, row, k) * (k as f64 / -4.0).exp2()
        }),
        ("zeros before tiny values", &|row, k| f64::from(k > 70) * 1e-30 * plain(row, k), &|row, k| {
            1e20 * signed(6, row, k)
        }),
        ("near the largest", &|row, k| 3.4e38 * plain(row, k), &|row, k| 1e-3 * signed(6, row, k)),
        ("subnormal", &|row, k| 1e-41 * plain(row, k), &|row, k| 1e38 * signed(6, row, k)),
        ("subnormal results", &|row, k| 1e-21 * plain(row, k), &|row, k| 1e-21 * signed(6, row, k)),
        ("cancellation", &|row, k| 1e4 + plain(row, k), &|_, k| if k % 2 == 0 { 1.0 } else { -1.0 }),
        ("softmax tails", &|row, k| (-60.0 * uniform(7, row, k)).exp(), &plain),
    ];
    for (name, first, second) in pairs {
        println!("{name}");
        for shape in [[19, 40, 332], [70, 36, 8]] {
            runner.verify(&Sums::new(DType::F32, shape, first, second));
            runner.verify(&Sums::new(DType::F32, shape, second, first));
        }
    }
}

/// After one large term, the tensor cores truncate each small one, and each of its cross products.
fn truncation_stays_within_the_bound(runner: &Runner) {
    let operand =
        |first: u32, rest: u32| move |_, k: usize| f64::from(f32::from_bits(if k == 0 { first } else { rest }));
    // With their last bits, the rows and columns lose other amounts.
    let varied = |seed: usize, first: u32, rest: u32| {
        move |row: usize, k: usize| operand(first, rest + (65536.0 * uniform(seed, row, 0)) as u32)(row, k)
    };
    for k in [8, 16, 32, 48, 64, 128] {
        let (x, w) = (operand(0x3f80_1015, 0x3bdb_ac91), operand(0x3f80_1001, 0x3ca2_c94a));
        runner.verify(&Sums::new(DType::F32, [16, 64, k], x, w));
        let (x, w) = (varied(1, 0x3f80_1015, 0x3bdb_0000), varied(2, 0x3f80_1001, 0x3ca2_0000));
        runner.verify(&Sums::new(DType::F32, [256, 256, k], x, w));
    }
}

fn activations_take_their_limits_at_the_infinities(runner: &Runner) {
    use Activation::*;
    let x = |row: usize, k: usize| if k > 0 { 0.0 } else { [f64::NEG_INFINITY, f64::INFINITY][row] };
    for activation in [Relu, LeakyRelu(0.0), Silu, Gelu, GeluTanh] {
        let sums = Sums::new(runner.dtype, [2, 8, 8], x, |_, _| 1.0).precision(runner.precision);
        let Some(found) = runner.run(&Sums { layer: sums.layer.activation(activation), ..sums }) else { continue };
        assert_eq!(found.to_f64(), [[0.0; 8], [f64::INFINITY; 8]].concat(), "{activation}");
        assert_eq!(activation.apply(f64::NEG_INFINITY), 0.0);
    }
}

fn random_sums_have_f32s_error(runner: &Runner) {
    let limit = if ["cpu", "fma"].iter().any(|class| runner.variant.starts_with(class)) { 2e-6 } else { 1e-6 };
    for (draw, k) in [signed, uniform].into_iter().flat_map(|draw| [8, 640, 8192].map(|k| (draw, k))) {
        let sums = Sums::new(DType::F32, [32, 32, k], |row, k| draw(1, row, k), |row, k| draw(2, row, k));
        assert!(runner.verify(&sums).is_none_or(|error| error <= limit), "K = {k}: {:?}", runner.verify(&sums));
        assert!(runner.verify(&sums.precision(Precision::Strict)).is_none_or(|error| error <= 2e-6));
    }
}

fn only_what_is_not_finite_spreads(runner: &Runner) {
    // Infinities of either sign meet zeros, each other and ordinary values. With a period of 1, all outputs are hit.
    let specials = [f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    for (dtype, precision) in [
        (DType::F32, Precision::F32),
        (DType::F32, Precision::Tf32),
        (DType::F16, Precision::F32),
        (DType::BF16, Precision::F32),
    ] {
        for period in [1, 23] {
            let operand = |seed: usize| {
                move |row: usize, k: usize| match (row % period, k) {
                    (0, _) if k == (row * 7 + seed) % 136 => specials[row / period % 3],
                    _ if uniform(seed, row, k) < 0.1 => 0.0,
                    _ => signed(seed + 2, row, k),
                }
            };
            runner.verify(&Sums::new(dtype, [50, 72, 136], operand(1), operand(2)).precision(precision));
        }
    }
}

fn reduced_precisions_keep_their_error_and_range(runner: &Runner) {
    for (dtype, precision, limit) in
        [(DType::F32, Precision::Tf32, 5e-4), (DType::F16, Precision::F32, 3e-4), (DType::BF16, Precision::F32, 2.4e-3)]
    {
        let sums = Sums::new(dtype, [40, 40, 1024], |row, k| signed(1, row, k), |row, k| signed(2, row, k));
        assert!(runner.verify(&sums.precision(precision)).is_none_or(|error| error <= limit), "{dtype} {precision}");
    }
    // Rounding this to tf32 overflows.
    let largest = Sums::new(DType::F32, [3, 4, 4], |_, _| f32::MAX.into(), |_, _| 0.125);
    runner.verify(&largest.precision(Precision::Tf32));
    // The sums beside those that overflow may be redone too, and must stay in their places.
    let x = |row, k| if (row % 9, k) == (0, 3) { f32::MAX.into() } else { signed(1, row, k) };
    let some_rows = Sums::new(DType::F32, [70, 132, 40], x, |row, k| signed(2, row, k) / 8.0);
    runner.verify(&some_rows.precision(Precision::Tf32));
}

fn runs_repeat_their_bits(runner: &Runner) {
    let sums = Sums::new(DType::F32, [24, 48, 4096], |row, k| signed(1, row, k), |row, k| signed(2, row, k));
    assert!(runner.run(&sums) == runner.run(&sums));
}
