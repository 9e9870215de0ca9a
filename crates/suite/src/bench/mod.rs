//! The benchmark driver: verifies a workload, then times it beside its peers and a copy.

mod room;
mod trial;

use std::collections::HashMap;

use purlin_core::{AnyDevice, Device};
use purlin_harness::report::{Outcome, Report};
use purlin_harness::{Ceilings, Cost, Effort, Error, Monitor, Result, Timer, copy_timing};

use crate::family::{Family, Workload};
use crate::peers::Library;
use trial::Trial;

/// What kept a workload, or one variant of it, from getting a time.
#[derive(Debug)]
pub enum Setback {
    /// It could not be run, or came out wrong. The report has a result that says so.
    Failed(Error),
    /// None of the variants that were asked for can take it. The report has nothing of it.
    Skipped(String),
}

/// A benchmark in progress. A workload that fails does not keep the next from running.
pub struct Bench {
    timer: Timer,
    /// The names to force. With none, the planner chooses.
    variants: Vec<String>,
    monitor: Result<Monitor>,
    ceilings: Option<Result<Ceilings>>,
    /// By the number of bytes, which several workloads may share.
    copies_us: HashMap<usize, Result<f64>>,
    report: Report,
}

impl Bench {
    /// Each of `variants` that can take a workload gets a result of its own, and `all` stands for every one.
    pub fn new(device: &AnyDevice, effort: Effort, variants: Vec<String>) -> Self {
        let timer = Timer::new(device, effort);
        let monitor = device.as_gpu().map_or(Err(Error::foreign("NVML watches only GPUs")), Monitor::new);
        Self { report: Report::new(&timer), timer, variants, monitor, ceilings: None, copies_us: HashMap::new() }
    }

    /// Reads the workload `name` and runs it.
    pub fn run(&mut self, name: &str) -> Vec<Setback> {
        match crate::parse(name) {
            Ok((family, workload)) => self.run_workload(name, family, &*workload),
            Err(error) => vec![self.fail(name, None, error)],
        }
    }

    /// Runs `workload`, and adds its results to the report under `name`.
    pub fn run_workload(&mut self, name: &str, family: &Family, workload: &dyn Workload) -> Vec<Setback> {
        let forced: Vec<Option<&str>> = match self.variants.as_slice() {
            [] => vec![None],
            asked => family.variants_among(self.timer.device(), asked).into_iter().map(Some).collect(),
        };
        if forced.is_empty() {
            return vec![Setback::Skipped(format!("{} has no such variant", family.name))];
        }
        let trial =
            room::check(&self.timer, &workload.cost()).and_then(|()| Trial::new(&self.timer, workload, &forced));
        let rows = match trial {
            Ok(Trial::Refused(reason)) => return vec![Setback::Skipped(reason)],
            Ok(Trial::Ready(ready)) => ready.run(name, &self.monitor),
            Err(error) => Err(error),
        };
        let rows = rows.unwrap_or_else(|error| vec![Err((None, error))]);
        let add = |row| match row {
            Ok(outcome) => {
                self.add(outcome, &workload.cost());
                None
            }
            Err((variant, error)) => Some(self.fail(name, variant, error)),
        };
        rows.into_iter().filter_map(add).collect()
    }

    fn fail(&mut self, name: &str, variant: Option<String>, error: Error) -> Setback {
        self.report.results.push(Outcome::failed(name, variant.as_deref(), &error));
        Setback::Failed(variant.into_iter().fold(error, Error::context))
    }

    /// The yardsticks come last, when the workload's own memory is free again.
    fn add(&mut self, mut outcome: Outcome, cost: &Cost) {
        let (timer, bytes) = (&self.timer, cost.step_bytes());
        let copy_us = self.copies_us.entry(bytes).or_insert_with(|| Ok(copy_timing(timer, bytes)?.median_us));
        outcome.copy_us = outcome.note("copy_us", copy_us.clone());
        let ceilings = self.ceilings.get_or_insert_with(|| Ceilings::measure(timer));
        outcome.roofline_us = outcome.note("roofline_us", ceilings.as_ref().map(|ceilings| ceilings.roofline_us(cost)));
        self.report.results.push(outcome);
    }

    /// All results, with the ceilings and the versions of the libraries that took part.
    pub fn finish(mut self) -> Report {
        self.report.ceilings = self.ceilings.and_then(Result::ok);
        let driver = self.monitor.and_then(|_| Monitor::driver_version());
        self.report.libraries.extend(driver.map(|version| ("driver".into(), version)));
        for library in [Library::cublaslt(), Library::cudnn()] {
            self.report
                .libraries
                .extend(library.version_if_loaded().map(|version| (library.name().into(), version.into())));
        }
        self.report
    }
}
