//! `kernels/built/manifest.txt`: what each fatbin was made from, and what its kernels use.

use std::collections::BTreeMap;
use std::fmt;

pub const FILE_NAME: &str = "manifest.txt";

#[derive(Debug, Default, PartialEq)]
pub struct Manifest {
    /// By the source's stem.
    pub entries: BTreeMap<String, Entry>,
}

#[derive(Debug, PartialEq)]
pub struct Entry {
    pub inputs: String,
    pub fatbin: String,
    pub kernels: Vec<Kernel>,
}

#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kernel {
    pub name: String,
    pub arch: String,
    pub registers: u32,
    pub shared_bytes: u32,
    pub stack_bytes: u32,
    pub spill_bytes: u32,
}

impl Manifest {
    /// A damaged paragraph, such as one with a merge conflict, is left out. Its source then counts as stale.
    pub fn parse(text: &str) -> Self {
        Self { entries: text.replace("\r\n", "\n").split("\n\n").filter_map(parse_entry).collect() }
    }
}

fn parse_entry(paragraph: &str) -> Option<(String, Entry)> {
    let mut lines = paragraph.lines();
    let ["source", file, inputs, fatbin] = words(lines.next()?)? else { return None };
    let (inputs, fatbin) = (value(inputs, "inputs")?, value(fatbin, "fatbin")?);
    let kernels = lines.map(parse_kernel).collect::<Option<_>>()?;
    Some((file.strip_suffix(".cu")?.into(), Entry { inputs, fatbin, kernels }))
}

fn parse_kernel(line: &str) -> Option<Kernel> {
    let ["kernel", name, arch, registers, shared, stack, spills] = words(line)? else { return None };
    Some(Kernel {
        name: name.into(),
        arch: arch.into(),
        registers: value(registers, "registers")?,
        shared_bytes: value(shared, "shared")?,
        stack_bytes: value(stack, "stack")?,
        spill_bytes: value(spills, "spills")?,
    })
}

fn words<const COUNT: usize>(line: &str) -> Option<[&str; COUNT]> {
    line.split_whitespace().collect::<Vec<_>>().try_into().ok()
}

fn value<T: std::str::FromStr>(word: &str, key: &str) -> Option<T> {
    word.strip_prefix(key)?.strip_prefix('=')?.parse().ok()
}

/// One paragraph a source and no aligned columns, so that changes to different sources merge.
impl fmt::Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "# Written by `cargo xtask ptx`. Static shared memory, stack and spills are in bytes.")?;
        for (stem, Entry { inputs, fatbin, kernels }) in &self.entries {
            writeln!(f, "\nsource {stem}.cu inputs={inputs} fatbin={fatbin}")?;
            for Kernel { name, arch, registers, shared_bytes, stack_bytes, spill_bytes } in kernels {
                write!(f, "kernel {name} {arch} registers={registers} shared={shared_bytes} ")?;
                writeln!(f, "stack={stack_bytes} spills={spill_bytes}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "\
# Written by `cargo xtask ptx`. Static shared memory, stack and spills are in bytes.

source a.cu inputs=01 fatbin=02
kernel first sm_80 registers=1 shared=2 stack=3 spills=4
kernel first sm_90a registers=5 shared=6 stack=7 spills=8

source b_sm90.cu inputs=03 fatbin=04
kernel second sm_90a registers=168 shared=0 stack=0 spills=0
";

    #[test]
    fn prints_what_it_parsed() {
        assert_eq!(Manifest::parse(TEXT).to_string(), TEXT);
        assert_eq!(Manifest::parse(&TEXT.replace('\n', "\r\n")).to_string(), TEXT);
    }

    #[test]
    fn a_merge_conflict_drops_only_its_source() {
        let manifest = Manifest::parse(&TEXT.replacen("kernel first", "=======\nkernel first", 1));
        assert_eq!(manifest.entries.keys().collect::<Vec<_>>(), ["b_sm90"]);
    }
}
