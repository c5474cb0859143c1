//! Faults on a volume, and on the files in a folder.

mod damage;
mod files;
mod filler;
pub mod keeper;
mod outage;
mod places;
mod power;
pub mod probe;
mod writeback;

use std::path::Path;

use anyhow::{Result, bail};
use landfall_protocol::{DiskFault, Refusal, Target};

pub use self::outage::Outage;
use self::{
    damage::Permanent,
    files::Folder,
    keeper::{Kept, Task},
    power::PowerLoss,
};
use super::Injector;
use crate::{nodes::Nodes, volume::Volume};

const MAKE_A_VOLUME: &str = "run the program on a volume from `landfall volume create`";

pub fn prepare(nodes: &Nodes, target: &Target, fault: DiskFault) -> Result<Box<dyn Injector>> {
    Ok(match fault {
        DiskFault::PowerLoss { volume } => {
            let folder = volume.map_or_else(|| nodes.folder(target), Ok)?;
            let volume = volume_at(&folder, MAKE_A_VOLUME)?;
            if volume.is_on_host() {
                nodes.require_host_mounts()?;
            }
            Box::new(PowerLoss::new(volume, nodes.processes(target)?)?)
        }
        DiskFault::WritebackFailure => {
            let cure = format!("use `fail` on `sync` with EIO, or {MAKE_A_VOLUME}");
            Box::new(Kept::new(Task::FailWrites(volume_at(&nodes.folder(target)?, &cure)?))?)
        }
        DiskFault::Full => {
            let cure = format!("use `fail` on `write` with ENOSPC, or {MAKE_A_VOLUME}");
            Box::new(Kept::new(Task::Fill(volume_at(&nodes.folder(target)?, &cure)?))?)
        }
        DiskFault::Damage(damage) => {
            let folder = nodes.folder(target)?;
            damage.check()?;
            Folder::open(&folder)?;
            if damage.restore {
                Box::new(Kept::new(Task::Damage(folder, damage))?)
            } else {
                Box::new(Permanent::new(folder, damage))
            }
        }
    })
}

fn volume_at(folder: &Path, cure: &str) -> Result<Volume> {
    let Some(volume) = Volume::at(folder)? else {
        let cause = format!("{} is not a volume that the agent made", folder.display());
        bail!(Refusal::bad_request(cause, cure));
    };
    volume.require_mounted()?;
    Ok(volume)
}
