//! What `cargo xtask bench agent` measures, in small and without a clock.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    net::UdpSocket,
    thread,
};

use landfall_protocol::{Event, Fault, LabNetwork, PacketEffect, Target};
use landfall_testkit::{
    eventually,
    network::{Namespace, on_new_thread},
    process::children,
};
use nix::sched::{CloneFlags, setns};
use procfs::process::Process;

use crate::{
    fixtures::{Daemon, Lab, cause},
    support::{
        Agent, in_guest,
        network::{delay, packets},
        shell,
        victim::{self, calls},
    },
};

/// Descriptors, which hold its eBPF maps and programs too, threads and child processes.
fn resources(pid: u32) -> [usize; 3] {
    let count = |folder| fs::read_dir(format!("/proc/{pid}/{folder}")).unwrap().count();
    [count("fd"), count("task"), children(pid).len()]
}

/// Of each thread, which sleeps for as long as its count stands.
fn wake_ups(pid: u32) -> Vec<Option<u64>> {
    let tasks = Process::new(pid.cast_signed()).unwrap().tasks().unwrap();
    tasks.map(|task| task.unwrap().status().unwrap().voluntary_ctxt_switches).collect()
}

#[test]
#[ignore = "needs root"]
fn faults_and_connections_leave_nothing_in_the_daemon_and_it_sleeps_again() {
    let (daemon, elsewhere) = (Daemon::start(&[]), Namespace::new());
    eventually("the first connection's threads", || resources(daemon.pid())[1] == 1);
    let fresh = resources(daemon.pid());
    for _ in 0..if in_guest() { 1 } else { 3 } {
        let agent = daemon.bridge();
        Lab::start(&agent, &[]);
        agent.heal(agent.arm(elsewhere.target(), PacketEffect::Drop.on(packets(&[]))));
        agent.heal(agent.arm(elsewhere.target(), delay(1).on(packets(&[]))));
        for fault in [victim::fail(calls("fdatasync")), Fault::Pause, Fault::Restart] {
            agent.heal(agent.arm(Target::Node("a".into()), fault));
        }
        agent.arm(Target::Node("a".into()), Fault::Pause);
    }
    eventually("the resources of a fresh daemon", || resources(daemon.pid()) == fresh);
    let status = Process::new(daemon.pid().cast_signed()).unwrap().status().unwrap();
    assert!(status.rssanon.unwrap() < 5_000, "{:?} kB of its own", status.rssanon);
    eventually("a sleep that nothing breaks", || {
        let before = wake_ups(daemon.pid());
        // Time is the subject: no timer wakes an idle daemon.
        thread::sleep(landfall_protocol::HEARTBEAT * 2);
        wake_ups(daemon.pid()) == before
    });
}

#[test]
#[ignore = "needs root"]
fn a_large_lab_needs_no_room_in_the_kernels_table_of_neighbours() {
    let (agent, count) = (Agent::start(), if in_guest() { 17 } else { 128 });
    let names = |count| Vec::from_iter((1..=count).map(|number| format!("n{number}")));
    let too_many = agent.connection.create_lab(names(129), LabNetwork::Bridge);
    assert_eq!(cause(too_many), "a lab of 129 nodes");
    let lab = agent.connection.create_lab(names(count), LabNetwork::Bridge).unwrap();
    let script = "ip neighbour show nud permanent; echo end; exec sleep 600";
    agent.connection.start_node("n1", Some(shell(script))).unwrap();
    let pid = agent.await_start();
    let lines = agent.events.iter().map_while(|event| match event {
        Event::Log { line, .. } if line != "end" => Some(line.split(' ').next()?.to_owned()),
        _ => None,
    });
    let others = lab.nodes[1..].iter().map(|node| &node.addresses).chain([&lab.client_addresses]);
    let expected = others.flat_map(|addresses| addresses.iter().take(2).map(ToString::to_string));
    assert_eq!(BTreeSet::from_iter(lines), BTreeSet::from_iter(expected));

    let bind_in = |netns: File| {
        on_new_thread(|| {
            setns(netns, CloneFlags::CLONE_NEWNET).unwrap();
            UdpSocket::bind("0.0.0.0:7").unwrap()
        })
    };
    let namespaces = [format!("/proc/{pid}/ns/net").into(), lab.client_netns];
    let [node, client] = namespaces.map(|path| bind_in(File::open(path).unwrap()));
    client.set_nonblocking(true).and(node.set_nonblocking(true)).unwrap();
    eventually("an answer", || {
        client.send_to(b"?", (lab.nodes[0].addresses[0], 7)).unwrap();
        _ = node.recv_from(&mut [0]).and_then(|(_, from)| node.send_to(b"!", from));
        client.recv(&mut [0]).is_ok()
    });
}
