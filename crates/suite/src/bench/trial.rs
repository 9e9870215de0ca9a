//! One workload's operands, and everything that is verified and timed on them.

use purlin_core::PlanOptions;
use purlin_harness::report::{Outcome, PeerOutcome};
use purlin_harness::{Effort, Error, Monitor, OperandSet, Reference, Result, Timer, Timing, Values};

use crate::family::{Planned, Setup, Workload, is_refusal};
use crate::peers::Peer;

/// Well above any precision that a peer may use, and well below the error of a wrong result.
const WRONG_PEER_ERROR: f64 = 0.05;

/// A result, or the variant that failed and why.
pub(super) type Row = Result<Outcome, (Option<String>, Error)>;

pub(super) enum Trial<'a> {
    Ready(Ready<'a>),
    /// No forced variant can take the workload, for this reason among others.
    Refused(String),
}

pub(super) struct Ready<'a> {
    timer: &'a Timer,
    workload: &'a dyn Workload,
    inputs: Vec<Values>,
    sets: Vec<OperandSet>,
    reference: Reference,
    ours: Vec<Result<Ours, (Option<String>, Error)>>,
}

/// One variant that was found right, with a plan for each operand set.
struct Ours {
    plans: Vec<Planned>,
    pack_us: Option<f64>,
    rel_error: f64,
}

impl Ours {
    fn run(&mut self, sets: &mut [OperandSet], set: usize) -> Result<()> {
        Ok((self.plans[set].run)(&mut sets[set])?)
    }

    fn variant(&self) -> String {
        self.plans[0].variant.clone()
    }
}

/// A peer with its fastest algorithm that is right.
struct Rival {
    peer: Box<dyn Peer>,
    algorithm: usize,
    rel_error: f64,
}

impl<'a> Trial<'a> {
    /// Makes the operands, then plans and verifies each of `forced`, where `None` is the planner's choice.
    pub(super) fn new(timer: &'a Timer, workload: &'a dyn Workload, forced: &[Option<&str>]) -> Result<Self> {
        let inputs = workload.inputs()?;
        let count = timer.cold_sets(workload.cost().step_bytes());
        let sets = OperandSet::many(timer.device(), &inputs, workload.output(), count)?;
        let (mut planned, mut refusal) = (Vec::new(), String::new());
        for &variant in forced {
            let options = variant.into_iter().fold(PlanOptions::new(), PlanOptions::variant);
            let mut setup = Setup::new(timer.device(), options);
            match sets.iter().map(|set| workload.plan(&mut setup, set)).collect::<Result<Vec<_>>>() {
                Ok(plans) => planned.push(Ok((plans, setup.pack_us()))),
                Err(error) if variant.is_some() && is_refusal(&error) => refusal = error.to_string(),
                Err(error) => planned.push(Err((variant.map(String::from), error))),
            }
        }
        if planned.is_empty() {
            return Ok(Self::Refused(refusal));
        }
        let reference = workload.reference(&inputs, if timer.effort() == Effort::Quick { 1000 } else { 10_000 })?;
        let mut ready = Ready { timer, workload, inputs, sets, reference, ours: Vec::new() };
        for planned in planned {
            let ours = planned.and_then(|(mut plans, pack_us)| match ready.verify(&mut plans[0]) {
                Ok(rel_error) => Ok(Ours { plans, pack_us, rel_error }),
                Err(error) => Err((Some(plans[0].variant.clone()), error)),
            });
            ready.ours.push(ours);
        }
        Ok(Self::Ready(ready))
    }
}

impl Ready<'_> {
    fn verify(&mut self, plan: &mut Planned) -> Result<f64> {
        let set = &mut self.sets[0];
        set.output.poison()?;
        (plan.run)(set)?;
        let output = set.output.read()?;
        let rel_error = self.reference.verify(&output)?;
        self.workload.cross_check(&self.inputs, &output).map_err(|error| error.context("against candle"))?;
        Ok(rel_error)
    }

    fn tune(&mut self, mut peer: Box<dyn Peer>) -> Result<Rival> {
        let (algorithms, sets) = (peer.algorithms(), &mut self.sets);
        // SAFETY: a peer only queues work, on the sets and on memory of its own, and both outlive the call.
        let ranking =
            unsafe { self.timer.rank(algorithms, sets.len(), &mut |which, set| peer.run(which, set, &mut sets[set])) }?;
        for algorithm in ranking {
            sets[0].output.poison()?;
            peer.run(algorithm, 0, &mut sets[0])?;
            let rel_error = self.reference.rel_error(&peer.output(&sets[0])?);
            if rel_error <= WRONG_PEER_ERROR {
                return Ok(Rival { peer, algorithm, rel_error });
            }
        }
        Err(Error::foreign("none of its algorithms gave the right result"))
    }

    /// Times our variants and the peers in turns, and then takes each variant's other figures.
    pub(super) fn run(mut self, name: &str, monitor: &Result<Monitor>) -> Result<Vec<Row>> {
        let mut ours = std::mem::take(&mut self.ours);
        let mut right: Vec<&mut Ours> = ours.iter_mut().flatten().collect();
        let entrants = if right.is_empty() {
            Vec::new()
        } else {
            self.workload.peers(self.timer.device(), &self.inputs, &self.sets)
        };
        let (labels, mut rivals): (Vec<_>, Vec<Result<Rival>>) = entrants
            .into_iter()
            .map(|entrant| ((entrant.name, entrant.like_for_like), entrant.peer.and_then(|peer| self.tune(peer))))
            .unzip();

        let (our_count, sets) = (right.len(), &mut self.sets);
        let (contenders, set_count) = (our_count + rivals.len(), sets.len());
        let mut calls = |contender: usize, set: usize| match contender.checked_sub(our_count) {
            None => right[contender].run(sets, set),
            Some(nth) => {
                let rival = rivals[nth].as_mut().map_err(|error| error.clone())?;
                rival.peer.run(rival.algorithm, set, &mut sets[set])
            }
        };
        // SAFETY: plans and peers only queue work, on the sets and on memory of their own, and all outlive the call.
        let mut timings = unsafe { self.timer.in_turns(contenders, set_count, &mut calls) }?;

        let peer_results =
            rivals.into_iter().zip(timings.split_off(our_count)).map(|(rival, timing)| Ok((timing?, rival?.rel_error)));
        let peers: Vec<_> = labels
            .into_iter()
            .zip(peer_results)
            .map(|((name, alike), result)| PeerOutcome::new(name, alike, result))
            .collect();
        let mut timings = timings.into_iter();
        let row = |ours: Result<Ours, _>| {
            let mut ours = ours?;
            let timing = timings.next().expect("every variant that was right has a timing");
            let mut outcome = timing
                .and_then(|timing| self.complete(name, &mut ours, timing, monitor))
                .map_err(|error| (Some(ours.variant()), error))?;
            outcome.peers = peers.clone();
            Ok(outcome)
        };
        Ok(ours.into_iter().map(row).collect())
    }

    fn complete(&mut self, name: &str, ours: &mut Ours, cold: Timing, monitor: &Result<Monitor>) -> Result<Outcome> {
        let mut outcome = Outcome::timed(name, &ours.variant(), &self.workload.cost(), ours.rel_error, cold);
        outcome.pack_us = outcome.note("pack_us", ours.pack_us.ok_or("nothing is packed"));
        let (timer, count, thorough) = (self.timer, self.sets.len(), self.timer.effort() == Effort::Full);
        self.sets[count - 1].output.poison()?;
        let mut call = |set| ours.run(&mut self.sets, set);
        // SAFETY: the plans only queue work, on the sets and on memory of their own, and both outlive the call.
        let hot = if count == 1 { cold } else { unsafe { timer.time(1, &mut call) }? };
        outcome.hot_us = Some(hot.median_us);
        outcome.eager_us = Some(timer.eager_us(count, cold.median_us, &mut call)?);
        let readings = match monitor {
            // SAFETY: as above.
            Ok(monitor) if thorough => Ok(unsafe { monitor.watch(count, &mut call) }?),
            Ok(monitor) => Ok(monitor.glance()),
            Err(absent) if thorough => (0..count).try_for_each(&mut call).map(|()| Err(absent))?,
            Err(absent) => Err(absent),
        };
        outcome.nvml = outcome.note("nvml", readings);
        if thorough {
            // A kernel that keeps state between calls, or starts too early in a chain, is wrong only now.
            self.reference
                .verify(&self.sets[count - 1].output.read()?)
                .map_err(|error| error.context("after the timed calls"))?;
        }
        Ok(outcome)
    }
}
