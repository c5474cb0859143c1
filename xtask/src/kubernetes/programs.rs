//! Builds the tests, and the programs of ours that run in pods.

use std::{
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

const IN_PODS: [(&str, &str); 4] = [
    ("bin", "landfall"),
    ("bin", "landfall-agent"),
    ("example", "victim"),
    ("example", "clock_reader"),
];

/// Puts them in `folder/bin`.
pub fn build(shell: &Shell, folder: &Path) -> Result<()> {
    for (built, (_, name)) in cargo_build(shell, &IN_PODS)?.iter().zip(IN_PODS) {
        // The symbols stay, since faults on functions look them up.
        cmd!(shell, "strip --strip-debug -o {folder}/bin/{name} {built}").quiet().run()?;
    }
    Ok(())
}

/// Links the binary as `folder/tests`. A filter that matches nothing would pass, so it is refused.
pub fn build_tests(shell: &Shell, folder: &Path, arguments: &[String]) -> Result<()> {
    let [tests] = cargo_build(shell, &[("test", "kubernetes")])?;
    let listed = cmd!(shell, "{tests} --list {arguments...}").read()?;
    ensure!(listed.contains(": test"), "no test matches {arguments:?}");
    Ok(symlink(tests, folder.join("tests"))?)
}

/// Takes each target's kind and name, and returns its executable.
fn cargo_build<const N: usize>(shell: &Shell, targets: &[(&str, &str); N]) -> Result<[PathBuf; N]> {
    let options = targets.map(|(kind, name)| format!("--{kind}={name}"));
    // The whole workspace's features are those of `cargo xtask test`, whose build is reused.
    let messages = cmd!(
        shell,
        "cargo build --locked --workspace --message-format json-render-diagnostics {options...}"
    )
    .read()?;
    let messages = messages.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    let mut executables = targets.map(|_| PathBuf::new());
    for (executable, (_, name)) in executables.iter_mut().zip(targets) {
        let mut named = messages.iter().filter(|message| message["target"]["name"] == *name);
        let path = named.find_map(|message| message["executable"].as_str());
        *executable = path.with_context(|| format!("cargo did not build {name}"))?.into();
    }
    Ok(executables)
}
