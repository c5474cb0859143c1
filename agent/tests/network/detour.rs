//! The effects that take packets through the agent.

use std::{
    io::{ErrorKind, Read, Write},
    net::{TcpListener, TcpStream, UdpSocket},
    time::{Duration, Instant},
};

use landfall_protocol::{Direction, PacketEffect, PacketSelection};
use landfall_testkit::{
    TIMEOUT, eventually,
    network::{Namespace, connect},
    process::{signal, state},
};
use nix::sys::signal::Signal;

use crate::support::{
    Agent, assert_proven,
    network::{Flow, Pair, delay, packets, transfer},
};

/// Where a fault sits on the way from `near` to an address, and whom it names.
fn places(pair: &Pair) -> [(&Namespace, &Namespace, &'static str, PacketSelection); 7] {
    let way = |direction, peer| PacketSelection { direction, ..packets(&[peer]) };
    let (near, far) = (&pair.near, &pair.far);
    let own = PacketSelection { ports: vec!["1-65535".parse().unwrap()], ..packets(&[]) };
    [
        (near, far, "10.1.0.2", way(Direction::Out, "10.1.0.2")),
        (far, far, "10.1.0.2", way(Direction::In, "10.1.0.1")),
        (near, far, "fd01::2", way(Direction::Out, "fd01::2")),
        (far, far, "fd01::2", way(Direction::In, "fd01::1")),
        (near, near, "127.0.0.2", way(Direction::Out, "127.0.0.2")),
        (near, near, "::1", way(Direction::Both, "::1")),
        (near, near, "fd01::1", own),
    ]
}

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

#[test]
#[ignore = "needs root"]
fn every_packet_is_delayed_and_none_is_lost_or_overtaken() {
    let (agent, pair) = (Agent::start(), Pair::new());
    for (side, receiver, address, selection) in places(&pair) {
        let flow = Flow::resolved(&pair.near, receiver, address);
        let jittery = PacketEffect::Delay { by: 30_000_000, jitter: 10_000_000, queue: None };
        let fault = agent.arm(side.target(), jittery.on(selection));
        let began = Instant::now();
        flow.send(2_000);
        flow.await_packet();
        assert!(began.elapsed() >= Duration::from_millis(20));
        assert_eq!(flow.receive_at_least(2_000), Vec::from_iter(0..2_000), "{address}");
        let evidence = agent.heal(fault);
        assert_proven(&evidence);
        assert_eq!(
            (evidence.landed, evidence.overflowed, evidence.flushed),
            (2_000, Some(0), Some(0))
        );
        assert_eq!(evidence.series.landed.iter().sum::<u64>(), 2_000);
        assert!(evidence.total_hold >= Some(2_000 * 20_000_000));
    }
}

#[test]
#[ignore = "needs root"]
fn offloaded_tcp_arrives_whole_through_a_delay() {
    let (agent, pair, data) = (Agent::start(), Pair::new(), noise(4 << 20));
    for (side, receiver, address, selection) in places(&pair) {
        let connection = connect(&pair.near, receiver, address);
        let fault = agent.arm(side.target(), delay(1).on(selection));
        assert!(transfer(connection, &data) == data);
        let evidence = agent.heal(fault);
        assert_proven(&evidence);
        assert!(evidence.bytes > Some(4 << 20) && evidence.landed < 2_000, "{evidence:?}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_full_queue_is_reported_and_healing_flushes_the_rest() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let flow = pair.flow_to("10.1.0.2");
    let small = PacketEffect::Delay { by: 60_000_000_000, jitter: 0, queue: Some(100) };
    let fault = agent.arm(pair.near.target(), small.on(packets(&["10.1.0.2"])));
    pair.near.await_detour(130, || flow.send(130));
    assert_eq!(flow.receive(), [0; 0]);
    let evidence = agent.heal(fault);
    assert_eq!(flow.receive(), Vec::from_iter(0..100));
    assert_eq!(
        (evidence.landed, evidence.flushed, evidence.overflowed),
        (100, Some(100), Some(30))
    );
    assert_eq!(evidence.gaps, ["30 packets lost because the fault's queue was full"]);
}

#[test]
#[ignore = "needs root"]
fn what_a_frozen_agent_had_no_room_for_is_counted_to_the_packet() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let flow = pair.flow_to("10.1.0.2");
    let fault = agent.arm(pair.near.target(), delay(1).on(packets(&["10.1.0.2"])));
    // A short backlog overflows before the lease runs out.
    pair.near.run("ip link set lf-detour0 txqueuelen 100");
    signal(agent.pid(), Signal::SIGSTOP);
    eventually("the stop", || state(agent.pid()) == Some('T'));
    flow.send(500);
    signal(agent.pid(), Signal::SIGCONT);
    let (evidence, arrived) = (agent.heal(fault), flow.receive().len() as u64);
    assert!(arrived < 500);
    assert_eq!((evidence.matched, evidence.overflowed), (500, Some(500 - arrived)));
    assert!(evidence.gaps[0].ends_with("lost because the agent did not keep up"));
}

#[test]
#[ignore = "needs root"]
fn landed_equals_the_duplicates_that_arrive() {
    let (agent, pair) = (Agent::start(), Pair::new());
    for (side, receiver, address, selection) in places(&pair) {
        let flow = Flow::resolved(&pair.near, receiver, address);
        let some = PacketSelection { probability: 0.3, ..selection };
        let fault = agent.arm(side.target(), PacketEffect::Duplicate.on(some));
        flow.send(1_000);
        let (evidence, mut arrived) = (agent.heal(fault), flow.receive());
        assert_proven(&evidence);
        assert_eq!((arrived.len() as u64, evidence.matched), (1_000 + evidence.landed, 1_000));
        arrived.dedup();
        assert_eq!(arrived, Vec::from_iter(0..1_000));
    }
}

#[test]
#[ignore = "needs root"]
fn landed_equals_the_packets_that_arrive_out_of_order() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let flow = pair.flow_to("10.1.0.2");
    let some = PacketSelection { probability: 0.25, ..packets(&["10.1.0.2"]) };
    let fault = agent.arm(pair.near.target(), PacketEffect::Reorder { by: 5_000_000 }.on(some));
    flow.send(2_000);
    let (arrived, evidence) = (flow.receive_at_least(2_000), agent.heal(fault));
    assert_proven(&evidence);
    let late = (1..2_000).filter(|&at| arrived[..at].iter().any(|earlier| *earlier > arrived[at]));
    assert_eq!((evidence.landed, evidence.matched), (late.count() as u64, 2_000));
}

#[test]
#[ignore = "needs root"]
fn corruption_is_caught_by_the_receivers_checksum_or_else_delivered() {
    let (agent, pair) = (Agent::start(), Pair::new());
    for (side, receiver, address, selection) in places(&pair) {
        let flow = Flow::resolved(&pair.near, receiver, address);
        let errors = || receiver.counter("UdpInCsumErrors") + receiver.counter("Udp6InCsumErrors");
        for delivered in [false, true] {
            let (some, before) =
                (PacketSelection { probability: 0.4, ..selection.clone() }, errors());
            let fault = agent.arm(side.target(), PacketEffect::Corrupt { delivered }.on(some));
            (0..200).for_each(|_| flow.send_number(0));
            let (evidence, arrived) = (agent.heal(fault), flow.receive());
            assert_proven(&evidence);
            let flipped = arrived.iter().filter(|number| number.count_ones() == 1).count() as u64;
            let intact = arrived.iter().filter(|number| **number == 0).count() as u64;
            let expected = if delivered { (0, evidence.landed) } else { (evidence.landed, 0) };
            assert_eq!(((errors() - before, flipped), intact), (expected, evidence.spared));
        }
    }
}

#[test]
#[ignore = "needs root"]
fn tcp_repairs_corruption_that_it_catches_and_passes_on_the_rest() {
    let (agent, data) = (Agent::start(), noise(1 << 20));
    for delivered in [false, true] {
        let pair = Pair::new();
        let connection = pair.connect("10.1.0.2");
        let some = PacketSelection { probability: 0.02, direction: Direction::Out, ..packets(&[]) };
        let fault = agent.arm(pair.near.target(), PacketEffect::Corrupt { delivered }.on(some));
        let (received, evidence) = (transfer(connection, &data), agent.heal(fault));
        assert_proven(&evidence);
        let flipped = received.iter().zip(&data).map(|(a, b)| u64::from((a ^ b).count_ones()));
        let (flipped, caught) = (flipped.sum::<u64>(), pair.far.counter("TcpInCsumErrors"));
        // TCP throws a needless retransmission away unread, damaged or not.
        let (seen, unseen) = if delivered { (flipped, caught) } else { (caught, flipped) };
        let resent = pair.near.counter("TcpRetransSegs");
        assert!(
            unseen == 0 && (1..=evidence.landed).contains(&seen),
            "{unseen}, {seen}: {evidence:?}"
        );
        assert!(evidence.landed <= seen + resent, "{seen} + {resent} in {evidence:?}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_bandwidth_cap_slows_a_transfer_and_counts_what_it_drops() {
    let (agent, pair, data) = (Agent::start(), Pair::new(), noise(500_000));
    let cap = |bits_per_second| PacketEffect::Bandwidth { bits_per_second, queue: None };
    let fault = agent.arm(pair.near.target(), cap(8_000_000).on(packets(&["10.1.0.2"])));
    let began = Instant::now();
    assert!(transfer(pair.connect("10.1.0.2"), &data) == data);
    // The last offloaded packet is let go when its turn begins.
    assert!(began.elapsed() >= Duration::from_micros(500_000 - 65_536));
    assert_proven(&agent.heal(fault));

    let flow = pair.flow_to("10.1.0.3");
    let fault = agent.arm(pair.near.target(), cap(1_000).on(packets(&["10.1.0.3"])));
    // Packets that the agent has not yet queued would be flushed, and none lost.
    pair.near.await_detour(500, || flow.send(500));
    let evidence = agent.heal(fault);
    assert_proven(&evidence);
    let lost = 500 - flow.receive().len() as u64;
    assert!(lost > 0);
    assert_eq!((evidence.landed, evidence.overflowed), (499, Some(lost)));
}

#[test]
#[ignore = "needs root"]
fn a_reset_ends_a_connection_at_both_ends_and_refuses_new_ones() {
    let (agent, pair) = (Agent::start(), Pair::new());
    for (side, receiver, address, selection) in places(&pair) {
        let (mut client, mut server) = connect(&pair.near, receiver, address);
        let listener = receiver.enter(|| TcpListener::bind((address, 0))).unwrap();
        let fault = agent.arm(side.target(), PacketEffect::Reset.on(selection));
        client.write_all(b"x").unwrap();
        for end in [&mut client, &mut server] {
            assert_eq!(end.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
        }
        let dial = || pair.near.enter(|| TcpStream::connect(listener.local_addr()?));
        assert_eq!(dial().unwrap_err().kind(), ErrorKind::ConnectionRefused);
        assert_proven(&agent.heal(fault));
        dial().unwrap();
    }
}

#[test]
#[ignore = "needs root"]
fn a_quiet_connection_is_reset_at_both_ends_only_on_request_and_unless_its_port_is_excepted() {
    let (agent, pair) = (Agent::start(), Pair::new());
    for (side, receiver, address, selection) in places(&pair) {
        let selection = PacketSelection { direction: Direction::Both, ..selection };
        let (mut client, mut server) = connect(&pair.near, receiver, address);
        let (mut spared, mut listening) = connect(&pair.near, receiver, address);
        let port = spared.local_addr().unwrap().port();
        let selection =
            PacketSelection { except_ports: vec![port.to_string().parse().unwrap()], ..selection };
        assert_eq!(
            agent.heal(agent.arm(side.target(), PacketEffect::Reset.on(selection.clone()))).landed,
            0
        );
        let fault = agent.arm(side.target(), PacketEffect::ResetIdle.on(selection));
        for end in [&mut client, &mut server] {
            assert_eq!(end.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
        }
        spared.write_all(b"x").unwrap();
        assert_eq!(listening.read(&mut [0]).unwrap(), 1);
        assert_proven(&agent.heal(fault));
    }
}

#[test]
#[ignore = "needs root"]
fn overlapping_effects_compose_each_with_its_own_evidence() {
    let (agent, other_agent, pair) = (Agent::start(), Agent::start(), Pair::new());
    let (flow, target) = (pair.flow_to("10.1.0.2"), || pair.near.target());
    let (all, began) = (|| packets(&["10.1.0.2"]), Instant::now());
    let foreign = other_agent.arm(target(), delay(100).on(all()));
    let faults = [
        PacketEffect::Drop.on(PacketSelection { probability: 0.5, ..all() }),
        delay(200).on(all()),
        PacketEffect::Duplicate.on(all()),
        delay(300).on(all()),
    ];
    let faults = faults.map(|fault| agent.arm(target(), fault));
    let armed = began.elapsed();
    flow.send(100);
    flow.await_packet();
    assert!(began.elapsed() >= armed + Duration::from_millis(600));
    let [dropped, first, doubled, second] = faults.map(|fault| agent.heal(fault).landed);
    let (third, left) = (other_agent.heal(foreign).landed, 100 - dropped);
    assert_eq!([doubled, first, second, third], [left, 2 * left, 2 * left, 2 * left]);
    assert_eq!(flow.receive().len() as u64, 2 * left);
}

#[test]
#[ignore = "needs root"]
fn a_packet_that_is_held_when_its_link_is_cut_does_not_cross() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let flow = pair.flow_to("10.1.0.2");
    let held = agent.arm(pair.near.target(), delay(60_000).on(packets(&["10.1.0.2"])));
    flow.send(10);
    let cut = agent.arm(pair.near.target(), PacketEffect::Drop.on(packets(&["10.1.0.2"])));
    flow.send(5);
    assert_eq!((agent.heal(held).landed, agent.heal(cut).landed), (10, 15));
    assert_eq!(flow.receive(), [0; 0]);
}

#[test]
#[ignore = "needs root"]
fn a_packet_that_could_not_find_its_way_back_escapes_rather_than_being_lost() {
    let (agent, pair) = (Agent::start(), Pair::new());
    pair.near.run("ip address add fe80::5/64 dev wire nodad");
    let receiver = pair.near.enter(|| UdpSocket::bind("[::]:7")).unwrap();
    receiver.set_read_timeout(Some(TIMEOUT)).unwrap();
    let wire = pair.near.enter(|| nix::net::if_::if_nametoindex("wire")).unwrap();
    let on_port = PacketSelection { ports: vec!["7".parse().unwrap()], ..packets(&[]) };
    let fault = agent.arm(pair.near.target(), delay(1).on(on_port));
    for (from, to) in
        [("0.0.0.0:0", "127.255.255.255:7"), ("[::]:0", &format!("[fe80::5%{wire}]:7"))]
    {
        let sender = pair.near.enter(|| UdpSocket::bind(from)).unwrap();
        sender.set_broadcast(true).unwrap();
        sender.send_to(b"x", to).unwrap();
        receiver.recv(&mut [0]).unwrap();
    }
    let evidence = agent.heal(fault);
    assert_eq!((evidence.landed, evidence.escaped.unwrap()), (0, 2));
}

#[test]
#[ignore = "needs root"]
fn a_fault_does_not_inherit_the_held_packets_of_one_that_had_its_slot() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let flow = pair.flow_to("10.1.0.2");
    let arm = |by, peer| agent.arm(pair.near.target(), delay(by).on(packets(&[peer])));
    let (first, second) = (arm(60_000, "10.1.0.2"), arm(1, "10.1.0.2"));
    flow.send(20);
    agent.heal(second);
    let idle = [(); 7].map(|()| arm(1, "10.1.0.9"));
    assert_eq!((agent.heal(first).landed, flow.receive().len()), (20, 20));
    assert_eq!(idle.map(|fault| agent.heal(fault).matched), [0; 7]);
}
