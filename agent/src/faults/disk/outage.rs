//! A power loss under way: processes that are frozen, on a volume that may be shut down.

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
    volume::Volume,
};

/// A thread freezes only when its syscall is over, and that can be a long sync.
const FREEZE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outage {
    pub volume: Volume,
    pub processes: Processes,
    /// A cgroup that something else has frozen stays so.
    was_frozen: bool,
}

impl Outage {
    pub fn new(volume: Volume, processes: Processes) -> Self {
        let was_frozen = match &processes {
            Processes::Cgroup(cgroup) => {
                fs::read(cgroup.0.join("cgroup.freeze")).is_ok_and(|flag| flag.starts_with(b"1"))
            }
            Processes::Tree { .. } => false,
        };
        Self { volume, processes, was_frozen }
    }

    /// Returns when no thread runs.
    pub fn freeze(&self) -> Result<()> {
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

impl Undoable for Outage {
    const KIND: &str = "outage";

    fn describe(&self) -> String {
        format!("the power loss of {}", self.volume)
    }

    /// Before the shutdown this calls the power loss off. After it, the target has to die.
    fn undo(&self) -> Result<()> {
        let is_shut_down = self.volume.mounted()?.map(|mounted| mounted.is_shut_down());
        if is_shut_down == Some(true) {
            self.kill()?;
        }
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

/// A volume that may have lost power. Undoing mounts it again.
#[derive(Serialize, Deserialize)]
pub struct Shutdown(pub Volume);

impl Undoable for Shutdown {
    const KIND: &str = "shutdown";

    fn describe(&self) -> String {
        format!("the shutdown of {}", self.0)
    }

    fn undo(&self) -> Result<()> {
        self.0.restore_power()
    }
}
