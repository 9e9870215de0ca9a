//! Chooses how a problem runs on a GPU. It is a pure function of the problem and the card's description.
#![forbid(unsafe_code)]

use purlin_core::GpuInfo;
use purlin_layer::Precision;

use crate::class::{Class, Convolves, Obstacle, Units, Variant};
use crate::classes::{CLASSES, variants};
use crate::cost::{Rates, limited_by};
use crate::problem::{Problem, Writes};
use crate::schedule::Schedule;
use crate::search::{Found, Keep, Search, copies};

fn obstacle(class: &Class, variant: &Variant, problem: &Problem) -> Option<Obstacle> {
    let is_strict = problem.precision == Precision::Strict;
    match class.units {
        _ if !variant.takes.contains(&problem.arithmetic()) => {
            Some("it is not built for this element type and precision")
        }
        _ if problem.window.is_some() && class.convolves < Convolves::Windows => Some("it takes no windows"),
        _ if (problem.writes == Writes::Spread || problem.sums_pixels()) && class.convolves < Convolves::AllPasses => {
            Some("it takes no strided transposed convolution, and no windows for the weights' gradient")
        }
        _ if problem.k == 0 && class.name != "fma" => Some("it needs at least one term"),
        Units::Fma => None,
        Units::MmaOnTf32OrFma if !problem.arithmetic().is_half() => None,
        _ => is_strict.then_some("it uses tensor cores, which strict precision forbids"),
    }
}

/// Adds the schedules of these `variants` of `class` to `found`. The error is the obstacle of the last that has one.
fn search(
    class: &'static Class,
    variants: &'static [Variant],
    problem: &Problem,
    card: &GpuInfo,
    found: &mut Found,
) -> Result<(), Obstacle> {
    // Packed weights and windows fit only one side. Without them, the larger operand may be better off on the other.
    let turned = (!problem.packed && problem.window.is_none()).then(|| problem.swapped());
    let (rates, mut outcome) = (Rates::new(class, problem, card), Ok(()));
    for variant in variants {
        if let Some(obstacle) = obstacle(class, variant, problem) {
            outcome = Err(obstacle);
            continue;
        }
        for (problem, swapped) in [(problem, false)].into_iter().chain(turned.as_ref().map(|turned| (turned, true))) {
            let copies =
                if class.needs_aligned_rows { copies(problem, [false; 2]) } else { [false, problem.w_is_in_images()] };
            let mut search = Search { class, variant, problem, swapped, card, rates: &rates, copies, found };
            if search.wants(limited_by(rates.floors(problem, variant))) {
                outcome = (class.offer)(&mut search).and(outcome);
            }
        }
    }
    outcome
}

fn search_all(problem: &Problem, card: &GpuInfo, keep: Keep) -> Vec<Schedule> {
    let mut found = Found { keep, schedules: Vec::new() };
    for class in CLASSES.iter().filter(|class| !(class.needs_aligned_rows && keep == Keep::CheapestTolerant)) {
        // A variant that cannot take the problem adds nothing.
        let _ = search(class, class.variants, problem, card, &mut found);
    }
    found.schedules
}

/// The cheapest schedule of all. There is none only if no grid can hold the problem's tiles.
pub fn cheapest(problem: &Problem, card: &GpuInfo) -> Option<Schedule> {
    search_all(problem, card, Keep::Cheapest).pop()
}

/// The cheapest schedule of the variant of this name, or why there is none.
pub fn cheapest_of(name: &str, problem: &Problem, card: &GpuInfo) -> Result<Schedule, Obstacle> {
    let (class, variant) = variants().find(|(_, variant)| variant.name == name).ok_or("it is no matrix product")?;
    let mut found = Found { keep: Keep::Cheapest, schedules: Vec::new() };
    let outcome = search(class, std::slice::from_ref(variant), problem, card, &mut found);
    found.schedules.pop().ok_or(outcome.err().unwrap_or("no launch of it fits this problem on this card"))
}

/// The cheapest schedule that takes any strides and alignment. It needs no scratch, unless the problem writes slices.
pub fn tolerant(problem: &Problem, card: &GpuInfo) -> Option<Schedule> {
    search_all(problem, card, Keep::CheapestTolerant).pop()
}

/// What runs on the operands that `chosen` cannot take, if there are such.
pub fn fallback(chosen: &Schedule, card: &GpuInfo) -> Option<Schedule> {
    chosen.needs_aligned_rows().then(|| tolerant(&chosen.problem(), card)).flatten()
}

/// Every schedule that the planner may pick, from the cheapest on.
pub fn ranked(problem: &Problem, card: &GpuInfo) -> Vec<Schedule> {
    let mut schedules = search_all(problem, card, Keep::All);
    schedules.retain(|schedule| schedule.cost_us.is_finite());
    schedules.sort_by(|a, b| a.cost_us.total_cmp(&b.cost_us));
    schedules
}
