//! Mounts a FUSE filesystem with `mount(2)` itself, so that a host needs no `fusermount`.

use std::{
    fs::File,
    os::fd::{AsRawFd, OwnedFd},
    path::Path,
};

use anyhow::{Context, Result};
use landfall_protocol::Refusal;
use nix::{
    mount::{MntFlags, MsFlags, mount, umount2},
    sys::stat::makedev,
};
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

const DEVICE: &str = "/dev/fuse";

/// Returns the connection from which its requests are read.
pub fn attach(folder: &Path) -> Result<OwnedFd> {
    let connection = File::options().read(true).write(true).open(DEVICE).map_err(|error| {
        let help = "load the kernel's fuse module, or ask for a real filesystem with \
                    cluster.volume = { filesystem = \"ext4\" }";
        Refusal::failed(format!("cannot open {DEVICE}: {error}"), help)
    })?;
    let options = format!(
        "fd={},rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions",
        connection.as_raw_fd()
    );
    let flags = MsFlags::MS_NODEV | MsFlags::MS_NOSUID | MsFlags::MS_NOATIME;
    mount(Some("landfall"), folder, Some("fuse.landfall"), flags, Some(options.as_str()))
        .with_context(|| format!("cannot mount a journalled volume at {}", folder.display()))?;
    Ok(connection.into())
}

/// Ends its connection too, whoever still has it open or has a copy of the mount.
pub fn detach(folder: &Path) {
    // It fails if nothing is mounted. Whatever else stays is for the lab's own removal.
    _ = umount2(folder, MntFlags::MNT_FORCE | MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW);
}

/// This sends no request. A server that was killed while it waited for itself would never end.
pub fn device_at(folder: &Path) -> Result<u64> {
    let found = statx(CWD, folder, AtFlags::STATX_DONT_SYNC, StatxFlags::empty())?;
    Ok(makedev(found.stx_dev_major.into(), found.stx_dev_minor.into()))
}
