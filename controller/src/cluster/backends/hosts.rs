//! Nodes that Landfall starts on hosts, in each host's own network.

use anyhow::Result;
use landfall_protocol::{LabNetwork, Resource};

use super::{Agents, Backend, Features};
use crate::cluster::{planned::Cluster, provisioned::Provisioned, sites::Site};

pub struct Hosts;

impl Backend for Hosts {
    fn provides(&self, sites: &[Site]) -> bool {
        !sites.is_empty() && sites.iter().all(|site| site.service.is_none())
    }

    fn features(&self) -> Features {
        Features { starts_nodes: true, ..Features::default() }
    }

    fn provision(
        &self,
        cluster: &Cluster,
        limits: &[Resource],
        agents: &dyn Agents,
    ) -> Result<Provisioned> {
        let nodes =
            agents.create_labs(LabNetwork::Host, limits)?.into_iter().flat_map(|lab| lab.nodes);
        Provisioned::on_hosts(cluster, nodes.collect(), Vec::new(), agents)
    }
}
