//! Chooses how a problem runs on a GPU. It is a pure function of the problem and the card's description.
#![forbid(unsafe_code)]

mod cost;
mod dot;
mod schedule;
mod tilings;
mod wgmma;

use purlin_core::internal::choose_variant;
use purlin_core::{GpuInfo, PlanOptions, Result};

pub use schedule::Schedule;
pub(super) use schedule::packed_pitch;

use super::problem::Problem;
use super::variants::{VARIANTS, Variant};

/// What a plan adds to a schedule's scratch, so that it can align the caller's.
const SCRATCH_SLACK_BYTES: usize = 256;

/// Why a variant cannot take a problem.
type Obstacle = &'static str;

/// Calls `visit` with each costed schedule of `variant`.
fn for_each_costed(
    variant: &'static Variant,
    problem: &Problem,
    card: &GpuInfo,
    mut visit: impl FnMut(Schedule),
) -> Result<(), Obstacle> {
    tilings::obstacle(variant, problem, card).map_or(Ok(()), Err)?;
    tilings::for_each_schedule(variant, problem, card, |schedule| {
        // Scratch larger than the operands is used only by a variant that is forced and has no other way.
        let scratch_bytes = schedule.scratch_bytes();
        let too_much_scratch = scratch_bytes > 0 && scratch_bytes + SCRATCH_SLACK_BYTES > problem.operand_bytes();
        let cost_us = if too_much_scratch { f64::INFINITY } else { cost::cost_us(&schedule, card) };
        visit(Schedule { cost_us, ..schedule });
    });
    Ok(())
}

fn cheapest_among(
    variant: &'static Variant,
    problem: &Problem,
    card: &GpuInfo,
    allowed: impl Fn(&Schedule) -> bool,
) -> Result<Schedule, Obstacle> {
    let mut best: Option<Schedule> = None;
    for_each_costed(variant, problem, card, |schedule| {
        if allowed(&schedule) && best.as_ref().is_none_or(|best| schedule.cost_us < best.cost_us) {
            best = Some(schedule);
        }
    })?;
    best.ok_or("no launch of it fits this problem on this card")
}

/// The cheapest schedule of `variant`, or why there is none.
pub fn cheapest(variant: &'static Variant, problem: &Problem, card: &GpuInfo) -> Result<Schedule, Obstacle> {
    cheapest_among(variant, problem, card, |_| true)
}

/// The schedule for runs whose strides or alignment the first choice cannot take. It needs no scratch.
pub fn fallback(problem: &Problem, card: &GpuInfo) -> Result<Schedule> {
    choose_variant(VARIANTS, &PlanOptions::new(), |variant| {
        if variant.class.needs_aligned_rows() {
            return Err(String::new());
        }
        let schedule = cheapest_among(variant, problem, card, |schedule| schedule.scratch_bytes() == 0)?;
        Ok((schedule.cost_us, schedule))
    })
}

/// Every schedule that the planner may pick, from the cheapest on.
pub fn ranked(problem: &Problem, card: &GpuInfo) -> Vec<Schedule> {
    let mut schedules = Vec::new();
    for variant in VARIANTS {
        // A variant that cannot take the problem adds nothing.
        let _ = for_each_costed(variant, problem, card, |schedule| schedules.push(schedule));
    }
    schedules.retain(|schedule| schedule.cost_us.is_finite());
    schedules.sort_by(|a, b| a.cost_us.total_cmp(&b.cost_us));
    schedules
}
