//! Power loss: freeze, shut the volume down without a flush, kill, and mount it again.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use landfall_protocol::{Change, Evidence, FileChange, Nanos, Refusal, monotonic_now};
use rustix::fs::OFlags;

use super::{
    outage::{Outage, Shutdown},
    writeback,
};
use crate::{
    faults::{Injector, counted},
    safety::{FreezeGuard, JournalEntry, Undo, journal},
    sys::{block::dirty_pages, proc, wait_until},
    target::{Folder, Processes},
    volume::{Volume, users},
};

const FILES_LISTED: usize = 32;
const OUTSIDERS_LISTED: usize = 4;
const NO_FILES: &str = "the volume held no file, so the target keeps its data elsewhere";
const KEPT_ITS_DATA: &str = "was open for writing outside the volume, and kept what was not synced; \
                             put it on the volume, or below /var/log if it is a log";
/// How paths begin. Every JVM maps a file of counters in the last.
const NOT_FOR_DATA: [&str; 6] =
    ["/dev/", "/proc/", "/run/", "/sys/", "/var/log/", "/tmp/hsperfdata_"];
/// For a user of the volume that is only passing through.
const OUTSIDER_TIMEOUT: Duration = Duration::from_secs(1);

pub struct PowerLoss {
    outage: Outage,
    /// From the freeze on. The target's part is undone first, and so is never done twice.
    entries: Vec<JournalEntry>,
    freeze_guard: Option<FreezeGuard>,
    frozen_at: Nanos,
    evidence: Evidence,
}

type Inventory = BTreeMap<PathBuf, FileState>;

struct FileState {
    length: u64,
    unsynced: Option<u64>,
}

impl PowerLoss {
    pub fn new(volume: Volume, processes: Processes) -> Result<Self> {
        let outage = Outage::new(volume, processes);
        let (entries, freeze_guard, frozen_at, evidence) = Default::default();
        let loss = Self { outage, entries, freeze_guard, frozen_at, evidence };
        loss.require_no_outsider().map(|_| loss)
    }

    /// Says whether the target itself uses the volume.
    fn require_no_outsider(&self) -> Result<bool> {
        let Outage { volume, processes, .. } = &self.outage;
        let mounted = volume.require_mounted()?;
        writeback::require_open_gate(volume, &mounted)?;
        if let Some(other) = users::other_mount(mounted.data.number)? {
            let cause = format!("the mount at {} holds on to {volume}", other.display());
            bail!(Refusal::bad_request(cause, "unmount it"));
        }
        let look = || -> Result<(Vec<u32>, Vec<u32>)> {
            let (users, members) = (users::of(mounted.data.number)?, processes.list()?);
            Ok(users.into_iter().partition(|pid| members.contains(pid)))
        };
        let mut found = Ok(Default::default());
        wait_until(OUTSIDER_TIMEOUT, || {
            found = look();
            !found.as_ref().is_ok_and(|(_, outsiders)| !outsiders.is_empty())
        });
        let (members, outsiders) = found?;
        if let Some(pid) = outsiders.first() {
            bail!(Refusal::bad_request(
                format!("{} uses {volume} and is outside the target", proc::label(*pid)),
                "aim at all that uses the volume, and let other disk faults on it end first"
            ));
        }
        Ok(!members.is_empty())
    }

    fn end(&mut self) -> Result<()> {
        let ended = self.entries.iter_mut().rev().try_for_each(JournalEntry::undo);
        self.freeze_guard = None;
        ended
    }

    fn inventory(&self) -> Result<Inventory> {
        let folder = Folder::open(&self.outage.volume.folder)?;
        let state = folder.list()?.into_iter().map(|listed| {
            let file = folder.reopen(&listed, OFlags::RDONLY)?;
            let pages = file.and_then(|file| dirty_pages(&file).ok());
            let unsynced = pages.map(|pages| pages * procfs::page_size());
            Ok((listed.path, FileState { length: listed.metadata.len(), unsynced }))
        });
        state.collect()
    }

    /// Files that the target writes and the power loss cannot touch: the files that a real power
    /// loss could have changed, and the others.
    fn written_elsewhere(&self, device: u64) -> Result<[Vec<PathBuf>; 2]> {
        let members = self.outage.processes.list()?.into_iter();
        let files =
            BTreeMap::from_iter(members.flat_map(|it| users::written_elsewhere(it, device)));
        let (spared, others): (Vec<_>, _) = files.into_iter().partition(|(file, is_unsynced)| {
            *is_unsynced
                && !NOT_FOR_DATA.iter().any(|start| file.to_string_lossy().starts_with(start))
        });
        Ok([spared, others].map(|files| files.into_iter().map(|(file, _)| file).collect()))
    }

    fn note_losses(&self, before: &Inventory, after: &Inventory, evidence: &mut Evidence) {
        for path in BTreeSet::from_iter(before.keys().chain(after.keys())) {
            let [old_length, new_length] = [before, after].map(|all| Some(all.get(path)?.length));
            let unsynced = before.get(path).and_then(|state| state.unsynced);
            if old_length != new_length || unsynced > Some(0) {
                let file = self.outage.volume.folder.join(path).display().to_string();
                let change = Change::Reverted { old_length, new_length, unsynced };
                evidence.changes.push(FileChange { file, change });
            }
        }
        evidence.bytes = before.values().map(|state| state.unsynced).sum();
        if evidence.bytes.is_none() {
            let caveat = "this kernel does not count a file's unsynced pages, so a loss shows only \
                          where it changed a file's length";
            evidence.caveats.push(caveat.into());
        }
        if evidence.changes.len() > FILES_LISTED {
            let unlisted = evidence.changes.split_off(FILES_LISTED).len() as u64;
            evidence.caveats.push(format!("{} changed too", counted(unlisted, "unlisted file")));
        }
    }
}

impl Injector for PowerLoss {
    fn pre_arm(&mut self, _lasts: Duration) -> Result<()> {
        let shutdown = Shutdown(self.outage.volume.clone());
        self.freeze_guard =
            Some(FreezeGuard::start(&[Undo::of(&self.outage)?, Undo::of(&shutdown)?])?);
        self.entries = vec![journal::record(&shutdown)?, journal::record(&self.outage)?];
        self.frozen_at = monotonic_now();
        self.outage.freeze()
    }

    fn apply(&mut self) -> Result<()> {
        let volume = self.outage.volume.clone();
        // Again, since a trigger can have taken any time.
        let is_in_use = self.require_no_outsider()?;
        let (before, mounted) = (self.inventory()?, volume.require_mounted()?);
        let [spared, others] = self.written_elsewhere(mounted.data.number)?;
        let mut caveats =
            line_for_each(&others, "was open for writing outside the volume, and lost nothing");
        let mut gaps = Vec::from_iter(before.is_empty().then(|| NO_FILES.into()));
        gaps.extend(line_for_each(&spared, KEPT_ITS_DATA));
        caveats.extend((!is_in_use).then(|| "no process of the target used the volume".into()));
        let was_frozen = self.freeze_guard.as_ref().is_some_and(FreezeGuard::has_acted);
        ensure!(!was_frozen, "the agent was frozen, so the power loss was called off");
        mounted.shut_down()?;
        let hit_at = Some(monotonic_now());
        ensure!(mounted.is_shut_down(), "{volume} still works after its shutdown");
        drop(mounted);
        let killed = self.outage.kill()?;
        self.end()?;
        ensure!(!volume.require_mounted()?.is_shut_down(), "{volume} did not come back");

        let mechanism = format!("{} shutdown without log flush", volume.spec.filesystem);
        let mut evidence = Evidence {
            armed_at: self.frozen_at,
            ended_at: monotonic_now(),
            first_hit_at: hit_at,
            last_hit_at: hit_at,
            by_process: killed.by_process,
            gaps,
            caveats,
            ..Evidence::counted(&mechanism, 1, 0, killed.escaped.unwrap_or(0))
        };
        self.note_losses(&before, &self.inventory()?, &mut evidence);
        self.evidence = evidence;
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<Evidence> {
        self.end()?;
        Ok(self.evidence)
    }
}

fn line_for_each(files: &[PathBuf], text: &str) -> Vec<String> {
    files.iter().take(OUTSIDERS_LISTED).map(|file| format!("{} {text}", file.display())).collect()
}
