//! ResNet-18 on a picture, in Purlin's fused layers and in plain candle.

mod inputs;
mod network;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use clap::Parser;
use purlin_candle::{Compressed, Frozen, Quality};

use crate::network::{Plain, ResNet, Unit};

const TOLERANCE: f32 = 1e-4;
const SHOWN_CLASSES: usize = 5;
const LEAST_RUNS: usize = 3;
const LEAST_TIME: Duration = Duration::from_secs(1);

/// Classifies a picture with ResNet-18, and holds Purlin's layers against plain candle.
#[derive(Parser)]
struct Arguments {
    /// A PNG or a JPEG
    picture: PathBuf,
    /// A safetensors file [default: downloads timm/resnet18.a1_in1k]
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,
    /// A config.json whose id2label names the classes [default: downloads one if the weights are downloaded]
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// The batch sizes to time
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "1", value_parser = clap::value_parser!(u16).range(1..))]
    batch: Vec<u16>,
    /// Use the CPU even if the cuda feature is on
    #[arg(long)]
    cpu: bool,
}

fn main() -> Result<()> {
    let Arguments { picture, weights, labels, batch, cpu } = Arguments::parse();
    let device = if cpu { Device::Cpu } else { Device::cuda_if_available(0)? };
    let image = inputs::image(&picture, &device)?;
    // timm's repository does not name ImageNet's classes.
    let download_labels = || weights.is_none().then(|| inputs::download("microsoft/resnet-50", "config.json"));
    let labels = labels.map(Ok).or_else(download_labels).map(|path| inputs::labels(&path?)).transpose()?;
    let weights = weights.map_or_else(|| inputs::download("timm/resnet18.a1_in1k", "model.safetensors"), Ok)?;
    let tensors = candle_core::safetensors::load(&weights, &device);
    let tensors = tensors.with_context(|| format!("cannot load {}", weights.display()))?;
    let weights = VarBuilder::from_tensors(tensors, DType::F32, &device);
    let (fused, plain) = (ResNet::<Frozen>::load(&weights)?, ResNet::<Plain>::load(&weights)?);

    print_classes(&fused.logits(&image)?, &labels.unwrap_or_default())?;
    print_compression(&fused, &image)?;
    println!(
        "\nOn {:?}:\n{:>5} {:>11} {:>10} {:>10} {:>8}",
        device.location(),
        "batch",
        "difference",
        "Purlin ms",
        "candle ms",
        "speed-up"
    );
    for size in batch {
        let images = image.repeat((usize::from(size), 1, 1, 1))?;
        let difference = relative_error(&fused.logits(&images)?, &plain.logits(&images)?)?;
        let (ours, theirs) = (median_ms(&fused, &images)?, median_ms(&plain, &images)?);
        println!("{size:5} {difference:11.1e} {ours:10.2} {theirs:10.2} {:8.2}", theirs / ours);
        ensure!(difference <= TOLERANCE, "the logits differ by more than {TOLERANCE:e}");
    }
    Ok(())
}

fn print_classes(logits: &Tensor, labels: &serde_json::Value) -> Result<()> {
    let shares = candle_nn::ops::softmax_last_dim(logits)?.flatten_all()?.to_vec1::<f32>()?;
    let mut ranked: Vec<(usize, f32)> = shares.into_iter().enumerate().collect();
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    for (class, share) in ranked.into_iter().take(SHOWN_CLASSES) {
        println!("{:5.1}%  class {class:3}  {}", 100.0 * share, labels[class.to_string()].as_str().unwrap_or_default());
    }
    Ok(())
}

fn print_compression(network: &ResNet<Frozen>, image: &Tensor) -> Result<()> {
    println!(
        "\n{:15} {:>11} {:>8} {:>8} {:>10} {:>12}",
        "activation", "shape", "f32 KiB", "LSSC KiB", "ccv error", "refit error"
    );
    let (mut all_plain, mut all_packed) = (0, 0);
    network.logits_watched(image, |name, x| {
        let words_alone = |quality| Compressed::new(x, quality).map(Compressed::without_signs);
        let (ccv, refit) = (words_alone(Quality::Ccv)?, words_alone(Quality::Refit)?);
        let [ccv_error, refit_error] = [&ccv, &refit].map(|stash| relative_error(&stash.restore()?, x));
        let ((_, channels, height, width), plain, packed) =
            (x.dims4()?, x.elem_count() * size_of::<f32>(), ccv.size_bytes());
        let (name, shape) = (name.concat(), format!("{channels}x{height}x{width}"));
        let errors = format!("{:9.1}% {:11.1}%", 100.0 * ccv_error?, 100.0 * refit_error?);
        println!("{name:15} {shape:>11} {:8} {:8} {errors}", plain >> 10, packed >> 10);
        (all_plain, all_packed) = (all_plain + plain, all_packed + packed);
        Ok(())
    })?;
    println!("{:27} {:8} {:8}", "all", all_plain >> 10, all_packed >> 10);
    Ok(())
}

/// In the L2 norm.
fn relative_error(found: &Tensor, expected: &Tensor) -> candle_core::Result<f32> {
    ((found - expected)?.sqr()?.sum_all()? / expected.sqr()?.sum_all()?)?.sqrt()?.to_scalar()
}

/// The wall time of one call, up to when the device has finished.
fn median_ms<U: Unit>(network: &ResNet<U>, images: &Tensor) -> Result<f64> {
    // Waiting for a GPU makes its pool give memory back, which no program would do after every call.
    let calls = if images.device().is_cpu() { 1 } else { 20 };
    let (begun, mut times) = (Instant::now(), Vec::new());
    while times.len() < LEAST_RUNS || begun.elapsed() < LEAST_TIME {
        let start = Instant::now();
        (0..calls).try_for_each(|_| network.logits(images).map(drop))?;
        images.device().synchronize()?;
        times.push(start.elapsed() / calls);
    }
    times.sort();
    Ok(times[times.len() / 2].as_secs_f64() * 1e3)
}

#[test]
fn both_networks_agree_on_made_up_weights() -> Result<()> {
    let (variables, device) = (candle_nn::VarMap::new(), Device::cuda_if_available(0)?);
    let weights = VarBuilder::from_varmap(&variables, DType::F32, &device);
    let (fused, plain) = (ResNet::<Frozen>::load(&weights)?, ResNet::<Plain>::load(&weights)?);
    let images = Tensor::arange(0f32, 2.0 * 3.0 * 40.0 * 48.0, &device)?.sqr()?.sin()?.reshape((2, 3, 40, 48))?;
    assert!(relative_error(&fused.logits(&images)?, &plain.logits(&images)?)? < TOLERANCE);
    Ok(())
}
