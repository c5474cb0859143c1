//! Kubernetes pods. Peers know each by its own addresses, and clients by one of this host's.

use anyhow::Result;
use landfall_protocol::{LabNode, Resource};

use super::{Agents, Backend, Features, adopt};
use crate::cluster::{
    planned::Cluster,
    provisioned::{Naming, Provisioned},
    sites::Site,
};

pub struct Pods;

impl Backend for Pods {
    fn provides(&self, sites: &[Site]) -> bool {
        sites.iter().any(|site| site.pods.is_some())
    }

    fn features(&self) -> Features {
        Features { has_pods: true, ..Features::default() }
    }

    fn provision(
        &self,
        cluster: &Cluster,
        _: &[Resource],
        agents: &dyn Agents,
    ) -> Result<Provisioned> {
        let (adopted, mut nodes) = (adopt(cluster, agents)?, Vec::new());
        for (one, (id, site)) in adopted.iter().zip(&cluster.sites) {
            let ports = site.pods.as_ref().map_or(&[][..], |pods| &pods.ports);
            let ipv4 = Some(agents.tunnel(id, ports)?);
            nodes.push(LabNode { ipv4, ipv6: None, ..one.node.clone() });
        }
        Ok(Provisioned {
            nodes,
            client_netns: None,
            client_addresses: Vec::new(),
            naming: Naming::Address,
            may_cross_a_nat: true,
            adopted,
        })
    }
}
