//! A pointwise NHWC layer whose operands change sides, so that its pixels are the kernel's columns.

use purlin_conv::internal::{Problem, Reference, schedule};
use purlin_conv::{Conv2d, DType, Gpu, Layout, PlanOptions, Weights};
use purlin_core::GpuInfo;
use purlin_core::internal::{cards, with_rank};
use purlin_harness::{Expected, Guarded, Placement, Values, compare};

const WEIGHTS: [usize; 4] = [200, 72, 1, 1];
const INPUT: [usize; 4] = [3, 9, 11, 72];

fn problem() -> Problem {
    Problem::new(&Conv2d::new(WEIGHTS).layout(Layout::Nhwc).dtype(DType::F16), INPUT).unwrap()
}

fn swapped_on(card: &GpuInfo) -> Option<PlanOptions> {
    let problem = problem();
    let mut texts = (0..).map_while(|rank| Some(schedule(&problem, card, &with_rank(rank)).ok()?.to_string()));
    texts.position(|text| text.contains("swapped")).map(with_rank)
}

#[test]
fn hopper_can_swap_it() {
    assert!(swapped_on(&cards()[0]).is_some());
}

#[test]
#[ignore = "needs a GPU"]
fn it_is_right_with_gaps_between_pixels_or_images() {
    let (gpu, problem) = (Gpu::new(0).unwrap(), problem());
    let Some(options) = swapped_on(gpu.info()) else { return };
    let values = [&INPUT[..], &WEIGHTS, &WEIGHTS[..1]].map(|shape| {
        let len = shape.iter().product();
        Values::random(DType::F16, len, -1.0..1.0, len as u64).unwrap()
    });
    let [input, weights, bias] = values.each_ref().map(|values| move |index| values.get(index));
    let reference = Reference { problem: &problem, input: &input, weights: &weights, bias: &bias, residual: None };
    let [x, w, b] = values.each_ref().map(|values| values.upload(&gpu).unwrap());
    let packed = problem.layer.pack(&gpu, Weights::new(w.view()).bias(b.view())).unwrap();
    let (mut plan, shape) = (packed.plan_with(INPUT, &options).unwrap(), problem.output_shape());
    let exact = (0..shape.iter().product()).map(|index| reference.at(index));
    let expected: Vec<_> =
        exact.map(|exact| Expected::within(exact.value, exact.tolerance).rounded_to(DType::F16)).collect();
    for gaps in [[0, 0, 0], [0, 0, 8], [0, 0, 3], [16, 0, 0]] {
        let mut y = Guarded::output(&gpu, DType::F16, &Placement::new(&shape).padded(&gaps)).unwrap();
        plan.run(x.view(), y.view_mut()).unwrap();
        compare(&y.read().unwrap(), &shape, |index| expected[index])
            .unwrap_or_else(|error| panic!("{gaps:?}: {error}"));
    }
}
