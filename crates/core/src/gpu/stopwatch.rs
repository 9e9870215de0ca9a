//! A quick timing of calls, by which plans tune themselves.

use cudarc::driver::sys::CUevent_flags::CU_EVENT_DEFAULT;

use super::Gpu;
use super::driver::failed_to;
use super::kernel::pause;
use crate::error::Result;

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
