//! Journalled volumes: FUSE filesystems that record every change and every sync of a lab node.
//!
//! Each is served by a process of its own, which keeps the files in memory. When that process ends,
//! the kernel fails every call on the volume, so nothing stays stuck. It ends with the agent, and
//! the kernel kills it if it freezes.

mod archive;
mod callers;
mod calls;
mod faults;
mod fuse;
mod live;
mod mount;
mod server;
mod states;

use std::{
    fmt,
    os::fd::AsFd,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use landfall_protocol::{
    CrashReply, CrashRequest, Evidence, Nanos, Refusal, VolumeInfo, VolumeSpec,
};
use parking_lot::Mutex;
use rustix::fs::{Advice, OFlags, fadvise};
use serde::de::DeserializeOwned;

use self::server::{Assignment, Order};
pub use self::{
    faults::{FileEffect, FileFault, Operation},
    server::VOLUME_SERVER,
};
use crate::{
    safety::Helper,
    sys::{Cgroup, PidFd, Worker, mounts},
    target::Folder,
};

/// In base64 that is well within a frame.
const ARCHIVE_PAGE: usize = 512 * 1024;

/// The agent's end. Dropping it removes the volume.
pub struct Journalled {
    pub folder: PathBuf,
    pub spec: VolumeSpec,
    is_on_host: bool,
    server: Mutex<Option<Server>>,
    archive: Mutex<Vec<u8>>,
}

struct Server {
    // Fields drop in this order, or the watcher would take the server's end for a loss.
    _watcher: Worker,
    process: Helper,
    loss: Arc<Loss>,
}

/// Forcing it tells of the loss once, and returns only when that is done.
type Loss = LazyLock<(), Box<dyn FnOnce() + Send>>;

impl Journalled {
    /// `target` is whose syncs count. `on_loss` is called if the server dies.
    pub fn create(
        folder: &Path,
        spec: VolumeSpec,
        target: &Cgroup,
        is_on_host: bool,
        on_loss: impl FnOnce() + Send + 'static,
    ) -> Result<Self> {
        let (spec, folder) = (spec.check()?, super::require_empty(folder)?);
        let (server, archive) = Default::default();
        let volume = Self { folder: folder.clone(), spec, is_on_host, server, archive };
        let assignment = Assignment { folder: folder.clone(), spec, target: target.clone() };
        let process = Helper::start(VOLUME_SERVER, &assignment)?;
        let ended = PidFd::new(process.id())?.context("the volume's server has ended")?;
        let loss = Arc::new(Loss::new(Box::new(on_loss)));
        let watched = loss.clone();
        let _watcher = Worker::start("volume watcher", move |wakeup| {
            while wakeup.wait(Some(ended.as_fd()), None) {
                if ended.is_dead() {
                    LazyLock::force(&watched);
                    return mount::detach(&folder);
                }
            }
        })?;
        *volume.server.lock() = Some(Server { _watcher, process, loss });
        Ok(volume)
    }

    /// Faults can still hold on to it, and then get errors.
    pub fn close(&self) {
        drop(self.server.lock().take());
        mount::detach(&self.folder);
    }

    pub fn info(&self) -> Result<VolumeInfo> {
        let seen_by = (!self.is_on_host).then(|| Path::new(mounts::THIS_THREAD).canonicalize());
        let (folder, seen_by) = (self.folder.clone(), seen_by.transpose()?);
        Ok(VolumeInfo { folder, spec: self.spec, device: None, seen_by })
    }

    /// Fails unless the folder shows the volume, and nothing covers it.
    pub fn require_mounted(&self) -> Result<u64> {
        let device = self.ask(&Order::Device)?;
        let cause = format!("{self} is unmounted, or covered by another filesystem");
        let is_ours = mount::device_at(&self.folder)? == device;
        ensure!(is_ours, Refusal::bad_request(cause, "unmount what covers it"));
        Ok(device)
    }

    /// Makes all of it durable.
    pub fn sync(&self) -> Result<()> {
        self.collect_mapped_pages()?;
        self.ask(&Order::SyncAll)
    }

    /// What programs store in mapped pages reaches the journal only when those are written back.
    /// The agent is a stranger to the volume, so its syncs do that and save nothing.
    pub fn collect_mapped_pages(&self) -> Result<()> {
        // An error here is that of a fault.
        self.for_each_file(|file| _ = file.sync_data())
    }

    /// A time that is after every entry of the journal, and before every one to come.
    pub fn now(&self) -> Result<Nanos> {
        self.ask(&Order::Now)
    }

    /// The node has to be dead. The evidence says what was lost.
    pub fn lose_power(&self, at: Nanos, seed: u64) -> Result<Evidence> {
        self.ask(&Order::LosePower { at, seed })
    }

    /// The fault acts while the lease in this map is live. Returns its number.
    pub fn add_fault(&self, fault: FileFault, lease_map: u32) -> Result<u64> {
        self.ask(&Order::AddFault(fault, lease_map))
    }

    pub fn remove_fault(&self, number: u64) -> Result<Evidence> {
        let (evidence, has_stale_pages): (Evidence, bool) =
            self.ask(&Order::RemoveFault(number))?;
        if has_stale_pages {
            self.for_each_file(|file| _ = fadvise(file, 0, None, Advice::DontNeed))?;
        }
        Ok(evidence)
    }

    /// All but [`CrashRequest::Halt`], which is for the node.
    pub fn on_crashes(&self, request: CrashRequest) -> Result<CrashReply> {
        let CrashRequest::Archive(from) = request else {
            return self.ask(&Order::Crashes(request));
        };
        let mut archive = self.archive.lock();
        if from == 0 {
            self.require_mounted()?;
            *archive = archive::of(&self.folder)?;
        }
        let rest = archive.get(from..).unwrap_or_default();
        Ok(CrashReply::Bytes(BASE64_STANDARD.encode(&rest[..rest.len().min(ARCHIVE_PAGE)])))
    }

    fn for_each_file(&self, work: impl Fn(std::fs::File)) -> Result<()> {
        self.require_mounted()?;
        let folder = Folder::open(&self.folder)?;
        for listed in folder.list()? {
            folder.reopen(&listed, OFlags::RDONLY)?.into_iter().for_each(&work);
        }
        Ok(())
    }

    fn ask<T: DeserializeOwned>(&self, order: &Order) -> Result<T> {
        let Some(server) = &mut *self.server.lock() else { bail!("{self} has been removed") };
        // The loss is told before the error that it causes, or the run could end without hearing of it.
        server.process.ask(order).inspect_err(|error| {
            if !error.is::<Refusal>() {
                LazyLock::force(&server.loss);
            }
        })
    }
}

impl Drop for Journalled {
    fn drop(&mut self) {
        self.close();
    }
}

impl fmt::Display for Journalled {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the volume at {}", self.folder.display())
    }
}
