//! Power loss on a real volume: freeze, shut it down without a flush, kill, and mount it again.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, ensure};
use landfall_protocol::{Change, Evidence, FileChange, Nanos, monotonic_now};
use rustix::fs::OFlags;

use super::{
    freeze::Freeze,
    outage::{Outage, Shutdown},
    reach::Reach,
    writeback,
};
use crate::{
    faults::Injector,
    nodes::Node,
    safety::{FreezeGuard, JournalEntry, Undo, journal},
    sys::block::dirty_pages,
    target::{Folder, Processes},
    volume::Volume,
};

pub struct PowerLoss {
    outage: Outage,
    /// If the volume is a lab node's.
    node: Option<Arc<Node>>,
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
    pub fn new(volume: Volume, target: Processes, node: Option<Arc<Node>>) -> Result<Self> {
        let outage = Outage { volume, freeze: Freeze::new(target) };
        let (entries, freeze_guard, frozen_at, evidence) = Default::default();
        let loss = Self { outage, node, entries, freeze_guard, frozen_at, evidence };
        loss.reach()?.require_no_outsider().map(|_| loss)
    }

    fn reach(&self) -> Result<Reach<'_>> {
        let Outage { volume, freeze } = &self.outage;
        let mounted = volume.require_mounted()?;
        writeback::require_open_gate(volume, &mounted)?;
        Ok(Reach { target: &freeze.processes, volume, device: mounted.data.number })
    }

    /// The gap that a stranger's sync has left since the set-up or the last power loss. `device` is
    /// the volume's from now on.
    fn strangers_sync(&self, device: u64) -> Result<Option<String>> {
        let Some(node) = &self.node else { return Ok(None) };
        let Some(watch) = &mut *node.syncs.lock() else { return Ok(None) };
        let stranger = watch.look()?.stranger;
        watch.follow(device)?;
        Ok(stranger.map(|name| {
            format!(
                "{name}, which is outside the target, called sync or syncfs and so saved what the \
                 target had not; a journalled volume ignores that"
            )
        }))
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
        evidence.limit_changes();
    }
}

impl Injector for PowerLoss {
    fn pre_arm(&mut self, _lasts: Duration) -> Result<()> {
        let shutdown = Shutdown(self.outage.volume.clone());
        self.freeze_guard =
            Some(FreezeGuard::start(&[Undo::of(&self.outage)?, Undo::of(&shutdown)?])?);
        self.entries = vec![journal::record(&shutdown)?, journal::record(&self.outage)?];
        self.frozen_at = monotonic_now();
        self.outage.freeze.begin()
    }

    fn apply(&mut self) -> Result<()> {
        let volume = self.outage.volume.clone();
        let (before, mounted) = (self.inventory()?, volume.require_mounted()?);
        let Evidence { mut gaps, caveats, .. } = self.reach()?.check(!before.is_empty())?;
        let was_frozen = self.freeze_guard.as_ref().is_some_and(FreezeGuard::has_acted);
        ensure!(!was_frozen, "the agent was frozen, so the power loss was called off");
        mounted.shut_down()?;
        let hit_at = Some(monotonic_now());
        ensure!(mounted.is_shut_down(), "{volume} still works after its shutdown");
        drop(mounted);
        let killed = self.outage.freeze.kill()?;
        self.end()?;
        let mounted = volume.require_mounted()?;
        ensure!(!mounted.is_shut_down(), "{volume} did not come back");
        gaps.extend(self.strangers_sync(mounted.data.number)?);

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
