//! Checks the licences of all that the programs contain, and writes the notices that they ask for.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::{cpu::Cpu, folders};

pub const FOLDER: &str = "target/notices";
pub const NOTICES: &str = "THIRD-PARTY-NOTICES";
const TOOL_VERSION: &str = "0.9.3";
const MATCHERS: [&str; 4] = ["spdx", "regex-automata", "unicode-normalization", "zstd-sys"];
/// The controller holds the agent, and the agent the kernel programs.
const MANIFESTS: [&str; 2] = ["controller/Cargo.toml", "agent-ebpf/Cargo.toml"];
const RUST_NOTICES: &str = "COPYRIGHT-library.html";

/// The crates under each text of a licence.
type Licences = BTreeMap<String, BTreeSet<String>>;

pub fn write_if_missing(shell: &Shell, cpu: Cpu) -> Result<()> {
    if shell.path_exists(Path::new(FOLDER).join(NOTICES)) { Ok(()) } else { write(shell, cpu) }
}

pub fn write(shell: &Shell, cpu: Cpu) -> Result<()> {
    let (tool, mut licences) = (install_tool(shell)?, Licences::new());
    for manifest in MANIFESTS {
        add_crates(shell, &tool, (manifest, cpu), &mut licences)?;
    }
    let mut sections = vec![format!(
        "Landfall's programs contain the work of others, under the terms below.\n\
         {RUST_NOTICES}, beside this file, has those of Rust's standard library.\n"
    )];
    sections.push(glibc(shell)?);
    sections.extend(licences.iter().map(|(text, crates)| {
        let crates = String::from_iter(crates.iter().map(|name| format!("  {name}\n")));
        format!("These crates are under the licence that follows:\n{crates}\n{}\n", text.trim_end())
    }));

    let (folder, sysroot) =
        (shell.create_dir(FOLDER)?, cmd!(shell, "rustc --print sysroot").read()?);
    shell.copy_file(Path::new(&sysroot).join("share/doc/rust").join(RUST_NOTICES), &folder)?;
    shell.write_file(folder.join(NOTICES), sections.join(&format!("\n{}\n\n", "=".repeat(80))))?;
    eprintln!("every licence is accepted, and the notices are in {FOLDER}");
    Ok(())
}

/// That of the distribution's source package.
pub fn glibc_version(shell: &Shell) -> Result<String> {
    let format = "${source:Version}\n";
    let versions = cmd!(shell, "dpkg-query --show --showformat {format} libc6-dev").read();
    let versions = versions.context("packages are built on Debian or Ubuntu, with libc6-dev")?;
    // One line for each architecture, and dpkg keeps them at one version.
    Ok(versions.lines().next().unwrap_or_default().into())
}

fn glibc(shell: &Shell) -> Result<String> {
    let version = glibc_version(shell)?;
    let licence = shell.read_file("/usr/share/common-licenses/LGPL-2.1")?;
    Ok(format!(
        "The static programs contain the GNU C Library {version}, copyright the Free Software\n\
         Foundation and others, under the licence that follows. You may change the library, link\n\
         Landfall with your version, and study the programs to debug that. The file\n\
         landfall-VERSION-sources.tar, which is offered beside this package, has the sources of\n\
         both, with the library's other notices. To link anew, install your library as libc6-dev\n\
         and run `cargo xtask dist` in Landfall's sources.\n\n{licence}"
    ))
}

fn add_crates(
    shell: &Shell,
    tool: &Path,
    (manifest, cpu): (&str, Cpu),
    licences: &mut Licences,
) -> Result<()> {
    let target = cpu.target();
    cmd!(shell, "cargo fetch --quiet --locked --manifest-path {manifest}").quiet().run()?;
    let listed = cmd!(
        shell,
        "{tool} generate --frozen --fail --format json --config about.toml --target {target}
         --manifest-path {manifest}"
    )
    .read()
    .with_context(|| format!("{manifest} needs a crate that about.toml does not accept"))?;
    let listed: Value = serde_json::from_str(&listed)?;
    let text = |value: &Value| value.as_str().map(String::from).context("cargo-about gave no text");
    for licence in listed["licenses"].as_array().context("cargo-about listed no licences")? {
        let users = licence["used_by"].as_array().into_iter().flatten().map(|it| &it["crate"]);
        // Landfall's own crates come from no registry.
        for user in users.filter(|user| !user["source"].is_null()) {
            // Some crates pack no licence file, and name their authors only in their repository.
            let facts = ["name", "version", "repository"].map(|key| user[key].as_str());
            let name = Vec::from_iter(facts.into_iter().flatten()).join(" ");
            licences.entry(text(&licence["text"])?).or_default().insert(name);
        }
    }
    Ok(())
}

fn install_tool(shell: &Shell) -> Result<PathBuf> {
    let root = folders::cache()?.join(format!("cargo-about-{TOOL_VERSION}"));
    let tool = root.join("bin/cargo-about");
    if !tool.exists() {
        // Optimising only what matches texts builds it in a fraction of the time.
        let optimised =
            MATCHERS.map(|name| format!("--config=profile.dev.package.{name}.opt-level=3"));
        cmd!(
            shell,
            "cargo install cargo-about@{TOOL_VERSION} --locked --features cli --root {root} --debug
             --config=profile.dev.debug=false --config=profile.dev.debug-assertions=false {optimised...}"
        )
        .run()?;
    }
    Ok(tool)
}
