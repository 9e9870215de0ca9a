//! What the planner chooses, and what the kernels cost.

use std::collections::HashSet;
use std::fmt::Write;

use purlin_core::Error;
use purlin_core::internal::{cards, with_rank};
use purlin_dense::internal::{
    layer_schedule, layer_schedules, product_schedule, product_schedules, uses_only_fma, variant_names,
};
use purlin_dense::{DType, Dense, PlanOptions, Precision, Product};

#[test]
fn schedules() {
    let (square, options) = (Dense::new(4096, 4096), PlanOptions::new());
    let layers = [
        ("small channel layer", Dense::channels([20, 20, 32, 32]), 200),
        ("large channel layer", Dense::channels([52, 52, 48, 48]), 200),
        ("large", square, 4096),
        ("large, strict", square.precision(Precision::Strict), 4096),
        ("large, tf32", square.precision(Precision::Tf32), 4096),
        ("large, bf16", square.dtype(DType::BF16), 4096),
        ("one row", square, 1),
        ("16 rows, f16", square.dtype(DType::F16), 16),
        ("odd sizes", Dense::new(1003, 1005), 1001),
    ];
    let products = [
        ("gradient of the weights", Product::new(256, 256, 100_000).transpose_a(true)),
        ("attention scores", Product::new(512, 512, 64).batch(96).transpose_b(true).dtype(DType::BF16)),
        ("values of one token", Product::new(1, 128, 2048).batch(256).dtype(DType::F16)),
        ("many tiny products", Product::new(4, 4, 4).batch(1 << 20)),
    ];
    let mut text = String::new();
    for card in cards() {
        let layers = layers.map(|(name, layer, rows)| (name, layer_schedule(&layer, rows, &card, &options)));
        writeln!(text, "{}", card.name).unwrap();
        for (name, schedule) in layers
            .into_iter()
            .chain(products.map(|(name, product)| (name, product_schedule(&product, &card, &options))))
        {
            writeln!(text, "  {name:24} {:#}", schedule.unwrap()).unwrap();
        }
    }
    insta::assert_snapshot!(text);
}

#[test]
fn ranks_begin_with_the_choice_and_grow_dearer() {
    let products = [Product::new(1, 4096, 4096), Product::new(197, 197, 64).batch(384), Product::new(768, 3072, 4096)];
    for card in cards() {
        for product in products.into_iter().flat_map(|product| [product, product.dtype(DType::BF16)]) {
            let ranked = [0, 1, 2, 3].map(|rank| product_schedule(&product, &card, &with_rank(rank)).unwrap());
            let chosen = product_schedule(&product, &card, &PlanOptions::new()).unwrap();
            assert_eq!(ranked[0].to_string(), chosen.to_string());
            assert!(ranked.is_sorted_by_key(|schedule| schedule.cost_us()), "{product:?}");
            assert!(ranked[0].cost_us() < ranked[3].cost_us(), "{product:?}");
        }
    }
}

#[test]
fn a_geforce_card_gets_its_own_floors_and_its_fma_units() {
    let [.., card] = cards();
    let sizes = [1, 48, 1000, 8192];
    for (index, precision) in
        (0..64).flat_map(|index| [Precision::F32, Precision::Tf32].map(|precision| (index, precision)))
    {
        let [m, n, k] = [1, 4, 16].map(|place| sizes[index / place % 4]);
        let (flops, bytes) = (2.0 * (m * n * k) as f64, 4.0 * (m * k + n * k + m * n) as f64);
        for schedule in layer_schedules(&Dense::new(n, k).precision(precision), m, &card).unwrap() {
            // Of its 82.6 TFLOP/s on the FMA units, split f16 reaches two thirds, and split tf32 one third.
            let share = match schedule.variant().split('-').next() {
                _ if uses_only_fma(schedule.variant()) || precision == Precision::Tf32 => 1.0,
                Some("mma" | "small") => 2.0 / 3.0,
                _ => 1.0 / 3.0,
            };
            let floor_us = (flops / (share * 82.6e6)).max(bytes / 1.009e6);
            assert!(schedule.cost_us() >= floor_us, "{m}x{n}x{k}: {schedule} under {floor_us} us");
        }
    }
    for [m, n, k] in [[4096; 3], [8192, 3072, 768], [2048, 1024, 4096]] {
        let chosen = layer_schedule(&Dense::new(n, k), m, &card, &PlanOptions::new()).unwrap();
        assert!(chosen.variant().starts_with("fma-"), "{m}x{n}x{k}: {chosen}");
    }
}

#[test]
fn no_schedule_is_ranked_twice() {
    let [_, a100, _] = cards();
    for product in [Product::new(128, 64, 8768).transpose_a(true), Product::new(1, 72, 4108)] {
        let schedules = product_schedules(&product, &a100).unwrap();
        let all: Vec<_> = schedules.iter().map(ToString::to_string).collect();
        assert!(all.len() > 20);
        assert_eq!(all.iter().collect::<HashSet<_>>().len(), all.len(), "{product:?}");
    }
}

#[test]
fn a_lone_row_is_planned_alike_whether_or_not_it_is_transposed() {
    let [h100, ..] = cards();
    let plan = |product: Product| product_schedule(&product.dtype(DType::F16), &h100, &PlanOptions::new()).unwrap();
    let (row, column) = (Product::new(1, 64, 352).batch(279).transpose_b(true), Product::new(4096, 1, 1024));
    for (plain, transposed) in [(row, row.transpose_a(true)), (column, column.transpose_b(true))] {
        assert_eq!(plan(plain).cost_us(), plan(transposed).cost_us());
    }
}

#[test]
fn long_odd_rows_of_a_short_product_are_not_written_as_columns() {
    let [h100, ..] = cards();
    for (dtype, [m, n, k]) in
        [(DType::BF16, [400, 5001, 33]), (DType::F16, [3000, 3001, 48]), (DType::F32, [2000, 3001, 64])]
    {
        let schedule = product_schedule(&Product::new(m, n, k).dtype(dtype), &h100, &PlanOptions::new()).unwrap();
        assert!(!schedule.to_string().contains("swapped"), "{schedule}");
    }
}

#[test]
fn every_variant_is_planned_or_refused_whichever_sizes_are_zero() {
    let sizes = [0, 1, 72];
    for (card, dtype) in cards().iter().zip([DType::BF16, DType::F32, DType::F16]) {
        for index in 0..sizes.len().pow(4) {
            let [batch, m, n, k] = [0, 1, 2, 3].map(|axis| sizes[index / sizes.len().pow(axis) % sizes.len()]);
            let product = Product::new(m, n, k).batch(batch).transpose_b(index % 2 == 0);
            for product in [product, product.dtype(dtype)] {
                product_schedule(&product, card, &PlanOptions::new()).unwrap();
                for variant in variant_names() {
                    let planned = product_schedule(&product, card, &PlanOptions::new().variant(variant));
                    assert!(matches!(planned, Ok(_) | Err(Error::UnsuitableVariant { .. })), "{variant}: {product:?}");
                }
            }
        }
    }
}

#[test]
fn kernel_resources() {
    let manifests = [
        include_str!("../../../gemm-cuda/kernels/built/manifest.txt"),
        include_str!("../../../layout/kernels/built/manifest.txt"),
    ];
    insta::assert_snapshot!(purlin_harness::kernel_rows(&manifests.concat()));
}

#[test]
fn a_card_that_gives_no_memory_clock_still_gets_its_tensor_cores() {
    let mut card = cards()[1].clone();
    (card.memory_clock_mhz, card.memory_bus_bits) = (0, 0);
    let layer = Dense::new(4096, 4096).dtype(DType::F16);
    let schedules = layer_schedules(&layer, 4096, &card).unwrap();
    assert!(schedules.len() > 1 && schedules.iter().all(|schedule| schedule.cost_us().is_finite()));
    let chosen = layer_schedule(&layer, 4096, &card, &PlanOptions::new()).unwrap().to_string();
    assert!(chosen.starts_with("mma-"), "{chosen}");
}
