//! Waits with a deadline. One that kept to the true clock would end early, or take many minutes.

use std::{process::Command, sync::mpsc, time::Duration};

use landfall_protocol::{Clock, ClockFault, Fault, LEASE, Target};
use landfall_testkit::{
    TIMEOUT, eventually,
    process::{LineProcess, signal, state},
};
use nix::sys::signal::Signal;

use crate::{
    HOUR, MONOTONIC, SECOND, WALL, ahead, an_hour_ahead,
    support::{
        Agent, assert_proven, example,
        victim::{calls, fail},
    },
};

const WAYS: [&str; 6] = ["sleep", "futex", "lock", "futexes", "timerfd", "timer"];

/// Drives `examples/sleeper.rs`.
struct Sleeper(LineProcess);

impl Sleeper {
    fn start() -> Self {
        let started = Self(LineProcess::spawn(&mut Command::new(example("sleeper"))));
        started.wait("sleep", WALL, 1);
        started
    }

    fn target(&self) -> Target {
        self.0.process.target()
    }

    fn ask(&self, line: &str) -> String {
        self.0.send(line);
        self.answer()
    }

    fn answer(&self) -> String {
        self.0.answers.recv_timeout(TIMEOUT).expect("the sleeper is stuck or dead")
    }

    fn begin(&self, way: &str, clock: &str, milliseconds: u64) {
        assert_eq!(self.ask(&format!("{way} {clock} {milliseconds}")), "waiting");
    }

    fn fall_asleep(&self, way: &str, clock: &str, milliseconds: u64) {
        self.begin(way, clock, milliseconds);
        eventually("the wait", || state(self.0.process.id()) == Some('S'));
    }

    /// By its own clock.
    fn late_by(&self) -> i64 {
        self.answer().parse().unwrap()
    }

    fn wait(&self, way: &str, clock: &str, milliseconds: u64) {
        self.begin(way, clock, milliseconds);
        let late_by = self.late_by();
        assert!(late_by >= 0, "{way} on clock {clock} ended {} ns early", -late_by);
    }

    fn is_traced(&self) -> bool {
        let process = procfs::process::Process::new(self.0.process.id() as i32).unwrap();
        process.status().unwrap().tracerpid != 0
    }
}

#[test]
#[ignore = "needs root"]
fn every_wait_ends_when_the_targets_clock_shows_its_deadline() {
    let agent = Agent::start();
    let monotonic = |offset, rate| ClockFault { clock: Clock::Monotonic, rate, ..ahead(offset) };
    for (fault, clock, milliseconds) in [
        (ahead(HOUR), WALL, 30),
        (ahead(-HOUR), WALL, 30),
        (ClockFault { rate: 100.0, ..ahead(0) }, WALL, 5_000),
        (monotonic(100 * SECOND, 4.0), MONOTONIC, 100),
        (monotonic(0, 0.25), MONOTONIC, 10),
    ] {
        let sleeper = Sleeper::start();
        let id = agent.arm(sleeper.target(), Fault::Clock(fault));
        for way in WAYS.into_iter().chain((clock == WALL).then_some("queue")) {
            sleeper.wait(way, clock, milliseconds);
        }
        let evidence = agent.heal(id);
        assert_proven(&evidence);
        assert_eq!(evidence.escaped, Some(0));
    }
}

#[test]
#[ignore = "needs root"]
fn a_jump_past_its_deadline_ends_a_wait_that_is_under_way() {
    let agent = Agent::start();
    for way in ["sleep", "futex", "futexes"] {
        let sleeper = Sleeper::start();
        sleeper.fall_asleep(way, WALL, 600_000);
        let fault = agent.arm(sleeper.target(), an_hour_ahead());
        assert!(sleeper.late_by() > 0, "{way}");
        assert_proven(&agent.heal(fault));

        let fault = agent.arm(sleeper.target(), Fault::Clock(ahead(-HOUR)));
        sleeper.fall_asleep(way, WALL, 600_000);
        assert_proven(&agent.heal(fault));
        assert!(sleeper.late_by() > 0, "{way}");
    }
}

#[test]
#[ignore = "needs root"]
fn the_jump_back_at_the_heal_leaves_no_waiting_thread_stuck() {
    let (agent, sleeper) = (Agent::start(), Sleeper::start());
    for way in ["sleep", "futex", "timerfd"] {
        let fault = agent.arm(sleeper.target(), an_hour_ahead());
        sleeper.fall_asleep(way, WALL, 400);
        assert_proven(&agent.heal(fault));
        assert!(!sleeper.is_traced());
        assert!(sleeper.late_by() >= -HOUR, "{way} was cut short");
    }
}

#[test]
#[ignore = "needs root"]
fn a_wait_on_a_clock_that_stands_still_lasts_just_as_long_as_the_tracer() {
    let (agent, sleeper) = (Agent::start(), Sleeper::start());
    agent.arm(sleeper.target(), Fault::Clock(ClockFault { rate: 0.0, ..ahead(0) }));
    sleeper.begin("futex", WALL, 10);
    // Time is the subject: the wait outlasts a lease.
    assert!(sleeper.0.answers.recv_timeout(LEASE + Duration::from_millis(300)).is_err());
    signal(agent.helper("tracer"), Signal::SIGKILL);
    // Its check of its own registers can end it, since nobody is left to put them back.
    let ended = sleeper.0.answers.recv_timeout(TIMEOUT);
    assert_ne!(ended, Err(mpsc::RecvTimeoutError::Timeout));
}

#[test]
#[ignore = "needs root"]
fn waits_follow_a_monotonic_clock_until_it_has_caught_up() {
    let (agent, far, near) = (Agent::start(), Sleeper::start(), Sleeper::start());
    for (sleeper, lead) in [(&far, 300 * SECOND), (&near, SECOND / 2)] {
        let fault = ClockFault { clock: Clock::Monotonic, ..ahead(lead) };
        let fault = agent.arm(sleeper.target(), Fault::Clock(fault));
        sleeper.fall_asleep("futex", MONOTONIC, 200);
        assert_proven(&agent.heal(fault));
        assert!(sleeper.late_by() >= 0);
    }
    assert_eq!(agent.heal(agent.arm(far.target(), fail(calls("rename")))).gaps, [""; 0]);
    drop(agent);
    WAYS.into_iter().for_each(|way| far.wait(way, MONOTONIC, 20));
    eventually("the tracer's end", || !near.is_traced());
}

#[test]
#[ignore = "needs root"]
fn a_deadline_that_is_given_to_io_uring_has_escaped() {
    let (agent, sleeper) = (Agent::start(), Sleeper::start());
    let fault = agent.arm(sleeper.target(), an_hour_ahead());
    for clock in [WALL, MONOTONIC, WALL] {
        sleeper.begin("ring", clock, 10);
        sleeper.answer();
    }
    assert_eq!(agent.heal(fault).escaped, Some(2));
}

#[test]
#[ignore = "needs root"]
fn a_process_with_threads_of_io_uring_takes_the_fault() {
    let (agent, sleeper) = (Agent::start(), Sleeper::start());
    assert_eq!(sleeper.ask("rings"), "started");
    for _ in 0..5 {
        let fault = agent.arm(sleeper.target(), an_hour_ahead());
        sleeper.wait("sleep", WALL, 1);
        let evidence = agent.heal(fault);
        assert_proven(&evidence);
        assert_eq!(evidence.landed, 2);
    }
}
