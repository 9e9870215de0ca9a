//! Samples of calls on a GPU, from CUDA graphs that are replayed between events.

use std::time::Instant;

use cudarc::driver::{CudaEvent, CudaGraph, DriverError, sys};
use purlin_core::cudarc_0_19::stream;
use purlin_core::internal::{failed_to, invalid, pause};
use purlin_core::{Device, Gpu};

use super::{Budget, Calls, Samples, calls_a_sample};
use crate::error::Result;

/// A card at its power limit lowers its clock, by more the longer it has worked. These rests keep it below that limit.
const REST_MULTIPLE: f64 = 2.0;
const MAX_REST_US: f64 = 20e3;
const FIRST_REST_US: f64 = 50e3;
/// Shorter calls wait on latency too much to reach the limit, and get no rests.
const LEAST_HOT_CALL_US: f64 = 8.0;
/// A call that runs for this long is not repeated for a rough time. Some of a peer's algorithms take most of a second.
const LONG_CALL_US: f64 = 30e3;

/// Marks in a stream, and the times between them.
pub(super) struct Stopwatch<'a> {
    gpu: &'a Gpu,
    marks: Vec<CudaEvent>,
}

impl<'a> Stopwatch<'a> {
    fn start(gpu: &'a Gpu) -> Result<Self> {
        let mut stopwatch = Self { gpu, marks: Vec::new() };
        stopwatch.mark().map(|()| stopwatch)
    }

    fn mark(&mut self) -> Result<()> {
        let event = stream(self.gpu).record_event(Some(sys::CUevent_flags::CU_EVENT_DEFAULT));
        self.marks.push(event.map_err(failed_to("record an event"))?);
        Ok(())
    }

    fn laps_us(self) -> Result<Vec<f64>> {
        self.gpu.synchronize()?;
        let lap =
            |pair: &[CudaEvent]| Ok(f64::from(pair[0].elapsed_ms(&pair[1]).map_err(failed_to("read a time"))?) * 1e3);
        self.marks.windows(2).map(lap).collect()
    }

    /// The time of one ordinary call, after another that loads its code unless that was long. Part of it may be the host's.
    pub(super) fn rough_us(gpu: &'a Gpu, call: &mut dyn FnMut() -> Result<()>) -> Result<f64> {
        gpu.synchronize()?;
        call()?;
        // Loading is done when a call returns, so this wait is no longer than its kernels take.
        let queued = Instant::now();
        gpu.synchronize()?;
        let waited_us = queued.elapsed().as_secs_f64() * 1e6;
        if waited_us > LONG_CALL_US {
            return Ok(waited_us);
        }
        let mut stopwatch = Self::start(gpu)?;
        call()?;
        stopwatch.mark()?;
        Ok(stopwatch.laps_us()?[0])
    }
}

/// One sample's calls, as a chain in which each follows the one before.
pub(super) struct Graph {
    graph: CudaGraph,
    calls: usize,
}

/// Ends a capture that a failure or a panic has left open, so that the stream can be used again.
struct Capturing<'a>(&'a Gpu);

impl Capturing<'_> {
    fn end(&self) -> Result<Option<CudaGraph>, DriverError> {
        stream(self.0).end_capture(sys::CUgraphInstantiate_flags(0))
    }
}

impl Drop for Capturing<'_> {
    fn drop(&mut self) {
        if stream(self.0).capture_status() != Ok(sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE) {
            drop(self.end());
        }
    }
}

/// The work that `calls` queue, as a graph. None of it runs.
pub(crate) fn capture(gpu: &Gpu, calls: &mut dyn FnMut() -> Result<()>) -> Result<CudaGraph> {
    let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    stream(gpu).begin_capture(mode).map_err(failed_to("start a capture, which the default stream does not allow"))?;
    let capturing = Capturing(gpu);
    calls()?;
    let graph = capturing.end().map_err(failed_to("capture the calls in a graph"))?;
    Ok(graph.ok_or_else(|| invalid("the captured graph", "missing", "complete"))?)
}

impl Graph {
    pub(super) fn capture(gpu: &Gpu, sets: usize, call: &mut dyn FnMut(usize) -> Result<()>) -> Result<Self> {
        let calls = calls_a_sample(Stopwatch::rough_us(gpu, &mut || call(0))?, sets);
        Ok(Self { graph: capture(gpu, &mut || (0..calls).try_for_each(|number| call(number % sets.max(1))))?, calls })
    }

    pub(super) fn calls(&self) -> usize {
        self.calls
    }

    /// # Safety
    /// The memory that the calls used is still allocated, and stays so until the replay has finished.
    pub(super) unsafe fn replay(&self) -> Result<()> {
        Ok(self.graph.launch().map_err(failed_to("replay a graph"))?)
    }
}

/// The time of a call, from one replay of calls 1 to `count`. Call 0 runs before it, and brings the code into the caches.
///
/// # Safety
/// The memory that the calls use stays allocated until this returns.
pub(super) unsafe fn replay_once(gpu: &Gpu, count: usize, call: &mut dyn FnMut(usize) -> Result<()>) -> Result<f64> {
    /// Longer than the host needs to queue the rest.
    const QUEUEING_CYCLES: u32 = 150_000;
    let graph = capture(gpu, &mut || (1..=count).try_for_each(&mut *call))?;
    graph.upload().map_err(failed_to("upload a graph"))?;
    pause(gpu, QUEUEING_CYCLES)?;
    call(0)?;
    let mut stopwatch = Stopwatch::start(gpu)?;
    graph.launch().map_err(failed_to("replay a graph"))?;
    stopwatch.mark()?;
    Ok(stopwatch.laps_us()?[0] / count as f64)
}

/// Each contender's time for a call, once for each round. With `rests`, the card may idle before each replay.
///
/// # Safety
/// The memory that the calls use stays allocated until this returns.
pub(super) unsafe fn sample(
    gpu: &Gpu,
    contenders: usize,
    sets: usize,
    budget: Budget,
    rests: bool,
    calls: &mut Calls<'_>,
) -> Result<Samples> {
    let capture = |contender| Graph::capture(gpu, sets, &mut |set| calls(contender, set));
    let captured: Vec<Result<Graph>> = (0..contenders).map(capture).collect();
    let graphs: Vec<&Graph> = captured.iter().flatten().collect();
    let rest = |us: f64| pause(gpu, (us * f64::from(gpu.info().sm_clock_mhz)) as u32);
    // All is queued without a wait, behind an untimed replay, so that no replay's lap includes the host's work.
    let laps_us = |rounds: usize, rests_us: Option<&[f64]>| {
        // SAFETY: the caller's promise; the stopwatch waits for the replays.
        let replay = |graph: &Graph| unsafe { graph.replay() };
        graphs.last().map(|graph| replay(graph)).transpose()?;
        let mut stopwatch = Stopwatch::start(gpu)?;
        for (turn, graph) in (0..rounds).flat_map(|_| graphs.iter().enumerate()) {
            rests_us.map(|rests_us| rest(rests_us[turn])).transpose()?;
            stopwatch.mark()?;
            replay(graph)?;
            stopwatch.mark()?;
        }
        stopwatch.laps_us()
    };
    let first_us: Vec<f64> = laps_us(1, None)?.into_iter().skip(1).step_by(2).collect();
    let rests = rests && graphs.iter().zip(&first_us).all(|(graph, us)| us / graph.calls as f64 >= LEAST_HOT_CALL_US);
    let rests_us: Option<Vec<f64>> =
        rests.then(|| first_us.iter().map(|us| (REST_MULTIPLE * us).min(MAX_REST_US)).collect());
    rests.then(|| rest(FIRST_REST_US)).transpose()?;
    let mut samples: Samples =
        captured.iter().map(|graph| graph.as_ref().map(|_| Vec::new()).map_err(Clone::clone)).collect();
    budget.spend(&mut samples, |samples| {
        let laps_us = laps_us(budget.rounds(graphs.len(), first_us.iter().sum()), rests_us.as_deref())?;
        for (turn, (so_far, graph)) in samples.iter_mut().flatten().zip(&graphs).enumerate() {
            let own_laps_us = laps_us[2 * turn + 1..].iter().step_by(2 * graphs.len());
            so_far.extend(own_laps_us.map(|lap_us| lap_us / graph.calls as f64));
        }
        Ok(laps_us.iter().sum())
    })?;
    Ok(samples)
}
