//! `cargo xtask bundle`: the programs, the GPU tests, their fixtures and a script, for a GPU host that has no Rust.

use std::fs;

use anyhow::{Context, Result, ensure};
use xshell::cmd;

use crate::cargo::Programs;
use crate::ptx;
use crate::workspace::{Workspace, files_under};

const NAME: &str = "purlin-bundle";
const MAX_BYTES: u64 = 40_000_000;

pub fn run(workspace: &Workspace) -> Result<()> {
    ptx::ensure_fresh(workspace)?;
    let purlin = Programs::release(workspace)?.purlin;
    let Programs { tests, schedules, .. } = Programs::for_tests(workspace)?;
    let schedules = schedules.context("cargo did not build the example `schedules`")?;
    let (shell, target) = (workspace.shell()?, &workspace.target);
    let (folder, archive) = (target.join(NAME), target.join(format!("{NAME}.tar.xz")));
    shell.remove_path(&folder)?;
    shell.create_dir(folder.join("tests"))?;
    shell.copy_file(purlin, &folder)?;
    shell.copy_file("xtask/src/bundle/run.sh", &folder)?;
    cmd!(shell, "strip -o {folder}/schedules {schedules}").quiet().run()?;
    for (name, program) in &tests {
        if !cmd!(shell, "{program} --list --ignored --format terse").read()?.is_empty() {
            let copy = folder.join("tests").join(name);
            cmd!(shell, "strip -o {copy} {program}").quiet().run()?;
        }
    }
    for fixture in files_under(&workspace.root.join("fixtures"))? {
        shell.write_file(folder.join(fixture.strip_prefix(&workspace.root)?), fs::read(&fixture)?)?;
    }
    // The programs hold the same kernels, which only a large dictionary stores once.
    let xz = "--use-compress-program=xz --lzma2=preset=2,dict=64MiB";
    cmd!(shell, "tar --create {xz} --file {archive} --directory {target} {NAME}").quiet().run()?;

    let (bytes, megabytes) = (fs::metadata(&archive)?.len(), |bytes: u64| bytes as f64 / 1e6);
    ensure!(
        bytes < MAX_BYTES,
        "the bundle takes {:.1} MB, but the limit is {}",
        megabytes(bytes),
        megabytes(MAX_BYTES)
    );
    println!("{} ({:.1} MB)", archive.display(), megabytes(bytes));
    eprintln!("Unpack it on the GPU host, and run {NAME}/run.sh there; `run.sh help` lists its steps.");
    Ok(())
}
