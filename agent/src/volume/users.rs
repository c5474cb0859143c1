//! Who uses a volume, and so would be hurt by its end and would keep it from being unmounted.

use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use nix::sys::stat::{major, makedev, minor};
use procfs::process::{
    FDPermissions, MMPermissions, MountInfo, MountInfos, Process, all_processes,
};
use rustix::fs::{AtFlags, CWD, FileType, Statx, StatxFlags, statx};

use super::mounted::device_of;
use crate::sys::{block::dirty_pages, mounts, proc};

/// The processes that have a file of this device open or mapped, stand in it, or have it mounted
/// at a place of their own. A copy of the agent's mount is no use: each new namespace gets one.
pub fn of(device: u64) -> Result<Vec<u32>> {
    let (own_namespace, own_places) = (mounts::namespace()?, places_of(device, &mounts::list()?));
    let has_own_mount = |process: &Process| {
        let places = process.mountinfo().map(|mounts| places_of(device, &mounts));
        places.is_ok_and(|places| places.iter().any(|place| !own_places.contains(place)))
    };
    let uses = |process: &Process| {
        let folder = Path::new("/proc").join(process.pid.to_string());
        let is_elsewhere =
            fs::metadata(folder.join("ns/mnt")).is_ok_and(|it| it.ino() != own_namespace);
        has_open(&folder, device)
            || has_mapped(&folder, device)
            || (is_elsewhere && has_own_mount(process))
    };
    Ok(all_processes()?.flatten().filter(uses).map(|user| user.pid.cast_unsigned()).collect())
}

/// Another mount of this device, or one inside it. Either would keep it from being unmounted.
pub fn other_mount(device: u64) -> Result<Option<PathBuf>> {
    let mounts = mounts::list()?;
    let own = Vec::from_iter(mounts.iter().filter(|mount| device_of(mount) == Some(device)));
    let inside = mounts.iter().find(|mount| own.iter().any(|own| own.mnt_id == mount.pid));
    Ok(own.get(1).copied().or(inside).map(|mount| mount.mount_point.clone()))
}

/// The regular files on other devices that a process has open or mapped for writing, apart from its
/// output. With each: whether it may hold data that is not synced.
pub fn written_elsewhere(pid: u32, device: u64) -> Vec<(PathBuf, bool)> {
    let Ok(process) = proc::open(pid) else { return Vec::new() };
    let open = process.fd().into_iter().flatten().flatten();
    let open = open.filter(|it| it.fd > 2 && it.mode().contains(FDPermissions::WRITE));
    let mapped = process.maps().into_iter().flatten();
    let mapped =
        mapped.filter(|it| it.perms.contains(MMPermissions::WRITE | MMPermissions::SHARED));
    let links = open
        .map(|it| format!("fd/{}", it.fd))
        .chain(mapped.map(|it| format!("map_files/{:x}-{:x}", it.address.0, it.address.1)));
    let written = links.filter_map(|link| {
        let link = PathBuf::from(format!("/proc/{pid}/{link}"));
        let (path, metadata) = (fs::read_link(&link).ok()?, cached_status(&link)?);
        let is_file = FileType::from_raw_mode(metadata.stx_mode.into()).is_file();
        let is_stored = is_file && metadata.stx_nlink > 0 && path.is_absolute();
        (is_stored && device_with(&metadata) != device)
            .then(|| (path, metadata.stx_size > 0 && !is_synced(&link, &metadata)))
    });
    written.collect()
}

/// Only a filesystem on a block device tells, and opening a file of another kind could hang.
fn is_synced(file: &Path, metadata: &Statx) -> bool {
    metadata.stx_dev_major != 0
        && File::open(file).and_then(|file| dirty_pages(&file)).is_ok_and(|pages| pages == 0)
}

/// Asking a network filesystem for fresh attributes could hang.
fn cached_status(path: &Path) -> Option<Statx> {
    let wanted = StatxFlags::TYPE | StatxFlags::NLINK | StatxFlags::SIZE;
    statx(CWD, path, AtFlags::STATX_DONT_SYNC, wanted).ok()
}

fn device_with(file: &Statx) -> u64 {
    makedev(file.stx_dev_major.into(), file.stx_dev_minor.into())
}

fn has_open(process: &Path, device: u64) -> bool {
    let descriptors = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
    let places = ["cwd", "root"].map(|link| process.join(link));
    let links = descriptors.map(|entry| entry.path()).chain(places);
    links.filter_map(|link| cached_status(&link)).any(|file| device_with(&file) == device)
}

fn has_mapped(process: &Path, device: u64) -> bool {
    let wanted = format!("{:02x}:{:02x}", major(device), minor(device));
    let maps = fs::read(process.join("maps")).unwrap_or_default();
    String::from_utf8_lossy(&maps).lines().any(|line| line.split(' ').nth(3) == Some(&wanted))
}

/// What each mount of the device covers: a filesystem and a path in it, the same from any root.
fn places_of(device: u64, mounts: &MountInfos) -> Vec<(String, PathBuf)> {
    let place = |mount: &MountInfo| {
        let parent = mounts.iter().find(|parent| parent.mnt_id == mount.pid)?;
        let below = mount.mount_point.strip_prefix(&parent.mount_point).ok()?;
        Some((parent.majmin.clone(), Path::new(&parent.root).join(below)))
    };
    mounts.iter().filter(|mount| device_of(mount) == Some(device)).filter_map(place).collect()
}
