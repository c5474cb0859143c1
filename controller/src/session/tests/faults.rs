//! Faults begin and end as planned. The fake agent checks that each run heals all of its own.

use landfall_protocol::{PacketEffect, PacketSelection};

use super::*;
use crate::{
    agents::{Fleet, Prepared},
    base::NodeId,
    cluster::Host,
    faults::Effect,
};

const NOT_PROVEN: &str = "INCONCLUSIVE-fault-not-proven";
const THREE: Case = Case { nodes: 3, duration: "3s", ..SOUND };

#[test]
fn a_killed_node_refuses_calls_until_it_is_started_again() {
    let more = &format!("fault = [{KILL}]");
    let run = Case { more, duration: "2s", ..SOUND }.expect("PASS-smoke", "faults proven: 1");
    assert_eq!(
        run.timeline(),
        [
            "0.4 n1 was killed by signal 9",
            "0.4 fault 1 armed: kill n1",
            "0.5 fault 1 ended: 1 landed",
            "0.5 n1 started",
            "2.0 workload ended"
        ]
    );
    let facts = run.facts();
    let failed = facts.operations().filter(|op| !op.succeeded());
    let mut epochs = Vec::from_iter(failed.map(|op| op.to_operation().fault_epoch));
    epochs.dedup();
    assert_eq!(epochs, [Some("1:kill".into())]);
}

#[test]
fn faults_that_overlap_or_lie_minutes_apart_keep_their_times_and_follow_the_leader() {
    let more = "workload.rate = 5\nfault = [
        { kind = 'pause', target = 'leader', at = '10s', for = '60s' },
        { kind = 'stop', target = 'leader', at = '30s', for = '20s' },
        { kind = 'pause', target = 'leader', at = '130s', for = '20s' }]";
    let run = Case { more, duration: "3m", ..THREE }.expect("PASS-smoke", "faults proven: 3");
    assert_eq!(
        run.timeline(),
        [
            "10.0 fault 1 armed: pause n1",
            "30.0 n2 exited with code 0",
            "30.0 fault 2 armed: stop n2",
            "50.0 fault 2 ended: 1 landed",
            "50.0 n2 started",
            "70.0 fault 1 ended: 1 landed",
            "130.0 fault 3 armed: pause n3",
            "150.0 fault 3 ended: 1 landed",
            "180.0 workload ended"
        ]
    );
}

#[test]
fn a_timed_fault_does_not_wait_for_the_end_of_one_in_recovery() {
    let more = &format!(
        "fault = [{KILL}, {{ kind = 'pause', target = 'same', at = 'recovery', for = '2s' }},
        {{ kind = 'command', target = 'n1', run = ['echo', 'ran'], at = '600ms', for = '50ms', \
        witness = {{ log = 'ran', on = 'command' }} }}]"
    );
    let case = Case { more, ..SOUND };
    let timeline = case.run(&case.plan()).timeline();
    let told = |line: &str| timeline.iter().any(|it| it.starts_with(line));
    assert!(told("0.6 fault 3 armed") && told("2.5 fault 2 ended"), "{timeline:#?}");
}

#[test]
fn a_trigger_arms_its_fault_at_the_log_line_or_gives_up() {
    let pause = |line| {
        format!(
            "fault = [{KILL}, {{ kind = 'pause', target = 'n2', at = '100ms', for = '1s', \
             when = {{ log = '{line}', on = 'n1', within = '2s' }} }}]"
        )
    };
    let fired = Case { more: &pause("starting"), ..THREE }.expect("PASS-smoke", "proven: 2");
    assert_eq!(
        fired.timeline()[4..7],
        [
            "0.5 fault 2 triggered by n1",
            "0.5 fault 2 armed: pause n2",
            "1.5 fault 2 ended: 1 landed"
        ]
    );
    let missed = Case { more: &pause("elected"), ..THREE }.expect(NOT_PROVEN, "did not fire");
    assert_eq!(missed.timeline()[4], "2.1 fault 2 failed: the trigger did not fire within 2s");
}

#[test]
fn a_rolling_restart_waits_for_each_node_and_stops_at_one_that_does_not_come_back() {
    let more =
        "fault = [{ kind = 'rolling-restart', target = 'all', at = '1s', ready_within = '5s' }]";
    let starts = |flaw, verdict, reason| {
        let mut timeline = Case { flaw, more, ..THREE }.expect(verdict, reason).timeline();
        timeline.retain(|line| line.ends_with("started"));
        timeline
    };
    let in_turn = ["1.0 n1 started", "1.5 n2 started", "2.0 n3 started"];
    assert_eq!(starts(Flaw::SlowToRestart, "PASS-smoke", ""), in_turn);
    assert_eq!(starts(Flaw::Stuck, NOT_PROVEN, "n1 did not serve within 5s"), in_turn[..1]);
}

#[test]
fn a_fault_that_lands_nothing_proves_nothing() {
    let more = &format!("fault = [{KILL}]");
    Case { flaw: Flaw::Missing, more, ..SOUND }.expect(NOT_PROVEN, "nothing landed");
}

#[test]
fn a_fault_that_is_refused_on_one_node_is_armed_on_none_and_the_next_has_its_turn() {
    let more = &format!(
        "fault = [{{ kind = 'pause', target = 'all', at = '200ms', for = '100ms' }}, {KILL}]"
    );
    let run = Case { flaw: Flaw::Refusing, more, ..THREE }.expect(NOT_PROVEN, "cannot be paused");
    assert_eq!(run.timeline()[0], "0.2 fault 1 failed: n1 cannot be paused");
    assert_eq!(run.scenario["faults"][1]["proven"], true);
}

#[test]
fn an_agent_that_is_lost_ends_the_run_at_once() {
    let more = "fault = [{ kind = 'pause', target = 'n1', at = '400ms', for = '2s' }]";
    let run = Case { flaw: Flaw::Lost, more, ..THREE }.expect(NOT_PROVEN, "the agent was lost");
    let cut_short = run.facts().time_of(|fact| matches!(fact, Fact::CutShort { .. }));
    assert!(cut_short.unwrap() < 700 * MILLISECOND, "{:#?}", run.timeline());
}

#[test]
fn no_host_counts_escapes_before_every_host_drops() {
    let nodes = [1, 2].map(|it| (NodeId::numbered(it), Host { sudo: it == 1, ..Host::default() }));
    let environment = Box::leak(Box::new(Fake::new(Flaw::None, 0)));
    let fleet = Fleet::connect(&nodes, 0, environment, false, drop).unwrap();
    let effects = [PacketEffect::Watch { settle: 0 }, PacketEffect::Drop].map(|effect| {
        nodes.each_ref().map(|(node, _)| Effect::on(node, effect.on(PacketSelection::default())))
    });
    let prepared = Prepared::new(&fleet, effects.into_iter().flatten().collect()).unwrap();
    prepared.arm(Nanos::MAX / 2).unwrap();
    let mut parts = prepared.heal().unwrap();
    assert!(parts.iter().all(|part| part.evidence.armed_at < part.evidence.ended_at), "not armed");
    parts.sort_by_key(|part| part.evidence.armed_at);
    assert_eq!(Vec::from_iter(parts.iter().map(|part| part.watcher)), [false, false, true, true]);
}
