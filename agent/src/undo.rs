//! The changes that cannot expire by themselves, each with the way to undo it.

use std::{fmt, fs, path::PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::{
    cgroup::{Cgroup, unless_gone},
    faults::{disk::Outage, limit::settings::Setting, network::clsact},
    mounts,
    service::Manager,
    volume::Volume,
};

/// Undoing succeeds also when the change was never made or is already undone.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Undo {
    /// Kill its processes and remove it.
    Cgroup(Cgroup),
    /// Remove it with its contents.
    Folder(PathBuf),
    /// Unmount it and remove its images.
    Volume(Volume),
    /// Let a volume's gate, which is this device, take writes again.
    ClosedGate(Volume, PathBuf),
    /// Thaw the target of a power loss, or kill it if the power is gone.
    Outage(Outage),
    /// Mount a volume anew if it has lost power.
    Shutdown(Volume),
    /// Start a service, unless it runs.
    Down(Manager),
    /// Each of these, in this order.
    InTurn(Vec<Undo>),
    /// Remove a classic tc filter.
    Filter(clsact::Leftover),
    /// Write these old values back to their cgroup files.
    Settings(Vec<Setting>),
}

impl Undo {
    pub fn apply(&self) -> Result<()> {
        match self {
            Self::Cgroup(cgroup) => cgroup.remove(),
            Self::Folder(path) => {
                mounts::detach_below(path)?;
                Ok(unless_gone(fs::remove_dir_all(path))?)
            }
            Self::Volume(volume) => volume.discard(),
            Self::ClosedGate(volume, gate) => volume.open_gate_at(gate),
            Self::Outage(outage) => outage.end(),
            Self::Shutdown(volume) => volume.restore_power(),
            Self::Down(manager) => manager.start_unless_removed(),
            Self::InTurn(steps) => steps.iter().try_for_each(Self::apply),
            Self::Filter(leftover) => leftover.remove(),
            Self::Settings(old) => Ok(old.iter().try_for_each(Setting::restore)?),
        }
    }
}

impl fmt::Display for Undo {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cgroup(Cgroup(path)) => write!(formatter, "cgroup {}", path.display()),
            Self::Folder(path) => write!(formatter, "folder {}", path.display()),
            Self::Volume(volume) => volume.fmt(formatter),
            Self::ClosedGate(volume, _) => write!(formatter, "the writeback failure of {volume}"),
            Self::Outage(outage) => outage.fmt(formatter),
            Self::Shutdown(volume) => write!(formatter, "the shutdown of {volume}"),
            Self::Down(manager) => write!(formatter, "the downtime of {manager}"),
            Self::InTurn(steps) => steps.first().map_or(Ok(()), |first| first.fmt(formatter)),
            Self::Filter(leftover) => leftover.fmt(formatter),
            Self::Settings(old) => {
                let files: Vec<_> = old.iter().map(|old| old.file.to_string_lossy()).collect();
                write!(formatter, "the limit in {}", files.join(" and "))
            }
        }
    }
}
