//! `cargo xtask package`: every crate as a registry would get it.

use anyhow::{Result, ensure};
use xshell::cmd;

use crate::workspace::{Workspace, names_in};
use crate::{refuse, take_flag};

const MAX_PACKAGE_BYTES: u64 = 10_000_000;
const NEEDED_FILES: [&str; 3] = ["README.md", "LICENSE-APACHE", "LICENSE-MIT"];

pub fn run(workspace: &Workspace, arguments: &[String]) -> Result<()> {
    let (verify, others) = take_flag(arguments, "--verify");
    ensure!(others.is_empty(), "package takes only --verify");
    refuse(&missing_files(workspace)?, "every crate needs these files")?;

    let (shell, no_verify) = (workspace.shell()?, (!verify).then_some("--no-verify"));
    cmd!(shell, "cargo package --workspace --exclude xtask --allow-dirty --locked {no_verify...}").run()?;

    let (folder, mut too_large) = (workspace.target.join("package"), Vec::new());
    for name in names_in(&folder)?.into_iter().filter(|name| name.ends_with(".crate")) {
        let bytes = folder.join(&name).metadata()?.len();
        too_large.extend((bytes > MAX_PACKAGE_BYTES).then(|| format!("{name} has {bytes}")));
    }
    refuse(&too_large, &format!("a package may have {MAX_PACKAGE_BYTES} bytes"))
}

fn missing_files(workspace: &Workspace) -> Result<Vec<String>> {
    let names = workspace.crate_names()?;
    let needed = names.iter().flat_map(|name| NEEDED_FILES.map(|file| format!("{name}/{file}")));
    Ok(needed.filter(|path| !workspace.crates().join(path).is_file()).collect())
}

#[cfg(test)]
mod tests {
    use crate::workspace::tests::workspace_with;
    use crate::workspace::{Workspace, read_text};

    #[test]
    fn a_crate_needs_its_readme_and_both_licences() {
        let (_folder, workspace) = workspace_with(&[("a/README.md", ""), ("a/LICENSE-MIT", "")]);
        assert_eq!(super::missing_files(&workspace).unwrap(), ["a/LICENSE-APACHE"]);
    }

    #[test]
    fn a_librarys_readme_says_how_to_keep_debug_builds_fast() {
        let workspace = Workspace::find().unwrap();
        let lacks_the_profile = |name: &&str| {
            let readme = read_text(&workspace.crates().join(name).join("README.md")).unwrap();
            !readme.contains("[profile.dev.package.\"*\"]\nopt-level = 3\n")
        };
        let libraries = ["candle", "conv", "core", "dense", "harness", "io", "lssc", "stencil", "stencil-ranks"];
        assert_eq!(libraries.into_iter().filter(lacks_the_profile).collect::<Vec<_>>(), [""; 0]);
    }
}
