//! Whatever happens to the agent or the tracer, the target gets its true clock back.

use std::{
    process::Command,
    thread::{self, sleep},
    time::{Duration, Instant},
};

use landfall_protocol::{Clock, ClockFault, Fault, LEASE, Target};
use landfall_testkit::{
    TIMEOUT, eventually,
    process::{KillOnDrop, children, signal, state},
    wait_for,
};
use nix::sys::signal::Signal;

use crate::{
    ClockReader, HOUR, MONOTONIC, SECOND, WALL, ahead, an_hour_ahead, assert_landed, other_gaps,
    support::{Agent, in_guest},
};

fn trials(on_a_host: u64) -> u64 {
    if in_guest() { on_a_host / 10 } else { on_a_host }
}

#[test]
#[ignore = "needs root"]
fn a_busy_program_with_signals_lives_through_many_cycles_and_collects_nothing() {
    let (agent, mut victim) = (Agent::start(), ClockReader::start());
    let (untouched, mut landed) = (victim.vdso(), 0);
    victim.begin("deep", 4, WALL);
    for _ in 0..trials(30) {
        assert_eq!(other_gaps(&agent.heal(agent.arm(victim.target(), an_hour_ahead()))), [""; 0]);
    }
    victim.finish();
    victim.begin("signalled", 4, WALL);
    for _ in 0..trials(200) {
        let evidence = agent.heal(agent.arm(victim.target(), an_hour_ahead()));
        assert_eq!(other_gaps(&evidence), [""; 0]);
        landed += evidence.landed;
    }
    let seen = victim.finish();
    // The handler's reads are not among the program's counts.
    assert!((1..=landed).contains(&seen.wrong), "{landed} landed, {seen:?}");
    assert!(victim.is_off_by(WALL, 0) && victim.vdso() == untouched);
}

#[test]
#[ignore = "needs root"]
fn the_time_is_true_again_within_the_lease_whoever_dies_or_freezes() {
    thread::scope(|scope| {
        for (to_agent, to_tracer) in [
            (Some(Signal::SIGKILL), None),
            (Some(Signal::SIGSTOP), None),
            (None, Some(Signal::SIGKILL)),
            (Some(Signal::SIGSTOP), Some(Signal::SIGSTOP)),
        ] {
            scope.spawn(move || {
                let (agent, mut victim) = (Agent::start(), ClockReader::start());
                let untouched = victim.vdso();
                agent.arm(victim.target(), an_hour_ahead());
                assert!(victim.is_off_by(WALL, HOUR));
                to_tracer.into_iter().for_each(|it| signal(agent.helper("tracer"), it));
                to_agent.into_iter().for_each(|it| signal(agent.pid(), it));
                // Time is the subject: the lease bounds the fault.
                sleep(LEASE + Duration::from_millis(100));
                assert!(victim.is_off_by(WALL, 0), "{to_agent:?}, {to_tracer:?}");

                // What a dead tracer has left is inert, and goes with the next fault.
                drop(agent);
                let agent = Agent::start();
                let prepare = || agent.connection.prepare(victim.target(), an_hour_ahead()).ok();
                agent.heal(wait_for("a free target", prepare));
                assert!(victim.vdso() == untouched);
            });
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_tracer_killed_at_any_moment_of_its_work_harms_nobody() {
    let mut random = fastrand::Rng::with_seed(9);
    let agent = Agent::start();
    for trial in 0..trials(100) {
        // One waits in a call, which has to be made again; the other is mostly running.
        let mut victim = ClockReader::start();
        victim.begin("here", 1 + trial % 2, WALL);
        let began = Instant::now();
        agent.heal(agent.arm(victim.target(), an_hour_ahead()));
        let moment = began.elapsed().mul_f64(random.f64());
        let target = victim.target();
        thread::scope(|scope| {
            let cycle = scope.spawn(|| {
                let fault = agent.connection.prepare(target, an_hour_ahead());
                _ = fault.and_then(|fault| agent.connection.heal(&[fault]));
            });
            // A random moment in the tracer's work.
            sleep(moment);
            for tracer in children(agent.pid()) {
                _ = nix::sys::signal::kill(
                    nix::unistd::Pid::from_raw(tracer as i32),
                    Signal::SIGKILL,
                );
            }
            cycle.join().unwrap();
        });
        assert!(victim.finish().is_off_by(0) && victim.is_off_by(WALL, 0), "trial {trial}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_sleep_is_neither_cut_short_nor_begun_anew() {
    let (agent, began) = (Agent::start(), Instant::now());
    let mut sleeper = KillOnDrop::spawn(Command::new("sleep").arg("2"));
    eventually("the sleep", || state(sleeper.id()) == Some('S'));
    let mut cycles = 0;
    while state(sleeper.id()).is_some() {
        let fault = agent.connection.prepare(Target::Process(sleeper.id()), an_hour_ahead());
        cycles += u32::from(fault.is_ok_and(|fault| agent.heal(fault).gaps.is_empty()));
        assert!(began.elapsed() < TIMEOUT, "the sleep was begun anew");
    }
    let (status, lasted) = (sleeper.wait().unwrap(), began.elapsed());
    assert!(status.success() && lasted >= Duration::from_secs(2), "{status} after {lasted:?}");
    assert_ne!(cycles, 0);
}

#[test]
#[ignore = "needs root"]
fn what_cannot_be_done_is_refused() {
    let (agent, mut victim) = (Agent::start(), ClockReader::start());
    assert!(agent.refusal(Target::Process(1), an_hour_ahead()).contains("PID 1"));
    let monotonic = |offset| Fault::Clock(ClockFault { clock: Clock::Monotonic, ..ahead(offset) });
    assert!(agent.refusal(victim.target(), monotonic(-SECOND)).contains("cannot run backwards"));

    let fault = agent.arm(victim.target(), monotonic(100 * SECOND));
    assert!(victim.read("here", 1, 1, MONOTONIC).shift[1] > 99 * SECOND);
    assert_landed(&agent.heal(fault));
    let refusal = agent.connection.prepare(victim.target(), an_hour_ahead()).unwrap_err();
    assert!(refusal.to_string().contains("an earlier fault keeps it wrong"), "{refusal}");
    assert!(
        victim.read("here", 1, 1, MONOTONIC).shift[1] > 50 * SECOND && victim.is_off_by(WALL, 0)
    );
}
