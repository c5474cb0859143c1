//! Sessions that are killed, resumed, drawn at random and reduced.

use std::fs;

use landfall_testkit::{eventually, process::signal};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::{
    SOUND, Toy, assert_verdict, purposes, run,
    support::{Running, TestDir, assert_refused, files_in, landfall, number},
};

#[test]
#[ignore = "needs root"]
fn a_killed_run_loses_no_operation_and_can_be_resumed() {
    let dir = TestDir::new();
    let more = "workload.rate = 'max'\nworkload.clients = 8\nworkload.timeout = '30s'";
    let plan =
        Toy { server: "slow", more, smoke: "duration = '1500ms', seeds = 2", ..SOUND }.plan();
    let (mut running, out) =
        (Running::start(&mut dir.command(&plan)), dir.path("out").display().to_string());
    running.await_line("workload started");
    assert_refused(&landfall(&["report", &out]), "at work in", "wait");
    running.await_line("workload started");
    let history = || dir.lines("artifacts/S1/run-2/history.jsonl");
    eventually("some operations", || history().len() >= 40);
    // A server that stands still keeps each client in a call.
    signal(dir.pid_of("n1", 2), Signal::SIGSTOP);
    eventually("a call of each client", || {
        let slots = files_in(&dir.path("out/artifacts/S1/run-2/under-way"));
        let calls = Vec::from_iter(slots.iter().filter_map(|slot| {
            fs::read_to_string(slot).ok()?.lines().next()?.parse::<Value>().ok()
        }));
        let done = history();
        calls.iter().filter(|call| done.iter().all(|op| op["op_id"] != call["op_id"])).count() == 8
    });
    running.signal(Signal::SIGKILL);
    running.finish();

    let judged = assert_verdict(
        &landfall(&["report", &out, "--json"]),
        "INCONCLUSIVE-oracle-too-weak",
        "was killed",
    );
    assert_eq!(judged["runs"][1]["checks"][0]["result"], "valid");
    let history = history();
    let highest = history.iter().map(|op| number(&op["op_id"])).max().unwrap();
    let under_way = history.iter().filter(|op| op["error"] == "the controller was killed").count();
    assert!(
        highest == history.len() as u64 && under_way >= 6,
        "{highest}, {under_way} of {}",
        history.len()
    );

    assert_refused(
        &landfall(&["run", "--resume", &out, "--tier=hardening"]),
        "another tier",
        "leave",
    );
    let resumed = assert_verdict(&landfall(&["run", "--resume", &out, "--json"]), "PASS-smoke", "");
    let seeds =
        Vec::from_iter(resumed["runs"].as_array().unwrap().iter().map(|run| number(&run["seed"])));
    assert_eq!(seeds, [seeds[0], seeds[0] + 1, seeds[0] + 1]);

    fs::write(dir.path("out/plan.toml"), plan.replace("1500ms", "1s")).unwrap();
    assert_refused(&landfall(&["report", &out]), "has changed since the run", "put it back");
}

#[test]
#[ignore = "needs root"]
fn a_random_schedule_is_reduced_to_the_fault_that_matters() {
    let dir = TestDir::new();
    let more = "workload.clients = 4\nrandom.gap = ['300ms', '400ms']\nrandom.fault = [
        { kind = 'pause', target = 'n1', for = '50ms' }, { kind = 'kill', target = 'n1', for = '50ms' },
        { kind = 'slow', target = 'n1', syscall = 'sync', by = '1ms', for = '200ms' }]";
    let plan = Toy { server: "forgetful", more, smoke: "duration = '2600ms'", ..SOUND }.plan();
    let scenario =
        assert_verdict(&run(&dir, &plan, &["--seed=7"]), "FAIL-reproducible", "stale-read");
    let kinds = |run: &Value| {
        Vec::from_iter(run["faults"].as_array().unwrap().iter().map(|it| it["kind"].clone()))
    };
    assert_eq!(purposes(&scenario), ["seed", "rerun", "rerun", "calm"]);
    assert!(kinds(&scenario).len() == 3 && kinds(&scenario["runs"][1]) == kinds(&scenario));

    let (out, small) =
        (dir.path("out").display().to_string(), dir.path("small.toml").display().to_string());
    let reduced = landfall(&["reduce", &out, "--time-limit=45s", "--out", &small, "--json"]);
    let Value::Object(after) = &reduced.json()["after"] else { panic!("{reduced:?}") };
    assert!(
        after["faults"] == 1 && after["seconds"].as_f64() < Some(2.6) && reduced.code == Some(0),
        "{reduced:?}"
    );
    assert!(dir.read("findings/report.md").contains("Reduced in"));
    let again = landfall(&["run", &small, "--seed=7", "--json", "--out", &format!("{out}-again")]);
    assert_eq!(kinds(&assert_verdict(&again, "FAIL-reproducible", "stale-read")), ["kill"]);
}
