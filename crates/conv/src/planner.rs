//! Chooses a variant and its launch, from the problem and a description of the card alone.
#![forbid(unsafe_code)]

use std::fmt;

use purlin_core::internal::{choose_listed, forced_schedule, no_variant};
use purlin_core::{GpuInfo, PlanOptions, Result};
use purlin_gemm_cuda as engine;
use purlin_gemm_cuda::cost::Table;

use crate::class::{Class, Obstacle, Offer, committed_costs};
use crate::classes::{
    CLASSES, COLUMNS, GENERAL, GENERAL_WEIGHTS, PATCH, WALKS, columns_for_any_views, walks_for_any_views,
};
use crate::problem::{Direction, Problem};
use crate::product::ProductSchedule;
use crate::weight_gradient::StridedSums;

/// The names by which GPU variants can be forced.
pub fn variant_names() -> Vec<&'static str> {
    CLASSES.iter().map(|class| class.name).chain(engine::variants().map(|(_, variant)| variant.name)).collect()
}

/// Whether the GPU variant of this name multiplies on the FMA units alone.
pub fn uses_only_fma(name: &str) -> bool {
    CLASSES.iter().any(|class| class.name == name && !class.uses_tensor_cores)
        || engine::variants().any(|(class, variant)| variant.name == name && !class.uses_tensor_cores())
}

/// One launch of a kernel of this crate.
#[derive(Debug, Clone)]
pub struct OwnSchedule {
    pub(crate) class: &'static Class,
    pub(crate) offer: Offer,
    problem: Problem,
    cost_us: f64,
}

/// How a problem runs on a GPU. It prints the name under which tunings and timings store it, and with `{:#}` its launch too.
#[derive(Debug, Clone)]
pub enum Schedule {
    /// On a kernel of this crate.
    Own(OwnSchedule),
    /// As matrix products on the input's windows, or for a 1x1 filter its pixels.
    Product(ProductSchedule),
}

impl Schedule {
    fn own(class: &'static Class, offer: Offer, problem: &Problem, gpu: &GpuInfo) -> Self {
        let cost_us = class.cost_us(&offer.work, problem, gpu, committed_costs());
        Self::Own(OwnSchedule { class, offer, problem: *problem, cost_us })
    }

    fn of(class: &'static Class, problem: &Problem, gpu: &GpuInfo) -> Result<Self, Obstacle> {
        class.scope.check(problem)?;
        if is_empty(problem) && class.name != last_resort(problem).name {
            return Err("it takes no empty tensor");
        }
        (class.offer)(problem, gpu).map(|offer| Self::own(class, offer, problem, gpu))
    }

    /// The name of the variant.
    pub fn variant(&self) -> &'static str {
        match self {
            Self::Own(schedule) => schedule.class.name,
            Self::Product(schedule) => schedule.first().variant(),
        }
    }

    /// The working memory that a run needs.
    pub fn scratch_bytes(&self) -> usize {
        match self {
            Self::Own(schedule) => schedule.offer.tiling.scratch_bytes(),
            Self::Product(schedule) => schedule.scratch_bytes(),
        }
    }

    /// What it leaves in the scratch, if it is for the weights' gradient.
    pub(crate) fn partial_sums(&self) -> Option<StridedSums> {
        match self {
            Self::Own(schedule) => schedule.offer.tiling.partial_sums().map(Into::into),
            Self::Product(schedule) => schedule.partial_sums,
        }
    }

    /// The time that the cost model expects.
    pub fn cost_us(&self) -> f64 {
        match self {
            Self::Own(schedule) => schedule.cost_us,
            Self::Product(schedule) => schedule.cost_us(),
        }
    }

    /// The same with other terms than the committed ones, of this crate and of the matrix engine.
    pub fn cost_under(&self, table: &Table, gpu: &GpuInfo) -> f64 {
        match self {
            Self::Own(OwnSchedule { class, offer, problem, .. }) => class.cost_us(&offer.work, problem, gpu, table),
            Self::Product(schedule) => schedule.cost_under(table, gpu),
        }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Own(OwnSchedule { class, offer, problem, .. }) if f.alternate() => {
                write!(f, "{} ({}): {}{}", class.name, offer.tiling.entry(problem), offer.launch, offer.tiling.notes())
            }
            Self::Own(schedule) => f.write_str(schedule.class.name),
            Self::Product(schedule) => schedule.fmt(f),
        }
    }
}

fn is_empty(problem: &Problem) -> bool {
    problem.sizes().as_flattened().contains(&0)
}

/// The class that takes any problem of this direction, on any views.
fn last_resort(problem: &Problem) -> &'static Class {
    if problem.direction == Direction::Weights { &GENERAL_WEIGHTS } else { &GENERAL }
}

/// Those of the matrix engine that `choose` gives for each form of the problem.
fn products<Chosen: IntoIterator<Item = engine::Schedule>>(
    problem: &Problem,
    gpu: &GpuInfo,
    choose: impl FnMut(engine::Problem) -> Chosen,
) -> Result<impl Iterator<Item = Schedule>, Obstacle> {
    if is_empty(problem) {
        return Err("it takes no empty tensor");
    }
    Ok(ProductSchedule::each(problem, gpu, choose)?.into_iter().map(Schedule::Product))
}

fn own_schedules(problem: &Problem, gpu: &GpuInfo) -> impl Iterator<Item = Schedule> {
    CLASSES.into_iter().filter_map(|class| Schedule::of(class, problem, gpu).ok())
}

fn cheapest(schedules: impl Iterator<Item = Schedule>) -> Option<Schedule> {
    schedules.min_by(|a, b| a.cost_us().total_cmp(&b.cost_us()))
}

fn cheapest_of(name: &str, problem: &Problem, gpu: &GpuInfo) -> Result<Schedule, Obstacle> {
    if let Some(class) = CLASSES.into_iter().find(|class| class.name == name) {
        return Schedule::of(class, problem, gpu);
    }
    let mut obstacle = "it does not take all phases of the stride";
    let choose = |form| engine::cheapest_of(name, &form, gpu).map_err(|reason| obstacle = reason).ok();
    let found = cheapest(products(problem, gpu, choose)?);
    found.ok_or(obstacle)
}

/// The best schedule of each of this crate's classes, and all of the matrix product's, from the cheapest on.
pub fn ranked(problem: &Problem, gpu: &GpuInfo) -> Vec<Schedule> {
    let problem = &problem.lowered().problem;
    let products = products(problem, gpu, |form| engine::ranked(&form, gpu)).into_iter().flatten();
    let mut schedules: Vec<_> = own_schedules(problem, gpu).chain(products).collect();
    schedules.sort_by(|a, b| a.cost_us().total_cmp(&b.cost_us()));
    schedules
}

/// The schedule that `options` ask for, or else the cheapest.
pub fn schedule(problem: &Problem, gpu: &GpuInfo, options: &PlanOptions) -> Result<Schedule> {
    if let Some(listed) = choose_listed(options, gpu, problem, || ranked(problem, gpu))? {
        return Ok(listed);
    }
    let problem = &problem.lowered().problem;
    if let Some(forced) = forced_schedule(options, variant_names(), |name| cheapest_of(name, problem, gpu))? {
        return Ok(forced);
    }
    let products = products(problem, gpu, |form| engine::cheapest(&form, gpu)).into_iter().flatten();
    cheapest(own_schedules(problem, gpu).chain(products)).ok_or_else(no_variant)
}

/// `chosen`, and then what runs on the views that it cannot take, in order of preference. The last takes any.
pub(crate) fn with_fallbacks(chosen: Schedule, problem: &Problem, gpu: &GpuInfo) -> Vec<Schedule> {
    let problem = &problem.lowered().problem;
    let depthwise = |class: &'static Class, offer: fn(&Problem, &GpuInfo) -> Result<Offer, Obstacle>| {
        Some(Schedule::own(class, class.scope.check(problem).and_then(|()| offer(problem, gpu)).ok()?, problem, gpu))
    };
    let columns = || depthwise(&COLUMNS, columns_for_any_views).or_else(|| depthwise(&WALKS, walks_for_any_views));
    let product = || products(problem, gpu, |form| engine::tolerant(&form, gpu)).ok()?.next();
    let tolerant = match &chosen {
        Schedule::Own(own) if own.class.name == last_resort(problem).name => return vec![chosen],
        Schedule::Own(own) if own.offer.tiling.is_tolerant() => None,
        Schedule::Own(_) => columns().or_else(product).or_else(|| Schedule::of(&PATCH, problem, gpu).ok()),
        Schedule::Product(chosen) => chosen.first().needs_aligned_rows().then(product).flatten(),
    };
    [chosen].into_iter().chain(tolerant).chain(Schedule::of(last_resort(problem), problem, gpu)).collect()
}
