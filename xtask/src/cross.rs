//! What building static programs for arm64 on another CPU needs: a linker, the C library and Rust's.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{cpu::Cpu, folders, notices, rustc::Rustc};

pub const STATIC: &str = "-Ctarget-feature=+crt-static";
const CPU: Cpu = Cpu::Arm64;

/// Installs the packages, and compiles nothing.
pub fn install_tools(shell: &Shell) -> Result<()> {
    let compiler = CPU.tool("gcc");
    cmd!(shell, "scripts/need {compiler}:gcc-aarch64-linux-gnu qemu-aarch64:qemu-user").run()?;
    // Crates with C in them need the headers.
    if !shell.path_exists("/usr/aarch64-linux-gnu/include/stdio.h") {
        cmd!(shell, "scripts/apt-get-as-root install libc6-dev-arm64-cross").run()?;
    }
    Ok(())
}

/// Installs all that is missing, and returns rustc's flags.
pub fn install(shell: &Shell) -> Result<Vec<String>> {
    install_tools(shell)?;
    let mut flags = vec![STATIC.into(), format!("-Clinker={}", CPU.tool("gcc"))];
    flags.extend(own_sysroot(shell)?.map(|folder| format!("--sysroot={}", folder.display())));
    Ok(flags)
}

/// The flag for a release's C library. The cross compiler's own copy gets no security updates, and
/// is not the one that the notices name.
pub fn c_library_flag(shell: &Shell) -> Result<String> {
    let version = notices::glibc_version(shell)?;
    let folder = folders::cache()?.join(format!("libc-{version}-arm64"));
    if !folder.exists() {
        cmd!(shell, "scripts/unpack --architecture arm64 libc6-dev={version} {folder}")
            .run()
            .context("there is no arm64 C library of this host's version: use Debian, and upgrade libc6-dev")?;
    }
    Ok(format!("-Clink-arg=-B{}/usr/lib/aarch64-linux-gnu", folder.display()))
}

/// `None` if rustup has the standard library. Otherwise it is built from source, once.
fn own_sysroot(shell: &Shell) -> Result<Option<PathBuf>> {
    let (rustc, target) = (Rustc::find(shell)?, CPU.target());
    let (own, libraries) = (rustc.cache.join("sysroot-arm64"), format!("lib/rustlib/{target}/lib"));
    if !own.exists() {
        let add = cmd!(shell, "rustup target add {target}").ignore_stderr();
        if rustc.sysroot.join(&libraries).exists() || add.run().is_ok() {
            return Ok(None);
        }
        let unfinished = own.with_added_extension("new");
        shell.remove_path(&unfinished)?;
        build_library(shell, &rustc, &shell.create_dir(unfinished.join(libraries))?)?;
        fs::rename(unfinished, &own)?;
    }
    Ok(Some(own))
}

/// Cargo builds the standard library only for a crate, so it is given an empty one.
fn build_library(shell: &Shell, rustc: &Rustc, into: &Path) -> Result<()> {
    let (source, scratch) = (rustc.library_source(shell)?, shell.create_temp_dir()?);
    let (_inside, target) = (shell.push_dir(scratch.path()), CPU.target());
    shell.write_file("Cargo.toml", "[package]\nname = \"empty\"\nedition = \"2024\"\n")?;
    shell.write_file("src/lib.rs", "")?;
    cmd!(shell, "cargo build --release --target {target} --target-dir target -Zbuild-std=std,test")
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", &source)
        .env("CARGO_ENCODED_RUSTFLAGS", format!("--remap-path-prefix={}=rust", source.display()))
        .run()?;
    for file in shell.read_dir(format!("target/{target}/release/deps"))? {
        if file.extension().is_some_and(|kind| kind == "rlib" || kind == "rmeta") {
            shell.copy_file(file, into)?;
        }
    }
    Ok(())
}
