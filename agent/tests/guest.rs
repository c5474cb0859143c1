//! What needs kernel modules that a host may lack. `cargo xtask vm` runs these.

mod support;

use landfall_protocol::{PacketEffect, PacketSelection};
use support::{
    Agent, assert_proven,
    network::{Flow, Pair, delay, packets, transfer},
};

/// Each effect hits each of 100 packets once, at the sender and at the receiver.
fn assert_hit_once(pair: &Pair, from: &str, to: &str) {
    let (agent, flow) = (Agent::start(), Flow::resolved(&pair.near, &pair.far, to));
    for (side, peer) in [(&pair.near, to), (&pair.far, from)] {
        for (effect, sign) in
            [(PacketEffect::Drop, -1), (PacketEffect::Duplicate, 1), (delay(1), 0)]
        {
            let half = PacketSelection { probability: 0.5, ..packets(&[peer]) };
            let fault = agent.arm(side.target(), effect.on(half));
            flow.send(100);
            let (evidence, arrived) = (agent.heal(fault), flow.receive().len() as i64);
            assert_proven(&evidence);
            let expected = 100 + sign * evidence.landed as i64;
            assert_eq!((evidence.matched, arrived), (100, expected));
        }
    }
}

fn address_upper(pair: &Pair) {
    for (side, host) in [(&pair.near, 1), (&pair.far, 2)] {
        side.run(&format!("ip address add 10.2.0.{host}/24 dev upper"));
        side.run("ip link set upper up");
    }
}

#[test]
fn packets_of_a_doubly_tagged_vlan_are_hit_once() {
    let pair = Pair::new();
    for side in [&pair.near, &pair.far] {
        side.run("ip link add outer link wire up type vlan protocol 802.1ad id 5");
        side.run("ip link add upper link outer type vlan id 6");
    }
    address_upper(&pair);
    assert_hit_once(&pair, "10.2.0.1", "10.2.0.2");
}

#[test]
fn packets_inside_a_tunnel_are_hit_once() {
    let pair = Pair::new();
    pair.near.run("ip link add upper type ipip local 10.1.0.1 remote 10.1.0.2");
    pair.far.run("ip link add upper type ipip local 10.1.0.2 remote 10.1.0.1");
    address_upper(&pair);
    let (agent, data) = (Agent::start(), vec![7; 1 << 20]);
    let fault = agent.arm(pair.far.target(), delay(1).on(packets(&["10.2.0.1"])));
    assert!(transfer(pair.connect("10.2.0.2"), &data) == data);
    assert_proven(&agent.heal(fault));
    assert_hit_once(&pair, "10.2.0.1", "10.2.0.2");
}

#[test]
fn the_users_netem_goes_on_working_under_a_fault() {
    let pair = Pair::new();
    let (agent, flow) = (Agent::start(), pair.flow_to("10.1.0.2"));
    pair.near.run("tc qdisc add dev wire root netem duplicate 100%");
    let fault = agent.arm(pair.near.target(), PacketEffect::Duplicate.on(packets(&["10.1.0.2"])));
    flow.send(10);
    let early = flow.receive_at_least(40).len();
    assert_eq!((agent.heal(fault).landed, early + flow.receive().len()), (10, 40));
}

#[test]
fn a_packet_whose_route_steers_a_tunnel_escapes_the_detour() {
    let (agent, pair) = (Agent::start(), Pair::new());
    pair.near.run("ip link add upper type vxlan external dstport 4789");
    pair.far
        .run("ip link add upper address 2:0:0:0:0:9 type vxlan id 5 remote 10.1.0.1 dstport 4789");
    address_upper(&pair);
    pair.near.run("ip route add 10.2.0.2 encap ip id 5 dst 10.1.0.2 dev upper");
    pair.near.run("ip neighbour add 10.2.0.2 lladdr 2:0:0:0:0:9 dev upper");
    let flow = pair.flow_to("10.2.0.2");
    let fault = agent.arm(pair.near.target(), delay(1).on(packets(&["10.2.0.2"])));
    assert_eq!((flow.exchange(5), agent.heal(fault).escaped.unwrap()), (5, 5));
}
