//! Holds the planners' cost model against the clock: `schedules COUNT < LIST > TIMINGS`.
//!
//! For each dense or conv workload of the list it times the COUNT cheapest schedules, and the cheapest of each other
//! variant that is not far behind. Without a GPU it prints the model's times for an H100. `cargo xtask fit` reads the output.
//! With a COUNT of 0 it tells how long planning takes, for one workload after the other.

use std::collections::HashSet;
use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Instant;

use purlin_core::internal::{cards, with_rank};
use purlin_core::{Device, Gpu};
use purlin_suite::fit::committed_terms;
use purlin_suite::{Survey, expand, parse, workloads_in};

/// How many times the least estimate a variant's may be, or that of a class which no other schedule stands for.
const NEAR_VARIANT: f64 = 1.5;
const NEAR_CLASS: f64 = 4.0;

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    // A reader such as `head` may leave early.
    if error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe) {
        eprintln!("error: {error}");
    }
    ExitCode::FAILURE
}

fn run() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let count = if let [count] = &arguments[..] { count.to_str().and_then(|count| count.parse().ok()) } else { None };
    let count: usize = count.ok_or("the usage is `schedules COUNT < LIST`")?;
    let list = io::read_to_string(io::stdin())?;
    let (gpu, [h100, ..], terms) = (Gpu::new(0).ok(), cards(), committed_terms());
    let (card, mut out) = (gpu.as_ref().map_or(&h100, Gpu::info), io::stdout().lock());
    writeln!(
        out,
        "# Microseconds, {} {}.",
        if gpu.is_some() { "measured on an" } else { "modelled for an" },
        card.name
    )?;

    let (mut choosing_us, mut planners) = (Vec::new(), Vec::new());
    for name in expand(workloads_in(&list)) {
        let (_, workload) = parse(name).map_err(|error| format!("{name}: {error}"))?;
        let start = Instant::now();
        let Some(choice) = workload.choice(card) else { continue };
        choosing_us.push(start.elapsed().as_secs_f64() * 1e6);
        let mut survey = gpu.as_ref().map(|gpu| Survey::new(&gpu.to_any(), &*workload)).transpose()?;
        if count == 0 {
            planners.extend(survey.map(Survey::into_planning_us));
            continue;
        }

        writeln!(out, "{name}")?;
        let (least_us, mut seen) = (choice.cost_under(&terms, card), HashSet::new());
        for (rank, schedule) in workload.schedules(card).into_iter().enumerate() {
            let (label, estimate_us) = (schedule.to_string(), schedule.cost_under(&terms, card));
            let [is_new_variant, is_new_class] =
                [&[','][..], &[',', '-']].map(|ends| seen.insert(label.split(ends).next().map(String::from)));
            let reach = if is_new_class {
                NEAR_CLASS
            } else if is_new_variant {
                NEAR_VARIANT
            } else {
                0.0
            };
            if rank < count || estimate_us < reach * least_us {
                let time_us =
                    survey.as_mut().map_or(Ok(estimate_us), |survey| survey.time_us(&with_rank(rank), estimate_us));
                writeln!(out, " {:.2} {label}", time_us.map_err(|error| format!("{name} with {label}: {error}"))?)?;
            }
        }
    }
    // No plan is remembered, but the first that needs a kernel has the driver load it.
    let plan_all = || planners.iter().map(|planning_us| planning_us()).collect::<Result<Vec<_>, _>>();
    let (what, mut times_us) = if gpu.is_some() {
        ("Planning", plan_all().and_then(|_| plan_all())?)
    } else {
        ("Choosing a schedule", choosing_us)
    };
    times_us.sort_by(f64::total_cmp);
    if let Some(median_us) = times_us.get(times_us.len() / 2) {
        let most_us = times_us[times_us.len() * 9 / 10];
        writeln!(out, "# {what} takes a median of {median_us:.1} us, and 9 times in 10 at most {most_us:.1}.")?;
    }
    Ok(())
}
