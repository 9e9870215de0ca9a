//! Seeded random problems.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use purlin_core::internal::cards;
use purlin_dense::internal::{Reference, product_schedule};
use purlin_dense::{Cpu, DType, PlanOptions, Precision, Product, ProductOperands};
use purlin_harness::{Expected, Values, compare};

/// A product with its batch, sizes and type.
fn products(size: impl Strategy<Value = usize> + Clone) -> impl Strategy<Value = (Product, [usize; 4], DType)> {
    let dtype = prop::sample::select(&[DType::F32, DType::F16, DType::BF16][..]);
    let precision = prop::sample::select(&[Precision::F32, Precision::Strict, Precision::Tf32][..]);
    ([size.clone(), size.clone(), size], 1..4usize, any::<[bool; 2]>(), dtype, precision).prop_map(
        |([m, n, k], batch, [a, b], dtype, precision)| {
            (
                Product::new(m, n, k).batch(batch).transpose_a(a).transpose_b(b).dtype(dtype).precision(precision),
                [batch, m, n, k],
                dtype,
            )
        },
    )
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn products_agree_with_the_reference((product, [batch, m, n, k], dtype) in products(0..70usize), alpha in -2f32..2.0, beta in -2f32..2.0) {
        let [a, b, mut c] = [m * k, n * k, m * n].map(|len| Values::random(dtype, batch * len, -1.0..1.0, len as u64).unwrap());
        let reference = Reference::product(&product, a.view(), b.view(), alpha, None, Some((beta, c.view()))).unwrap();
        product.plan(&Cpu::new()).unwrap().run_with(ProductOperands::new(a.view(), b.view(), c.view_mut()).alpha(alpha).beta(beta)).unwrap();
        let expected = |index| Expected::within(reference.at(index).value, reference.at(index).tolerance).rounded_to(dtype);
        compare(&c, &[batch, m, n], expected).unwrap();
    }

    #[test]
    fn every_problem_has_a_plan_whose_scratch_is_at_most_its_operands(
        (product, [batch, m, n, k], dtype) in products((0..18u32, 0..16usize).prop_map(|(shift, size)| (size << shift) / 4)),
    ) {
        for card in cards() {
            let schedule = product_schedule(&product, &card, &PlanOptions::new()).unwrap();
            prop_assert!(schedule.scratch_bytes() <= batch * (m * k + n * k + m * n) * dtype.size_bytes());
        }
    }
}
