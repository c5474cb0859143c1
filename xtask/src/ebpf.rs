//! Builds the kernel programs into the objects that the agent embeds.

use std::{env, path::PathBuf};

use anyhow::{Context, Result, ensure};
use object::{
    build::elf::{Builder, SectionData},
    elf::SHT_STRTAB,
};
use xshell::{Cmd, Shell, cmd};

use crate::bpf_toolchain::Toolchain;

const PROGRAMS: [&str; 4] = ["calls", "observe", "packet", "syncs"];
const TARGET: &str = "bpfel-unknown-none";
const BUILT_WITH: &str = "agent/bpf/rustc-release";

fn committed(program: &str) -> String {
    format!("agent/bpf/{program}.o")
}

pub fn write(shell: &Shell) -> Result<()> {
    let toolchain = Toolchain::install(shell)?;
    for (program, object) in build(shell, &toolchain)? {
        shell.write_file(committed(program), object)?;
    }
    Ok(shell.write_file(BUILT_WITH, format!("{}\n", toolchain.rustc_release))?)
}

pub fn check(shell: &Shell) -> Result<()> {
    let toolchain = Toolchain::install(shell)?;
    cmd!(shell, "cargo fmt --check --manifest-path agent-ebpf/Cargo.toml").run()?;
    cargo(shell, &toolchain, "clippy")?.args(["--", "-D", "warnings"]).run()?;
    let objects = build(shell, &toolchain)?;

    let built_with = shell.read_file(BUILT_WITH)?;
    if built_with.trim() != toolchain.rustc_release {
        let reason = format!(
            "the objects were built by rustc {} and this is {}, which gives other bytes",
            built_with.trim(),
            toolchain.rustc_release
        );
        ensure!(env::var_os("CI").is_none(), "cannot compare the objects: {reason}");
        eprintln!("SKIPPED the comparison with the committed objects: {reason}");
        return Ok(());
    }
    for (program, object) in objects {
        let path = committed(program);
        ensure!(
            shell.read_binary_file(&path)? == object,
            "{path} is stale: run `cargo xtask ebpf` and commit the result"
        );
    }
    eprintln!("the committed eBPF objects match their source");
    Ok(())
}

fn build(shell: &Shell, toolchain: &Toolchain) -> Result<Vec<(&'static str, Vec<u8>)>> {
    cargo(shell, toolchain, "build")?.run()?;
    let object = |program| {
        let built = shell.read_binary_file(format!("target/ebpf/{TARGET}/release/{program}"))?;
        Ok((program, without_dwarf(&built)?))
    };
    PROGRAMS.into_iter().map(object).collect()
}

fn cargo<'a>(shell: &'a Shell, toolchain: &Toolchain, subcommand: &str) -> Result<Cmd<'a>> {
    let cargo_home = env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cargo")))
        .context("set HOME or CARGO_HOME")?;
    let mut flags = vec![
        // The programs get offsets of registers and numbers of syscalls from the agent, so this
        // only picks which of aya's bindings are compiled.
        r#"--cfg=bpf_target_arch="x86_64""#.to_owned(),
        "-Cdebuginfo=2".to_owned(),
        "-Clink-arg=--btf".to_owned(),
        // Version 3 has an atomic add that returns the old value.
        "-Ctarget-cpu=v3".to_owned(),
        format!("-Clinker={}", toolchain.linker.display()),
    ];
    // BTF holds source paths; the same source must give the same bytes in any folder.
    let mut remap = |from: &PathBuf, to: &str| {
        flags.push(format!("--remap-path-prefix={}={to}", from.display()));
    };
    remap(&shell.current_dir(), "landfall");
    remap(&toolchain.library_source, "rust");
    cmd!(shell, "cargo fetch --quiet --locked --manifest-path agent-ebpf/Cargo.toml").run()?;
    for registry in shell.read_dir(cargo_home.join("registry/src")).unwrap_or_default() {
        remap(&registry, "crates");
    }
    Ok(cmd!(
        shell,
        "cargo {subcommand} --locked --release --manifest-path agent-ebpf/Cargo.toml
         --target {TARGET} --target-dir target/ebpf -Zbuild-std=core"
    )
    .env("RUSTC_BOOTSTRAP", "1")
    .env("RUSTC_WRAPPER", shell.current_dir().join("scripts/rustc-for-ebpf"))
    .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
    .env("__CARGO_TESTS_ONLY_SRC_ROOT", &toolchain.library_source))
}

/// BTF is made from DWARF, after which DWARF is only weight in the repository.
fn without_dwarf(object: &[u8]) -> Result<Vec<u8>> {
    let mut elf = Builder::read(object)?;
    for section in &mut elf.sections {
        let name = section.name.as_slice();
        section.delete = name.starts_with(b".debug_") || name.starts_with(b".rel.debug_");
    }
    elf.delete_orphans();
    // LLVM keeps section names in the symbols' string table; the writer wants a table for each.
    let names = elf.sections.add();
    names.name = b".shstrtab"[..].into();
    names.sh_type = SHT_STRTAB;
    names.data = SectionData::SectionString;
    let mut stripped = Vec::new();
    elf.write(&mut stripped)?;
    Ok(stripped)
}
