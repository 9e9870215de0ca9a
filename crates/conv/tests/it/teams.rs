//! Hopper's blocks may share the loads of their windows or of their weights. Only large layers do.

use purlin_conv::internal::{Problem, schedule, variant_names};
use purlin_conv::{Conv2d, DType, Layout, Padding, PlanOptions};
use purlin_core::internal::cards;
use purlin_harness::Values;

use crate::runner::Runner;

/// The shapes of the weights and of the input, and the stride. A block's share of pixels starts within a line.
const LAYERS: [([usize; 4], [usize; 4], usize); 5] = [
    ([384, 200, 3, 3], [9, 13, 15, 200], 1),
    ([256, 72, 3, 2], [11, 29, 37, 72], 2),
    ([128, 64, 3, 3], [9, 45, 61, 64], 1),
    ([128, 264, 3, 3], [13, 13, 15, 264], 1),
    ([64, 200, 3, 3], [9, 45, 61, 200], 1),
];

fn layers() -> impl Iterator<Item = (Conv2d, DType, [usize; 4], [usize; 4])> {
    [DType::F32, DType::F16].into_iter().flat_map(|dtype| {
        LAYERS.map(|(weights, shape, stride)| {
            let layer = Conv2d::new(weights).stride([stride; 2]).padding(Padding::Same).layout(Layout::Nhwc);
            (layer.dtype(dtype), dtype, weights, shape)
        })
    })
}

#[test]
fn these_layers_reach_each_kind_of_team() {
    let mut planned = Vec::new();
    for (layer, dtype, _, shape) in layers() {
        let problem = Problem::new(&layer, shape).unwrap();
        let forced = |variant| schedule(&problem, &cards()[0], &PlanOptions::new().variant(variant)).ok();
        planned.extend(variant_names().into_iter().filter_map(forced).map(|schedule| format!("{dtype} {schedule}")));
    }
    for kind in [
        ["f32", "multicast=1x"],
        ["f32", "x1,"],
        ["f16", "multicast=1x"],
        ["f16", "x1,"],
        ["taps=", "multicast"],
        ["wgmma-192", "multicast"],
    ] {
        assert!(planned.iter().any(|text| kind.iter().all(|part| text.contains(part))), "{kind:?}: {planned:#?}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn they_agree_with_the_reference() {
    for (layer, dtype, weights, shape) in layers() {
        let random = |shape: [usize; 4], seed| Values::random(dtype, shape.iter().product(), -1.0..1.0, seed).unwrap();
        let (input, weights) = (random(shape, 1), random(weights, 2));
        let limit = if dtype == DType::F32 { 1e-6 } else { 3e-4 };
        for runner in Runner::gpus().filter(|runner| runner.variant.starts_with("wgmma")) {
            let error = runner.announced().verify(layer, shape, &input, &weights);
            assert!(error.is_none_or(|error| error < limit), "{layer:?}: {error:?}");
        }
    }
}
