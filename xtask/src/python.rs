//! `cargo xtask python`: builds, lints and tests the wheel, in an environment of its own.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::take_flag;
use crate::workspace::{Workspace, names_in};

const REQUIREMENTS: &str = "requirements-dev.txt";

pub fn run(workspace: &Workspace, arguments: &[String]) -> Result<()> {
    let (debug, pytest_arguments) = take_flag(arguments, "--debug");
    let shell = workspace.shell()?;
    shell.change_dir(workspace.crates().join("python"));
    let python = environment(&shell, &workspace.target.join("python"))?;
    shell.set_var("CARGO_TARGET_DIR", &workspace.target);
    shell.set_var("PYTHONPYCACHEPREFIX", workspace.target.join("pycache"));

    let (scripts, mypy_cache) = (workspace.root.join("scripts"), workspace.target.join("mypy"));
    cmd!(shell, "{python} -m ruff check --no-cache .").run()?;
    cmd!(shell, "{python} -m ruff check --no-cache --isolated {scripts}").run()?;
    cmd!(shell, "{python} -m ruff format --no-cache --check .").run()?;
    cmd!(shell, "{python} -m mypy --cache-dir {mypy_cache} python").run()?;
    cmd!(shell, "{python} -m mypy --cache-dir {mypy_cache} --config-file= --disallow-untyped-defs --ignore-missing-imports --no-site-packages {scripts}").run()?;
    cmd!(shell, "cargo fmt --check").run()?;
    // The interpreter that loads the extension has Python's symbols, so no libpython need be installed.
    shell.set_var("PYO3_BUILD_EXTENSION_MODULE", "1");
    shell.set_var("PYO3_PYTHON", &python);
    cmd!(shell, "cargo clippy --all-targets -- -D warnings").run()?;
    cmd!(shell, "cargo test").run()?;

    let wheels = workspace.target.join(if debug { "debug/wheels" } else { "wheels" });
    shell.remove_path(&wheels)?;
    let (maturin, release) = (python.with_file_name("maturin"), (!debug).then_some("--release"));
    cmd!(shell, "{maturin} build {release...} --interpreter {python} --out {wheels}").run()?;
    let wheel = wheels.join(names_in(&wheels)?.pop().context("maturin left no wheel")?);
    cmd!(shell, "{python} -m pip install --quiet --force-reinstall --no-deps {wheel}").run()?;
    cmd!(shell, "{python} -m pytest --quiet {pytest_arguments...}").run()?;
    Ok(())
}

/// The interpreter of a virtual environment in `folder`, which is updated when the requirements change.
fn environment(shell: &Shell, folder: &Path) -> Result<PathBuf> {
    let (python, installed) = (folder.join("bin/python"), folder.join(REQUIREMENTS));
    let wanted = shell.read_file(REQUIREMENTS)?;
    if shell.read_file(&installed).ok().as_ref() != Some(&wanted) {
        cmd!(shell, "python3 -m venv {folder}").run()?;
        cmd!(shell, "{python} -m pip install --quiet --no-compile --requirement {REQUIREMENTS}").run()?;
        shell.write_file(installed, wanted)?;
    }
    Ok(python)
}
