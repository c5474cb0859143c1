//! Whole runs on three real etcd nodes.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Running, TestDir, etcd_plan, number};

#[test]
#[ignore = "needs root and etcd"]
fn the_example_passes_and_its_runs_store_what_each_node_did() {
    let dir = TestDir::new();
    let plan = fs::read_to_string("../examples/etcd/calls.toml").unwrap();
    let run = Running::start(&mut dir.command(&plan)).finish();
    assert_eq!(run.code, Some(0), "{}{}", run.stderr, run.stdout);
    let report = dir.report();
    let kill = &report["scenarios"][0]["faults"][0];
    let cue = kill["trigger"]["text"].as_str().unwrap();
    assert!(cue.starts_with("a call by etcd") && cue.ends_with(".wal"), "{kill}");
    assert_eq!(kill["trigger"]["node"], kill["targets"][0]);
    assert!(dir.read("findings/report.md").contains(".wal"));

    let observed: Value =
        serde_json::from_str(&dir.read("metrics/S2/run-1/observed.json")).unwrap();
    let history = dir.lines("artifacts/S2/run-1/history.jsonl");
    let full = &report["scenarios"][1]["faults"][1];
    for node in observed["nodes"].as_array().unwrap() {
        let find = |list: &str, field: &str, end: &str| {
            let mut all = node[list].as_array().unwrap().iter();
            all.find(|one| one[field].as_str().unwrap().ends_with(end)).unwrap()
        };
        assert!(number(&find("files", "path", ".wal")["syncs"]) > 0);
        let served =
            history.iter().filter(|op| op["node_seen"] == node["target"] && op["error"].is_null());
        // The reads that end a run come after the observing.
        let answers = number(&find("peers", "peer", ".254")["sent_packets"]);
        assert!(answers > served.count() as u64 / 2, "{node}");
        assert_eq!(node["gaps"], json!([]), "{full}");
    }
}

#[test]
#[ignore = "needs root and etcd"]
fn a_log_line_sets_off_a_fault_and_a_trigger_that_never_fires_proves_nothing() {
    let dir = TestDir::new();
    let faults = r#"
        { kind = "restart", target = "n1", at = "1s" },
        { kind = "slow", target = "n1", syscall = "sync", by = "5ms", for = "2s", when = { log = "restarting member", within = "3s" } },
        { kind = "kill", target = "n2", for = "1s", when = { syscall = "msync", within = "500ms" } }"#;
    let run = Running::start(&mut dir.command(&etcd_plan("6s", faults))).finish();
    let faults = &dir.report()["scenarios"][0]["faults"];
    assert_eq!(run.code, Some(3), "{run:?}");
    assert!(faults[1]["trigger"]["text"].as_str().unwrap().contains("restarting member"));
    assert_eq!(faults[1]["proven"], true, "{faults}");
    let doubt = faults[2]["doubts"][0].as_str().unwrap();
    assert!(doubt.contains("did not fire within 500ms") && doubt.contains("0 msync"), "{doubt}");
    let events = dir.read("artifacts/S1/run-1/events.jsonl");
    let (under_test, _) = events.split_once("tearing_down").unwrap();
    assert!(!under_test.contains(r#""node_exited","node":"n2""#));
}

#[test]
#[ignore = "needs root and etcd"]
fn a_node_keeps_its_wrong_clock_across_a_restart_and_the_others_their_true_one() {
    let dir = TestDir::new();
    let faults = r#"
        { kind = "clock", target = "n1", offset = "+10y", at = "500ms", for = "4s" },
        { kind = "restart", target = "n1", at = "1500ms" }"#;
    let run = Running::start(&mut dir.command(&etcd_plan("6s", faults))).finish();
    assert_eq!(run.code, Some(0), "{run:?}");
    let evidence = &dir.report()["scenarios"][0]["faults"][0];
    assert_eq!(evidence["by_process"].as_object().unwrap().len(), 2, "{evidence}");
    // The year with which etcd itself begins each of these lines.
    let years = |node: &str, text: &str| {
        let log = dir.read(&format!("logs/S1/run-1/{node}.log"));
        let year =
            |line: &str| line.split_whitespace().nth(1).unwrap()[..4].parse::<u32>().unwrap();
        Vec::from_iter(log.lines().filter(|line| line.contains(text)).map(year))
    };
    let (starts, others) = (years("n1", "etcd Version"), years("n2", "became active"));
    assert!(
        starts[1] >= starts[0] + 9 && others.iter().all(|year| *year <= starts[0] + 1),
        "{starts:?}"
    );
}
