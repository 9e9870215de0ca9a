//! The benchmark driver: verifies a workload, then times it beside its peers and a copy.

mod selection;
mod trial;

use purlin_core::AnyDevice;
use purlin_harness::report::{Outcome, Report};
use purlin_harness::{Effort, Error, OperandSet, Result, Session};
use selection::Entry;
pub use selection::{Blocks, Selection};
use trial::{Trial, plan_each, set_up};

use crate::family::{Family, Workload};
use crate::peers::Library;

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
    session: Session,
    selection: Selection,
    /// How each result that was timed came about, by its place in the report.
    timed: Vec<(usize, Entry)>,
}

impl Bench {
    /// A benchmark of what `selection` asks for.
    pub fn new(device: &AnyDevice, effort: Effort, selection: Selection) -> Self {
        Self { session: Session::new(device, effort), selection, timed: Vec::new() }
    }

    /// Reads the workload `name` and runs it.
    pub fn run(&mut self, name: &str) -> Vec<Setback> {
        match crate::parse(name) {
            Ok((family, workload)) => self.run_workload(name, family, &*workload),
            Err(error) => vec![self.fail(name, &Entry::default(), error)],
        }
    }

    /// Runs `workload`, and adds its results to the report under `name`.
    pub fn run_workload(&mut self, name: &str, family: &Family, workload: &dyn Workload) -> Vec<Setback> {
        let groups = self.selection.groups(self.session.timer().device(), family, workload);
        if groups.is_empty() {
            return vec![Setback::Skipped(format!("{} has no such variant", family.name))];
        }
        // The trial ends here, so that the yardsticks find the workload's memory free again.
        let (rows, refusal) = match Trial::new(&self.session, name, workload) {
            Ok(trial) => trial.run(groups),
            Err(error) => return vec![self.fail(name, &Entry::default(), error)],
        };
        if rows.is_empty() {
            return vec![Setback::Skipped(refusal)];
        }
        let add = |(entry, outcome): (Entry, Result<Outcome>)| match outcome {
            Ok(outcome) => {
                let cost = workload.variant_cost(outcome.variant.as_deref().unwrap_or_default());
                self.timed.push((self.session.results().len(), entry));
                self.session.add(outcome, &cost);
                None
            }
            Err(error) => Some(self.fail(name, &entry, error)),
        };
        rows.into_iter().filter_map(add).collect()
    }

    fn fail(&mut self, name: &str, entry: &Entry, error: Error) -> Setback {
        self.session.results().push(entry.mark(Outcome::failed(name, entry.variant.as_deref(), &error)));
        Setback::Failed(entry.variant.iter().fold(error, Error::context))
    }

    /// Adds hardware counters to the results of the workload `name`. It should follow all timing, since the profiler
    /// stays hooked into the driver.
    pub fn count(&mut self, name: &str) {
        let mut operands = None;
        for (place, entry) in &self.timed {
            if self.session.results()[*place].workload != name {
                continue;
            }
            let timer = self.session.timer().clone();
            let prepare = || -> Result<(Box<dyn Workload>, Vec<OperandSet>)> {
                let (_, workload) = crate::parse(name)?;
                set_up(&timer, &*workload).map(|(_, sets)| (workload, sets))
            };
            let mut outcome = std::mem::take(&mut self.session.results()[*place]);
            let counted = operands.get_or_insert_with(prepare).as_mut().map_err(|error| error.clone()).and_then(
                |(workload, sets)| {
                    let (mut plans, _) = plan_each(timer.device(), &**workload, entry, sets)?;
                    self.session.count(&mut outcome, plans.len(), &mut |set| Ok((plans[set].run)(&mut sets[set])?));
                    Ok(())
                },
            );
            outcome.note("counters", counted);
            self.session.results()[*place] = outcome;
        }
    }

    /// The results so far, with the ceilings and the versions of the libraries that took part.
    pub fn report(&self) -> Report {
        let mut report = self.session.report_so_far();
        for library in [Library::cublaslt(), Library::cudnn()] {
            report.libraries.extend(library.version_if_loaded().map(|version| (library.name().into(), version.into())));
        }
        report
    }
}
