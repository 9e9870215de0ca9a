//! `cargo xtask ranks`: the parts of `purlin-stencil-ranks` that need MPI or NCCL, which no other command does.

use anyhow::{Result, bail};
use xshell::cmd;

use crate::workspace::Workspace;

/// It is in the name of each test that needs NCCL.
pub const NCCL_TESTS: &str = "over_nccl";

pub fn run(workspace: &Workspace, arguments: &[String]) -> Result<()> {
    let shell = workspace.shell()?;
    match arguments {
        [] => {
            // The feature changes those of other dependencies, so all is built anew, which is quicker without increments.
            shell.set_var("CARGO_INCREMENTAL", "0");
            let package = ["--package=purlin-stencil-ranks", "--features=mpi", "--locked"];
            cmd!(shell, "cargo clippy {package...} --all-targets -- -D warnings").run()?;
            cmd!(shell, "cargo test {package...} --test it").run()?;
        }
        // Each test starts several processes, and they all share one GPU.
        [flag] if flag == "--nccl" => {
            cmd!(shell, "cargo test --workspace --test it -- --ignored --test-threads 1 {NCCL_TESTS}").run()?
        }
        _ => bail!("ranks takes only --nccl"),
    }
    Ok(())
}
