//! `landfall sweep`, on a server with a flaw that only one moment of its recovery shows, and on Redis.

use std::{collections::HashSet, fs, process::Command};

use nix::sys::signal::Signal;
use regex::Regex;
use serde_json::Value;

use crate::support::{
    Finished, LANDFALL, Running, TestDir, assert_refused, landfall, number, toy_to_sweep,
};

const REDIS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/sweep/redis.toml");

/// Interrupted once it has printed a line that matches each of these patterns.
pub fn sweep_until(dir: &TestDir, plan: &str, options: &str, patterns: &[&str]) -> Finished {
    let mut command = Command::new(LANDFALL);
    command.current_dir(&dir.folder).args(["sweep", plan, "--out=out", "--json"]);
    interrupt_after(command.args(options.split(' ')), patterns)
}

fn interrupt_after(command: &mut Command, patterns: &[&str]) -> Finished {
    let mut running = Running::start(command);
    let mut wanted = Vec::from_iter(patterns.iter().map(|it| Regex::new(it).unwrap()));
    running.await_line_where(&format!("each of {patterns:?}"), |line| {
        wanted.retain(|pattern| !pattern.is_match(line));
        wanted.is_empty()
    });
    running.signal(Signal::SIGINT);
    running.finish()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

/// The counts add up, and each state is what that point's own scenario shows.
pub fn assert_sound_map(report: &Value) {
    let sweep = &report["sweep"];
    let singles = Vec::from_iter(items(&sweep["points"]).iter().filter(|it| it["after"].is_null()));
    let count = |states: &[&str]| {
        singles.iter().filter(|it| states.iter().any(|state| it["state"] == *state)).count() as u64
    };
    assert_eq!(number(&sweep["found"]), singles.len() as u64);
    assert_eq!(number(&sweep["landed"]), count(&["passed", "failed", "undecided"]));
    assert_eq!(number(&sweep["tried"]), number(&sweep["landed"]) + count(&["not-reached"]));
    let mut taken = HashSet::new();
    let covered = items(&sweep["points"])
        .iter()
        .filter(|it| it["state"] == "passed" || it["state"] == "failed");
    for point in covered {
        let own =
            items(&report["scenarios"]).iter().find(|it| it["id"] == point["scenario"]).unwrap();
        let word = if point["state"] == "passed" { "PASS" } else { "FAIL" };
        assert!(own["verdict"].as_str().unwrap().starts_with(word), "{point}");
        let fault = &own["faults"][number(&point["fault"]) as usize - 1];
        assert!(fault["proven"] == true && fault["landed"] != 0, "{point}: {fault}");
        assert_eq!(fault["kind"], kind_of(point["action"].as_str().unwrap()), "{point}");
        assert!(taken.insert((&point["scenario"], &point["fault"])), "{point}");
    }
}

/// The fault that carries out a point's action.
fn kind_of(action: &str) -> &str {
    match action {
        "error" | "lasting-error" | "failing-disk" | "full-disk" => "fail",
        "failed-writeback" => "writeback-failure",
        "kill-before" | "kill-after" | "outage" => "kill",
        "crash-states" => "power-loss",
        "stall" | "slow-syncs" | "slow-rare-calls" | "stalled-threads" => "slow",
        "clock-back" | "clock-ahead" => "clock",
        "cut-both-ways" => "isolate",
        "cut-one-way" => "one-way",
        "cut-partly" => "bridge",
        "packet-loss" => "drop",
        "flap" => "flapping",
        same => same,
    }
}

#[test]
#[ignore = "needs root"]
fn a_sweep_finds_the_moment_in_recovery_that_loses_data_and_can_be_resumed() {
    let dir = TestDir::new();
    // The explorer's second crashes would find it at any power loss.
    let plan = toy_to_sweep("careless") + "\ncrash_states.count = 0";
    fs::write(dir.path("plan.toml"), plan).unwrap();
    let first = sweep_until(&dir, "plan.toml", "--seed=1 --jobs=1", &[" P1 "]).json();
    let is_found = |phase: &str, syscall: &str, file: &str| {
        let is_it =
            |it: &Value| it["phase"] == phase && it["syscall"] == syscall && it["file"] == file;
        items(&first["sweep"]["points"]).iter().any(is_it)
    };
    assert!(
        is_found("steady", "fdatasync", "writes.jsonl")
            && is_found("restart", "unlink", "writes.jsonl")
    );
    for action in ["failing-disk", "full-disk"] {
        assert!(items(&first["sweep"]["points"]).iter().any(|it| it["action"] == action));
    }
    assert!(!is_found("steady", "unlink", "writes.jsonl"), "{}", first["sweep"]);
    let tried = items(&first["sweep"]["points"]).iter().filter(|it| it["state"] != "untried");
    assert_eq!(
        HashSet::from_iter(tried.map(|it| it["scenario"].as_str())),
        HashSet::from([Some("P1")])
    );
    assert_ne!(first["status"], "DONE");

    let finished = sweep_until(
        &dir,
        "plan.toml",
        "--resume --jobs=2",
        &["FAILED with .* a node: .* in recovery"],
    );
    let report = finished.json();
    assert_sound_map(&report);
    assert_eq!((finished.code, &report["scenarios"][1]), (Some(1), &first["scenarios"][1]));
    let causes = items(&report["sweep"]["causes"]);
    let points = items(&report["sweep"]["points"]).iter().filter(|it| it["state"] == "failed");
    let has = |it: &Value, key: &str, values: &[&str]| {
        let earlier = it["earlier"].as_array().into_iter().flatten();
        earlier
            .chain([&it["after"], it])
            .any(|point| values.iter().any(|value| point[key] == *value))
    };
    let is_in_recovery = |it: &Value| has(it, "phase", &["restart"]);
    // The server stops at an error, and meets such a disk again as it recovers.
    let meets_recovery =
        |it: &Value| is_in_recovery(it) || has(it, "action", &["failing-disk", "full-disk"]);
    assert!(points.clone().any(is_in_recovery) && points.clone().all(meets_recovery), "{causes:?}");

    let out = dir.path("out").display().to_string();
    assert_eq!(
        landfall(&["report", &out, "--json"]).json()["sweep"]["causes"][0]["scenarios"],
        causes[0]["scenarios"]
    );
    assert_refused(&landfall(&["run", "--resume", &out]), "is a sweep", "sweep --resume");
    assert_refused(&landfall(&["sweep", "--resume", &out, "--seed=2"]), "another seed", "anew");
    assert!(dir.read("findings/report.html").contains("To see it again"));
}

#[test]
#[ignore = "needs root"]
fn shards_divide_the_points_and_their_reports_are_merged() {
    let dir = TestDir::new();
    fs::write(dir.path("plan.toml"), toy_to_sweep("none") + "\ncrash_states.count = 0").unwrap();
    let command = |words: &str| {
        let mut command = Command::new(LANDFALL);
        command.current_dir(&dir.folder).args(words.split(' ')).arg("--json");
        command
    };
    let run = |words: &str| Running::start(&mut command(words)).finish();
    let shares = [1, 2].map(|number| {
        let words = format!("sweep plan.toml --shard={number}/2 --jobs=1 --out=s{number}");
        let report = interrupt_after(&mut command(&words), &[" P1 "]).json();
        let points = items(&report["sweep"]["points"]).iter();
        HashSet::<_>::from_iter(points.map(|it| it["name"].to_string()))
    });
    assert!(shares.iter().all(|it| it.len() > 10) && shares[0].is_disjoint(&shares[1]));

    assert_refused(&run("sweep --resume s2 --shard=1/2"), "began as shard 2/2", "anew");
    assert_eq!(run("sweep --resume s2 --budget=1ms").code, Some(3));
    let merged = run("report s1 s2 --out=out");
    let report = merged.json();
    assert_sound_map(&report);
    assert_eq!((merged.code, &report["status"]), (Some(3), &"INCONCLUSIVE".into()));
    let shards = items(&report["sweep"]["shards"]);
    assert_eq!([&shards[0]["state"], &shards[1]["state"]], ["unfinished", "finished"]);
    let covered = number(&shards[0]["covered"]) + number(&shards[1]["covered"]);
    assert!(covered > 0 && covered == number(&report["sweep"]["passed"]), "{shards:?}");
    assert!(dir.read("findings/report.html").contains("unfinished shards: 1/2"));
}

#[test]
#[ignore = "needs root and Redis"]
fn on_redis_it_finds_the_lost_writes_and_those_that_stay_refused() {
    let dir = TestDir::new();
    assert_refused(&landfall(&["sweep", REDIS]), "takes one scenario", "--scenario");
    // A write that arrives during the failing sync clears the error, so writes have to be rare.
    let plan = fs::read_to_string(REDIS).unwrap().replace("rate = 100", "rate = 20");
    assert!(plan.contains("rate = 20"));
    fs::write(dir.path("plan.toml"), plan).unwrap();
    // A sync after a restart can fail in the same way, and is another cause.
    let in_steady_state = r"FAILED with no-recovery +a node: (error|lasting error|failed writeback) at fdatasync on [^;]*, call \d+$";
    let wanted = ["FAILED with lost-write", in_steady_state, "and reduced"];
    let report =
        sweep_until(&dir, "plan.toml", "--scenario=S1 --budget=4m --jobs=2", &wanted).json();
    assert_sound_map(&report);
    let headline = report["headline"].as_str().unwrap();
    let stuck = "no-recovery after a failed fdatasync on appendonlydir/appendonly.aof.#.incr.aof";
    assert!(
        headline.contains("lost-write after a power loss") && headline.contains(stuck),
        "{headline}"
    );

    let reduced =
        items(&report["sweep"]["causes"]).iter().find(|cause| cause["is_reduced"] == true).unwrap();
    let words = reduced["reproduce"].as_str().unwrap().split(' ').skip(1);
    let mut again = Running::start(Command::new(LANDFALL).current_dir(&dir.folder).args(words));
    again.await_line("to see if the violation recurs");
    again.signal(Signal::SIGINT);
    assert_eq!(again.finish().code, Some(1));
}

#[test]
#[ignore = "needs root"]
fn a_sweep_names_the_points_that_its_host_cannot_try() {
    let dir = TestDir::new();
    fs::write(dir.path("plan.toml"), toy_to_sweep("none")).unwrap();
    let script = r#"mount --bind /dev/null /dev/fuse && mount -o remount,bind,nodev /dev/fuse &&
        exec "$0" sweep plan.toml --out=out --json --seed=1 --jobs=1"#;
    let mut command = Command::new("unshare");
    command.current_dir(&dir.folder).args(["--mount", "sh", "-c", script, LANDFALL]);
    let sweep = interrupt_after(&mut command, &["left out, since"]);
    assert_eq!(sweep.code, Some(3), "{}", sweep.stdout);
    let headline = sweep.json()["headline"].to_string();
    assert!(headline.contains("points were left out, since this host lacks"), "{headline}");
    assert!(
        headline.contains("cannot open /dev/fuse") && headline.contains("real filesystem"),
        "{headline}"
    );
}
