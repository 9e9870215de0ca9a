//! The `purlin` command: arguments and printing only.
#![forbid(unsafe_code)]
#![deny(clippy::print_stdout, clippy::print_stderr, reason = "they panic on a closed pipe; use `console`")]

mod checkpoint;
mod commands;
mod console;
mod devices;
mod failure;
mod job;
mod loss;
mod overwrite;
mod product;
mod progress;
mod reports;
mod shades;
mod tensor;
mod variants;

use std::process::ExitCode;

use clap::Parser;

/// Fast dense, convolution, stencil and compression kernels for NVIDIA GPUs and the CPU.
#[derive(Debug, Parser)]
#[command(name = "purlin", version, after_help = failure::STATUS_HELP)]
struct Arguments {
    #[command(subcommand)]
    command: commands::Command,
    #[command(flatten)]
    devices: devices::DeviceOptions,
}

fn main() -> ExitCode {
    let Arguments { command, devices } = Arguments::parse();
    command.run(&devices).map_or_else(failure::Failure::report, |()| ExitCode::SUCCESS)
}
