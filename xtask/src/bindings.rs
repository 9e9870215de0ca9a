//! `cargo xtask bindings`: the kernel crates, in a project of someone who picks cudarc's CUDA version.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::cmd;

use crate::lint::dependencies::KERNEL_CRATES;
use crate::refuse;
use crate::workspace::Workspace;

const OLDEST: &str = "cuda-12000";
const HEAVY_CRATES: [&str; 2] = ["candle", "nvml"];

pub fn run(workspace: &Workspace) -> Result<()> {
    let shell = workspace.shell()?;
    // Outside the checkout, whose configuration picks a version of its own.
    let project = shell.create_temp_dir()?;
    shell.copy_file("Cargo.lock", project.path())?;
    shell.change_dir(project.path());
    shell.write_file("Cargo.toml", manifest(&workspace.crates()))?;
    shell.write_file("src/lib.rs", "")?;

    let tree = cmd!(shell, "cargo tree --quiet --edges normal,build --prefix none").read()?;
    let heavy = tree.lines().filter(|line| HEAVY_CRATES.iter().any(|name| line.starts_with(name)));
    refuse(&heavy.map(String::from).collect::<Vec<_>>(), "the kernel crates bring these along")?;

    let host = cmd!(shell, "rustc --print host-tuple").read()?;
    let metadata = cmd!(shell, "cargo metadata --quiet --format-version 1 --filter-platform {host}").read()?;
    let metadata = serde_json::from_str(&metadata)?;
    let target = &workspace.target;
    for version in [OLDEST, newest(&metadata).context("cudarc has no feature for a CUDA version")?] {
        let check = cmd!(shell, "cargo check --target-dir {target} --features cudarc/{version}");
        check.env_remove("CUDARC_CUDA_VERSION").run()?;
    }
    Ok(())
}

fn manifest(crates: &Path) -> String {
    let dependency =
        |name: &str| format!("{name} = {{ path = {:?} }}\n", crates.join(name.trim_start_matches("purlin-")));
    format!(
        "[package]\nname = \"beside-cudarc\"\nedition = \"2024\"\n\n[workspace]\n\n\
         [dependencies]\ncudarc = {{ version = \"*\", default-features = false }}\n{}",
        KERNEL_CRATES.map(dependency).concat()
    )
}

/// cudarc's feature for the highest CUDA version, in the output of `cargo metadata`.
fn newest(metadata: &Value) -> Option<&str> {
    let cudarc = metadata["packages"].as_array()?.iter().find(|package| package["name"] == "cudarc")?;
    let numbered = |name: &str| name.strip_prefix("cuda-")?.parse::<u32>().ok();
    let features = cudarc["features"].as_object()?.keys();
    features.filter_map(|name| Some((numbered(name)?, name.as_str()))).max().map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_newest_version_is_found_by_its_number() {
        let features = serde_json::json!({"cuda-9020": [], "cuda-13040": [], "cuda-version-from-build-system": []});
        let metadata = serde_json::json!({"packages": [{"name": "half"}, {"name": "cudarc", "features": features}]});
        assert_eq!(super::newest(&metadata), Some("cuda-13040"));
    }
}
