//! Builds binaries that need no library of the host's.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use object::{build::elf::Builder, elf::PT_INTERP};
use xshell::{Shell, cmd};

use crate::{cpu::Cpu, cross};

pub const PROGRAMS: [&str; 2] = ["landfall", "landfall-agent"];

/// Returns the folder that holds them.
pub fn build_static(shell: &Shell, cpu: Cpu) -> Result<PathBuf> {
    // With a target named, the flags spare build scripts and macros, which cannot be static.
    let target = cpu.target();
    cmd!(shell, "cargo fetch --locked --target {target}").run()?;
    let mut flags = if cpu == Cpu::HOST {
        vec![cross::STATIC.to_owned()]
    } else {
        [cross::install(shell)?, vec![cross::c_library_flag(shell)?]].concat()
    };
    // Panic messages hold the paths of sources, which would differ from builder to builder.
    let sources = source_folders(shell)?;
    flags.extend(sources.iter().map(|folder| format!("--remap-path-prefix={}=", folder.display())));
    cmd!(
        shell,
        "cargo build --release --locked --target {target} --target-dir target
         --package landfall --package landfall-agent"
    )
    .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
    .run()?;

    let folder = shell.current_dir().join("target").join(target).join("release");
    PROGRAMS.iter().try_for_each(|program| require_static(&folder.join(program)))?;
    Ok(folder)
}

/// Where this machine keeps the sources of the standard library and of other crates.
fn source_folders(shell: &Shell) -> Result<Vec<PathBuf>> {
    let cargo_home = shell.var_os("CARGO_HOME").map(PathBuf::from);
    let cargo_home = cargo_home.or_else(|| Some(env::home_dir()?.join(".cargo")));
    let registries = cargo_home.and_then(|home| shell.read_dir(home.join("registry/src")).ok());
    let mut folders = registries.unwrap_or_default();
    folders.push(cmd!(shell, "rustc --print sysroot").read()?.into());
    Ok(folders)
}

fn require_static(program: &Path) -> Result<()> {
    let name = program.display();
    let bytes = fs::read(program).with_context(|| format!("cannot read {name}"))?;
    let elf = Builder::read(&*bytes).with_context(|| format!("{name} is not a program"))?;
    // Only the loader that this names can bring in a library.
    let has_loader = elf.segments.iter().any(|segment| segment.p_type == PT_INTERP);
    ensure!(!has_loader, "{name} is not static: it needs a dynamic loader");
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_dynamic_program_is_refused() {
        let error = super::require_static("/bin/sh".as_ref()).unwrap_err();
        assert_eq!(error.to_string(), "/bin/sh is not static: it needs a dynamic loader");
    }
}
