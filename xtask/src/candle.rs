//! `cargo xtask candle`: `purlin-candle`, which the workspace's own commands do not reach.

use anyhow::{Result, bail};
use xshell::cmd;

use crate::workspace::Workspace;

const DEPENDENCIES: [&str; 10] =
    ["conv", "core", "dense", "gemm-cpu", "gemm-cuda", "io", "layer", "layout", "lssc", "stencil"];

pub fn run(workspace: &Workspace, arguments: &[String]) -> Result<()> {
    let features: &[&str] = match arguments {
        [] => &[],
        [flag] if flag == "--cuda" => &["--features=cuda"],
        _ => bail!("candle takes only --cuda"),
    };
    let shell = workspace.shell()?;
    shell.change_dir(workspace.crates().join("candle"));
    // candle takes minutes to build, and the workspace has built it already.
    shell.set_var("CARGO_TARGET_DIR", &workspace.target);
    cmd!(shell, "cargo fmt --check").run()?;
    // Our crates' dependencies change with the workspace, so this lock file is allowed to follow them.
    cmd!(shell, "cargo clippy --all-targets {features...} -- -D warnings").run()?;
    cmd!(shell, "cargo doc --no-deps {features...}").env("RUSTDOCFLAGS", "-D warnings").run()?;
    cmd!(shell, "cargo test --no-fail-fast {features...}").run()?;

    // Packing looks for dependencies in the registry, which lacks this version until it is published.
    let patches = DEPENDENCIES.map(|name| format!("--config=patch.crates-io.purlin-{name}.path='../{name}'"));
    cmd!(shell, "cargo package --no-verify --allow-dirty {patches...}").run()?;
    Ok(())
}
