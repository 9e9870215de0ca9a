//! Where things are in the checkout.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result};
use xshell::Shell;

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

    /// A shell in the workspace's root.
    pub fn shell(&self) -> Result<Shell> {
        let shell = Shell::new()?;
        shell.change_dir(&self.root);
        Ok(shell)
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

/// Every file in `folder` and the folders below it.
pub fn files_under(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in names_in(folder)?.into_iter().map(|name| folder.join(name)) {
        files.extend(if path.is_dir() { files_under(&path)? } else { vec![path] });
    }
    Ok(files)
}

pub fn read_text(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// A workspace in a temporary folder, with these paths and texts under `crates/`.
    pub fn workspace_with(files: &[(&str, &str)]) -> (xshell::TempDir, Workspace) {
        let shell = Shell::new().unwrap();
        let folder = shell.create_temp_dir().unwrap();
        let workspace = Workspace { root: folder.path().into(), target: folder.path().join("target") };
        files.iter().for_each(|(path, text)| shell.write_file(workspace.crates().join(path), text).unwrap());
        (folder, workspace)
    }
}
