//! A kernel source, its flags, and the hash of all that decides its fatbin.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use anyhow::Result;
use sha2::{Digest, Sha256};

use super::compiler::WHEELS;
use crate::workspace::read_text;

const COMMON_FLAGS: [&str; 6] =
    ["-std=c++20", "--expt-relaxed-constexpr", "-I.", "-fatbin", "-compress-mode=size", "-Xptxas=-v"];
const PORTABLE_CODE: &str = "-gencode=arch=compute_80,code=[sm_80,compute_80]";
const HOPPER_CODE: &str = "-gencode=arch=compute_90a,code=sm_90a";

#[derive(Debug, Clone)]
pub struct Source {
    pub crate_name: String,
    pub stem: String,
    /// The hash of the source, the headers that it reaches, the flags and the compiler's version.
    pub inputs: String,
}

/// The path from `crates/`.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/kernels/{}.cu", self.crate_name, self.stem)
    }
}

impl Source {
    pub fn load(crates: &Path, crate_name: &str, stem: &str) -> Result<Self> {
        let source = Self { crate_name: crate_name.into(), stem: stem.into(), inputs: String::new() };
        let mut files = BTreeMap::new();
        read_with_includes(crates, source.to_string(), &mut files)?;
        let mut parts = vec![WHEELS.join(" "), source.flags().join(" ")];
        parts.extend(files.into_iter().flat_map(|(path, text)| [path, text]));
        Ok(Self { inputs: digest(parts.join("\0").as_bytes()), ..source })
    }

    /// For an nvcc that runs in `crates/`.
    pub fn flags(&self) -> Vec<String> {
        let portable = (!self.stem.ends_with("_sm90")).then_some(PORTABLE_CODE);
        let flags = COMMON_FLAGS.into_iter().chain(portable).chain([HOPPER_CODE]).map(String::from);
        // File-local symbols are named after a hash of this path, which would otherwise be absolute.
        flags.chain([format!("-Xcicc=--orig_src_path_name,{self}")]).collect()
    }
}

/// The first 128 bits of SHA-256, in hexadecimal.
pub fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes)[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Includes that are not found belong to the toolkit, or are the compiler's to report.
fn read_with_includes(crates: &Path, path: String, files: &mut BTreeMap<String, String>) -> Result<()> {
    if files.contains_key(&path) {
        return Ok(());
    }
    let text = read_text(&crates.join(&path))?.replace("\r\n", "\n");
    files.insert(path.clone(), text.clone());
    for include in text.lines().filter_map(included_path) {
        let candidates = [normalize(&format!("{path}/../{include}")), normalize(include)];
        if let Some(found) = candidates.into_iter().find(|candidate| crates.join(candidate).is_file()) {
            read_with_includes(crates, found, files)?;
        }
    }
    Ok(())
}

fn included_path(line: &str) -> Option<&str> {
    let target = line.trim_start().strip_prefix('#')?.trim_start().strip_prefix("include")?.trim_start();
    target.strip_prefix(['"', '<'])?.split(['"', '>']).next()
}

fn normalize(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/').filter(|&part| part != ".") {
        match (part, parts.last()) {
            ("..", Some(&last)) if last != ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workspace::tests::workspace_with;

    const FILES: [(&str, &str); 5] = [
        ("a/kernels/k.cu", "#include <cstdint>\n#include \"near.cuh\"\n// #include \"unused.cuh\"\n"),
        ("a/kernels/near.cuh", "  #  include \"b/kernels/far.cuh\" // why\n"),
        ("b/kernels/far.cuh", "#include \"../../a/kernels/near.cuh\"\n#include \"./last.cuh\"\n"),
        ("b/kernels/last.cuh", "\n"),
        ("a/kernels/unused.cuh", "\n"),
    ];

    /// The hash, in a new folder, after `path` is given `text`.
    fn inputs_with(path: &str, text: &str) -> String {
        let (_folder, workspace) = workspace_with(&[&FILES[..], &[(path, text)]].concat());
        Source::load(&workspace.crates(), "a", "k").unwrap().inputs
    }

    #[test]
    fn the_hash_covers_exactly_the_files_that_are_reached() {
        let original = inputs_with("other", "");
        let matters = FILES.map(|(path, text)| inputs_with(path, &format!("{text}int x;")) != original);
        assert_eq!(matters, [true, true, true, true, false]);
        assert_eq!(inputs_with("b/kernels/last.cuh", "\r\n"), original);
    }

    #[test]
    fn hopper_sources_get_hopper_code_alone() {
        let code = |stem: &str| {
            let flags = Source { crate_name: "a".into(), stem: stem.into(), inputs: String::new() }.flags();
            flags.into_iter().filter(|flag| flag.starts_with("-gencode")).collect::<Vec<_>>()
        };
        assert_eq!(code("general"), [PORTABLE_CODE, HOPPER_CODE]);
        assert_eq!(code("split_sm90"), [HOPPER_CODE]);
    }
}
