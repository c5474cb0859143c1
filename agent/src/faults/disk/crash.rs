//! Power loss on a journalled volume: freeze, kill, and go on from one of its crash states.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use landfall_protocol::{Evidence, Nanos, monotonic_now};

use super::{freeze::Freeze, reach::Reach};
use crate::{
    faults::Injector,
    safety::{FreezeGuard, JournalEntry, Undo, journal},
    target::{Folder, Processes},
    volume::Journalled,
};

pub struct Crash {
    volume: Arc<Journalled>,
    freeze: Freeze,
    seed: u64,
    /// From the freeze on.
    frozen: Option<(Nanos, JournalEntry, FreezeGuard)>,
    evidence: Evidence,
}

impl Crash {
    pub fn new(volume: Arc<Journalled>, target: Processes, seed: u64) -> Result<Self> {
        let (freeze, evidence) = (Freeze::new(target), Evidence::default());
        let crash = Self { volume, freeze, seed, frozen: None, evidence };
        crash.reach()?.require_no_outsider().map(|_| crash)
    }

    fn reach(&self) -> Result<Reach<'_>> {
        let device = self.volume.require_mounted()?;
        Ok(Reach { target: &self.freeze.processes, volume: &*self.volume, device })
    }

    fn end(&mut self) -> Result<()> {
        self.frozen.take().map_or(Ok(()), |(_, mut entry, _guard)| entry.undo())
    }
}

impl Injector for Crash {
    fn pre_arm(&mut self, _lasts: Duration) -> Result<()> {
        let guard = FreezeGuard::start(&[Undo::of(&self.freeze)?])?;
        self.frozen = Some((monotonic_now(), journal::record(&self.freeze)?, guard));
        self.freeze.begin()
    }

    fn apply(&mut self) -> Result<()> {
        let has_files = !Folder::open(&self.volume.folder)?.list()?.is_empty();
        let Evidence { gaps, caveats, .. } = self.reach()?.check(has_files)?;
        self.volume.collect_mapped_pages()?;
        let (cut, still_frozen) =
            (self.volume.now()?, self.frozen.as_ref().filter(|it| !it.2.has_acted()));
        ensure!(still_frozen.is_some(), "the agent was frozen, so the power loss was called off");
        let armed_at = still_frozen.map_or(cut, |(at, ..)| *at);
        let killed = self.freeze.kill()?;
        self.end()?;
        let mut evidence = Evidence {
            armed_at,
            first_hit_at: Some(cut),
            last_hit_at: Some(cut),
            by_process: killed.by_process,
            ..self.volume.lose_power(cut, self.seed)?
        };
        evidence.add_escaped(killed.escaped.unwrap_or(0));
        evidence.gaps.extend(gaps);
        evidence.caveats.extend(caveats);
        self.evidence = Evidence { ended_at: monotonic_now(), ..evidence };
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<Evidence> {
        self.end()?;
        Ok(self.evidence)
    }
}
