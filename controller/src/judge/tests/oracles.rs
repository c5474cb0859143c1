//! Where oracles have to keep from a false FAIL or a false PASS.

use landfall_checker::Validity;

use super::*;
use crate::{
    base::Anomaly,
    facts::{Difference, Replay},
    oracles::Check,
};

fn with(oracle: &str, spoil: impl Fn(&mut Facts)) -> Check {
    let plan = PLAN.replace("checkers = [\"linearizable\"]", &format!("oracle = [{{ {oracle} }}]"));
    let judged = play(&plan, &manifest(Tier::Smoke), |_, facts| spoil(facts));
    judged.runs.iter().find(|run| run.purpose == Purpose::Seed).unwrap().checks[0].clone()
}

fn refuse(facts: &mut Facts, is_refused: impl Fn(&Operation) -> bool) {
    for op in facts.operations.iter_mut().filter(|op| is_refused(op)) {
        (op.error, op.output) = (Some("refused".into()), Value::Null);
    }
}

fn on_n1(op: &Operation, from: u64, to: u64) -> bool {
    op.node_seen.as_deref() == Some("n1") && (from * SECOND..to * SECOND).contains(&op.invoke_ts)
}

#[test]
fn recovery_fails_only_on_an_attempt_that_failed_after_the_bound() {
    const RULE: &str = "kind = 'recovery', within = '2s'";
    assert_eq!(with(RULE, |facts| refuse(facts, |op| on_n1(op, 2, 8))).result, Validity::Valid);
    assert_eq!(
        with(RULE, |facts| refuse(facts, |op| on_n1(op, 2, 10))).anomalies,
        [Anomaly::SlowRecovery]
    );
    assert_eq!(
        with(RULE, |facts| refuse(facts, |op| on_n1(op, 2, 99))).anomalies,
        [Anomaly::NoRecovery]
    );
    let unasked = with(RULE, |facts| facts.operations.retain(|op| !on_n1(op, 7, 11)));
    assert_eq!(unasked.result, Validity::Unknown);
}

#[test]
fn a_call_without_an_answer_counts_against_a_latency_limit() {
    let time_out = |facts: &mut Facts| {
        for op in facts.operations.iter_mut().step_by(40) {
            (op.complete_ts, op.timeout_marker) = (None, true);
        }
    };
    assert_eq!(with("kind = 'slo', p99 = '10ms'", |_| {}).result, Validity::Valid);
    assert_eq!(with("kind = 'slo', p99 = '10ms'", time_out).anomalies, [Anomaly::SloMissed]);
    assert_eq!(
        with("kind = 'slo', p99 = '10ms', during = 'faults'", time_out).result,
        Validity::Unknown
    );
}

#[test]
fn a_baseline_decides_only_when_its_interval_is_on_one_side() {
    let slowed = |factor: fn(u64) -> u64| {
        with("kind = 'baseline', metric = 'p50', ratio = 2", move |facts| {
            let is_baseline =
                matches!(facts.events[0].fact, Fact::Began { purpose: Purpose::Baseline, .. });
            for op in &mut facts.operations {
                op.complete_ts =
                    Some(op.invoke_ts + 1_000 * if is_baseline { 1 } else { factor(op.op_id) });
            }
        })
    };
    let results = [|_| 1, |_| 3, |id| if id < 60 { 1 } else { 3 }]
        .map(|factor: fn(u64) -> u64| slowed(factor).result);
    assert_eq!(results, [Validity::Valid, Validity::Invalid, Validity::Unknown]);
}

#[test]
fn a_starved_or_failing_group_is_unfair() {
    assert_eq!(with("kind = 'fairness'", |_| {}).result, Validity::Valid);
    let starved =
        with("kind = 'fairness'", |facts| facts.operations.retain(|op| !on_n1(op, 1, 99)));
    assert!(starved.violations[0].explanation[0].starts_with("n1 has 0.14 of the mean throughput"));
    let failing = with("kind = 'fairness'", |facts| refuse(facts, |op| op.op_id == 4));
    assert_eq!(failing.violations[0].explanation, ["n2 had 1 errors, and may have 0."]);
}

#[test]
fn a_write_that_lands_late_is_no_replay_divergence() {
    let replayed_as = |value: u64| {
        with("kind = 'replay'", |facts| {
            let late = &mut facts.operations[118];
            (late.complete_ts, late.timeout_marker, late.key) = (None, true, "k1".into());
            let difference = Some(Difference {
                node: "n1".into(),
                key: "k1".into(),
                live: 58.into(),
                replayed: value.into(),
            });
            let fact =
                Fact::Replayed { oracle: 1, outcome: Ok(Replay { compared: 1, difference }) };
            facts.events.push(Stamped { at: 16 * SECOND, fact });
        })
    };
    assert_eq!(
        [59, 57].map(|value| replayed_as(value).result),
        [Validity::Unknown, Validity::Invalid]
    );
}

fn end_with(facts: &mut Facts, fact: Fact) {
    replace(facts, |fact| matches!(fact, Fact::Recovered), 13 * SECOND, fact);
}

fn not_recovered(diverged: bool) -> Fact {
    Fact::NotRecovered { cause: "n3 is behind".into(), diverged }
}

/// Each node in turn is read after the workload.
fn read_at_the_end(facts: &mut Facts, key: &str, values: [u64; 3]) {
    for (value, node) in values.into_iter().zip(1..) {
        let op_id = facts.operations.len() as u64 + 1;
        facts.operations.push(Operation {
            op_id,
            invoke_ts: op_id * SECOND / 10,
            complete_ts: Some(op_id * SECOND / 10 + 1),
            op_type: "read".into(),
            key: key.into(),
            output: value.into(),
            node_seen: Some(format!("n{node}")),
            ..Operation::default()
        });
    }
}

#[test]
fn a_lost_write_is_a_fail_however_the_nodes_ended() {
    let plan = PLAN.replace("\"linearizable\"", "'no-lost-ack'");
    for ending in [Fact::Recovered, not_recovered(true), not_recovered(false)] {
        let judged = play(&plan, &manifest(Tier::Smoke), |_, facts| {
            go_stale(facts);
            end_with(facts, ending.clone());
        });
        assert_verdict(&judged, Verdict::FailReproducible, "lost-write");
    }
}

#[test]
fn a_run_that_broke_off_shows_what_nobody_wrote_but_no_loss() {
    let plan = PLAN.replace("\"linearizable\"", "'no-lost-ack'");
    let last_read = |value: u64| {
        play(&plan, &manifest(Tier::Smoke), |_, facts| {
            facts.operations[119].output = value.into();
            end_with(facts, Fact::CutShort { cause: "n3 is gone".into(), interrupted: false });
        })
    };
    assert_verdict(&last_read(58), Verdict::OracleTooWeak, "n3 is gone");
    assert_verdict(&last_read(999), Verdict::FailReproducible, "unwritten-value");
}

#[test]
fn a_replica_that_may_lag_behind_a_dead_node_shows_no_loss() {
    let plan = PLAN.replace("\"linearizable\"", "'no-lost-ack'");
    let judged = play(&plan, &manifest(Tier::Smoke), |_, facts| {
        facts.operations[119].output = 58.into();
        end_with(facts, not_recovered(false));
        facts.events.push(Stamped { at: 13 * SECOND, fact: Fact::MayLag });
    });
    assert_verdict(&judged, Verdict::OracleTooWeak, "n3 is behind");
}

#[test]
fn nodes_that_never_agree_fail_any_scenario_with_their_reads_as_the_witness() {
    let plan = PLAN.replace("checkers = [\"linearizable\"]", "oracle = [{ kind = 'exits' }]");
    let differing_on = |key: Option<&str>| {
        play(&plan, &manifest(Tier::Smoke), |_, facts| {
            read_at_the_end(facts, "k1", [1, 1, 2]);
            read_at_the_end(facts, "k2", [3, 3, 3]);
            end_with(facts, not_recovered(true));
            let named = key.map(|key| Fact::Differed { key: key.into() });
            facts.events.extend(named.map(|fact| Stamped { at: 13 * SECOND, fact }));
        })
    };
    let judged = differing_on(Some("k1"));
    assert_verdict(&judged, Verdict::FailReproducible, "divergent-replicas");
    let shown = &judged.deciding().unwrap().violations().next().unwrap().operations;
    assert_eq!(Vec::from_iter(shown.iter().map(|read| read.output.clone())), [1, 1, 2]);
    assert_verdict(&differing_on(None), Verdict::OracleTooWeak, "n3 is behind");
}

#[test]
fn an_invariant_that_is_broken_on_one_node_stands_if_its_command_hangs_on_another() {
    let check = with("kind = 'final-state', run = ['verify']", |facts| {
        facts.outputs.insert("found".into(), "an orphan".into());
        for (node, ending) in [("n1", Err("it hung".into())), ("n2", Ok(1))] {
            let (step, output) = (format!("run-{node}"), "found".into());
            let fact = Fact::Commanded { oracle: 1, step, output, ending };
            facts.events.push(Stamped { at: 13 * SECOND, fact });
        }
    });
    assert_eq!(check.anomalies, [Anomaly::BrokenInvariant]);
}

#[test]
fn an_audit_has_to_list_each_write_once() {
    let listing = |values: Vec<u64>| {
        with("kind = 'audit', run = ['dump']", |facts| {
            let line = |value| format!("{{\"op_type\":\"write\",\"input\":{value}}}\r\n\n");
            facts.outputs.insert("dump".into(), values.iter().map(line).collect());
            let (step, output) = ("run-n1".into(), "dump".into());
            let fact = Fact::Commanded { oracle: 1, step, output, ending: Ok(0) };
            facts.events.push(Stamped { at: 13 * SECOND, fact });
        })
    };
    assert_eq!(listing((0..60).rev().collect()).result, Validity::Valid);
    assert_eq!(listing((1..60).collect()).anomalies, [Anomaly::UnauditedWrite]);
    assert_eq!(listing((0..60).chain([7]).collect()).anomalies, [Anomaly::RepeatedWrite]);
    assert_eq!(listing((0..61).collect()).anomalies, [Anomaly::UnsentWrite]);
}

#[test]
fn a_line_that_follows_a_fault_is_under_test_before_the_clients_begin() {
    let printed_at = |at| {
        with("kind = 'log', forbid = 'torn'", |facts| {
            replace(
                facts,
                |it| matches!(it, Fact::WorkloadStarted),
                8 * SECOND,
                Fact::WorkloadStarted,
            );
            facts.logs.insert("n1".into(), vec![LogLine { at, text: "a torn page".into() }]);
        })
    };
    let results = [SECOND, 3 * SECOND].map(|at| printed_at(at).result);
    assert_eq!(results, [Validity::Valid, Validity::Invalid]);
}

#[test]
fn a_run_that_was_killed_during_a_fault_accuses_nobody() {
    for oracle in ["kind = 'exits'", "kind = 'slo', error_share = 0.0, during = 'aftermath'"] {
        let check = with(oracle, |facts| {
            refuse(facts, |op| on_n1(op, 2, 99));
            facts.events.truncate(5);
            let exit = Fact::NodeExited { node: "n1".into(), exit: Exit::Signal(9) };
            let end = Fact::CutShort { cause: "killed".into(), interrupted: false };
            facts.events.extend([exit, end].map(|fact| Stamped { at: 6 * SECOND, fact }));
        });
        assert_eq!(check.result, Validity::Unknown);
    }
}

#[test]
fn nodes_whose_reads_all_go_to_the_leader_cannot_be_compared() {
    let plan = PLAN.replace("checkers = [\"linearizable\"]", "oracle = [{ kind = 'final-state' }]");
    let plan = plan.replace("\"etcd\"", "\"nats\"").replace("\"register\"", "\"log\"");
    let judged =
        play(&plan.replace("clients = 8", "clients = 6"), &manifest(Tier::Smoke), |_, _| {});
    assert_verdict(&judged, Verdict::OracleTooWeak, "the leader answers every node's reads");
}
