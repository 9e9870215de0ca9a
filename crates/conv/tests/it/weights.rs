//! Packing and refilling.

use purlin_conv::{Conv2d, Cpu, DType, Device, Weights};
use purlin_harness::{Placement, Values, overlap_jobs};

use crate::runner::{Runner, f32s, iota, on_every_runner};

on_every_runner!(a_refill_reaches_every_plan, weights_are_rounded_once_to_the_layers_type);

fn a_refill_reaches_every_plan(runner: &Runner) {
    let (ones, zero) = (runner.device.upload(&[1f32; 9]).unwrap(), runner.device.zeros::<f32>(1).unwrap());
    let packed = Conv2d::new([1, 1, 3, 3]).pack(&runner.device, Weights::new(&ones).bias(&zero)).unwrap();
    let Some(mut narrow) = runner.plan(&packed, [1, 1, 3, 3]) else { return };
    let mut wide = runner.plan(&packed.clone(), [1, 1, 3, 4]).unwrap();
    let [nine, twelve] =
        [3, 4].map(|width| runner.guarded(&f32s(&iota(0, 3 * width)), &Placement::new(&[1, 1, 3, width])));
    assert_eq!(runner.output(&mut narrow, &nine, DType::F32).to_f64(), [36.0]);

    let (twos, bias) = (runner.device.upload(&[2f32; 9]).unwrap(), runner.device.upload(&[0.5f64]).unwrap());
    packed.refill(Weights::new(&twos).bias(&bias)).unwrap();
    assert_eq!(runner.output(&mut narrow, &nine, DType::F32).to_f64(), [72.5]);
    assert!(packed.refill(Weights::new(&ones)).unwrap_err().to_string().starts_with("the bias is missing"));
    drop((packed, twos));
    assert_eq!(runner.output(&mut wide, &twelve, DType::F32).to_f64(), [90.5, 108.5]);
}

#[test]
fn a_run_that_overlaps_refills_has_the_whole_weights_of_one() {
    let (cpu, x) = (Cpu::new().with_threads(4).unwrap(), vec![1f32; 2 * 32 * 10 * 10]);
    let choices = [1f32, 2.0].map(|weight| vec![weight; 192 * 32 * 3 * 3]);
    let packed = Conv2d::new([192, 32, 3, 3]).pack(&cpu, Weights::new(&choices[0])).unwrap();
    overlap_jobs(&cpu, 300, move |job| {
        if job % 3 == 0 {
            return packed.refill(Weights::new(&choices[job % 2])).unwrap();
        }
        let mut y = vec![0f32; 2 * 192 * 8 * 8];
        packed.plan([2, 32, 10, 10]).unwrap().run(&x, &mut y).unwrap();
        assert!([288.0, 576.0].contains(&y[0]) && y.iter().all(|&sum| sum == y[0]));
    });
}

fn weights_are_rounded_once_to_the_layers_type(runner: &Runner) {
    let just_past_a_tie = Values::from_slice(&[1.0 + 2f64.powi(-11) + 2f64.powi(-30), -1.0]);
    let (layer, ones) = (Conv2d::new([1, 1, 1, 2]).dtype(DType::F16), Values::from_f64(DType::F16, &[1.0; 2]).unwrap());
    if let Some(found) = runner.run(layer, [1, 1, 1, 2], &ones, &just_past_a_tie) {
        assert_eq!(found.to_f64(), [2f64.powi(-10)]);
    }
}
