//! Builds the agent's integration tests and the programs that they start.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Cmd, Shell, cmd};

const PACKAGE: &str = "landfall-agent";

#[derive(Default)]
pub struct Binaries {
    pub tests: Vec<PathBuf>,
    /// The agent and the examples, which the tests look for where they were built.
    pub programs: Vec<PathBuf>,
}

impl Binaries {
    /// `build` is a `cargo build` that has yet to be told what to build.
    pub fn build(shell: &Shell, build: Cmd) -> Result<Self> {
        let metadata = cmd!(shell, "cargo metadata --format-version 1 --no-deps").read()?;
        let metadata: Value = serde_json::from_str(&metadata)?;
        let package = items(&metadata["packages"]).find(|package| package["name"] == PACKAGE);
        let package = package.context("the workspace has no agent")?;
        // Naming each target also builds those with `test = false`, which only a guest can run.
        let targets = items(&package["targets"]).filter_map(|target| {
            let kind =
                target["kind"][0].as_str().filter(|kind| ["test", "example"].contains(kind))?;
            Some(format!("--{kind}={}", target["name"].as_str()?))
        });
        // The whole workspace's features are those of `cargo xtask test`, whose build is reused.
        let options = ["--locked", "--workspace", "--message-format=json-render-diagnostics"];
        let messages = build.args(options).args(targets).read()?;

        let mut binaries = Self::default();
        for message in messages.lines() {
            let message: Value = serde_json::from_str(message)?;
            let is_ours = message["package_id"] == package["id"];
            let Some(path) = message["executable"].as_str().filter(|_| is_ours) else { continue };
            let is_test = message["target"]["kind"][0] == "test";
            if is_test { &mut binaries.tests } else { &mut binaries.programs }.push(path.into());
        }
        ensure!(!binaries.tests.is_empty(), "cargo built no test of {PACKAGE}");
        binaries.tests.sort();
        Ok(binaries)
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
