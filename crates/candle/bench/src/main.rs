//! Times models on candle-nn's layers and on Purlin's. `cargo xtask candle --bench` copies their sources and runs this.

extern crate candle_core as candle;

mod cases;
mod cnn;
#[cfg(test)]
mod gradients;
#[path = "../../examples/train/memory.rs"]
mod memory;
mod random;
/// candle-transformers' models, as `plain` and as `converted`.
#[allow(warnings, clippy::all)]
mod sources {
    include!(env!("CANDLE_MODELS", "`cargo xtask candle` builds this program"));
}

use std::num::NonZero;
use std::time::Instant;

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::VarBuilder;
use clap::Parser;

use crate::cases::{CASES, Case, Work};
use crate::random::Weights;

const ROUNDS: usize = 7;
const ROUND_SECONDS: f64 = 0.08;

/// Prints each case's time and peak memory on plain candle and on Purlin, and the relative L2 difference of their results.
#[derive(Parser)]
struct Arguments {
    /// The default is all
    #[arg(value_parser = CASES.map(|case| case.name))]
    cases: Vec<String>,
    /// Replaces each case's own
    #[arg(long, value_delimiter = ',')]
    batch: Vec<NonZero<usize>>,
    /// Runs on the CPU, even if built for CUDA
    #[arg(long)]
    cpu: bool,
}

/// The largest relative L2 distance of a tensor from its twin, or NaN.
fn difference(found: &[Tensor], expected: &[Tensor]) -> Result<f64> {
    let norm = |tensor: Tensor| tensor.sqr()?.sum_all()?.sqrt()?.to_scalar::<f64>();
    found.iter().zip(expected).try_fold(0.0, |largest, (found, expected)| {
        let (found, expected) = (found.to_dtype(DType::F64)?, expected.to_dtype(DType::F64)?);
        let distance = norm((found - &expected)?)? / norm(expected)?;
        Ok(std::cmp::max_by(largest, distance.abs(), f64::total_cmp))
    })
}

/// The seconds of each of `calls` calls, with one wait for the device at the end.
fn time(work: &mut Work, calls: usize, device: &Device) -> Result<f64> {
    let start = Instant::now();
    (0..calls).try_for_each(|_| work().map(drop))?;
    device.synchronize()?;
    Ok(start.elapsed().as_secs_f64() / calls as f64)
}

fn compare(case: &Case, batch: usize, device: &Device) -> Result<()> {
    let weights = Weights::default();
    let variables = VarBuilder::from_backend(Box::new(weights.clone()), case.dtype, device.clone());
    // The sides share the weights, so those are made first and counted for both.
    case.sides[0](variables.clone(), batch).map(drop)?;
    let start = |side: usize| {
        let ((mut work, result), peak_bytes) = memory::with_peak(device, || {
            let mut work = case.sides[side](variables.clone(), batch)?;
            let result: Vec<_> = work()?.iter().map(Tensor::detach).collect();
            // The second call has what the first has kept on top of its own needs.
            work().map(|_| (work, result))
        })?;
        let calls = (ROUND_SECONDS / time(&mut work, 1, device)?).ceil() as usize;
        Result::Ok((work, calls, result, (weights.bytes() + peak_bytes) as f64 / f64::from(1 << 20)))
    };
    let mut sides = [start(0)?, start(1)?];
    let mut times = [[0.0; ROUNDS]; 2];
    for round in 0..ROUNDS {
        for (times, (work, calls, ..)) in times.iter_mut().zip(&mut sides) {
            times[round] = 1e3 * time(work, *calls, device)?;
        }
    }
    let [plain_ms, ms] = times.map(|mut times| *times.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1);
    let [(.., expected, plain_mib), (.., found, mib)] = sides;
    let (name, speed, memory, difference) = (case.name, plain_ms / ms, mib / plain_mib, difference(&found, &expected)?);
    println!(
        "{name:11} {batch:5} {plain_ms:9.3} {ms:9.3} {speed:6.2} {plain_mib:10.0} {mib:10.0} {memory:6.2} {difference:10.1e}"
    );
    Ok(())
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let device = if arguments.cpu { Device::Cpu } else { Device::cuda_if_available(0)? };
    println!("On {:?}:", device.location());
    println!("case        batch candle ms Purlin ms  speed candle MiB Purlin MiB memory difference");
    for case in CASES.iter().filter(|case| arguments.cases.is_empty() || arguments.cases.contains(&case.name.into())) {
        let own = if device.is_cpu() { &case.batches[..1] } else { case.batches };
        let asked: Vec<_> = arguments.batch.iter().map(|batch| batch.get()).collect();
        for &batch in if asked.is_empty() { own } else { &asked } {
            // A new thread has no scratch from the case before.
            let compared = std::thread::scope(|scope| scope.spawn(|| compare(case, batch, &device)).join());
            compared.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        }
    }
    Ok(())
}
