//! Clock faults on a cgroup, which processes enter and leave.

use std::{fs, path::Path, process::Command, thread::sleep, time::Duration};

use landfall_protocol::{Clock, ClockFault, Fault, Target};
use landfall_testkit::eventually;
use nix::{sys::ptrace, unistd::Pid};

use crate::{
    ClockReader, HOUR, MONOTONIC, SECOND, WALL, ahead, an_hour_ahead, assert_landed,
    support::{Agent, example},
};

fn move_into(victim: &ClockReader, cgroup: &Path) {
    fs::write(cgroup.join("cgroup.procs"), victim.pid().to_string()).unwrap();
}

#[test]
#[ignore = "needs root"]
fn a_process_and_its_children_have_the_wrong_time_only_while_it_is_inside() {
    let (agent, mut victim) = (Agent::start(), ClockReader::start());
    let ([inside, outside], untouched) = (agent.two_cgroups(), victim.vdso());
    move_into(&victim, &inside);
    let fault = agent.arm(Target::Cgroup(inside.clone()), an_hour_ahead());
    assert!(victim.is_off_by(WALL, HOUR));
    move_into(&victim, &outside);
    eventually("its own vDSO", || victim.vdso() == untouched);
    assert!(
        ["here", "child", "program"].iter().all(|how| victim.read(how, 1, 1, WALL).is_off_by(0))
    );
    move_into(&victim, &inside);
    eventually("the wrong time", || victim.is_off_by(WALL, HOUR));
    assert_eq!(agent.heal(fault).landed, 2);
}

#[test]
#[ignore = "needs root"]
fn a_process_that_leaves_with_a_lead_catches_up_while_the_fault_goes_on() {
    let (agent, mut victim) = (Agent::start(), ClockReader::start());
    let [inside, outside] = agent.two_cgroups();
    move_into(&victim, &inside);
    let both = ClockFault { clock: Clock::Both, ..ahead(SECOND / 2) };
    let fault = agent.arm(Target::Cgroup(inside), Fault::Clock(both));
    victim.begin("here", 1, MONOTONIC);
    victim.await_seen("a wrong read", |seen| seen.wrong > 0);
    move_into(&victim, &outside);
    victim.await_seen("the clock catches up", |seen| seen.is_off_by(0));
    assert_eq!(victim.finish().backwards, 0);
    eventually("the true time", || victim.is_off_by(WALL, 0) && victim.is_off_by(MONOTONIC, 0));
    assert_landed(&agent.heal(fault));
}

#[test]
#[ignore = "needs root"]
fn a_newcomer_that_cannot_be_traced_is_a_gap_and_keeps_no_other_out() {
    let (agent, debugged, mut plain) = (Agent::start(), ClockReader::start(), ClockReader::start());
    let [inside, _] = agent.two_cgroups();
    ptrace::seize(Pid::from_raw(debugged.pid() as i32), ptrace::Options::empty()).unwrap();
    let fault = agent.arm(Target::Cgroup(inside.clone()), an_hour_ahead());
    [&debugged, &plain].iter().for_each(|newcomer| move_into(newcomer, &inside));
    eventually("the wrong time", || plain.is_off_by(WALL, HOUR));
    // Time is the subject: an idle process counts as a gap after a second with the true time.
    sleep(Duration::from_millis(1_200));
    let gaps = agent.heal(fault).gaps.join("; ");
    assert!(gaps.contains(&format!("({}) had the true time", debugged.pid())), "{gaps}");
}

#[test]
#[ignore = "needs root"]
fn a_newcomer_that_was_at_work_with_the_true_time_is_a_gap_however_briefly() {
    let agent = Agent::start();
    let [inside, _] = agent.two_cgroups();
    let mut command = Command::new("sh");
    let mut busy =
        ClockReader::of(command.args(["-c", "exec $0 3>/dev/null"]).arg(example("clock_reader")));
    let fault = agent.arm(Target::Cgroup(inside.clone()), an_hour_ahead());
    move_into(&busy, &inside);
    eventually("the wrong time", || busy.is_off_by(WALL, HOUR));
    let gaps = agent.heal(fault).gaps.join("; ");
    assert!(gaps.contains(&format!("({}) had the true time", busy.pid())), "{gaps}");
}

#[test]
#[ignore = "needs root"]
fn a_frozen_process_is_left_alone_until_it_thaws() {
    let (agent, mut victim) = (Agent::start(), ClockReader::start());
    let ([_, own], untouched) = (agent.two_cgroups(), victim.vdso());
    let freeze = |value: &str| fs::write(own.join("cgroup.freeze"), value).unwrap();
    move_into(&victim, &own);
    freeze("1");
    for _ in 0..2 {
        assert_eq!(agent.heal(agent.arm(victim.target(), an_hour_ahead())).gaps, [""; 0]);
    }
    let fault = agent.arm(victim.target(), an_hour_ahead());
    freeze("0");
    eventually("the wrong time", || victim.is_off_by(WALL, HOUR));
    freeze("1");
    assert_eq!(agent.heal(fault).landed, 1);
    freeze("0");
    assert!(victim.is_off_by(WALL, 0) && victim.vdso() == untouched);
}
