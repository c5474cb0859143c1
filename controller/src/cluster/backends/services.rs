//! Units and containers that run already, which Landfall neither makes nor removes.

use anyhow::Result;
use landfall_protocol::{Adoption, Resource};

use super::{Agents, Backend, Features};
use crate::{
    base::NodeId,
    cluster::{planned::Cluster, provisioned::Provisioned, sites::Site},
};

pub struct Services;

impl Backend for Services {
    fn provides(&self, sites: &[Site]) -> bool {
        sites.iter().any(|site| site.service.is_some())
    }

    fn features(&self) -> Features {
        Features { starts_nodes: false, private_network: false, runs_side_by_side: false }
    }

    fn provision(
        &self,
        cluster: &Cluster,
        _: &[Resource],
        agents: &dyn Agents,
    ) -> Result<Provisioned> {
        let adoptions = cluster.sites.iter().filter_map(|(node, site)| {
            let Site { service, data, log, .. } = site.clone();
            Some(Adoption { node: node.to_string(), service: service?, data, log })
        });
        let mut adopted = agents.adopt(&Vec::from_iter(adoptions))?;
        adopted.sort_by_key(|one| NodeId::from(&one.node.name));
        let nodes = adopted.iter().map(|one| one.node.clone()).collect();
        Provisioned::on_hosts(cluster, nodes, adopted, agents)
    }
}
