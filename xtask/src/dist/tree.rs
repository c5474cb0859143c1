//! Lays out the files of a package.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use super::binaries::PROGRAMS;
use crate::{cpu::Cpu, notices};

/// What running an example leaves beside it.
const LITTER: [&str; 2] = ["__pycache__", "test-sessions"];

/// Puts below `prefix` all that is the same wherever it is installed.
pub fn gather(
    shell: &Shell,
    (built, cpu): (&Path, Cpu),
    prefix: &Path,
    is_quick: bool,
) -> Result<()> {
    // A release keeps its symbols, for backtraces and because `landfall doctor` looks one up.
    let what = if is_quick { "--strip-all" } else { "--strip-debug" };
    let (strip, emulator) = (cpu.tool("strip"), cpu.emulator());
    let bin = shell.create_dir(prefix.join("bin"))?;
    for program in PROGRAMS {
        let (from, to) = (built.join(program), bin.join(program));
        ensure!(from.is_file(), "there is no {}: build the workspace first", from.display());
        cmd!(shell, "{strip} {what} -o {to} {from}").quiet().run()?;
    }
    let share = prefix.join("share");
    cmd!(shell, "env {emulator...} {bin}/landfall manuals {share}").quiet().run()?;
    let pages = shell.read_dir(share.join("man/man1"))?;
    cmd!(shell, "gzip -9 --no-name {pages...}").quiet().run()?;

    let checkout = shell.current_dir();
    // Not below share/doc, which small images have dpkg leave out.
    copy(&checkout.join("examples"), &share.join("landfall/examples"))?;
    for name in ["CHANGELOG.md", "LICENSE", "README.md", "docs"] {
        copy(&checkout.join(name), &share.join("doc/landfall").join(name))?;
    }
    notices::write_if_missing(shell, cpu)?;
    copy(&checkout.join(notices::FOLDER), &share.join("doc/landfall"))
}

/// Adds the agent's unit to `prefix`, which is to become `installed_at`, and its settings to `root`.
pub fn add_service(shell: &Shell, root: &Path, prefix: &Path, installed_at: &str) -> Result<()> {
    let unit = shell.read_file("packaging/landfall-agent.service")?;
    let path = prefix.join("lib/systemd/system/landfall-agent.service");
    shell.write_file(path, unit.replace("@PREFIX@", installed_at))?;
    let packaging = shell.current_dir().join("packaging");
    copy(&packaging.join("default"), &root.join("etc/default/landfall-agent"))?;
    copy(&packaging.join("logrotate"), &root.join("etc/logrotate.d/landfall-agent"))
}

pub fn copy(from: &Path, to: &Path) -> Result<()> {
    if from.is_file() {
        fs::create_dir_all(to.parent().unwrap_or(to))?;
        fs::copy(from, to)?;
        return Ok(());
    }
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        if !name.to_string_lossy().starts_with('.') && LITTER.iter().all(|litter| name != *litter) {
            copy(&from.join(&name), &to.join(&name))?;
        }
    }
    Ok(())
}

/// The files below `root`, relative to it and sorted.
pub fn files(root: &Path) -> Result<Vec<PathBuf>> {
    let files = walk(root)?.into_iter().filter(|path| path.is_file());
    files.map(|path| Ok(path.strip_prefix(root)?.to_owned())).collect()
}

/// Leaves no trace of the builder's clock or umask.
pub fn normalise(root: &Path, time: SystemTime) -> Result<()> {
    for path in walk(root)? {
        let file = File::open(path)?;
        let is_executable = file.metadata()?.permissions().mode() & 0o100 != 0;
        file.set_permissions(Permissions::from_mode(if is_executable { 0o755 } else { 0o644 }))?;
        file.set_modified(time)?;
    }
    Ok(())
}

fn walk(path: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = vec![path.to_owned()];
    if path.is_dir() {
        for entry in fs::read_dir(path)? {
            paths.extend(walk(&entry?.path())?);
        }
    }
    paths.sort();
    Ok(paths)
}
