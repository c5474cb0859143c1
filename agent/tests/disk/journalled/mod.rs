//! Journalled volumes.

mod ext4;
mod faults;
mod safety;
mod semantics;
mod syncs;

use std::{collections::BTreeMap, fs, path::PathBuf};

use landfall_protocol::{
    DiskFault, Evidence, Fault, Filesystem, LabNetwork, VolumeInfo, VolumeRequest, VolumeSpec,
};
use landfall_testkit::process::cgroup_of;

use crate::support::{Agent, as_its_lab_sees, node, shell, victim::Victim};

/// A lab of one node on a volume. The test's own calls on it are a stranger's.
pub struct Lab {
    pub agent: Agent,
    pub volume: VolumeInfo,
    cgroup: PathBuf,
}

impl Lab {
    pub fn new() -> Self {
        Self::on(VolumeSpec::of(Filesystem::Journalled), LabNetwork::Loopback)
    }

    pub fn on(spec: VolumeSpec, network: LabNetwork) -> Self {
        let agent = Agent::start();
        agent.connection.create_lab(vec!["a".into()], network).unwrap();
        let request = VolumeRequest::ForNode { node: "a".into(), spec };
        let volume = agent.connection.volumes(request).unwrap().remove(0);
        agent.connection.start_node("a", Some(shell("exec sleep 600"))).unwrap();
        Self { cgroup: cgroup_of(agent.await_start()), agent, volume }
    }

    pub fn path(&self, file: &str) -> String {
        let folder = self.volume.seen_by.as_ref().map(|_| as_its_lab_sees(&self.volume));
        folder.unwrap_or(self.volume.folder.clone()).join(file).display().to_string()
    }

    /// A pattern for a fault.
    pub fn glob(&self, files: &str) -> String {
        self.volume.folder.join(files).display().to_string()
    }

    /// One that is a part of the node.
    pub fn victim(&self) -> Victim {
        let victim = Victim::start();
        fs::write(self.cgroup.join("cgroup.procs"), victim.pid().to_string()).unwrap();
        victim
    }

    /// Has the victim make a call that many times.
    pub fn call(
        &self,
        victim: &mut Victim,
        times: u64,
        call: &str,
        file: &str,
    ) -> BTreeMap<i32, u64> {
        victim.call(times, call, &self.path(file))
    }

    /// Loses all that was not synced.
    pub fn lose_power(&self) -> Evidence {
        let loss = Fault::Disk(DiskFault::PowerLoss { volume: None, seed: 0 });
        self.agent.heal(self.agent.arm(node(), loss))
    }

    pub fn read(&self, file: &str) -> Vec<u8> {
        fs::read(self.path(file)).unwrap()
    }

    pub fn create(&self, file: &str) {
        fs::write(self.path(file), "").unwrap();
    }
}
