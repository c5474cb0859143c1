//! The ways to get a run its nodes. Other folders ask for a back end's features, never its name.

mod hosts;
mod lab;
mod pods;
mod services;

use std::net::{IpAddr, Ipv4Addr};

use anyhow::Result;
use landfall_protocol::{Adopted, Adoption, Lab, LabNetwork, Resource};

use super::{planned::Cluster, provisioned::Provisioned, sites::Site};
use crate::base::NodeId;

const BACKENDS: &[&dyn Backend] = &[&lab::Lab, &pods::Pods, &hosts::Hosts, &services::Services];

pub trait Backend: Sync {
    /// Whether it is the back end for a plan that lists these sites.
    fn provides(&self, sites: &[Site]) -> bool;

    fn features(&self) -> Features;

    /// `limits` are the resources on which faults will set limits.
    fn provision(
        &self,
        cluster: &Cluster,
        limits: &[Resource],
        agents: &dyn Agents,
    ) -> Result<Provisioned>;
}

/// A command scenario has none of them.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Features {
    /// Landfall starts the nodes from the plan's `start`, with fresh data and volumes. Otherwise
    /// they run already, and keep their data from run to run.
    pub starts_nodes: bool,
    /// Nodes and clients are in a network of their own on this host, which takes root to enter.
    pub private_network: bool,
    /// Several runs can have such a cluster at once.
    pub runs_side_by_side: bool,
    /// The nodes are pods: they can be deleted, Kubernetes starts them in its own time, its services
    /// may lie between them, and clients reach them through their agents.
    pub has_pods: bool,
}

/// What a back end can ask of the agents on its nodes' hosts.
pub trait Agents {
    /// One lab on each host, for the nodes that are there.
    fn create_labs(&self, network: LabNetwork, limits: &[Resource]) -> Result<Vec<Lab>>;

    fn adopt(&self, adoptions: &[Adoption]) -> Result<Vec<Adopted>>;

    /// An address of this host, whose `ports` lead to those of an adopted pod.
    fn tunnel(&self, node: &NodeId, ports: &[u16]) -> Result<Ipv4Addr>;

    /// The address at which ssh reached a node's host.
    fn ssh_address(&self, node: &NodeId) -> Option<IpAddr>;

    /// The address from which the controller's host would send to this one.
    fn source_towards(&self, address: IpAddr) -> Option<IpAddr>;
}

/// Has the agents follow each site's service, and returns them in the plan's order.
fn adopt(cluster: &Cluster, agents: &dyn Agents) -> Result<Vec<Adopted>> {
    let adoptions = cluster.sites.iter().filter_map(|(node, site)| {
        let Site { service, data, log, .. } = site.clone();
        Some(Adoption { node: node.to_string(), service: service?, data, log })
    });
    let mut adopted = agents.adopt(&Vec::from_iter(adoptions))?;
    adopted.sort_by_key(|one| NodeId::from(&one.node.name));
    Ok(adopted)
}

/// The first that provides them.
pub fn backend_for(sites: &[Site]) -> &'static dyn Backend {
    *BACKENDS.iter().find(|backend| backend.provides(sites)).expect("each list of sites has one")
}
