//! The whole measurement of a kernel, from its verification to its row in a report.

use std::collections::HashMap;

use purlin_core::{DType, Device};

use crate::ceilings::{Ceilings, copy_timing};
use crate::cost::Cost;
use crate::counters::Profiler;
use crate::error::{Error, Result};
use crate::launches::kernels_of;
use crate::monitor::Monitor;
use crate::operands::OperandSet;
use crate::reference::Reference;
use crate::report::{Outcome, Report};
use crate::room::check_room;
use crate::timing::{Effort, Timer, Timing};
use crate::values::Values;

/// Something to compute: its inputs, the right output, and the least work that it takes.
#[derive(Debug, Clone)]
pub struct Problem {
    name: String,
    inputs: Vec<Values>,
    output: (DType, usize),
    reference: Reference,
    cost: Cost,
}

impl Problem {
    /// A problem whose output is of type `output`. Its cost is that of moving each operand once.
    pub fn new(name: &str, inputs: Vec<Values>, output: DType, reference: Reference) -> Self {
        let (len, bytes) = (reference.len(), inputs.iter().map(Values::bytes).sum::<usize>());
        let cost = Cost::bytes(bytes.saturating_add(len.saturating_mul(output.size_bytes())));
        Self { name: name.into(), inputs, output: (output, len), reference, cost }
    }

    /// It also takes so many operations, counting a multiply-add as two.
    #[must_use]
    pub fn flops(self, flops: f64, arithmetic: crate::Arithmetic) -> Self {
        Self { cost: self.cost.flops(flops, arithmetic), ..self }
    }
}

/// Verifies and times kernels on one device, and gathers their results.
pub struct Session {
    timer: Timer,
    monitor: Result<Monitor>,
    ceilings: Option<Result<Ceilings>>,
    /// By the number of bytes, which several problems may share.
    copies_us: HashMap<usize, Result<f64>>,
    wants_counters: bool,
    profiler: Option<Result<Profiler>>,
    report: Report,
}

impl Session {
    /// A session on `device`.
    pub fn new(device: &impl Device, effort: Effort) -> Self {
        let timer = Timer::new(device, effort);
        let monitor = device.as_gpu().map_or(Err(Error::foreign("NVML watches only GPUs")), Monitor::new);
        let (report, copies_us) = (Report::new(&timer), HashMap::new());
        Self { timer, monitor, ceilings: None, copies_us, wants_counters: false, profiler: None, report }
    }

    /// Also reads hardware counters, after each kernel's timing. Where they cannot be had, the result says why.
    #[must_use]
    pub fn with_counters(self) -> Self {
        Self { wants_counters: true, ..self }
    }

    /// Verifies `call`, times it on cold operands, and adds its result to the report.
    ///
    /// A kernel that is wrong or fails gets a result without a time, and its error is returned.
    ///
    /// # Safety
    /// On a GPU, `call` only queues work on the session's stream, since it is captured in a graph and replayed. Memory
    /// that it uses beside the operand set stays allocated until this returns.
    pub unsafe fn run(
        &mut self,
        problem: &Problem,
        variant: &str,
        mut call: impl FnMut(&mut OperandSet) -> Result<()>,
    ) -> Result<Outcome> {
        // SAFETY: the caller's promise.
        match unsafe { self.measure(problem, variant, &mut call) } {
            Ok(outcome) => Ok(self.add(outcome, &problem.cost).clone()),
            Err(error) => {
                self.report.results.push(Outcome::failed(&problem.name, Some(variant), &error));
                Err(error)
            }
        }
    }

    unsafe fn measure(
        &mut self,
        Problem { name, inputs, output, reference, cost }: &Problem,
        variant: &str,
        call: &mut dyn FnMut(&mut OperandSet) -> Result<()>,
    ) -> Result<Outcome> {
        check_room(&self.timer, cost)?;
        let count = self.timer.cold_sets(cost.bytes);
        let mut sets = OperandSet::many(self.timer.device(), inputs, *output, count)?;
        call(&mut sets[0])?;
        let rel_error = reference.verify(&sets[0].output.read()?)?;
        // SAFETY: the caller's promise, and the sets outlive the call.
        let cold = unsafe { self.timer.time(count, |set| call(&mut sets[set])) }?;
        let mut outcome = Outcome::timed(name, variant, cost, rel_error, cold).with_operands(&sets[0]);
        outcome.inputs = inputs.iter().map(Values::draw).collect();
        sets[count - 1].output.poison()?;
        // SAFETY: as above.
        unsafe { self.complete(&mut outcome, cold, count, &mut |set| call(&mut sets[set])) }?;
        reference.verify(&sets[count - 1].output.read()?).map_err(|error| error.context("after the timed calls"))?;
        if self.wants_counters {
            self.count(&mut outcome, count, &mut |set| call(&mut sets[set]));
        }
        Ok(outcome)
    }

    /// All results, with the ceilings.
    pub fn finish(self) -> Report {
        self.report_so_far()
    }
}

/// The steps of [`Session::run`], for Purlin's own driver, which times peers in between. They change without notice.
#[doc(hidden)]
impl Session {
    pub fn timer(&self) -> &Timer {
        &self.timer
    }

    pub fn report_so_far(&self) -> Report {
        let mut report = self.report.clone();
        report.ceilings = self.ceilings.clone().and_then(Result::ok);
        let driver = self.monitor.as_ref().ok().and_then(|_| Monitor::driver_version().ok());
        report.libraries.extend(driver.map(|version| ("driver".into(), version)));
        report
    }

    pub fn results(&mut self) -> &mut Vec<Outcome> {
        &mut self.report.results
    }

    /// Takes the figures beside the cold time. It makes an ordinary call on the last set.
    ///
    /// # Safety
    /// As for the methods of [`Timer`].
    pub unsafe fn complete(
        &self,
        outcome: &mut Outcome,
        cold: Timing,
        sets: usize,
        call: &mut dyn FnMut(usize) -> Result<()>,
    ) -> Result<()> {
        let timer = if outcome.swept { self.timer.brief() } else { self.timer.clone() };
        if let Some(gpu) = timer.device().as_gpu() {
            outcome.kernels = outcome.note("kernels", kernels_of(gpu, &mut || call(0))).unwrap_or_default();
        }
        // SAFETY: the caller's promise.
        let hot = if sets == 1 { cold } else { unsafe { timer.time(1, &mut *call) }? };
        outcome.hot_us = Some(hot.median_us);
        outcome.eager_us = Some(timer.eager_us(sets, cold.median_us, &mut *call)?);
        let watched = match self.watching_monitor(&timer) {
            // SAFETY: as above.
            Ok(monitor) => Ok(unsafe { monitor.watch_and_time(sets, call) }?),
            Err(reason) => Err(reason),
        };
        let readings;
        (readings, outcome.sustained_us) = outcome.note("sustained_us", watched).unzip();
        outcome.nvml = outcome.note("nvml", readings.map_or_else(|| self.monitor.as_ref().map(Monitor::glance), Ok));
        call(sets - 1)
    }

    /// The monitor, if calls that `timer` times also loop under it.
    fn watching_monitor(&self, timer: &Timer) -> Result<&Monitor> {
        let monitor = self.monitor.as_ref().map_err(Error::clone)?;
        if timer.effort() == Effort::Full { Ok(monitor) } else { Err(Error::foreign("a quick run does not loop")) }
    }

    /// A peer's time in the same loop as ours, if ours gets one.
    ///
    /// # Safety
    /// As for the methods of [`Timer`].
    pub unsafe fn sustained_us(&self, sets: usize, call: &mut dyn FnMut(usize) -> Result<()>) -> Result<Option<f64>> {
        let Ok(monitor) = self.watching_monitor(&self.timer) else { return Ok(None) };
        // SAFETY: the caller's promise.
        Ok(Some(unsafe { monitor.watch_and_time(sets, call) }?.1))
    }

    /// Adds the counters to an outcome that is complete, or else the reason why there are none.
    pub fn count(&mut self, outcome: &mut Outcome, sets: usize, call: &mut dyn FnMut(usize) -> Result<()>) {
        let gpu = self.timer.device().as_gpu().ok_or_else(|| Error::foreign("only GPUs have them; use --device cuda"));
        let profiler = self.profiler.get_or_insert_with(|| Profiler::new(gpu?));
        let kernels = outcome.kernels.iter().map(|kernel| kernel.launches).sum();
        let counters = profiler.as_mut().map_err(|error| error.clone()).and_then(|it| it.count(sets, kernels, call));
        outcome.counters = outcome.note("counters", counters);
        outcome.take_issue_from_counters(&self.report.device);
    }

    /// Holds the outcome against the yardsticks, and adds it. They need memory, so its operands should be freed first.
    pub fn add(&mut self, mut outcome: Outcome, cost: &Cost) -> &Outcome {
        let (timer, bytes) = (&self.timer, cost.bytes);
        let copy_us = self.copies_us.entry(bytes).or_insert_with(|| Ok(copy_timing(timer, bytes)?.median_us));
        outcome.copy_us = outcome.note("copy_us", copy_us.clone());
        let ceilings = self.ceilings.get_or_insert_with(|| Ceilings::measure(timer));
        if let Some(ceilings) = outcome.note("roofline_us", ceilings.as_ref()) {
            outcome.explain(ceilings, cost);
            outcome.take_issue_from_counters(&self.report.device);
        }
        self.report.results.push_mut(outcome)
    }
}
