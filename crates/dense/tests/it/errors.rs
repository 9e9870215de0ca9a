//! What bad arguments are told.

use purlin_core::internal::cards;
use purlin_dense::internal::{layer_schedule, product_schedule};
use purlin_dense::{
    Cpu, DType, Dense, Error, Operands, PlanOptions, Precision, Product, View, Weights, WeightsLayout, f16,
};

fn lines(errors: impl IntoIterator<Item = Error>) -> String {
    errors.into_iter().map(|error| format!("{error}\n")).collect()
}

#[test]
fn descriptions() {
    let (cpu, none) = (Cpu::new(), [0f32; 0]);
    let layers = [
        Dense::new(2, 3).dtype(DType::F64),
        Dense::new(2, 3).output_dtype(DType::F16),
        Dense::new(usize::MAX, 2),
        Dense::new(1, (1 << 30) + 1),
        Dense::channels([1; 4]).weights_layout(WeightsLayout::Kn),
    ];
    let products = [Product::new(1 << 31, 1, 1), Product::new(1 << 30, 1 << 30, 1).batch(1 << 30)];
    let layers = layers.map(|layer| layer.pack(&cpu, Weights::new(&none)).unwrap_err());
    insta::assert_snapshot!(lines(layers.into_iter().chain(products.map(|product| product.plan(&cpu).unwrap_err()))));
}

#[test]
fn operands() {
    let (cpu, layer, six) = (Cpu::new(), Dense::new(2, 3), [0f32; 6]);
    let packed = layer.pack(&cpu, Weights::new(&six)).unwrap();
    let (mut plan, mut product, mut four) =
        (packed.plan(2).unwrap(), Product::new(2, 2, 3).plan(&cpu).unwrap(), [0f32; 4]);
    let errors = [
        layer.pack(&cpu, Weights::new(&six[..5])).unwrap_err(),
        layer.pack(&cpu, Weights::new(&[0u8; 6])).unwrap_err(),
        layer.pack(&cpu, Weights::new(&six).bias(&six)).unwrap_err(),
        packed.refill(Weights::new(&six).bias(&six[..2])).unwrap_err(),
        packed.plan_with(2, &PlanOptions::new().variant("wgmma-128x64")).unwrap_err(),
        plan.run(&six[..5], &mut four).unwrap_err(),
        plan.run(&[f16::ZERO; 6], &mut four).unwrap_err(),
        plan.run(View::from(&six).shaped(&[3, 2]).unwrap(), &mut four).unwrap_err(),
        plan.run(&six, &mut four[..3]).unwrap_err(),
        plan.run_with(Operands::new(&six, &mut four).residual(&six)).unwrap_err(),
        product.run(&six, &six[..4], &mut four).unwrap_err(),
    ];
    insta::assert_snapshot!(lines(errors));
}

#[test]
fn forced_variants() {
    let ([h100, a100, _], layer) = (cards(), Dense::new(64, 64));
    let forced = |name: &str| PlanOptions::new().variant(name);
    let errors = [
        layer_schedule(&layer, 8, &a100, &forced("wgmma-128x64")),
        layer_schedule(&layer, 8, &h100, &forced("wgmma-256x128")),
        layer_schedule(&layer.precision(Precision::Strict), 8, &h100, &forced("mma-128x64")),
        product_schedule(&Product::new(800, 800, 8), &h100, &forced("dot-1x1")),
    ];
    insta::assert_snapshot!(lines(errors.map(Result::unwrap_err)));
}
