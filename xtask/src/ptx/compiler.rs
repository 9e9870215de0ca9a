//! The pinned nvcc: finding or installing it, running it, and keeping what it made under `target/ptx/`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use xshell::{Shell, cmd};

use super::manifest::Entry;
use super::source::{Source, digest};
use super::{ptxas, registers};
use crate::workspace::{Workspace, names_in, read_text};

const VERSION: &str = "13.0.88";

/// All five are pinned, since newer ones make code that a 580 driver refuses.
pub const WHEELS: [&str; 5] = [
    "nvidia-cuda-nvcc==13.0.88",
    "nvidia-nvvm==13.0.88",
    "nvidia-cuda-crt==13.0.88",
    "nvidia-cuda-runtime==13.0.96",
    "nvidia-cuda-cccl==13.0.85",
];

const FATBIN: &str = "kernels.fatbin";
const LOG: &str = "nvcc.log";
/// Holds the hash of the inputs. It is written last, so it marks a whole build.
const STAMP: &str = "inputs";

pub struct Compiler {
    nvcc: PathBuf,
}

impl Compiler {
    /// `PURLIN_NVCC`, or else `nvcc` on the path if its version matches, or else a copy under `target/`.
    pub fn find_or_install(workspace: &Workspace) -> Result<Self> {
        if let Some(nvcc) = env::var_os("PURLIN_NVCC").filter(|nvcc| !nvcc.is_empty()).map(PathBuf::from) {
            let nvcc = if nvcc.components().count() > 1 { std::path::absolute(nvcc)? } else { nvcc };
            ensure!(is_pinned(&nvcc), "PURLIN_NVCC is {}, which does not run as nvcc {VERSION}", nvcc.display());
            return Ok(Self { nvcc });
        }
        let toolkit = workspace.target.join(format!("cuda-{VERSION}"));
        let installed = toolkit.join("nvidia/cu13/bin/nvcc");
        if let Some(nvcc) = ["nvcc".into(), installed.clone()].into_iter().find(|nvcc| is_pinned(nvcc)) {
            return Ok(Self { nvcc });
        }
        install(&toolkit).with_context(|| format!("cannot install nvcc {VERSION}, which needs Python with pip"))?;
        ensure!(is_pinned(&installed), "{} was installed, but does not run", installed.display());
        Ok(Self { nvcc: installed })
    }

    pub fn build(&self, workspace: &Workspace, source: &Source) -> Result<Build> {
        let (folder, start) = (Build::folder(workspace, source), Instant::now());
        let shell = Shell::new()?;
        shell.remove_path(&folder)?;
        shell.create_dir(&folder)?;
        let output = Command::new(&self.nvcc)
            .current_dir(workspace.crates())
            .env_remove("NVCC_PREPEND_FLAGS")
            .env_remove("NVCC_APPEND_FLAGS")
            .args(source.flags())
            .args(["--keep".as_ref(), "--keep-dir".as_ref(), folder.as_path(), "-o".as_ref(), &folder.join(FATBIN)])
            .arg(source.to_string())
            .output()
            .with_context(|| format!("cannot run {}", self.nvcc.display()))?;
        let log = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        eprint!("{}", ptxas::diagnostics(&log));
        ensure!(output.status.success(), "{source} does not compile");
        let now = Source::load(&workspace.crates(), &source.crate_name, &source.stem)?;
        ensure!(now.inputs == source.inputs, "{source} changed while it was being compiled");

        let is_for_reading = |name: &str| name == FATBIN || name.ends_with(".ptx") || name.ends_with(".cubin");
        for name in names_in(&folder)?.into_iter().filter(|name| !is_for_reading(name)) {
            shell.remove_path(folder.join(name))?;
        }
        for name in names_in(&folder)?.into_iter().filter(|name| name.ends_with(".ptx")) {
            if let Some((function, register)) = registers::first_unwritten(&read_text(&folder.join(&name))?) {
                bail!(
                    "{function} in {name} reads {register}, which nothing writes: nvcc took part of {source} for undefined"
                );
            }
        }
        shell.write_file(folder.join(LOG), log)?;
        shell.write_file(folder.join(STAMP), &source.inputs)?;
        let shown = folder.strip_prefix(&workspace.root).unwrap_or(&folder).display();
        eprintln!("Compiled {source} in {:.1} s; its PTX is in {shown}", start.elapsed().as_secs_f32());
        Build::read(&folder, source)
    }
}

fn is_pinned(nvcc: &Path) -> bool {
    let output = Command::new(nvcc).arg("--version").output();
    let names_version = |text: &str| text.split_whitespace().any(|word| word.strip_prefix('V') == Some(VERSION));
    output.is_ok_and(|output| names_version(&String::from_utf8_lossy(&output.stdout)))
}

/// Installs beside `toolkit` and renames, so that an interrupted download is not taken for a compiler.
fn install(toolkit: &Path) -> Result<()> {
    eprintln!("Installing nvcc {VERSION} in {}", toolkit.display());
    let (shell, partial) = (Shell::new()?, toolkit.with_added_extension("partial"));
    shell.remove_path(&partial)?;
    shell.remove_path(toolkit)?;
    shell.set_var("PIP_ROOT_USER_ACTION", "ignore");
    shell.set_var("PIP_DISABLE_PIP_VERSION_CHECK", "1");
    cmd!(shell, "python3 -m pip install --quiet --no-deps --target {partial}").args(WHEELS).quiet().run()?;
    Ok(fs::rename(partial, toolkit)?)
}

/// What one source compiles to.
pub struct Build {
    pub fatbin: Vec<u8>,
    pub entry: Entry,
}

impl Build {
    /// The last build of `source`, if it was made from the same inputs.
    pub fn cached(workspace: &Workspace, source: &Source) -> Option<Self> {
        let folder = Self::folder(workspace, source);
        let is_current = fs::read_to_string(folder.join(STAMP)).ok()? == source.inputs;
        is_current.then(|| Self::read(&folder, source).ok())?
    }

    fn folder(workspace: &Workspace, source: &Source) -> PathBuf {
        workspace.target.join("ptx").join(&source.crate_name).join(&source.stem)
    }

    fn read(folder: &Path, source: &Source) -> Result<Self> {
        let (fatbin, kernels) = (fs::read(folder.join(FATBIN))?, ptxas::kernels(&read_text(&folder.join(LOG))?));
        ensure!(!kernels.is_empty(), "{source} defines no kernel");
        Ok(Self { entry: Entry { inputs: source.inputs.clone(), fatbin: digest(&fatbin), kernels }, fatbin })
    }
}
