//! `cargo xtask test`: all tests, with those that need a GPU if there is one.

use anyhow::{Result, bail};
use xshell::cmd;

use crate::cargo::Programs;
use crate::ranks::NCCL_TESTS;
use crate::workspace::Workspace;
use crate::{ptx, take_flag};

/// The exit status with which `purlin` says that a device is unavailable.
const NO_DEVICE: i32 = 3;

pub fn run(workspace: &Workspace, arguments: &[String]) -> Result<()> {
    let (require_gpu, arguments) = take_flag(arguments, "--require-gpu");
    ptx::ensure_fresh(workspace)?;
    let purlin = Programs::for_tests(workspace)?.purlin;
    let shell = workspace.shell()?;
    let probe = cmd!(shell, "{purlin} info --device cuda").ignore_status().output()?;
    let reason = String::from_utf8_lossy(&probe.stderr);
    let reason = reason.trim().trim_start_matches("error: ");
    let has_gpu = match probe.status.code() {
        Some(0) => true,
        Some(NO_DEVICE) if require_gpu => bail!("--require-gpu was given, but {reason}"),
        Some(NO_DEVICE) => false,
        _ => bail!("`purlin info --device cuda` failed with {}: {reason}", probe.status),
    };
    let gpu_tests = has_gpu.then_some("--include-ignored");
    cmd!(shell, "cargo test --workspace --no-fail-fast -- --skip {NCCL_TESTS} {gpu_tests...} {arguments...}").run()?;
    if !has_gpu {
        eprintln!("note: the tests that need a GPU were ignored ({reason})");
    }
    Ok(())
}
