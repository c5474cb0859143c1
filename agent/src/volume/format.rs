//! What differs between the filesystems: how each is made and mounted with its log elsewhere.

use std::{
    env,
    io::ErrorKind,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use landfall_protocol::{Filesystem, Refusal};
use nix::mount::{self, MsFlags};

pub fn log_size(filesystem: Filesystem) -> Result<u64> {
    match filesystem {
        Filesystem::Ext4 => Ok(16 << 20),
        // The least that mkfs.xfs takes.
        Filesystem::Xfs => Ok(64 << 20),
        Filesystem::Journalled => bail!(only_for_nodes()),
    }
}

pub fn make(filesystem: Filesystem, data: &Path, log: &Path) -> Result<()> {
    let (data, log) = (data.display(), log.display());
    match filesystem {
        Filesystem::Ext4 => {
            mkfs(filesystem, &format!("-F -b 4096 -O journal_dev {log}"))?;
            // No blocks are reserved, so that a full volume is full for root too.
            mkfs(filesystem, &format!("-F -b 4096 -m 0 -E nodiscard -J device={log} {data}"))
        }
        Filesystem::Xfs => mkfs(filesystem, &format!("-f -K -l logdev={log} {data}")),
        Filesystem::Journalled => bail!(only_for_nodes()),
    }
}

pub fn mount(filesystem: Filesystem, data: &Path, log: &Path, folder: &Path) -> Result<()> {
    let options = match filesystem {
        // A new image reads as zeroes, and the host's mke2fs.conf must not make errors panic.
        Filesystem::Ext4 => format!("journal_path={},noinit_itable,errors=continue", log.display()),
        Filesystem::Xfs => format!("logdev={}", log.display()),
        Filesystem::Journalled => bail!(only_for_nodes()),
    };
    let (kind, flags) = (filesystem.to_string(), MsFlags::MS_NODEV | MsFlags::MS_NOSUID);
    mount::mount(Some(data), folder, Some(kind.as_str()), flags, Some(options.as_str()))
        .with_context(|| format!("cannot mount {filesystem} at {}", folder.display()))
}

fn only_for_nodes() -> Refusal {
    let cause = "a journalled volume is only for a node that Landfall starts";
    Refusal::bad_request(cause, "make an ext4 or xfs volume, or run the program from a plan")
}

/// The arguments hold no user's text, and no space but between them.
fn mkfs(filesystem: Filesystem, arguments: &str) -> Result<()> {
    let program = format!("mkfs.{filesystem}");
    // `sudo env PATH=$PATH` passes on a user's path, which often lacks these.
    let own = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&own).filter(|folder| folder.is_absolute());
    let search_path = env::join_paths(folders.chain(["/usr/sbin".into(), "/sbin".into()]))?;
    let mut command = Command::new(&program);
    command.arg("-q").args(arguments.split(' ')).env("PATH", search_path).stdin(Stdio::null());
    let output = match command.output() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let package = if filesystem == Filesystem::Xfs { "xfsprogs" } else { "e2fsprogs" };
            bail!(Refusal::bad_request(
                format!("there is no {program}"),
                format!("install {package}")
            ))
        }
        output => output.with_context(|| format!("cannot run {program}"))?,
    };
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} failed: {:.300}", stderr.trim());
    Ok(())
}
