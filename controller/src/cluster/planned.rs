//! A checked cluster: its nodes, their roles, and what an operator can do to them.

use std::{collections::BTreeMap, net::IpAddr, path::PathBuf, time::Duration};

use anyhow::Result;
use landfall_protocol::{LabNetwork, LabNode, Refusal, Resource, VolumeSpec};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    actions::{Init, OperatorAction},
    backends::{Agents, Features, backend_for},
    host::Host,
    provisioned::Provisioned,
    roles::NodeRole,
    sites::Site,
};
use crate::base::{NodeId, text::list};

/// The default has no nodes, and is that of a command scenario.
#[derive(Clone, Default, PartialEq)]
pub struct Cluster {
    /// With the spares, which come last.
    pub nodes: Vec<NodeId>,
    /// Those that start only when an action adds them.
    pub spares: Vec<NodeId>,
    pub roles: Vec<NodeRole>,
    pub init: Option<Init>,
    pub actions: Vec<OperatorAction>,
    /// Who drivers and oracles' commands run as, if the plan says.
    pub user: Option<String>,
    /// Those of its back end.
    pub features: Features,
    /// One for each node, unless they are in a lab.
    pub sites: BTreeMap<NodeId, Site>,
    /// Why a scenario's own keys cannot apply to those.
    pub unmet_requirement: Option<String>,
    /// Before each key of one run, where the nodes hold other data too.
    pub key_prefix: String,
    pub ready_within: Duration,
    pub network: LabNetwork,
    /// Whether a run records what each node does.
    pub observe: bool,
    pub volume: Option<VolumeSpec>,
    /// Whether what the nodes wrote to set themselves up is synced before the workload.
    pub sync_setup: bool,
    /// Programs that the nodes' own go on to start.
    pub needs: Vec<String>,
    /// The plan's.
    pub folder: PathBuf,
    pub(super) ip: IpVersion,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum IpVersion {
    #[default]
    V4,
    V6,
}

impl Cluster {
    /// Gets a run its nodes. `limits` are the resources on which faults will set limits.
    pub fn provision(&self, limits: &[Resource], agents: &dyn Agents) -> Result<Provisioned> {
        backend_for(&Vec::from_iter(self.sites.values().cloned())).provision(self, limits, agents)
    }

    pub fn hosts(&self) -> Vec<(NodeId, Host)> {
        let host = |node| self.sites.get(node).map(|site| site.host.clone()).unwrap_or_default();
        self.nodes.iter().map(|node| (node.clone(), host(node))).collect()
    }

    /// Whether some node is on the controller's own host.
    pub fn is_partly_local(&self) -> bool {
        self.hosts().iter().any(|(_, host)| !host.is_remote())
    }

    /// Refuses a node that the cluster lacks. `others` are the words that would do in its place.
    pub fn check_node(
        &self,
        option: &'static str,
        node: &NodeId,
        others: &[&str],
    ) -> Result<(), Refusal> {
        let names = list(self.nodes.iter().map(|it| &**it).chain(others.iter().copied()));
        let cause = format!("there is no node {:?}", &**node);
        Refusal::unless(self.nodes.contains(node), option, cause, format!("use one of {names}"))
    }

    /// The same where a role would do too.
    pub fn check_node_or_role(
        &self,
        option: &'static str,
        word: &NodeId,
        others: &[&str],
    ) -> Result<(), Refusal> {
        if self.role(word).is_some() {
            return Ok(());
        }
        let roles =
            self.roles.iter().map(|role| role.name.as_str()).filter(|_| self.roles.len() > 1);
        self.check_node(option, word, &Vec::from_iter(roles.chain(others.iter().copied())))
    }

    pub fn role(&self, name: &str) -> Option<&NodeRole> {
        self.roles.iter().find(|role| role.name == name)
    }

    pub fn role_of(&self, node: &NodeId) -> &NodeRole {
        self.roles.iter().find(|role| role.nodes.contains(node)).expect("each node has a role")
    }

    /// Those that are started at first.
    pub fn first_members(&self) -> Vec<NodeId> {
        self.nodes.iter().filter(|node| !self.spares.contains(node)).cloned().collect()
    }

    /// Those of these nodes that clients talk to.
    pub fn serving(&self, nodes: &[NodeId]) -> Vec<NodeId> {
        nodes.iter().filter(|node| self.role_of(node).serves_clients).cloned().collect()
    }

    /// The address at which clients and peers reach a node, unless the host lacks its family.
    pub fn address(&self, node: &LabNode) -> Option<IpAddr> {
        let (v4, v6) = (node.ipv4.map(IpAddr::from), node.ipv6.map(IpAddr::from));
        match self.ip {
            IpVersion::V4 => {
                v4.or(v6.filter(|_| node.addresses.first().is_some_and(IpAddr::is_ipv6)))
            }
            IpVersion::V6 => v6,
        }
    }

    /// Each program that runs on the nodes' hosts, with its arguments and its place in the plan.
    pub fn commands(&self) -> Vec<(Vec<String>, String)> {
        let of_roles = self.roles.iter().flat_map(|role| {
            [(&role.start, "cluster.start".into()), (&role.setup, "cluster.setup".into())]
        });
        let of_init = self.init.iter().map(|init| (&init.run, "cluster.init".into()));
        let all = of_roles.chain(of_init).filter(|(words, _)| !words.is_empty());
        all.map(|(words, place)| (words.clone(), place)).collect()
    }

    /// A node's `PATH`, if the plan sets one.
    pub fn search_path(&self, node: &NodeId) -> Option<String> {
        self.role_of(node).environment.get("PATH").cloned()
    }
}
