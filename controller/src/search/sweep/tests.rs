use std::{collections::BTreeSet, path::Path};

use super::{
    causes::{Failure, group},
    novelty::Novelty,
    order::{self, Made},
    plan_writer::PlanWriter,
};
use crate::{
    base::{Anomaly, Role},
    facts::Phase,
    faults::Moment,
    judge::{Action, Attempt, Call, Motive, Point, Site, State},
    plan::{Plan, tests::PLAN},
};

fn call(phase: Phase, syscall: &str, file: &str, nth: u64) -> Call {
    let (syscall, file) = (syscall.into(), file.into());
    Call { phase, syscall, file, is_relative: false, nth, patience_ms: 9_000 }
}

fn point(call: Call, action: Action) -> Point {
    Point { role: Role::Any, site: Site::Call(call), action }
}

fn points() -> Vec<Point> {
    let mut points = Vec::new();
    for phase in [Phase::Steady, Phase::Restart, Phase::StartUp] {
        for (syscall, file) in
            [("write", "wal/1"), ("write", "{a}[b]"), ("fsync", ""), ("rename", "x")]
        {
            for nth in 1..=2 {
                points
                    .extend(Action::ON_CALLS.map(|it| point(call(phase, syscall, file, nth), it)));
            }
        }
    }
    let site = Site::Link { peer: Role::Follower, sends: false };
    points.extend(Action::ON_LINKS.map(|action| Point {
        role: Role::Leader,
        site: site.clone(),
        action,
    }));
    points
}

/// A whole sweep in which all passes, and only `novel` shows something new.
fn sweep(seed: u64, novel: &Point) -> Vec<(Attempt, Motive)> {
    let calls = vec![call(Phase::Restart, "fsync", "repair", 1)];
    let novelty =
        [Novelty::default(), Novelty { signs: vec!["a file".into()], calls, has_exit: true }];
    let (points, mut all) = (points(), Vec::<(Attempt, Motive)>::new());
    loop {
        let made = all.iter().map(|(attempt, motive)| {
            let is_novel = *attempt == novel.clone().into();
            let (id, novelty) =
                (if is_novel { "novel" } else { "dull" }, &novelty[usize::from(is_novel)]);
            Made { id, attempt, motive, state: State::Passed, novelty }
        });
        match order::next(&points, &Vec::from_iter(made), seed) {
            Some(next) => all.push(next),
            None => return all,
        }
    }
}

fn failed_sync() -> Point {
    point(call(Phase::Steady, "fsync", "", 1), Action::Error)
}

#[test]
fn kinds_come_first_then_neighbours_of_news_then_pairs_and_nothing_twice() {
    let all = sweep(1, &failed_sync());
    let kinds = BTreeSet::from_iter(points().iter().map(Point::kind));
    let (first, rest) = all.split_at(kinds.len());
    assert_eq!(BTreeSet::from_iter(first.iter().map(|(it, _)| it.point.kind())), kinds);
    assert!(first.is_sorted_by_key(|(attempt, _)| attempt.point.phase()));

    let (near, motives) = (Motive::Near("novel".into()), rest.iter().map(|(_, motive)| motive));
    assert_eq!(Vec::from_iter(motives.take(4)), [&near, &near, &Motive::Pair, &Motive::Remaining]);
    assert!(rest[..2].iter().all(|(attempt, _)| attempt.point.is_near(&failed_sync())));

    let times = |wanted: &Attempt| all.iter().filter(|(attempt, _)| attempt == wanted).count();
    assert!(points().into_iter().all(|point| times(&point.into()) == 1));
    let repair = point(call(Phase::Restart, "fsync", "repair", 1), Action::KillAfter);
    assert_eq!(times(&Attempt { point: repair, after: Some(failed_sync()) }), 1);
    assert!(all == sweep(1, &failed_sync()) && all != sweep(2, &failed_sync()));
}

#[test]
fn every_attempt_is_a_plan_with_its_faults_and_a_recovery_oracle_and_no_statistics() {
    let own =
        "oracle = [{ kind = 'slo', p50 = '1ms' }]\narm = [{ id = 'a' }, { id = 'b' }]\ncheckers =";
    let read = |text: &str| Plan::of_text(text, Path::new("plan.toml"), Path::new("/")).unwrap();
    let plan = read(&PLAN.replace("checkers =", own));
    let writer = PlanWriter::new(&plan, &plan.scenarios[1]).unwrap();
    for (attempt, _) in sweep(1, &failed_sync()).into_iter().step_by(3) {
        let [scenario] = &read(&writer.attempt("P1", &attempt).unwrap()).scenarios[..] else {
            panic!()
        };
        let expected = match (&attempt.after, attempt.point.phase()) {
            (None, Phase::StartUp) => &[Moment::StartUp][..],
            (None, Phase::Steady) => &[Moment::Timed],
            _ => &[Moment::Timed, Moment::Recovery],
        };
        assert_eq!(
            Vec::from_iter(scenario.faults.iter().map(|it| it.moment)),
            expected,
            "{attempt}"
        );
        assert!(scenario.id == "P1/b" && scenario.checkers == plan.scenarios[1].checkers);
        assert!(scenario.oracles.len() == 1 && scenario.has_recovery_oracle());
    }
}

#[test]
fn failures_share_a_cause_if_one_explains_all_their_anomalies() {
    let on = |syscall, action| point(call(Phase::Steady, syscall, "wal/1", 1), action);
    let (power, kill) = (on("write", Action::PowerLoss), on("write", Action::KillAfter));
    let (bad_write, bad_sync) = (on("write", Action::Error), on("fsync", Action::Error));
    let in_recovery = point(call(Phase::Restart, "rename", "x", 1), Action::Error);
    let failures = [
        ("a", power.clone().into(), "lost", false),
        ("b", on("fsync", Action::PowerLoss).into(), "lost", false),
        ("c", Attempt { point: power.clone(), after: Some(bad_write.clone()) }, "lost", false),
        ("d", kill.clone().into(), "lost", false),
        ("e", bad_sync.into(), "stuck", false),
        ("f", bad_write.into(), "stuck", false),
        ("g", kill.into(), "stale", true),
        ("h", power.clone().into(), "stale", false),
        ("i", power.clone().into(), "lost stale", false),
        ("j", power.clone().into(), "lost stuck", false),
        ("k", in_recovery.clone().into(), "lost", false),
        ("l", in_recovery.into(), "odd", false),
        ("m", power.into(), "lost", false),
    ];
    let anomalies = failures
        .each_ref()
        .map(|it| BTreeSet::from_iter(it.2.split(' ').map(|it| Anomaly::Other(it.into()))));
    let failures =
        failures.iter().zip(&anomalies).map(|((id, attempt, _, needs_no_fault), anomalies)| {
            Failure {
                id,
                attempt: Some(attempt),
                proven: vec![*id != "m", *id != "l"],
                anomalies,
                needs_no_fault: *needs_no_fault,
            }
        });
    let causes = group(failures);
    let members = Vec::from_iter(causes.iter().map(|cause| cause.members.concat()));
    assert_eq!(members, ["abci", "dk", "e", "f", "gh", "j", "l", "m"]);
    let triggers = ["a failed fsync on wal/#", "no fault", "a kill", "a fault that is not proven"];
    assert_eq!([2, 4, 6, 7].map(|at| causes[at].trigger()), triggers);
}
