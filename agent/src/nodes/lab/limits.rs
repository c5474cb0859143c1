//! Gives a lab's nodes cgroups on which limits can be set. No cgroup that exists is changed.

use std::fs;

use anyhow::{Context, Result};
use landfall_protocol::Resource;

use crate::{
    safety::{JournalEntry, journal},
    sys::{Cgroup, Hierarchy, Version},
};

pub struct LimitCgroups {
    /// Where the lab's version 2 cgroup goes.
    pub parent: Cgroup,
    v2_controllers: Vec<&'static str>,
    v1_groups: Vec<(Cgroup, JournalEntry)>,
}

impl LimitCgroups {
    pub fn create(lab_name: &str, resources: &[Resource]) -> Result<Self> {
        let (mut v2_controllers, mut v1_groups) =
            (Vec::new(), Vec::<(Cgroup, JournalEntry)>::new());
        for resource in resources {
            let hierarchy = Hierarchy::of(*resource)?;
            if hierarchy.version == Version::V2 {
                v2_controllers.push(hierarchy.controller);
                continue;
            }
            let own = hierarchy.cgroup_of(std::process::id());
            let group = own.context("the agent's own cgroup is not mounted")?.child(lab_name);
            if v1_groups.iter().all(|(other, _)| other.0 != group.0) {
                let entry = journal::record(&group)?;
                group.create()?;
                v1_groups.push((group, entry));
            }
        }
        Ok(Self { parent: nearest_with(&v2_controllers)?, v2_controllers, v1_groups })
    }

    /// Hands the controllers on from the lab's cgroup to its nodes'.
    pub fn delegate(&self, lab: &Cgroup) -> Result<()> {
        self.v2_controllers.iter().try_for_each(|controller| {
            fs::write(lab.0.join("cgroup.subtree_control"), format!("+{controller}"))
                .with_context(|| format!("cannot turn on the {controller} controller for the lab"))
        })
    }

    pub fn create_v1_cgroups(&self, name: &str) -> Result<Vec<Cgroup>> {
        let groups = self.v1_groups.iter().map(|(lab, _)| lab.child(name));
        groups.map(|group| group.create().map(|()| group)).collect()
    }

    /// The nodes' processes have to be gone.
    pub fn remove(&mut self) -> Result<()> {
        self.v1_groups.iter_mut().try_for_each(|(_, entry)| entry.undo())
    }
}

/// A cgroup with processes, as the agent's is, can hand on no controller unless it is the root.
fn nearest_with(controllers: &[&str]) -> Result<Cgroup> {
    let own = Cgroup::own()?;
    let found = own.0.ancestors().find(|group| {
        let offered = fs::read_to_string(group.join("cgroup.subtree_control")).unwrap_or_default();
        controllers.iter().all(|wanted| offered.split_whitespace().any(|name| name == *wanted))
    });
    found.map(|group| Cgroup(group.into())).with_context(|| {
        format!("no cgroup above the agent has {} in cgroup.subtree_control", controllers.join(" "))
    })
}
