//! A mount that is proven to be an agent's volume. Only such a one can be shut down or filled.

use std::{
    fs::{self, File, Metadata},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use nix::sys::stat::makedev;
use procfs::process::MountInfo;
use rustix::fs::{Mode, OFlags, openat};

use super::device::Loop;
use crate::sys::{block, mounts, unless_gone};

pub struct Mounted {
    folder: PathBuf,
    /// What the filesystem is on.
    pub data: Loop,
    /// Between that and the image. While it is read-only, writes to `data` fail and reads work.
    pub gate: Loop,
}

impl Mounted {
    /// `None` unless what `folder` shows leads down to this very image.
    pub(super) fn verify(folder: &Path, image: &Metadata) -> Result<Option<Self>> {
        let Some(number) = device_under(folder)? else { return Ok(None) };
        let Some(data) = Loop::numbered(number)? else { return Ok(None) };
        let Some(gate) = data.lower()? else { return Ok(None) };
        Ok(gate.is_backed_by(image)?.then(|| Self { folder: folder.into(), data, gate }))
    }

    /// The folder is checked as a descriptor, which no later mount or rename can redirect.
    pub fn root(&self) -> Result<File> {
        let root = File::open(&self.folder)?;
        let is_ours = root.metadata()?.dev() == self.data.number;
        ensure!(is_ours, "{} is no longer on the agent's volume", self.folder.display());
        Ok(root)
    }

    /// A file that the volume's users cannot see, and that ends with its descriptor.
    pub fn unnamed_file(&self) -> Result<File> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        Ok(openat(self.root()?, ".", flags, Mode::RUSR).map_err(io::Error::from)?.into())
    }

    /// From here on nothing reaches the device, neither data nor log.
    pub fn shut_down(&self) -> Result<()> {
        block::shut_down(&self.root()?).context("cannot shut the volume down")
    }

    pub fn is_shut_down(&self) -> bool {
        let failure = self.unnamed_file().err();
        let errno = failure.and_then(|error| error.downcast_ref::<io::Error>()?.raw_os_error());
        errno == Some(libc::EIO)
    }
}

/// Found by the mount's id, since XFS answers no `stat` once it is shut down.
fn device_under(folder: &Path) -> Result<Option<u64>> {
    let opened = File::options().read(true).custom_flags(libc::O_PATH).open(folder);
    let Some(place) = unless_gone(opened.map(Some))? else { return Ok(None) };
    let metadata = fs::read_to_string(format!("/proc/self/fdinfo/{}", place.as_raw_fd()))?;
    let id = metadata.lines().find_map(|line| line.strip_prefix("mnt_id:")?.trim().parse().ok());
    let mounts = mounts::list()?;
    Ok(mounts.iter().find(|mount| Some(mount.mnt_id) == id).and_then(device_of))
}

pub fn device_of(mount: &MountInfo) -> Option<u64> {
    let (major, minor) = mount.majmin.split_once(':')?;
    Some(makedev(major.parse().ok()?, minor.parse().ok()?))
}
