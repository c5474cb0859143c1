//! The Rust compiler in use, and the source of its standard library.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::folders;

const LIBRARY_SOURCE: &str = "lib/rustlib/src/rust/library";

pub struct Rustc {
    pub release: String,
    pub sysroot: PathBuf,
    /// For tools that work only with this release.
    pub cache: PathBuf,
}

impl Rustc {
    pub fn find(shell: &Shell) -> Result<Self> {
        let release = fact(shell, "release")?;
        let sysroot = cmd!(shell, "rustc --print sysroot").read()?.into();
        Ok(Self { cache: folders::cache()?.join(format!("rustc-{release}")), release, sysroot })
    }

    /// Installs it if it is missing.
    pub fn library_source(&self, shell: &Shell) -> Result<PathBuf> {
        let Self { release, sysroot, cache } = self;
        let prefix = cache.join("rust-src");
        let (from_rustup, from_conda) = (sysroot.join(LIBRARY_SOURCE), prefix.join(LIBRARY_SOURCE));
        if from_conda.exists() {
            return Ok(from_conda);
        }
        if from_rustup.exists() || cmd!(shell, "rustup component add rust-src").run().is_ok() {
            return Ok(from_rustup);
        }
        cmd!(
            shell,
            "micromamba create -qy -p {prefix} -c conda-forge --no-deps rust-src={release}"
        )
        .run()
        .context("could not get rust-src: make `rustup` able to download, or install micromamba")?;
        Ok(from_conda)
    }
}

/// One line of `rustc -vV`, such as `release` or `host`.
pub fn fact(shell: &Shell, name: &str) -> Result<String> {
    let facts = cmd!(shell, "rustc -vV").read()?;
    let value = facts.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    Ok(value.with_context(|| format!("`rustc -vV` does not give its {name}"))?.to_owned())
}
