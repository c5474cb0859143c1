//! Each shape through `landfall inject partition`, checked against who can still reach whom.

use std::{
    io::{ErrorKind, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    thread,
    time::Duration,
};

use landfall_testkit::network::{Namespace, await_delivery};
use serde_json::{Value, json};

use crate::{
    lan::{Endpoint, Injected, Lan, lost_links},
    support::{assert_refused, inject},
};

/// In `words`, `@2` stands for the third member.
fn command(members: &[String], option: &str, words: &str) -> String {
    let named = members.iter().zip(0..);
    let words =
        named.fold(words.to_owned(), |words, (name, at)| words.replace(&format!("@{at}"), name));
    format!("partition {option} {} {words}", members.join(&format!(" {option} ")))
}

fn path(host: &Namespace) -> String {
    host.path().display().to_string()
}

fn paths(lan: &Lan) -> Vec<String> {
    lan.hosts.iter().map(path).collect()
}

fn cut(members: &[String], option: &str, words: &str) -> Injected {
    let fault = Injected::arm(&command(members, option, words));
    // Time is the subject: receivers count only from 50 ms after the cut.
    thread::sleep(Duration::from_millis(50));
    fault
}

fn arm(lan: &Lan, words: &str) -> Injected {
    cut(&paths(lan), "--netns", &format!("{words} --json"))
}

fn named(links: &[(usize, usize)], names: &[String]) -> Value {
    links.iter().map(|(from, to)| json!({ "from": names[*from], "to": names[*to] })).collect()
}

#[test]
#[ignore = "needs root"]
fn each_shape_cuts_the_links_that_it_reports_and_no_others() {
    let lan = Lan::new(5);
    let families = ["10.1.0.", "fd01::"].map(|prefix| lan.endpoints(prefix));
    // How many members the first fails to reach, and then the others in rising order.
    for (words, unreached) in [
        ("--shape isolate --target @0", [4, 1, 1, 1, 1]),
        ("--shape halves --target @0", [3, 2, 2, 2, 3]),
        ("--shape minority --target @3 --target @4", [2, 2, 2, 3, 3]),
        ("--shape majority --target @0", [3, 3, 3, 3, 4]),
        ("--shape bridge --target @0", [0, 2, 2, 2, 2]),
        ("--shape ring", [2, 2, 2, 2, 2]),
        ("--shape one-way --target @0", [4, 0, 0, 0, 0]),
        ("--shape one-way --target @0 --direction in", [0, 1, 1, 1, 1]),
        ("--group @0 --group @1,@2", [2, 0, 0, 1, 1]),
        ("--link @0->@1 --link @0<->@2", [2, 0, 0, 0, 1]),
    ] {
        let fault = arm(&lan, words);
        let [lost, lost_over_ipv6] = families.each_ref().map(|endpoints| lost_links(endpoints));
        let evidence = fault.proven();
        let mut found = [0, 1, 2, 3, 4].map(|at| lost.iter().filter(|link| link.0 == at).count());
        found[1..].sort_unstable();
        assert_eq!((found, &lost_over_ipv6), (unreached, &lost), "{words}");
        assert_eq!(evidence["links"], named(&lost, &paths(&lan)), "{words}");
        assert_eq!(evidence["landed"], 2 * lost.len(), "{words}");
    }
    assert_eq!(lost_links(&families[0]), []);
}

#[test]
#[ignore = "needs root"]
fn established_connections_are_cut_whoever_dialled_and_resume_after() {
    let lan = Lan::new(2);
    let mut ends = Vec::from_iter([lan.dial(0, 1), lan.dial(1, 0)].into_iter().flatten());
    let fault = arm(&lan, "--shape isolate --target @0");
    ends.iter_mut().for_each(|end| end.write_all(b"x").unwrap());
    await_delivery();
    for end in &mut ends {
        end.set_nonblocking(true).unwrap();
        assert_eq!(end.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    }
    fault.proven();
    for end in &mut ends {
        end.set_nonblocking(false).unwrap();
        assert_eq!(end.read(&mut [0]).unwrap(), 1);
    }
}

#[test]
#[ignore = "needs root"]
fn a_flapping_partition_is_proven_although_packets_cross_in_between() {
    let (lan, sent) = (Lan::new(2), 1_000_u64);
    let endpoints = lan.endpoints("10.1.0.");
    let fault = arm(&lan, "--shape flapping --target @1 --flap 200ms/100ms");
    for number in 0..sent {
        endpoints[0].send(&endpoints[1], &number.to_be_bytes());
        // Time is the subject: the packets are spread over several flaps.
        thread::sleep(Duration::from_millis(1));
    }
    let (arrived, evidence) = (endpoints[1].numbers(), fault.proven());
    assert_eq!(evidence["landed"], sent - arrived.len() as u64);
    assert!(arrived.chunk_by(|a, b| a + 1 == *b).count() > 1 && evidence["kind"] == "flapping");
}

#[test]
#[ignore = "needs root"]
fn a_partition_of_one_port_leaves_the_others_open() {
    let lan = Lan::new(2);
    let (cut, open) = (lan.endpoints("10.1.0."), lan.endpoints("10.1.0."));
    let fault = arm(&lan, &format!("--shape halves --port {}", cut[0].address().port()));
    assert_eq!((lost_links(&cut), lost_links(&open)), (vec![(0, 1), (1, 0)], vec![]));
    assert_eq!(fault.proven()["landed"], 2);
}

#[test]
#[ignore = "needs root"]
fn processes_on_loopback_are_partitioned_by_their_sockets() {
    let host = Namespace::with_loopback();
    let endpoints = [(); 4].map(|()| Endpoint::bind(&host, "127.0.0.1"));
    let holders = Vec::from_iter(endpoints[..3].iter().map(|endpoint| endpoint.holder(&host)));
    let pids = Vec::from_iter(holders.iter().map(|holder| holder.id().to_string()));
    let fault = cut(&pids, "--pid", "--shape isolate --target @1 --json");
    let (lost, evidence) = (lost_links(&endpoints), fault.proven());
    assert_eq!(lost, [(0, 1), (1, 0), (1, 2), (2, 1)]);
    let names = Vec::from_iter(pids.iter().map(|pid| format!("process {pid}")));
    assert_eq!((&evidence["links"], &evidence["landed"]), (&named(&lost, &names), &json!(4)));
}

#[test]
#[ignore = "needs root"]
fn a_member_on_which_nothing_landed_leaves_the_partition_unproven() {
    let lan = Lan::new(3);
    let (endpoints, paths) = (lan.endpoints("10.1.0."), paths(&lan));
    let fault = cut(&paths, "--netns", "--shape majority");
    assert_eq!(lost_links(&endpoints[..2]).len(), 2);
    let run = fault.heal();
    let doubt = format!("nothing landed on {}\n", paths[2]);
    assert!(run.code == Some(3) && run.stdout.ends_with(&doubt), "{run:?}");
}

#[test]
#[ignore = "needs root"]
fn what_crosses_a_partition_through_a_nat_counts_as_escaped() {
    let lan = Lan::new(4);
    let families = ["10.1.0.", "fd01::"].map(|prefix| lan.endpoints(prefix));
    // The first two are members, the third is the NAT and the fourth a client.
    lan.masquerade(2, 1);
    let cut = |words: &str| cut(&paths(&lan)[..2], "--netns", &format!("{words} --json"));
    for endpoints in &families {
        let [first, second, router, client] = &endpoints[..] else { panic!() };
        let disguised = SocketAddr::new(router.address().ip(), second.address().port());
        for (words, sender, crosses) in [
            ("--shape halves", first, true),
            ("--shape halves", client, false),
            ("--link @1->@0", first, false),
        ] {
            let fault = cut(words);
            second.send(first, b"lost");
            // A member that sends the same to a stranger is not taken for their sender.
            first.count_to(client, 5);
            for number in 0..5_u64 {
                sender.0.send_to(&number.to_be_bytes(), disguised).unwrap();
            }
            assert_eq!(second.numbers().len(), 5);
            let evidence = fault.heal().json();
            let expected = (&json!(!crosses), &json!(if crosses { 5 } else { 0 }));
            assert_eq!((&evidence["proven"], &evidence["escaped"]), expected, "{words}");
        }
    }

    let listener = lan.hosts[1].enter(|| TcpListener::bind("10.1.0.2:7")).unwrap();
    let mut dialled = lan.hosts[0].enter(|| TcpStream::connect("10.1.0.3:7")).unwrap();
    let mut accepted = listener.accept().unwrap().0;
    for (port, crosses) in [(7, true), (8, false)] {
        let (fault, mut data) = (cut(&format!("--link @0->@1 --port {port}")), vec![0; 1 << 20]);
        thread::scope(|scope| {
            scope.spawn(|| dialled.write_all(&vec![1; 1 << 20]).unwrap());
            accepted.read_exact(&mut data).unwrap();
        });
        let evidence = fault.heal().json();
        assert_eq!(evidence["escaped"].as_u64().unwrap() > 0, crosses, "{evidence}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_crossing_is_found_among_more_flows_than_a_frame_holds() {
    let lan = Lan::new(4);
    let endpoints = lan.endpoints("10.1.0.");
    lan.masquerade(2, 1);
    let fault = cut(&paths(&lan)[..2], "--netns", "--shape halves --json");
    for port in 1..=10_000 {
        endpoints[0].0.send_to(b"?", ("10.1.0.4", port)).unwrap();
    }
    endpoints[0].0.send_to(b"!", ("10.1.0.3", endpoints[1].address().port())).unwrap();
    assert_eq!((endpoints[1].payloads().len(), &fault.heal().json()["escaped"]), (1, &json!(1)));
}

#[test]
#[ignore = "needs root"]
fn members_that_their_addresses_cannot_tell_apart_are_refused() {
    let (lan, bare) = (Lan::new(2), Namespace::with_loopback());
    let halve = |paths: &[String]| inject(&command(paths, "--netns", "--shape halves --for 1s"));
    assert_refused(&halve(&[path(&lan.hosts[0]), path(&bare)]), "has no address", "--pid");
    lan.hosts[1].run("ip address add 10.1.0.1/32 dev wire");
    assert_refused(&halve(&paths(&lan)), "both have the address 10.1.0.1", "--peer");
}

#[test]
fn a_partition_that_cannot_be_made_is_refused_before_an_agent_starts() {
    let members = ["no-a", "no-b", "no-c"].map(String::from);
    for (words, cause, advice) in [
        ("--for 1s --shape ring", "too few", "4 or more"),
        ("--for 1s --shape isolate", "needs a target", "name one"),
        ("--for 1s --shape isolate --target d", "\"d\" is not a member", "no-a, no-b, no-c"),
        ("--for 1s --shape halves --direction in", "only the shape one-way", "leave it out"),
        ("--for 1s --shape halves --netns @0", "a member twice", "once"),
        ("--for 1s --shape halves --flap 50ms/1s", "on so briefly", "200ms"),
        ("--for 1s --shape flapping --target @0", "never flap", "longer"),
        ("--for 1s --group @0,@1", "two or more groups", "--group"),
        ("--for 1s --group @0,@1 --group @1", "named twice", "once"),
        ("--for 9ms --link @0->@1", "so short", "200ms"),
    ] {
        assert_refused(&inject(&command(&members, "--netns", words)), cause, advice);
    }
}

#[test]
fn a_member_inside_another_is_refused() {
    let members =
        [std::process::id(), std::os::unix::process::parent_id()].map(|it| it.to_string());
    let refused = inject(&command(&members, "--pid", "--shape halves --for 1s"));
    assert_refused(&refused, "holds another member, or is inside one", "apart");
}
