//! Faults on and between processes that share a namespace.

use std::{
    io::Write,
    net::TcpStream,
    process::Command,
    time::{Duration, Instant},
};

use landfall_protocol::{
    Direction, Event, LabNetwork, Launch, PacketEffect, PacketSelection, Target,
};
use landfall_testkit::{TIMEOUT, eventually, network::await_delivery, process::signal};
use nix::sys::signal::Signal;

use crate::{
    socket_peer::{SILENCE, SocketPeer, with},
    support::{
        Agent, assert_proven, example,
        network::{Flow, Pair, delay, packets, settings},
    },
};

#[test]
#[ignore = "needs root"]
fn two_processes_are_cut_apart_whoever_dialled_and_a_third_reaches_both() {
    for (any, host) in [("0.0.0.0", "127.0.0.1"), ("[::1]", "[::1]"), ("[::]", "10.1.0.1")] {
        let (agent, pair) = (Agent::start(), Pair::new());
        let [mut a, mut b, mut stranger] = [(); 3].map(|()| SocketPeer::start(&pair.near));
        let [at_a, at_b] = [1, 2].map(|port| format!("{host}:{port}"));
        assert!(a.can(&format!("listen {any}:1")) && b.can(&format!("listen {any}:2")));
        assert!(a.can(&format!("dial {at_b}")) && b.can(&format!("dial {at_a}")));
        assert!(stranger.can(&format!("dial {at_a}")));

        let fault = agent.arm(a.target(), PacketEffect::Drop.on(with(b.target())));
        std::thread::scope(|scope| {
            scope.spawn(|| a.assert_cut_from(&at_b));
            b.assert_cut_from(&at_a);
        });
        stranger.assert_reaches(&at_a);
        stranger.assert_reaches(&at_b);
        assert!(a.can(&format!("ping {at_a}")), "it still reaches itself");
        let evidence = agent.heal(fault);
        assert_proven(&evidence);
        assert_eq!(Vec::from_iter(evidence.by_peer), [(b.target().to_string(), evidence.landed)]);
        assert!(a.can(&format!("dial {at_b}")) && a.can("ask"), "healed");
    }
}

#[test]
#[ignore = "needs root"]
fn a_child_and_a_socket_that_come_later_are_hit_and_a_port_that_changes_hands_is_let_go() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let (mut peer, mut stranger) = (SocketPeer::start(&pair.near), SocketPeer::start(&pair.near));
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"read -r _; echo true; "$0"; exit"#]).arg(example("socket_peer"));
    let mut parent = SocketPeer::from(&pair.near, &mut shell);
    let inbound = PacketSelection { direction: Direction::In, ..with(peer.target()) };
    let fault = agent.arm(parent.target(), PacketEffect::Drop.on(inbound));
    assert!(parent.can("start the child") && parent.can("listen 127.0.0.1:1"));
    assert!(peer.cannot("ping 127.0.0.1:1") && stranger.can("ping 127.0.0.1:1"));

    drop(parent);
    assert!(stranger.can("listen 0.0.0.0:1") && peer.can("ping 127.0.0.1:1"));
    assert_eq!(agent.heal(fault).landed, 1);
}

#[test]
#[ignore = "needs root"]
fn a_process_is_cut_from_another_host_while_its_neighbour_is_not() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let [mut target, mut neighbour] = [(); 2].map(|()| SocketPeer::start(&pair.near));
    let mut remote = SocketPeer::start(&pair.far);
    assert!(target.can("listen 0.0.0.0:1") && neighbour.can("listen 0.0.0.0:2"));
    // The same port as the target's, at the other end.
    assert!(remote.can("listen 10.1.0.2:1") && target.can("dial 10.1.0.2:1"));
    assert!(neighbour.can("dial 10.1.0.2:1"));
    let fault = agent.arm(target.target(), PacketEffect::Drop.on(packets(&["10.1.0.0/24"])));
    target.assert_cut_from("10.1.0.2:1");
    neighbour.assert_reaches("10.1.0.2:1");
    assert!(remote.cannot("ping 10.1.0.1:1") && remote.can("ping 10.1.0.1:2"));
    assert_proven(&agent.heal(fault));

    let refusal = agent.refusal(target.target(), PacketEffect::Drop.on(with(remote.target())));
    assert!(refusal.ends_with("is not in the target's network namespace"), "{refusal}");
    let refusal = agent.refusal(target.target(), PacketEffect::Drop.on(with(target.target())));
    assert!(refusal.ends_with("is named twice"), "{refusal}");
}

#[test]
#[ignore = "needs root"]
fn a_packet_that_only_passes_through_is_not_taken_for_the_targets() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let mut target = SocketPeer::start(&pair.far);
    assert!(target.can("listen 0.0.0.0:1"));
    let fault = agent.arm(target.target(), PacketEffect::Drop.on(packets(&[])));
    pair.near.run("ip route add 10.9.0.0/24 via 10.1.0.2");
    let sender = Flow::resolved(&pair.near, &pair.far, "10.1.0.2").sender;
    for address in ["10.9.0.1:1", "10.1.0.2:1", "10.1.0.3:1"] {
        sender.send_to(b"?", address).unwrap();
    }
    pair.flow_to("10.1.0.3");
    assert_eq!(agent.heal(fault).landed, 2);
}

#[test]
#[ignore = "needs root"]
fn traffic_between_two_processes_can_be_delayed() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let [mut a, mut b] = [(); 2].map(|()| SocketPeer::start(&pair.near));
    assert!(b.can("listen 127.0.0.1:2"));
    let fault = agent.arm(a.target(), delay(40).on(with(b.target())));
    let began = Instant::now();
    assert!(a.can("ping 127.0.0.1:2") && began.elapsed() >= Duration::from_millis(80));
    let evidence = agent.heal(fault);
    assert_eq!(Vec::from_iter(evidence.by_peer), [(b.target().to_string(), 2)]);
}

#[test]
#[ignore = "needs root"]
fn nodes_of_a_loopback_lab_are_told_apart_by_cgroup_across_a_restart() {
    let agent = Agent::start();
    let names = ["a", "b", "c"].map(String::from);
    agent.connection.create_lab(names.to_vec(), LabNetwork::Loopback).unwrap();
    let run = |node: &str, script: &str| {
        let arguments =
            vec!["-c".into(), script.into(), example("socket_peer").display().to_string()];
        let launch = Launch { program: "/bin/sh".into(), arguments, ..Launch::default() };
        agent.connection.start_node(node, Some(launch)).unwrap();
        let (mut answer, mut exited) = (None, script.contains("sleep"));
        while answer.is_none() || !exited {
            match agent.next_event() {
                Event::Log { line, .. } => answer = Some(line == "true"),
                Event::Exited { .. } => exited = true,
                _ => {}
            }
        }
        answer.unwrap()
    };
    let cut = PacketEffect::Drop.on(with(Target::Node("b".into())));
    let fault = agent.arm(Target::Node("a".into()), cut);
    assert!(run("a", r#"(echo 0 listen 127.0.0.1:1; /bin/sleep 60) | "$0""#));
    for (node, gets_through) in [("b", false), ("c", true), ("b", false)] {
        let timeout = if gets_through { TIMEOUT } else { SILENCE }.as_millis();
        assert_eq!(run(node, &format!(r#"echo {timeout} ping 127.0.0.1:1 | "$0""#)), gets_through);
    }
    assert_eq!(Vec::from_iter(agent.heal(fault).by_peer), [("b".into(), 2)]);
}

#[test]
#[ignore = "needs root"]
fn a_connection_that_is_dialled_while_the_fault_is_set_up_is_cut_too() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let [mut a, mut b] = [(); 2].map(|()| SocketPeer::start(&pair.near));
    assert!(b.can("listen 127.0.0.1:2"));
    let (target, fault) = (a.target(), PacketEffect::Drop.on(with(b.target())));
    let fault = std::thread::scope(|scope| {
        let prepared = scope.spawn(|| agent.connection.prepare(target, fault).unwrap());
        for _ in (0..500).take_while(|_| !prepared.is_finished()) {
            // A clsact qdisc can cost a packet as it is added.
            eventually("a connection", || a.can("dial 127.0.0.1:2"));
            // The rate of new connections.
            std::thread::sleep(Duration::from_millis(2));
        }
        prepared.join().unwrap()
    });
    agent.connection.arm(&[fault], u64::MAX).unwrap();
    assert!(a.cannot("ask"));
}

#[test]
#[ignore = "needs root"]
fn every_connection_that_is_accepted_while_the_fault_is_set_up_is_the_targets() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let mut server = SocketPeer::start(&pair.far);
    assert!(server.can("listen 10.1.0.2:1"));
    let outbound = PacketSelection { direction: Direction::Out, ..packets(&[]) };
    let (target, fault) = (server.target(), PacketEffect::Drop.on(outbound));
    let (fault, connections) = std::thread::scope(|scope| {
        let prepared = scope.spawn(|| agent.connection.prepare(target, fault).unwrap());
        let dial = |_| {
            // The rate of new connections.
            std::thread::sleep(Duration::from_micros(300));
            TcpStream::connect("10.1.0.2:1").unwrap()
        };
        let rounds = (0..400).take_while(|_| !prepared.is_finished());
        let connections = pair.near.enter(|| Vec::from_iter(rounds.map(dial)));
        (prepared.join().unwrap(), connections)
    });
    agent.connection.arm(&[fault], u64::MAX).unwrap();
    connections.iter().for_each(|mut connection| connection.write_all(b"?").unwrap());
    // The second column is the bytes that the server has sent, and that nobody has acknowledged.
    eventually("every echo is sent and lost", || {
        let sockets = pair.far.run("ss --no-header --tcp --numeric state established");
        let unanswered = sockets.lines().filter(|it| it.split_whitespace().nth(1) == Some("1"));
        unanswered.count() == connections.len()
    });
    await_delivery();
    for connection in &connections {
        connection.set_nonblocking(true).unwrap();
        assert!(connection.peek(&mut [0]).is_err(), "an echo got through");
    }
}

#[test]
#[ignore = "needs root"]
fn a_newer_detour_does_not_carry_new_connections_past_a_cut() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let [mut a, mut b] = [(); 2].map(|()| SocketPeer::start(&pair.near));
    assert!(b.can("listen 127.0.0.1:2"));
    agent.arm(a.target(), PacketEffect::Drop.on(with(b.target())));
    agent.arm(pair.near.target(), delay(1).on(packets(&["127.0.0.1"])));
    a.assert_cut_from("127.0.0.1:2");
}

#[test]
#[ignore = "needs root"]
fn a_wildcard_socket_loses_broadcasts_and_a_new_address_is_a_gap() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let mut target = SocketPeer::start(&pair.far);
    assert!(target.can("listen 0.0.0.0:1"));
    let sender = pair.flow_to("10.1.0.2").sender;
    let fault = agent.arm(target.target(), PacketEffect::Drop.on(packets(&[])));
    sender.set_broadcast(true).unwrap();
    sender.send_to(b"?", "10.1.0.255:1").unwrap();
    pair.flow_to("10.1.0.3");
    pair.far.run("ip address add 10.1.0.9/24 dev wire");
    let evidence = agent.heal(fault);
    assert_eq!(evidence.landed, 1);
    assert!(evidence.gaps.contains(&"the fault did not cover the new address 10.1.0.9".into()));
}

#[test]
#[ignore = "needs root"]
fn the_agent_cannot_be_what_narrows_a_fault_on_a_namespace() {
    let pair = Pair::new();
    let agent = pair.near.enter(Agent::start);
    let fault = PacketEffect::Drop.on(with(Target::Process(agent.pid())));
    assert!(agent.refusal(pair.near.target(), fault).ends_with("holds the agent"));
}

#[test]
#[ignore = "needs root"]
fn a_killed_agents_filter_is_removed_although_its_target_has_ended() {
    let (agent, pair) = (Agent::classic(), Pair::new());
    let [target, _keeps_the_namespace] = [(); 2].map(|()| SocketPeer::start(&pair.near));
    let before = settings(&pair.near);
    agent.arm(target.target(), PacketEffect::Drop.on(packets(&[])));
    drop(target);
    signal(agent.pid(), Signal::SIGKILL);
    eventually("the same settings", || settings(&pair.near) == before);
}

#[test]
#[ignore = "needs root"]
fn a_new_multipath_connection_is_hit_and_a_neighbours_is_not() {
    for address in ["10.1.0.2:1", "[fd01::2]:1"] {
        let (agent, pair, dial) = (Agent::start(), Pair::new(), format!("multipath {address}"));
        let [mut target, mut neighbour] = [(); 2].map(|()| SocketPeer::start(&pair.near));
        let mut server = SocketPeer::start(&pair.far);
        assert!(server.can("listen [::]:1"));
        eventually("Multipath TCP", || target.can(&dial));
        let fault = agent.arm(target.target(), PacketEffect::Drop.on(packets(&[])));
        assert!(target.cannot("ask") && target.cannot(&dial));
        assert!(neighbour.can(&dial) && neighbour.can("ask"));
        assert_proven(&agent.heal(fault));
    }
}

#[test]
#[ignore = "needs root"]
fn a_process_is_cut_from_a_peer_at_an_address_of_its_own_namespace() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let [mut target, mut server] = [(); 2].map(|()| SocketPeer::start(&pair.far));
    assert!(server.can("listen 0.0.0.0:1"));
    let outbound = PacketSelection { direction: Direction::Out, ..packets(&["10.1.0.3"]) };
    let fault = agent.arm(target.target(), PacketEffect::Drop.on(outbound));
    assert!(target.cannot("ping 10.1.0.3:1") && target.can("ping 10.1.0.2:1"));
    assert_eq!(agent.heal(fault).landed, 1);
}

#[test]
#[ignore = "needs root"]
fn what_a_raw_socket_sends_counts_as_escaped() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let [mut target, mut neighbour] = [(); 2].map(|()| SocketPeer::start(&pair.near));
    let outbound = PacketSelection { direction: Direction::Out, ..packets(&["10.1.0.2"]) };
    let fault = agent.arm(target.target(), PacketEffect::Drop.on(outbound));
    assert!(target.can("raw 10.1.0.2:0") && target.can("raw 10.1.0.2:0"));
    assert!(target.can("raw 10.1.0.3:0") && neighbour.can("raw 10.1.0.2:0"));
    eventually("every request", || pair.far.counter("IcmpInEchos") == 4);
    assert_eq!(Vec::from_iter(agent.heal(fault).escaped_by_peer), [("10.1.0.2".into(), 2)]);
}

#[test]
#[ignore = "needs root"]
fn a_listener_that_never_binds_is_cut_off_or_its_first_packet_escapes() {
    for (effect, connects, escaped) in [(PacketEffect::Drop, false, 0), (delay(1), true, 1)] {
        let (agent, pair) = (Agent::start(), Pair::new());
        let (mut target, mut client) =
            (SocketPeer::start(&pair.far), SocketPeer::start(&pair.near));
        let inbound = PacketSelection { direction: Direction::In, ..packets(&[]) };
        let fault = agent.arm(target.target(), effect.on(inbound));
        assert!(target.can("unbound"));
        let listening = pair.far.run("ss --no-header --listening --tcp --numeric");
        let port = listening.split_whitespace().find_map(|it| it.strip_prefix("0.0.0.0:")).unwrap();
        let dial = format!("dial 10.1.0.2:{port}");
        assert!(if connects {
            client.can(&dial) && client.can("ask")
        } else {
            client.cannot(&dial)
        });
        let evidence = agent.heal(fault);
        assert!(evidence.landed > 0 && evidence.escaped == Some(escaped), "{evidence:?}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_socket_that_is_passed_to_the_target_is_a_gap() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let [mut target, mut stranger] = [(); 2].map(|()| SocketPeer::start(&pair.near));
    assert!(stranger.can("listen 0.0.0.0:7"));
    let fault = agent.arm(target.target(), PacketEffect::Drop.on(packets(&[])));
    let descriptors = (3..32).map(|it| format!("take {}:{it}", stranger.pid()));
    assert!(descriptors.filter(|take| target.can(take)).count() > 0);
    let gap = format!("{} holds a socket on port 7 that was not followed", target.target());
    assert_eq!(agent.heal(fault).gaps, [gap]);
}
