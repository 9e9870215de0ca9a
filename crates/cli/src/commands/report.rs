//! `purlin report`: shows a saved benchmark again, in any form.

use std::path::PathBuf;

use crate::failure::Result;
use crate::reports::{self, Outputs};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// What bench --json wrote
    report: PathBuf,
    #[command(flatten)]
    outputs: Outputs,
}

pub fn run(Arguments { report, outputs }: Arguments) -> Result<()> {
    outputs.check(std::slice::from_ref(&report))?;
    let report = reports::read(&report)?;
    outputs.write(&report)?;
    reports::print(&report)
}
