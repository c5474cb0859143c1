//! The host on which a fault is injected. Its agent starts only once the options are checked.

use std::{cell::OnceCell, fs, net::IpAddr};

use anyhow::Result;
use landfall_protocol::Target;

use crate::{
    agents::Fleet,
    base::NodeId,
    cluster::{Host, SshEnds},
    faults::InjectHost,
    runtime::interrupt,
};

pub struct LazyHost {
    hosts: Vec<(NodeId, Host)>,
    verbose: bool,
    fleet: OnceCell<Fleet>,
}

impl LazyHost {
    pub fn new(hosts: Vec<(NodeId, Host)>, verbose: bool) -> Self {
        Self { hosts, verbose, fleet: OnceCell::new() }
    }

    pub fn fleet(&self) -> Result<&Fleet> {
        if let Some(fleet) = self.fleet.get() {
            return Ok(fleet);
        }
        interrupt::listen()?;
        Fleet::of(&self.hosts, self.verbose).map(|fleet| self.fleet.get_or_init(|| fleet))
    }
}

impl InjectHost for LazyHost {
    fn is_remote(&self) -> bool {
        self.hosts[0].1.is_remote()
    }

    fn ssh(&self) -> Result<Option<SshEnds>> {
        Ok(self.fleet()?.hosts()[0].agent.ssh)
    }

    fn addresses(&self, target: &Target) -> Result<Vec<IpAddr>> {
        let name = target.pod().map(ToString::to_string).unwrap_or_default();
        Ok(self.fleet()?.host_of(&name.into()).ask(|agent| agent.addresses(target.clone()))?)
    }

    fn holds(&self, outer: &Target, inner: &Target) -> bool {
        let parent = |pid: &u32| {
            let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
            status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
        };
        match (outer, inner) {
            (Target::Process(outer), Target::Process(inner)) => {
                std::iter::successors(parent(inner), parent).any(|ancestor| ancestor == *outer)
            }
            (Target::Cgroup(outer), Target::Cgroup(inner)) => {
                let real = outer.canonicalize().ok().zip(inner.canonicalize().ok());
                real.is_some_and(|(outer, inner)| inner.starts_with(outer))
            }
            _ => false,
        }
    }
}
