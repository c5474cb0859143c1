//! Holds a target still, so that all that lose power together do so at one instant.

use std::{fs, time::Duration};

use anyhow::{Result, ensure};
use landfall_protocol::Evidence;
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use crate::{
    faults::Killer,
    safety::Undoable,
    sys::{proc, signal, unless_gone, wait_until},
    target::Processes,
};

/// A thread freezes only when its syscall is over, and that can be a long sync.
const FREEZE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Freeze {
    pub processes: Processes,
    /// A cgroup that something else has frozen stays so.
    was_frozen: bool,
}

impl Freeze {
    pub fn new(processes: Processes) -> Self {
        let was_frozen = match &processes {
            Processes::Cgroup(cgroup) => {
                fs::read(cgroup.0.join("cgroup.freeze")).is_ok_and(|flag| flag.starts_with(b"1"))
            }
            Processes::Tree { .. } => false,
        };
        Self { processes, was_frozen }
    }

    /// Returns when no thread runs.
    pub fn begin(&self) -> Result<()> {
        let is_frozen = match &self.processes {
            Processes::Cgroup(cgroup) => {
                fs::write(cgroup.0.join("cgroup.freeze"), "1")?;
                let events = || fs::read_to_string(cgroup.0.join("cgroup.events"));
                wait_until(FREEZE_TIMEOUT, || events().is_ok_and(|it| it.contains("frozen 1")))
            }
            // A child can be born until its parent has stopped, hence the second look.
            Processes::Tree { .. } => wait_until(FREEZE_TIMEOUT, || {
                self.signal_tree(Signal::SIGSTOP).is_ok_and(|members| {
                    members.iter().all(|pid| is_stopped(*pid))
                        && self.processes.list().is_ok_and(|now| now == members)
                })
            }),
        };
        ensure!(is_frozen, "the target did not freeze within {} s", FREEZE_TIMEOUT.as_secs());
        Ok(())
    }

    pub fn kill(&self) -> Result<Evidence> {
        Killer::new(self.processes.clone())?.kill()
    }

    fn signal_tree(&self, signal: Signal) -> Result<Vec<u32>> {
        let members = self.processes.list()?;
        members.iter().for_each(|pid| signal::send(*pid, signal));
        Ok(members)
    }
}

fn is_stopped(pid: u32) -> bool {
    let mut stats = proc::threads(pid).filter_map(|thread| thread.stat().ok());
    stats.all(|stat| matches!(stat.state, 'T' | 't' | 'Z' | 'X'))
}

impl Undoable for Freeze {
    const KIND: &str = "freeze";

    fn describe(&self) -> String {
        "the freeze before a power loss".into()
    }

    fn undo(&self) -> Result<()> {
        match &self.processes {
            Processes::Cgroup(_) if self.was_frozen => {}
            Processes::Cgroup(cgroup) => {
                unless_gone(fs::write(cgroup.0.join("cgroup.freeze"), "0"))?
            }
            Processes::Tree { .. } => drop(self.signal_tree(Signal::SIGCONT)?),
        }
        Ok(())
    }
}
