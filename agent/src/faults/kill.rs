//! Kill and restart. They land when their effect is read back, not when a signal is sent.

use std::{
    collections::BTreeMap,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use landfall_protocol::{Evidence, Nanos, monotonic_now};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustix::{
    io::Errno,
    process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal},
};

use super::Injector;
use crate::{
    lab::Node,
    processes::{self, Processes},
    wait_until,
};

const DEATH_PATIENCE: Duration = Duration::from_secs(10);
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
    /// `None` if the process is gone, and only then.
    fn hold(pid: u32) -> Result<Option<Self>> {
        let id = Pid::from_raw(pid.cast_signed()).context("a process without an id")?;
        match pidfd_open(id, PidfdFlags::empty()) {
            Ok(pidfd) => Ok(Some(Self { label: processes::label(pid), pidfd })),
            Err(Errno::SRCH) => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot hold process {pid}")),
        }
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
        let frozen = self.freeze(&mut victims);
        // All or none: after an error, those that were stopped go on.
        let signal = if frozen.is_ok() { Signal::KILL } else { Signal::CONT };
        victims.values().for_each(|victim| victim.signal(signal));
        frozen.map(|()| victims.into_values().collect())
    }

    fn freeze(&self, victims: &mut BTreeMap<u32, Victim>) -> Result<()> {
        for _ in 0..FREEZE_PASSES {
            let mut new = self.target.list()?;
            new.retain(|pid| !victims.contains_key(pid));
            if new.is_empty() {
                return Ok(());
            }
            for pid in new {
                if let Some(victim) = Victim::hold(pid)? {
                    victim.signal(Signal::STOP);
                    victims.insert(pid, victim);
                }
            }
        }
        bail!("the process tree grows faster than it can be stopped")
    }
}

impl Injector for Kill {
    fn strike(&mut self) -> Result<()> {
        let armed_at = monotonic_now();
        let (mechanism, victims) = match &self.target {
            Processes::Tree { .. } => ("SIGKILL by pidfd", self.kill_tree()?),
            Processes::Cgroup(cgroup) => {
                let held = self.target.list()?.into_iter().map(Victim::hold);
                let victims = held.filter_map(Result::transpose).collect::<Result<_>>()?;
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
