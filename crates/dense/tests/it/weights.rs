//! Packing, refilling and tuning.

use purlin_dense::{Cpu, Dense, Device, Product, Weights, WeightsLayout};
use purlin_harness::overlap_jobs;

use crate::runner::{Runner, on_every_runner};

on_every_runner!(
    the_layouts_agree,
    a_refill_reaches_existing_plans,
    a_tuned_plan_is_still_right,
    a_tuned_product_is_still_right
);

const X: [f32; 4] = [1.0, 10.0, 100.0, 1000.0];

fn output(runner: &Runner, layer: Dense, weights: &[f32]) -> Option<Vec<f32>> {
    let (device, mut y) = (&runner.device, runner.device.zeros::<f32>(weights.len() / 4).unwrap());
    let packed = layer.pack(device, Weights::new(&device.upload(weights).unwrap())).unwrap();
    runner.planned(|options| packed.plan_with(1, options))?.run(&device.upload(&X).unwrap(), &mut y).unwrap();
    Some(y.to_vec().unwrap())
}

fn the_layouts_agree(runner: &Runner) {
    let digits = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0];
    let expect = |layer, weights: &[f32], expected: &[f32]| {
        assert!(output(runner, layer, weights).is_none_or(|found| found == expected))
    };
    expect(Dense::new(2, 4), &digits, &[4321.0, 8765.0]);
    expect(Dense::new(2, 4).weights_layout(WeightsLayout::Kn), &digits, &[7531.0, 8642.0]);
    // Two output channels of two neurons: the output is [neuron, channel].
    expect(
        Dense::channels([2, 2, 2, 2]),
        &[digits, digits.map(|digit| -digit)].concat(),
        &[7531.0, -7531.0, 8642.0, -8642.0],
    );
}

fn a_refill_reaches_existing_plans(runner: &Runner) {
    let device = &runner.device;
    let (ones, twos, mut y) =
        (device.upload(&[1.0f32; 4]).unwrap(), device.upload(&[2.0f64; 4]).unwrap(), device.zeros::<f32>(1).unwrap());
    let packed = Dense::channels([1, 1, 4, 1]).pack(device, Weights::new(&ones)).unwrap();
    let Some(mut plan) = runner.planned(|options| packed.plan_with(1, options)) else { return };
    packed.refill(Weights::new(&twos)).unwrap();
    plan.run(&device.upload(&X).unwrap(), &mut y).unwrap();
    assert_eq!(y.to_vec().unwrap(), [2222.0]);
}

#[test]
fn a_run_that_overlaps_refills_has_the_whole_weights_of_one() {
    let (cpu, x) = (Cpu::new().with_threads(4).unwrap(), vec![1f32; 64 * 256]);
    let choices = [1f32, 2.0].map(|weight| vec![weight; 384 * 256]);
    let packed = Dense::new(384, 256).pack(&cpu, Weights::new(&choices[0])).unwrap();
    overlap_jobs(&cpu, 300, move |job| {
        if job % 3 == 0 {
            return packed.refill(Weights::new(&choices[job % 2])).unwrap();
        }
        let mut y = vec![0f32; 64 * 384];
        packed.plan(64).unwrap().run(&x, &mut y).unwrap();
        assert!([256.0, 512.0].contains(&y[0]) && y.iter().all(|&sum| sum == y[0]));
    });
}

fn a_tuned_plan_is_still_right(runner: &Runner) {
    let (x, w, mut y) = (runner.filled(1.0, &[40, 256]), runner.filled(0.5, &[48, 256]), runner.filled(0.0, &[40, 48]));
    let packed = Dense::new(48, 256).pack(&runner.device, Weights::new(w.view())).unwrap();
    let Some(mut plan) = runner.planned(|options| packed.plan_with(40, options)) else { return };
    plan.tune(x.view(), y.view_mut()).unwrap();
    assert_eq!(plan.variant(), runner.variant);
    plan.run(runner.filled(2.0, &[40, 256]).view(), y.view_mut()).unwrap();
    assert_eq!(y.read().unwrap().to_f64(), [256.0; 40 * 48]);
}

fn a_tuned_product_is_still_right(runner: &Runner) {
    let (a, b, mut c) = (runner.filled(1.0, &[40, 256]), runner.filled(0.5, &[256, 48]), runner.filled(0.0, &[40, 48]));
    let Some(mut plan) = runner.planned(|options| Product::new(40, 48, 256).plan_with(&runner.device, options)) else {
        return;
    };
    plan.tune(a.view(), b.view(), c.view_mut()).unwrap();
    plan.run(runner.filled(2.0, &[40, 256]).view(), b.view(), c.view_mut()).unwrap();
    assert_eq!(c.read().unwrap().to_f64(), [256.0; 40 * 48]);
}
