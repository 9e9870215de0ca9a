//! A quick timing of calls, by which plans tune themselves.

use cudarc::driver::sys::CUevent_flags::CU_EVENT_DEFAULT;

use super::Gpu;
use super::driver::failed_to;
use super::kernel::pause;
use crate::error::{Result, invalid};

/// Longer than the host needs to queue one call of a few kernels.
const QUEUEING_CYCLES: u32 = 40_000;

/// The GPU's time for each of `calls` calls in a row, in microseconds. It waits for them.
///
/// The stream is held back while they are queued, so the host's own pace does not count.
pub fn time_calls(gpu: &Gpu, calls: u32, mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    let failed = failed_to("time a kernel");
    let record = || gpu.stream().record_event(Some(CU_EVENT_DEFAULT)).map_err(&failed);
    pause(gpu, QUEUEING_CYCLES.saturating_mul(calls))?;
    let start = record()?;
    (0..calls).try_for_each(|_| call())?;
    Ok(1e3 * f64::from(start.elapsed_ms(&record()?).map_err(&failed)?) / f64::from(calls))
}

/// The fastest of the likeliest `candidates`, whose expected times do not fall.
///
/// `load` readies one, and `run` makes one call of it.
pub fn fastest<S, T>(
    gpu: &Gpu,
    candidates: Vec<S>,
    expected_us: impl Fn(&S) -> f64,
    mut load: impl FnMut(&S) -> Result<T>,
    mut run: impl FnMut(&mut T) -> Result<()>,
) -> Result<Option<S>> {
    const MOST_CANDIDATES: usize = 32;
    const SAMPLE_US: f64 = 300.0;
    const BUDGET_US: f64 = 2e6;
    if gpu.is_capturing() {
        return Err(invalid("tuning", "inside a graph capture", "before it"));
    }
    let (mut best, mut spent_us) = (None::<(f64, S)>, 0.0);
    for (number, candidate) in candidates.into_iter().take(MOST_CANDIDATES).enumerate() {
        if number > 1 && spent_us > BUDGET_US {
            break;
        }
        let (mut trial, calls) = (load(&candidate)?, (SAMPLE_US / expected_us(&candidate)).clamp(2.0, 50.0) as u32);
        run(&mut trial)?;
        let time_us = time_calls(gpu, calls, || run(&mut trial))?;
        spent_us += time_us * f64::from(calls + 1);
        if best.as_ref().is_none_or(|(best_us, _)| time_us < *best_us) {
            best = Some((time_us, candidate));
        }
    }
    Ok(best.map(|(_, candidate)| candidate))
}
