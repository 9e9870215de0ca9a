//! Purlin's build chores: `cargo xtask COMMAND`. CI runs the same commands as developers.

mod ptx;
mod workspace;

use std::process::ExitCode;

use anyhow::{Result, bail};

use crate::workspace::Workspace;

const USAGE: &str = "\
Usage: cargo xtask COMMAND

  ptx [CRATE...] [--check]   Rebuild stale kernels; with --check, rebuild all and compare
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
