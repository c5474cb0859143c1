//! The state of a volume that is being served, and what falls due without a request.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    ffi::OsString,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::Result;
use landfall_protocol::{Evidence, Nanos, VolumeSpec, monotonic_now};
use landfall_storage::{FileSystem, Id, Journal, Stamp, Tree};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::{
    callers::Callers,
    calls::LastWrite,
    faults::{Delay, Faults},
    states::Built,
};
use crate::{
    sys::{Cgroup, wait_readable},
    volume::SyncWatch,
};

const TICK: Duration = Duration::from_millis(10);
/// `sync` does not wait for a FUSE filesystem to take the mapped pages that it sends. They have
/// all come once no request waits, and none of them has for this long.
const LAST_PAGE_AFTER: Nanos = 50_000_000;

pub struct Shared {
    live: Mutex<Live>,
    /// Tells of a new request that is held.
    wakeup: Condvar,
}

pub struct Live {
    pub files: FileSystem,
    pub folder: PathBuf,
    pub spec: VolumeSpec,
    /// The journals before that of `files`, the run's first.
    pub earlier: Vec<Journal>,
    /// When it has lost power.
    pub losses: Vec<Nanos>,
    pub built: Option<Built>,
    pub faults: Faults,
    pub callers: Callers,
    pub mount: Mount,
    syncs: SyncWatch,
    /// When `syncs` was last asked.
    looked_at: Nanos,
}

/// What ends with a mount.
#[derive(Default)]
pub struct Mount {
    /// How many references the kernel has to each inode.
    pub references: HashMap<Id, u64>,
    pub handles: HashMap<u64, Handle>,
    pub last_handle: u64,
    /// How often writing each file back has failed.
    pub failed_writebacks: HashMap<Id, u64>,
    /// The files that programs see otherwise than the disk has them. With each, the pages whose
    /// writeback failed.
    pub stale: HashMap<Id, BTreeSet<u64>>,
    /// By thread, while a fault on writes is set up.
    pub last_writes: HashMap<u32, LastWrite>,
    pub settling: Option<Settling>,
    /// Slow syncs that were answered only so that their callers could freeze. If the power fails
    /// first, they have saved nothing.
    pub syncs_at_thaw: Vec<(Id, bool)>,
    held: Vec<Held>,
    connection: Option<OwnedFd>,
}

/// The time after the target's `sync` in which its mapped pages still arrive.
pub struct Settling {
    pub since: Nanos,
    /// When it or one of its pages was last seen.
    pub last: Nanos,
    /// The files that have been synced by themselves since, which waits for their pages.
    pub complete: HashSet<Id>,
}

/// An open file or folder.
#[derive(Default)]
pub struct Handle {
    pub is_strangers: bool,
    /// How many of its file's failed writebacks it has been told of.
    pub failed_writebacks: u64,
    /// A folder's entries as they were when their listing began.
    pub listing: Vec<(OsString, Id)>,
}

struct Held {
    tid: u32,
    since: Nanos,
    delays: Vec<Delay>,
    answer: Box<dyn FnOnce(&mut Live) + Send>,
}

impl Shared {
    pub fn new(live: Live) -> Self {
        Self { live: live.into(), wakeup: Condvar::new() }
    }

    pub fn lock(&self) -> MutexGuard<'_, Live> {
        self.live.lock()
    }

    /// Answers a request now, or after its delays.
    pub fn answer(
        &self,
        live: &mut Live,
        (tid, delays): (u32, Vec<Delay>),
        answer: impl FnOnce(&mut Live) + Send + 'static,
    ) {
        if delays.is_empty() {
            return answer(live);
        }
        live.mount.held.push(Held {
            tid,
            since: monotonic_now(),
            delays,
            answer: Box::new(answer),
        });
        self.wakeup.notify_one();
    }

    pub fn tick_for_ever(&self) {
        let mut live = self.lock();
        loop {
            live.tick();
            let next = live.mount.held.iter().map(|held| held.until(&live.faults)).min();
            let wait =
                next.map_or(TICK, |at| Duration::from_nanos(at.saturating_sub(monotonic_now())));
            self.wakeup.wait_for(&mut live, wait.min(TICK));
        }
    }
}

impl Held {
    /// Delays add up, and each ends with its fault.
    fn until(&self, faults: &Faults) -> Nanos {
        let in_force = self.delays.iter().filter(|delay| faults.is_live(delay.fault));
        self.since + in_force.map(|delay| delay.by).sum::<Nanos>()
    }
}

impl Live {
    pub fn new(tree: Tree, folder: &Path, spec: VolumeSpec, target: Cgroup) -> Result<Self> {
        Ok(Self {
            files: Self::filesystem(tree, spec),
            folder: folder.into(),
            spec,
            earlier: Vec::new(),
            losses: Vec::new(),
            built: None,
            faults: Faults::default(),
            syncs: SyncWatch::start(&target)?,
            callers: Callers::new(target),
            mount: Mount::default(),
            looked_at: monotonic_now(),
        })
    }

    pub fn filesystem(tree: Tree, spec: VolumeSpec) -> FileSystem {
        let persistence = spec.persistence.unwrap_or_default();
        FileSystem::new(tree, persistence, spec.size, spec.journal_bound(), monotonic_now())
    }

    /// For a change by this thread. A sync that has returned by now goes into the journal first.
    pub fn stamp(&mut self, tid: u32) -> Stamp {
        let (at, time) = (monotonic_now(), SystemTime::now());
        let own = self.syncs.look().expect("its map is always readable").own;
        // It returned after the last look. Any later time could hide it from a cut.
        let earlier = Stamp { at: self.looked_at, time, is_strangers: false };
        if !self.mount.syncs_at_thaw.is_empty() && !self.callers.target.is_frozen() {
            for (id, data_only) in self.mount.syncs_at_thaw.drain(..) {
                self.files.sync(id, data_only, earlier);
            }
        }
        if own > 0 {
            self.files.sync_all(earlier);
            let since = self.mount.settling.as_ref().map_or(self.looked_at, |it| it.since);
            self.mount.settling = Some(Settling { since, last: at, complete: HashSet::new() });
            self.faults.count_whole_syncs(own, self.looked_at);
        }
        self.looked_at = at;
        Stamp { at, time, is_strangers: self.callers.is_stranger(tid, at) }
    }

    pub fn sync_all(&mut self) {
        let stamp = self.stamp(0);
        self.files.sync_all(stamp);
    }

    /// Also says whether the kernel's cache holds pages that the disk does not.
    pub fn remove_fault(&mut self, number: u64) -> Result<(Evidence, bool)> {
        self.tick();
        let evidence = self.faults.remove(number)?;
        let stale = match self.faults.makes_pages_stale() {
            true => Vec::new(),
            false => Vec::from_iter(self.mount.stale.drain().map(|(id, _)| id)),
        };
        stale.iter().for_each(|id| self.files.evict(*id));
        Ok((evidence, !stale.is_empty()))
    }

    pub fn follow_mount(&mut self, device: u64, connection: OwnedFd) -> Result<()> {
        self.mount.connection = Some(connection);
        self.syncs.follow(device)
    }

    pub fn forget_mount(&mut self) {
        self.stamp(0);
        self.mount = Mount::default();
    }

    fn tick(&mut self) {
        let now = self.stamp(0).at;
        let Mount { settling, connection, held, .. } = &mut self.mount;
        let is_busy = || connection.as_ref().is_some_and(|it| wait_readable(it, Duration::ZERO));
        settling.take_if(|it| now > it.last + LAST_PAGE_AFTER && !is_busy());
        let is_due = |held: &mut Held| {
            held.until(&self.faults) <= now || self.callers.is_wanted_back(held.tid)
        };
        for Held { since, delays, answer, .. } in Vec::from_iter(held.extract_if(.., is_due)) {
            self.faults.count_hold(&delays, now.saturating_sub(since));
            answer(self);
        }
    }
}
