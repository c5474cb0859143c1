//! A lab: nodes in network namespaces of their own, on this host.

use anyhow::{Context, Result};
use landfall_protocol::Resource;

use super::{Agents, Backend, Features};
use crate::cluster::{planned::Cluster, provisioned::Provisioned, sites::Site};

pub struct Lab;

impl Backend for Lab {
    fn provides(&self, sites: &[Site]) -> bool {
        sites.is_empty()
    }

    fn features(&self) -> Features {
        Features {
            starts_nodes: true,
            private_network: true,
            runs_side_by_side: true,
            has_pods: false,
        }
    }

    fn provision(
        &self,
        cluster: &Cluster,
        limits: &[Resource],
        agents: &dyn Agents,
    ) -> Result<Provisioned> {
        let lab = agents.create_labs(cluster.network, limits)?.pop().context("no lab was made")?;
        Ok(Provisioned {
            nodes: lab.nodes,
            client_netns: Some(lab.client_netns),
            client_addresses: lab.client_addresses,
            naming: cluster.network.into(),
            may_cross_a_nat: false,
            adopted: Vec::new(),
        })
    }
}
