//! Chooses how a problem runs on a GPU. It is a pure function of the problem and the card's description.
#![forbid(unsafe_code)]

pub mod correction;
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

/// The schedules of `variant` that are `allowed`, with their costs.
fn costed(
    variant: &'static Variant,
    problem: &Problem,
    card: &GpuInfo,
    allowed: impl Fn(&Schedule) -> bool,
) -> Result<impl Iterator<Item = Schedule>, Obstacle> {
    tilings::obstacle(variant, problem, card).map_or(Ok(()), Err)?;
    let (mut estimated, mut least_us) = (Vec::new(), f64::INFINITY);
    tilings::for_each_schedule(variant, problem, card, |schedule| {
        if allowed(&schedule) {
            // Scratch larger than the operands is used only by a variant that is forced and has no other way.
            let scratch_bytes = schedule.scratch_bytes();
            let fits = scratch_bytes == 0 || scratch_bytes + SCRATCH_SLACK_BYTES <= problem.operand_bytes();
            let estimate = fits.then(|| cost::estimate(&schedule, card));
            least_us = estimate.map_or(least_us, |estimate| estimate.total.min(least_us));
            estimated.push((schedule, estimate));
        }
    });
    Ok(estimated.into_iter().map(move |(schedule, estimate)| {
        let corrected = |estimate| correction::corrected_us(&schedule, &estimate, least_us, card);
        Schedule { cost_us: estimate.map_or(f64::INFINITY, corrected), ..schedule }
    }))
}

fn cheapest_among(
    variant: &'static Variant,
    problem: &Problem,
    card: &GpuInfo,
    allowed: impl Fn(&Schedule) -> bool,
) -> Result<Schedule, Obstacle> {
    let cheapest = costed(variant, problem, card, allowed)?.min_by(|a, b| a.cost_us.total_cmp(&b.cost_us));
    cheapest.ok_or("no launch of it fits this problem on this card")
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
    // A variant that cannot take the problem adds nothing.
    let all = VARIANTS.iter().filter_map(|variant| costed(variant, problem, card, |_| true).ok()).flatten();
    let mut schedules: Vec<_> = all.filter(|schedule| schedule.cost_us.is_finite()).collect();
    schedules.sort_by(|a, b| a.cost_us.total_cmp(&b.cost_us));
    schedules
}
