//! Which packets a fault picks.

use std::net::{Ipv6Addr, UdpSocket};

use etherparse::PacketBuilder;
use landfall_protocol::{Direction, PacketEffect, PacketSelection, Peer, Protocol};
use landfall_testkit::{eventually, network::Namespace};

use crate::support::{
    Agent, assert_proven,
    network::{Flow, Pair, packets},
};

#[test]
#[ignore = "needs root"]
fn a_direction_leaves_the_other_one_alone() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let (outbound, inbound) =
        (pair.flow_to("10.1.0.2"), Flow::new(&pair.far, &pair.near, "10.1.0.1"));
    for (direction, arrive) in
        [(Direction::Out, (0, 20)), (Direction::In, (10, 0)), (Direction::Both, (0, 0))]
    {
        let selection = PacketSelection { direction, ..packets(&["10.1.0.2"]) };
        let fault = agent.arm(pair.near.target(), PacketEffect::Drop.on(selection));
        assert_eq!((outbound.exchange(10), inbound.exchange(20)), arrive);
        assert_eq!(agent.heal(fault).landed, 30 - arrive.0 - arrive.1);
    }
}

#[test]
#[ignore = "needs root"]
fn address_resolution_and_loopback_survive_a_total_drop_and_never_count() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let fault = agent.arm(pair.near.target(), PacketEffect::Drop.on(packets(&[])));
    for peer in ["10.1.0.2", "fd01::2"] {
        let flow = Flow::new(&pair.near, &pair.far, peer);
        flow.send(5);
        let neighbour = format!("ip neighbour show {peer}");
        eventually("resolution", || pair.near.run(&neighbour).contains("lladdr"));
        assert_eq!(flow.receive(), [0; 0]);
    }
    assert_eq!(Flow::new(&pair.near, &pair.near, "127.0.0.1").exchange(5), 5);
    assert_eq!(agent.heal(fault).landed, 10);
}

#[test]
#[ignore = "needs root"]
fn on_loopback_each_packet_to_or_from_the_peer_matches_once() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let bind = |address| pair.near.enter(|| UdpSocket::bind((address, 0)).unwrap());
    let (peer, other) = (bind("127.0.0.2"), bind("127.0.0.1"));
    let spare_all = PacketSelection { probability: 0.0, ..packets(&["127.0.0.2"]) };
    let fault = agent.arm(pair.near.target(), PacketEffect::Drop.on(spare_all));
    for (from, to) in [(&peer, &other), (&other, &peer), (&peer, &peer), (&other, &other)] {
        from.send_to(b"x", to.local_addr().unwrap()).unwrap();
        to.recv(&mut [0]).unwrap();
    }
    assert_eq!(agent.heal(fault).matched, 3);
}

#[test]
#[ignore = "needs root"]
fn the_agents_own_namespace_takes_only_a_filtered_or_permitted_fault() {
    // `near` stands in for the host.
    let pair = Pair::new();
    let agent = pair.near.enter(Agent::start);
    let tcp = PacketSelection { protocols: vec![Protocol::TCP], ..packets(&[]) };
    let most_ports = PacketSelection { ports: vec!["2-65535".parse().unwrap()], ..packets(&[]) };
    for wide in
        [packets(&[]), packets(&["0.0.0.0/0"]), packets(&["10.1.0.2", "::/1"]), tcp, most_ports]
    {
        let refusal = agent.refusal(pair.near.target(), PacketEffect::Drop.on(wide));
        assert!(refusal.contains("host's own network namespace"), "{refusal}");
    }

    let flow = pair.flow_to("10.1.0.2");
    let permitted = PacketSelection { allow_host_network: true, ..packets(&[]) };
    for selection in [packets(&["10.1.0.2"]), permitted] {
        let fault = agent.arm(pair.near.target(), PacketEffect::Drop.on(selection));
        assert_eq!((flow.exchange(3), agent.heal(fault).landed), (0, 3));
    }
}

#[test]
#[ignore = "needs root"]
fn a_rule_that_matches_nothing_lists_the_peers_and_ports_seen_instead() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let (flow, other) = (pair.flow_to("10.1.0.2"), pair.flow_to("fd01::3"));
    let fault = agent.arm(pair.near.target(), PacketEffect::Drop.on(packets(&["10.1.0.9"])));
    assert_eq!((flow.exchange(7), other.exchange(1)), (7, 1));
    let ports = |flow: &Flow| {
        let [a, b] = [&flow.sender, &flow.receiver].map(|end| end.local_addr().unwrap().port());
        format!("(udp ports {} and {})", a.min(b), a.max(b))
    };
    let evidence = agent.heal(fault);
    let first = format!("7 packets with 10.1.0.2 {}", ports(&flow));
    assert_eq!(evidence.seen_instead, [first, format!("1 packet with fd01::3 {}", ports(&other))]);
    assert!(evidence.doubts()[0].starts_with("nothing matched; seen instead: 7 packets"));
}

#[test]
#[ignore = "needs root"]
fn networks_ports_and_protocols_each_narrow_a_fault() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let flows = ["10.1.0.2", "10.1.0.3", "fd01::2", "fd01::3"].map(|peer| pair.flow_to(peer));
    let port = |end: &UdpSocket| end.local_addr().unwrap().port().to_string().parse().unwrap();
    let ports = vec![port(&flows[1].receiver), port(&flows[2].sender)];
    let of = |protocol| PacketSelection { protocols: vec![protocol], ..packets(&["10.1.0.2"]) };
    let mut crowd = packets(&["10.1.0.3", "10.128.0.0/9", "fd02::/16"]);
    crowd.peers.extend(
        (0..5_000).map(|n| format!("10.2.{}.{}", n / 250, n % 250).parse::<Peer>().unwrap()),
    );
    for (selection, hit) in [
        (packets(&["10.1.0.0/30"]), [true, true, false, false]),
        (packets(&["10.1.0.0/31", "fd01::2/127"]), [false, false, true, true]),
        (packets(&["::/0"]), [false, false, true, true]),
        (packets(&["0.0.0.0/0", "fd01::3"]), [true, true, false, true]),
        (crowd, [false, true, false, false]),
        (PacketSelection { ports, ..packets(&[]) }, [false, true, true, false]),
        (of(Protocol::UDP), [true, false, false, false]),
        (of(Protocol::TCP), [false; 4]),
    ] {
        let fault = agent.arm(pair.near.target(), PacketEffect::Drop.on(selection));
        flows.iter().for_each(|flow| flow.send(1));
        assert_eq!(agent.heal(fault).landed, hit.map(u64::from).iter().sum::<u64>());
        assert_eq!(flows.each_ref().map(|flow| flow.receive().is_empty()), hit);
    }
}

#[test]
#[ignore = "needs root"]
fn address_resolution_is_cut_when_it_is_named() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let arp =
        PacketSelection { protocols: vec![Protocol::Arp], ..packets(&["10.1.0.2", "fd01::2"]) };
    let fault = agent.arm(pair.near.target(), PacketEffect::Drop.on(arp));
    for (cut, other) in [("10.1.0.2", "10.1.0.3"), ("fd01::2", "fd01::3")] {
        pair.flow_to(other);
        assert_eq!(Flow::new(&pair.near, &pair.far, cut).exchange(1), 0);
        assert!(!pair.near.run(&format!("ip neighbour show {cut}")).contains("lladdr"));
    }
    assert_eq!(Vec::from_iter(agent.heal(fault).by_peer.into_keys()), ["10.1.0.2", "fd01::2"]);
}

fn on_port_of(flow: &Flow, direction: Direction) -> PacketSelection {
    let ports = vec![flow.receiver.local_addr().unwrap().port().to_string().parse().unwrap()];
    PacketSelection { ports, direction, protocols: vec![Protocol::UDP], ..packets(&[]) }
}

#[test]
#[ignore = "needs root"]
fn every_fragment_of_a_datagram_matches_by_its_port() {
    let (agent, pair) = (Agent::start(), Pair::new());
    for peer in ["10.1.0.2", "fd01::2"] {
        let (flow, other) = (pair.flow_to(peer), pair.flow_to(peer));
        for (side, direction) in [(&pair.near, Direction::Out), (&pair.far, Direction::In)] {
            let fault =
                agent.arm(side.target(), PacketEffect::Drop.on(on_port_of(&flow, direction)));
            for flow in [&flow, &other] {
                flow.sender.send(&[0; 4_000]).unwrap();
            }
            assert_eq!((flow.receive().len(), other.receive().len()), (0, 1));
            assert_eq!(agent.heal(fault).landed, 3);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn ports_match_behind_extension_headers_and_vlan_tags() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let flow = pair.flow_to("fd01::2");
    let port = flow.receiver.local_addr().unwrap().port();
    let [from, to] = ["fd01::1", "fd01::2"].map(|it| it.parse::<Ipv6Addr>().unwrap().octets());
    let frame = |extension: &[u8], tags: usize| {
        let mut packet = Vec::new();
        PacketBuilder::ipv6(from, to, 64).udp(9, port).write(&mut packet, &[0; 4]).unwrap();
        if !extension.is_empty() {
            (packet[5], packet[6]) = (packet[5] + extension.len() as u8, 0);
            packet.splice(40..40, extension.iter().copied());
        }
        // A receiver takes tags of VLAN 0 without having a device for them.
        let tags = [0x81, 0, 0, 0].repeat(tags);
        [&Pair::FAR_MAC[..], &[2, 0, 0, 0, 0, 1], &tags, &[0x86, 0xdd], &packet].concat()
    };
    let hop_and_options = [60, 0, 1, 4, 0, 0, 0, 0, 17, 0, 1, 4, 0, 0, 0, 0];
    let frames = [frame(&hop_and_options, 0), frame(&[], 1), frame(&hop_and_options, 2)];
    for (side, direction) in [(&pair.near, Direction::Out), (&pair.far, Direction::In)] {
        for (effect, arrive) in [(PacketEffect::Drop, 0), (PacketEffect::Duplicate, 6)] {
            let fault = agent.arm(side.target(), effect.on(on_port_of(&flow, direction)));
            frames.iter().for_each(|frame| pair.near.send_frame("wire", frame));
            let evidence = agent.heal(fault);
            assert_proven(&evidence);
            assert_eq!((evidence.landed, flow.receive().len()), (3, arrive), "{direction:?}");
        }
    }
}

#[test]
#[ignore = "needs root"]
fn packets_between_sibling_macvlans_are_hit_although_they_bypass_their_interface() {
    let (agent, pair, sibling) = (Agent::start(), Pair::new(), Namespace::new());
    for (side, name, host) in [(&pair.near, "own", 1), (&sibling, "other", 2)] {
        let place = side.path().display().to_string();
        pair.near
            .run(&format!("ip link add {name} link wire netns {place} type macvlan mode bridge"));
        side.run(&format!("ip address add 10.2.0.{host}/24 dev {name}"));
        side.run(&format!("ip link set {name} up"));
    }
    let there = Flow::resolved(&pair.near, &sibling, "10.2.0.2");
    let back = Flow::resolved(&sibling, &pair.near, "10.2.0.1");
    let fault = agent.arm(pair.near.target(), PacketEffect::Duplicate.on(packets(&["10.2.0.2"])));
    for flow in [there, back] {
        flow.send(10);
        assert_eq!(flow.receive_at_least(20).len(), 20);
    }
    assert_eq!(agent.heal(fault).landed, 20);
}
