//! Hopper's 16-bit kernels may load a line of pixels once for all taps of a filter's row. Only large layers do.

use purlin_conv::internal::{Problem, reorder_from_nchw, schedule};
use purlin_conv::{Conv2d, DType, Layout, Padding, PlanOptions};
use purlin_core::internal::cards;
use purlin_harness::Values;

use crate::runner::Runner;

const VARIANT: &str = "wgmma-128x32";

/// Each layer, its number of weights, and its input's shape.
fn layers() -> Vec<(Conv2d, usize, [usize; 4])> {
    use Layout::*;
    let layer = |weights: [usize; 4], layout, nchw, settings: fn(Conv2d) -> Conv2d| {
        let layer = settings(Conv2d::new(weights).dtype(DType::F16).layout(layout).padding(Padding::Same));
        (layer, weights.iter().product(), reorder_from_nchw(layout, nchw))
    };
    vec![
        layer([32, 64, 3, 3], Nhwc, [9, 64, 61, 61], |layer| layer),
        layer([40, 72, 3, 5], Nchw, [7, 72, 50, 92], |layer| {
            layer.stride([2, 1]).padding(Padding::Sides([0, 3, 2, 1]))
        }),
        layer([23, 128, 2, 3], Nhwc, [8, 128, 90, 122], |layer| layer.dilation([2, 3])),
        layer([64, 64, 1, 7], Nhwc, [4, 128, 37, 128], |layer| layer.groups(2).padding(Padding::Valid)),
    ]
}

#[test]
fn these_layers_are_planned_so() {
    for (layer, _, shape) in layers() {
        let (problem, options) = (Problem::new(&layer, shape).unwrap(), PlanOptions::new().variant(VARIANT));
        let schedule = schedule(&problem, &cards()[0], &options).unwrap().to_string();
        assert!(schedule.contains("taps="), "{layer:?}: {schedule}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn they_agree_with_the_reference() {
    for (layer, weights, shape) in layers() {
        let random = |len, seed| Values::random(DType::F16, len, -1.0..1.0, seed).unwrap();
        let (input, weights) = (random(shape.iter().product(), 1), random(weights, 2));
        for runner in Runner::gpus().filter(|runner| [VARIANT, "wgmma-128x96"].contains(&runner.variant)) {
            assert!(runner.verify(layer, shape, &input, &weights).is_none_or(|error| error < 3e-4), "{layer:?}");
        }
    }
}
