//! What `cargo xtask fit` runs, in the repository's root: `fit [TIMINGS [STEPS]]`.
//!
//! It fits the cost model to timings from an H100, and rewrites the tables. With 0 steps it only says how good they are.

use std::error::Error;
use std::fs;

use purlin_core::internal::cards;
use purlin_suite::fit::{Table, Timings, committed_tables, committed_terms};

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let path = arguments.next().unwrap_or("fixtures/bench/timings.txt".into());
    let steps = arguments.next().map_or(Ok(1000), |steps| steps.parse())?;
    let [h100, ..] = cards();
    let timings = Timings::parse(&fs::read_to_string(&path).map_err(|error| format!("{path}: {error}"))?, h100)?;
    if timings.unknown_schedules > 0 {
        eprintln!("note: left out {} schedules that the planner no longer offers", timings.unknown_schedules);
    }
    println!("Committed: {}.", timings.quality(&committed_terms()));
    if steps > 0 {
        let mut fitted = timings.fit(committed_terms(), steps);
        println!("Fitted: {}.", timings.quality(&fitted));
        for (path, table) in committed_tables() {
            fs::write(path, Table { rows: fitted.rows.drain(..table.rows.len()).collect() }.to_string())?;
        }
    }
    Ok(())
}
