//! Chooses the GPU variant and its launches, from the problem and a plain description of the card.
#![forbid(unsafe_code)]

mod cost;
pub(crate) mod generated;
pub(crate) mod linear;
mod stage;
mod tiled;
mod tuned;

use std::cell::LazyCell;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use purlin_core::internal::{Variant, choose_listed, choose_variant, forced_variant};
use purlin_core::{DType, GpuInfo, PlanOptions, Result};

use crate::by_axis::{AxisByAxis, Part, Role};
use crate::generator::{DEPTHS, LEAST_GAIN, Marching};
use crate::problem::Problem;
use crate::stencil::Stencil;
use crate::variants::{Algorithm, VARIANTS};
pub(crate) use cost::{COPY_EFFICIENCY, LAUNCH_US, fma_cost};
use stage::fastest;
pub(crate) use stage::{Entry, Stage, Tiling, VECTOR_BYTES, WARP, vector_len};
use tiled::TiledPlanner;
pub(crate) use tiled::{Tile, piece_runs};

/// A kernel for a pass of several steps.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Fused {
    Tiled(Stage),
    Generated(usize, Arc<Marching>),
}

impl Fused {
    pub(crate) fn steps(&self) -> usize {
        match *self {
            Self::Tiled(Stage { tiling: Tiling { steps, .. }, .. }) | Self::Generated(steps, _) => steps,
        }
    }

    fn time_us(&self) -> f64 {
        match self {
            Self::Tiled(stage) => stage.time_us,
            Self::Generated(_, marching) => marching.time_us,
        }
    }
}

/// What a plan launches.
#[derive(Debug, Clone, PartialEq)]
pub struct Schedule {
    pub(crate) variant: Algorithm,
    dtype: DType,
    /// What makes most of the steps, then one for those left over if they are two or more. It may be empty.
    pub(crate) fused: Vec<Fused>,
    /// For a step that is not fused.
    pub(crate) single: Stage,
    /// For operands whose columns are not neighbours in memory.
    pub(crate) general: Stage,
    /// If the step is made [axis by axis](AxisByAxis), the `single` and `general` stages of each part.
    pub(crate) parts: Option<Vec<[Stage; 2]>>,
    /// It makes the steps that are not fused, in place of `single` and `general`.
    pub(crate) generated: Option<generated::Step>,
    cost_us: f64,
}

impl Schedule {
    pub(crate) fn cost_us(&self) -> f64 {
        self.cost_us
    }
}

/// It prints the name under which tunings store it, and with `{:#}` its launch.
impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = self.fused.first().map_or(1, Fused::steps);
        if !f.alternate() {
            return write!(f, "{},steps={steps}", self.variant.name());
        }
        write!(f, "{}: ", self.variant.name())?;
        if steps > 1 {
            write!(f, "{steps} steps by ")?;
        }
        match (self.fused.first(), &self.generated, &self.parts) {
            (Some(Fused::Tiled(stage)), ..) => stage.describe(self.dtype, f),
            (Some(Fused::Generated(_, marching)), ..) => write!(f, "{marching}"),
            (_, Some(step), _) => write!(f, "{}; an update by {}", step.usual(), step.updating),
            (_, _, Some(parts)) => {
                let names: Vec<String> = parts.iter().map(|[single, _]| single.entry.name(self.dtype)).collect();
                f.write_str(&names.join(", "))
            }
            _ => self.single.describe(self.dtype, f),
        }
    }
}

/// The schedule that `options` ask for, or else the fastest.
pub fn schedule(problem: &Problem, card: &GpuInfo, options: &PlanOptions) -> Result<Schedule> {
    if let Some(listed) = choose_listed(options, card, problem, || ranked(problem, card))? {
        return Ok(listed);
    }
    let schedules_of = schedules_of(problem, card);
    let is_free = forced_variant(options).is_none();
    let for_factors = problem.factors.as_ref().filter(|_| is_free).and_then(|_| best_for_factors(problem, card));
    let is_wanted = |variant: Algorithm| match for_factors {
        Some(best) if best.sums_factors() || variant.sums_factors() => variant == best,
        _ => variant != Algorithm::Generated || may_compile(problem, card),
    };
    choose_variant(VARIANTS, options, |&variant| {
        if is_free && !is_wanted(variant) {
            return Err(String::new());
        }
        let best = schedules_of(variant)?.into_iter().min_by(|a, b| a.cost_us.total_cmp(&b.cost_us));
        best.map(|best| (best.cost_us, best)).ok_or_else(String::new)
    })
}

/// Where a tuned kernel takes the taps, a plan needs no compiler.
fn may_compile(problem: &Problem, card: &GpuInfo) -> bool {
    tuned::stage(problem, card).is_err()
}

/// This is decided for one step of the whole grid, so that the bits depend on neither the steps nor the box.
fn best_for_factors(problem: &Problem, card: &GpuInfo) -> Option<Algorithm> {
    let whole = Problem { steps: 1, written: problem.axes.map(|axis| 0..axis.output_size()), ..problem.clone() };
    ranked(&whole, card).first().map(|best| best.variant)
}

/// Each variant with each number of steps a pass, from the cheapest on.
pub(crate) fn ranked(problem: &Problem, card: &GpuInfo) -> Vec<Schedule> {
    let mut schedules: Vec<_> = VARIANTS.iter().copied().flat_map(schedules_of(problem, card)).flatten().collect();
    schedules.sort_by(|a, b| a.cost_us.total_cmp(&b.cost_us));
    schedules
}

/// What gives a variant's schedules, or the reason why it has none.
fn schedules_of<'a>(problem: &'a Problem, card: &'a GpuInfo) -> impl Fn(Algorithm) -> Result<Vec<Schedule>, String> {
    let (general, tiled) = (tiled::general(problem, card), TiledPlanner::new(problem, card));
    let tiled_step = tiled.stage(1);
    let best_step = best_step(problem, card, tiled_step.clone(), general);
    let generated = LazyCell::new(move || generated::Step::new(problem, card));
    move |variant| {
        if !problem.has_taps() && !variant.sums_factors() {
            return Err(format!("it needs at most {} weights that are not zero", Stencil::MAX_TAPS));
        }
        let single = match variant {
            Algorithm::Tuned => tuned::stage(problem, card)?,
            Algorithm::Fused(rank) if rank != problem.rank => return Err(format!("it needs a {rank}-D grid")),
            Algorithm::Fused(_) | Algorithm::FusedTiled if problem.steps < 2 => {
                return Err("it needs at least 2 steps".into());
            }
            Algorithm::Tiled => tiled_step.clone()?,
            Algorithm::General => general,
            Algorithm::Fused(_) | Algorithm::FusedTiled | Algorithm::AxisByAxis | Algorithm::Generated => best_step,
        };
        let generated = match variant {
            Algorithm::Generated => (*generated).clone()?,
            // A fused pass sums plain taps, so the steps beside it must too.
            Algorithm::Fused(_) | Algorithm::FusedTiled if problem.factors.is_none() && may_compile(problem, card) => {
                (*generated).clone().ok().flatten().filter(|step| step.usual().time_us < single.time_us)
            }
            _ => None,
        };
        let has_parts = variant == Algorithm::AxisByAxis
            || variant == Algorithm::Generated && generated.is_none() && problem.factors.is_some();
        let by_axis = has_parts.then(|| axis_by_axis(problem, card)).transpose()?;
        let (step_us, parts) = by_axis.map_or((single.time_us, None), |(step_us, parts)| (step_us, Some(parts)));
        let step_us = generated.as_ref().map_or(step_us, |step| step.usual().time_us);
        let ways = match variant {
            Algorithm::Fused(_) if !generated::sums_nothing(problem) => {
                fuse(problem.steps, step_us, DEPTHS.into_iter(), |steps| {
                    Ok(Fused::Generated(steps, generated::fused(problem, card, steps)?))
                })?
            }
            Algorithm::FusedTiled => {
                let depths = std::iter::successors(Some(2), |steps| Some(2 * steps));
                fuse(problem.steps, step_us, depths.take_while(|&steps| steps <= tiled::MOST_STEPS), |steps| {
                    tiled.stage(steps).map(Fused::Tiled)
                })?
            }
            _ => vec![(step_us * problem.steps as f64, Vec::new())],
        };
        let dtype = problem.dtype;
        let schedule = |(cost_us, fused)| Schedule {
            variant,
            dtype,
            fused,
            single,
            general,
            parts: parts.clone(),
            generated: generated.clone(),
            cost_us,
        };
        Ok(ways.into_iter().map(schedule).collect())
    }
}

fn best_step(problem: &Problem, card: &GpuInfo, tiled: Result<Stage, String>, general: Stage) -> Stage {
    fastest([tuned::stage(problem, card), tiled, Ok(general)].into_iter()).unwrap_or(general)
}

/// The time of a step without an update, and the stages of its parts.
fn axis_by_axis(problem: &Problem, card: &GpuInfo) -> Result<(f64, Vec<[Stage; 2]>), String> {
    let by_axis = AxisByAxis::new(problem).ok_or("it needs separable weights that are wide along two axes")?;
    let (mut step_us, mut stages) = (0.0, Vec::new());
    for Part { role, problem } in &by_axis.parts {
        let general = tiled::general(problem, card);
        let single = match role {
            Role::Sums(_) => best_step(problem, card, TiledPlanner::new(problem, card).stage(1), general),
            Role::AddsInput | Role::Keeps => general,
        };
        step_us += if *role == Role::AddsInput { 0.0 } else { single.time_us };
        stages.push([single, general]);
    }
    Ok((step_us, stages))
}

/// The ways to make `steps` by passes of one of these `depths` and one pass for the rest, each faster than the last.
fn fuse(
    steps: usize,
    step_us: f64,
    depths: impl Iterator<Item = usize>,
    pass: impl Fn(usize) -> Result<Fused, String>,
) -> Result<Vec<(f64, Vec<Fused>)>, String> {
    let mut known = HashMap::new();
    let mut pass = |steps: usize| known.entry(steps).or_insert_with(|| pass(steps)).clone();
    let mut by_passes_of = |depth: usize| -> Result<(f64, Vec<Fused>), String> {
        let main = pass(depth)?;
        let rest = (steps % depth > 1).then(|| pass(steps % depth)).transpose()?;
        let rest_us = rest.as_ref().map_or(step_us * (steps % depth) as f64, Fused::time_us);
        Ok((main.time_us() * (steps / depth) as f64 + rest_us, [main].into_iter().chain(rest).collect()))
    };
    let mut depths: Vec<usize> = depths.map(|depth| depth.min(steps)).collect();
    depths.dedup();
    // What cannot be fused twice cannot be fused more often, and gives the reason.
    let mut ways = vec![by_passes_of(2)?];
    let mut last_us = f64::INFINITY;
    for depth in depths.into_iter().skip(1) {
        let Ok(way @ (cost_us, _)) = by_passes_of(depth) else { break };
        let each_step_us = way.1[0].time_us() / depth as f64;
        if cost_us * LEAST_GAIN < ways[ways.len() - 1].0 {
            ways.push(way);
        } else if each_step_us >= last_us {
            break;
        }
        last_us = each_step_us;
    }
    Ok(ways)
}
