//! Plans on the three etcd pods.

use std::process::Command;

use serde_json::Value;

use crate::{
    cluster::{as_tester, heal, kill_agent_until, kubectl, slowly},
    support::{Finished, Running, TestDir},
};

const EXAMPLE: &str = include_str!("../../../examples/kubernetes/plan.toml");

/// The example's cluster, with one scenario. At this rate, too few of a `cas` would succeed.
fn plan(duration: &str, rest: &str) -> String {
    format!(
        "{}[[scenario]]
        id = 'S1'
        name = 'under_test'
        falsifies = ['C1']
        workload.driver = 'etcd'
        workload.model = 'register'
        workload.mix = {{ read = 1, write = 1 }}
        workload.clients = 6
        workload.rate = 4
        workload.timeout = '3s'
        checkers = ['linearizable']
        budget.smoke.duration = '{duration}'
        recover_within = '2m'
        {rest}",
        EXAMPLE.split_once("[[scenario]]").unwrap().0
    )
}

fn start(folder: &TestDir, plan: &str) -> Running {
    Running::start(as_tester(&mut folder.command(plan)))
}

fn await_event(folder: &TestDir, event: &str) {
    let path = folder.path("out/artifacts/S1/run-1/events.jsonl");
    let has_come = || std::fs::read_to_string(&path).is_ok_and(|events| events.contains(event));
    slowly(event, has_come);
}

fn await_health() {
    for pod in ["etcd-0", "etcd-1", "etcd-2"] {
        let health = ["-n", "etcd", "exec", pod, "--", "etcdctl", "endpoint", "health"];
        let is_healthy = || Command::new("kubectl").args(health).output().unwrap().status.success();
        slowly("etcd to commit on each pod", is_healthy);
    }
}

/// Ends the session once its first run has, and returns that run's scenario.
fn after_first_run(folder: &TestDir, running: Running) -> (Finished, Value) {
    await_event(folder, "cut_short");
    let run = heal(running);
    assert!(![Some(0), Some(1)].contains(&run.code), "{run:?}");
    (run, folder.report()["scenarios"][0].clone())
}

#[test]
#[ignore = "needs the cluster of cargo xtask kubernetes"]
fn linearizable_reads_pass_and_serializable_reads_fail_under_a_proven_partition() {
    await_health();
    let folder = TestDir::new();
    let run = start(&folder, EXAMPLE).finish();
    let scenarios = &folder.report()["scenarios"];
    let verdicts = [0, 1].map(|number| scenarios[number]["verdict"].clone());
    assert_eq!(verdicts, ["PASS-smoke", "FAIL-reproducible"], "{run:?}");
    assert_eq!(run.code, Some(0));
    for number in [0, 1] {
        assert_eq!(scenarios[number]["runs"][0]["faults"][0]["proven"], true);
    }
}

#[test]
#[ignore = "needs the cluster of cargo xtask kubernetes"]
fn a_killed_pod_stays_down_a_deleted_one_is_followed_and_their_logs_go_on() {
    await_health();
    let uid = || kubectl("-n etcd get pod etcd-1 -o jsonpath={.metadata.uid}");
    let restarts = || -> u32 {
        kubectl("-n etcd get pod etcd-0 -o jsonpath={.status.containerStatuses[0].restartCount}")
            .parse()
            .unwrap()
    };
    let (folder, before) = (TestDir::new(), (restarts(), uid()));
    let faults = "oracle = [{ kind = 'exits' }]
        fault = [
            { kind = 'kill', target = 'n1', at = '5s', for = '15s' },
            { kind = 'delete-pod', target = 'n2', at = '50s' },
            { kind = 'isolate', target = 'n2', at = '110s', for = '25s' },
        ]";
    let run = start(&folder, &plan("150s", faults)).finish();
    assert_eq!(run.code, Some(0), "{run:?}");
    assert!(restarts() == before.0 + 1 && uid() != before.1);
    for node in ["n1", "n2"] {
        let log = folder.read(&format!("logs/S1/run-1/{node}.log"));
        assert_eq!(log.matches("\"starting an etcd server\"").count(), 1, "{log}");
    }
}

#[test]
#[ignore = "needs the cluster of cargo xtask kubernetes"]
fn the_pods_recover_when_the_agent_is_killed_in_the_middle_of_faults() {
    await_health();
    let folder = TestDir::new();
    let faults = "fault = [
        { kind = 'kill', target = 'n1', at = '3s', for = '5m', outage = true },
        { kind = 'isolate', target = 'n2', at = '4s', for = '5m', outage = true },
    ]";
    let running = start(&folder, &plan("6m", faults));
    await_event(&folder, "\"kind\":\"isolate\"");
    kill_agent_until(await_health);
    let (_, scenario) = after_first_run(&folder, running);
    assert!(
        scenario["runs"][0]["cut_short"].to_string().contains("the agent was lost"),
        "{scenario}"
    );
}

#[test]
#[ignore = "needs the cluster of cargo xtask kubernetes"]
fn an_eviction_is_neither_a_pass_nor_the_systems_failure() {
    await_health();
    let folder = TestDir::new();
    let running = start(&folder, &plan("5m", "oracle = [{ kind = 'exits' }]"));
    await_event(&folder, "workload_started");
    let eviction = r#"{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":"etcd-2"}}"#;
    std::fs::write(folder.path("eviction.json"), eviction).unwrap();
    let path = folder.path("eviction.json").display().to_string();
    kubectl(&format!("create --raw /api/v1/namespaces/etcd/pods/etcd-2/eviction -f {path}"));
    let (_, scenario) = after_first_run(&folder, running);
    assert!(
        scenario["runs"][0]["cut_short"].to_string().contains("n3 was lost: its pod was evicted"),
        "{scenario}"
    );
    assert!(scenario["verdict"].as_str().unwrap().starts_with("INCONCLUSIVE"), "{scenario}");
    await_health();
}
