//! Bad frames, and the limits on connections and faults.

use std::{
    fs,
    io::{Read, Write},
    net::Shutdown,
};

use landfall_protocol::{Fault, Request, ToAgent, VERSION, frame};
use landfall_testkit::eventually;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use crate::{
    fixtures::{Daemon, HELLO, answer, ask, create_lab},
    support::{Agent, node},
};

#[test]
#[ignore = "needs root"]
fn bad_frames_are_refused_and_other_connections_go_on() {
    let daemon = Daemon::start(&[]);
    let (bystander, deep) = (daemon.bridge(), [&[0, 0, 4, 0][..], &[b'['; 1_024]].concat());
    for (bytes, cause) in [
        (&b"GET / HTTP/1.1"[..], "over the limit of 1048576"),
        (b"\0\0\0\x02{]", "unreadable frame"),
        (b"\0\0\0\0", "unreadable frame"),
        (b"\0\0\0\x09{", "unreadable frame"),
        (&deep, "unreadable frame"),
    ] {
        let mut stream = daemon.dial();
        stream.write_all(bytes).and_then(|()| stream.shutdown(Shutdown::Write)).unwrap();
        assert!(answer(&mut stream).unwrap_err().contains(cause));
    }
    assert_eq!(ask(&mut daemon.dial(), Request::Clock).unwrap_err(), "no greeting");
    let release = env!("CARGO_PKG_VERSION");
    assert_eq!(
        ask(&mut daemon.dial(), Request::Hello { version: 99 }).unwrap_err(),
        format!(
            "the controller speaks protocol version 99, and this agent, of release {release}, \
             version {VERSION}"
        )
    );
    let clock = bystander.connection.measure_clock().unwrap();
    assert!(clock.offset.unsigned_abs() <= clock.error, "one host has one clock: {clock:?}");
}

#[test]
#[ignore = "needs root"]
fn a_connection_that_never_greets_or_stops_inside_a_frame_is_ended() {
    let daemon = Daemon::start(&["--silence-limit", "1s"]);
    let [mute, mut chatty, mut halting] = [(); 3].map(|()| daemon.dial());
    halting.write_all(b"\0\0\0\x09{").unwrap();
    eventually("the end", || frame::write(&mut chatty, &ToAgent::Heartbeat).is_err());
    let late = "no greeting within 1s";
    for (mut stream, cause) in [(mute, late), (chatty, late), (halting, "unfinished after 1s")] {
        assert!(answer(&mut stream).unwrap_err().ends_with(cause));
        assert!(!matches!(stream.read(&mut [0]), Ok(1)));
    }
}

#[test]
#[ignore = "needs root"]
fn a_connection_beyond_the_limit_is_refused_until_another_has_ended() {
    let daemon = Daemon::start(&[]);
    let mut streams = Vec::from_iter((0..64).map(|_| daemon.greeted()));
    let refusal = ask(&mut daemon.dial(), HELLO).unwrap_err();
    assert_eq!(refusal, "the agent has 64 connections, which is its limit");
    streams[0].shutdown(Shutdown::Write).unwrap();
    assert_eq!(streams[0].read(&mut [0]).unwrap(), 0);
    daemon.greeted();
}

#[test]
#[ignore = "needs root"]
fn a_fault_beyond_the_limit_is_refused_until_another_is_healed() {
    let agent = Agent::start();
    create_lab(&agent.connection, &[]);
    let prepare = || agent.connection.prepare(node(), Fault::Restart).unwrap();
    let faults = [(); 1_024].map(|()| prepare());
    assert_eq!(agent.refusal(node(), Fault::Restart), "1024 faults at once");
    agent.heal(faults[0]);
    prepare();
}

#[test]
#[ignore = "needs root"]
fn out_of_descriptors_it_says_so_and_then_serves_again() {
    let daemon = Daemon::start(&[]);
    let mut bystander = daemon.greeted();
    let is_free = |fd: &u64| fs::read_link(format!("/proc/{}/fd/{fd}", daemon.pid())).is_err();
    let maximum = getrlimit(Resource::Nofile).maximum;
    let allow = |current| {
        let pid = Pid::from_raw(daemon.pid().cast_signed());
        prlimit(pid, Resource::Nofile, Rlimit { current, maximum }).unwrap();
    };
    allow((0..).find(is_free));
    let refusal = ask(&mut daemon.dial(), HELLO).unwrap_err();
    assert!(refusal.contains("Too many open files"), "{refusal}");
    allow(maximum);
    ask(&mut bystander, Request::Clock).unwrap();
    daemon.greeted();
}
