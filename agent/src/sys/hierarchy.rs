//! Which cgroup hierarchy controls a resource. A hybrid host has some in version 1 and some in 2.

use std::path::Path;

use anyhow::{Context, Result};
use landfall_protocol::Resource;
use procfs::process::{MountInfo, Process};

use super::{cgroup::Cgroup, proc};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V1,
    V2,
}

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
