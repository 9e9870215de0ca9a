//! `cargo xtask fit`: refits the planners' cost model, through the suite's example of that name.

use anyhow::Result;
use xshell::cmd;

use crate::workspace::Workspace;

pub fn run(workspace: &Workspace, arguments: &[String]) -> Result<()> {
    let shell = workspace.shell()?;
    Ok(cmd!(shell, "cargo run --quiet --package purlin-suite --example fit -- {arguments...}").quiet().run()?)
}
