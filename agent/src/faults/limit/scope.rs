//! Finds the cgroup that holds a target and nothing else. A target is never moved into one.

use anyhow::{Result, bail};
use landfall_protocol::{Refusal, Resource, Target};

use crate::{
    sys::{Cgroup, Hierarchy, Version, proc},
    target::Processes,
};

const HELP: &str = "start the program in a cgroup of its own, as a service or a container is";

#[derive(Clone)]
pub struct Scope {
    pub cgroup: Cgroup,
    pub version: Version,
    members: Processes,
}

impl Scope {
    pub fn find(target: &Target, members: Processes, resource: Resource) -> Result<Self> {
        let hierarchy = Hierarchy::of(resource)?;
        let (version, controller) = (hierarchy.version, hierarchy.controller);
        let groups = members.list()?.into_iter().filter_map(|pid| hierarchy.cgroup_of(pid));
        let groups: Vec<_> = groups.map(|group| group.0).collect();
        let Some(highest) = groups.iter().min_by_key(|group| group.components().count()) else {
            bail!(Refusal::bad_request(format!("{target} has no process"), "start it first"));
        };
        let cgroup = match &members {
            Processes::Cgroup(cgroup) if version == Version::V2 => cgroup.clone(),
            _ => Cgroup(highest.clone()),
        };
        // Version 1 does not pass a limit on IO down to the cgroups below.
        let reaches_down = version == Version::V2 || !resource.is_of_a_device();
        let covers = |group: &std::path::PathBuf| {
            *group == cgroup.0 || (reaches_down && group.starts_with(&cgroup.0))
        };
        if !groups.iter().all(covers) {
            let cause = format!("{target} is spread over several {controller} cgroups");
            bail!(Refusal::bad_request(cause, HELP));
        }
        let scope = Self { cgroup, version, members };
        scope.require_alone()?;
        Ok(scope)
    }

    pub fn require_alone(&self) -> Result<()> {
        if let Some(outsider) = self.outsider()? {
            let folder = self.cgroup.0.display();
            let cause = format!("the target shares the cgroup {folder} with {outsider}");
            bail!(Refusal::bad_request(cause, HELP));
        }
        Ok(())
    }

    /// A process of a tree that has left the cgroup, and with it the limit.
    pub fn escapee(&self) -> Result<Option<String>> {
        if self.members.as_cgroup().is_some() {
            return Ok(None);
        }
        let (members, inside) = (self.members.list()?, self.cgroup.processes()?);
        let is_absent = |pid: &u32| !inside.contains(pid) && !proc::is_ending(*pid);
        Ok(members.into_iter().find(is_absent).map(proc::label))
    }

    /// A process in the cgroup that is not the target's.
    pub fn outsider(&self) -> Result<Option<String>> {
        // Listed before and after the members, so that a member that just came or went is no
        // outsider.
        let (before, members) = (self.cgroup.processes()?, self.members.list()?);
        let after = self.cgroup.processes()?;
        let outsider = before.iter().find(|pid| !members.contains(pid) && after.contains(pid));
        Ok(outsider.map(|pid| proc::label(*pid)))
    }
}
