use landfall_protocol::{Loss, Persistence};

use super::*;
use crate::{
    facts::{Aim, Recovery, Trouble},
    oracles::Ext4Comparison,
};

/// In the good run, 24 was acknowledged before this, and the write of 25 is under way.
const CUT: Nanos = 5 * SECOND;
const RECOVERED: Nanos = 13 * SECOND + SECOND / 2;

fn read(at: Nanos, value: u64) -> Operation {
    Operation {
        op_id: at,
        invoke_ts: at,
        complete_ts: Some(at + 1),
        op_type: "read".into(),
        output: value.into(),
        ..Operation::default()
    }
}

fn recovery(cut: Nanos, operations: Vec<Operation>) -> Recovery {
    let (persistence, loss) = (Persistence::Posix, Loss::Everything);
    Recovery { cut, persistence, loss, lost: 1, operations, trouble: None }
}

fn reading(aim: Aim, value: u64) -> Trial {
    Trial { aim, recoveries: vec![recovery(CUT, vec![read(RECOVERED, value)])] }
}

fn refusing(aim: Aim) -> Trial {
    let cause = "n1 exited with code 1 at its start".into();
    let trouble = Some(Trouble { cause, may_lag: true, ..Trouble::default() });
    Trial { aim, recoveries: vec![Recovery { trouble, ..recovery(CUT, Vec::new()) }] }
}

fn explored(trials: &[Trial], spoil: impl Fn(&mut Facts)) -> JudgedScenario {
    let plan = PLAN.replace("\"safety\"", "\"durability\"");
    play(&plan, &manifest(Tier::Smoke), |_, facts| {
        let ending = Fact::Explored { states: trials.len(), cut_short: None };
        let events = [(RECOVERED - 1, Fact::Exploring), (14 * SECOND - 1, ending)];
        facts.events.extend(events.map(|(at, fact)| Stamped { at, fact }));
        facts.events.sort_by_key(|event| event.at);
        facts.trials = trials.to_vec();
        spoil(facts);
    })
}

fn judged(trials: &[Trial]) -> JudgedScenario {
    explored(trials, |_| ())
}

#[test]
fn a_state_is_held_to_the_history_up_to_its_cut() {
    let sound = judged(&[reading(Aim::Search, 24), reading(Aim::Search, 25)]);
    assert_verdict(&sound, Verdict::PassSmoke, "crash states recovered: 2");
    // The first was overwritten before the cut, and the second was written only after it.
    for value in [23, 26] {
        let failed = judged(&[reading(Aim::Search, value), reading(Aim::Confirm, value)]);
        assert!(failed.verdict.is_fail(), "{value}: {}", failed.reason);
        let state = failed.runs[0].violations().next().unwrap().crash_state.clone().unwrap();
        assert!(state.cut == CUT && !state.is_second_crash && !state.is_minimal);
    }
}

#[test]
fn a_second_crash_may_not_undo_what_the_first_recovery_showed() {
    let twice = |cut| {
        let mut trial = reading(Aim::Confirm, 25);
        trial.recoveries.push(recovery(cut, vec![read(RECOVERED + 1_000, 24)]));
        judged(&[Trial { aim: Aim::Search, ..trial.clone() }, trial])
    };
    let failed = twice(RECOVERED + 100);
    let state = failed.runs[0].violations().next().unwrap().crash_state.clone().unwrap();
    assert!(failed.verdict.is_fail() && state.is_second_crash);
    assert!(matches!(state.ext4, Ext4Comparison::NotTried));
    assert!(twice(RECOVERED - 100).verdict.is_pass());
}

#[test]
fn a_state_fails_only_if_it_does_so_twice() {
    let once = judged(&[reading(Aim::Search, 23), reading(Aim::Confirm, 24)]);
    assert_verdict(&once, Verdict::PartialModel, "did not a second time");
    let once =
        judged(&[refusing(Aim::Search), reading(Aim::Confirm, 24), reading(Aim::Search, 24)]);
    assert_verdict(&once, Verdict::PartialModel, "did not a second time");
    let twice = judged(&[refusing(Aim::Search), refusing(Aim::Confirm)]);
    assert!(twice.verdict.is_fail() && twice.reason.contains("no-recovery"), "{}", twice.reason);
}

#[test]
fn a_search_that_shows_nothing_is_no_pass() {
    let weak = Verdict::OracleTooWeak;
    assert_verdict(&judged(&[]), weak, "no state could be recovered");
    let elsewhere = judged(&[reading(Aim::Control, 59), reading(Aim::Search, 59)]);
    assert_verdict(&elsewhere, weak, "outside their volumes");
    let mut garbled = reading(Aim::Search, 24);
    garbled.recoveries[0].operations[0].op_type = "garbage".into();
    assert_verdict(&judged(&[reading(Aim::Search, 24), garbled]), Verdict::PartialModel, "garbage");
    let unended = explored(&[reading(Aim::Search, 24)], |facts| {
        facts.events.retain(|event| !matches!(event.fact, Fact::Explored { .. }));
    });
    assert_verdict(&unended, Verdict::PartialModel, "did not end");
}

#[test]
fn states_after_a_later_control_can_fail_but_not_pass() {
    let after = |control: u64, value: u64| {
        let [search, confirm] = [Aim::Search, Aim::Confirm].map(|aim| reading(aim, value));
        judged(&[refusing(Aim::Control), reading(Aim::Control, control), search, confirm])
    };
    assert!(after(24, 23).verdict.is_fail());
    assert_verdict(&after(24, 24), Verdict::PartialModel, "only later states were tried");
    assert_verdict(&after(59, 23), Verdict::OracleTooWeak, "outside their volumes");
}

#[test]
fn a_finding_says_whether_a_state_of_ext4_failed_too() {
    let beside = |values: &[u64]| {
        let compared = values.iter().map(|value| reading(Aim::Compare, *value));
        let failed =
            judged(&Vec::from_iter([reading(Aim::Confirm, 23)].into_iter().chain(compared)));
        failed.runs[0].violations().next().unwrap().crash_state.clone().unwrap().ext4
    };
    assert!(matches!(beside(&[]), Ext4Comparison::NotTried));
    assert!(matches!(beside(&[24, 25]), Ext4Comparison::NotShown { states: 2 }));
    assert!(matches!(beside(&[24, 23]), Ext4Comparison::Shown));
}

#[test]
fn nothing_counts_against_a_system_whose_volume_was_lost() {
    let lost = spoiled(|facts| {
        go_stale(facts);
        let fact = Fact::VolumeLost { node: "n1".into() };
        facts.events.insert(6, Stamped { at: 8 * SECOND, fact });
    });
    assert_verdict(&lost, Verdict::OracleTooWeak, "the volume of n1 was lost");
}

#[test]
fn nodes_that_were_only_slower_than_usual_leave_no_doubt() {
    let mut slow = refusing(Aim::Search);
    slow.recoveries[0].trouble.as_mut().unwrap().is_hasty = true;
    assert_verdict(&judged(&[slow, reading(Aim::Confirm, 24)]), Verdict::PassSmoke, "no violation");
}

#[test]
fn each_state_that_is_confirmed_is_reported_even_with_the_same_anomaly() {
    let trials = [reading(Aim::Confirm, 23), reading(Aim::Confirm, 24), reading(Aim::Confirm, 22)];
    let failed = judged(&trials);
    let states = failed.runs[0].violations().flat_map(|violation| &violation.crash_state);
    assert_eq!(Vec::from_iter(states.map(|state| state.number)), [1, 2]);
}
