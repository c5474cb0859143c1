//! Kill and restart. They land when their effect is read back, not when a signal is sent.

use std::{
    collections::BTreeMap,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use landfall_protocol::{Evidence, Nanos, monotonic_now};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::Injector;
use crate::{
    lab::Node,
    processes::{self, Processes},
    wait_until,
};

const DEATH_PATIENCE: Duration = Duration::from_secs(10);
/// Passes over a tree that keeps growing before it is killed as it is.
const FREEZE_PASSES: usize = 100;

pub struct Kill {
    target: Processes,
    evidence: Evidence,
}

/// Held by pidfd, so that a signal cannot reach a later process with the same id.
struct Victim {
    label: String,
    pidfd: OwnedFd,
}

impl Victim {
    fn hold(pid: u32) -> Option<Self> {
        let pidfd = pidfd_open(Pid::from_raw(pid.cast_signed())?, PidfdFlags::empty()).ok()?;
        Some(Self { label: processes::label(pid), pidfd })
    }

    fn signal(&self, signal: Signal) {
        // If this fails, the process is either gone or found alive afterwards.
        _ = pidfd_send_signal(&self.pidfd, signal);
    }

    fn is_dead(&self) -> bool {
        poll(&mut [PollFd::new(self.pidfd.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
    }
}

impl Kill {
    pub fn new(target: Processes) -> Self {
        Self { target, evidence: Evidence::default() }
    }

    /// Stops each member first: a child forked during the kill would be orphaned out of the tree.
    fn kill_tree(&self) -> Result<Vec<Victim>> {
        let mut victims = BTreeMap::new();
        let frozen = (0..FREEZE_PASSES).try_fold(true, |growing, _| -> Result<bool> {
            let before = victims.len();
            for pid in if growing { self.target.list()? } else { Vec::new() } {
                if let Some(victim) = Victim::hold(pid).filter(|_| !victims.contains_key(&pid)) {
                    victim.signal(Signal::STOP);
                    victims.insert(pid, victim);
                }
            }
            Ok(victims.len() > before)
        });
        // Also after an error, so that nobody is left stopped.
        victims.values().for_each(|victim| victim.signal(Signal::KILL));
        frozen.map(|_| victims.into_values().collect())
    }
}

impl Injector for Kill {
    fn strike(&mut self) -> Result<()> {
        let armed_at = monotonic_now();
        let (mechanism, victims) = match &self.target {
            Processes::Tree { .. } => ("SIGKILL by pidfd", self.kill_tree()?),
            Processes::Cgroup(cgroup) => {
                let victims = self.target.list()?.into_iter().filter_map(Victim::hold).collect();
                cgroup.kill()?;
                ("cgroup.kill", victims)
            }
        };
        wait_until(DEATH_PATIENCE, || victims.iter().all(Victim::is_dead));
        let (dead, alive): (Vec<_>, Vec<_>) = victims.into_iter().partition(Victim::is_dead);
        let dead = dead.into_iter().map(|victim| victim.label).collect();
        self.evidence = read_back(mechanism, armed_at, dead, alive.len() as u64);
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<Evidence> {
        Ok(self.evidence)
    }
}

pub struct Restart {
    node: Arc<Node>,
    evidence: Evidence,
}

impl Restart {
    pub fn new(node: &Arc<Node>) -> Self {
        Self { node: node.clone(), evidence: Evidence::default() }
    }
}

impl Injector for Restart {
    fn strike(&mut self) -> Result<()> {
        let armed_at = monotonic_now();
        self.node.cgroup.kill()?;
        let pid = self.node.start(None)?;
        let running = self.node.cgroup.processes()?.contains(&pid);
        let started = Vec::from_iter(running.then(|| processes::label(pid)));
        self.evidence = read_back("new process", armed_at, started, (!running).into());
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<Evidence> {
        Ok(self.evidence)
    }
}

fn read_back(mechanism: &str, armed_at: Nanos, landed_on: Vec<String>, escaped: u64) -> Evidence {
    let (ended_at, landed) = (monotonic_now(), landed_on.len() as u64);
    let hit_at = (landed > 0).then_some(ended_at);
    let nobody = (landed + escaped == 0).then(|| "no running process".to_owned());
    Evidence {
        armed_at,
        ended_at,
        first_hit_at: hit_at,
        last_hit_at: hit_at,
        by_process: landed_on.into_iter().map(|label| (label, 1)).collect(),
        seen_instead: Vec::from_iter(nobody),
        ..Evidence::counted(mechanism, landed, 0, escaped)
    }
}
