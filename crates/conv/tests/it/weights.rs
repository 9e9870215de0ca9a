//! Packing and refilling.

use purlin_conv::internal::host_bytes;
use purlin_conv::{Conv2d, Cpu, DType, Device, Isa, Weights};
use purlin_harness::{Guarded, Placement, Values, overlap_jobs};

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

#[test]
fn weights_of_any_type_and_strides_are_packed_alike() {
    let (shape, len) = ([67, 59, 3, 3], 67 * 59 * 9);
    // Each type holds these exactly.
    let weight = |index: usize| (index * 7 % 251) as f64 - 125.0;
    let expected: Vec<f64> =
        (0..67).map(|filter| (0..531).map(|tap| weight(filter * 531 + tap) * (tap % 3) as f64).sum()).collect();
    let types = [DType::F32, DType::F16, DType::BF16, DType::F64];
    for cpu in Isa::available().map(|isa| Cpu::new().with_isa(isa).unwrap().with_threads(2).unwrap()) {
        for (given, &dtype) in types.into_iter().flat_map(|given| types[..3].iter().map(move |dtype| (given, dtype))) {
            let layer = Conv2d::new(shape).dtype(dtype).output_dtype(DType::F32);
            let (w, x) = (
                Values::from_fn(given, len, weight).unwrap(),
                Values::from_fn(dtype, 531, |tap| (tap % 3) as f64).unwrap(),
            );
            for gaps in [[0; 4], [1, 0, 2, 1]] {
                let (w, mut y) = (Guarded::input(&cpu, &w, &Placement::new(&shape).padded(&gaps)).unwrap(), [0f32; 67]);
                layer
                    .pack(&cpu, Weights::new(w.view()))
                    .unwrap()
                    .plan([1, 59, 3, 3])
                    .unwrap()
                    .run(x.view(), &mut y)
                    .unwrap();
                assert_eq!(y.map(f64::from)[..], expected, "{given} to {dtype}, {gaps:?}, {cpu:?}");
            }
        }
    }
}

#[test]
fn sixteen_bit_weights_take_half_the_memory() {
    let cpu = Cpu::new().with_threads(1).unwrap().to_any();
    for (shape, copies) in [([64, 40_001, 3, 3], 1), ([192, 10_000, 3, 3], 2)] {
        let bytes = host_bytes(&Conv2d::new(shape).dtype(DType::F16), &cpu, [1, shape[1], 3, 3]).unwrap();
        assert!(bytes < copies * 2 * shape.iter().product::<usize>() + (8 << 20), "{bytes} for {shape:?}");
    }
}

fn weights_are_rounded_once_to_the_layers_type(runner: &Runner) {
    let just_past_a_tie = Values::from_slice(&[1.0 + 2f64.powi(-11) + 2f64.powi(-30), -1.0]);
    let (layer, ones) = (Conv2d::new([1, 1, 1, 2]).dtype(DType::F16), Values::from_f64(DType::F16, &[1.0; 2]).unwrap());
    if let Some(found) = runner.run(layer, [1, 1, 1, 2], &ones, &just_past_a_tie) {
        assert_eq!(found.to_f64(), [2f64.powi(-10)]);
    }
}
