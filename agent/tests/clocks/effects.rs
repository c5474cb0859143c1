//! What a target reads under each kind of wrong clock.

use std::{thread::sleep, time::Duration};

use landfall_protocol::{
    Clock, ClockFault, Event, Fault, LabNetwork, Launch, Target, monotonic_now,
};
use landfall_testkit::eventually;

use crate::{
    ClockReader, HOUR, MONOTONIC, SECOND, Seen, WALL, ahead, an_hour_ahead, assert_landed,
    support::{
        Agent, example, in_guest,
        victim::{calls, fail},
    },
};

#[test]
#[ignore = "needs root"]
fn every_way_to_read_the_date_is_shifted_and_nothing_else() {
    let (agent, mut victim, mut bystander) =
        (Agent::start(), ClockReader::start(), ClockReader::start());
    let untouched = victim.vdso();
    for (offset, said) in [(HOUR + 123_456_789, "+3600.123 s"), (-9_000 * HOUR, "-32400000.000 s")]
    {
        let fault = agent.arm(victim.target(), Fault::Clock(ahead(offset)));
        // Also the coarse clock and TAI; then the monotonic, raw and boot clocks.
        for clock in [WALL, "5", "11", "gettimeofday", "time"] {
            assert!(victim.is_off_by(clock, offset) && bystander.is_off_by(clock, 0), "{clock}");
        }
        assert!([MONOTONIC, "4", "7"].iter().all(|clock| victim.is_off_by(clock, 0)));
        let evidence = agent.heal(fault);
        assert_landed(&evidence);
        assert_eq!((evidence.landed, evidence.escaped), (5, Some(10)));
        assert_eq!(
            evidence.read_back,
            [format!("inside the target, the wall clock was off by {said}")]
        );
        assert!(victim.is_off_by(WALL, 0) && victim.vdso() == untouched);
    }
}

#[test]
#[ignore = "needs root"]
fn landed_equals_the_wrong_reads_of_threads_forks_and_new_programs() {
    let (agent, mut victim) = (Agent::start(), ClockReader::start());
    let (fault, times) =
        (agent.arm(victim.target(), an_hour_ahead()), if in_guest() { 100 } else { 500 });
    let mut wrong = 0;
    for how in ["here", "child", "program", "child", "program"] {
        let seen = victim.read(how, 4, times, WALL);
        assert!(seen.wrong == seen.reads && seen.is_off_by(HOUR), "{how}: {seen:?}");
        wrong += seen.wrong;
    }
    let evidence = agent.heal(fault);
    assert_landed(&evidence);
    assert_eq!((evidence.landed, wrong), (20 * times, 20 * times));
    assert_eq!(evidence.series.landed.iter().sum::<u64>(), wrong);
    assert_eq!(evidence.escaped, Some(2 * wrong));
    assert_eq!((evidence.by_process.len(), evidence.caveats.len()), (3, 0), "{evidence:?}");
}

#[test]
#[ignore = "needs root"]
fn a_fault_on_a_clock_that_nobody_reads_is_not_proven() {
    let (agent, mut victim) = (Agent::start(), ClockReader::start());
    let fault = agent.arm(victim.target(), an_hour_ahead());
    victim.read("here", 1, 10, MONOTONIC);
    assert!(agent.heal(fault).doubts()[0].contains("no read of that clock"));
}

#[test]
#[ignore = "needs root"]
fn a_clock_drifts_at_its_rate_without_a_step_back() {
    let (agent, mut victim) = (Agent::start(), ClockReader::start());
    for rate in [0.0, 0.25, 3.0] {
        let fault = agent
            .connection
            .prepare(victim.target(), Fault::Clock(ClockFault { rate, ..ahead(-HOUR) }));
        let (fault, before) = (fault.unwrap(), monotonic_now());
        agent.connection.arm(&[fault], before + 60 * SECOND as u64).unwrap();
        let armed = monotonic_now();
        victim.begin("here", 2, "5");
        // Time is the subject: the drift grows with it.
        sleep(Duration::from_millis(300));
        assert_eq!(victim.finish().backwards, 0);
        let shortest = monotonic_now() - armed;
        let Seen { shift: [least, most], .. } = victim.read("here", 1, 1, WALL);
        let mut drift =
            [shortest, monotonic_now() - before].map(|it| ((rate - 1.0) * it as f64) as i64 - HOUR);
        drift.sort();
        assert!(
            most + 1_024 >= drift[0] && least <= drift[1],
            "{rate}: {least} to {most}, not {drift:?}"
        );
        assert_landed(&agent.heal(fault));
    }
}

#[test]
#[ignore = "needs root"]
fn a_strobe_lands_on_just_the_reads_that_were_wrong() {
    let (agent, mut victim) = (Agent::start(), ClockReader::start());
    let fault = agent
        .arm(victim.target(), Fault::Clock(ClockFault { strobe: Some(10_000_000), ..ahead(HOUR) }));
    victim.begin("here", 1, WALL);
    victim.await_seen("two steps back", |seen| seen.backwards > 1);
    let (seen, evidence) = (victim.finish(), agent.heal(fault));
    assert_landed(&evidence);
    assert_eq!((evidence.landed, evidence.spared), (seen.wrong, seen.reads - seen.wrong));
}

#[test]
#[ignore = "needs root"]
fn the_monotonic_clock_never_runs_backwards_and_ends_true() {
    let (agent, mut victim) = (Agent::start(), ClockReader::start());
    let untouched = victim.vdso();
    let monotonic = |offset, rate| ClockFault { clock: Clock::Monotonic, rate, ..ahead(offset) };
    // The last has a lead that healing waits for, and so undoes the redirect.
    for (clock, fault) in [
        (MONOTONIC, monotonic(SECOND, 1.0)),
        ("7", monotonic(0, 0.1)),
        ("6", monotonic(SECOND / 10, 1.0)),
    ] {
        victim.begin("here", 3, clock);
        let id = agent.arm(victim.target(), Fault::Clock(fault));
        victim.await_seen("a wrong read", |seen| seen.wrong > 0);
        let evidence = agent.heal(id);
        assert_landed(&evidence);
        if fault.offset == SECOND {
            assert!(evidence.caveats[0].contains("1.0 s ahead at the heal"), "{evidence:?}");
            // Time is the subject: at half speed, the lead is gone after twice its length.
            sleep(Duration::from_millis(2_100));
        }
        let seen = victim.finish();
        assert!(seen.backwards == 0 && seen.wrong > 0 && seen.is_off_by(0), "{fault:?}: {seen:?}");
    }
    assert!(victim.vdso() == untouched);
}

#[test]
#[ignore = "needs root"]
fn a_node_that_is_started_meanwhile_has_the_wrong_time_from_its_first_read() {
    let agent = Agent::start();
    agent.connection.create_lab(vec!["n1".into()], LabNetwork::Loopback).unwrap();
    let fault = agent.arm(Target::Node("n1".into()), an_hour_ahead());
    let arguments = vec!["here 1 1 0".into()];
    let launch = Launch { program: example("clock_reader"), arguments, ..Launch::default() };
    for _ in 0..5 {
        agent.connection.start_node("n1", Some(launch.clone())).unwrap();
        let (mut seen, mut has_exited) = (None::<Seen>, false);
        eventually("the node's answer and exit", || {
            match agent.events.try_recv() {
                Ok(Event::Log { line, .. }) => seen = serde_json::from_str(&line).unwrap(),
                Ok(Event::Exited { .. }) => has_exited = true,
                _ => {}
            }
            seen.is_some() && has_exited
        });
        assert!(seen.unwrap().is_off_by(HOUR));
    }
    let evidence = agent.heal(fault);
    assert_landed(&evidence);
    assert_eq!(evidence.landed, 5);
}

#[test]
#[ignore = "needs root"]
fn a_clock_fault_shares_a_target_with_a_syscall_fault_and_a_pause() {
    let (agent, mut victim) = (Agent::start(), ClockReader::start());
    let untouched = victim.vdso();
    let stepping = agent.arm(victim.target(), fail(calls("rename")));
    let pause = agent.arm(victim.target(), Fault::Pause);
    let clock = agent.arm(victim.target(), an_hour_ahead());
    assert!(agent.refusal(victim.target(), an_hour_ahead()).contains("already has a clock fault"));
    victim.0.send("here 1 1 0");
    assert_landed(&agent.heal(pause));
    assert!(serde_json::from_str::<Seen>(&victim.0.answer()).unwrap().is_off_by(HOUR));
    assert!(victim.read("program", 1, 1, WALL).is_off_by(HOUR));
    assert_landed(&agent.heal(clock));
    assert!(victim.is_off_by(WALL, 0) && victim.vdso() == untouched);
    assert_eq!(agent.heal(stepping).gaps, [""; 0]);
}

#[test]
#[ignore = "needs root"]
fn a_new_program_joins_a_slow_monotonic_clock_where_that_is() {
    let (agent, mut victim) = (Agent::start(), ClockReader::start());
    let slow = ClockFault { clock: Clock::Monotonic, rate: 0.0, ..ahead(0) };
    let fault = agent.arm(victim.target(), Fault::Clock(slow));
    // Time is the subject: the stopped clock falls behind by this much.
    sleep(Duration::from_millis(500));
    assert!(victim.read("program", 1, 1, MONOTONIC).shift[0] < -SECOND / 2);
    assert_landed(&agent.heal(fault));
}
