//! Faults on processes, in runs on three real etcd nodes and through `inject`.

use std::{fs, process::Command};

use landfall_testkit::process::{KillOnDrop, state};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::{
    EXAMPLE, LANDFALL, Running, TestDir, assert_refused, etcd_plan, inject, number,
};

fn texts(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|text| text.as_str().unwrap()).collect()
}

#[test]
#[ignore = "needs root and etcd"]
fn the_example_proves_each_kind() {
    let dir = TestDir::new();
    let plan = fs::read_to_string(EXAMPLE.replace("plan.toml", "processes.toml")).unwrap();
    let run = Running::start(&mut dir.command(&plan)).finish();
    assert_eq!(run.code, Some(0), "{}{}", run.stderr, run.stdout);
    let report = dir.report();
    let [stalls, restarts] = [0, 1].map(|at| &report["scenarios"][at]["faults"]);
    let [limit, pause, command] = [0, 1, 2].map(|at| &stalls[at]);

    let log = format!("logs/S1/run-1/fault-3-{}.log", texts(&command["targets"])[0]);
    assert!(dir.read(&log).contains("compacted revision 10"));
    assert!(limit["mechanism"].as_str().unwrap().ends_with("cpu, in throttled periods"));
    // The clients' side of the pause.
    let history = dir.lines("artifacts/S1/run-1/history.jsonl");
    let stood_still = number(&pause["first_hit_at"])..number(&pause["ended_at"]);
    let mut on_paused = history.iter().filter(|op| {
        op["node_seen"] == pause["targets"][0] && stood_still.contains(&number(&op["invoke_ts"]))
    });
    assert!(on_paused.clone().count() > 0);
    assert!(on_paused.all(|op| op["complete_ts"].as_u64().is_none_or(|at| at >= stood_still.end)));

    let [changed, reverted] = texts(&restarts[1]["read_back"])[..] else { panic!("{restarts}") };
    assert!(changed.ends_with(", with a new ETCD_SNAPSHOT_COUNT"), "{changed}");
    assert!(reverted.ends_with(", without ETCD_SNAPSHOT_COUNT"), "{reverted}");

    let (roll, events) = (&restarts[2], dir.lines("artifacts/S2/run-1/events.jsonl"));
    let during = number(&roll["armed_at"])..=number(&roll["ended_at"]);
    let steps = events.iter().filter(|event| during.contains(&number(&event["at"])));
    let steps = steps.filter(|event| event["event"].as_str().unwrap().starts_with("node_"));
    let order = texts(&roll["targets"]).into_iter().flat_map(|node| [node, node]);
    assert_eq!(Vec::from_iter(steps.map(|event| &event["node"])), Vec::from_iter(order));
    assert_eq!(roll["landed"], 6);
}

#[test]
#[ignore = "needs root and etcd"]
fn a_failed_command_and_a_roll_to_a_broken_program_prove_nothing() {
    let dir = TestDir::new();
    let faults = r#"
        { kind = "command", target = "n1", from = "target", run = ["sh", "-c", "echo {name}; exit 4"], at = "0s", for = "500ms", witness = { log = "n1", on = "command" } },
        { kind = "rolling-restart", target = ["n3", "n1"], start = ["sh", "-c", "sleep 0.2"], at = "500ms" }"#;
    let run = Running::start(dir.command(&etcd_plan("1s", faults)).arg("--json")).finish();
    let scenario = &run.json()["scenarios"][0];
    assert_eq!(scenario["verdict"], "INCONCLUSIVE-fault-not-proven");
    let [command, roll] = [0, 1].map(|at| texts(&scenario["faults"][at]["doubts"]));
    assert!(command.len() == 1 && command[0].ends_with("exited with code 4"), "{command:?}");
    assert!(roll[0].starts_with("n3 exited with code 0 after its restart"), "{roll:?}");
    assert_eq!(roll[1], "nothing landed on n1");
    let audits = scenario["runs"][0]["audits"].as_array().unwrap();
    let exits = audits.iter().find(|audit| audit["id"] == "R7").unwrap();
    assert!(exits["evidence"].as_str().unwrap().starts_with("no fault explains that n3 exited"));
}

#[test]
#[ignore = "needs root and etcd"]
fn a_node_that_runs_out_of_memory_is_started_again() {
    let dir = TestDir::new();
    // Once the file is there, the main process of n2 grows to half a gigabyte.
    let wrapper = r#""sh", "-c", '''[ {name} != n2 ] || [ -e grown ] && exec "$@"; "$@" &
        until [ -e grown ]; do sleep 0.1; done; exec awk 'BEGIN { for (s = "x"; length(s) < 4e8;) s = s s }' ''',
        "sh", "etcd","#;
    let faults = r#"
        { kind = "limit", target = "n2", memory = "150MiB", at = "0s", for = "3s", witness = { exit = true } },
        { kind = "command", target = "n2", run = ["touch", "{data}/grown"], at = "500ms", for = "1s", witness = { exit = true } }"#;
    let plan = etcd_plan("4s", faults).replacen("  \"etcd\",", wrapper, 1);
    let run = Running::start(dir.command(&plan).arg("--json")).finish();
    let scenario = &run.json()["scenarios"][0];
    assert!(number(&scenario["faults"][0]["oom_kills"]) > 0, "{scenario}");
    assert_eq!(scenario["faults"][0]["proven"], true, "{scenario}");
    let audits = scenario["runs"][0]["audits"].as_array().unwrap();
    for audit in audits.iter().filter(|audit| audit["id"] == "R7" || audit["id"] == "R8") {
        assert_eq!(audit["open"], false, "{audit}");
    }
}

#[test]
#[ignore = "needs root and etcd"]
fn a_missing_program_is_refused_before_the_run() {
    let dir = TestDir::new();
    let fault = r#"{ kind = "restart", target = "n1", start = ["./etcd-next"], at = "1s" }"#;
    let run = Running::start(&mut dir.command(&etcd_plan("5s", fault))).finish();
    assert_refused(&run, "etcd-next is not an executable file", "fault 1 of S1");
    assert!(!dir.path("out").exists());
}

#[test]
#[ignore = "needs root"]
fn inject_pauses_until_ctrl_c_and_stops_without_waiting_out_the_grace() {
    let mut victim = KillOnDrop::spawn(Command::new("sleep").arg("600"));
    let pid = victim.id();
    let words = format!("inject pause --json --pid {pid} --for 1h");
    let mut pause = Running::start(Command::new(LANDFALL).args(words.split(' ')));
    pause.await_line("armed");
    assert_eq!(state(pid), Some('T'));
    pause.signal(Signal::SIGINT);
    let paused = pause.finish();
    assert_eq!((paused.code, number(&paused.json()["landed"])), (Some(0), 1));
    assert_ne!(state(pid), Some('T'));

    let stopped = inject(&format!("stop --pid {pid} --signal USR1 --grace 1h"));
    assert!(stopped.code == Some(0) && stopped.stdout.contains("SIGUSR1 went to sleep"));
    let status = victim.wait().unwrap();
    assert_eq!(std::os::unix::process::ExitStatusExt::signal(&status), Some(10));
}

#[test]
#[ignore = "needs root and etcd"]
fn inject_limits_a_process_that_has_a_cgroup_to_itself() {
    let dir = TestDir::new();
    // The plan's own limit is what gives the nodes cgroups that can be limited.
    let fault = r#"{ kind = "limit", target = "n2", cpu = "1%", at = "50s", for = "1s" }"#;
    let mut run = Running::start(&mut dir.command(&etcd_plan("60s", fault)));
    run.await_line("workload started");
    let limited = inject(&format!("limit --json --pid {} --cpu 1% --for 1s", dir.pid_of("n1", 1)));
    assert!(limited.code == Some(0) && number(&limited.json()["landed"]) > 0, "{limited:?}");
    run.signal(Signal::SIGINT);
    run.finish();
}

#[test]
fn bad_options_are_refused_before_an_agent_starts() {
    for (words, cause, advice) in [
        ("stop --signal KILL", "does not ask a process to end", "`kill`"),
        ("limit --cpu 10 --for 1s", "not a share", "--cpu"),
        ("limit --memory 1kB --for 1s", "out of range", "1MiB"),
        ("limit --cpu 5% --path . --for 1s", "has no path", "leave it out"),
    ] {
        assert_refused(&inject(&format!("{words} --pid 99999999")), cause, advice);
    }
}
