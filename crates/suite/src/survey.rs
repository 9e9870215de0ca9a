//! Times very many schedules of one workload, each once and unverified: the data for a cost model.

use purlin_core::{AnyDevice, PlanOptions};
use purlin_harness::{Effort, OperandSet, Result, Timer, check_room};

use crate::family::{Planner, Setup, Workload};

/// About how long each schedule runs.
const SAMPLE_US: f64 = 500.0;
const MOST_CALLS: usize = 16;

/// A workload's operand sets, each with its packed weights.
pub struct Survey {
    timer: Timer,
    sets: Vec<(OperandSet, Planner)>,
    /// Each sample goes on with the sets that have been out of use for longest, which are cold.
    next: usize,
}

impl Survey {
    /// Allocates and packs.
    pub fn new(device: &AnyDevice, workload: &dyn Workload) -> Result<Self> {
        let (timer, mut setup) = (Timer::new(device, Effort::Quick), Setup::new(device, PlanOptions::new()));
        check_room(&timer, &workload.cost())?;
        let count = timer.cold_sets(workload.cost().step_bytes());
        let sets = OperandSet::many(device, &workload.inputs()?, workload.output(), count)?;
        let with_planner = |set| workload.planner(&mut setup, &set).map(|planner| (set, planner));
        Ok(Self { timer, sets: sets.into_iter().map(with_planner).collect::<Result<_>>()?, next: 0 })
    }

    /// Frees the operands, and gives what times a whole plan on the host: the choice, the fallbacks and the kernels'
    /// handles, but not the scratch.
    pub fn into_planning_us(mut self) -> impl Fn() -> Result<f64> {
        let (options, (_, planner)) = (PlanOptions::new().caller_scratch(), self.sets.swap_remove(0));
        move || {
            let start = std::time::Instant::now();
            planner(&options).map(|_| start.elapsed().as_secs_f64() * 1e6)
        }
    }

    /// The time of a call of the plan that `options` give, which takes about `expected_us`.
    pub fn time_us(&mut self, options: &PlanOptions, expected_us: f64) -> Result<f64> {
        let (calls, first, sets) =
            (((SAMPLE_US / expected_us) as usize).clamp(3, MOST_CALLS), self.next, self.sets.len());
        self.next = (first + calls + 1) % sets;
        let plans = (0..sets.min(calls + 1)).map(|call| self.sets[(first + call) % sets].1(options));
        let mut plans = plans.collect::<Result<Vec<_>>>()?;
        let mut call = |call: usize| Ok((plans[call % sets].run)(&mut self.sets[(first + call) % sets].0)?);
        // SAFETY: plans only queue work, and they and the sets outlive this call.
        unsafe { self.timer.once(calls, &mut call) }
    }
}
