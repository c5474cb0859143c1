//! A target as a set of processes, and the guards on what such a set may hold.

use std::{collections::HashMap, fmt::Display, fs, os::unix::fs::MetadataExt, path::Path};

use anyhow::{Result, bail};
use landfall_protocol::{Refusal, Target};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};
use procfs::{
    ProcError,
    process::{Stat, StatFlags, all_processes},
};
use serde::{Deserialize, Serialize};

use crate::{
    safety::{LockMode, LockSet},
    sys::{Cgroup, Netns, PidFd, proc},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Processes {
    /// The start time tells the root from a later process that got its id.
    Tree {
        root: u32,
        started: u64,
    },
    Cgroup(Cgroup),
}

impl Processes {
    pub fn tree(root: u32) -> Result<Self> {
        let refuse = |cause| Refusal::bad_request(cause, "give the id of a running process");
        let Some((stat, status)) = proc::stat(root).zip(proc::status(root)) else {
            bail!(refuse(format!("there is no process {root}")));
        };
        if status.tgid != stat.pid {
            bail!(refuse(format!("{root} is a thread of process {}", status.tgid)));
        }
        if stat.flags & StatFlags::PF_KTHREAD.bits() != 0 {
            bail!(refuse(format!("{root} is a kernel thread")));
        }
        Ok(Self::Tree { root, started: stat.starttime })
    }

    pub fn cgroup(path: &Path) -> Result<Self> {
        let is_cgroup =
            statfs(path).is_ok_and(|found| found.filesystem_type() == CGROUP2_SUPER_MAGIC);
        if !is_cgroup || !path.is_dir() {
            bail!(Refusal::bad_request(
                format!("{} is not a version 2 cgroup", path.display()),
                "give a folder below the mount that `findmnt -t cgroup2` shows"
            ));
        }
        Ok(Self::Cgroup(Cgroup(path.into())))
    }

    pub fn as_cgroup(&self) -> Option<&Cgroup> {
        if let Self::Cgroup(cgroup) = self { Some(cgroup) } else { None }
    }

    /// The live members now, parents before children in a tree.
    pub fn list(&self) -> Result<Vec<u32>> {
        match self {
            Self::Cgroup(cgroup) => Ok(cgroup.processes()?),
            Self::Tree { root, started } => descendants(*root, *started),
        }
    }

    /// The members as pidfds, which no later process with the same id can be mistaken for.
    pub fn pidfds(&self) -> Result<Vec<PidFd>> {
        self.list()?.into_iter().map(PidFd::new).filter_map(Result::transpose).collect()
    }

    /// Locks the members, and takes shared locks on their ancestors and cgroups.
    pub fn add_locks(&self, locks: &mut LockSet) -> Result<()> {
        if let Self::Cgroup(cgroup) = self {
            locks.add_folder(&cgroup.0);
        }
        let top = Cgroup::top().ok();
        for pid in self.list()? {
            let (mut next, mut mode) = (pid, LockMode::Exclusive);
            while let Some(stat) = proc::stat(next)
                && locks.add(format!("process {next} of {}", stat.starttime), mode)
            {
                (next, mode) = (stat.ppid.cast_unsigned(), LockMode::Shared);
            }
            if let Some((top, below)) = top.as_ref().zip(proc::cgroup_path(pid)) {
                let cgroup = top.0.join(below.trim_start_matches('/'));
                locks.add_path(cgroup.components().as_path(), LockMode::Shared);
            }
        }
        Ok(())
    }

    /// The one network namespace that the members are in.
    pub fn netns(&self, target: &Target) -> Result<Netns> {
        let open = |pid| Netns::open(format!("/proc/{pid}/ns/net").as_ref()).ok();
        let mut namespaces = self.list()?.into_iter().filter_map(open);
        let Some(first) = namespaces.next() else {
            bail!(Refusal::bad_request(format!("{target} has no process"), "start it first"));
        };
        if namespaces.any(|other| other != first) {
            let cause = format!("{target} is spread over several network namespaces");
            bail!(Refusal::bad_request(cause, "aim at one of them, or at the processes in one"));
        }
        Ok(first)
    }

    /// Without a tracer, kernel programs know a process tree by ids, which are the agent's only in
    /// the first PID namespace.
    pub fn require_kernel_ids(&self) -> Result<()> {
        const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;
        let is_tree = matches!(self, Self::Tree { .. });
        if is_tree && fs::metadata("/proc/self/ns/pid")?.ino() != FIRST_PID_NAMESPACE {
            bail!(Refusal::bad_request(
                "inside a PID namespace, the agent cannot do this to a process tree",
                "name a cgroup, or run the agent in the host's PID namespace"
            ));
        }
        Ok(())
    }

    /// Refuses a target whose faults would hit the test itself or the whole host.
    pub fn guard(&self, target: &impl Display, peer: u32) -> Result<()> {
        let members = self.list()?;
        let protected = [
            (1, "PID 1"),
            (peer, "the controller"),
            (std::process::id(), "the agent"),
            (0, "processes that the agent cannot see"),
        ];
        if let Some((_, name)) = protected.iter().find(|(pid, _)| members.contains(pid)) {
            bail!(Refusal::bad_request(
                format!("{target} holds {name}"),
                "aim at a process or cgroup that holds only the system under test"
            ));
        }
        Ok(())
    }
}

fn descendants(root: u32, started: u64) -> Result<Vec<u32>> {
    let (mut children, mut root_lives) = (HashMap::<u32, Vec<u32>>::new(), false);
    for process in all_processes()? {
        let stat = match process.and_then(|process| process.stat()) {
            Ok(stat) if is_alive(&stat) => stat,
            Err(ProcError::Io(error, _)) if error.raw_os_error() != Some(libc::ESRCH) => {
                bail!(error)
            }
            // It has ended, perhaps while it was being read.
            _ => continue,
        };
        let pid = stat.pid.cast_unsigned();
        root_lives |= pid == root && stat.starttime == started;
        children.entry(stat.ppid.cast_unsigned()).or_default().push(pid);
    }
    if !root_lives {
        return Ok(Vec::new());
    }
    let mut members = vec![root];
    let mut visited = 0;
    while let Some(parent) = members.get(visited) {
        members.extend(children.remove(parent).unwrap_or_default());
        visited += 1;
    }
    Ok(members)
}

/// A process whose first thread has ended shows as a zombie while the others run on.
fn is_alive(stat: &Stat) -> bool {
    !matches!(stat.state, 'Z' | 'X') || stat.num_threads > 1
}
