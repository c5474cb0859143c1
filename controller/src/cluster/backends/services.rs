//! Units and containers that run already, which Landfall neither makes nor removes.

use anyhow::Result;
use landfall_protocol::Resource;

use super::{Agents, Backend, Features, adopt};
use crate::cluster::{planned::Cluster, provisioned::Provisioned, sites::Site};

pub struct Services;

impl Backend for Services {
    fn provides(&self, sites: &[Site]) -> bool {
        sites.iter().any(|site| site.service.is_some())
    }

    fn features(&self) -> Features {
        Features::default()
    }

    fn provision(
        &self,
        cluster: &Cluster,
        _: &[Resource],
        agents: &dyn Agents,
    ) -> Result<Provisioned> {
        let adopted = adopt(cluster, agents)?;
        let nodes = adopted.iter().map(|one| one.node.clone()).collect();
        Provisioned::on_hosts(cluster, nodes, adopted, agents)
    }
}
