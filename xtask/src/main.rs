//! Purlin's build chores: `cargo xtask COMMAND`. CI runs the same commands as developers.

mod bench;
mod bindings;
mod bundle;
mod candle;
mod cargo;
mod fit;
mod lint;
mod package;
mod ptx;
mod python;
mod ranks;
mod test;
mod workspace;

use std::process::ExitCode;

use anyhow::{Result, bail};

use crate::workspace::Workspace;

const USAGE: &str = "\
Usage: cargo xtask COMMAND

  bench [ARGS...]                  Run a release build of `purlin bench ARGS`
  test [--require-gpu] [ARGS...]   Run all tests, the GPU's if there is one; ARGS go to the test programs
  lint                             Check formatting, clippy, docs and the workspace's own rules
  ptx [CRATE...] [--check]         Rebuild stale kernels; with --check, rebuild all and compare
  fit [TIMINGS [STEPS]]            Refit the cost model of dense and conv, by default to fixtures/bench/timings.txt
  candle [--cuda]                  Lint, test and pack purlin-candle; --cuda needs a GPU and the CUDA toolkit
  candle [--cuda] --bench [ARGS]   Time models on plain candle and on purlin-candle
  python [--debug] [ARGS...]       Build, lint and test the wheel, in target/wheels unless --debug; ARGS go to pytest
  ranks [--nccl]                   Lint and test purlin-stencil-ranks under Open MPI; with --nccl, test it on a GPU instead
  bindings                         Check the kernel crates beside cudarc's oldest and newest supported bindings
  package [--verify]               Pack every crate and check its contents; with --verify, build each package too
  bundle                           Pack purlin and the GPU tests for a host that has no Rust
";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    run(&arguments).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(arguments: &[String]) -> Result<ExitCode> {
    let workspace = Workspace::find()?;
    let (command, arguments) = arguments.split_first().map_or(("help", arguments), |(first, rest)| (first, rest));
    match command {
        "bench" => return bench::run(&workspace, arguments),
        "test" => test::run(&workspace, arguments)?,
        "lint" if arguments.is_empty() => lint::run(&workspace)?,
        "bundle" if arguments.is_empty() => bundle::run(&workspace)?,
        "bindings" if arguments.is_empty() => bindings::run(&workspace)?,
        "lint" | "bundle" | "bindings" => bail!("{command} takes no arguments"),
        "candle" => candle::run(&workspace, arguments)?,
        "fit" => fit::run(&workspace, arguments)?,
        "package" => package::run(&workspace, arguments)?,
        "python" => python::run(&workspace, arguments)?,
        "ranks" => ranks::run(&workspace, arguments)?,
        "ptx" => ptx::run(&workspace, arguments)?,
        "help" | "--help" | "-h" => print!("{USAGE}"),
        _ => bail!("there is no command {command:?}\n\n{USAGE}"),
    }
    Ok(ExitCode::SUCCESS)
}

/// Whether `flag` is among `arguments`, and the others.
fn take_flag<'a>(arguments: &'a [String], flag: &str) -> (bool, Vec<&'a str>) {
    let others: Vec<&str> = arguments.iter().map(String::as_str).filter(|&argument| argument != flag).collect();
    (others.len() < arguments.len(), others)
}

/// Fails with all of `problems`, one a line, if there are any.
fn refuse(problems: &[String], remedy: &str) -> Result<()> {
    if !problems.is_empty() {
        bail!("{remedy}:\n  {}", problems.join("\n  "));
    }
    Ok(())
}
