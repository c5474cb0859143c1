//! Mount namespaces, and the removal of mounts.
//!
//! A new mount namespace starts with a copy of each of its maker's mounts. A copy keeps its
//! filesystem alive, and with it the cache that a power loss has to drop.

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown},
    path::Path,
};

use anyhow::{Context, Result};
use landfall_protocol::MountView;
use nix::{
    mount::{MntFlags, MsFlags, mount, umount2},
    sched::{CloneFlags, unshare},
};
use procfs::{FromRead, process::MountInfos};
use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};

use super::{files::entries, stdio::warn};

/// A mount namespace belongs to a thread, and `/proc/self` shows that of the process's first.
pub const THIS_THREAD: &str = "/proc/thread-self";

/// While this lives, its thread is in a namespace whose mounts only that thread's offspring can
/// copy. Drop it on the same thread.
pub struct PrivateMounts {
    pub id: u64,
    outside: MountView,
}

impl PrivateMounts {
    pub fn enter() -> Result<Self> {
        let outside = MountView::of(THIS_THREAD.as_ref())?;
        unshare(CloneFlags::CLONE_NEWNS).context("cannot make a mount namespace")?;
        let entered = Self { id: namespace()?, outside };
        // The host's changes still come in, and none goes out.
        set_propagation("/".as_ref(), MsFlags::MS_SLAVE)
            .context("cannot keep the lab's mounts from the host's, which needs / to be a mount")?;
        Ok(entered)
    }
}

impl Drop for PrivateMounts {
    fn drop(&mut self) {
        if let Err(error) = self.outside.enter() {
            warn(format_args!("cannot leave the lab's mount namespace: {error}"));
        }
    }
}

/// The id of this thread's mount namespace.
pub fn namespace() -> io::Result<u64> {
    Ok(fs::metadata(Path::new(THIS_THREAD).join("ns/mnt"))?.ino())
}

/// The mounts that this thread sees.
pub fn list() -> Result<MountInfos> {
    Ok(MountInfos::from_file(Path::new(THIS_THREAD).join("mountinfo"))?)
}

/// Detaches what other namespaces still have mounted on this empty folder. The kernel does that
/// when the folder is replaced, here by one of the same owner and mode.
pub fn detach_copies(folder: &Path) -> Result<()> {
    let old = fs::symlink_metadata(folder)?;
    let fresh = folder.with_file_name(format!(".landfall-{:016x}", fastrand::u64(..)));
    DirBuilder::new().mode(0o700).create(&fresh)?;
    let replace = || {
        let flags = libc::O_DIRECTORY | libc::O_NOFOLLOW;
        let made = File::options().read(true).custom_flags(flags).open(&fresh)?;
        fchown(&made, Some(old.uid()), Some(old.gid()))?;
        made.set_permissions(old.permissions())?;
        fs::rename(&fresh, folder)
    };
    let replaced = replace().inspect_err(|_| _ = fs::remove_dir(&fresh));
    replaced.with_context(|| format!("cannot replace the folder {}", folder.display()))
}

/// Detaches every mount at or below `path`, so that its removal does not reach through them. No
/// link is followed.
pub fn detach_below(path: &Path) -> Result<()> {
    while is_mount(path) {
        // Or the copy of a shared tree would take the original's mounts with it.
        set_propagation(path, MsFlags::MS_PRIVATE)
            .and_then(|()| umount2(path, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW))
            .with_context(|| format!("cannot unmount {}", path.display()))?;
    }
    if fs::symlink_metadata(path).is_ok_and(|found| found.is_dir()) {
        for entry in entries(path)? {
            detach_below(&entry?.path())?;
        }
    }
    Ok(())
}

fn set_propagation(tree: &Path, kind: MsFlags) -> nix::Result<()> {
    mount(None::<&str>, tree, None::<&str>, kind | MsFlags::MS_REC, None::<&str>)
}

fn is_mount(path: &Path) -> bool {
    match statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW | AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE) {
        Ok(found) => found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT),
        // A filesystem that is shut down answers nothing. If this is none, unmounting fails.
        Err(errno) => errno != rustix::io::Errno::NOENT,
    }
}
