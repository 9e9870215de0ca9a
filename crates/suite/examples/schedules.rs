//! Holds the planners' cost models against the clock: `schedules COUNT < LIST`.
//!
//! For each dense or conv workload of the list, it prints the COUNT cheapest schedules with their modelled times, as
//! tab-separated rows. On a GPU each is also verified and timed. Without one, the model is that of an H100.
//! The last two columns are for the example `fit_correction`.

use std::error::Error;
use std::io::{self, Read, Write};
use std::process::ExitCode;

use purlin_core::Gpu;
use purlin_core::internal::cards;
use purlin_harness::{Effort, Session};
use purlin_suite::{Modelled, expand, parse, time_ranks, workloads_in};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    // A reader such as `head` may leave early.
    if error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe) {
        eprintln!("error: {error}");
    }
    ExitCode::FAILURE
}

fn run() -> Result<()> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let count = if let [count] = &arguments[..] { count.to_str().and_then(|count| count.parse().ok()) } else { None };
    let count: usize = count.filter(|&count| count > 0).ok_or("the usage is `schedules COUNT < LIST`")?;
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    let list = String::from_utf8_lossy(&bytes);
    let read = |name| parse(name).map(|(_, workload)| (name, workload)).map_err(|why| format!("{name}: {why}").into());
    let workloads: Vec<_> = expand(workloads_in(&list)).into_iter().map(read).collect::<Result<_>>()?;
    if workloads.is_empty() {
        return Err("the standard input lists no workload".into());
    }

    let gpu = Gpu::new(0).inspect_err(|error| eprintln!("note: nothing is timed: {error}")).ok();
    let [h100, ..] = cards();
    let (card, session) =
        (gpu.as_ref().map_or(&h100, Gpu::info), gpu.as_ref().map(|gpu| Session::new(gpu, Effort::Quick)));
    let (mut out, mut failures) = (io::stdout().lock(), 0);
    writeln!(out, "workload\trank\tmodelled_us\ttime_us\tschedule\testimate_us\tfeatures")?;
    for (name, workload) in workloads {
        let schedules: Vec<_> = (0..count).map_while(|rank| workload.modelled(card, rank)).collect();
        if schedules.is_empty() {
            eprintln!("note: skipped {name}, whose schedules are not ranked");
            continue;
        }
        let outcomes = session.as_ref().map(|session| time_ranks(session, &*workload, schedules.len())).transpose();
        let mut outcomes = outcomes.map_err(|error| format!("{name}: {error}"))?.into_iter().flatten();
        for (rank, Modelled { schedule, cost_us, evidence }) in schedules.into_iter().enumerate() {
            let outcome = outcomes.next().transpose().unwrap_or_else(|error| {
                eprintln!("error: {name} with {schedule}: {error}");
                failures += 1;
                None
            });
            let time_us = outcome.and_then(|outcome| outcome.time_us).map_or(String::new(), |us| format!("{us:.3}"));
            let evidence = evidence.map_or("\t".into(), |evidence| {
                format!("{:.3}\t{}", evidence.estimate_us, evidence.features.map(|value| value.to_string()).join(" "))
            });
            writeln!(out, "{name}\t{rank}\t{cost_us:.2}\t{time_us}\t{schedule}\t{evidence}")?;
        }
    }
    if failures > 0 { Err(format!("schedules that failed: {failures}").into()) } else { Ok(()) }
}
