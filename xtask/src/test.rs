//! Runs the whole test suite: built as the user, executed as root.

use std::{
    fs, io,
    os::unix::fs::symlink,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{folders, notices};

pub fn run(shell: &Shell, arguments: &[String]) -> Result<()> {
    // The build needs none of the packages. Its output waits, so that sudo's prompt is seen.
    let mut build = Command::from(cmd!(shell, "cargo build --locked --workspace --all-targets"))
        .stderr(Stdio::piped())
        .spawn()?;
    install(shell).inspect_err(|_| _ = build.kill())?;
    io::copy(build.stderr.as_mut().context("cargo has no stderr")?, &mut io::stderr())?;
    ensure!(build.wait()?.success(), "the tests do not build");
    // The tests pack these as root, who may have no cargo.
    notices::write_if_missing(shell)?;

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

fn install(shell: &Shell) -> Result<()> {
    cmd!(shell, "scripts/need ip:iproute2 nft:nftables unshare:util-linux losetup:mount").run()?;
    cmd!(shell, "scripts/need go:golang-go mkfs.ext4:e2fsprogs mkfs.xfs:xfsprogs").run()?;
    cmd!(shell, "scripts/need python3:python3 chromium:chromium setpriv:util-linux").run()?;
    cmd!(shell, "scripts/need ssh:openssh-client systemctl:systemd jsonschema:python3-jsonschema")
        .run()?;
    cmd!(shell, "scripts/need dpkg-parsechangelog:dpkg-dev").run()?;
    cmd!(shell, "scripts/get-servers sshd").ignore_stdout().run()?;
    cmd!(shell, "scripts/need docker:docker.io docker-compose:docker-compose").run()?;
    folders::add_servers(shell)?;
    bypass_python_shim(shell)
}

/// The tests start Python hundreds of times, and a version manager's shim doubles each start.
fn bypass_python_shim(shell: &Shell) -> Result<()> {
    let interpreter = cmd!(shell, "python3 -c 'import sys; print(sys.executable)'").read()?;
    let folder = shell.create_dir("target/tools/interpreter")?;
    let link = folder.join("python3");
    let interpreter = fs::canonicalize(interpreter)?;
    _ = fs::remove_file(&link);
    symlink(interpreter, link)?;
    shell.set_var("PATH", format!("{}:{}", folder.display(), shell.var("PATH")?));
    Ok(())
}
