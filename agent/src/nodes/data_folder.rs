//! Finds a service's data folder on the host. A plan names it, so it has to be shown to be the
//! service's own before a fault may damage what is in it.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use landfall_protocol::Refusal;
use procfs::process::{FDPermissions, FDTarget};

use crate::sys::{identity, proc};

const SHARED_FOLDERS: [&str; 14] = [
    "/", "/boot", "/dev", "/etc", "/home", "/opt", "/root", "/run", "/srv", "/tmp", "/usr", "/var",
    "/var/lib", "/var/log",
];

pub fn require_plain(path: &Path) -> Result<()> {
    if !path.is_absolute() || path.components().any(|part| part == Component::ParentDir) {
        let cause = format!("{} is relative, or has a `..`", path.display());
        bail!(Refusal::bad_request(cause, "give the whole path, as the node sees it"));
    }
    Ok(())
}

/// Whether a file is that of this process's user. All are root's.
pub fn is_owned_by(pid: u32, file: &fs::Metadata) -> bool {
    proc::status(pid).is_some_and(|status| [0, file.uid()].contains(&status.euid))
}

/// `folder` is as the `members` see it, and `mounts` are those of their container.
pub fn on_host(
    folder: &Path,
    mounts: Option<&[(PathBuf, PathBuf)]>,
    main: u32,
    members: &[u32],
) -> Result<PathBuf> {
    let name = folder.display();
    let real = match mounts {
        Some(mounts) => through_mount(folder, mounts)?,
        None => folder.into(),
    };
    let seen = Path::new(&format!("/proc/{main}/root")).join(folder.strip_prefix("/")?);
    let metadata =
        fs::metadata(&real).with_context(|| format!("cannot read {}", real.display()))?;
    ensure!(
        identity(&seen).ok() == Some((metadata.dev(), metadata.ino())),
        "it sees another {name}"
    );
    ensure!(
        !SHARED_FOLDERS.iter().any(|shared| real == Path::new(shared)),
        "{} holds the files of other programs",
        real.display()
    );
    let is_user = |pid: &u32| is_owned_by(*pid, &metadata) && works_in(*pid, folder);
    ensure!(members.iter().any(is_user), "it neither writes nor stands in a {name} of its own");
    let mut others = proc::all_pids()?.filter(|pid| !members.contains(pid));
    if let Some(outsider) = others.find(|pid| writes_to(*pid, &real, Some(metadata.dev()))) {
        bail!("{} writes in {} too", proc::label(outsider), real.display());
    }
    Ok(real)
}

fn through_mount(folder: &Path, mounts: &[(PathBuf, PathBuf)]) -> Result<PathBuf> {
    let holders =
        mounts.iter().filter_map(|(inner, outer)| Some((folder.strip_prefix(inner).ok()?, outer)));
    let (rest, outer) = holders
        .min_by_key(|(rest, _)| rest.components().count())
        .with_context(|| format!("{} is on no volume or bind mount", folder.display()))?;
    // The container makes the links in there, and they would lead elsewhere on the host.
    let plain: PathBuf = outer.canonicalize()?.join(rest).components().collect();
    ensure!(plain.canonicalize()? == plain, "{} has a symbolic link in it", folder.display());
    Ok(plain)
}

fn works_in(pid: u32, folder: &Path) -> bool {
    fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|cwd| cwd == folder)
        || writes_to(pid, folder, None)
}

/// With `device`, a file of the same name in another mount namespace does not count.
fn writes_to(pid: u32, folder: &Path, device: Option<u64>) -> bool {
    proc::descriptors(pid).any(|open| {
        let is_on = |device| {
            identity(format!("/proc/{pid}/fd/{}", open.fd).as_ref()).is_ok_and(|it| it.0 == device)
        };
        open.mode().contains(FDPermissions::WRITE)
            && matches!(&open.target, FDTarget::Path(path) if path.starts_with(folder))
            && device.is_none_or(is_on)
    })
}
