//! Where things are in the checkout.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result};

pub struct Workspace {
    pub root: PathBuf,
    pub target: PathBuf,
}

impl Workspace {
    pub fn find() -> Result<Self> {
        // The value at run time comes first, since a checkout may have moved after it was built.
        let xtask = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into()));
        let root = xtask.parent().context("xtask is not inside a workspace")?.to_owned();
        let target = root.join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()));
        Ok(Self { root, target })
    }

    pub fn crates(&self) -> PathBuf {
        self.root.join("crates")
    }

    /// The folders in `crates/`, in order.
    pub fn crate_names(&self) -> Result<Vec<String>> {
        let crates = self.crates();
        Ok(names_in(&crates)?.into_iter().filter(|name| crates.join(name).is_dir()).collect())
    }
}

/// What `folder` holds, in order; nothing if it does not exist.
pub fn names_in(folder: &Path) -> Result<Vec<String>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.with_context(|| format!("cannot list {}", folder.display()))?,
    };
    let mut names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect::<Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}

/// The names in `folder` that end in `suffix`, without it.
pub fn stems_in(folder: &Path, suffix: &str) -> Result<Vec<String>> {
    Ok(names_in(folder)?.iter().filter_map(|name| name.strip_suffix(suffix)).map(String::from).collect())
}

pub fn read_text(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}
