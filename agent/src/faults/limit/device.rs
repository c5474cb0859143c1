//! The disk that a limit on IO applies to.

use std::{
    fs,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::Path,
};

use anyhow::{Result, bail};
use landfall_protocol::Refusal;
use nix::sys::stat::{major, makedev, minor};
use procfs::process::Process;

const LOOP_MAJOR: &str = "7:";
const HELP: &str = "keep the data on a filesystem of its own, on a block device";

/// As `MAJOR:MINOR`. The kernel limits whole disks, so a partition stands for the disk that it is
/// on.
pub fn disk_of(path: Option<&Path>) -> Result<String> {
    let Some(path) = path else {
        bail!(Refusal::bad_request("a limit on IO needs a path", "name the target's data folder"));
    };
    let refuse = |why: &str, help| Refusal::bad_request(format!("{} {why}", path.display()), help);
    let found = fs::metadata(path)
        .map_err(|error| refuse(&format!("cannot be read: {error}"), "give one that exists"))?;
    let device = if found.file_type().is_block_device() { found.rdev() } else { found.dev() };
    let Some(disk) = whole_disk(device) else { bail!(refuse("is on no block device", HELP)) };
    // A write that is held back can hold up its filesystem's journal, and with it every other user.
    let of_root = disks_under(root_device()?);
    let is_a_loop = disk.starts_with(LOOP_MAJOR);
    if of_root.is_empty() && !is_a_loop {
        bail!(refuse(
            "may be on the root filesystem's disk, which is not known here",
            "use a volume"
        ));
    }
    if disks_under(device).iter().any(|disk| of_root.contains(disk)) {
        bail!(refuse("is on the root filesystem's disk, where a limit could stall the host", HELP));
    }
    Ok(disk)
}

fn whole_disk(device: u64) -> Option<String> {
    let folder = Path::new("/sys/dev/block").join(format!("{}:{}", major(device), minor(device)));
    let number = if folder.join("partition").exists() { "../dev" } else { "dev" };
    Some(fs::read_to_string(folder.join(number)).ok()?.trim().into())
}

/// Btrfs and overlays have a device number of their own, and at best name their disk as the source.
fn root_device() -> Result<u64> {
    let mounts = Process::myself()?.mountinfo()?;
    let root = mounts.into_iter().rfind(|mount| mount.mount_point == Path::new("/"));
    let source = root.and_then(|mount| fs::metadata(mount.mount_source?).ok());
    let source = source.filter(|source| source.file_type().is_block_device());
    Ok(source.map_or(fs::metadata("/")?.dev(), |source| source.rdev()))
}

/// A device's disk, and the disks that it is built on, as under LVM.
fn disks_under(device: u64) -> Vec<String> {
    let Some(disk) = whole_disk(device) else { return Vec::new() };
    let parts =
        fs::read_dir(format!("/sys/dev/block/{disk}/slaves")).into_iter().flatten().flatten();
    let parts = parts.filter_map(|part| {
        let number = fs::read_to_string(part.path().join("dev")).ok()?;
        let (major, minor) = number.trim().split_once(':')?;
        Some(makedev(major.parse().ok()?, minor.parse().ok()?))
    });
    parts.flat_map(disks_under).chain([disk]).collect()
}
