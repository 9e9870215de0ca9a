//! `cargo xtask ptx`: compiles `crates/*/kernels/*.cu` to the committed fatbins, their manifests and their Rust twins.

mod attempts;
mod compiler;
mod manifest;
mod mirror;
mod ptxas;
mod registers;
mod source;

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::{Result, ensure};

use crate::workspace::{Workspace, names_in, read_text, stems_in};
use crate::{refuse, take_flag};
use attempts::Goal;
use compiler::{Build, Compiler};
use manifest::Manifest;
use source::{Source, digest};

pub fn run(workspace: &Workspace, arguments: &[String]) -> Result<()> {
    let (check_only, names) = take_flag(arguments, "--check");
    let mut crates = KernelCrate::load_all(workspace, &names)?;
    if check_only { check(workspace, &crates) } else { update(workspace, &mut crates) }
}

/// Fails if a fatbin does not match its sources. It needs no compiler.
pub fn ensure_fresh(workspace: &Workspace) -> Result<()> {
    refuse_stale(&KernelCrate::load_all(workspace, &[])?)
}

fn update(workspace: &Workspace, crates: &mut [KernelCrate]) -> Result<()> {
    for owner in crates.iter().filter(|owner| !owner.mirrored.is_empty()) {
        fs::create_dir_all(&owner.built)?;
        write_if_changed(owner.built.join(mirror::FILE_NAME), owner.mirrored.as_bytes())?;
    }
    let stale: Vec<Source> = crates.iter().flat_map(KernelCrate::stale_sources).cloned().collect();
    let (goals, mut failures) = (vec![Goal::Repeat; stale.len()], Vec::new());
    // What did compile is kept, so that one broken source does not hold up the others.
    for (source, build) in stale.iter().zip(build_all(workspace, &stale, &goals)?) {
        let owner = crates.iter_mut().find(|owner| owner.name == source.crate_name).expect("it came from a crate");
        match build {
            Ok(build) => owner.install(source, build)?,
            Err(error) => failures.push(format!("{error:#}")),
        }
    }
    for kernel_crate in crates.iter_mut() {
        kernel_crate.remove_orphans_and_save()?;
        kernel_crate.spills().iter().for_each(|spill| eprintln!("warning: {spill}"));
    }
    refuse(&failures, "some kernels were not built")
}

fn check(workspace: &Workspace, crates: &[KernelCrate]) -> Result<()> {
    refuse_stale(crates)?;
    let sources: Vec<Source> = crates.iter().flat_map(|owner| owner.sources.clone()).collect();
    let entries =
        crates.iter().flat_map(|owner| owner.sources.iter().map(|source| &owner.manifest.entries[&source.stem]));
    let builds = build_all(workspace, &sources, &entries.map(Goal::Committed).collect::<Vec<_>>())?;
    let mut problems: Vec<String> = crates.iter().flat_map(KernelCrate::spills).collect();
    problems.extend(builds.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")));
    refuse(&problems, "the kernels fail their check")?;
    eprintln!("All {} fatbins match their sources.", sources.len());
    Ok(())
}

fn refuse_stale(crates: &[KernelCrate]) -> Result<()> {
    let mut problems = Vec::new();
    for owner in crates {
        problems.extend(owner.stale_sources().map(|source| format!("{source} does not match its fatbin")));
        problems.extend(owner.orphans()?.iter().map(|stem| format!("{}/kernels/{stem}.cu is gone", owner.name)));
        let written = fs::read_to_string(owner.built.join(mirror::FILE_NAME)).unwrap_or_default();
        if written.replace("\r\n", "\n") != owner.mirrored {
            problems.push(format!("{}/kernels/built/{} does not match the sources", owner.name, mirror::FILE_NAME));
        }
    }
    refuse(&problems, "the built kernels are stale; run `cargo xtask ptx`")
}

/// One result for each source and its goal. The compiler is looked for only if the cache does not meet them all.
fn build_all(workspace: &Workspace, sources: &[Source], goals: &[Goal<'_>]) -> Result<Vec<Result<Build>>> {
    let cached =
        |(source, goal): (&Source, &Goal<'_>)| Build::cached(workspace, source).filter(|build| goal.is_met(build, &[]));
    let mut builds: Vec<_> = sources.iter().zip(goals).map(|job| cached(job).map(Ok)).collect();
    if builds.iter().any(Option::is_none) {
        let compiler = Compiler::find_or_install(workspace)?;
        let queue = Mutex::new(sources.iter().zip(goals).zip(&mut builds).filter(|(_, build)| build.is_none()));
        let next = || queue.lock().expect("taking from the queue cannot panic").next();
        std::thread::scope(|scope| {
            for _ in 0..std::thread::available_parallelism().map_or(1, usize::from).max(2) {
                scope.spawn(|| {
                    while let Some(((source, goal), build)) = next() {
                        *build = Some(goal.reach(source, || compiler.build(workspace, source)));
                    }
                });
            }
        });
    }
    Ok(builds.into_iter().flatten().collect())
}

/// A crate's kernel sources, and what has been built from them.
struct KernelCrate {
    name: String,
    built: PathBuf,
    sources: Vec<Source>,
    manifest: Manifest,
    /// The Rust twins of what they mark.
    mirrored: String,
}

impl KernelCrate {
    /// The crates of these names, with or without `purlin-`; all of them if there is no name.
    fn load_all(workspace: &Workspace, names: &[&str]) -> Result<Vec<Self>> {
        let all = workspace.crate_names()?;
        let names: Vec<&str> = names.iter().map(|name| name.trim_start_matches("purlin-")).collect();
        for name in &names {
            ensure!(all.iter().any(|known| known == name), "there is no crate {name:?}, only {}", all.join(", "));
        }
        let chosen = all.into_iter().filter(|name| names.is_empty() || names.contains(&name.as_str()));
        chosen.map(|name| Self::load(workspace, name)).collect()
    }

    fn load(workspace: &Workspace, name: String) -> Result<Self> {
        let (crates, kernels) = (workspace.crates(), workspace.crates().join(&name).join("kernels"));
        let sources = stems_in(&kernels, ".cu")?.into_iter().map(|stem| Source::load(&crates, &name, &stem));
        let (sources, built) = (sources.collect::<Result<_>>()?, kernels.join("built"));
        let manifest = Manifest::parse(&fs::read_to_string(built.join(manifest::FILE_NAME)).unwrap_or_default());
        let files = names_in(&kernels)?.into_iter().filter(|file| file.ends_with(".cu") || file.ends_with(".cuh"));
        let files = files.map(|file| read_text(&kernels.join(&file)).map(|text| (file, text)));
        Ok(Self { name, built, sources, manifest, mirrored: mirror::rust_of(&files.collect::<Result<Vec<_>>>()?)? })
    }

    fn fatbin(&self, stem: &str) -> PathBuf {
        self.built.join(format!("{stem}.fatbin"))
    }

    fn stale_sources(&self) -> impl Iterator<Item = &Source> {
        self.sources.iter().filter(|source| {
            let Some(entry) = self.manifest.entries.get(&source.stem) else { return true };
            let fatbin = fs::read(self.fatbin(&source.stem));
            entry.inputs != source.inputs || !fatbin.is_ok_and(|bytes| digest(&bytes) == entry.fatbin)
        })
    }

    /// The stems of fatbins and manifest entries that have no source.
    fn orphans(&self) -> Result<BTreeSet<String>> {
        let stems = stems_in(&self.built, ".fatbin")?.into_iter().chain(self.manifest.entries.keys().cloned());
        Ok(stems.filter(|stem| self.sources.iter().all(|source| source.stem != *stem)).collect())
    }

    fn spills(&self) -> Vec<String> {
        let kernels = self.manifest.entries.values().flat_map(|entry| &entry.kernels);
        let spilling = kernels.filter(|kernel| kernel.spill_bytes > 0);
        spilling.map(|k| format!("{}: {} spills {} bytes on {}", self.name, k.name, k.spill_bytes, k.arch)).collect()
    }

    fn install(&mut self, source: &Source, build: Build) -> Result<()> {
        fs::create_dir_all(&self.built)?;
        write_if_changed(self.fatbin(&source.stem), &build.fatbin)?;
        self.manifest.entries.insert(source.stem.clone(), build.entry);
        Ok(())
    }

    fn remove_orphans_and_save(&mut self) -> Result<()> {
        for stem in self.orphans()? {
            eprintln!("Removing {}/kernels/built/{stem}.fatbin", self.name);
            self.manifest.entries.remove(&stem);
            if self.fatbin(&stem).exists() {
                fs::remove_file(self.fatbin(&stem))?;
            }
        }
        let path = self.built.join(manifest::FILE_NAME);
        if !self.manifest.entries.is_empty() {
            write_if_changed(path, self.manifest.to_string().as_bytes())?;
        } else if path.exists() {
            fs::remove_file(path)?;
        }
        Ok(())
    }
}

/// A new time stamp would make cargo rebuild the crate that embeds the file.
fn write_if_changed(path: PathBuf, bytes: &[u8]) -> Result<()> {
    if !fs::read(&path).is_ok_and(|old| old == bytes) {
        fs::write(path, bytes)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::manifest::Entry;
    use super::*;
    use crate::workspace::tests::workspace_with;

    /// A workspace whose one source has been built.
    fn built_workspace() -> (xshell::TempDir, Workspace) {
        let (folder, workspace) = workspace_with(&[("a/kernels/k.cu", "source")]);
        let mut owner = KernelCrate::load(&workspace, "a".into()).unwrap();
        let source = owner.sources[0].clone();
        let entry = Entry { inputs: source.inputs.clone(), fatbin: digest(b"code"), kernels: Vec::new() };
        owner.install(&source, Build { fatbin: b"code".into(), entry }).unwrap();
        owner.remove_orphans_and_save().unwrap();
        ensure_fresh(&workspace).unwrap();
        (folder, workspace)
    }

    #[test]
    fn a_change_to_either_side_is_stale() {
        for changed in
            ["k.cu", "new.cu", "built/k.fatbin", "built/orphan.fatbin", "built/manifest.txt", "built/mirrored.rs"]
        {
            let (_folder, workspace) = built_workspace();
            fs::write(workspace.crates().join("a/kernels").join(changed), "changed").unwrap();
            assert!(ensure_fresh(&workspace).unwrap_err().to_string().contains("stale"), "{changed}");
        }
    }

    #[test]
    fn a_removed_source_takes_its_fatbin_along() {
        let (_folder, workspace) = built_workspace();
        fs::remove_file(workspace.crates().join("a/kernels/k.cu")).unwrap();
        run(&workspace, &["purlin-a".into()]).unwrap();
        assert_eq!(fs::read_dir(workspace.crates().join("a/kernels/built")).unwrap().count(), 0);
    }
}
