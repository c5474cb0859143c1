//! Kills a target, and reads the deaths back.
//!
//! A helper process kills a tree. It stops each member first, because a child forked during the
//! kill would be orphaned out of the tree. If the helper dies or freezes halfway, the kernel
//! resumes them.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, bail};
use landfall_protocol::{Evidence, Nanos, monotonic_now};
use rustix::process::Signal;

use super::injector::read_back;
use crate::{
    safety::{FreezeTimer, Helper, HelperEnd, HelperProgram},
    sys::{Cgroup, PidFd, wait_until},
    target::Processes,
};

const PASSES: usize = 100;
const DEATH_TIMEOUT: Duration = Duration::from_secs(10);

/// A kill that is ready to go.
pub enum Killer {
    Cgroup(Cgroup),
    Tree(Helper),
}

impl Killer {
    pub fn new(target: Processes) -> Result<Self> {
        Ok(match target {
            Processes::Cgroup(cgroup) => Self::Cgroup(cgroup),
            tree => Self::Tree(Helper::start(KILLER, &tree)?),
        })
    }

    pub fn kill(&mut self) -> Result<Evidence> {
        match self {
            Self::Tree(helper) => helper.ask(&()),
            Self::Cgroup(cgroup) => {
                let (armed_at, victims) =
                    (monotonic_now(), Processes::Cgroup(cgroup.clone()).pidfds()?);
                cgroup.kill()?;
                Ok(await_deaths("cgroup.kill", armed_at, victims, || ()))
            }
        }
    }
}

pub const KILLER: HelperProgram = HelperProgram { name: "killer", run };

fn run() -> Result<()> {
    let timer = FreezeTimer::start()?;
    let (mut agent, tree) = HelperEnd::open()?;
    agent.answer(Ok(()));
    if agent.await_go_ahead(&timer)? {
        agent.answer(kill_tree(&tree, &timer));
    }
    Ok(())
}

/// All or none: after an error, dropping the dead-man switches resumes the stopped members.
fn kill_tree(tree: &Processes, timer: &FreezeTimer) -> Result<Evidence> {
    let (armed_at, mut victims, mut pipes) = (monotonic_now(), BTreeMap::new(), Vec::new());
    for _ in 0..PASSES {
        timer.postpone()?;
        let mut newcomers = tree.list()?;
        newcomers.retain(|pid| !victims.contains_key(pid));
        if newcomers.is_empty() {
            let victims: Vec<PidFd> = victims.into_values().collect();
            victims.iter().for_each(|victim| victim.signal(Signal::KILL));
            let stay_alive = || _ = timer.postpone();
            return Ok(await_deaths("SIGKILL by pidfd", armed_at, victims, stay_alive));
        }
        for pid in newcomers {
            if let Some(victim) = PidFd::new(pid)? {
                pipes.extend(victim.stop()?);
                victims.insert(pid, victim);
            }
        }
    }
    bail!("the process tree grows faster than it can be stopped")
}

fn await_deaths(
    mechanism: &str,
    armed_at: Nanos,
    victims: Vec<PidFd>,
    meanwhile: impl Fn(),
) -> Evidence {
    wait_until(DEATH_TIMEOUT, || {
        meanwhile();
        victims.iter().all(PidFd::is_dead)
    });
    let (dead, alive): (Vec<_>, Vec<_>) = victims.into_iter().partition(PidFd::is_dead);
    let dead = dead.into_iter().map(|victim| victim.label).collect();
    read_back(mechanism, armed_at, dead, alive.len() as u64)
}
