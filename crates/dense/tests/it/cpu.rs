//! What only the CPU path has: tiles, tasks, threads and vectorised activations, at every level.

use purlin_dense::internal::{Reference, ResidualOrder, host_bytes};
use purlin_dense::{
    Activation, Cpu, DType, Dense, Device, Isa, Operands, Product, ProductOperands, Weights, WeightsLayout,
};
use purlin_harness::{Expected, Guarded, Placement, Values, compare_at, compare_bits, sample_indices};

use crate::runner::{Runner, Sums};

const TYPES: [[DType; 2]; 4] = [[DType::F32; 2], [DType::F16; 2], [DType::BF16; 2], [DType::F16, DType::F32]];
/// Around the rows, the vectors and the terms of a tile, and past those of a task.
const SIZES: [[usize; 3]; 8] =
    [[1, 1, 1], [7, 49, 385], [15, 23, 17], [8, 96, 1024], [2, 811, 800], [263, 17, 40], [35, 390, 100], [300, 80, 0]];

fn random(dtype: DType, shape: &[usize], seed: u64) -> Values {
    Values::random(dtype, shape.iter().product(), -1.0..1.0, seed).unwrap()
}

/// Checks one thread against the reference, and three against the bits of one.
fn check(reference: &Reference, shape: &[usize], run: impl Fn(&Cpu) -> Values) {
    for isa in Isa::available() {
        let [alone, shared] =
            [1, 3].map(|threads| run(&Cpu::new().with_isa(isa).unwrap().with_threads(threads).unwrap()));
        let expected = |index| {
            let exact = reference.at(index);
            Expected::within(exact.value, exact.tolerance).rounded_to(alone.dtype())
        };
        let outcome = compare_at(&alone, shape, &sample_indices(shape, 3000, 0), expected);
        outcome
            .and(compare_bits(&shared, shape, &alone))
            .unwrap_or_else(|error| panic!("{shape:?} with {isa}: {error}"));
    }
}

/// Without gaps, with gaps between rows, with gaps between all elements, or by columns.
fn placement(kind: usize, shape: [usize; 3]) -> Placement {
    let plain = Placement::new(&shape).misaligned(kind % 3);
    match kind % 4 {
        0 => plain,
        1 => plain.padded(&[0, 3, 0]),
        2 => plain.padded(&[0, 0, 1]),
        _ => plain.strides(&[shape[1] * shape[2], 1, shape[1]]),
    }
}

#[test]
fn layers_are_right_on_any_number_of_threads() {
    let activations =
        [Activation::Identity, Activation::Relu, Activation::Gelu, Activation::LeakyRelu(0.2), Activation::Silu];
    for (case, [m, n, k]) in SIZES.into_iter().flat_map(|sizes| [sizes; 5]).enumerate() {
        let [input, output] = TYPES[case / 2 % 4];
        let layer = Dense::new(n, k).dtype(input).output_dtype(output).activation(activations[case % 5]);
        let (w, bias) = (random(input, &[n, k], 1), random(DType::F32, &[n], 2));
        let weights = Weights::new(w.view()).bias(bias.view());
        let x = Guarded::input(&Cpu::new(), &random(input, &[m, k], 3), &placement(case, [1, m, k])).unwrap();
        let r = Guarded::input(&Cpu::new(), &random(output, &[m, n], 4), &placement(case / 2, [1, m, n])).unwrap();
        let order = [None, Some(ResidualOrder::BeforeActivation), Some(ResidualOrder::AfterActivation)][case % 3];
        let reference = Reference::layer(&layer, weights, m, x.view(), order.map(|order| (r.view(), order))).unwrap();
        check(&reference, &[m, n], |cpu| {
            let mut y = Guarded::output(cpu, output, &placement(case / 3, [1, m, n])).unwrap();
            let operands = Operands::new(x.view(), y.view_mut());
            let operands = match order {
                Some(ResidualOrder::BeforeActivation) => operands.residual(r.view()),
                Some(ResidualOrder::AfterActivation) => operands.residual_after_activation(r.view()),
                None => operands,
            };
            layer.pack(cpu, weights).unwrap().plan(m).unwrap().run_with(operands).unwrap();
            y.read().unwrap()
        });
    }
}

#[test]
fn layers_pack_either_order_of_any_type() {
    let sizes = [[1, 101, 300], [3, 98, 129], [37, 50, 17], [70, 33, 400], [300, 2, 140], [200, 3, 5]];
    for (case, [m, n, k]) in sizes.into_iter().flat_map(|sizes| [sizes; 12]).enumerate() {
        let ([input, output], gated) = (TYPES[case % 3], case % 2 == 1);
        let (layout, stored) = ([WeightsLayout::Nk, WeightsLayout::Kn][case / 2 % 2], TYPES[(case + case / 4) % 3][0]);
        let layer = Dense::new(n, k).dtype(input).weights_layout(layout).gated(gated).activation(Activation::Relu);
        let sums = n << usize::from(gated);
        let (w, bias, x) = (random(stored, &[sums, k], 1), random(stored, &[sums], 2), random(input, &[m, k], 3));
        let weights = Weights::new(w.view()).bias(bias.view());
        check(&Reference::layer(&layer, weights, m, x.view(), None).unwrap(), &[m, n], |cpu| {
            let mut y = Guarded::output(cpu, output, &Placement::new(&[m, n])).unwrap();
            layer.pack(cpu, weights).unwrap().plan(m).unwrap().run(x.view(), y.view_mut()).unwrap();
            y.read().unwrap()
        });
    }
}

#[test]
fn packed_weights_keep_their_16_bits() {
    for dtype in [DType::F16, DType::BF16] {
        let bytes = host_bytes(&Dense::new(4800, 4096).dtype(dtype), &Cpu::new().with_threads(1).unwrap().to_any(), 1);
        assert!(bytes.unwrap() <= 4800 * 4096 * 2 + (256 << 10));
    }
}

#[test]
fn products_are_right_on_any_number_of_threads() {
    for (case, [m, n, k]) in SIZES.into_iter().flat_map(|sizes| [sizes; 3]).enumerate() {
        check_product([1 + case % 2, m, n, k], case, [case / 5, case / 3 + case]);
    }
}

#[test]
fn skinny_products_are_right_with_any_strides() {
    // Few rows, few columns, long sums, and batches whose tasks take one or several matrices.
    let sizes = [
        [1, 1, 577, 300],
        [2, 6, 289, 333],
        [1, 64, 101, 530],
        [1, 2113, 1, 70],
        [2, 193, 5, 420],
        [1, 2, 3, 6200],
        [1, 700, 3, 3],
        [3, 2040, 1, 1],
        [1100, 1, 1, 130],
        [4500, 3, 4, 5],
        [97, 2, 17, 100],
        [90, 100, 2, 17],
    ];
    for (nth, sizes) in sizes.into_iter().enumerate() {
        (0..16).for_each(|case| check_product(sizes, nth + case + case / 4, [case % 4, case / 4]));
    }
}

/// `case` picks the types, `beta` and C's placement, and `kinds` those of A and B.
fn check_product([batch, m, n, k]: [usize; 4], case: usize, kinds: [usize; 2]) {
    let ([input, output], beta) = (TYPES[case % 4], [0.0, -0.5][case / 2 % 2]);
    let product = Product::new(m, n, k).batch(batch).dtype(input).output_dtype(output);
    let operand = |dtype, shape: [usize; 3], kind: usize| {
        Guarded::input(&Cpu::new(), &random(dtype, &shape, kind as u64), &placement(kind, shape)).unwrap()
    };
    let (a, b) = (operand(input, [batch, m, k], kinds[0]), operand(input, [batch, k, n], kinds[1]));
    let old = || operand(output, [batch, m, n], case / 3);
    let reference = Reference::product(&product, a.view(), b.view(), 1.5, None, Some((beta, old().view()))).unwrap();
    check(&reference, &[batch, m, n], |cpu| {
        let mut c = old();
        let operands = ProductOperands::new(a.view(), b.view(), c.view_mut()).alpha(1.5).beta(beta);
        product.plan(cpu).unwrap().run_with(operands).unwrap();
        c.read().unwrap()
    });
}

#[test]
fn activations_are_accurate_far_into_their_tails() {
    let specials = [f32::INFINITY, f32::NEG_INFINITY, f32::NAN, f32::MAX, f32::MIN, 1e-30, -1e-30, 100.0, -100.0];
    let x: Vec<f32> = (-9000..9000).map(|step| step as f32 / 997.0).chain(specials).collect();
    for activation in
        ["relu", "relu6", "leaky-relu:0.1", "silu", "gelu", "gelu-tanh"].map(|name| name.parse::<Activation>().unwrap())
    {
        for cpu in Isa::available().map(|isa| Cpu::new().with_isa(isa).unwrap()) {
            let packed = Dense::new(1, 1).activation(activation).pack(&cpu, Weights::new(&[1.0f32])).unwrap();
            let mut y = vec![0.0f32; x.len()];
            packed.plan(x.len()).unwrap().run(&x, &mut y).unwrap();
            for (x, found) in x.iter().zip(y).map(|(&x, found)| (f64::from(x), f64::from(found))) {
                let exact = activation.apply(x);
                // In the tails, the rounding of the exponential's argument grows with that argument.
                let limit = (3e-7 * x.abs()).min(2e-5 * exact.abs() + 1e-36);
                let is_right = found == exact || (found - exact).abs() <= limit || found.is_nan() && exact.is_nan();
                assert!(is_right, "{activation} of {x} is {exact}, not {found}, with {}", cpu.isa());
            }
        }
    }
}

#[test]
fn scratch_is_small_for_any_size() {
    let cpu = Cpu::new().with_threads(3).unwrap();
    for [m, n, k] in
        [[1 << 20; 3], [1, 1 << 30, 1 << 20], [1 << 30, 1, 1 << 20], [64, 1 << 30, 1 << 20], [1 << 30, 3, 1]]
    {
        assert!(Product::new(m, n, k).plan(&cpu).unwrap().scratch_bytes() <= 3 * (2 << 20));
    }
}

#[test]
fn f64_weights_are_rounded_once_by_the_kernel_and_the_reference() {
    let just_past_a_tie = Values::from_slice(&[1.0 + 2f64.powi(-11) + 2f64.powi(-30), -1.0]);
    let sums = Sums { w: just_past_a_tie, ..Sums::new(DType::F16, [1, 1, 2], |_, _| 1.0, |_, _| 0.0) };
    assert_eq!(sums.reference().at(0).value, 2f64.powi(-10));
    for runner in Runner::cpus() {
        assert_eq!(runner.run(&sums).unwrap().to_f64(), [2f64.powi(-10)]);
    }
}
