//! Trains one small CNN in four ways, from the same start on the same batches: under candle's autograd with its layers
//! and with Purlin's, and one layer at a time with the activations kept whole or stashed by LSSC.

mod memory;
mod network;
mod stash;

use std::f32::consts::{PI, TAU};
use std::time::Instant;

use candle_core::{Device, Result, Tensor};
use candle_nn::{AdamW, Optimizer, ParamsAdamW, loss};
use clap::Parser;
use fastrand::Rng;

use crate::network::{CLASSES, Network};
use crate::stash::Stash;

const SIDE: usize = 16;
const LEARNING_RATE: f64 = 5e-3;
const TEST_IMAGES: usize = 512;

/// Learns the direction of noisy stripes with a six-layer CNN, and prints the time, peak memory and final loss of each way.
#[derive(Clone, Copy, Parser)]
struct Sizes {
    /// Filters of each layer
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..))]
    width: u16,
    /// Images in a batch
    #[arg(long, default_value_t = 32, value_parser = clap::value_parser!(u32).range(1..))]
    batch: u32,
    /// Updates of the weights
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    steps: u32,
}

#[derive(Clone, Copy)]
enum Way {
    Candle,
    Purlin,
    Whole,
    Compressed,
}

const WAYS: [(Way, &str); 4] = [
    (Way::Candle, "candle's layers, autograd"),
    (Way::Purlin, "Purlin's layers, autograd"),
    (Way::Whole, "By layer, f32 activations"),
    (Way::Compressed, "By layer, LSSC stashes"),
];

/// Images of stripes, and the class of each one's direction.
fn examples(count: usize, generator: &mut Rng, device: &Device) -> Result<(Tensor, Tensor)> {
    let (classes, mut pixels): (Vec<_>, _) =
        ((0..count).map(|_| generator.u32(..CLASSES as u32)).collect(), Vec::new());
    for &class in &classes {
        let ((down, right), phase) = ((PI * class as f32 / CLASSES as f32).sin_cos(), TAU * generator.f32());
        let wave = |pixel: usize| (down * (pixel / SIDE) as f32 + right * (pixel % SIDE) as f32 + phase).sin();
        pixels.extend((0..SIDE * SIDE).map(|pixel| wave(pixel) + 2.0 * generator.f32() - 1.0));
    }
    Ok((Tensor::from_vec(pixels, (count, 1, SIDE, SIDE), device)?, Tensor::new(classes, device)?))
}

#[derive(Debug)]
struct Outcome {
    step_ms: f64,
    peak_bytes: usize,
    /// On fresh examples.
    loss: f32,
}

fn train(way: Way, sizes: Sizes, device: &Device) -> Result<Outcome> {
    let (mut generator, start) = (Rng::with_seed(1), Instant::now());
    let (network, peak_bytes) = memory::with_peak(device, || {
        let network = Network::new(sizes.width.into(), &mut generator, device)?;
        let mut optimiser = AdamW::new(network.variables(), ParamsAdamW::default())?;
        for step in 0..sizes.steps {
            let (x, classes) = examples(sizes.batch as usize, &mut generator, device)?;
            optimiser.set_learning_rate(LEARNING_RATE * f64::from(sizes.steps - step) / f64::from(sizes.steps));
            optimiser.step(&match way {
                Way::Candle => loss::cross_entropy(&network.logits_in_candle(&x)?, &classes)?.backward()?,
                Way::Purlin => loss::cross_entropy(&network.logits(&x)?, &classes)?.backward()?,
                Way::Whole => network.gradients_by_layer(&x, &classes, |y| Ok(Stash::Whole(y.clone())))?,
                Way::Compressed => network.gradients_by_layer(&x, &classes, Stash::compress)?,
            })?;
        }
        Ok(network)
    })?;
    let step_ms = 1e3 * start.elapsed().as_secs_f64() / f64::from(sizes.steps);
    let (x, classes) = examples(TEST_IMAGES, &mut generator, device)?;
    Ok(Outcome { step_ms, peak_bytes, loss: loss::cross_entropy(&network.logits(&x)?, &classes)?.to_scalar()? })
}

/// A first step loads kernels and makes the plans that all ways share, so it is left out.
fn train_warm(way: Way, sizes: Sizes, device: &Device) -> Result<Outcome> {
    train(way, Sizes { steps: 1, ..sizes }, device).and_then(|_| train(way, sizes, device))
}

fn main() -> Result<()> {
    let (sizes, device) = (Sizes::parse(), Device::cuda_if_available(0)?);
    println!("On {:?}, where guessing has a loss of {:.3}:", device.location(), (CLASSES as f32).ln());
    println!("{:26} {:>10} {:>9} {:>11}", "", "ms a step", "peak MiB", "final loss");
    for (way, name) in WAYS {
        let Outcome { step_ms, peak_bytes, loss } = train_warm(way, sizes, &device)?;
        println!("{name:26} {step_ms:10.2} {:9.1} {loss:11.4}", peak_bytes as f64 / f64::from(1 << 20));
    }
    Ok(())
}

#[test]
fn every_way_learns_and_the_stash_saves_memory() -> Result<()> {
    let (sizes, device) = (Sizes { width: 8, batch: 16, steps: 50 }, Device::cuda_if_available(0)?);
    let outcomes @ [candle, purlin, whole, compressed] = &WAYS.map(|(way, _)| train_warm(way, sizes, &device).unwrap());
    assert!(outcomes.iter().all(|outcome| outcome.loss < 0.85 * (CLASSES as f32).ln()), "{outcomes:?}");
    assert!((whole.loss - candle.loss).abs() < 0.1 && (purlin.loss - candle.loss).abs() < 0.1, "{outcomes:?}");
    assert!(compressed.peak_bytes < whole.peak_bytes && whole.peak_bytes < purlin.peak_bytes, "{outcomes:?}");
    Ok(())
}
