//! Tries the lab's network, and faults on it, with a few packets.

use std::{net::UdpSocket, time::Duration};

use anyhow::{Result, ensure};
use landfall_protocol::{Capability, Evidence, PacketEffect, PacketFault, PacketSelection};

use crate::faults::{CapabilityProbe, ProbeLab};

const PACKETS: u64 = 10;
const DROP_HELP: &str = "use Linux 6.6 or later, or 6.1 with the sch_ingress and cls_bpf modules, \
    where root may load eBPF programs";
const DETOUR_HELP: &str =
    "use a kernel that can drop packets and has the tun module, with /dev/net/tun present";

pub const PROBES: &[CapabilityProbe] = &[
    (Capability::Lab, reach_node, ProbeLab::HELP),
    (Capability::Drop, |lab| try_effect(lab, PacketEffect::Drop, "dropped", 0), DROP_HELP),
    (Capability::Detour, duplicate, DETOUR_HELP),
];

fn reach_node(lab: &mut ProbeLab) -> Result<String> {
    Sockets::connect(lab).map(|_| "a node in its own namespace and cgroup is reachable".into())
}

fn duplicate(lab: &mut ProbeLab) -> Result<String> {
    try_effect(lab, PacketEffect::Duplicate, "duplicated", 2 * PACKETS)
}

/// Under `effect`, `expected` packets have to arrive.
fn try_effect(
    lab: &mut ProbeLab,
    effect: PacketEffect,
    verb: &str,
    expected: u64,
) -> Result<String> {
    let sockets = Sockets::connect(lab)?;
    let peers = vec![sockets.sender.local_addr()?.ip().into()];
    let fault =
        PacketFault { effect, packets: PacketSelection { peers, ..PacketSelection::default() } };
    let (arrived, Evidence { mechanism, landed, .. }) =
        lab.during(fault, |_| sockets.exchange(expected))?;
    let seen = format!("{mechanism}: {landed} of {PACKETS} {verb}, {arrived} arrived");
    ensure!(landed == PACKETS && arrived == expected, seen);
    Ok(seen)
}

/// From the clients' namespace to the node.
struct Sockets {
    sender: UdpSocket,
    receiver: UdpSocket,
}

impl Sockets {
    /// Fails unless packets get through.
    fn connect(lab: &ProbeLab) -> Result<Self> {
        let node = lab.node()?;
        let receiver =
            node.netns.enter(|| Ok(UdpSocket::bind((node.description.addresses[0], 0))?))?;
        let sender = lab.clients()?.enter(|| Ok(UdpSocket::bind("0.0.0.0:0")?))?;
        sender.connect(receiver.local_addr()?)?;
        let sockets = Self { sender, receiver };
        ensure!(sockets.exchange(PACKETS)? == PACKETS, "packets do not cross the lab's bridge");
        Ok(sockets)
    }

    /// Sends the packets, and counts those that arrive.
    fn exchange(&self, expected: u64) -> Result<u64> {
        (0..PACKETS).try_for_each(|_| self.sender.send(b"probe").map(drop))?;
        let timeout = if expected == 0 { Duration::from_millis(50) } else { ProbeLab::TIMEOUT };
        self.receiver.set_read_timeout(Some(timeout))?;
        let arrives = |_: &u64| self.receiver.recv(&mut [0; 8]).is_ok();
        Ok((0..expected.max(PACKETS)).take_while(arrives).count() as u64)
    }
}
