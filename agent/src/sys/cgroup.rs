//! Cgroups: how a target's processes are found and ended, whatever they fork, and which hierarchy
//! controls a resource. A [`Cgroup`] is of version 2 unless a [`Hierarchy`] gave it.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use landfall_protocol::Resource;
use procfs::{
    CpuPressure, FromRead,
    process::{MountInfo, Process},
};
use serde::{Deserialize, Serialize};

use super::{
    files::{entries, unless_gone},
    proc,
    wait::wait_until,
};

const NOT_MOUNTED: &str = "no cgroup2 hierarchy is mounted";
const KILL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cgroup(pub PathBuf);

impl Cgroup {
    /// The agent's own cgroup. Hybrid hosts mount the hierarchy somewhere below /sys/fs/cgroup.
    pub fn own() -> Result<Self> {
        let groups = Process::myself()?.cgroups()?.0;
        let own = groups.iter().find(|group| group.hierarchy == 0);
        Self::at(Path::new(own.map_or("/", |group| &group.pathname)))
    }

    /// From its path as `/proc/PID/cgroup` gives it.
    pub fn at(path: &Path) -> Result<Self> {
        let found = mounts()?
            .find_map(|mount| Some(mount.mount_point.join(path.strip_prefix(&mount.root).ok()?)));
        Ok(Self(found.context(NOT_MOUNTED)?))
    }

    /// The cgroup of a process.
    pub fn of(pid: u32) -> Option<Self> {
        Self::at(proc::cgroup_path(pid)?.as_ref()).ok()
    }

    /// The highest cgroup that the agent can see.
    pub fn top() -> Result<Self> {
        let widest = mounts()?.min_by_key(|mount| mount.root.len());
        Ok(Self(widest.context(NOT_MOUNTED)?.mount_point))
    }

    pub fn child(&self, name: &str) -> Self {
        Self(self.0.join(name))
    }

    pub fn create(&self) -> Result<()> {
        fs::create_dir(&self.0).with_context(|| format!("cannot make {}", self.0.display()))
    }

    /// The processes here and below. One outside the agent's PID namespace is listed as 0.
    pub fn processes(&self) -> io::Result<Vec<u32>> {
        let mut pids = Vec::new();
        for group in self.subtree()? {
            let listed = fs::read_to_string(group.join("cgroup.procs"));
            pids.extend(unless_gone(listed)?.lines().filter_map(|pid| pid.parse::<u32>().ok()));
        }
        Ok(pids)
    }

    /// Whether a thread is here or below.
    pub fn holds(&self, tid: u32) -> bool {
        let tid = tid.to_string();
        let lists = |group: &PathBuf| {
            let threads = fs::read_to_string(group.join("cgroup.threads"));
            threads.is_ok_and(|threads| threads.lines().any(|listed| listed == tid))
        };
        lists(&self.0) || self.subtree().is_ok_and(|groups| groups[1..].iter().any(lists))
    }

    /// Whether it is frozen, or about to be.
    pub fn is_frozen(&self) -> bool {
        let is_set =
            |folder: &Path| fs::read(folder.join("cgroup.freeze")).is_ok_and(|it| it == b"1\n");
        self.0.ancestors().any(is_set)
    }

    /// Keeps all that is here, or comes here, from running. A cgroup that is gone needs neither.
    pub fn set_frozen(&self, is_frozen: bool) -> Result<()> {
        let written = fs::write(self.0.join("cgroup.freeze"), if is_frozen { "1" } else { "0" });
        unless_gone(written).with_context(|| format!("cannot freeze or thaw {}", self.0.display()))
    }

    /// Moves a process here.
    pub fn admit(&self, pid: u32) -> Result<()> {
        fs::write(self.0.join("cgroup.procs"), pid.to_string())
            .with_context(|| format!("cannot move a process to {}", self.0.display()))
    }

    pub fn is_populated(&self) -> bool {
        let events = fs::read_to_string(self.0.join("cgroup.events"));
        events.is_ok_and(|events| events.contains("populated 1"))
    }

    /// How long it has had threads that were ready to run, and none that ran. `None` on a kernel
    /// that keeps no pressure figures.
    pub fn time_without_processor(&self) -> Option<Duration> {
        let pressure = CpuPressure::from_file(self.0.join("cpu.pressure")).ok()?;
        Some(Duration::from_micros(pressure.full.total))
    }

    /// Kills everything here and below, forks in progress too, and waits for the end.
    pub fn kill(&self) -> Result<()> {
        if self.is_populated() {
            fs::write(self.0.join("cgroup.kill"), "1")
                .context("cannot write cgroup.kill, which needs Linux 5.14")?;
        }
        let emptied = wait_until(KILL_TIMEOUT, || !self.is_populated());
        ensure!(emptied, "processes in {} outlived SIGKILL", self.0.display());
        Ok(())
    }

    pub fn remove(&self) -> Result<()> {
        self.kill()?;
        for group in self.subtree()?.iter().rev() {
            unless_gone(fs::remove_dir(group))?;
        }
        Ok(())
    }

    /// Parents come before their children.
    fn subtree(&self) -> io::Result<Vec<PathBuf>> {
        let mut groups = vec![self.0.clone()];
        let mut visited = 0;
        while let Some(group) = groups.get(visited) {
            let folders = entries(group)?
                .flatten()
                .filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
            groups.extend(folders.map(|entry| entry.path()));
            visited += 1;
        }
        Ok(groups)
    }
}

fn mounts() -> Result<impl Iterator<Item = MountInfo>> {
    Ok(Process::myself()?.mountinfo()?.into_iter().filter(|mount| mount.fs_type == "cgroup2"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V1,
    V2,
}

/// A hybrid host has some controllers in version 1 and some in version 2.
pub struct Hierarchy {
    pub version: Version,
    pub controller: &'static str,
    mount: MountInfo,
}

impl Hierarchy {
    pub fn of(resource: Resource) -> Result<Self> {
        let (in_v1, in_v2) = match resource {
            Resource::Cpu => ("cpu", "cpu"),
            Resource::Memory => ("memory", "memory"),
            Resource::Io | Resource::Iops => ("blkio", "io"),
        };
        let mounts = Process::myself()?.mountinfo()?;
        let widest = |fits: &dyn Fn(&&MountInfo) -> bool| {
            mounts.iter().filter(fits).min_by_key(|mount| mount.root.len()).cloned()
        };
        let v1 = widest(&|one| one.fs_type == "cgroup" && one.super_options.contains_key(in_v1));
        let v2 = widest(&|one| one.fs_type == "cgroup2");
        v1.map(|mount| Self { version: Version::V1, controller: in_v1, mount })
            .or(v2.map(|mount| Self { version: Version::V2, controller: in_v2, mount }))
            .with_context(|| format!("no cgroup hierarchy has the {in_v2} controller"))
    }

    /// `None` if the process is gone, or its cgroup is not below the mount.
    pub fn cgroup_of(&self, pid: u32) -> Option<Cgroup> {
        let groups = proc::cgroups(pid)?;
        let group = groups.iter().find(|group| match self.version {
            Version::V1 => group.controllers.iter().any(|name| name == self.controller),
            Version::V2 => group.hierarchy == 0,
        })?;
        let below = Path::new(&group.pathname).strip_prefix(&self.mount.root).ok()?;
        Some(Cgroup(self.mount.mount_point.join(below)))
    }
}
