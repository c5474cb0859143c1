//! Each kind of packet fault through `landfall inject`, checked against what a receiver gets.

use std::{
    fs,
    io::{ErrorKind, Read, Write},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use landfall_testkit::{
    network::{Namespace, receive_at_least},
    process::{KillOnDrop, cgroup_of},
};

use crate::{
    lan::{Endpoint, Injected, Lan, lost_links},
    support::{assert_refused, inject, number},
};

const SENT: u64 = 400;

/// A fault on the first of three hosts, and a socket on each.
struct ThreeHosts {
    lan: Lan,
    near: Endpoint,
    far: Endpoint,
    bystander: Endpoint,
}

impl ThreeHosts {
    fn new(prefix: &str) -> Self {
        let lan = Lan::new(3);
        let Ok([near, far, bystander]) = <[_; 3]>::try_from(lan.endpoints(prefix)) else {
            panic!()
        };
        Self { lan, near, far, bystander }
    }

    fn arm(&self, words: &str) -> Injected {
        Injected::arm_for_json(&format!("{words} --netns {}", self.lan.hosts[0].path().display()))
    }
}

#[test]
#[ignore = "needs root"]
fn loss_comes_in_seeded_bursts_and_spares_other_peers() {
    let hosts @ ThreeHosts { near, far, bystander, .. } = &ThreeHosts::new("10.1.0.");
    let arrived = |seed: u64| {
        let fault = hosts
            .arm(&format!("loss --peer 10.1.0.3/31 --probability 0.5 --burst 8 --seed {seed}"));
        near.count_to(far, SENT);
        let (arrived, evidence) = (far.numbers(), fault.proven());
        assert_eq!(
            (number(&evidence["spared"]), &evidence["kind"]),
            (arrived.len() as u64, &"drop".into())
        );
        assert_eq!(evidence["by_peer"]["10.1.0.2"], SENT - arrived.len() as u64);
        arrived
    };
    let first = arrived(1);
    assert!(!first.is_empty() && first.chunk_by(|a, b| a + 1 == *b).all(|run| run.len() % 8 == 0));
    assert!(arrived(1) == first && arrived(2) != first);

    let fault = hosts.arm("drop --peer 10.1.0.0/31 --peer 10.1.0.2");
    [far, bystander].iter().for_each(|to| near.count_to(to, SENT));
    assert_eq!([far, bystander].map(|to| to.numbers().len() as u64), [0, SENT]);
    assert_eq!(fault.proven()["landed"], SENT);
}

#[test]
#[ignore = "needs root"]
fn only_the_named_port_protocol_and_direction_are_hit() {
    let hosts = ThreeHosts::new("fd01::");
    let port = hosts.far.address().port();
    let endpoints = [&hosts.near, &hosts.far, &hosts.bystander];
    let endpoints = endpoints.map(|endpoint| Endpoint(endpoint.0.try_clone().unwrap()));
    let fault = hosts.arm(&format!("drop --port {port} --protocol udp --direction in"));
    assert_eq!(lost_links(&endpoints), [(1, 0)]);
    assert_eq!(fault.proven()["landed"], 1);

    let fault = hosts.arm("drop --protocol tcp");
    assert_eq!(lost_links(&endpoints), []);
    let run = fault.heal();
    assert!(run.code == Some(3) && run.json()["doubts"].to_string().contains("fd01::2"), "{run:?}");
}

#[test]
#[ignore = "needs root"]
fn delayed_packets_arrive_late_and_in_order() {
    let hosts @ ThreeHosts { near, far, .. } = &ThreeHosts::new("10.1.0.");
    let (fault, sent_at) = (hosts.arm("delay --by 60ms --jitter 10ms"), Instant::now());
    near.count_to(far, SENT);
    far.0.peek(&mut [0]).unwrap();
    assert!(sent_at.elapsed() >= Duration::from_millis(50));
    assert_eq!(far.await_numbers(SENT), Vec::from_iter(0..SENT));
    let evidence = fault.proven();
    assert_eq!([&evidence["landed"], &evidence["overflowed"]], [SENT, 0]);
    assert!(number(&evidence["total_hold"]) >= SENT * 50_000_000, "{evidence}");
}

#[test]
#[ignore = "needs root"]
fn a_full_queue_is_reported_and_healing_flushes_it() {
    let ThreeHosts { lan, near, far, .. } = &ThreeHosts::new("10.1.0.");
    let fault = Injected::arm(&format!(
        "delay --by 1m --queue 10 --netns {}",
        lan.hosts[0].path().display()
    ));
    lan.hosts[0].await_detour(25, || near.count_to(far, 25));
    assert_eq!(far.numbers(), [0; 0]);
    let run = fault.heal();
    assert_eq!(far.numbers(), Vec::from_iter(0..10));
    let words = Vec::from_iter(run.stdout.split_whitespace()).join(" ");
    for row in ["overflowed 15", "flushed 10", "mean hold", "not proven 15 of 25 escaped"] {
        assert!(words.contains(row), "{run:?}");
    }
}

#[test]
#[ignore = "needs root"]
fn duplicated_packets_arrive_twice() {
    let hosts @ ThreeHosts { near, far, .. } = &ThreeHosts::new("fd01::");
    let fault = hosts.arm("duplicate --probability 0.5");
    far.count_to(near, SENT);
    let (evidence, mut arrived) = (fault.proven(), near.numbers());
    assert_eq!(evidence["landed"], arrived.len() as u64 - SENT);
    arrived.sort_unstable();
    assert!(arrived.chunk_by(u64::eq).all(|copies| copies.len() <= 2));
    arrived.dedup();
    assert_eq!(arrived, Vec::from_iter(0..SENT));
}

#[test]
#[ignore = "needs root"]
fn reordering_lands_on_the_packets_that_were_overtaken() {
    let hosts @ ThreeHosts { near, far, .. } = &ThreeHosts::new("10.1.0.");
    let fault = hosts.arm("reorder --by 100ms");
    near.count_to(far, SENT);
    let mut arrived = far.await_numbers(SENT);
    let overtaken = |at: &usize| arrived[..*at].iter().any(|earlier| *earlier > arrived[*at]);
    assert_eq!(fault.proven()["landed"], (0..arrived.len()).filter(overtaken).count());
    arrived.sort_unstable();
    assert_eq!(arrived, Vec::from_iter(0..SENT));
}

#[test]
#[ignore = "needs root"]
fn corruption_reaches_the_application_only_if_asked_to() {
    let hosts @ ThreeHosts { near, far, .. } = &ThreeHosts::new("10.1.0.");
    let outcome = |option: &str| {
        let fault = hosts.arm(&format!("corrupt --probability 0.5 {option}"));
        (0..SENT).for_each(|_| near.send(far, &[0; 8]));
        let evidence = fault.proven();
        let flipped = Vec::from_iter(far.numbers().into_iter().map(u64::count_ones));
        let with = |bits| flipped.iter().filter(|found| **found == bits).count() as u64;
        (number(&evidence["landed"]), [with(0), with(1)])
    };
    let (landed, arrived) = outcome("");
    assert_eq!(arrived, [SENT - landed, 0]);
    let (landed, arrived) = outcome("--delivered");
    assert_eq!(arrived, [SENT - landed, landed]);
}

#[test]
#[ignore = "needs root"]
fn no_more_gets_through_than_the_bandwidth_allows() {
    let hosts @ ThreeHosts { near, far, .. } = &ThreeHosts::new("10.1.0.");
    let (fault, sent_at) = (hosts.arm("bandwidth --rate 100kB/s --queue 100"), Instant::now());
    (0..50).for_each(|number| near.send(far, &[number; 1000]));
    assert!(receive_at_least(&far.0, 50).iter().map(|payload| payload[0]).eq(0..50));
    assert!(sent_at.elapsed() >= Duration::from_millis(490));
    let evidence = fault.proven();
    assert_eq!([&evidence["matched"], &evidence["overflowed"]], [50, 0]);
}

#[test]
#[ignore = "needs root"]
fn a_reset_reaches_both_ends_of_its_connection_and_no_other() {
    let hosts = ThreeHosts::new("10.1.0.");
    let (mut hit, mut spared) = (hosts.lan.dial(0, 1), hosts.lan.dial(0, 2));
    let fault = hosts.arm("reset --peer 10.1.0.2");
    for end in [&mut hit[0], &mut spared[0]] {
        end.write_all(b"x").unwrap();
    }
    for end in &mut hit {
        assert_eq!(end.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    }
    assert_eq!(spared[1].read(&mut [0]).unwrap(), 1);
    assert!(fault.proven()["by_peer"]["10.1.0.2"].is_u64());
}

#[test]
#[ignore = "needs root"]
fn a_flapping_fault_comes_and_goes() {
    let hosts @ ThreeHosts { near, far, .. } = &ThreeHosts::new("10.1.0.");
    let fault = hosts.arm("drop --flap 20ms/20ms");
    for number in 0..SENT {
        near.send(far, &number.to_be_bytes());
        // Time is the subject: the packets are spread over several flaps.
        thread::sleep(Duration::from_millis(1));
    }
    let arrived = far.numbers();
    assert_eq!(fault.proven()["landed"], SENT - arrived.len() as u64);
    assert!(arrived.chunk_by(|a, b| a + 1 == *b).count() > 2, "{arrived:?}");
}

#[test]
#[ignore = "needs root"]
fn on_loopback_a_process_loses_only_what_it_exchanges_with_its_peer() {
    let host = Namespace::with_loopback();
    let endpoints = [(); 3].map(|()| Endpoint::bind(&host, "127.0.0.1"));
    let holders = endpoints.each_ref().map(|endpoint| endpoint.holder(&host));
    let [target, peer, _] = holders.each_ref().map(|holder| holder.id());
    let fault = Injected::arm_for_json(&format!("drop --pid {target} --peer-pid {peer}"));
    assert_eq!(lost_links(&endpoints), [(0, 1), (1, 0)]);
    assert_eq!(fault.proven()["by_peer"][format!("process {peer}")], 2);
}

#[test]
#[ignore = "needs root"]
fn on_loopback_a_cgroup_loses_its_packets_and_others_keep_theirs() {
    let host = Namespace::with_loopback();
    let (receiver, bystander) =
        (Endpoint::bind(&host, "127.0.0.1"), Endpoint::bind(&host, "127.0.0.1"));
    let group =
        tempfile::TempDir::with_prefix_in("sender-", cgroup_of(std::process::id())).unwrap();
    let port = receiver.address().port();
    let script = format!("read -r; for _ in 1 2 3; do echo >/dev/udp/127.0.0.1/{port}; done");
    let mut sender = host.enter(|| KillOnDrop::piped(Command::new("bash").args(["-c", &script])));
    fs::write(group.path().join("cgroup.procs"), sender.id().to_string()).unwrap();

    let fault = Injected::arm_for_json(&format!("drop --cgroup {}", group.path().display()));
    assert!(sender.wait().unwrap().success());
    bystander.send(&receiver, b"mine");
    let (arrived, run) = (receiver.payloads(), fault.heal());
    fs::remove_dir(group.keep()).unwrap();
    assert_eq!(arrived, [b"mine"]);
    assert!(run.code == Some(0) && run.json()["landed"] == 3, "{run:?}");
}

#[test]
fn options_that_do_not_fit_together_are_refused_before_an_agent_starts() {
    for (words, cause, advice) in [
        ("delay --by 1ms --jitter 2ms", "jitter is longer", "shorten"),
        ("reorder --probability 1", "none is overtaken", "below 1"),
        ("reset --protocol udp", "only TCP", "protocol"),
        ("drop --peer 10.0.0.1 --peer-pid 5", "by address and by process", "one fault"),
        ("duplicate --flap 2s/1s", "never flap", "longer"),
    ] {
        assert_refused(&inject(&format!("{words} --netns no-such --for 1s")), cause, advice);
    }
    for (words, told) in [
        ("bandwidth --netns no-such --rate 10mbps", "is not a rate"),
        ("drop --netns no-such --flap 1s", "two durations"),
        ("drop --netns no-such --cgroup no-such", "cannot be used with"),
        ("drop", "--netns"),
    ] {
        let run = inject(&format!("{words} --for 1s"));
        assert!(run.code == Some(2) && run.stderr.contains(told), "{run:?}");
    }
}
