//! Chooses among a problem's schedules by the clock.
#![forbid(unsafe_code)]

use purlin_core::internal::{fastest, forced_variant, remember};
use purlin_core::{Gpu, PlanOptions, Result};

use crate::planner::{Schedule, ranked};
use crate::problem::Problem;

/// The fastest that `options` allow, which their tuning notes. `load` readies a trial, and `run` makes one call of it.
pub(crate) fn fastest_schedule<Trial>(
    gpu: &Gpu,
    problem: &Problem,
    options: &PlanOptions,
    load: impl FnMut(&Schedule) -> Result<Trial>,
    run: impl FnMut(&mut Trial) -> Result<()>,
) -> Result<Option<Schedule>> {
    let mut schedules = ranked(problem, gpu.info());
    schedules.retain(|schedule| forced_variant(options).is_none_or(|name| name == schedule.variant()));
    let best = fastest(gpu, schedules, Schedule::cost_us, load, run)?;
    best.map(|best| remember(options, gpu.info(), problem, &best).map(|()| best)).transpose()
}
