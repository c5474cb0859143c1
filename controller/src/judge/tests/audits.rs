//! Red flags, and signs of a weak oracle.

use super::*;
use crate::{base::text::joined, workloads::WORKLOADS};

#[test]
fn each_red_flag_bars_a_pass() {
    let weak = |reason, spoil: fn(&mut Facts)| {
        assert_verdict(&spoiled(spoil), Verdict::OracleTooWeak, reason)
    };
    weak("0 read, 60 write succeeded in all", |facts| {
        facts.operations.retain(|op| op.op_type != "read")
    });
    weak("0 attempts on n1", |facts| {
        facts.operations.iter_mut().for_each(|op| op.node_seen = Some("n2".into()))
    });
    weak("0 read, 0 write succeeded after", |facts| facts.operations.truncate(60));
    weak("R6: the shortest run had 11.0 s", |facts| {
        replace(facts, |it| matches!(it, Fact::WorkloadEnded), 11 * SECOND, Fact::WorkloadEnded);
    });
    weak("did not recover: stuck", |facts| {
        let stuck = Fact::NotRecovered { cause: "stuck".into(), diverged: false };
        replace(facts, |fact| matches!(fact, Fact::Recovered), 13 * SECOND, stuck);
    });
    weak("n3 exited with code 2", |facts| {
        let fact = Fact::NodeExited { node: "n3".into(), exit: Exit::Code(2) };
        facts.events.insert(5, Stamped { at: 4 * SECOND, fact });
    });
    weak("cut short", |facts| {
        facts.events.push(Stamped {
            at: 16 * SECOND,
            fact: Fact::CutShort { cause: "lost".into(), interrupted: false },
        });
    });
}

#[test]
fn a_call_that_a_fault_catches_under_way_is_an_attempt() {
    let judged = spoiled(|facts| {
        facts.operations.iter_mut().for_each(|op| op.node_seen = Some("n2".into()));
        let caught = &mut facts.operations[19];
        (caught.node_seen, caught.timeout_marker) = (Some("n1".into()), true);
        (caught.complete_ts, caught.output) = (None, Value::Null);
    });
    assert_eq!(judged.verdict, Verdict::PassSmoke);
}

#[test]
fn a_pass_needs_each_kind_during_the_faults_unless_they_are_an_outage() {
    let no_writes = |_, facts: &mut Facts| {
        let during = |op: &Operation| (2 * SECOND..=7 * SECOND).contains(&op.invoke_ts);
        facts.operations.retain(|op| !during(op) || op.op_id == 21);
        facts.operations[20].output = 9.into();
        facts.operations.remove(21);
    };
    let judged = play(PLAN, &manifest(Tier::Smoke), no_writes);
    assert_verdict(&judged, Verdict::OracleTooWeak, "1 read, 0 write succeeded during the faults");
    let declared = play(&format!("{PLAN}outage = true"), &manifest(Tier::Smoke), no_writes);
    assert_eq!(declared.verdict, Verdict::PassSmoke);
}

#[test]
fn load_that_is_far_below_its_plan_is_a_red_flag() {
    let at = |rate: &str| {
        let plan = PLAN.replace("clients = 8", &format!("clients = 8, rate = {rate}"));
        play(&plan, &manifest(Tier::Smoke), |_, _| {})
    };
    assert_verdict(&at("21"), Verdict::OracleTooWeak, "had 10 operations, of 21 planned");
    assert_eq!(at("20").verdict, Verdict::PassSmoke);
}

#[test]
fn weak_oracles_keep_only_a_serious_claim_from_hardening() {
    let open = |plan: &str| {
        let judged = play(plan, &manifest(Tier::Hardening), |_, _| {});
        (judged.verdict, joined(judged.audits.iter().filter(|it| it.open).map(|it| it.id), " "))
    };
    assert_eq!(open(PLAN), (Verdict::PartialModel, "W6 W7 W16".into()));
    assert_eq!(open(&PLAN.replace("safety", "liveness")).0, Verdict::PassHardening);
    let boundary = PLAN.replace("\"safety\"", "'boundary'\nany_size = true");
    assert_eq!(open(&boundary), (Verdict::PartialSurface, "W6 W7 W10 W12 W13 W16".into()));
    let logs = PLAN.replace(
        "checkers = [\"linearizable\"]",
        "oracle = [{ kind = 'log', require = 'leader' }]",
    );
    assert_eq!(open(&logs), (Verdict::PartialSurface, "W2 W6 W7".into()));
}

#[test]
fn every_checker_that_a_plan_can_name_tells_good_from_bad() {
    for (model, _) in WORKLOADS {
        for level in &crate::workloads::levels_of(*model) {
            let plan =
                PLAN.replace("\"etcd\"", "'model'").replace("\"register\"", &format!("'{model}'"));
            let plan = parsed(&plan.replace("\"linearizable\"", &format!("'{level}'")));
            let found = checkers::calibrate(&plan.scenarios[0].workload, *level);
            assert!(found.flags_known_bad && !found.flags_known_good, "{model} {level}");
        }
    }
}
