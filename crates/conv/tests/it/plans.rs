//! What the planner chooses, and what the kernels cost.

use std::fmt::Write;

use purlin_conv::internal::{Layer, Pass, Problem, reorder_from_nchw, schedule};
use purlin_conv::{Conv2d, DType, Layout, Padding, PlanOptions};
use purlin_core::internal::{cards, with_rank};

use crate::case::{in_both_layouts, layer};

fn same(weight_shape: [usize; 4]) -> Conv2d {
    Conv2d::new(weight_shape).padding(Padding::Same)
}

#[test]
fn schedules() {
    let first = same([32, 3, 3, 3]);
    let problems = [
        ("first layer", first, [1, 3, 416, 416]),
        ("first layer, batch 16", first, [16, 3, 416, 416]),
        ("first layer, stride 2", first.stride([2, 2]), [1, 3, 224, 224]),
        ("first layer, f16 NHWC", first.dtype(DType::F16).layout(Layout::Nhwc), [1, 416, 416, 3]),
        ("digits", same([16, 1, 3, 3]), [64, 1, 28, 28]),
        ("7x7 stem", same([64, 3, 7, 7]).stride([2, 2]), [32, 3, 224, 224]),
        ("deep", same([256, 256, 3, 3]), [32, 256, 14, 14]),
        ("deep, batch 1", same([512, 512, 3, 3]), [1, 512, 7, 7]),
        ("1x1", same([64, 256, 1, 1]), [32, 256, 56, 56]),
        ("1x1, f16 NHWC", same([64, 256, 1, 1]).dtype(DType::F16).layout(Layout::Nhwc), [32, 56, 56, 256]),
        ("1x1, f16", same([256, 64, 1, 1]).dtype(DType::F16), [32, 64, 56, 56]),
        (
            "1x1, stride 2",
            same([512, 256, 1, 1]).stride([2, 2]).dtype(DType::F16).layout(Layout::Nhwc),
            [32, 56, 56, 256],
        ),
        ("1x1, few channels", same([144, 24, 1, 1]).dtype(DType::F16).layout(Layout::Nhwc), [32, 56, 56, 24]),
        ("grouped", same([128, 4, 3, 3]).groups(32), [32, 128, 56, 56]),
        ("depthwise, NHWC", same([96, 1, 7, 7]).groups(96).layout(Layout::Nhwc), [32, 56, 56, 96]),
        ("depthwise", same([144, 1, 3, 3]).groups(144), [32, 144, 56, 56]),
        ("depthwise, stride 2", same([144, 1, 3, 3]).groups(144).stride([2, 2]), [32, 144, 56, 56]),
        ("more groups than a grid has rows", same([70_000, 1, 3, 3]).groups(70_000), [1, 70_000, 8, 8]),
        ("more tiles than a grid has blocks", first, [1 << 20, 3, 1024, 1024]),
    ];
    let mut text = String::new();
    for (name, layer, shape) in problems {
        writeln!(text, "{name}").unwrap();
        for card in cards() {
            let schedule = schedule(&Problem::new(&layer, shape).unwrap(), &card, &PlanOptions::new()).unwrap();
            writeln!(text, "  {:17} {schedule:#}", card.name).unwrap();
        }
    }
    insta::assert_snapshot!(text);
}

/// Layers that the matrix product suits badly.
#[test]
fn schedules_with_a_depth_or_transposed() {
    let layer = |weight_shape: &[usize], stride, groups, transposed| {
        let mut layer = Layer::new(weight_shape).unwrap().with_stride(&[stride]).unwrap();
        (layer.groups, layer.transposed, layer.padding) = (groups, transposed, Padding::Same);
        layer
    };
    let problems: [(_, _, &[usize]); 7] = [
        ("depthwise upsampling", layer(&[96, 1, 3, 3], 2, 96, true), &[32, 96, 56, 56]),
        ("depthwise upsampling, 1-D", layer(&[192, 1, 12], 2, 192, true), &[4, 192, 16384]),
        ("grouped upsampling", layer(&[256, 8, 3, 3], 2, 32, true), &[32, 256, 28, 28]),
        ("upsampling to colours", layer(&[64, 3, 4, 4], 2, 1, true), &[16, 64, 128, 128]),
        ("depthwise, 3-D", layer(&[96, 1, 3, 3, 3], 1, 96, false), &[8, 96, 16, 28, 28]),
        ("first layer, 3-D", layer(&[32, 1, 3, 3, 3], 1, 1, false), &[2, 1, 128, 128, 128]),
        ("video stem", layer(&[64, 3, 3, 7, 7], 2, 1, false), &[8, 3, 16, 112, 112]),
    ];
    let mut text = String::new();
    for (name, layer, shape) in problems {
        let schedule = schedule(&Problem::new(&layer, shape).unwrap(), &cards()[0], &PlanOptions::new()).unwrap();
        writeln!(text, "{name:26} {schedule:#}").unwrap();
    }
    insta::assert_snapshot!(text);
}

#[test]
fn ranks_begin_with_the_choice_and_grow_dearer() {
    let problems = [
        (same([32, 3, 3, 3]), [1, 3, 416, 416]),
        (same([256, 256, 3, 3]), [32, 256, 14, 14]),
        (same([64, 256, 1, 1]).dtype(DType::F16), [32, 256, 56, 56]),
        (same([144, 1, 3, 3]).groups(144), [32, 144, 56, 56]),
    ];
    for card in cards() {
        for problem in problems.map(|(layer, shape)| Problem::new(&layer, shape).unwrap()) {
            let ranked = [0, 1, 2].map(|rank| schedule(&problem, &card, &with_rank(rank)).unwrap());
            assert_eq!(ranked[0].to_string(), schedule(&problem, &card, &PlanOptions::new()).unwrap().to_string());
            assert!(ranked.is_sorted_by_key(|schedule| schedule.cost_us()), "{problem:?}");
            assert!(ranked[0].cost_us() < ranked[2].cost_us(), "{problem:?}");
        }
    }
}

#[test]
fn deep_layers_get_tuned_kernels_and_little_scratch_in_every_pass() {
    let layers: [(&[usize], usize, &[usize]); 7] = [
        (&[64, 64, 3, 3], 1, &[32, 64, 56, 56]),
        (&[512, 512, 3, 3], 1, &[2, 512, 7, 7]),
        (&[128, 64, 3, 3], 2, &[8, 64, 57, 57]),
        (&[512, 256, 1, 1], 2, &[32, 256, 56, 56]),
        (&[64, 256, 1, 1], 1, &[32, 256, 56, 56]),
        (&[72, 40, 3, 3, 3], 2, &[2, 40, 32, 32, 32]),
        (&[512, 256, 16], 8, &[1, 256, 6000]),
    ];
    for ((weight_shape, stride, shape), dtype) in
        layers.into_iter().flat_map(|all| [(all, DType::F32), (all, DType::BF16)])
    {
        for mut layer in in_both_layouts(layer(weight_shape, stride, 1)) {
            layer.dtype = dtype;
            for pass in [Pass::Forward, Pass::InputGradient, Pass::WeightGradient] {
                let problem = Problem::of(pass, &layer, &reorder_from_nchw(layer.layout, shape.to_vec())).unwrap();
                let images: usize = problem.layer_shapes().iter().map(|shape| shape.iter().product::<usize>()).sum();
                let operands = images * dtype.size_bytes() + weight_shape.iter().product::<usize>() * size_of::<f32>();
                for card in cards() {
                    let chosen = schedule(&problem, &card, &PlanOptions::new()).unwrap();
                    assert!(!chosen.variant().starts_with("general"), "{problem} on {}", card.name);
                    assert!(2 * chosen.scratch_bytes() <= 3 * operands, "{problem}: {chosen:#}");
                }
            }
        }
    }
}

#[test]
fn kernel_resources() {
    insta::assert_snapshot!(purlin_harness::kernel_rows(include_str!("../../kernels/built/manifest.txt")));
}
