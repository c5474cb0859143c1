//! Whole runs on three real etcd nodes.

use std::{fs, process::Command, thread, time::Duration};

use landfall_testkit::process::cgroup_of;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{EXAMPLE, Running, TestDir, etcd_plan, landfall, number};

#[test]
#[ignore = "needs root and etcd"]
fn the_example_gives_its_four_verdicts_with_their_evidence() {
    let dir = TestDir::new();
    let mut command = dir.command(&fs::read_to_string(EXAMPLE).unwrap());
    let run = Running::start(command.args((1..=4).map(|id| format!("--scenario=S{id}")))).finish();
    assert_eq!(run.code, Some(0), "{}{}", run.stderr, run.stdout);
    let report = dir.report();
    let [s1, s2, s3, s4] = &report["scenarios"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!(report["status"], "DONE");
    let verdicts =
        ["PASS-smoke", "FAIL-reproducible", "PASS-smoke", "INCONCLUSIVE-fault-not-proven"];
    assert_eq!([s1, s2, s3, s4].map(|scenario| &scenario["verdict"]), verdicts);

    let cut = &s1["faults"][0];
    assert!(number(&cut["landed"]) > 0 && cut["escaped"] == 0 && cut["kind"] == "isolate");
    assert_ne!(cut["witnesses"][0]["seen"]["node"], cut["targets"][0]);

    let run = &s2["runs"][0];
    let (cut, proof) = (&run["faults"][0], &run["checks"][0]["violations"][0]["operations"]);
    let [.., missed, read] = &proof.as_array().unwrap()[..] else { panic!("{proof}") };
    assert!(proof.as_array().unwrap().len() <= 3 && read["op_type"] == "read");
    assert_eq!(
        (&read["node_seen"], &read["fault_epoch"]),
        (&cut["targets"][0], &json!("1:isolate"))
    );
    let elected = format!("logs/S2/run-1/{}.log", missed["node_seen"].as_str().unwrap());
    assert!(
        dir.read(&elected).contains("became leader") && missed["node_seen"] != read["node_seen"]
    );
    assert!(number(&missed["complete_ts"]) < number(&read["invoke_ts"]));

    let failed = &s3["faults"][0];
    let files: Vec<_> = failed["by_file"].as_object().unwrap().keys().collect();
    assert!(files.len() == 1 && files[0].ends_with(".wal"), "{files:?}");
    assert_eq!(
        failed["witnesses"][1]["seen"]["text"].as_str().map(|text| text.starts_with("exited")),
        Some(true)
    );

    let seen = &s4["faults"][0]["seen_instead"];
    assert!(seen[0] == "0 fsync calls" && seen[1].as_str().unwrap().ends_with(" fdatasync calls"));

    let markdown = dir.read("findings/report.md");
    for shown in
        ["became leader", "target of isolate", files[0], "input/output error", "0 fsync calls"]
    {
        assert!(markdown.contains(shown), "{shown} is missing from:\n{markdown}");
    }
    for (history, code) in [("S1/run-1", 0), ("S2/run-1", 1)] {
        let path = dir.path(&format!("out/artifacts/{history}/history.jsonl"));
        assert_eq!(
            landfall(&["check", path.to_str().unwrap(), "--model=register"]).code,
            Some(code)
        );
    }
}

#[test]
#[ignore = "needs root and etcd"]
fn an_ipv6_cluster_passes_a_partition_and_a_kill() {
    let dir = TestDir::new();
    // Two followers can be silent for longer than this, and their link would then have no hit.
    let faults = r#"
        { kind = "partition", groups = [["follower"], ["leader"]], at = "500ms", for = "1s" },
        { kind = "kill", target = "n2", at = "2s", for = "1s", witness = { exit = true } }"#;
    let plan = etcd_plan("5s", faults).replace("nodes = 3", "nodes = 3\nip = \"v6\"");
    let run = Running::start(dir.command(&plan).arg("--json")).finish();
    assert_eq!(run.code, Some(0), "{run:?}");
    assert_eq!(run.json(), dir.report());
    let faults = &run.json()["scenarios"][0]["faults"];
    assert!(
        faults[0]["by_peer"].as_object().unwrap().keys().all(|peer| peer.starts_with("fd77::"))
    );
    assert_eq!((&faults[1]["landed"], &faults[1]["targets"]), (&json!(1), &json!(["n2"])));
    // The clients' side of the kill.
    let history = dir.lines("artifacts/S1/run-1/history.jsonl");
    assert!(
        history
            .iter()
            .any(|op| op["error"] == "connection refused" && op["fault_epoch"] == "2:kill")
    );
}

/// The faults of a run that must have passed.
fn proven_faults(dir: &TestDir, plan: &str) -> Vec<Value> {
    let run = Running::start(&mut dir.command(plan)).finish();
    assert_eq!(run.code, Some(0), "{}{}", run.stderr, run.stdout);
    dir.report()["scenarios"][0]["faults"].as_array().unwrap().clone()
}

#[test]
#[ignore = "needs root and etcd"]
fn etcd_passes_a_series_of_network_faults() {
    let dir = TestDir::new();
    let faults = r#"
        { kind = "delay", target = "all", by = "40ms", at = "200ms", for = "1s" },
        { kind = "duplicate", target = "n1", peer = "clients", at = "1.3s", for = "500ms" },
        { kind = "loss", target = "leader", probability = 0.1, at = "1.8s", for = "700ms" },
        { kind = "reset", target = "follower", port = 2380, at = "2.5s", for = "500ms" },
        { kind = "bridge", target = "follower", at = "3s", for = "1s" },
        { kind = "partition", links = "leader -> follower", at = "4s", for = "1s", flap = { on = "300ms", off = "100ms" } }"#;
    let faults = proven_faults(&dir, &etcd_plan("6s", faults));
    let kinds = Vec::from_iter(faults.iter().map(|fault| &fault["kind"]));
    assert_eq!(kinds, ["delay", "duplicate", "drop", "reset", "bridge", "partition"]);
    assert_eq!(faults[1]["by_peer"], json!({ "10.77.0.254": faults[1]["landed"] }));
    assert!(dir.read("findings/report.md").contains("mean hold"));

    // The clients' side of the delay: a write needs a round trip between two nodes. On a busy
    // host the nodes are armed a moment apart, so it counts from when each has held a packet.
    let parts = faults[0]["parts"].as_array().unwrap().iter();
    let armed_at = parts.map(|part| number(&part["evidence"]["first_hit_at"])).max().unwrap();
    let ended_at = number(&faults[0]["ended_at"]);
    let history = dir.lines("artifacts/S1/run-1/history.jsonl");
    let writes = history.iter().filter(|op| op["op_type"] == "write" && op["error"].is_null());
    let spans = writes.map(|op| (number(&op["invoke_ts"]), number(&op["complete_ts"])));
    let delayed = spans.filter(|(began, ended)| *began > armed_at && *ended < ended_at);
    let quickest = delayed.map(|(began, ended)| ended - began).min();
    assert!(quickest >= Some(80_000_000), "{quickest:?}: {}", faults[0]);
}

#[test]
#[ignore = "needs root and etcd"]
fn an_isolated_leader_is_replaced_on_loopback() {
    let dir = TestDir::new();
    let faults = r#"
        { kind = "delay", target = "all", by = "5ms", at = "200ms", for = "500ms" },
        { kind = "isolate", target = "leader", at = "1s", for = "5s", witness = { log = "became leader", on = "others" } }"#;
    let plan = etcd_plan("7s", faults).replace("nodes = 3", "nodes = 3\nnetwork = \"loopback\"");
    let cut = &proven_faults(&dir, &plan)[1];
    assert_eq!(Vec::from_iter(cut["by_peer"].as_object().unwrap().keys()), ["n1", "n2", "n3"]);
    assert!(dir.read("logs/S1/run-1/n2.log").contains("127.0.0.2:2379"));
}

/// The one fault of a run that must have ended INCONCLUSIVE.
fn unproven_fault(dir: &TestDir, running: Running) -> Value {
    let run = running.finish();
    let report = dir.report();
    assert_eq!((run.code, &report["status"]), (Some(3), &json!("INCONCLUSIVE")), "{run:?}");
    assert_eq!(report["scenarios"][0]["verdict"], "INCONCLUSIVE-fault-not-proven");
    report["scenarios"][0]["faults"][0].clone()
}

#[test]
#[ignore = "needs root and etcd"]
fn an_escaped_call_makes_the_run_inconclusive() {
    let dir = TestDir::new();
    let faults = r#"
        { kind = "fail", target = "n1", syscall = "fdatasync", errno = "EIO", at = "1s", for = "2s" },
        { kind = "restart", target = "n1", at = "3s" }"#;
    let mut running = Running::start(&mut dir.command(&etcd_plan("4s", faults)));
    running.await_line("workload started");
    let members = cgroup_of(dir.pid_of("n1", 1)).join("cgroup.procs");
    running.await_line("fault 1 armed");
    // It enters the target from outside, and has a tracer already, so ours cannot hold it.
    let script = "import ctypes, os, sys
ctypes.CDLL(None).ptrace(0, 0, 0, 0)
with open(sys.argv[1], 'w') as members: members.write('0')
os.fdatasync(os.open(sys.argv[2], os.O_RDONLY))
os._exit(0)";
    let mut intruder = Command::new("python3");
    intruder.args(["-c", script]).args([members, dir.path("plan.toml")]);
    assert!(intruder.status().unwrap().success());

    let fault = unproven_fault(&dir, running);
    assert!(number(&fault["landed"]) > 0 && fault["escaped"] == 1, "{fault}");
}

#[test]
#[ignore = "needs root and etcd"]
fn a_lease_that_lapses_in_the_run_and_its_repeat_makes_it_inconclusive() {
    let dir = TestDir::new();
    let faults = r#"{ kind = "isolate", target = "follower", at = "200ms", for = "5s" }"#;
    let mut running = Running::start(&mut dir.command(&etcd_plan("6s", faults)));
    for _ in 0..2 {
        running.await_line("fault 1 armed");
        running.signal(Signal::SIGSTOP);
        // Time is the subject: the lease lapses.
        thread::sleep(landfall_protocol::LEASE + Duration::from_millis(500));
        running.signal(Signal::SIGCONT);
    }
    let fault = unproven_fault(&dir, running);
    assert!(number(&fault["landed"]) > 0 && fault["lapsed_at"].is_u64(), "{fault}");
    let runs = dir.report()["scenarios"][0]["runs"].as_array().unwrap().clone();
    assert_eq!(Vec::from_iter(runs.iter().map(|run| &run["purpose"])), ["seed", "repeat"]);
}

#[test]
#[ignore = "needs root and etcd"]
fn a_partition_that_holds_on_one_side_only_is_inconclusive() {
    let dir = TestDir::new();
    let faults = r#"{ kind = "isolate", target = "n1", at = "500ms", for = "3s" }"#;
    let mut command = dir.command(&etcd_plan("4s", faults));
    // Unlike a tcx link, a classic filter can be removed with the usual tools.
    let mut running = Running::start(command.env("LANDFALL_PACKET_HOOK", "clsact"));
    running.await_line("fault 1 armed");
    let mut unhook = Command::new("nsenter");
    unhook.arg(format!("--net=/proc/{}/ns/net", dir.pid_of("n1", 1)));
    assert!(unhook.args("tc filter delete dev eth0 egress".split(' ')).status().unwrap().success());

    let fault = unproven_fault(&dir, running);
    assert!(number(&fault["landed"]) > 0 && number(&fault["escaped_by_peer"]["10.77.0.1"]) > 0);
    let doubts = fault["doubts"].to_string();
    assert!(doubts.contains("n1: the hook on eth0 outbound was lost"), "{doubts}");
    assert!(doubts.contains("packets still reached"), "{doubts}");
}

const LONG_ISOLATION: &str = r#"{ kind = "isolate", target = "leader", at = "1s", for = "10m" }"#;

#[test]
#[ignore = "needs root and etcd"]
fn ctrl_c_heals_cleans_up_and_keeps_what_was_recorded() {
    let dir = TestDir::new();
    let mut running = Running::start(&mut dir.command(&etcd_plan("20m", LONG_ISOLATION)));
    running.await_line("fault 1 armed");
    running.await_line("leads in term");
    running.signal(Signal::SIGINT);
    assert_eq!(running.finish().code, Some(3));

    let scenario = &dir.report()["scenarios"][0];
    assert_eq!(scenario["verdict"], "INCONCLUSIVE-oracle-too-weak");
    assert_eq!(
        (&scenario["faults"][0]["proven"], &scenario["runs"][0]["cut_short"]),
        (&json!(true), &json!("interrupted"))
    );
    // Operations are numbered as they begin, so none that was under way is missing.
    let history = dir.lines("artifacts/S1/run-1/history.jsonl");
    let highest = history.iter().map(|op| number(&op["op_id"])).max();
    assert!(history.len() > 20 && highest == Some(history.len() as u64));
}

#[test]
#[ignore = "needs root and etcd"]
fn a_killed_controller_leaves_nothing_running_and_claims_nothing() {
    let dir = TestDir::new();
    let mut running = Running::start(&mut dir.command(&etcd_plan("20m", LONG_ISOLATION)));
    running.await_line("fault 1 armed");
    running.signal(Signal::SIGKILL);
    assert_eq!(running.finish().code, None);
    assert!(!fs::exists(format!("/proc/{}", dir.pid_of("n1", 1))).unwrap());
    assert_eq!(dir.report()["scenarios"][0]["verdict"], "NOT-RUN");
}

#[test]
#[ignore = "needs root and etcd"]
fn a_node_that_dies_at_start_blocks_the_session_and_shows_why() {
    let dir = TestDir::new();
    let plan = fs::read_to_string(EXAMPLE).unwrap().replace("--data-dir", "--no-such-flag");
    let run = Running::start(&mut dir.command(&plan)).finish();
    assert_eq!((run.code, &dir.report()["status"]), (Some(3), &json!("BLOCKED")));
    for told in ["at start", "Correct the plan's cluster.start", "no-such-flag"] {
        assert!(run.stdout.contains(told), "{run:?}");
    }
}

#[test]
#[ignore = "needs root and etcd"]
fn data_that_outlives_a_run_is_refused_and_not_blamed_on_the_system() {
    let dir = TestDir::new();
    let plan = etcd_plan("4s", "")
        .replace("\"{data}\"", &format!("{:?}", dir.path("{name}")))
        .replace("\"4s\"", "\"4s\", seeds = 2");
    let run = Running::start(&mut dir.command(&plan)).finish();
    assert!(run.code == Some(3) && run.stdout.contains("started with old data"), "{run:?}");
}
