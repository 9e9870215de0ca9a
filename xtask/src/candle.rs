//! `cargo xtask candle`: `purlin-candle`, which the workspace's own commands do not reach.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::take_flag;
use crate::workspace::{Workspace, read_text};

const DEPENDENCIES: [&str; 10] =
    ["conv", "core", "dense", "gemm-cpu", "gemm-cuda", "io", "layer", "layout", "lssc", "stencil"];

pub fn run(workspace: &Workspace, arguments: &[String]) -> Result<()> {
    let (is_cuda, others) = take_flag(arguments, "--cuda");
    let features = is_cuda.then_some("--features=cuda");
    let for_bench = match &others[..] {
        [] => None,
        ["--bench", rest @ ..] => Some(rest),
        _ => bail!("candle takes only --cuda, and --bench with its arguments"),
    };
    let shell = workspace.shell()?;
    shell.change_dir(workspace.crates().join("candle"));
    // candle takes minutes to build, and the workspace has built it already.
    shell.set_var("CARGO_TARGET_DIR", &workspace.target);
    shell.set_var("CANDLE_MODELS", copy_models(&shell, &workspace.target)?);
    if let Some(rest) = for_bench {
        return Ok(cmd!(shell, "cargo run --release -p purlin-candle-bench {features...} -- {rest...}").run()?);
    }
    cmd!(shell, "cargo fmt --check -p purlin-candle -p purlin-candle-bench").run()?;
    // Our crates' dependencies change with the workspace, so this lock file is allowed to follow them.
    cmd!(shell, "cargo clippy --workspace --all-targets {features...} -- -D warnings").run()?;
    cmd!(shell, "cargo doc --no-deps {features...}").env("RUSTDOCFLAGS", "-D warnings").run()?;
    cmd!(shell, "cargo test --workspace --no-fail-fast {features...}").run()?;

    // Packing looks for dependencies in the registry, which lacks this version until it is published.
    let patches = DEPENDENCIES.map(|name| format!("--config=patch.crates-io.purlin-{name}.path='../{name}'"));
    cmd!(shell, "cargo package --no-verify --allow-dirty {patches...}").run()?;
    Ok(())
}

/// Writes the benchmark's models from candle-transformers into one file: as they are, and with the line that converts them.
fn copy_models(shell: &Shell, target: &Path) -> Result<PathBuf> {
    let metadata: Value = serde_json::from_str(&cmd!(shell, "cargo metadata --format-version=1").read()?)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let manifest = packages.find(|package| package["name"] == "candle-transformers");
    let manifest = manifest.and_then(|package| package["manifest_path"].as_str());
    let sources = Path::new(manifest.context("cargo did not fetch candle-transformers")?).with_file_name("src");

    let mut text = String::new();
    for (side, import) in [("plain", ""), ("converted", "use purlin_candle::nn as candle_nn;")] {
        let module = |name: &str, body: &str| format!("pub mod {name} {{\n{body}\n{import}\n}}\n");
        let read = |path: &str| read_text(&sources.join(path));
        let copy = |folder: &str, names: &[&str]| -> Result<String> {
            names.iter().map(|name| Ok(module(name, &read(&format!("{folder}/{name}.rs"))?))).collect()
        };
        // Of Whisper's modules only the model is needed.
        let whisper = read("models/whisper/mod.rs")?.replace("pub mod ", "// ") + &copy("models/whisper", &["model"])?;
        let models =
            copy("models", &["bert", "llama", "resnet", "vit", "with_tracing"])? + &module("whisper", &whisper);
        let whole = copy(".", &["quantized_var_builder", "utils"])? + &module("models", &models);
        let whole = whole.replace("crate::", &format!("crate::sources::{side}::"));
        text += &module(side, &whole.replace("#[cfg(test)]", "#[cfg(any())]"));
    }
    let path = target.join("candle-models.rs");
    // A new date would have cargo build them again.
    if read_text(&path).ok().as_ref() != Some(&text) {
        shell.write_file(&path, text)?;
    }
    Ok(path)
}
