//! Hooks on every kind of interface, what they leave alone, and how they end.

use std::{
    ffi::OsStr, os::unix::ffi::OsStrExt, process::Command, sync::Mutex, thread, time::Duration,
};

use landfall_protocol::{Direction, LEASE, PacketEffect, PacketSelection};
use landfall_testkit::{
    eventually,
    network::Namespace,
    process::{signal, state},
};
use nix::sys::{
    signal::Signal,
    socket::{setsockopt, sockopt},
};

use crate::support::{
    Agent, assert_proven, in_guest,
    network::{Flow, Pair, delay, hooked_sides, packets, settings},
};

#[test]
#[ignore = "needs root"]
fn a_frozen_agents_fault_lapses_and_is_not_armed_again() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let flow = pair.flow_to("10.1.0.2");
    let fault = agent.arm(pair.near.target(), PacketEffect::Drop.on(packets(&["10.1.0.2"])));
    assert_eq!(flow.exchange(1), 0);
    signal(agent.pid(), Signal::SIGSTOP);
    eventually("the lapse", || flow.exchange(1) == 1);
    signal(agent.pid(), Signal::SIGCONT);
    // The answer comes after the heartbeats that queued up meanwhile.
    agent.connection.measure_clock().unwrap();
    assert_eq!(flow.exchange(10), 10);

    let evidence = agent.heal(fault);
    assert_eq!(evidence.escaped, Some(11));
    assert!(evidence.lapsed_at.unwrap() >= evidence.last_hit_at.unwrap());
    assert!(evidence.doubts().iter().any(|doubt| doubt.contains("lease lapsed")));
}

#[test]
#[ignore = "needs root"]
fn traffic_flows_again_within_the_lease_after_the_agent_is_killed_or_frozen() {
    let trial = |number: usize| {
        let agent = if number % 8 < 6 { Agent::start() } else { Agent::classic() };
        let (pair, effect) = (Pair::new(), [PacketEffect::Drop, delay(60_000)][number / 2 % 2]);
        let (flow, before) = (pair.flow_to("10.1.0.2"), settings(&pair.near));
        agent.arm(pair.near.target(), effect.on(packets(&["10.1.0.2"])));
        // A random moment between two heartbeats.
        thread::sleep(Duration::from_millis(fastrand::Rng::with_seed(number as u64).u64(..600)));
        assert_eq!(flow.exchange(1), 0);
        signal(agent.pid(), [Signal::SIGKILL, Signal::SIGSTOP][number % 2]);
        eventually("the signal", || state(agent.pid()).is_none_or(|it| it == 'T'));
        // Time is the subject: the lease bounds the fault.
        thread::sleep(LEASE);
        flow.send_number(7);
        assert!(flow.receive().contains(&7), "trial {number}");
        drop(agent);
        eventually("the same settings", || settings(&pair.near) == before);
    };
    let (trials, at_once) = if in_guest() { (8, 4) } else { (200, 25) };
    let numbers = Mutex::new(0..trials);
    let next = || numbers.lock().unwrap().next();
    thread::scope(|scope| {
        (0..at_once).for_each(|_| _ = scope.spawn(|| std::iter::from_fn(next).for_each(trial)));
    });
}

#[test]
#[ignore = "needs root"]
fn the_users_qdiscs_filters_and_firewall_stay_as_they_were() {
    for agent in [Agent::start(), Agent::classic()] {
        let pair = Pair::new();
        let flow = pair.flow_to("10.1.0.2");
        pair.near.run("tc qdisc add dev wire root pfifo limit 77");
        pair.near.run("tc qdisc add dev wire clsact");
        pair.near.run("nft add table inet user");
        pair.near.run("nft add chain inet user out { type filter hook output priority 0 ; }");
        pair.near.run("nft add rule inet user out meta mark set 42");
        pair.near.run("tc filter add dev wire egress prio 5 u32 match u32 0 0 classid 1:1");
        let before = settings(&pair.near);
        for (effect, arrive) in [(PacketEffect::Drop, 0), (delay(1), 5)] {
            let fault = agent.arm(pair.near.target(), effect.on(packets(&[])));
            flow.send(5);
            assert_proven(&agent.heal(fault));
            assert_eq!(flow.receive().len(), arrive);
        }
        eventually("the same settings", || settings(&pair.near) == before);
    }
}

#[test]
#[ignore = "needs root"]
fn a_packet_keeps_its_mark_through_the_detour() {
    let (agent, pair) = (Agent::start(), Pair::new());
    let flow = Flow::new(&pair.near, &pair.near, "127.0.0.1");
    pair.near.run("nft add table inet user");
    pair.near.run("nft add chain inet user in { type filter hook input priority 0 ; }");
    pair.near.run("nft add rule inet user in meta mark != 42 drop");
    let fault = agent.arm(pair.near.target(), delay(1).on(packets(&["127.0.0.1"])));
    flow.send(2);
    setsockopt(&flow.sender, sockopt::Mark, &42).unwrap();
    flow.send(3);
    assert_eq!((agent.heal(fault).landed, flow.receive().len()), (5, 3));
}

#[test]
#[ignore = "needs root"]
fn the_last_of_overlapping_classic_faults_takes_the_qdisc_with_it() {
    let (agents, pair) = ([Agent::classic(), Agent::classic()], Pair::new());
    let before = settings(&pair.near);
    let fault = || PacketEffect::Drop.on(packets(&[]));
    let faults = agents.each_ref().map(|agent| agent.arm(pair.near.target(), fault()));
    for (agent, fault) in agents.into_iter().zip(faults) {
        let evidence = agent.heal(fault);
        assert_eq!((&*evidence.mechanism, evidence.gaps), ("clsact silent drop", vec![]));
    }
    assert_eq!(settings(&pair.near), before);
}

#[test]
#[ignore = "needs root"]
fn a_hook_that_somebody_removes_is_a_gap_and_is_back_for_the_next_fault() {
    let (agent, pair) = (Agent::classic(), Pair::new());
    let flow = pair.flow_to("10.1.0.2");
    let arm = || agent.arm(pair.near.target(), PacketEffect::Drop.on(packets(&[])));
    let fault = arm();
    pair.near.run("tc qdisc del dev wire clsact");
    assert_eq!(agent.heal(fault).gaps[0], "the hook on wire outbound was lost during the fault");
    let fault = arm();
    assert_eq!(flow.exchange(3), 0);
    assert_proven(&agent.heal(fault));
}

#[test]
#[ignore = "needs root"]
fn an_interface_that_appears_is_hooked_whatever_its_name() {
    for agent in [Agent::start(), Agent::classic()] {
        let (near, far) = (Namespace::new(), Namespace::new());
        let fault = agent.arm(near.target(), PacketEffect::Drop.on(packets(&["10.1.0.2"])));
        let ip = |before: &str, after: &str| {
            let mut command = Command::new("ip");
            command.args(before.split(' ')).arg(OsStr::from_bytes(b"\xff$(x)'-"));
            assert!(near.enter(|| command.args(after.split(' ')).status()).unwrap().success());
        };
        ip("link add name", &format!("type veth peer wire netns {}", far.path().display()));
        ip("link property add dev", "altname plain");
        eventually("its hooks", || hooked_sides(&near, "plain") == 2);
        ip("address add 10.1.0.1/24 dev", "scope global");
        ip("link set dev", "up");
        far.run("ip address add 10.1.0.2/24 dev wire");
        far.run("ip link set wire up");
        let flow = Flow::new(&near, &far, "10.1.0.2");
        flow.send(5);
        eventually("resolution", || far.run("ip neighbour").contains("lladdr"));
        assert_eq!(flow.receive(), [0; 0]);
        let evidence = agent.heal(fault);
        assert_proven(&evidence);
        assert_eq!((evidence.landed, flow.exchange(1)), (5, 1));
    }
}

#[test]
#[ignore = "needs root"]
fn an_interface_that_carried_packets_before_it_was_hooked_is_a_gap() {
    let (agent, near, far) = (Agent::start(), Namespace::new(), Namespace::new());
    let fault = agent.arm(near.target(), PacketEffect::Drop.on(packets(&["10.1.0.2"])));
    signal(agent.pid(), Signal::SIGSTOP);
    let pair = Pair::joining(near, far);
    pair.flow_to("10.1.0.2");
    signal(agent.pid(), Signal::SIGCONT);
    let gaps = agent.heal(fault).gaps;
    assert!(gaps[0].starts_with("wire carried up to ") && gaps.len() == 1, "{gaps:?}");
}

#[test]
#[ignore = "needs root"]
fn an_interface_that_leaves_the_namespace_leaves_the_fault() {
    let (agent, pair, elsewhere) = (Agent::start(), Pair::new(), Namespace::new());
    let fault = agent.arm(pair.near.target(), PacketEffect::Drop.on(packets(&[])));
    pair.near.run(&format!("ip link set wire netns {}", elsewhere.path().display()));
    elsewhere.run("ip address add 10.1.0.1/24 dev wire");
    elsewhere.run("ip link set wire up");
    let flow = Flow::new(&elsewhere, &pair.far, "10.1.0.2");
    eventually("traffic", || flow.exchange(1) > 0);
    let evidence = agent.heal(fault);
    assert_eq!((evidence.lapsed_at, evidence.gaps), (None, vec![]));
}

#[test]
#[ignore = "needs root"]
fn an_interface_without_an_ethernet_header_takes_every_effect() {
    for agent in [Agent::start(), Agent::classic()] {
        let (pair, tunnel) = Pair::tunnelled();
        for peer in ["10.1.0.2", "fd01::2"] {
            let flow = pair.flow_to(peer);
            for (side, other) in
                [(&pair.near, peer.to_owned()), (&pair.far, peer.replace('2', "1"))]
            {
                for (effect, arrive) in
                    [(PacketEffect::Drop, 0), (delay(1), 5), (PacketEffect::Duplicate, 10)]
                {
                    let fault = agent.arm(side.target(), effect.on(packets(&[&other])));
                    flow.send(5);
                    tunnel.flush();
                    assert_eq!(flow.receive_at_least(arrive).len(), arrive);
                    assert_eq!(agent.heal(fault).landed, 5);
                    tunnel.flush();
                    assert_eq!(flow.receive(), [0; 0]);
                }
            }
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_packet_that_passes_stacked_interfaces_is_judged_once() {
    for stack in [
        &["ip link add upper link wire type macvlan"][..],
        &["ip link add upper type bridge mcast_snooping 0", "ip link set wire master upper"],
    ] {
        let (agent, pair) = (Agent::start(), Pair::new());
        pair.near.run("ip address flush dev wire");
        stack.iter().for_each(|command| _ = pair.near.run(command));
        pair.near.run("ip address add 10.1.0.1/24 dev upper");
        pair.near.run("ip link set upper up");
        let flows = [pair.flow_to("10.1.0.2"), Flow::new(&pair.far, &pair.near, "10.1.0.1")];
        for (flow, direction) in flows.iter().zip([Direction::Out, Direction::In]) {
            let half = PacketSelection { probability: 0.5, direction, ..packets(&["10.1.0.2"]) };
            for (effect, sign) in [(PacketEffect::Drop, -1), (PacketEffect::Duplicate, 1)] {
                let fault = agent.arm(pair.near.target(), effect.on(half.clone()));
                flow.send(100);
                let (evidence, arrived) = (agent.heal(fault), flow.receive().len());
                assert_eq!(evidence.matched, 100);
                assert_eq!(arrived as i64, 100 + sign * evidence.landed as i64);
            }
        }
    }
}
