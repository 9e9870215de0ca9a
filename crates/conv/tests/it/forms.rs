//! Forms of this crate's kernels that only large or unusual layers are planned with.

use purlin_conv::internal::{Problem, reorder_from_nchw, schedule};
use purlin_conv::{Conv2d, DType, Device, Gpu, Layout, Padding, PlanOptions};
use purlin_core::internal::cards;
use purlin_harness::Values;

use crate::runner::Runner;

/// A layer, and what its schedule says when its variant is forced.
struct Form {
    variant: &'static str,
    mark: String,
    layer: Conv2d,
    weights: usize,
    shape: [usize; 4],
}

impl Form {
    fn new(variant: &'static str, mark: &str, layout: Layout, nchw: [usize; 4], weights: [usize; 4]) -> Self {
        let layer = Conv2d::new(weights).groups(nchw[1] / weights[1]).layout(layout).padding(Padding::Same);
        let (mark, shape) = (mark.to_owned(), reorder_from_nchw(layout, nchw));
        Self { variant, mark, layer, weights: weights.iter().product(), shape }
    }

    fn with(self, settings: impl Fn(Conv2d) -> Conv2d) -> Self {
        Self { layer: settings(self.layer), ..self }
    }
}

fn forms(dtype: DType) -> Vec<Form> {
    use Layout::*;
    let columns = |layout, suffix: &str, [height, width]: [usize; 2], filter: [usize; 2], stride, dilation| {
        let has_pairs = layout == Nhwc && dtype != DType::F32;
        let mark = format!("(columns_{dtype}_{}{suffix})", if has_pairs { "pairs_" } else { "" });
        Form::new("depthwise-columns", &mark, layout, [8, 202, height, width], [202, 1, filter[0], filter[1]])
            .with(|layer| layer.stride([stride; 2]).dilation([dilation; 2]))
    };
    let in_both_layouts = [Nchw, Nhwc].into_iter().flat_map(|layout| {
        [
            columns(layout, "h3_short", [33, 33], [3, 3], 1, 12),
            columns(layout, "h3_s1", [41, 33], [3, 3], 1, 2),
            columns(layout, "h3_s2", [81, 45], [3, 3], 2, 3),
            columns(layout, "h5_s1", [20, 33], [5, 5], 1, 1),
            columns(layout, "h5_s2", [41, 65], [5, 5], 2, 1),
            columns(layout, "h7_s1", [61, 19], [7, 7], 1, 3),
            columns(layout, "h7_s2", [41, 65], [7, 7], 2, 1),
            columns(layout, "s1", [27, 30], [13, 9], 1, 2),
            columns(layout, "s2", [41, 65], [9, 11], 2, 1),
        ]
    });
    let lines = |lanes: usize, [height, width]: [usize; 2], taps| {
        let mark = format!("(lines_{dtype}_{lanes})");
        Form::new("depthwise-lines", &mark, Nchw, [3, 501, height, width], [501, 1, 1, taps])
    };
    let others = [
        lines(4, [27, 27], 7),
        lines(8, [9, 55], 21),
        lines(32, [1, 2001], 40),
        columns(Nchw, "h5_tall", [55, 45], [5, 5], 1, 1),
        columns(Nchw, "h7_tall", [55, 45], [7, 7], 1, 2),
        columns(Nchw, "any", [41, 20], [4, 3], 3, 2),
        columns(Nchw, "line", [2, 50], [2, 5], 1, 1),
        columns(Nhwc, "s1", [1, 900], [1, 31], 1, 1),
        Form::new("patch", "bundles a block", Nhwc, [16, 256, 55, 57], [256, 8, 3, 3])
            .with(|layer| layer.stride([2, 2])),
        Form::new("patch", "stores by plane", Nchw, [2, 1, 1, 5001], [70, 1, 1, 10]).with(|layer| layer.stride([1, 5])),
    ];
    let overlapping = (dtype == DType::F32).then(|| {
        Form::new("patch", "in whole sectors", Nchw, [3, 1, 1, 80_001], [70, 1, 1, 10])
            .with(|layer| layer.stride([1, 5]))
    });
    in_both_layouts.chain(others).chain(overlapping).map(|form| form.with(|layer| layer.dtype(dtype))).collect()
}

const DTYPES: [DType; 3] = [DType::F32, DType::F16, DType::BF16];

#[test]
fn these_layers_are_planned_so() {
    let all: Vec<Form> = DTYPES.into_iter().flat_map(forms).collect();
    for Form { variant, mark, layer, shape, .. } in &all {
        let (problem, options) = (Problem::new(layer, *shape).unwrap(), PlanOptions::new().variant(*variant));
        let schedule = format!("{:#}", schedule(&problem, &cards()[0], &options).unwrap());
        assert!(schedule.contains(mark), "{mark} is not in {schedule}");
    }
    let manifest = include_str!("../../kernels/built/manifest.txt");
    for entry in manifest.split_whitespace().filter(|word| word.starts_with("columns_") || word.starts_with("lines_")) {
        assert!(all.iter().any(|form| form.mark == format!("({entry})")), "no layer reaches {entry}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn they_agree_with_the_reference() {
    let device = Gpu::new(0).unwrap().to_any();
    for dtype in DTYPES {
        for Form { variant, mark, layer, weights, shape } in forms(dtype) {
            let random = |len, seed| Values::random(dtype, len, -1.0..1.0, seed).unwrap();
            let (input, weights) = (random(shape.iter().product(), 1), random(weights, 2));
            let error = Runner { device: device.clone(), variant }.verify(layer, shape, &input, &weights).unwrap();
            assert!(error < 3e-3, "{mark}: {error}");
        }
    }
}
