//! One module a subcommand. Each has a clap `Arguments` and `fn run(Arguments, &DeviceOptions) -> Result<()>`.

mod bench;
mod check;
mod conv;
mod dense;
mod info;
mod lssc;
mod stencil;

use clap::Subcommand;

use crate::devices::DeviceOptions;
use crate::failure::Result;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Lists the processor, the GPUs and the libraries that were found
    Info(info::Arguments),
    /// Verifies and times workloads, beside other libraries and a plain copy
    Bench(bench::Arguments),
    /// Runs seeded random problems through every variant that can run here
    Check(check::Arguments),
    /// Runs a dense layer on array files
    Dense(dense::Arguments),
    /// Convolves images with filters
    Conv(conv::Arguments),
    /// Compresses activations to a quarter of their size, or restores them
    #[command(subcommand)]
    Lssc(lssc::Arguments),
    /// Correlates a 1-, 2- or 3-D grid with weights or a preset, for one or more steps
    Stencil(stencil::Arguments),
}

impl Command {
    pub fn run(self, devices: &DeviceOptions) -> Result<()> {
        match self {
            Self::Info(arguments) => info::run(arguments, devices),
            Self::Bench(arguments) => bench::run(arguments, devices),
            Self::Check(arguments) => check::run(arguments, devices),
            Self::Dense(arguments) => dense::run(arguments, devices),
            Self::Lssc(arguments) => lssc::run(arguments, devices),
            Self::Conv(arguments) => conv::run(arguments, devices),
            Self::Stencil(arguments) => stencil::run(arguments, devices),
        }
    }
}
