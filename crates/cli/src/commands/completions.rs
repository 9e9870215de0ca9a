//! `purlin completions`: a script for a shell's tab key.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::console;
use crate::failure::Result;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    shell: Shell,
}

pub fn run(arguments: Arguments) -> Result<()> {
    // The generator panics if a write fails, so it is not given standard output.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut crate::Arguments::command(), "purlin", &mut script);
    console::print(String::from_utf8_lossy(&script).trim_end())
}
