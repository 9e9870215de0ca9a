//! Packing and refilling.

use purlin_conv::{Conv2d, DType, Device, Weights};
use purlin_harness::{Placement, Values};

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

fn weights_are_rounded_once_to_the_layers_type(runner: &Runner) {
    let just_past_a_tie = Values::from_slice(&[1.0 + 2f64.powi(-11) + 2f64.powi(-30), -1.0]);
    let (layer, ones) = (Conv2d::new([1, 1, 1, 2]).dtype(DType::F16), Values::from_f64(DType::F16, &[1.0; 2]).unwrap());
    if let Some(found) = runner.run(layer, [1, 1, 1, 2], &ones, &just_past_a_tie) {
        assert_eq!(found.to_f64(), [2f64.powi(-10)]);
    }
}
