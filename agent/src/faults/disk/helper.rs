//! A disk fault that lasts is kept in force by a process of its own. That reads the lease, and so
//! ends the fault also when the agent is dead or frozen.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use landfall_protocol::{Damage, Evidence};
use serde::{Deserialize, Serialize};

use super::{
    damage::Damaged,
    filler::Filler,
    writeback::{self, ClosedGate, GateToOpen},
};
use crate::{
    faults::Injector,
    safety::{
        FreezeTimer, Helper, HelperEnd, HelperProgram, JournalEntry, Lease, LeaseView, journal,
    },
    sys::signal,
    volume::Volume,
};

const TICK: Duration = Duration::from_millis(10);
/// A helper that takes this long over one step is frozen, and the agent must not wait for it.
const FROZEN_AFTER: Duration = Duration::from_secs(20);

#[derive(Clone, Serialize, Deserialize)]
pub enum Task {
    Fill(Volume),
    FailWrites(Volume),
    Damage(PathBuf, Damage),
}

/// A fault that is in force, in the helper.
pub trait LastingFault {
    /// Called every few milliseconds.
    fn maintain(&mut self) -> Result<()> {
        Ok(())
    }

    /// Heals, reads that back, and counts.
    fn release(self: Box<Self>) -> Result<Evidence>;
}

/// The agent's side.
pub struct HelperFault {
    task: Task,
    lease: Arc<Lease>,
    helper: Option<Helper>,
    /// For a change that would outlast a killed helper.
    journalled: Option<JournalEntry>,
}

impl HelperFault {
    pub fn boxed(task: Task) -> Result<Box<dyn Injector>> {
        Ok(Box::new(Self { task, lease: Lease::standalone()?, helper: None, journalled: None }))
    }
}

impl Injector for HelperFault {
    fn lease(&self) -> Option<&Arc<Lease>> {
        Some(&self.lease)
    }

    fn apply(&mut self) -> Result<()> {
        if let Task::FailWrites(volume) = &self.task {
            let mounted = volume.require_mounted()?;
            writeback::require_open_gate(volume, &mounted)?;
            let gate = GateToOpen::ByPath(volume.clone(), mounted.gate.path);
            self.journalled = Some(journal::record(&gate)?);
        }
        self.helper = Some(Helper::start(DISK_HELPER, &(&self.task, self.lease.map_id))?);
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<Evidence> {
        let evidence = self.helper.take().map(Helper::finish);
        self.journalled.take().map_or(Ok(()), |mut entry| entry.undo())?;
        Ok(evidence.transpose()?.unwrap_or_default())
    }
}

pub const DISK_HELPER: HelperProgram = HelperProgram { name: "disk-helper", run };

/// The helper. It answers once when the fault is in force, and once when it is healed.
fn run() -> Result<()> {
    signal::block_termination()?;
    let timer = FreezeTimer::with_limit(FROZEN_AFTER)?;
    let (mut agent, (task, lease_map)) = HelperEnd::open::<(Task, u32)>()?;
    let lease = LeaseView::open(lease_map)?;
    let mut fault = match task.begin() {
        Ok(fault) => fault,
        Err(error) => {
            agent.answer::<()>(Err(error));
            return Ok(());
        }
    };
    agent.answer(Ok(()));
    let mut keep = || -> Result<()> {
        while !agent.has_input(TICK) && lease.is_live() {
            timer.postpone()?;
            fault.maintain()?;
        }
        Ok(())
    };
    let cut_short = keep().err().map(|error| format!("it ended early: {error:#}"));
    agent.answer(fault.release().map(|mut evidence| {
        evidence.gaps.extend(cut_short);
        evidence
    }));
    Ok(())
}

impl Task {
    fn begin(self) -> Result<Box<dyn LastingFault>> {
        Ok(match self {
            Self::Fill(volume) => Box::new(Filler::fill(&volume)?),
            Self::FailWrites(volume) => Box::new(ClosedGate::close(volume)?),
            Self::Damage(folder, damage) => Box::new(Damaged::apply(&folder, &damage)?),
        })
    }
}
