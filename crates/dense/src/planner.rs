//! Chooses how a problem runs on a GPU. It is a pure function of the problem and the card's description.
#![forbid(unsafe_code)]

use std::fmt;
use std::sync::LazyLock;

use purlin_core::internal::{FreeLaunch, Variant as Named, choose_rank, choose_variant};
use purlin_core::{GpuInfo, PlanOptions, Result};
use purlin_matmul::engine::{self, Problem, Storage};

use crate::{Dense, Product, channel};

#[derive(Debug)]
enum Variant {
    Product(&'static engine::Variant),
    Channel(channel::Variant),
}

impl Named for Variant {
    fn name(&self) -> &str {
        match self {
            Self::Product(variant) => variant.name,
            Self::Channel(variant) => &variant.name,
        }
    }
}

static VARIANTS: LazyLock<Vec<Variant>> = LazyLock::new(|| {
    engine::VARIANTS.iter().map(Variant::Product).chain(channel::variants().map(Variant::Channel)).collect()
});

/// The names of the GPU variants.
pub fn variant_names() -> impl Iterator<Item = &'static str> {
    VARIANTS.iter().map(Named::name)
}

/// Whether the GPU variant of this name multiplies on the FMA units alone.
pub fn uses_only_fma(name: &str) -> bool {
    let lacks_tensor_cores =
        |variant: &Variant| !matches!(variant, Variant::Product(row) if row.class.uses_tensor_cores());
    VARIANTS.iter().find(|variant| variant.name() == name).is_some_and(lacks_tensor_cores)
}

/// How a problem runs on a GPU.
#[derive(Debug, Clone)]
pub enum Schedule {
    /// As a matrix product.
    Product(engine::Schedule),
    /// On a teaching kernel of the channel layer.
    Channel(channel::Schedule),
}

impl Schedule {
    /// The working memory that a run needs.
    pub fn scratch_bytes(&self) -> usize {
        if let Self::Product(schedule) = self { schedule.scratch_bytes() } else { 0 }
    }

    /// What the correction of a product's cost is worked out from.
    pub fn evidence(&self, card: &GpuInfo) -> Option<engine::correction::Evidence> {
        if let Self::Product(schedule) = self { schedule.evidence(card) } else { None }
    }

    /// The time that the cost model expects. It has none for the teaching kernels, which are never the cheapest.
    pub fn cost_us(&self) -> f64 {
        if let Self::Product(schedule) = self { schedule.cost_us() } else { f64::INFINITY }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Product(schedule) => schedule.fmt(f),
            Self::Channel(schedule) => schedule.fmt(f),
        }
    }
}

/// A lone row lies in memory as its transpose does.
fn as_stored(problem: &Problem) -> Problem {
    let stored = |storage: Storage, rows: usize| Storage { transposed: storage.transposed && rows != 1, ..storage };
    Problem { x: stored(problem.x, problem.m), w: stored(problem.w, problem.n), ..*problem }
}

/// The product's schedules, from the one that [`schedule`] picks on.
pub(crate) fn ranked(problem: &Problem, card: &GpuInfo) -> Vec<engine::Schedule> {
    engine::ranked(&as_stored(problem), card)
}

/// `channels` is the shape of the channel layer's weights.
pub(crate) fn schedule(
    problem: &Problem,
    channels: Option<[usize; 4]>,
    card: &GpuInfo,
    options: &PlanOptions,
) -> Result<Schedule> {
    if let Some(chosen) = choose_rank(options, || ranked(problem, card)) {
        return chosen.map(Schedule::Product);
    }
    let problem = &as_stored(problem);
    choose_variant(&VARIANTS, options, |variant| {
        let schedule = match variant {
            Variant::Product(variant) => Schedule::Product(engine::cheapest(variant, problem, card)?),
            Variant::Channel(variant) => {
                Schedule::Channel(variant.schedule(problem, channels, card, FreeLaunch::of(options))?)
            }
        };
        Ok((schedule.cost_us(), schedule))
    })
}

/// How `layer` would run on `card`.
pub fn layer_schedule(layer: &Dense, rows: usize, card: &GpuInfo, options: &PlanOptions) -> Result<Schedule> {
    schedule(&layer.problem(rows)?, layer.channel_shape(), card, options)
}

/// How `product` would run on `card`.
pub fn product_schedule(product: &Product, card: &GpuInfo, options: &PlanOptions) -> Result<Schedule> {
    schedule(&product.problem()?, None, card, options)
}

#[cfg(test)]
mod tests {
    use purlin_core::internal::cards;

    use super::*;

    #[test]
    fn tuning_starts_from_the_planners_choice_where_a_lone_row_is_transposed() {
        let card = &cards()[0];
        for product in [Product::new(5000, 1, 320), Product::new(1, 5000, 320).transpose_a(true)] {
            let chosen = product_schedule(&product, card, &PlanOptions::new()).unwrap();
            let first = ranked(&product.problem().unwrap(), card).remove(0);
            assert!(matches!(chosen, Schedule::Product(chosen) if chosen == first), "{first}");
        }
    }
}
