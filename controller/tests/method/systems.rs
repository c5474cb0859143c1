//! A short part of the record on real systems. `cargo xtask bench record` has all of it.

use std::fs;

use serde_json::Value;

use crate::{reports::in_chromium, run, support::TestDir};

/// Each scenario of the example has to pass, or to be met as a control.
fn rows(dir: &TestDir, system: &str, ids: [&str; 2]) -> Value {
    let plan = fs::read_to_string(format!("../examples/{system}/plan.toml")).unwrap();
    let session = run(dir, &plan, &["--scenario", ids[0], "--scenario", ids[1]]);
    assert_eq!(session.code, Some(0), "{}\n{}", session.stderr, dir.read("findings/report.md"));
    let control = session.json()["scenarios"][1].clone();
    assert!(
        control["control"]["met"] == true && control["blame"] == "SUT",
        "{}",
        control["finding"]
    );
    control
}

#[test]
#[ignore = "needs root and the servers"]
fn redis_loses_writes_to_a_power_loss_only_without_a_sync_for_each() {
    let dir = TestDir::new();
    let control = rows(&dir, "redis", ["S1", "S3"]);
    assert_eq!(control["finding"]["recurs_without_faults"], false);
    let drawn = in_chromium(
        &dir.path("out/findings/report.html"),
        "page.querySelectorAll('.bars rect').length",
    );
    assert_eq!(drawn, "2");
}

#[test]
#[ignore = "needs root and the servers"]
fn a_redis_lock_has_two_holders_only_when_the_clock_jumps() {
    let control = rows(&TestDir::new(), "redis", ["S13", "S14"]);
    assert_eq!(control["finding"]["recurs_without_faults"], false);
    let read_back = &control["faults"][0]["read_back"][0];
    let example = fs::read_to_string("../examples/redis/plan.toml").unwrap();
    let idle = example.replace("ttl = \"5s\"", "keys = 1000, clients = 2");
    let idle = run(&TestDir::new(), &idle, &["--scenario=S13"]);
    crate::assert_verdict(&idle, "INCONCLUSIVE-oracle-too-weak", "use fewer keys");
    assert!(read_back.as_str().unwrap().ends_with("+10.000 s"), "{control}");
}

#[test]
#[ignore = "needs root and the servers"]
fn postgres_has_write_skew_only_below_serializable() {
    let dir = TestDir::new();
    let control = rows(&dir, "postgres", ["S1", "S4"]);
    let cycle = control["runs"][0]["checks"][0]["violations"][0]["cycle"].as_array().unwrap();
    assert!(cycle.iter().filter(|edge| edge["kind"] == "rw").count() >= 2);
    assert_eq!(cycle[0]["from"], cycle[cycle.len() - 1]["to"]);
    let script = "page.querySelector('.cycle').querySelectorAll('.edge').length";
    assert_eq!(in_chromium(&dir.path("out/findings/report.html"), script), cycle.len().to_string());
}

#[test]
#[ignore = "needs root and the servers"]
fn nats_survives_a_kill_and_not_a_power_loss() {
    rows(&TestDir::new(), "nats", ["S1", "S4"]);
}

#[test]
#[ignore = "needs root and the servers"]
fn each_driver_serves_each_of_its_models() {
    for (system, model, level) in [
        ("redis", "register", "linearizable"),
        ("redis", "counter", "bounds"),
        ("redis", "log", "linearizable"),
        ("postgres", "register", "linearizable"),
        ("postgres", "rw-register", "serializable"),
        ("postgres", "bank", "snapshot-isolation"),
        ("postgres", "long-fork", "snapshot-isolation"),
        ("etcd", "set", "no-lost-ack"),
    ] {
        let (dir, example) = (
            TestDir::new(),
            fs::read_to_string(format!("../examples/{system}/plan.toml")).unwrap(),
        );
        let plan = format!(
            "{}[[scenario]]\nid = 'S1'\nname = 'calm'\nfalsifies = ['C1']\ncheckers = ['{level}']\n\
             workload = {{ driver = '{system}', model = '{model}', skew = 0.5 }}\nbudget.smoke.duration = '1s'\n\
             oracle = [{{ kind = 'differential' }}]",
            example.split_once("[[scenario]]").unwrap().0
        );
        crate::assert_verdict(&run(&dir, &plan, &[]), "PASS-smoke", "fault scope: none");
    }
}

#[test]
#[ignore = "needs root and the servers"]
fn writes_that_redis_confirms_survive_a_failover() {
    let (dir, plan) = (TestDir::new(), fs::read_to_string("../examples/redis/plan.toml").unwrap());
    crate::assert_verdict(&run(&dir, &plan, &["--scenario=S10"]), "PASS-smoke", "faults proven: 1");
}

/// The example's cluster and claims, with one scenario.
fn on_the_cluster_of(example: &str, scenario: &str) -> String {
    let example = fs::read_to_string(format!("../examples/{example}.toml")).unwrap();
    let cluster = example.split_once("[[scenario]]").unwrap().0;
    format!("{cluster}[[scenario]]\nid = 'S1'\nname = 'calm'\nfalsifies = ['C1']\n{scenario}")
}

#[test]
#[ignore = "needs root and the servers"]
fn locks_have_one_holder() {
    for (system, model) in [("redis", "mutex"), ("etcd", "mutex"), ("etcd", "lease")] {
        let keys = format!(
            "checkers = ['linearizable']\nworkload = {{ driver = '{system}', model = '{model}', keys = 1 }}\nbudget.smoke.duration = '3s'"
        );
        let plan = on_the_cluster_of(&format!("{system}/plan"), &keys);
        crate::assert_verdict(&run(&TestDir::new(), &plan, &[]), "PASS-smoke", "fault scope: none");
    }
}

#[test]
#[ignore = "needs root and the servers"]
fn a_bank_loses_money_under_read_committed() {
    let keys = "checkers = ['snapshot-isolation']\nbudget.smoke.duration = '1s'
        workload = { driver = 'postgres', model = 'bank', clients = 8, rate = 'max', options.isolation = 'read-committed' }";
    let plan = on_the_cluster_of("postgres/plan", keys);
    crate::assert_verdict(&run(&TestDir::new(), &plan, &[]), "FAIL-reproducible", "wrong-total");
}

#[test]
#[ignore = "needs root and the servers"]
fn etcd_has_a_member_replaced_under_a_watch() {
    let (dir, plan) =
        (TestDir::new(), fs::read_to_string("../examples/clusters/etcd.toml").unwrap());
    let scenario = crate::assert_verdict(&run(&dir, &plan, &[]), "PASS-smoke", "");
    let replaced = scenario["runs"][0]["actions"][0]["nodes"][0].as_str().unwrap();
    assert!(
        dir.read(&format!("logs/S1/run-1/action-1-{replaced}.log")).contains("added to cluster")
    );
}

#[test]
#[ignore = "needs root and the servers"]
fn etcd_elects_the_chosen_node_and_an_excepted_peer_is_left_alone() {
    let keys = "checkers = ['linearizable']\nworkload = { driver = 'etcd', model = 'register' }\nbudget.smoke.duration = '23s'
        fault = [
            { kind = 'delay', by = '5ms', target = 'n1', peer = ['all', 'clients'], except_peer = 'n2', except_port = 2379, at = '0s', for = '2s' },
            { kind = 'elect', target = 'follower', head_start = '2500ms', at = '2s', for = '20s' }]";
    let plan = on_the_cluster_of("etcd/plan", keys);
    let scenario =
        crate::assert_verdict(&run(&TestDir::new(), &plan, &[]), "PASS-smoke", "faults proven: 2");
    let peers = scenario["faults"][0]["by_peer"].as_object().unwrap();
    assert_eq!(Vec::from_iter(peers.keys()), ["10.77.0.3"]);
}
