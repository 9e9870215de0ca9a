//! nvcc does not always make the same code of one source, so a source is compiled until its code meets a goal.

use anyhow::{Result, bail};

use super::compiler::Build;
use super::manifest::Entry;
use super::source::Source;

/// The source that varies most gives its usual code three times in four. A check then fails by chance once in 65,000.
const MOST_ATTEMPTS: usize = 8;

#[derive(Clone, Copy)]
pub enum Goal<'a> {
    /// Code that came twice. One rare outcome, once committed, would fail most checks.
    Repeat,
    /// Exactly what the manifest says.
    Committed(&'a Entry),
}

impl Goal<'_> {
    pub fn is_met(self, build: &Build, earlier: &[Entry]) -> bool {
        match self {
            Self::Repeat => earlier.contains(&build.entry),
            Self::Committed(entry) => *entry == build.entry,
        }
    }

    pub fn reach(self, source: &Source, mut compile: impl FnMut() -> Result<Build>) -> Result<Build> {
        let mut earlier = Vec::new();
        while earlier.len() < MOST_ATTEMPTS {
            let build = compile()?;
            if self.is_met(&build, &earlier) {
                return Ok(build);
            }
            earlier.push(build.entry);
        }
        match self {
            Self::Repeat => bail!("{source} compiled to other code each of {MOST_ATTEMPTS} times"),
            Self::Committed(_) => bail!("{source} did not compile to what is committed in {MOST_ATTEMPTS} attempts"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(code: u8) -> Entry {
        Entry { inputs: String::new(), fatbin: code.to_string(), kernels: Vec::new() }
    }

    /// The code that is taken from a compiler that gives these in turn, and how many it gave.
    fn outcome(goal: Goal<'_>, codes: &[u8]) -> Result<(u8, usize), String> {
        let (source, mut given) = (Source { crate_name: "a".into(), stem: "k".into(), inputs: String::new() }, 0);
        let build = goal.reach(&source, || {
            given += 1;
            Ok(Build { fatbin: vec![codes[given - 1]], entry: entry(codes[given - 1]) })
        });
        build.map(|build| (build.fatbin[0], given)).map_err(|error| error.to_string())
    }

    #[test]
    fn a_check_fails_only_if_the_committed_code_never_comes() {
        let committed = entry(1);
        assert_eq!(outcome(Goal::Committed(&committed), &[1]), Ok((1, 1)));
        assert_eq!(outcome(Goal::Committed(&committed), &[2, 2, 3, 1]), Ok((1, 4)));
        let error = outcome(Goal::Committed(&committed), &[2; MOST_ATTEMPTS]).unwrap_err();
        assert_eq!(error, "a/kernels/k.cu did not compile to what is committed in 8 attempts");
    }

    #[test]
    fn an_update_takes_the_first_code_that_comes_twice() {
        assert_eq!(outcome(Goal::Repeat, &[1, 1]), Ok((1, 2)));
        assert_eq!(outcome(Goal::Repeat, &[3, 1, 2, 1]), Ok((1, 4)));
        assert!(outcome(Goal::Repeat, &[1, 2, 3, 4, 5, 6, 7, 8]).unwrap_err().contains("other code each"));
    }
}
