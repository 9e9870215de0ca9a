//! One module a subcommand. Each has a clap `Arguments` and a `run`.

mod bench;
mod check;
mod compare;
mod completions;
mod conv;
mod dense;
mod info;
mod lssc;
mod report;
mod stencil;

use clap::Subcommand;

use crate::console;
use crate::devices::{DeviceChoice, DeviceOptions};
use crate::failure::Result;
use crate::job::OPERAND_HELP;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Lists the processor, the GPUs and the libraries that were found
    Info(info::Arguments),
    /// Verifies and times workloads, beside other libraries and a plain copy
    Bench(bench::Arguments),
    /// Holds a benchmark's report against an earlier one, and fails on a regression
    Compare(compare::Arguments),
    /// Prints a saved report, and writes it as HTML, CSV, Markdown or a chart
    Report(report::Arguments),
    /// Runs seeded random problems through every variant that can run here
    Check(check::Arguments),
    /// Runs a dense layer on array files
    #[command(after_help = OPERAND_HELP)]
    Dense(dense::Arguments),
    /// Convolves signals, images or volumes with filters
    #[command(after_help = OPERAND_HELP)]
    Conv(conv::Arguments),
    /// Compresses activations to a quarter of their size, or restores them
    #[command(subcommand, after_help = OPERAND_HELP)]
    Lssc(lssc::Arguments),
    /// Correlates a 1-, 2- or 3-D grid with weights or a preset, for one or more steps
    #[command(after_help = OPERAND_HELP)]
    Stencil(stencil::Arguments),
    /// Prints a script that completes this command in a shell
    Completions(completions::Arguments),
}

impl Command {
    pub fn run(self, devices: &DeviceOptions) -> Result<()> {
        let uses_no_device = matches!(self, Self::Compare(_) | Self::Report(_) | Self::Completions(_));
        match self {
            Self::Info(arguments) => info::run(arguments, devices),
            Self::Bench(arguments) => bench::run(arguments, devices),
            Self::Compare(arguments) => compare::run(arguments),
            Self::Report(arguments) => report::run(arguments),
            Self::Check(arguments) => check::run(arguments, devices),
            Self::Dense(arguments) => dense::run(arguments, devices),
            Self::Lssc(arguments) => lssc::run(arguments, devices),
            Self::Conv(arguments) => conv::run(arguments, devices),
            Self::Stencil(arguments) => stencil::run(arguments, devices),
            Self::Completions(arguments) => completions::run(arguments),
        }?;
        if uses_no_device && (devices.device != DeviceChoice::Auto || devices.sets_cpu()) {
            console::note("--device, --threads and --isa change nothing, since this command runs no kernel");
        }
        Ok(())
    }
}
