//! Chooses how a problem runs on a GPU. It is a pure function of the problem and the card's description.
#![forbid(unsafe_code)]

use purlin_core::internal::{choose_listed, forced_schedule, no_variant};
use purlin_core::{GpuInfo, PlanOptions, Result};
use purlin_gemm_cuda::{self as engine, Problem, Schedule, Storage};

/// The names of the GPU variants.
pub fn variant_names() -> impl Iterator<Item = &'static str> {
    engine::variants().map(|(_, variant)| variant.name)
}

/// Whether the GPU variant of this name multiplies on the FMA units alone.
pub fn uses_only_fma(name: &str) -> bool {
    engine::variants().any(|(class, variant)| variant.name == name && !class.uses_tensor_cores())
}

/// A lone row lies in memory as its transpose does.
fn as_stored(problem: &Problem) -> Problem {
    let stored = |storage: Storage, rows: usize| Storage { transposed: storage.transposed && rows != 1, ..storage };
    Problem { x: stored(problem.x, problem.m), w: stored(problem.w, problem.n), ..*problem }
}

/// All schedules, from the one that [`schedule`] picks on.
pub(crate) fn ranked(problem: &Problem, card: &GpuInfo) -> Vec<Schedule> {
    engine::ranked(&as_stored(problem), card)
}

pub(crate) fn schedule(problem: &Problem, card: &GpuInfo, options: &PlanOptions) -> Result<Schedule> {
    if let Some(listed) = choose_listed(options, card, problem, || ranked(problem, card))? {
        return Ok(listed);
    }
    let problem = &as_stored(problem);
    let forced = forced_schedule(options, variant_names(), |name| engine::cheapest_of(name, problem, card))?;
    forced.or_else(|| engine::cheapest(problem, card)).ok_or_else(no_variant)
}
