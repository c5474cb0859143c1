//! Faults behind a NAT of the target's own namespace.

use std::{
    fs,
    net::UdpSocket,
    time::{Duration, Instant},
};

use landfall_protocol::{Direction, PacketEffect, PacketSelection};
use landfall_testkit::{eventually, network::Namespace};

use crate::{
    socket_peer::{SocketPeer, with},
    support::{
        Agent, assert_proven,
        network::{Flow, Pair, delay, packets},
    },
};

/// How the hosts of a pair are written with a port, less their last digit.
const FAMILIES: [(&str, &str); 2] = [("10.1.0.", ""), ("[fd01::", "]")];

fn translate(namespace: &Namespace, hook: &str, rule: &str) {
    let chain = format!("add chain inet nat {hook} {{ type nat hook {hook} priority 0 ; }}");
    namespace.run(&format!("nft add table inet nat ; {chain} ; add rule inet nat {hook} {rule}"));
}

fn redirect(namespace: &Namespace, hook: &str, from: u16, to: u16) {
    let rule = format!("meta l4proto {{ tcp, udp }} th dport {from} redirect to {to}");
    translate(namespace, hook, &rule);
}

fn dials(client: &mut SocketPeer, address: &str) {
    eventually("a connection", || client.can(&format!("dial {address}")) && client.can("ask"));
}

fn on_port(port: u16, direction: Direction) -> PacketSelection {
    PacketSelection { ports: vec![port.to_string().parse().unwrap()], direction, ..packets(&[]) }
}

#[test]
#[ignore = "needs root"]
fn a_process_behind_a_redirect_is_cut_off_and_its_neighbour_is_not() {
    for ((open, close), direction) in FAMILIES.into_iter().zip([Direction::Both, Direction::In]) {
        let (agent, pair) = (Agent::start(), Pair::new());
        let mut servers = [(); 2].map(|()| SocketPeer::start(&pair.far));
        let mut clients = [(); 2].map(|()| SocketPeer::start(&pair.near));
        let addresses = [81, 82].map(|port| format!("{open}2{close}:{port}"));
        for at in 0..2 {
            redirect(&pair.far, "prerouting", 81 + at as u16, 1 + at as u16);
            assert!(servers[at].can(&format!("listen [::]:{}", 1 + at)));
            dials(&mut clients[at], &addresses[at]);
        }
        let selection = PacketSelection { direction, ..packets(&[]) };
        let fault = agent.arm(servers[0].target(), PacketEffect::Drop.on(selection));
        clients[0].assert_cut_from(&addresses[0]);
        assert!(clients[1].can("ask") && clients[1].can(&format!("dial {}", addresses[1])));
        assert_proven(&agent.heal(fault));
    }
}

#[test]
#[ignore = "needs root"]
fn a_process_is_cut_off_whatever_becomes_of_what_it_sends() {
    for (hook, rule, address) in [
        ("postrouting", "masquerade random", "10.1.0.1:1"),
        ("postrouting", "meta l4proto { tcp, udp } snat ip6 to fd01::2 random", "[fd01::1]:1"),
        ("output", "meta l4proto { tcp, udp } dnat ip to 10.1.0.1:1", "10.1.0.9:9"),
        ("output", "meta l4proto { tcp, udp } dnat ip6 to [fd01::1]:1", "[fd01::9]:9"),
    ] {
        let (agent, pair) = (Agent::start(), Pair::new());
        let [mut target, mut neighbour] = [(); 2].map(|()| SocketPeer::start(&pair.far));
        let mut server = SocketPeer::start(&pair.near);
        assert!(server.can("listen [::]:1"));
        translate(&pair.far, hook, rule);
        dials(&mut target, address);
        let inbound = PacketSelection { direction: Direction::In, ..packets(&[]) };
        let fault = agent.arm(target.target(), PacketEffect::Drop.on(inbound));
        target.assert_cut_from(address);
        dials(&mut neighbour, address);
        assert_proven(&agent.heal(fault));
    }
}

#[test]
#[ignore = "needs root"]
fn two_processes_are_cut_apart_across_a_redirect_on_loopback() {
    for direction in [Direction::Out, Direction::In] {
        let (agent, pair) = (Agent::start(), Pair::new());
        let [mut client, mut server] = [(); 2].map(|()| SocketPeer::start(&pair.near));
        redirect(&pair.near, "output", 81, 1);
        assert!(server.can("listen 127.0.0.1:1"));
        dials(&mut client, "127.0.0.1:81");
        let selection = PacketSelection { direction, ..with(server.target()) };
        let fault = agent.arm(client.target(), PacketEffect::Drop.on(selection));
        client.assert_cut_from("127.0.0.1:81");
        assert_proven(&agent.heal(fault));
    }
}

#[test]
#[ignore = "needs root"]
fn a_redirected_connection_on_loopback_escapes_a_delay_unbroken() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let [mut client, mut server] = [(); 2].map(|()| SocketPeer::start(&pair.near));
    redirect(&pair.near, "output", 81, 1);
    assert!(server.can("listen 127.0.0.1:1"));
    dials(&mut client, "127.0.0.1:81");
    let fault = agent.arm(client.target(), delay(40).on(with(server.target())));
    client.assert_reaches("127.0.0.1:81");
    assert!(client.can("ask"));
    let evidence = agent.heal(fault);
    assert!(evidence.landed == 0 && evidence.escapes().is_some(), "{evidence:?}");
    assert!(client.can("ask"), "the new connection outlives the fault");
}

#[test]
#[ignore = "needs root"]
fn a_delay_behind_a_redirect_holds_old_connections_and_counts_the_start_of_new_ones() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let (mut server, mut client) = (SocketPeer::start(&pair.far), SocketPeer::start(&pair.near));
    redirect(&pair.far, "prerouting", 81, 1);
    assert!(server.can("listen 0.0.0.0:1"));
    dials(&mut client, "10.1.0.2:81");
    for (command, legs, escaped) in [("ask", 2, 0), ("dial 10.1.0.2:81", 1, 1)] {
        let fault = agent.arm(server.target(), delay(40).on(packets(&[])));
        let began = Instant::now();
        assert!(client.can(command) && began.elapsed() >= legs * Duration::from_millis(40));
        assert_eq!(agent.heal(fault).escaped, Some(escaped), "{command}");
    }
}

/// A flow whose sender believes that it sends to `address`.
fn aimed_at(pair: &Pair, flow: &Flow, address: &str) -> Flow {
    let any = if address.starts_with('[') { "[::]:0" } else { "0.0.0.0:0" };
    let sender = pair.near.enter(|| UdpSocket::bind(any)).unwrap();
    sender.connect(address).unwrap();
    Flow { sender, receiver: flow.receiver.try_clone().unwrap() }
}

#[test]
#[ignore = "needs root"]
fn a_port_or_a_peer_matches_on_either_side_and_a_new_flow_escapes_once() {
    for (host, family, with_port) in
        [("10.1.0.2", "ip", "10.1.0.2"), ("fd01::2", "ip6", "[fd01::2]")]
    {
        let (agent, pair) = (Agent::start(), Pair::new());
        let direct = pair.flow_to(host);
        let port = direct.receiver.local_addr().unwrap().port();
        // The sender's namespace makes host 9 into host 2, and the receiver's changes the port.
        let service = host.replace('2', "9");
        let rule = |matching: &str, to: &str| format!("{matching} dnat {family} to {to}");
        translate(&pair.near, "output", &rule(&format!("{family} daddr {service}"), host));
        translate(&pair.far, "prerouting", &rule("udp dport 81", &format!("{with_port}:{port}")));
        let address = format!("{}:81", with_port.replace('2', "9"));
        for (target, selection) in
            [(&pair.far, on_port(port, Direction::In)), (&pair.near, packets(&[&service]))]
        {
            let (old, new) =
                (aimed_at(&pair, &direct, &address), aimed_at(&pair, &direct, &address));
            assert_eq!(old.exchange(1), 1);
            let fault = agent.arm(target.target(), PacketEffect::Drop.on(selection.clone()));
            assert_eq!(old.exchange(10), 0);
            let evidence = agent.heal(fault);
            assert_proven(&evidence);
            assert_eq!(evidence.landed, 10);

            let fault = agent.arm(target.target(), PacketEffect::Drop.on(selection));
            let arrived = new.exchange(1);
            assert_eq!((arrived, agent.heal(fault).escaped), (1, Some(1)));
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_nat_that_cannot_be_followed_is_a_gap() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let direct = pair.flow_to("10.1.0.2");
    let port = direct.receiver.local_addr().unwrap().port();
    redirect(&pair.far, "prerouting", 81, port);
    pair.far.enter(|| fs::write("/proc/sys/net/netfilter/nf_conntrack_events", "0")).unwrap();
    for (flow, gaps) in [(&direct, 0), (&aimed_at(&pair, &direct, "10.1.0.2:81"), 1)] {
        let fault =
            agent.arm(pair.far.target(), PacketEffect::Drop.on(on_port(port, Direction::In)));
        assert_eq!((flow.exchange(1), agent.heal(fault).gaps.len() as u64), (gaps, gaps));
    }
}
