//! Volumes: filesystems that the agent makes so that it may break them. `journalled` has its own
//! kind, and the rest is about real ones on loop devices.
//!
//! ```text
//! ext4 or XFS ─┬─ data device ── gate device ── data image
//!              └─ log device ────────────────── log image
//! ```
//!
//! The log has a device of its own so that it survives a closed gate: a filesystem that cannot
//! write its log stops for good.

mod device;
mod format;
mod journalled;
mod mounted;
mod syncs;

pub mod users;

use std::{
    fmt,
    fs::{self, DirBuilder, File},
    os::unix::fs::{DirBuilderExt, MetadataExt, chown},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use landfall_protocol::{Refusal, VolumeInfo, VolumeSpec};
use nix::{
    errno::Errno,
    mount::{MntFlags, umount2},
    sys::statvfs::statvfs,
    unistd::syncfs,
};
use serde::{Deserialize, Serialize};

use self::device::Loop;
pub use self::{
    journalled::{FileEffect, FileFault, Journalled, Operation, VOLUME_SERVER},
    mounted::Mounted,
    syncs::SyncWatch,
};
use crate::{
    safety::{JournalEntry, Undoable, journal},
    sys::{PrivateMounts, mounts, unless_gone, wait_for, wait_until},
};

const IMAGE_PARENT: &str = "/var/tmp";
const IMAGE_FOLDER_PREFIX: &str = "landfall-volume-";
const RECORD: &str = "volume.json";
const DATA_IMAGE: &str = "data.img";
const LOG_IMAGE: &str = "log.img";
/// A process that has died or forked lets go of its files a moment later.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);
/// A volume that outlasts its unmounting by this much has copies in other mount namespaces.
const COPY_TIMEOUT: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Volume {
    /// Where it is mounted.
    pub folder: PathBuf,
    pub spec: VolumeSpec,
    /// The name of the folder that holds its images and its record.
    home: PathBuf,
    /// The mount namespace that it belongs in, unless that is the host's.
    namespace: Option<u64>,
}

impl Volume {
    /// Dropping the entry removes the volume.
    pub fn create(
        folder: &Path,
        spec: VolumeSpec,
        among: Option<&PrivateMounts>,
    ) -> Result<(Self, JournalEntry)> {
        let (spec, folder) = (spec.check()?, require_empty(folder)?);
        let log_size = format::log_size(spec.filesystem)?;
        require_room(spec.size.saturating_add(log_size))?;
        let covered = fs::metadata(&folder)?;
        let home = format!("{IMAGE_FOLDER_PREFIX}{:016x}", fastrand::u64(..)).into();
        let volume = Self { folder, spec, home, namespace: among.map(|mounts| mounts.id) };

        let entry = journal::record(&volume)?;
        DirBuilder::new().mode(0o700).create(volume.image_folder())?;
        for (image, size) in [(DATA_IMAGE, spec.size), (LOG_IMAGE, log_size)] {
            File::create_new(volume.image_folder().join(image))?.set_len(size)?;
        }
        fs::write(volume.image_folder().join(RECORD), serde_json::to_vec(&volume)?)?;
        let [data, log] = volume.attach()?;
        format::make(spec.filesystem, &data.path, &log.path)?;
        format::mount(spec.filesystem, &data.path, &log.path, &volume.folder)?;

        // The volume stands in for the folder, and some programs insist on an empty one of their
        // own.
        unless_gone(fs::remove_dir(volume.folder.join("lost+found")))?;
        chown(&volume.folder, Some(covered.uid()), Some(covered.gid()))?;
        fs::set_permissions(&volume.folder, covered.permissions())?;
        syncfs(File::open(&volume.folder)?)?;
        Ok((volume, entry))
    }

    /// The volumes of every agent on the host, except what is mounted in another's lab.
    pub fn all() -> Result<Vec<Self>> {
        let read = |home: fs::DirEntry| {
            let is_named = home.file_name().to_str()?.starts_with(IMAGE_FOLDER_PREFIX);
            // Any user can make a folder here.
            home.metadata().ok().filter(|found| is_named && found.is_dir() && found.uid() == 0)?;
            serde_json::from_slice::<Self>(&fs::read(home.path().join(RECORD)).ok()?).ok()
        };
        let mut volumes = Vec::from_iter(fs::read_dir(IMAGE_PARENT)?.flatten().filter_map(read));
        volumes.retain(|volume| volume.is_in_reach() || volume.is_free());
        volumes.sort_by(|a, b| a.folder.cmp(&b.folder));
        Ok(volumes)
    }

    /// The volume that belongs at this folder, mounted or not.
    pub fn at(folder: &Path) -> Result<Option<Self>> {
        let folder = folder.canonicalize().unwrap_or_else(|_| folder.into());
        Ok(Self::all()?.into_iter().find(|volume| volume.folder == folder))
    }

    pub fn exists(&self) -> bool {
        self.image_folder().join(RECORD).exists()
    }

    pub fn is_on_host(&self) -> bool {
        self.namespace.is_none()
    }

    /// A lab's volume cannot be reached from outside the lab, as by the watchdog. It ends with the
    /// lab's last process.
    fn is_in_reach(&self) -> bool {
        self.namespace.is_none_or(|id| mounts::namespace().is_ok_and(|here| here == id))
    }

    /// Whether the kernel has let go of the images.
    fn is_free(&self) -> bool {
        device::any_backed_from(&self.home).is_ok_and(|any| !any)
    }

    pub fn mounted(&self) -> Result<Option<Mounted>> {
        let image = unless_gone(fs::metadata(self.image_folder().join(DATA_IMAGE)).map(Some))?;
        image.map_or(Ok(None), |image| Mounted::verify(&self.folder, &image))
    }

    pub fn require_mounted(&self) -> Result<Mounted> {
        let cause = format!("{self} is unmounted, or covered by another filesystem");
        let help =
            "run `landfall cleanup`, unmount what covers it, or remove it and make a new one";
        Ok(self.mounted()?.ok_or_else(|| Refusal::bad_request(cause, help))?)
    }

    /// Returns when the kernel has let go of the images, and so of all that it had cached.
    pub fn unmount(&self) -> Result<()> {
        let in_use = |by: &str| {
            let help = "stop the programs that use it, then try again";
            Refusal::bad_request(format!("{self} is in use{by}"), help)
        };
        if self.open_gate()? {
            let unmounted = wait_for(RELEASE_TIMEOUT, || {
                match umount2(&self.folder, MntFlags::UMOUNT_NOFOLLOW) {
                    Err(Errno::EBUSY) => Ok(None),
                    result => result.map(Some),
                }
            });
            unmounted
                .with_context(|| format!("cannot unmount {self}"))?
                .ok_or_else(|| in_use(""))?;
        }
        if wait_until(COPY_TIMEOUT, || self.is_free()) {
            return Ok(());
        }
        let detached = mounts::detach_copies(&self.folder);
        let why = detached.err().map(|error| format!(": {error:#}")).unwrap_or_default();
        let is_free = wait_until(RELEASE_TIMEOUT, || self.is_free());
        ensure!(is_free, in_use(&format!(" through another mount{why}")));
        Ok(())
    }

    /// Mounts it again, unless it works or is gone. That replays the log, as after a boot.
    pub fn restore_power(&self) -> Result<()> {
        let works = self.mounted()?.is_some_and(|mounted| !mounted.is_shut_down());
        if works || !self.exists() || !self.is_in_reach() {
            return Ok(());
        }
        self.unmount()?;
        let [data, log] = self.attach()?;
        format::mount(self.spec.filesystem, &data.path, &log.path, &self.folder)
    }

    /// Removes it even if it is in use. Its devices go when their last user does.
    pub fn discard(&self) -> Result<()> {
        if self.open_gate()? {
            umount2(&self.folder, MntFlags::UMOUNT_NOFOLLOW | MntFlags::MNT_DETACH)?;
        }
        Ok(unless_gone(fs::remove_dir_all(self.image_folder()))?)
    }

    /// Says whether it is mounted. A loop device would stay read-only for its next user.
    pub fn open_gate(&self) -> Result<bool> {
        let Some(mounted) = self.mounted()? else { return Ok(false) };
        mounted.gate.set_read_only(false)?;
        Ok(true)
    }

    /// Opens the gate by its path, since the mount can be out of reach or gone.
    pub fn open_gate_at(&self, gate: &Path) -> Result<()> {
        device::make_writable(gate, &self.home)
    }

    /// The data device, which keeps its gate attached, and the log device.
    fn attach(&self) -> Result<[Loop; 2]> {
        let gate = Loop::over_image(&self.image_folder().join(DATA_IMAGE))?;
        Ok([Loop::over_device(&gate)?, Loop::over_image(&self.image_folder().join(LOG_IMAGE))?])
    }

    pub fn info(&self) -> Result<VolumeInfo> {
        let device = self.mounted()?.map(|mounted| mounted.data.path);
        let is_private = device.is_some() && !self.is_on_host();
        let seen_by = is_private.then(|| fs::canonicalize(mounts::THIS_THREAD)).transpose()?;
        Ok(VolumeInfo { folder: self.folder.clone(), spec: self.spec, device, seen_by })
    }

    fn image_folder(&self) -> PathBuf {
        Path::new(IMAGE_PARENT).join(&self.home)
    }
}

impl Undoable for Volume {
    const KIND: &str = "volume";

    fn describe(&self) -> String {
        self.to_string()
    }

    fn undo(&self) -> Result<()> {
        self.discard()
    }
}

impl fmt::Display for Volume {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the volume at {}", self.folder.display())
    }
}

/// The real path of a folder where a mount would hide nothing.
fn require_empty(folder: &Path) -> Result<PathBuf> {
    let refuse = |cause| Refusal::bad_request(cause, "give an empty folder");
    let name = folder.display();
    let mut entries = fs::read_dir(folder).map_err(|error| refuse(format!("{name}: {error}")))?;
    ensure!(Volume::at(folder)?.is_none(), refuse(format!("there is a volume at {name} already")));
    ensure!(entries.next().is_none(), refuse(format!("{name} is not empty")));
    Ok(folder.canonicalize()?)
}

/// Images are sparse, but a program can fill its volume.
fn require_room(bytes: u64) -> Result<()> {
    let room = statvfs(IMAGE_PARENT)?;
    let free = room.blocks_available() * room.fragment_size();
    // ramfs tells no size.
    if room.blocks() > 0 && free < bytes {
        let cause =
            format!("the volume needs {} MiB, and {IMAGE_PARENT} has {}", bytes >> 20, free >> 20);
        bail!(Refusal::bad_request(cause, "make it smaller, or make room"));
    }
    Ok(())
}
