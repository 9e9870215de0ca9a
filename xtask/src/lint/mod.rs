//! `cargo xtask lint`: the compiler's and the workspace's own rules.

pub mod dependencies;

use anyhow::Result;
use xshell::cmd;

use crate::refuse;
use crate::workspace::{Workspace, files_under, read_text, stems_in};

pub fn run(workspace: &Workspace) -> Result<()> {
    let shell = workspace.shell()?;
    let metadata = cmd!(shell, "cargo metadata --format-version 1 --no-deps").read()?;
    refuse(&dependencies::violations(&serde_json::from_str(&metadata)?), "some dependencies are not allowed")?;
    refuse(&unused_kernels(workspace)?, "no Rust code embeds these kernels with `fatbin!`")?;
    cmd!(shell, "cargo fmt --all --check").run()?;
    cmd!(shell, "cargo clippy --workspace --all-targets --locked -- -D warnings").run()?;
    // Without the tests' dependencies, whose features could hide a missing one.
    cmd!(shell, "cargo check --workspace --locked").run()?;
    cmd!(shell, "cargo doc --workspace --no-deps --locked").env("RUSTDOCFLAGS", "-D warnings").run()?;
    Ok(())
}

fn unused_kernels(workspace: &Workspace) -> Result<Vec<String>> {
    let mut unused = Vec::new();
    for name in workspace.crate_names()? {
        let folder = workspace.crates().join(&name);
        let mut files = files_under(&folder.join("src"))?;
        files.retain(|path| path.extension().is_some_and(|extension| extension == "rs"));
        let rust: String = files.iter().map(|path| read_text(path)).collect::<Result<_>>()?;
        let code = || rust.lines().filter(|line| !line.trim_start().starts_with("//"));
        let is_embedded = |stem: &String| code().any(|line| line.contains(&format!("fatbin!(\"{stem}\")")));
        let stems = stems_in(&folder.join("kernels"), ".cu")?.into_iter().filter(|stem| !is_embedded(stem));
        unused.extend(stems.map(|stem| format!("{name}/kernels/{stem}.cu")));
    }
    Ok(unused)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workspace::tests::workspace_with;

    #[test]
    fn a_kernel_must_be_embedded_by_its_own_crate() {
        let (_folder, workspace) = workspace_with(&[
            ("a/kernels/used.cu", ""),
            ("a/kernels/unused.cu", ""),
            ("a/src/gpu/mod.rs", "static USED: Fatbin = fatbin!(\"used\");\n// fatbin!(\"unused\")\n"),
            ("b/src/lib.rs", "fatbin!(\"unused\")"),
        ]);
        assert_eq!(unused_kernels(&workspace).unwrap(), ["a/kernels/unused.cu"]);
    }
}
