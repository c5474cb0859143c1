//! Turns a network fault into what the kernel programs match by.

use std::net::IpAddr;

use aya::maps::lpm_trie::Key;
use landfall_agent_common::{
    chance,
    packet::{Address, Headers, NetworkKey, Rule},
};
use landfall_protocol::{
    Direction, Flap, PacketEffect, PacketFault, PacketSelection, Peer, Protocol,
};

/// `by_owner`: the target is some of the namespace's sockets.
pub fn build(PacketFault { effect, packets }: &PacketFault, by_owner: bool) -> Rule {
    let options = [
        (Rule::OUTBOUND, packets.direction != Direction::In),
        (Rule::INBOUND, packets.direction != Direction::Out),
        (Rule::LOOPBACK, includes_loopback(packets, by_owner)),
        (Rule::TARGET_BY_OWNER, by_owner),
        (Rule::PEERS_BY_OWNER, !packets.peer_targets.is_empty()),
        (Rule::TRACES, packets.trace.is_some()),
    ];
    let options = options.iter().filter(|(_, applies)| *applies).map(|(option, _)| option).sum();
    let mut rule = Rule::new(Rule::DETOUR, options);
    match *effect {
        PacketEffect::Watch { settle } => (rule.action, rule.acts_from) = (Rule::WATCH, settle),
        PacketEffect::Observe => rule.action = Rule::OBSERVE,
        PacketEffect::Drop => {
            (rule.action, rule.seed, rule.burst) = (Rule::DROP, packets.seed, packets.burst);
            rule.threshold = chance::threshold(packets.probability);
        }
        PacketEffect::Corrupt { delivered: true } => rule.needs = Headers::PAYLOAD,
        PacketEffect::Corrupt { delivered: false } => rule.needs = Headers::CHECKSUM,
        PacketEffect::Reset | PacketEffect::ResetIdle => rule.needs = Headers::RESETTABLE,
        // On a detour the agent makes the random choice, so that spared packets keep their order.
        _ => {}
    }
    if let Some(Flap { on, off }) = packets.flap {
        (rule.acts_until, rule.period) = (on, on.saturating_add(off));
    }
    let protocols =
        if packets.protocols.is_empty() { &[Protocol::Ip] } else { &*packets.protocols };
    protocols.iter().flat_map(|one| numbers(*one)).for_each(|number| rule.add_protocol(number));
    let ports = packets.ports.iter().flat_map(|range| range.first..=range.last);
    ports.for_each(|port| rule.add_port(port));
    packets
        .except_ports
        .iter()
        .flat_map(|range| range.first..=range.last)
        .for_each(|port| rule.except_port(port));
    rule.set_peers(&Vec::from_iter(packets.peers.iter().map(network)));
    rule
}

/// What the trie has to hold for the rule.
pub fn trie_keys(packets: &PacketSelection, slot: u32) -> impl Iterator<Item = Key<NetworkKey>> {
    packets.peers.iter().map(network).map(move |(ipv6, address, bits)| {
        Key::new(NetworkKey::HEAD_BITS + bits, NetworkKey::new(slot, ipv6, address))
    })
}

/// Whether an address is one of the peers', as the trie would say.
pub fn holds(peers: &[Peer], ipv6: bool, address: Address) -> bool {
    peers.iter().map(network).any(|(is_ipv6, start, bits)| {
        is_ipv6 == ipv6 && start.masked(Address::mask(bits)) == address.masked(Address::mask(bits))
    })
}

/// A fault on a namespace leaves loopback alone, unless it names a loopback peer or port. A fault
/// on a process includes loopback, which leads to its neighbours.
fn includes_loopback(packets: &PacketSelection, by_owner: bool) -> bool {
    let PacketSelection { peers, peer_targets, ports, .. } = packets;
    let is_narrow = !peer_targets.is_empty() || !ports.is_empty();
    by_owner
        || peers.iter().any(|peer| peer.address().is_loopback())
        || (peers.is_empty() && is_narrow)
}

fn numbers(protocol: Protocol) -> Vec<u32> {
    match protocol {
        Protocol::Ip => (0..=u8::MAX.into()).collect(),
        Protocol::Icmp => vec![Headers::ICMP, Headers::ICMPV6],
        Protocol::Arp => vec![Headers::RESOLUTION],
        Protocol::Number(number) => vec![number.into()],
    }
}

fn network(peer: &Peer) -> (bool, Address, u32) {
    let ipv6 = matches!(peer.address(), IpAddr::V6(_));
    (ipv6, peer.address().into(), u32::from(peer.prefix_length()) + if ipv6 { 0 } else { 96 })
}
