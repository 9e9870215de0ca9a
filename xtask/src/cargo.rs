//! Runs cargo, and learns from it where the programs are.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::cmd;

use crate::workspace::Workspace;

#[derive(Debug, PartialEq)]
pub struct Programs {
    pub purlin: PathBuf,
    /// Each test program, with a name made of its crate and target.
    pub tests: Vec<(String, PathBuf)>,
    /// The suite's example that times the planners' schedules. It is built with the tests.
    pub schedules: Option<PathBuf>,
}

impl Programs {
    /// Builds `purlin` as users get it, and no tests.
    pub fn release(workspace: &Workspace) -> Result<Self> {
        Self::build(workspace, &["build", "--release", "--package", "purlin-cli"])
    }

    /// Builds all tests, and the `purlin` that they run.
    pub fn for_tests(workspace: &Workspace) -> Result<Self> {
        Self::build(workspace, &["test", "--workspace", "--no-run"])
    }

    fn build(workspace: &Workspace, arguments: &[&str]) -> Result<Self> {
        let shell = workspace.shell()?;
        Self::parse(&cmd!(shell, "cargo {arguments...} --message-format=json-render-diagnostics").read()?)
    }

    fn parse(messages: &str) -> Result<Self> {
        let (mut purlin, mut tests, mut schedules) = (None, Vec::new(), None);
        for message in messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
            let text = |pointer: &str| message.pointer(pointer).and_then(Value::as_str);
            let (Some(path), Some(target)) = (text("/executable"), text("/target/name")) else { continue };
            if message["profile"]["test"] == true {
                let folder = text("/manifest_path").and_then(|manifest| manifest.rsplit(['/', '\\']).nth(1));
                tests.push((format!("{}-{target}", folder.context("cargo named no manifest")?), path.into()));
            } else if target == "purlin" {
                purlin = Some(path.into());
            } else if target == "schedules" {
                schedules = Some(path.into());
            }
        }
        Ok(Self { purlin: purlin.context("cargo did not build purlin")?, tests, schedules })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_the_command_from_its_tests() {
        let artifact = |path: Option<&str>, target: &str, test: bool| {
            let (target, profile) = (serde_json::json!({"name": target}), serde_json::json!({"test": test}));
            serde_json::json!({"executable": path, "target": target, "profile": profile, "manifest_path": "/w/cli/Cargo.toml"})
        };
        let messages = [
            artifact(None, "clap", false),
            artifact(Some("/a"), "purlin", false),
            artifact(Some("/b"), "purlin", true),
            artifact(Some("/c"), "schedules", false),
            artifact(Some("/d"), "axpy", false),
        ];
        let programs = Programs::parse(&messages.map(|message| message.to_string()).join("\n")).unwrap();
        let tests = vec![("cli-purlin".into(), "/b".into())];
        assert_eq!(programs, Programs { purlin: "/a".into(), tests, schedules: Some("/c".into()) });
    }
}
