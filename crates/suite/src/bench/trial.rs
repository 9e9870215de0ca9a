//! One workload's operands, and everything that is verified and timed on them.

use purlin_core::{AnyDevice, Device};
use purlin_harness::report::{Outcome, PeerOutcome};
use purlin_harness::{Effort, Error, OperandSet, Reference, Result, Session, Timer, Timing, Values, check_room};

use super::selection::Entry;
use crate::family::{Planned, Setup, StandIn, Workload, is_refusal};
use crate::peers::Peer;

/// Well above any precision that a peer may use, and well below the error of a wrong result.
const WRONG_PEER_ERROR: f64 = 0.05;

/// A result, or why an entry has none.
type Row = (Entry, Result<Outcome>);

pub(super) struct Trial<'a> {
    session: &'a Session,
    name: &'a str,
    workload: &'a dyn Workload,
    inputs: Vec<Values>,
    sets: Vec<OperandSet>,
    stand_in: Option<StandIn>,
    /// It is worked out when the first variant needs it.
    reference: Option<Result<Reference>>,
    refusal: String,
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
}

/// A peer with its fastest algorithm that is right.
struct Rival {
    peer: Box<dyn Peer>,
    algorithm: usize,
    rel_error: f64,
}

/// The inputs, and enough operand sets of them to keep the cache cold.
pub(super) fn set_up(timer: &Timer, workload: &dyn Workload) -> Result<(Vec<Values>, Vec<OperandSet>)> {
    check_room(timer, &workload.cost())?;
    let (inputs, count) = (workload.inputs()?, timer.cold_sets(workload.cost().step_bytes()));
    let sets = OperandSet::many(timer.device(), &inputs, workload.output(), count)?;
    Ok((inputs, sets))
}

/// A plan for each set, and the time of packing.
pub(super) fn plan_each(
    device: &AnyDevice,
    workload: &dyn Workload,
    entry: &Entry,
    sets: &[OperandSet],
) -> Result<(Vec<Planned>, Option<f64>)> {
    let mut setup = Setup::new(device, entry.options());
    let plans = sets.iter().map(|set| workload.plan(&mut setup, set)).collect::<Result<_>>()?;
    Ok((plans, setup.pack_us()))
}

impl<'a> Trial<'a> {
    pub(super) fn new(session: &'a Session, name: &'a str, workload: &'a dyn Workload) -> Result<Self> {
        let (inputs, sets) = set_up(session.timer(), workload)?;
        let stand_in = workload.stand_in(session.timer().device(), &inputs)?;
        Ok(Self { session, name, workload, inputs, sets, stand_in, reference: None, refusal: String::new() })
    }

    /// The rows of the entries that can take the workload, and why the last of the others cannot.
    pub(super) fn run(mut self, groups: Vec<Vec<Entry>>) -> (Vec<Row>, String) {
        let mut rows = Vec::new();
        for group in groups {
            let swept = group.iter().any(|entry| entry.swept);
            let (entries, mut ours): (Vec<_>, Vec<_>) =
                group.into_iter().filter_map(|entry| self.prepare(entry)).unzip();
            let (timings, peers) = match self.time(ours.iter_mut().flatten().collect(), swept) {
                Ok(both) => both,
                Err(error) => (vec![Err(error); ours.len()], Vec::new()),
            };
            let mut timings = timings.into_iter();
            for (entry, ours) in entries.into_iter().zip(ours) {
                let outcome = ours.and_then(|mut ours| {
                    let timing = timings.next().expect("every variant that was right has a timing")?;
                    self.complete(&entry, &mut ours, timing, &peers)
                });
                rows.push((entry, outcome));
            }
            // A fault on the device spoils the context, and every later variant would be blamed for it.
            if !rows.is_empty() && self.session.timer().device().synchronize().is_err() {
                break;
            }
        }
        (rows, self.refusal)
    }

    /// The workload and the inputs whose result ours is held against.
    fn checked(&self) -> (&dyn Workload, &[Values]) {
        self.stand_in.as_ref().map_or((self.workload, &self.inputs), |(workload, inputs)| (&**workload, inputs))
    }

    fn reference(&mut self) -> Result<&Reference> {
        let samples = if self.session.timer().effort() == Effort::Quick { 1000 } else { 10_000 };
        let (known, (workload, inputs)) = (self.reference.take(), self.checked());
        let reference = known.unwrap_or_else(|| workload.reference(inputs, samples));
        self.reference.insert(reference).as_ref().map_err(Error::clone)
    }

    /// Plans and verifies `entry`, unless it cannot take the workload. One that fails is named by its variant.
    fn prepare(&mut self, entry: Entry) -> Option<(Entry, Result<Ours>)> {
        match plan_each(self.session.timer().device(), self.workload, &entry, &self.sets) {
            Err(error) if entry.variant.is_some() && is_refusal(&error) => {
                self.refusal = error.to_string();
                None
            }
            Err(error) => Some((entry, Err(error))),
            Ok((mut plans, pack_us)) => {
                let entry = Entry { variant: Some(plans[0].variant.clone()), ..entry };
                Some((entry, self.verify(&mut plans[0]).map(|rel_error| Ours { plans, pack_us, rel_error })))
            }
        }
    }

    fn verify(&mut self, plan: &mut Planned) -> Result<f64> {
        let set = &mut self.sets[0];
        set.output.poison()?;
        plan.write_output(set)?;
        let output = set.output.read()?;
        let rel_error = self.reference()?.verify(&output)?;
        let (workload, inputs) = self.checked();
        workload.cross_check(inputs, &output).map_err(|error| error.context("against candle"))?;
        Ok(rel_error)
    }

    fn tune(&mut self, mut peer: Box<dyn Peer>) -> Result<Rival> {
        let (algorithms, sets, timer) = (peer.algorithms(), &mut self.sets, self.session.timer());
        // SAFETY: a peer only queues work, on the sets and on memory of its own, and both outlive the call.
        let ranking =
            unsafe { timer.rank(algorithms, sets.len(), &mut |which, set| peer.run(which, set, &mut sets[set])) }?;
        for algorithm in ranking {
            self.sets[0].output.poison()?;
            peer.run(algorithm, 0, &mut self.sets[0])?;
            let output = peer.output(&self.sets[0])?;
            let rel_error = self.reference()?.rel_error(&output);
            if rel_error <= WRONG_PEER_ERROR {
                return Ok(Rival { peer, algorithm, rel_error });
            }
        }
        Err(Error::foreign("none of its algorithms gave the right result"))
    }

    /// Times our variants and the peers in turns. A row of a sweep is timed briefly and alone.
    fn time(&mut self, mut ours: Vec<&mut Ours>, swept: bool) -> Result<(Vec<Result<Timing>>, Vec<PeerOutcome>)> {
        let timer = if swept { self.session.timer().brief() } else { self.session.timer().clone() };
        let entrants = if swept || ours.is_empty() {
            Vec::new()
        } else {
            self.workload.peers(timer.device(), &self.inputs, &self.sets)
        };
        let (labels, mut rivals): (Vec<_>, Vec<Result<Rival>>) = entrants
            .into_iter()
            .map(|entrant| ((entrant.name, entrant.like_for_like), entrant.peer.and_then(|peer| self.tune(peer))))
            .unzip();

        let (our_count, sets) = (ours.len(), &mut self.sets);
        let (contenders, set_count) = (our_count + rivals.len(), sets.len());
        let mut calls = |contender: usize, set: usize| match contender.checked_sub(our_count) {
            None => ours[contender].run(sets, set),
            Some(nth) => {
                let rival = rivals[nth].as_mut().map_err(|error| error.clone())?;
                rival.peer.run(rival.algorithm, set, &mut sets[set])
            }
        };
        // SAFETY: plans and peers only queue work, on the sets and on memory of their own, and all outlive the call.
        let mut timings = unsafe { timer.in_turns(contenders, set_count, &mut calls) }?;

        let mut peers = Vec::new();
        for (((name, alike), rival), timing) in labels.into_iter().zip(rivals).zip(timings.split_off(our_count)) {
            let (mut sustained_us, session) = (None, self.session);
            let result = rival.and_then(|Rival { mut peer, algorithm, rel_error }| {
                let (timing, mut call) = (timing?, |set: usize| peer.run(algorithm, set, &mut sets[set]));
                // SAFETY: as above.
                sustained_us = unsafe { session.sustained_us(set_count, &mut call) }?;
                Ok((timing, rel_error))
            });
            peers.push_mut(PeerOutcome::new(name, alike, result)).sustained_us = sustained_us;
        }
        Ok((timings, peers))
    }

    fn complete(&mut self, entry: &Entry, ours: &mut Ours, cold: Timing, peers: &[PeerOutcome]) -> Result<Outcome> {
        let timed = Outcome::timed(self.name, &ours.plans[0].variant, &self.workload.cost(), ours.rel_error, cold);
        let (mut outcome, count) = (entry.mark(timed).with_operands(&self.sets[0]), self.sets.len());
        outcome.pack_us = outcome.note("pack_us", ours.pack_us.ok_or("nothing is packed"));
        (outcome.peers, outcome.inputs) = (peers.to_vec(), self.workload.draws(&self.inputs));
        self.sets[count - 1].output.poison()?;
        // SAFETY: the plans only queue work, on the sets and on memory of their own, and both outlive the call.
        unsafe { self.session.complete(&mut outcome, cold, count, &mut |set| ours.run(&mut self.sets, set)) }?;
        if self.session.timer().effort() == Effort::Full {
            // A kernel that keeps state between calls, or starts too early in a chain, is wrong only now.
            ours.plans[count - 1].complete_output(&mut self.sets[count - 1])?;
            let output = self.sets[count - 1].output.read()?;
            self.reference()?.verify(&output).map_err(|error| error.context("after the timed calls"))?;
        }
        Ok(outcome)
    }
}
