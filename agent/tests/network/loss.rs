//! Silent loss, and the watcher at the other end of a cut link.

use std::{io::Write, net::UdpSocket, thread, time::Duration};

use landfall_protocol::{Flap, PacketEffect, PacketSelection, monotonic_now};
use landfall_testkit::{eventually, network::receive_all};

use crate::support::{
    Agent, assert_proven, in_guest,
    network::{Pair, abort, packets},
};

#[test]
#[ignore = "needs root"]
fn landed_equals_the_receivers_loss_and_bystanders_lose_nothing() {
    for agent in [Agent::start(), Agent::classic()] {
        for (peer, bystander) in [("10.1.0.2", "10.1.0.3"), ("fd01::2", "fd01::3")] {
            let pair = Pair::new();
            let (flow, other_flow) = (pair.flow_to(peer), pair.flow_to(bystander));
            let selection = PacketSelection { probability: 0.3, ..packets(&[peer]) };
            let fault = agent.arm(pair.near.target(), PacketEffect::Drop.on(selection));
            thread::scope(|scope| {
                scope.spawn(|| flow.send(10_000));
                scope.spawn(|| flow.send(10_000));
                other_flow.send(5_000);
            });
            let evidence = agent.heal(fault);

            assert_proven(&evidence);
            let arrived = flow.receive().len() as u64;
            assert_eq!((evidence.landed, evidence.spared), (20_000 - arrived, arrived));
            assert!((5_700..6_300).contains(&evidence.landed), "{}", evidence.landed);
            assert_eq!(Vec::from_iter(evidence.by_peer), [(peer.to_owned(), evidence.landed)]);
            assert_eq!(evidence.series.landed.iter().sum::<u64>(), evidence.landed);
            assert_eq!(other_flow.receive().len(), 5_000);
            assert_eq!(flow.exchange(100), 100, "healed");
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_seed_decides_which_packets_are_lost() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let flow = pair.flow_to("10.1.0.2");
    let survivors = |seed| {
        let selection = PacketSelection { probability: 0.5, seed, ..packets(&["10.1.0.2"]) };
        let fault = agent.arm(pair.near.target(), PacketEffect::Drop.on(selection));
        flow.send(200);
        agent.heal(fault);
        flow.receive()
    };
    assert_eq!(survivors(7), survivors(7));
    assert_ne!(survivors(7), survivors(8));
}

#[test]
#[ignore = "needs root"]
fn a_watcher_counts_what_crosses_and_stops_nothing() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let flow = pair.flow_to("10.1.0.2");
    let watch =
        agent.arm(pair.far.target(), PacketEffect::Watch { settle: 0 }.on(packets(&["10.1.0.1"])));
    assert_eq!(flow.exchange(9), 9);
    let drop = agent.arm(pair.near.target(), PacketEffect::Drop.on(packets(&["10.1.0.2"])));
    assert_eq!(flow.exchange(50), 0);
    let watched = agent.heal(watch);
    assert_eq!(
        (watched.landed, watched.escaped.unwrap(), watched.escaped_by_peer["10.1.0.1"]),
        (0, 9, 9)
    );
    assert_eq!(agent.heal(drop).landed, 50);
}

#[test]
#[ignore = "needs root"]
fn the_kernel_ends_a_fault_on_time_and_that_is_no_lapse() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let flow = pair.flow_to("10.1.0.2");
    // Longer than a lease, so it has to be renewed.
    let span = Duration::from_secs(4);
    let fault =
        agent.arm_for(pair.near.target(), PacketEffect::Drop.on(packets(&["10.1.0.2"])), span);
    eventually("the end", || flow.exchange(1) == 1);
    let evidence = agent.heal(fault);
    assert_proven(&evidence);
    assert!(evidence.last_hit_at.unwrap() - evidence.armed_at > 3_000_000_000);
}

#[test]
#[ignore = "needs root"]
fn bursts_lose_packets_in_whole_runs() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let flow = pair.flow_to("10.1.0.2");
    let bursts = PacketSelection { probability: 0.3, burst: 10, ..packets(&["10.1.0.2"]) };
    let fault = agent.arm(pair.near.target(), PacketEffect::Drop.on(bursts));
    flow.send(2_000);
    let (evidence, arrived) = (agent.heal(fault), flow.receive());
    assert!(arrived.chunks(10).all(|run| run[0] % 10 == 0 && run[9] == run[0] + 9));
    assert_eq!(evidence.landed, 2_000 - arrived.len() as u64);
    assert!((400..800).contains(&evidence.landed), "{}", evidence.landed);
}

#[test]
#[ignore = "needs root"]
fn counts_stay_exact_and_bystanders_whole_while_faults_come_and_go_under_load() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let (flow, bystander) = (pair.flow_to("10.1.0.2"), pair.flow_to("10.1.0.3"));
    let (mut landed, mut sent, mut bystander_sent) = (0, 0, 0);
    for effect in [PacketEffect::Drop, PacketEffect::Duplicate, PacketEffect::Drop] {
        let (before, mut own) = (landed, 0);
        let (sent_now, to_bystander) = flow.while_sending(|| {
            bystander.while_sending(|| {
                for _ in 0..if effect == PacketEffect::Drop && !in_guest() { 100 } else { 3 } {
                    let fault = agent.arm(pair.near.target(), effect.on(packets(&["10.1.0.2"])));
                    flow.send(1);
                    own += 1;
                    let evidence = agent.heal(fault);
                    assert_eq!((evidence.escaped.unwrap(), &evidence.gaps), (0, &vec![]));
                    landed += evidence.landed;
                }
            })
        });
        let sent_now = sent_now + own;
        (sent, bystander_sent) = (sent + sent_now, bystander_sent + to_bystander.0);
        let (arrived, hit) = (flow.receive().len() as u64, landed - before);
        let duplicates = effect == PacketEffect::Duplicate;
        assert_eq!(arrived, if duplicates { sent_now + hit } else { sent_now - hit });
    }
    assert!(0 < landed && landed < sent);
    assert_eq!(bystander.receive().len() as u64, bystander_sent);
}

#[test]
#[ignore = "needs root"]
fn the_segments_of_offloaded_packets_are_those_that_tcp_counts() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let (mut client, _server) = pair.connect("10.1.0.2");
    let sent = || pair.near.counter("TcpOutSegs") + pair.near.counter("TcpRetransSegs");
    let fault = agent.arm(pair.near.target(), PacketEffect::Drop.on(packets(&["10.1.0.2"])));
    let before = sent();
    client.write_all(&[0; 14_000]).unwrap();
    // The reset that this sends ends the retransmissions.
    abort(client);
    // Another thread's fork can keep the socket open for a moment.
    eventually("the reset", || pair.near.counter("TcpOutRsts") > 0);
    let (sent, evidence) = (sent() - before, agent.heal(fault));
    assert_eq!(evidence.segments, Some(sent));
    assert!(evidence.landed < sent && evidence.bytes > Some(14_000), "{evidence:?}");
}

#[test]
#[ignore = "needs root"]
fn a_watcher_cuts_multicast_at_once_and_reports_an_address_that_senders_do_not_know() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let receiver = pair.far.enter(|| UdpSocket::bind("0.0.0.0:9")).unwrap();
    let sender = pair.near.enter(|| UdpSocket::bind("10.1.0.1:0")).unwrap();
    sender.set_broadcast(true).unwrap();
    let arrives = || {
        sender.send_to(b"x", "10.1.0.255:9").unwrap();
        !receive_all(&receiver).is_empty()
    };
    let watch = PacketEffect::Watch { settle: u64::MAX }.on(packets(&["10.1.0.1"]));
    let watch = agent.arm(pair.far.target(), watch);
    assert!(!arrives());
    pair.far.run("ip address add 10.1.0.9/24 dev wire");
    let evidence = agent.heal(watch);
    // On a slow host the link's own address can come as late.
    let gaps = Vec::from_iter(evidence.gaps.iter().filter(|gap| !gap.contains(" fe80::")));
    assert_eq!(gaps, ["the fault did not cover the new address 10.1.0.9"]);
    assert_eq!((evidence.landed, evidence.escaped.unwrap(), arrives()), (1, 0, true));
}

#[test]
#[ignore = "needs root"]
fn a_flapping_fault_acts_in_its_on_times_alone() {
    const HALF: u64 = 100_000_000;
    let (agent, pair) = (Agent::start(), Pair::new());
    let flow = pair.flow_to("10.1.0.2");
    let flap = Some(Flap { on: HALF, off: HALF });
    let flapping = PacketSelection { flap, ..packets(&["10.1.0.2"]) };
    let fault = agent.arm(pair.near.target(), PacketEffect::Drop.on(flapping));
    let send = |number| {
        // Time is the subject: the packets are spread over several flaps.
        thread::sleep(Duration::from_millis(5));
        let began = monotonic_now();
        flow.send_number(number);
        (began, monotonic_now())
    };
    let times = Vec::from_iter((0..200).map(send));
    let (evidence, arrived) = (agent.heal(fault), flow.receive());
    assert_eq!((evidence.landed, evidence.spared), (200 - arrived.len() as u64, 0));
    assert!(evidence.landed > 0 && !arrived.is_empty());
    let half = |at: u64| (at - evidence.armed_at) / HALF;
    for ((began, ended), number) in times.into_iter().zip(0..) {
        if half(began) == half(ended) {
            assert_eq!(arrived.contains(&number), half(began) % 2 == 1, "packet {number}");
        }
    }
}

#[test]
#[ignore = "needs root"]
fn overlapping_drops_count_each_packet_once_from_the_newest_on() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let flow = pair.flow_to("10.1.0.2");
    // More than one copy of the programs has slots for.
    let faults = Vec::from_iter((0..10).map(|seed| {
        let some = PacketSelection { probability: 0.1, seed, ..packets(&["10.1.0.2"]) };
        agent.arm(pair.near.target(), PacketEffect::Drop.on(some))
    }));
    let (arrived, mut left) = (flow.exchange(1_000), 1_000);
    for evidence in faults.into_iter().rev().map(|fault| agent.heal(fault)) {
        assert_proven(&evidence);
        assert_eq!(evidence.matched, left);
        left -= evidence.landed;
    }
    assert_eq!(arrived, left);
}
