//! Where the tasks keep and look for tools.

use std::{env, path::PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

/// For what is slow to get and serves every checkout.
pub fn cache() -> Result<PathBuf> {
    let caches = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("set HOME or XDG_CACHE_HOME: tools are installed there")?;
    Ok(caches.join("landfall"))
}

/// Puts at the end of PATH the folders that only root's PATH has.
pub fn extend_path(shell: &Shell) -> Result<()> {
    let inherited = shell.var_os("PATH").unwrap_or_default();
    let administrative = ["/usr/sbin", "/sbin"].map(PathBuf::from);
    shell.set_var("PATH", env::join_paths(env::split_paths(&inherited).chain(administrative))?);
    Ok(())
}

/// Puts these systems on PATH.
pub fn add_servers(shell: &Shell, systems: &str) -> Result<()> {
    shell.set_var("PATH", cmd!(shell, "scripts/get-servers").args(systems.split(' ')).read()?);
    extend_path(shell)
}
