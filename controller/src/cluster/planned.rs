//! A checked cluster: its nodes, and the placeholders in their command lines.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use landfall_protocol::{LabNetwork, LabNode, Refusal, Resource, VolumeSpec};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    backends::{Agents, Features, backend_for},
    host::Host,
    provisioned::Provisioned,
    sites::Site,
};
use crate::{
    base::{
        NodeId,
        text::{joined, list},
    },
    syntax::template::{self, check_placeholders},
};

const PLACEHOLDERS: [&str; 7] = ["name", "index", "ip", "host", "data", "folder", "prefix"];

/// The default has no nodes, and is that of a command scenario.
#[derive(Clone, Default, PartialEq)]
pub struct Cluster {
    pub nodes: Vec<NodeId>,
    /// Those of its back end.
    pub features: Features,
    /// One for each node, unless they are in a lab.
    pub sites: BTreeMap<NodeId, Site>,
    /// Why a scenario's own keys cannot apply to those.
    pub unmet_requirement: Option<String>,
    /// Before each key of one run, where the nodes hold other data too.
    pub key_prefix: String,
    /// Empty if the nodes run already.
    pub program: String,
    pub ready_within: Duration,
    pub network: LabNetwork,
    /// Whether a run records what each node does.
    pub observe: bool,
    pub volume: Option<VolumeSpec>,
    /// Whether what the nodes wrote to set themselves up is synced before the workload.
    pub sync_setup: bool,
    /// Programs that `program` goes on to start.
    pub needs: Vec<String>,
    /// The plan's.
    pub folder: PathBuf,
    pub(super) arguments: Vec<String>,
    pub(super) environment: BTreeMap<String, String>,
    pub(super) peer: String,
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

    /// Fills in the placeholders for one node. Unknown ones were refused when the plan was read.
    pub fn fill(&self, template: &str, nodes: &[LabNode], node: &NodeId) -> String {
        self.fill_for_checker(template, nodes, node, Path::new(""))
    }

    /// Fills in `{history}` too.
    pub fn fill_for_checker(
        &self,
        template: &str,
        nodes: &[LabNode],
        id: &NodeId,
        history: &Path,
    ) -> String {
        let value = |word: &str| {
            let (node, number) = nodes.iter().zip(1..).find(|(node, _)| *id == *node.name)?;
            Some(match (word, self.address(node)?) {
                ("name", _) => node.name.clone(),
                ("index", _) => u32::to_string(&number),
                ("host", IpAddr::V6(address)) => format!("[{address}]"),
                ("ip" | "host", address) => address.to_string(),
                ("data", _) => node.data.display().to_string(),
                ("history", _) => history.display().to_string(),
                ("folder", _) => self.folder.display().to_string(),
                ("prefix", _) => self.key_prefix.clone(),
                ("peers", _) => {
                    joined(self.nodes.iter().map(|peer| self.fill(&self.peer, nodes, peer)), ",")
                }
                _ => return None,
            })
        };
        template::fill(template, value).unwrap_or_else(|_| template.into())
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

    /// The program and its arguments, with their placeholders.
    pub fn words(&self) -> Vec<String> {
        let words = [&self.program].into_iter().chain(&self.arguments);
        words.filter(|_| self.features.starts_nodes).cloned().collect()
    }

    /// The nodes' `PATH`, if the plan sets one.
    pub fn search_path(&self) -> Option<String> {
        self.environment.get("PATH").cloned()
    }

    pub fn arguments(&self, nodes: &[LabNode], node: &NodeId) -> Vec<String> {
        self.arguments.iter().map(|argument| self.fill(argument, nodes, node)).collect()
    }

    pub fn environment(&self, nodes: &[LabNode], node: &NodeId) -> BTreeMap<String, String> {
        let variables = self.environment.iter();
        variables.map(|(name, value)| (name.clone(), self.fill(value, nodes, node))).collect()
    }
}

/// Refuses an unknown placeholder. `also` are those that only this option has.
pub fn check_template(option: &'static str, template: &str, also: &[&str]) -> Result<(), Refusal> {
    check_placeholders(template, &[&PLACEHOLDERS, also].concat()).map_err(|no| no.about(option))
}

/// The same for a program and its arguments, which also have `{peers}`.
pub fn check_command(option: &'static str, words: &[String], also: &[&str]) -> Result<(), Refusal> {
    let is_named = words.first().is_some_and(|program| !program.is_empty());
    let help = "list the program and then its arguments";
    Refusal::unless(is_named, option, format!("`{option}` names no program"), help)?;
    let also = [&["peers"], also].concat();
    words[1..].iter().try_for_each(|word| check_template(option, word, &also))
}
