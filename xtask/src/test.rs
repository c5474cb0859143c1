//! Runs the whole test suite: built as the user, executed as root.

use std::{env, iter, path::PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

pub fn run(shell: &Shell, arguments: &[String]) -> Result<()> {
    cmd!(shell, "scripts/need ip:iproute2 unshare:util-linux").run()?;
    let etcd_folder = PathBuf::from(cmd!(shell, "scripts/get-etcd").read()?);
    let inherited = env::var_os("PATH").unwrap_or_default();
    let administrative = ["/usr/sbin", "/sbin"].map(PathBuf::from);
    let folders = iter::once(etcd_folder).chain(env::split_paths(&inherited)).chain(administrative);
    shell.set_var("PATH", env::join_paths(folders)?);

    // The list form keeps a checkout path with spaces in one piece.
    let as_root = shell.current_dir().join("scripts/as-root");
    let runner = format!("target.'cfg(unix)'.runner=[{as_root:?}]");
    // Tests that need root are marked `ignore`, so a plain `cargo test` lists them as not run.
    Ok(cmd!(
        shell,
        "cargo test --config {runner} --locked --workspace --no-fail-fast
         -- --include-ignored {arguments...}"
    )
    .run()?)
}
