//! Faults on a volume, and on the files in a folder.

mod crash;
mod damage;
mod filler;
mod freeze;
mod helper;
mod outage;
mod places;
mod power;
mod probe;
mod reach;
mod writeback;

use std::path::Path;

use anyhow::{Result, bail};
use landfall_protocol::{CallSelection, DiskFault, Fault, Refusal, Target};

use self::{
    crash::Crash,
    damage::Damaged,
    freeze::Freeze,
    helper::{DISK_HELPER, HelperFault, Task},
    outage::{Outage, Shutdown},
    power::PowerLoss,
    writeback::GateToOpen,
};
use super::{Family, FaultContext, Injector, Mechanism, OnRestart, OnVolume, OneShot};
use crate::{
    nodes::Nodes,
    safety::{LockSet, UndoKind},
    target::Folder,
    volume::{FileEffect, FileFault, Operation, Volume},
};

pub const FAMILY: Family = Family {
    mechanism: |fault| match fault {
        Fault::Disk(options) => Some(Box::new(options)),
        _ => None,
    },
    probes: probe::PROBES,
    undo_kinds: &[
        UndoKind::of::<Freeze>(),
        UndoKind::of::<Outage>(),
        UndoKind::of::<Shutdown>(),
        UndoKind::of::<GateToOpen>(),
    ],
    helpers: &[DISK_HELPER],
};

const MAKE_A_VOLUME: &str = "run the program on a volume from `landfall volume create`";

impl Mechanism for DiskFault {
    /// A volume has one gate, and a power loss freezes processes.
    fn locks(&self, nodes: &Nodes, target: &Target) -> Result<LockSet> {
        let mut locks = LockSet::default();
        if let Self::PowerLoss { volume, .. } = self {
            locks.add_folder(&volume.clone().map_or_else(|| nodes.folder(target), Ok)?);
            nodes.processes(target)?.add_locks(&mut locks)?;
        } else {
            locks.add_folder(&nodes.folder(target)?);
        }
        Ok(locks)
    }

    fn on_restart(&self) -> OnRestart {
        match self {
            // A power loss can be called off until the volume is shut down.
            Self::PowerLoss { .. } => OnRestart::HoldDown { is_certain: false },
            _ => OnRestart::Ignore,
        }
    }

    fn prepare(&self, context: FaultContext) -> Result<Box<dyn Injector>> {
        let FaultContext { nodes, target, .. } = context;
        if let Some(volume) = nodes.journalled(target) {
            if let DiskFault::PowerLoss { volume: None, seed } = *self {
                return Ok(Box::new(Crash::new(volume.clone(), nodes.processes(target)?, seed)?));
            }
            if let Some(fault) = on_files(self) {
                return OnVolume::boxed(volume, fault);
            }
        }
        Ok(match self.clone() {
            DiskFault::PowerLoss { volume, .. } => {
                let folder = volume.map_or_else(|| nodes.folder(target), Ok)?;
                let volume = volume_at(&folder, MAKE_A_VOLUME)?;
                if volume.is_on_host() {
                    nodes.require_host_mounts()?;
                }
                Box::new(PowerLoss::new(
                    volume,
                    nodes.processes(target)?,
                    context.lab_node().cloned(),
                )?)
            }
            DiskFault::WritebackFailure { path: Some(_) } | DiskFault::BadWrites { .. } => {
                let cause = format!("{target} has no journalled volume");
                bail!(Refusal::bad_request(cause, "aim this fault at a node that has one"))
            }
            DiskFault::WritebackFailure { path: None } => {
                let help = format!("use `fail` on `sync` with EIO, or {MAKE_A_VOLUME}");
                HelperFault::boxed(Task::FailWrites(volume_at(&nodes.folder(target)?, &help)?))?
            }
            DiskFault::Full => {
                let help = format!("use `fail` on `write` with ENOSPC, or {MAKE_A_VOLUME}");
                HelperFault::boxed(Task::Fill(volume_at(&nodes.folder(target)?, &help)?))?
            }
            DiskFault::Damage(damage) => {
                let folder = nodes.folder(target)?;
                damage.check()?;
                Folder::open(&folder)?;
                if damage.restore {
                    HelperFault::boxed(Task::Damage(folder, damage))?
                } else {
                    OneShot::boxed(move || Ok(Damaged::apply(&folder, &damage)?.evidence))
                }
            }
        })
    }
}

/// What a journalled volume is to do for a fault, if it has a part in it.
fn on_files(fault: &DiskFault) -> Option<FileFault> {
    let (effect, operations, selection) = match fault.clone() {
        DiskFault::WritebackFailure { path } => {
            let files = CallSelection { path, ..CallSelection::default() };
            (FileEffect::FailWriteback, vec![Operation::Write, Operation::Sync], files)
        }
        DiskFault::BadWrites { harm, writes } => {
            (FileEffect::Harm(harm), vec![Operation::Write], writes)
        }
        DiskFault::Full => (FileEffect::Full, Vec::new(), CallSelection::default()),
        DiskFault::PowerLoss { .. } | DiskFault::Damage(_) => return None,
    };
    Some(FileFault { effect, operations, selection })
}

fn volume_at(folder: &Path, help: &str) -> Result<Volume> {
    let Some(volume) = Volume::at(folder)? else {
        let cause = format!("{} is not a volume that the agent made", folder.display());
        bail!(Refusal::bad_request(cause, help));
    };
    volume.require_mounted()?;
    Ok(volume)
}
