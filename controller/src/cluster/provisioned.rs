//! The nodes that a back end has provided for one run.

use std::{collections::BTreeSet, net::IpAddr, path::PathBuf};

use anyhow::{Result, bail};
use landfall_protocol::{Adopted, LabNetwork, LabNode, Target};

use super::{backends::Agents, planned::Cluster};
use crate::base::{NodeId, UserError, text::list};

pub struct Provisioned {
    /// In the plan's order.
    pub nodes: Vec<LabNode>,
    /// Where the clients have to be, if not where the controller is.
    pub client_netns: Option<PathBuf>,
    pub client_addresses: Vec<IpAddr>,
    pub naming: Naming,
    /// Something between the nodes could disguise their addresses.
    pub may_cross_a_nat: bool,
    /// One for each node, if they ran already.
    pub adopted: Vec<Adopted>,
}

/// How a packet's other end is recognised.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    /// Each member has a namespace, and addresses, of its own.
    Address,
    /// They share a namespace, in which any of them can send from any address.
    Socket,
}

impl From<LabNetwork> for Naming {
    fn from(network: LabNetwork) -> Self {
        if network == LabNetwork::Bridge { Self::Address } else { Self::Socket }
    }
}

impl Provisioned {
    pub fn node(&self, id: &NodeId) -> &LabNode {
        let node = self.nodes.iter().find(|node| *id == *node.name);
        node.expect("each of the plan's nodes is provided")
    }

    /// Nodes on hosts' own networks, each given the address at which it is to be reached.
    pub fn on_hosts(
        cluster: &Cluster,
        mut nodes: Vec<LabNode>,
        adopted: Vec<Adopted>,
        agents: &dyn Agents,
    ) -> Result<Self> {
        nodes.sort_by_key(|node| NodeId::from(&node.name));
        let primaries = nodes.iter().map(|node| address(cluster, node, agents));
        let primaries: Vec<_> = primaries.collect::<Result<_>>()?;
        settle_addresses(&mut nodes, &primaries)?;
        let sources =
            BTreeSet::from_iter(primaries.into_iter().filter_map(|it| agents.source_towards(it)));
        let sites = Vec::from_iter(cluster.sites.values());
        let shares_network = nodes.len() > 1
            && sites.iter().all(|site| site.host == sites[0].host)
            && adopted.iter().all(|one| one.netns == adopted[0].netns);
        let naming = if shares_network { Naming::Socket } else { Naming::Address };
        let (client_addresses, may_cross_a_nat) = (sources.into_iter().collect(), !shares_network);
        Ok(Self { nodes, client_netns: None, client_addresses, naming, may_cross_a_nat, adopted })
    }
}

/// The plan's, or the only one, or the one that ssh went to.
fn address(plan: &Cluster, node: &LabNode, agents: &dyn Agents) -> Result<IpAddr> {
    let id = NodeId::from(&node.name);
    let site = &plan.sites[&id];
    if node.addresses.is_empty() && site.address.is_none() {
        let cause = format!("{} has no network but loopback", node.name);
        bail!(UserError::new(cause, "put it on one that this host can reach"));
    }
    let of_ssh = agents.ssh_address(&id).filter(|address| node.addresses.contains(address));
    Ok(site.address.or(plan.address(node)).or(of_ssh).ok_or_else(|| {
        let cause =
            format!("which address of {} is meant? It has: {}", node.name, list(&node.addresses));
        UserError::new(cause, "give the node an `address`")
    })?)
}

/// Puts each node's own address first, and drops those that several have, as Docker's bridges do.
fn settle_addresses(nodes: &mut [LabNode], primaries: &[IpAddr]) -> Result<()> {
    let all = Vec::from_iter(nodes.iter().flat_map(|node| node.addresses.clone()));
    for (position, primary) in primaries.iter().enumerate() {
        if let Some(duplicate) = primaries[..position].iter().position(|other| other == primary) {
            let [first, second] = [duplicate, position].map(|node| &nodes[node].name);
            let cause = format!("{first} and {second} are both at {primary}");
            bail!(UserError::new(cause, "give each an `address` of its own, on which it listens"));
        }
        let node = &mut nodes[position];
        let is_only_its = |one: &IpAddr| all.iter().filter(|other| *other == one).count() == 1;
        node.addresses.retain(|one| is_only_its(one) && !primaries.contains(one));
        node.addresses.insert(0, *primary);
        (node.ipv4, node.ipv6) = match *primary {
            IpAddr::V4(address) => (Some(address), None),
            IpAddr::V6(address) => (None, Some(address)),
        };
    }
    Ok(())
}

/// One end of a network fault.
pub struct Member {
    pub id: NodeId,
    pub target: Target,
    pub addresses: Vec<IpAddr>,
}

impl Member {
    /// Evidence names a peer by an address, or on loopback by its name.
    pub fn is_called(&self, peer: &str) -> bool {
        self.id == *peer || self.addresses.iter().any(|address| address.to_string() == peer)
    }
}

impl From<&LabNode> for Member {
    fn from(LabNode { name, addresses, .. }: &LabNode) -> Self {
        Self { id: name.into(), target: Target::Node(name.clone()), addresses: addresses.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ips(text: &str) -> Vec<IpAddr> {
        text.split(' ').map(|word| word.parse().unwrap()).collect()
    }

    #[test]
    fn an_address_that_two_hosts_have_belongs_to_neither() {
        let mut nodes = ["172.17.0.1 10.1.0.1 10.0.0.1", "10.0.0.2 172.17.0.1"]
            .map(|all| LabNode::reached_at("n", ips(all), "/".into()));
        settle_addresses(&mut nodes, &ips("10.0.0.1 192.0.2.2")).unwrap();
        assert_eq!(nodes[0].addresses, ips("10.0.0.1 10.1.0.1"));
        assert_eq!(nodes[1].addresses, ips("192.0.2.2 10.0.0.2"));
        assert!(settle_addresses(&mut nodes, &ips("10.0.0.1 10.0.0.1")).is_err());
    }
}
