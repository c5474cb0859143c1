use std::{
    collections::{BTreeSet, HashSet},
    path::Path,
    time::Duration,
};

use super::{
    causes::{Failure, group, sorts},
    discovery::Discovery,
    novelty::Novelty,
    order::{self, Known, Suspicion},
    plan_writer::PlanWriter,
    record::Batch,
    trial::{self, Outcome, Trial},
};
use crate::{
    base::{Anomaly, Role, Verdict},
    facts::Phase,
    faults::Moment,
    judge::{Action, Attempt, Call, Family, Follows, Motive, Point, Shard, Site, State},
    plan::{Plan, tests::PLAN},
};

const SECOND: u64 = 1_000_000_000;

fn call(phase: Phase, syscall: &str, file: &str, nth: u64) -> Call {
    let (syscall, file) = (syscall.into(), file.into());
    Call { phase, syscall, file, nth, patience_ms: 9_000, ..Call::default() }
}

fn point(call: Call, action: Action) -> Point {
    Point::new(Role::Any, Site::Call(call), action)
}

fn failed_sync() -> Point {
    point(call(Phase::Steady, "fsync", "", 1), Action::Error)
}

/// It has a point of each action.
fn discovery() -> Discovery {
    use Action::*;
    let mut points = Vec::new();
    for phase in [Phase::Steady, Phase::Restart, Phase::StartUp] {
        for (syscall, file) in
            [("write", "wal/1"), ("write", "{a}[b]"), ("fsync", ""), ("rename", "x")]
        {
            let call = call(phase, syscall, file, 1);
            let own = match call.family() {
                Family::Write => &[LastingError, ShortWrite][..],
                Family::Sync => &[LastingError, FailedWriteback, Stall],
                _ => &[],
            };
            let actions = [Error, KillBefore, KillAfter, PowerLoss].iter().chain(own);
            points.extend(actions.map(|action| point(call.clone(), *action)));
        }
    }
    points.push(point(call(Phase::Restart, "read", "*", 1), ShortRead));
    let link = Site::Link { peer: Role::Follower, sends: false };
    let syscalls = Site::Syscalls { syscalls: vec!["munmap".into(), "write".into()] };
    let on_nodes = [
        Kill,
        Outage,
        Stop,
        Pause,
        ClockBack,
        ClockAhead,
        ClockSlow,
        ClockFast,
        FailingDisk,
        FullDisk,
        CrashStates,
        SlowSyncs,
    ];
    for (site, actions) in [
        (link, &[CutBothWays, CutOneWay, CutPartly, Flap, Delay, PacketLoss, Reset][..]),
        (Site::Node, &on_nodes),
        (syscalls, &[SlowRareCalls, StalledThreads]),
        (Site::Files { file: "wal/1".into() }, &[BitFlip, Truncation]),
        (Site::Operation { operation: "defrag".into(), changes_members: false }, &[Operate]),
    ] {
        points.extend(actions.iter().map(|it| Point::new(Role::Follower, site.clone(), *it)));
    }
    let everywhere = Site::Link { peer: Role::All, sends: true };
    points.push(Point::new(Role::All, everywhere.clone(), Delay));
    points.push(Point::new(Role::Leader, everywhere, CutBothWays));
    points.push(Point::new(Role::All, Site::Node, Kill));
    let mut discovery = Discovery { points, is_journalled: true, ..Discovery::default() };
    let inside = (call(Phase::Steady, "write", "db.tmp", 1), 1);
    discovery.add_inside("defrag", vec![inside], Duration::from_secs(1));
    discovery
}

/// What a sweep is run against. Each attempt takes a second.
#[derive(Default)]
struct System {
    /// The first attempt that begins with one of these shows something new.
    novel: Vec<Point>,
    /// Any scenario that has it fails.
    flawed: Option<Point>,
    unreached: Option<Point>,
    /// It has many further points, which need no full load.
    has_frequent_calls: bool,
    shard: Option<Shard>,
}

impl System {
    /// A whole sweep in one lab, with the state in which each point ends.
    fn sweep(&self, seed: u64) -> (Vec<Batch>, Vec<State>) {
        let calls = vec![(call(Phase::Steady, "fsync", "repair", 1), 1)];
        let novel = Novelty { signs: vec!["a file".into()], calls, has_exit: true };
        let dull = Novelty { has_exit: true, ..Novelty::default() };
        let mut discovery = discovery();
        for nth in (1..=100).filter(|_| self.has_frequent_calls) {
            let call = Call { seen: 500, ..call(Phase::Steady, "write", "busy", nth) };
            discovery.points.push(point(call, Action::KillAfter));
        }
        self.shard.into_iter().for_each(|shard| discovery.keep_share(shard));
        let (discovery, anomalies) = (&discovery, &BTreeSet::from([Anomaly::NoRecovery]));
        let mut made = Vec::<(String, Batch, Vec<Outcome>)>::new();
        loop {
            let (mut trials, mut failures, mut witnesses) = (Vec::new(), Vec::new(), Vec::new());
            for (id, batch, outcomes) in &made {
                let flawed =
                    batch.iter().position(|(it, _)| Some(it.first()) == self.flawed.as_ref());
                let verdict = flawed.map_or(Verdict::PassSmoke, |_| Verdict::FailNondeterministic);
                for ((attempt, motive), outcome) in batch.iter().zip(outcomes) {
                    let is_first =
                        trials.iter().all(|it: &Trial| it.attempt.first() != attempt.first());
                    let is_novel = is_first && self.novel.contains(attempt.first());
                    trials.push(Trial {
                        scenario: id,
                        attempt,
                        motive,
                        is_alone: batch.len() == 1,
                        verdict,
                        reason: "",
                        outcome: Some(outcome),
                        novelty: if is_novel { &novel } else { &dull },
                    });
                }
                if let Some(index) = flawed {
                    let faults =
                        batch.iter().flat_map(|(it, _)| sorts(false, it.points())).collect();
                    let is_batch = batch.len() > 1;
                    failures.push(Failure {
                        id,
                        faults,
                        is_batch,
                        anomalies,
                        needs_no_fault: false,
                    });
                    witnesses.push(Suspicion { scenario: id, witness: [index as u64 * SECOND; 2] });
                }
            }
            let (causes, states) = (&group(failures), &trial::states(&trials));
            witnesses.retain(|it| {
                causes
                    .iter()
                    .any(|cause| cause.is_unexplained() && cause.members.contains(&it.scenario))
            });
            let (room, length) = (Duration::from_secs(20), &|_: &Attempt| Duration::from_secs(1));
            let (trials, suspicions) = (&trials, &witnesses);
            let known =
                Known { discovery, trials, states, causes, suspicions, room, search: room, length };
            let Some(batch) = order::next(&known, seed) else {
                let state = |point| states[std::slice::from_ref(point)].iter().map(|it| it.0).max();
                let ends = discovery.points.iter().filter_map(state).collect();
                return (made.iter().map(|(_, batch, _)| batch.clone()).collect(), ends);
            };
            let outcomes = batch.iter().zip(0..).map(|((attempt, _), at): (_, u64)| {
                let is_reached = |it: &Point| Some(it) != self.unreached.as_ref();
                let proven = attempt.points().iter().map(is_reached).collect();
                Outcome { span: Some(at * SECOND..(at + 1) * SECOND), proven, ..Outcome::default() }
            });
            let outcomes = outcomes.collect();
            made.push((format!("P{}", made.len()), batch, outcomes));
            assert!(made.len() < 500, "the sweep does not end");
        }
    }
}

fn attempts(batches: &[Batch]) -> impl Iterator<Item = &Attempt> {
    batches.iter().flatten().map(|(attempt, _)| attempt)
}

#[test]
fn a_sweep_covers_every_point_with_many_in_each_scenario_and_its_seed_decides_the_order() {
    let (batches, states) = System::default().sweep(1);
    assert_eq!(states, vec![State::Passed; discovery().points.len()]);
    assert!(batches.iter().any(|batch| batch.len() >= 15));
    for batch in &batches {
        assert!(batch[1..].iter().all(|(it, _)| !it.first().needs_fresh_cluster()));
        assert!(
            batch.len() == 1 || batch.iter().all(|(it, _)| it.last().action != Action::CrashStates)
        );
    }
    let first = batches.iter().find(|batch| batch.len() > 1).unwrap();
    assert!(first.iter().all(|(_, motive)| *motive == Motive::UntriedKind));
    assert!(batches == System::default().sweep(1).0 && batches != System::default().sweep(2).0);
}

#[test]
fn shards_make_no_attempt_twice_and_together_all_those_of_a_whole_sweep() {
    // A sequence covers its beginnings too.
    let made = |system: System, seed| {
        let (batches, _) = system.sweep(seed);
        let all =
            attempts(&batches).flat_map(|it| (1..=it.points().len()).map(|end| it.cut_to(end)));
        HashSet::<_>::from_iter(all)
    };
    let in_shards = |system: fn() -> System| {
        let share = |it: Shard| made(System { shard: Some(it), ..system() }, it.number.into());
        let shares = Vec::from_iter(Shard::all(4).map(share));
        let together = HashSet::from_iter(shares.iter().flatten().cloned());
        assert_eq!(shares.iter().map(HashSet::len).sum::<usize>(), together.len());
        assert!(shares.iter().all(|share| share.len() * 8 > together.len()));
        together
    };
    let whole = made(System::default(), 0);
    assert!(whole.iter().any(|it| it.is_sequence() && it.last().action == Action::CrashStates));
    assert_eq!(&in_shards(System::default) ^ &whole, HashSet::new());
    let with_extensions_and_suspects =
        || System { novel: discovery().points, flawed: Some(failed_sync()), ..System::default() };
    assert!(in_shards(with_extensions_and_suspects).len() > whole.len());
}

#[test]
fn a_point_has_the_same_shard_whatever_a_machine_has_counted_timed_or_named() {
    let shard = |call| Shard::with(&point(call, Action::Error), 1_000).number;
    let here = call(Phase::Steady, "fsync", "wal/0001-aBcDeFgH.log", 5);
    let (file, is_relative) = ("wal/00f7-9XK2m1Qq.log".into(), true);
    let there = Call { file, is_relative, nth: 9, seen: 17, patience_ms: 1, ..here.clone() };
    let first = Call { nth: 1, ..here.clone() };
    // The shards of one release agree on these, on any CPU.
    assert_eq!([here, there, first].map(shard), [744, 744, 328]);
    let slowed = |name: &str| {
        let site = Site::Syscalls { syscalls: vec![name.into()] };
        Point::new(Role::All, site, Action::SlowRareCalls).identity()
    };
    assert_eq!(slowed("rename"), slowed("renameat"));
}

#[test]
fn short_attempts_get_a_light_load_and_do_not_wait_behind_long_ones() {
    let plan = Plan::of_text(PLAN, Path::new(""), Path::new("/")).unwrap();
    let writer = PlanWriter::new(&plan, &plan.scenarios[0]).unwrap();
    let has_light_load = |seen| {
        let kill =
            point(Call { seen, ..call(Phase::Steady, "write", "wal/1", 1) }, Action::KillAfter);
        let attempts = [&kill.clone().into(), &kill.into()];
        let text = writer.scenario("P1", &attempts, Duration::ZERO, Some(77)).unwrap();
        text.contains("rate = 77")
    };
    assert!(has_light_load(500) && !has_light_load(2));

    let (batches, _) = System::default().sweep(1);
    let is_cut = |(it, _): &(Attempt, Motive)| matches!(it.first().site, Site::Link { .. });
    let is_kill = |(it, _): &(Attempt, Motive)| it.first().action == Action::KillAfter;
    assert!(!batches.iter().any(|it| it.iter().any(is_cut) && it.iter().any(is_kill)));
    let new = Vec::from_iter(batches.iter().flatten().filter(|it| it.1 != Motive::Again).cloned());
    let [cuts, kills] =
        [is_cut, is_kill].map(|is_it| (new.iter().position(is_it), new.iter().rposition(is_it)));
    assert!(kills.0 < cuts.1 && cuts.0 < kills.1, "{cuts:?} and {kills:?}");
}

#[test]
fn faults_inside_an_action_do_not_wait_for_the_frequent_calls_to_be_covered() {
    let (batches, _) = System { has_frequent_calls: true, ..System::default() }.sweep(1);
    let new = Vec::from_iter(batches.iter().flatten().filter(|it| it.1 != Motive::Again));
    let fails_inside =
        |it: &Attempt| it.first().is_inside_an_action() && it.first().action == Action::Error;
    let is_frequent = |it: &Attempt| it.first().phase() == Phase::Steady && !it.needs_full_load();
    let before = new.iter().position(|it| fails_inside(&it.0)).unwrap();
    let frequent = |all: &[&(Attempt, Motive)]| all.iter().filter(|it| is_frequent(&it.0)).count();
    assert!(frequent(&new[..before]) * 4 < frequent(&new), "{before} of {}", new.len());
}

#[test]
fn no_election_is_tried_where_only_one_node_can_lead() {
    let points =
        [Action::Outage, Action::CutBothWays].map(|it| Point::new(Role::Leader, Site::Node, it));
    let elects = |points: &[Point]| {
        let discovery = Discovery { points: points.into(), ..Discovery::default() };
        let sequences = order::sequences(&discovery, &[], &trial::States::new(), 1);
        sequences.iter().any(|(it, _)| it.last().action == Action::Elect)
    };
    assert!(!elects(&points) && elects(&discovery().points));
}

#[test]
fn an_actions_points_are_its_calls_that_the_steady_state_lacks() {
    let mut discovery = discovery();
    discovery.points.push(point(call(Phase::Restart, "fsync", "table", 1), Action::Error));
    let calls = [("write", "wal/7"), ("write", "table"), ("fsync", "table")];
    let calls = calls.map(|(syscall, file)| (call(Phase::Steady, syscall, file, 1), 1));
    discovery.add_inside("checkpoint", calls.into(), Duration::ZERO);
    let inside = discovery.points.iter().filter_map(|it| Some((it.action, it.call()?)));
    let inside = Vec::from_iter(inside.filter(|it| it.1.during.as_deref() == Some("checkpoint")));
    assert!(inside.iter().all(|(_, call)| call.file == "table"));
    assert!(inside.iter().any(|(action, _)| *action == Action::FailedWriteback));
}

#[test]
fn what_showed_something_new_is_extended_and_its_new_calls_are_aimed_at() {
    let (batches, _) = System { novel: vec![failed_sync()], ..System::default() }.sweep(1);
    let repair = Call { patience_ms: 3_000, ..call(Phase::Restart, "fsync", "repair", 1) };
    for action in [Action::PowerLoss, Action::Error] {
        let last = point(repair.clone(), action);
        assert!(attempts(&batches).any(|it| (it.first(), it.last()) == (&failed_sync(), &last)));
    }
    let (dull, _) = System::default().sweep(1);
    assert!(!dull.iter().flatten().any(|(_, motive)| matches!(motive, Motive::Near(_))));
}

#[test]
fn a_failure_is_traced_to_its_attempt_and_the_others_are_still_covered() {
    let (batches, states) = System { flawed: Some(failed_sync()), ..System::default() }.sweep(1);
    let has_it = |batch: &Batch| batch.iter().any(|(it, _)| *it.first() == failed_sync());
    let first = batches.iter().position(has_it).unwrap();
    let [(_, motive)] = &batches[first + 1][..] else { panic!("no suspect follows") };
    assert!(has_it(&batches[first + 1]) && *motive == Motive::Suspect(format!("P{first}")));
    for (point, state) in discovery().points.iter().zip(states) {
        assert_eq!(state, if *point == failed_sync() { State::Failed } else { State::Passed });
    }
}

#[test]
fn a_point_that_is_not_reached_is_tried_again_and_at_last_alone() {
    let kill = point(call(Phase::Steady, "rename", "x", 1), Action::KillAfter);
    let (batches, states) = System { unreached: Some(kill.clone()), ..System::default() }.sweep(1);
    let own = batches.iter().filter(|batch| batch.iter().any(|(it, _)| *it.first() == kill));
    assert_eq!(Vec::from_iter(own.map(|batch| batch.len() == 1)), [false, false, true]);
    assert_eq!(states.iter().filter(|state| **state == State::NotReached).count(), 1);
}

#[test]
fn every_batch_is_a_plan_with_its_faults_and_a_recovery_oracle_and_no_statistics() {
    let own = "oracle = [{ kind = 'slo', p50 = '1ms' }]\narm = [{ id = 'a' }, { id = 'b' }]
        cluster.action = [{ name = 'defrag', on = 'all', run = ['true'] }]
        action = [{ name = 'defrag', at = '0s' }]\ncheckers =";
    let read = |text: &str| Plan::of_text(text, Path::new("plan.toml"), Path::new("/")).unwrap();
    let plan = read(&PLAN.replace("checkers =", own));
    let writer = PlanWriter::new(&plan, &plan.scenarios[1]).unwrap();
    let (batches, _) = System { novel: discovery().points, ..System::default() }.sweep(1);
    for batch in batches.chunks(1) {
        let attempts = Vec::from_iter(attempts(batch));
        let [scenario] =
            &read(&writer.scenario("P1", &attempts, Duration::from_secs(1), Some(100)).unwrap())
                .scenarios[..]
        else {
            panic!()
        };
        let mut faults = scenario.faults.iter();
        for attempt in &attempts {
            let points = attempt.points().iter().filter(|it| it.action != Action::Operate);
            let mut expected = Vec::from_iter(attempt.begins_with_a_kill().then_some(Moment::Next));
            for point in points {
                expected.push(match point.follows {
                    _ if point.phase() == Phase::StartUp => Moment::StartUp,
                    Follows::AtOnce if !expected.is_empty() => Moment::Recovery,
                    Follows::Meanwhile => Moment::Meanwhile,
                    _ => Moment::Next,
                });
            }
            let own = faults.by_ref().take(expected.len());
            let mut own = Vec::from_iter(own.map(|it| it.moment));
            // Alone, it comes among the scenario's own actions.
            if attempts.len() == 1 && own.first() == Some(&Moment::Timed) {
                own[0] = Moment::Next;
            }
            assert_eq!(own, expected, "{attempt}");
        }
        assert!(faults.next().is_none());
        assert!(scenario.faults.iter().all(|fault| fault.is_optional == (attempts.len() > 1)));
        assert_eq!(scenario.explores(), attempts[0].last().action == Action::CrashStates);
        assert!(scenario.id == "P1/b" && scenario.checkers == plan.scenarios[1].checkers);
        assert_eq!(scenario.oracles.len(), usize::from(!scenario.faults.is_empty()));
        assert_eq!(scenario.has_recovery_oracle(), !scenario.faults.is_empty());
    }
}

#[test]
fn a_fault_on_one_node_stays_on_one_after_a_fault_on_many_or_inside_an_action_on_all() {
    let own = "cluster.action = [{ name = 'defrag', on = 'all', run = ['true'] }]\ncheckers =";
    let plan =
        Plan::of_text(&PLAN.replace("checkers =", own), Path::new(""), Path::new("/")).unwrap();
    let writer = PlanWriter::new(&plan, &plan.scenarios[0]).unwrap();
    let delay = Point::new(Role::All, Site::Link { peer: Role::All, sends: true }, Action::Delay);
    let after = Attempt::from(delay)
        .then(Follows::Later, Point::new(Role::Any, Site::Node, Action::PowerLoss));
    let inside = Call { during: Some("defrag".into()), ..call(Phase::Steady, "fsync", "db", 1) };
    let others = Attempt::from(Point::new(Role::Follower, Site::Node, Action::Outage))
        .then(Follows::AtOnce, Point::new(Role::Others, Site::Node, Action::Kill))
        .then(Follows::Later, failed_sync());
    for attempt in [after, others, point(inside, Action::PowerLoss).into()] {
        let text: toml::Table =
            writer.scenario("P1", &[&attempt], Duration::ZERO, None).unwrap().parse().unwrap();
        let last = text["scenario"][0]["fault"].as_array().unwrap().last().unwrap();
        assert_eq!(last["target"].as_str(), Some("random"), "{attempt}");
    }
}

#[test]
fn an_attempt_is_stored_as_its_last_point_and_those_before_it() {
    let crash = Point::new(Role::All, Site::Node, Action::PowerLoss);
    let pair = Attempt::from(failed_sync()).then(Follows::Meanwhile, crash.clone());
    let triple = pair.then(Follows::Later, crash);
    let stored = serde_json::to_value(&triple).unwrap();
    assert_eq!([&stored["follows"], &stored["after"]["follows"]], ["later", "meanwhile"]);
    assert_eq!(stored["earlier"][0]["syscall"], "fsync");
    assert_eq!(serde_json::from_value::<Attempt>(stored).unwrap(), triple);
    let of_format_1 = r#"{ "role": "any", "site": "aftermath", "action": "power-loss" }"#;
    assert_eq!(serde_json::from_str::<Attempt>(of_format_1).unwrap().first().site, Site::Node);
}

#[test]
fn failures_share_a_cause_if_one_explains_all_their_anomalies() {
    let on = |syscall, action| point(call(Phase::Steady, syscall, "wal/1", 1), action);
    let (power, kill) = (on("write", Action::PowerLoss), on("write", Action::KillAfter));
    let (bad_write, bad_sync) = (on("write", Action::Error), on("fsync", Action::Error));
    let in_recovery = point(call(Phase::Restart, "rename", "x", 1), Action::Error);
    let of = |points: &[&Point]| sorts(false, points.iter().copied());
    // A capital is a scenario of several attempts.
    let failures = [
        ("A", of(&[&bad_sync, &power, &bad_write]), "lost", false),
        ("a", of(&[&power]), "lost", false),
        ("b", of(&[&on("fsync", Action::PowerLoss)]), "lost", false),
        ("c", of(&[&bad_write, &power]), "lost", false),
        ("d", of(&[&kill]), "lost", false),
        ("e", of(&[&bad_sync]), "stuck", false),
        ("f", of(&[&bad_write]), "stuck", false),
        ("g", of(&[&kill]), "stale", true),
        ("h", of(&[&power]), "stale", false),
        ("i", of(&[&power]), "lost stale", false),
        ("j", of(&[&power]), "lost stuck", false),
        ("k", sorts(true, &[in_recovery]), "lost", false),
        ("l", sorts(true, &[]), "odd", false),
        ("m", of(&[]), "lost", false),
        ("B", of(&[&power, &kill]), "rare", false),
        ("C", of(&[&bad_sync]), "rare stale", false),
    ];
    let anomalies = failures
        .each_ref()
        .map(|it| BTreeSet::from_iter(it.2.split(' ').map(|it| Anomaly::Other(it.into()))));
    let failures =
        failures.into_iter().zip(&anomalies).map(|((id, faults, _, needs_no_fault), anomalies)| {
            Failure {
                id,
                faults,
                is_batch: id.chars().all(char::is_uppercase),
                anomalies,
                needs_no_fault,
            }
        });
    let causes = group(failures.collect());
    let members = Vec::from_iter(causes.iter().map(|cause| cause.members.concat()));
    assert_eq!(members, ["gh", "abicA", "dk", "e", "f", "j", "l", "m", "BC"]);
    let triggers = [
        "no fault",
        "a failed fsync on wal/#",
        "a kill",
        "a fault that is not proven",
        "several faults",
    ];
    assert_eq!([0, 3, 6, 7, 8].map(|at| causes[at].trigger()), triggers);
}
