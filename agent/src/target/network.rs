//! The guard that keeps a network fault from cutting off the host.

use anyhow::{Result, bail};
use landfall_protocol::{PacketSelection, Refusal};

use crate::sys::Netns;

/// The widest private networks, 10.0.0.0/8 and fc00::/7, still count as a choice of peers.
const WIDEST_CHOICE: u8 = 7;
/// A wider choice of ports would take in the ephemeral ones of other programs.
const MAX_CHOSEN_PORTS: u64 = 1_024;

/// Hitting everything where the agent, its controller or init lives would cut off the host.
pub fn guard_host_network(netns: &Netns, packets: &PacketSelection, peer: u32) -> Result<()> {
    let PacketSelection { peers, peer_targets, ports, allow_host_network, .. } = packets;
    let port_count: u64 = ports.iter().map(|range| u64::from(range.last - range.first) + 1).sum();
    let is_narrow = (!peers.is_empty()
        && peers.iter().all(|it| it.prefix_length() >= WIDEST_CHOICE))
        || !peer_targets.is_empty()
        || (1..=MAX_CHOSEN_PORTS).contains(&port_count);
    let is_host = || [1, std::process::id(), peer].into_iter().any(|pid| netns.holds(pid));
    if !is_narrow && !allow_host_network && is_host() {
        bail!(Refusal::bad_request(
            "this is the host's own network namespace, and the fault would hit most of its traffic",
            "name the peers or ports, or pass --allow-host-network if you mean it"
        ));
    }
    Ok(())
}
