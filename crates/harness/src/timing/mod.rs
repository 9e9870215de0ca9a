//! Timing calls: by replaying CUDA graphs on a GPU, and by the wall clock on the CPU.

mod graph;
mod wall;

use std::time::{Duration, Instant};

use purlin_core::internal::Kind;
use purlin_core::{AnyDevice, Device};

use crate::error::Result;
pub(crate) use graph::capture;
use graph::{Graph, Stopwatch};

/// Operand sets cover this many times the L2, so that none is still there when its turn comes again.
const L2_MULTIPLE: usize = 4;
const MAX_SETS: usize = 400;
/// A sample is a batch of calls about this long, beside which the clock's and the graph's own costs are small.
const SAMPLE_US: f64 = 1000.0;
const MAX_CALLS_A_SAMPLE: usize = 1000;
/// The noise over the root of the number of samples, which is about the median's standard error.
const NOISE_GOAL: f64 = 0.0025;

/// Makes one call of a contender, by its number, on an operand set, by its number.
pub type Calls<'a> = dyn FnMut(usize, usize) -> Result<()> + 'a;

/// Each contender's times for a call, or why it has none.
type Samples = Vec<Result<Vec<f64>>>;

/// How long to measure.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Effort {
    /// A few samples, and no window for NVML.
    Quick,
    /// Enough samples for figures that repeat.
    #[default]
    Full,
}

/// The time of one call.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Timing {
    /// The median of the samples.
    pub median_us: f64,
    /// The distance between their quartiles, as a share of the median.
    pub noise: f64,
    /// How many there were.
    pub samples: usize,
}

impl Timing {
    fn of(mut samples_us: Vec<f64>) -> Self {
        samples_us.sort_by(f64::total_cmp);
        let quantile = |share: f64| {
            let rank = share * (samples_us.len() - 1) as f64;
            let (below, above) = (samples_us[rank as usize], samples_us[rank.ceil() as usize]);
            below + (above - below) * rank.fract()
        };
        let median_us = quantile(0.5);
        let noise = (quantile(0.75) - quantile(0.25)) / median_us.max(f64::MIN_POSITIVE);
        Self { median_us, noise, samples: samples_us.len() }
    }

    /// Whether the median is known to about a quarter of a percent, at which sampling stops.
    pub fn is_settled(&self) -> bool {
        self.noise <= NOISE_GOAL * (self.samples as f64).sqrt()
    }
}

/// How much sampling each contender gets: batches of about `us`, until all have settled or `limit_us` would pass.
#[derive(Debug, Clone, Copy)]
struct Budget {
    us: f64,
    least_rounds: usize,
    limit_us: f64,
}

impl Budget {
    fn rounds(self, contenders: usize, round_us: f64) -> usize {
        ((self.us * contenders as f64 / round_us) as usize).clamp(self.least_rounds, 300)
    }

    /// Calls `batch`, which adds to each contender's samples and returns how long it took, as often as is needed.
    fn spend(self, samples: &mut Samples, mut batch: impl FnMut(&mut Samples) -> Result<f64>) -> Result<()> {
        let mut spent_us = 0.0;
        loop {
            let batch_us = batch(samples)?;
            spent_us += batch_us;
            let working = || samples.iter().flatten();
            let is_settled = working().all(|samples| Timing::of(samples.clone()).is_settled());
            if is_settled || spent_us + batch_us > self.limit_us * working().count() as f64 {
                return Ok(());
            }
        }
    }
}

/// How many calls of `call_us` make a sample. Every set gets the same number.
fn calls_a_sample(call_us: f64, sets: usize) -> usize {
    ((SAMPLE_US / call_us) as usize).clamp(1, MAX_CALLS_A_SAMPLE).next_multiple_of(sets.max(1))
}

/// Times calls on one device.
///
/// The methods that are `unsafe` replay calls without making them again. Their common condition is that on a GPU a
/// call only queues work on the timer's device, and that the memory which it uses stays allocated until they return.
#[derive(Debug, Clone)]
pub struct Timer {
    device: AnyDevice,
    effort: Effort,
    rests: bool,
}

impl Timer {
    /// A timer for `device`.
    pub fn new(device: &impl Device, effort: Effort) -> Self {
        Self { device: device.to_any(), effort, rests: true }
    }

    /// The device.
    pub fn device(&self) -> &AnyDevice {
        &self.device
    }

    /// How long it measures.
    pub fn effort(&self) -> Effort {
        self.effort
    }

    /// The same timer with the least effort, for choosing among candidates and for lesser figures.
    #[doc(hidden)]
    #[must_use]
    pub fn brief(&self) -> Self {
        Self { rests: false, ..Self::new(&self.device, Effort::Quick) }
    }

    /// How many operand sets of `bytes` each keep a GPU's cache cold. The CPU is timed on one.
    pub fn cold_sets(&self, bytes: usize) -> usize {
        self.device.as_gpu().map_or(1, |gpu| (L2_MULTIPLE * gpu.info().l2_bytes / bytes.max(1) + 1).min(MAX_SETS))
    }

    fn budget(&self) -> Budget {
        match (self.device.kind(), self.effort) {
            (Kind::Gpu(_), Effort::Quick) => Budget { us: 3e3, least_rounds: 3, limit_us: 15e3 },
            (Kind::Gpu(_), Effort::Full) => Budget { us: 20e3, least_rounds: 9, limit_us: 400e3 },
            (Kind::Cpu(_), Effort::Quick) => Budget { us: 10e3, least_rounds: 2, limit_us: 10e3 },
            (Kind::Cpu(_), Effort::Full) => Budget { us: 200e3, least_rounds: 5, limit_us: 1e6 },
        }
    }

    /// Times each of `contenders` on all of `sets` in rotation. They take turns, so that drift hits all alike.
    ///
    /// One that fails gets its error, and the others go on.
    ///
    /// # Safety
    /// See [`Timer`].
    #[doc(hidden)]
    pub unsafe fn in_turns(
        &self,
        contenders: usize,
        sets: usize,
        calls: &mut Calls<'_>,
    ) -> Result<Vec<Result<Timing>>> {
        let samples = match self.device.kind() {
            Kind::Cpu(_) => wall::sample(contenders, sets, self.budget(), calls)?,
            // SAFETY: the caller's promise.
            Kind::Gpu(gpu) => unsafe { graph::sample(gpu, contenders, sets, self.budget(), self.rests, calls) }?,
        };
        Ok(samples.into_iter().map(|samples| samples.map(Timing::of)).collect())
    }

    /// Times `call` on all of `sets` in rotation.
    ///
    /// # Safety
    /// See [`Timer`].
    pub unsafe fn time(&self, sets: usize, mut call: impl FnMut(usize) -> Result<()>) -> Result<Timing> {
        // SAFETY: the caller's promise.
        unsafe { self.in_turns(1, sets, &mut |_, set| call(set)) }?.remove(0)
    }

    /// The time of a call from one sample, for timing very many. `call` gets the numbers up to `count`; 0 is not timed.
    ///
    /// # Safety
    /// See [`Timer`].
    #[doc(hidden)]
    pub unsafe fn once(&self, count: usize, call: &mut dyn FnMut(usize) -> Result<()>) -> Result<f64> {
        match self.device.kind() {
            Kind::Cpu(_) => {
                call(0)?;
                Ok(wall::elapsed_us(&mut || (1..=count).try_for_each(&mut *call))? / count as f64)
            }
            // SAFETY: the caller's promise.
            Kind::Gpu(gpu) => unsafe { graph::replay_once(gpu, count, call) },
        }
    }

    /// The candidates that work, from the fastest to the slowest. If there are some and all fail, the first's error.
    ///
    /// # Safety
    /// See [`Timer`].
    #[doc(hidden)]
    pub unsafe fn rank(&self, candidates: usize, sets: usize, calls: &mut Calls<'_>) -> Result<Vec<usize>> {
        if candidates == 1 {
            return calls(0, 0).map(|()| vec![0]);
        }
        let once: Vec<_> = (0..candidates).map(|candidate| self.rough_us(&mut || calls(candidate, 0))).collect();
        let mut rough: Vec<(usize, f64)> =
            (0..).zip(&once).filter_map(|(n, us)| Some((n, *us.as_ref().ok()?))).collect();
        rough.sort_by(|a, b| a.1.total_cmp(&b.1));
        let Some(&(_, least_us)) = rough.first() else {
            return once.into_iter().try_for_each(|us| us.map(drop)).map(|()| Vec::new());
        };
        // One warm call, with the host's share in it, only rules out those that are far behind.
        let (close, behind) = rough.split_at(rough.partition_point(|&(_, us)| us <= 2.0 * least_us + 30.0));
        // SAFETY: the caller's promise.
        let timings = unsafe { self.brief().in_turns(close.len(), sets, &mut |nth, set| calls(close[nth].0, set)) }?;
        let mut timed: Vec<_> =
            close.iter().zip(timings).filter_map(|(c, time)| Some((c.0, time.ok()?.median_us))).collect();
        timed.sort_by(|a, b| a.1.total_cmp(&b.1));
        Ok(timed.iter().chain(behind).map(|&(candidate, _)| candidate).collect())
    }

    /// The time of one call, after another that loads its code.
    fn rough_us(&self, call: &mut dyn FnMut() -> Result<()>) -> Result<f64> {
        match self.device.kind() {
            Kind::Cpu(_) => call().and_then(|()| wall::elapsed_us(call)),
            Kind::Gpu(gpu) => Stopwatch::rough_us(gpu, call),
        }
    }

    /// The host's wall time for each of many ordinary calls, which take about `call_us` on the device.
    #[doc(hidden)]
    pub fn eager_us(&self, sets: usize, call_us: f64, mut call: impl FnMut(usize) -> Result<()>) -> Result<f64> {
        let count = ((self.budget().us / 2.0 / call_us) as usize).clamp(1, 2000);
        self.device.synchronize()?;
        let start = Instant::now();
        (0..count).try_for_each(|number| call(number % sets.max(1)))?;
        self.device.synchronize()?;
        Ok(start.elapsed().as_secs_f64() * 1e6 / count as f64)
    }

    /// Keeps a GPU busy with `call`, as when it is timed, until `done`. Returns the time of a call after `settle`.
    pub(crate) unsafe fn sustain(
        gpu: &purlin_core::Gpu,
        sets: usize,
        call: &mut dyn FnMut(usize) -> Result<()>,
        settle: Duration,
        done: &dyn Fn() -> bool,
    ) -> Result<f64> {
        let graph = Graph::capture(gpu, sets, call)?;
        let busy_until = |done: &dyn Fn() -> bool| {
            let (start, mut calls) = (Instant::now(), 0);
            while calls == 0 || !done() {
                for _ in 0..10 {
                    // SAFETY: the caller's promise.
                    unsafe { graph.replay() }?;
                    calls += graph.calls();
                }
                gpu.synchronize()?;
            }
            Ok(start.elapsed().as_secs_f64() * 1e6 / calls as f64)
        };
        let settled = Instant::now() + settle;
        busy_until(&|| Instant::now() >= settled)?;
        busy_until(done)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outlier_moves_neither_median_nor_noise() {
        assert_eq!(Timing::of(vec![11.0, 900.0, 10.0, 9.0, 8.0]), Timing { median_us: 10.0, noise: 0.2, samples: 5 });
        assert_eq!(Timing::of(vec![1.0, 3.0]).median_us, 2.0);
    }

    #[test]
    fn sampling_stops_at_the_noise_goal_or_the_time_limit() {
        let batches = |spread: f64| {
            let mut samples = vec![Ok(Vec::new()), Err(crate::Error::foreign("it failed"))];
            let batch = |samples: &mut Samples| {
                samples[0].as_mut().unwrap().extend([1.0 - spread, 1.0 + spread].repeat(8));
                Ok(10.0)
            };
            Budget { us: 10.0, least_rounds: 16, limit_us: 95.0 }.spend(&mut samples, batch).unwrap();
            samples.remove(0).unwrap().len() / 16
        };
        assert_eq!([0.001, 0.009, 0.1].map(batches), [1, 4, 9]);
    }

    #[test]
    fn a_sample_visits_every_set_equally() {
        assert_eq!(calls_a_sample(10.0, 77), 154);
        assert_eq!(calls_a_sample(1e6, 3), 3);
        assert_eq!(calls_a_sample(0.0, 1), MAX_CALLS_A_SAMPLE);
    }
}
