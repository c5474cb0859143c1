//! The faults that the network benchmark asks of the agent.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use landfall_protocol::{Fault, FaultId, PacketEffect, PacketSelection};

use super::link::Link;
use crate::agent::Agent;

impl Agent {
    /// Arms a fault on the near end of the link.
    pub fn arm(&self, link: &Link, fault: Fault) -> Result<FaultId> {
        self.arm_on(link.near.target(), fault)
    }

    pub fn arm_drop(&self, link: &Link, peers: &[IpAddr]) -> Result<FaultId> {
        let peers = peers.iter().map(|address| (*address).into()).collect();
        self.arm(link, PacketEffect::Drop.on(PacketSelection { peers, ..Default::default() }))
    }

    /// Heals a drop that must have matched nothing, after showing that it is still in force.
    pub fn heal_idle_drop(&self, link: &Link, fault: FaultId) -> Result<()> {
        link.ensure_dropping()?;
        let matched = self.heal(fault)?.matched;
        ensure!(matched == 1, "the drop matched {matched} packets, rather than the last alone");
        Ok(())
    }
}
