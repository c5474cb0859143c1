//! What building for the BPF target needs beyond stable Rust: a linker and the source of `core`.

use std::{
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::rustc::{self, Rustc};

const LINKER: &str = "bpf-linker@0.13.0";

pub struct Toolchain {
    pub rustc_release: String,
    pub linker: PathBuf,
    pub library_source: PathBuf,
}

impl Toolchain {
    /// Finds the tools, installing those that are missing in the user's cache folder.
    pub fn install(shell: &Shell) -> Result<Self> {
        let rustc = Rustc::find(shell)?;
        Ok(Self {
            library_source: rustc.library_source(shell)?,
            linker: linker(shell, &rustc.sysroot, &rustc.cache)?,
            rustc_release: rustc.release,
        })
    }
}

/// The linker is built against rustc's own LLVM, which reads rustc's bitcode by definition.
fn linker(shell: &Shell, sysroot: &Path, cache: &Path) -> Result<PathBuf> {
    let linker = cache.join("bin/bpf-linker");
    if cmd!(shell, "{linker} --version").quiet().ignore_stderr().read().is_ok() {
        return Ok(linker);
    }
    let llvm_version = rustc::fact(shell, "LLVM version")?;
    let major = llvm_version.split('.').next().unwrap_or_default();
    let (library, name) = shell
        .read_dir(sysroot.join("lib"))?
        .into_iter()
        .find_map(|path| {
            let name = path.file_name()?.to_str()?.to_owned();
            name.starts_with("libLLVM.so.").then_some((path, name))
        })
        .context("this rustc ships no LLVM library: use a toolchain from rustup")?;
    let prefix = cache.join("llvm");
    shell.remove_path(&prefix)?;
    let folder = shell.create_dir(prefix.join("lib"))?;
    symlink(&library, folder.join("libLLVM.so"))?;
    symlink(&library, folder.join(name))?;
    cmd!(
        shell,
        "cargo install {LINKER} --force --locked --no-default-features --features llvm-{major}
         --root {cache}"
    )
    .env("LLVM_PREFIX", prefix)
    .run()?;
    Ok(linker)
}
