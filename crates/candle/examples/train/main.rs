//! Trains one small network in three ways, from the same start on the same batches: with candle's autograd, on
//! Purlin's products, and on those with the activations stashed by LSSC.

mod memory;
mod stash;

use candle_core::backprop::GradStore;
use candle_core::{Device, Result, Tensor, Var};
use candle_nn::{AdamW, Optimizer, ParamsAdamW, loss};
use clap::Parser;
use fastrand::Rng;
use purlin_candle::{Activation, Linear, matmul};

use crate::stash::Stash;

const INPUTS: usize = 4;
const WIDTH: usize = 64;
const LEARNING_RATE: f64 = 3e-3;
const TEST_ROWS: usize = 4096;

/// Fits a smooth function with a deep ReLU network, and prints the peak memory and the final loss of each way.
#[derive(Clone, Copy, Parser)]
struct Sizes {
    /// Hidden layers
    #[arg(long, default_value_t = 12, value_parser = clap::value_parser!(u16).range(1..))]
    layers: u16,
    /// Rows in a batch
    #[arg(long, default_value_t = 512, value_parser = clap::value_parser!(u32).range(1..))]
    batch: u32,
    /// Updates of the weights
    #[arg(long, default_value_t = 200)]
    steps: u32,
}

#[derive(Clone, Copy)]
enum Way {
    Autograd,
    Whole,
    Compressed,
}

fn uniform(shape: (usize, usize), bound: f32, generator: &mut Rng, device: &Device) -> Result<Tensor> {
    let values = (0..shape.0 * shape.1).map(|_| bound * (2.0 * generator.f32() - 1.0)).collect();
    Tensor::from_vec(values, shape, device)
}

/// Random inputs, and the function's value for each.
fn examples(rows: usize, generator: &mut Rng, device: &Device) -> Result<(Tensor, Tensor)> {
    let x = uniform((rows, INPUTS), 1.0, generator, device)?;
    let y = ((&x * 2.0)?.sin()? * (x.roll(1, 1)? * 2.0)?.cos()?)?.sum_keepdim(1)?;
    Ok((x, y))
}

/// Each layer's weight and bias. All layers but the last end in a ReLU.
struct Network(Vec<[Var; 2]>);

impl Network {
    fn new(sizes: Sizes, generator: &mut Rng, device: &Device) -> Result<Self> {
        let widths = [vec![INPUTS], vec![WIDTH; sizes.layers.into()], vec![1]].concat();
        let layer = |pair: &[usize]| {
            let weight = uniform((pair[1], pair[0]), (6.0 / pair[0] as f32).sqrt(), generator, device)?;
            Ok([Var::from_tensor(&weight)?, Var::zeros(pair[1], weight.dtype(), device)?])
        };
        widths.windows(2).map(layer).collect::<Result<_>>().map(Self)
    }

    fn loss_in_candle(&self, x: &Tensor, target: &Tensor) -> Result<Tensor> {
        let y = self.0.iter().enumerate().try_fold(x.clone(), |x, (index, [weight, bias])| {
            let sum = x.matmul(&weight.t()?)?.broadcast_add(bias)?;
            if index + 1 < self.0.len() { sum.relu() } else { Ok(sum) }
        });
        loss::mse(&y?, target)
    }

    /// The gradients of the mean squared error, by hand, so that only the stashes outlive the forward pass.
    fn gradients(&self, x: &Tensor, target: &Tensor, keep: impl Fn(&Tensor) -> Result<Stash>) -> Result<GradStore> {
        let (mut y, mut stashes) = (x.clone(), Vec::new());
        for (index, [weight, bias]) in self.0.iter().enumerate() {
            let layer = Linear::new(weight.detach(), Some(bias.detach()));
            if index + 1 < self.0.len() {
                y = y.apply(&layer.activation(Activation::Relu))?;
                stashes.push(keep(&y)?);
            } else {
                y = y.apply(&layer)?;
            }
        }
        let (mut gradient, mut gradients) =
            (((y - target)? * (2.0 / target.elem_count() as f64))?, GradStore::default());
        for [weight, bias] in self.0.iter().rev() {
            let hidden = stashes.pop().map(Stash::values).transpose()?;
            gradients.insert(weight, matmul(&gradient.t()?, hidden.as_ref().unwrap_or(x))?);
            gradients.insert(bias, gradient.sum(0)?);
            if let Some(hidden) = hidden {
                gradient = matmul(&gradient, &weight.detach())?;
                let zeros = Tensor::zeros((), gradient.dtype(), gradient.device())?.broadcast_as(gradient.shape())?;
                gradient = hidden.gt(0.0)?.where_cond(&gradient, &zeros)?;
            }
        }
        Ok(gradients)
    }
}

/// The loss on fresh examples after training, and the most bytes that training held.
fn train(way: Way, sizes: Sizes, device: &Device) -> Result<(f32, usize)> {
    let mut generator = Rng::with_seed(1);
    let (network, peak_bytes) = memory::with_peak(device, || {
        let network = Network::new(sizes, &mut generator, device)?;
        let mut optimiser = AdamW::new(network.0.concat(), ParamsAdamW::default())?;
        for step in 0..sizes.steps {
            let (x, target) = examples(sizes.batch as usize, &mut generator, device)?;
            optimiser.set_learning_rate(LEARNING_RATE * f64::from(sizes.steps - step) / f64::from(sizes.steps));
            optimiser.step(&match way {
                Way::Autograd => network.loss_in_candle(&x, &target)?.backward()?,
                Way::Whole => network.gradients(&x, &target, |y| Ok(Stash::Whole(y.clone())))?,
                Way::Compressed => network.gradients(&x, &target, Stash::compress)?,
            })?;
        }
        Ok(network)
    })?;
    let (x, target) = examples(TEST_ROWS, &mut generator, device)?;
    Ok((network.loss_in_candle(&x, &target)?.to_scalar()?, peak_bytes))
}

fn main() -> Result<()> {
    let (sizes, device) = (Sizes::parse(), Device::cuda_if_available(0)?);
    let (untrained, _) = train(Way::Autograd, Sizes { steps: 0, ..sizes }, &device)?;
    println!(
        "On {:?}, from a loss of {untrained:.3}:\n{:26} {:>9} {:>11}",
        device.location(),
        "",
        "peak MiB",
        "final loss"
    );
    for (name, way) in [
        ("candle's autograd", Way::Autograd),
        ("Purlin, f32 activations", Way::Whole),
        ("Purlin, LSSC stashes", Way::Compressed),
    ] {
        let (loss, peak_bytes) = train(way, sizes, &device)?;
        println!("{name:26} {:9.1} {loss:11.5}", peak_bytes as f64 / f64::from(1 << 20));
    }
    Ok(())
}

#[test]
fn every_way_learns_and_the_stash_saves_memory() -> Result<()> {
    let (sizes, device) = (Sizes { layers: 12, batch: 256, steps: 40 }, Device::cuda_if_available(0)?);
    let (untrained, _) = train(Way::Autograd, Sizes { steps: 0, ..sizes }, &device)?;
    let [autograd, whole, compressed] =
        [Way::Autograd, Way::Whole, Way::Compressed].map(|way| train(way, sizes, &device).unwrap());
    assert!(autograd.0 < 0.5 * untrained && compressed.0 < 0.5 * untrained, "{untrained} {autograd:?} {compressed:?}");
    assert!(
        (whole.0 - autograd.0).abs() < 0.1 * autograd.0 && compressed.1 < whole.1,
        "{autograd:?} {whole:?} {compressed:?}"
    );
    Ok(())
}
