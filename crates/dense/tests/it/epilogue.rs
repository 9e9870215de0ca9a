//! The activations' stated errors, gates, and a product's bias.

use purlin_dense::{
    Activation, AnyDevice, Cpu, Dense, Device, Gpu, Isa, Operands, Precision, Product, ProductOperands, Weights,
    WeightsLayout, bf16, f16,
};

/// Each with its largest relative error, as docs/accuracy.md has it.
const STATED: [(Activation, f64); 10] = [
    (Activation::Relu, 0.0),
    (Activation::Relu6, 0.0),
    (Activation::LeakyRelu(0.1), 6e-8),
    (Activation::HardSwish, 3e-7),
    (Activation::Tanh, 6e-7),
    (Activation::Elu(1.0), 6e-7),
    (Activation::Sigmoid, 2e-6),
    (Activation::Silu, 2e-6),
    (Activation::Gelu, 5e-5),
    (Activation::GeluTanh, 6e-6),
];
/// Smaller results may be as far off as one of this size.
const SMALL: f64 = 1e-8;

/// Every f16 and bf16, a sweep of f32's bit patterns, and a dense one where the functions bend.
fn arguments() -> Vec<f32> {
    let halves = (0..=u16::MAX).flat_map(|bits| [f16::from_bits(bits).to_f32(), bf16::from_bits(bits).to_f32()]);
    let patterns = (0..=u32::MAX).step_by(16_411).map(f32::from_bits);
    halves.chain(patterns).chain((-100_000..100_000).map(|step| step as f32 * 1.6e-4)).collect()
}

fn activations_keep_their_stated_errors(device: &AnyDevice) {
    let arguments = arguments();
    let (x, one) = (device.upload(&arguments).unwrap(), device.upload(&[1.0f32]).unwrap());
    let mut y = device.zeros::<f32>(arguments.len()).unwrap();
    let mut worst_of = |activation: Activation| {
        let product = Product::new(1, arguments.len(), 1).precision(Precision::Strict).activation(activation);
        product.plan(device).unwrap().run(&one, &x, &mut y).unwrap();
        let mut worst = 0.0f64;
        for (x, found) in arguments.iter().map(|&x| f64::from(x)).zip(y.to_vec().unwrap()) {
            let (exact, found) = (activation.apply(x), f64::from(found));
            if !exact.is_finite() {
                assert!(found == exact || found.is_nan() && exact.is_nan(), "{activation}({x:e}) is {found:e}");
                continue;
            }
            let error = (found - exact).abs();
            assert!(
                error <= activation.tolerance(x, 0.0) + f64::from(f32::MIN_POSITIVE),
                "{activation}({x:e}) is {found:e}, not {exact:e}"
            );
            worst = worst.max(error / exact.abs().max(SMALL));
        }
        println!("{activation}: {worst:.1e}");
        worst
    };
    let worst = STATED.map(|(activation, _)| worst_of(activation));
    assert!(STATED.iter().zip(worst).all(|((_, stated), worst)| worst <= *stated), "{worst:?}");
}

fn a_gate_takes_the_first_half_of_the_weights(device: &AnyDevice) {
    // The sums of x = [1, 2] are 1, -2 and 3 for the gates, and 10, 20 and 30 for their partners.
    let nk = [1.0f32, 0.0, 0.0, -1.0, 1.0, 1.0, 10.0, 0.0, 0.0, 10.0, 10.0, 10.0];
    let kn: Vec<f32> = (0..12).map(|at| nk[at % 6 * 2 + at / 6]).collect();
    let [x, bias, residual] =
        [&[1.0f32, 2.0][..], &[1.0, 0.0, 0.0, 0.0, 0.0, 3.0], &[0.5; 3]].map(|values| device.upload(values).unwrap());
    for (layout, w) in [(WeightsLayout::Nk, &nk[..]), (WeightsLayout::Kn, &kn)] {
        let layer = Dense::new(3, 2).weights_layout(layout).activation(Activation::Relu).gated(true);
        let packed = layer.pack(device, Weights::new(&device.upload(w).unwrap()).bias(&bias)).unwrap();
        let (mut plan, mut y) = (packed.plan(1).unwrap(), device.zeros::<f32>(3).unwrap());
        plan.run_with(Operands::new(&x, &mut y).residual_after_activation(&residual)).unwrap();
        assert_eq!(y.to_vec().unwrap(), [20.5, 0.5, 99.5]);
        let refusal = plan.run_with(Operands::new(&x, &mut y).residual(&residual)).unwrap_err();
        assert!(refusal.to_string().contains("must be after"), "{refusal}");
    }
}

fn a_product_takes_its_bias_with_each_run(device: &AnyDevice) {
    let (a, b) = (device.upload(&[1.0f32, -1.0]).unwrap(), device.upload(&[1.0f32, 2.0, 3.0]).unwrap());
    let product = Product::new(2, 3, 1).activation(Activation::Relu);
    let mut plan = product.bias(true).plan(device).unwrap();
    for (bias, expected) in [(0.0, [3.0, 5.0, 7.0, 0.0, 0.0, 0.0]), (4.0, [7.0, 5.0, 11.0, 3.0, 0.0, 0.0])] {
        let bias = device.upload(&[bias, 0.0, bias].map(bf16::from_f32)).unwrap();
        let mut c = device.upload(&[1.0f32; 6]).unwrap();
        plan.run_with(ProductOperands::new(&a, &b, &mut c).alpha(2.0).beta(1.0).bias(&bias)).unwrap();
        assert_eq!(c.to_vec().unwrap(), expected);
        assert!(plan.run(&a, &b, &mut c).unwrap_err().to_string().contains("the bias is missing"));
        let unplanned = product.plan(device).unwrap().run_with(ProductOperands::new(&a, &b, &mut c).bias(&bias));
        assert!(unplanned.unwrap_err().to_string().contains("Product::bias"));
    }
}

macro_rules! on_every_device {
    ($($test:ident),*) => {$(
        mod $test {
            use super::*;

            #[test]
            fn cpu() {
                Isa::available().for_each(|isa| super::$test(&Cpu::new().with_isa(isa).unwrap().to_any()));
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn gpu() {
                super::$test(&Gpu::new(0).unwrap().to_any());
            }
        }
    )*};
}

on_every_device!(
    activations_keep_their_stated_errors,
    a_gate_takes_the_first_half_of_the_weights,
    a_product_takes_its_bias_with_each_run
);
