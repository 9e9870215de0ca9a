//! Files that tests read.
#![forbid(unsafe_code)]

use std::path::{Path, PathBuf};

/// The folder that `PURLIN_FIXTURES` names, or else `fixtures` in the workspace that this crate was built in.
pub fn fixtures_dir() -> PathBuf {
    let built_in = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures");
    std::env::var_os("PURLIN_FIXTURES").map_or_else(built_in, PathBuf::from)
}

/// The rows of a `kernels/built/manifest.txt` that give each kernel's registers, shared memory and spills.
///
/// They leave out the hashes, so a snapshot of them changes only when a kernel's resources do.
pub fn kernel_rows(manifest: &str) -> String {
    manifest.lines().filter(|line| line.starts_with("kernel ")).flat_map(|line| [line, "\n"]).collect()
}
