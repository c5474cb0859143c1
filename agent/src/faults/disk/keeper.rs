//! A disk fault that lasts is kept in force by a process of its own. That reads the lease, and so
//! ends the fault also when the agent is dead or frozen.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use landfall_protocol::{Damage, Evidence};
use nix::sys::signal::{SigSet, Signal};
use serde::{Deserialize, Serialize};

use super::{
    damage::Damaged,
    filler::Filler,
    writeback::{self, ClosedGate},
};
use crate::{
    conversation::{Helper, Orders},
    faults::Injector,
    fuse::Fuse,
    journal::{self, Entry},
    lease::{Lease, LeaseMap, LeaseView},
    undo::Undo,
    volume::Volume,
};

const TICK: Duration = Duration::from_millis(10);
/// A keeper that takes this long over one step is frozen, and the agent must not wait for it.
const FROZEN_AFTER: Duration = Duration::from_secs(20);

#[derive(Clone, Serialize, Deserialize)]
pub enum Task {
    Fill(Volume),
    FailWrites(Volume),
    Damage(PathBuf, Damage),
}

/// A fault that is in force, in the keeper.
pub trait Hold {
    /// Called every few milliseconds.
    fn tend(&mut self) -> Result<()> {
        Ok(())
    }

    /// Heals, reads that back, and counts.
    fn release(self: Box<Self>) -> Result<Evidence>;
}

/// The agent's side.
pub struct Kept {
    task: Task,
    lease_map: u32,
    lease: Arc<Lease>,
    keeper: Option<Helper>,
    /// For a change that would outlast a killed keeper.
    journalled: Option<Entry>,
}

impl Kept {
    pub fn new(task: Task) -> Result<Self> {
        let (lease, lease_map) = LeaseMap::single()?;
        Ok(Self { task, lease_map, lease, keeper: None, journalled: None })
    }
}

impl Injector for Kept {
    fn lease(&self) -> Option<&Arc<Lease>> {
        Some(&self.lease)
    }

    fn strike(&mut self) -> Result<()> {
        if let Task::FailWrites(volume) = &self.task {
            let mounted = volume.require_mounted()?;
            writeback::require_open_gate(volume, &mounted)?;
            let undo = Undo::ClosedGate(volume.clone(), mounted.gate.path);
            self.journalled = Some(journal::record(undo)?);
        }
        self.keeper = Some(Helper::start("disk-keeper", &(&self.task, self.lease_map))?);
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<Evidence> {
        let evidence = self.keeper.take().map(Helper::dismiss);
        self.journalled.take().map_or(Ok(()), |mut entry| entry.undo())?;
        Ok(evidence.transpose()?.unwrap_or_default())
    }
}

/// The keeper. It answers once when the fault is in force, and once when it is healed.
pub fn run() -> Result<()> {
    // Whatever ends the agent politely is likely sent to its helpers too.
    SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]).thread_block()?;
    let fuse = Fuse::of_length(FROZEN_AFTER)?;
    let (mut orders, (task, lease_map)) = Orders::open::<(Task, u32)>()?;
    let lease = LeaseView::open(lease_map)?;
    let mut hold = match task.begin() {
        Ok(hold) => hold,
        Err(error) => {
            orders.answer::<()>(Err(error));
            return Ok(());
        }
    };
    orders.answer(Ok(()));
    let mut keep = || -> Result<()> {
        while !orders.have_news(TICK) && lease.is_live() {
            fuse.postpone()?;
            hold.tend()?;
        }
        Ok(())
    };
    let cut_short = keep().err().map(|error| format!("it ended early: {error:#}"));
    orders.answer(hold.release().map(|mut evidence| {
        evidence.gaps.extend(cut_short);
        evidence
    }));
    Ok(())
}

impl Task {
    fn begin(self) -> Result<Box<dyn Hold>> {
        Ok(match self {
            Self::Fill(volume) => Box::new(Filler::fill(&volume)?),
            Self::FailWrites(volume) => Box::new(ClosedGate::close(volume)?),
            Self::Damage(folder, damage) => Box::new(Damaged::inflict(&folder, &damage)?),
        })
    }
}
