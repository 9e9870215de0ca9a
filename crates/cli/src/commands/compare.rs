//! `purlin compare`: holds a benchmark's report against an earlier one.

use std::path::PathBuf;

use crate::failure::{Failure, Result};
use crate::{console, reports};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// The baseline, from bench --json
    old: PathBuf,
    /// The report to judge
    new: PathBuf,
    /// How much slower a result may be; more passes only within the noise
    #[arg(long, value_name = "PERCENT", default_value = "5", value_parser = parse_percent)]
    threshold: f64,
    /// Leave out the baseline's results that the new report lacks
    #[arg(long)]
    subset: bool,
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.strip_suffix('%').unwrap_or(text).parse().ok();
    percent.filter(|percent| (0.0..f64::INFINITY).contains(percent)).ok_or("must be a number from 0 up")
}

pub fn run(Arguments { old, new, threshold, subset }: Arguments) -> Result<()> {
    let (old, new) = (reports::read(&old)?, reports::read(&new)?);
    let comparison = if subset { old.shared_with(&new) } else { old }.compare(&new, threshold / 100.0);
    console::print(comparison.to_string().trim_end())?;
    comparison.warnings().iter().for_each(|warning| console::labelled("warning", warning));
    Failure::all(comparison.failures().iter().map(Failure::check).collect()).map_or(Ok(()), Err)
}
