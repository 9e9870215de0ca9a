//! `cargo xtask bench`: a release build of `purlin bench`.

use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use crate::cargo::Programs;
use crate::ptx;
use crate::workspace::Workspace;

/// Runs in the caller's folder, so that relative paths mean what they seem to, and passes the exit status on.
pub fn run(workspace: &Workspace, arguments: &[String]) -> Result<ExitCode> {
    ptx::ensure_fresh(workspace)?;
    let purlin = Programs::release(workspace)?.purlin;
    let status = Command::new(purlin).arg("bench").args(arguments).status()?;
    let code = status.code().with_context(|| format!("purlin was stopped by {status}"))?;
    Ok(u8::try_from(code).map_or(ExitCode::FAILURE, ExitCode::from))
}
