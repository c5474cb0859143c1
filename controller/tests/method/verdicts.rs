//! Each of the ten verdicts, from a whole run.

use serde_json::{Value, json};

use crate::{
    KILL, SOUND, Toy, assert_verdict, checker, purposes, run, start,
    support::{TestDir, landfall},
};

#[test]
#[ignore = "needs root"]
fn a_new_plan_passes_and_its_control_fails_reproducibly() {
    let dir = TestDir::new();
    let folder = dir.path("my test").display().to_string();
    assert_eq!(landfall(&["plan", "new", &folder]).code, Some(0));
    assert_eq!(landfall(&["plan", "new", &folder]).code, Some(2));
    let out = dir.path("out").display().to_string();
    let session = landfall(&["run", &format!("{folder}/plan.toml"), "--out", &out, "--json"]);
    assert_verdict(&session, "PASS-smoke", "faults proven: 1");

    let control = &session.json()["scenarios"][1];
    assert_eq!(
        (&control["verdict"], &control["control"]["met"]),
        (&json!("FAIL-reproducible"), &json!(true))
    );
    assert_eq!(purposes(control).last(), Some(&"calm"));
    let finding = &control["finding"];
    assert_eq!(
        [&finding["taxdc"], &finding["severity"], &control["blame"]],
        ["crash-recovery", "P0", "unknown"]
    );
    assert_eq!(finding["recurs_without_faults"], false);
}

#[test]
#[ignore = "needs root"]
fn a_violation_that_does_not_recur_is_nondeterministic() {
    let dir = TestDir::new();
    let marker = format!("cluster.arguments = [{:?}]", dir.path("marker"));
    let plan = Toy { server: "stale-once", more: &marker, ..SOUND }.plan();
    let scenario = assert_verdict(&run(&dir, &plan, &[]), "FAIL-nondeterministic", "0 of 2 reruns");
    assert_eq!(scenario["blame"], "unknown");
}

#[test]
#[ignore = "needs root"]
fn a_fault_that_misses_in_reruns_or_in_reducing_is_no_sign_that_the_violation_is_gone() {
    let dir = TestDir::new();
    // Only the flawed server renames.
    let more = format!(
        "cluster.arguments = [{:?}]\nfault = [{{ kind = 'slow', target = 'n1', \
         syscall = 'rename', by = '1ms', at = '0s', for = '600ms' }}]",
        dir.path("marker")
    );
    let plan = Toy { server: "stale-once", more: &more, ..SOUND }.plan();
    let scenario = assert_verdict(&run(&dir, &plan, &[]), "FAIL-nondeterministic", "nothing: 3");
    assert_eq!(purposes(&scenario), ["seed", "rerun", "rerun", "rerun", "calm"]);

    let reduced = landfall(&["reduce", &dir.path("out").display().to_string(), "--json"]);
    let told = reduced.json();
    assert_eq!((&told["is_minimal"], &told["confirmed"]), (&json!(false), &json!([0, 0])));
    assert_eq!(reduced.code, Some(3));
}

/// What `landfall check` finds in the first run's history, which has to be what the run found.
#[track_caller]
fn assert_check_agrees(dir: &TestDir, scenario: &Value, anomaly: &str) {
    let history = dir.path("out/artifacts/S1/run-1/history.jsonl").display().to_string();
    let found = &scenario["runs"][0]["checks"][0];
    let level = format!("--consistency={}", found["oracle"].as_str().unwrap());
    let checked = landfall(&["check", "--json", "--model=register", &level, &history]).json();
    assert_eq!([&found["anomalies"], &checked["anomalies"]], [&json!([anomaly]); 2]);
}

#[test]
#[ignore = "needs root"]
fn a_split_brain_fails_as_its_history_does() {
    let dir = TestDir::new();
    // The toy's nodes know nothing of one another.
    let more = "cluster.nodes = 2\nworkload.keys = 30\nrecover_within = '200ms'";
    let plan = Toy { checkers: "'no-lost-ack'", more, ..SOUND }.plan();
    let session = run(&dir, &plan, &[]);
    let scenario = assert_verdict(&session, "FAIL-reproducible", "divergent-replicas");
    assert_check_agrees(&dir, &scenario, "lost-write");
    let reads = &scenario["runs"][0]["checks"][1]["violations"][0]["operations"];
    assert!(reads[0]["key"] == reads[1]["key"] && reads[0]["output"] != reads[1]["output"]);
}

#[test]
#[ignore = "needs root"]
fn a_node_that_takes_no_more_writes_is_still_asked_what_it_has_kept() {
    let dir = TestDir::new();
    let more = "recover_within = '200ms'";
    let plan = Toy { server: "wiping", checkers: "'no-lost-ack'", more, ..SOUND }.plan();
    let scenario = assert_verdict(&run(&dir, &plan, &[]), "FAIL-reproducible", "lost-write");
    assert_check_agrees(&dir, &scenario, "lost-write");
    let history = dir.lines("artifacts/S1/run-1/history.jsonl");
    let last = history.last().unwrap();
    assert!(last["op_type"] == "read" && last["error"].is_null(), "{last}");
}

#[test]
#[ignore = "needs root"]
fn a_cluster_that_does_not_come_up_leaves_the_next_scenario_its_turn() {
    let dir = TestDir::new();
    let marker = format!("cluster.arguments = [{:?}]", dir.path("marker"));
    let plan = Toy { server: "failing-once", more: &marker, ..SOUND }.plan();
    let second = plan[plan.find("[[scenario]]").unwrap()..].replace("'S1'", "'S2'");
    let session = run(&dir, &(plan + &second), &[]);
    assert_verdict(&session, "NOT-RUN", "no port");
    assert_eq!(session.json()["scenarios"][1]["verdict"], "PASS-smoke");
}

#[test]
#[ignore = "needs root"]
fn open_items_keep_hardening_partial_until_reasons_settle_them() {
    let dir = TestDir::new();
    let more = format!(
        "fault = [{KILL}]\nbudget.hardening = {{ duration = '800ms', seeds = 3 }}\n\
         settled.W16 = 'The server has one path only.'"
    );
    let session = run(&dir, &Toy { more: &more, ..SOUND }.plan(), &["--tier=release"]);
    let scenario = assert_verdict(&session, "PARTIAL-model", "W8: nothing shows");
    assert_eq!(purposes(&scenario), ["seed"; 3]);

    let out = dir.path("out").display().to_string();
    for (audit, reason) in [("R1", "It had enough load."), ("W8", "N/A"), ("W99", "It is so.")] {
        assert_eq!(landfall(&["report", &out, "--settle", "S1", audit, reason]).code, Some(2));
    }
    let settled =
        landfall(&["report", &out, "--json", "--settle", "S1", "W8", "I have read the driver."]);
    assert_verdict(&settled, "PASS-hardening", "hardening budget met");
    assert_verdict(&landfall(&["report", &out, "--json"]), "PASS-hardening", "");
    assert!(dir.read("findings/report.md").contains("The reason given: I have read the driver."));
}

#[test]
#[ignore = "needs root"]
fn a_checker_that_crashes_or_skips_operations_is_partial() {
    Toy { more: &checker("crashing"), ..SOUND }.expect("PARTIAL-surface", "printed no report");
    Toy { more: &checker("lazy"), ..SOUND }.expect("PARTIAL-model", "command checked");
}

#[test]
#[ignore = "needs root"]
fn an_arm_that_is_left_out_caps_its_scenario() {
    let arms = "arm = [{ id = 'api' }, { id = 'admin', not_run = 'It has no driver yet.' }]";
    let dir = TestDir::new();
    let session = run(&dir, &Toy { more: arms, ..SOUND }.plan(), &[]);
    let scenario = assert_verdict(&session, "PARTIAL-surface", "S1/admin: NOT-RUN");
    assert_eq!(
        [&scenario["arms"][0]["id"], &scenario["arms"][0]["verdict"]],
        ["S1/api", "PASS-smoke"]
    );
}

#[test]
#[ignore = "needs root"]
fn what_cannot_start_is_not_run_and_what_the_host_lacks_is_inconclusive() {
    let dies = format!("cluster.{}", start("none").replace("'server'", "'nobody'"));
    Toy { more: &dies, ..SOUND }.expect("NOT-RUN", "at start");
    Toy { more: "cluster.needs = ['no-such-server']", ..SOUND }
        .expect("INCONCLUSIVE-env", "no-such-server");
}

#[test]
#[ignore = "needs root"]
fn a_fault_that_misses_proves_nothing() {
    let miss = "fault = [{ kind = 'fail', target = 'n1', syscall = 'msync', errno = 'EIO', at = '100ms', for = '200ms' }]";
    Toy { more: miss, ..SOUND }.expect("INCONCLUSIVE-fault-not-proven", "0 msync calls");
}

#[test]
#[ignore = "needs root"]
fn an_open_red_flag_bars_a_pass() {
    Toy { server: "panicking", ..SOUND }.expect("INCONCLUSIVE-oracle-too-weak", "R7: n1 printed");
    Toy { server: "panicking", more: "expected_logs = ['^thread']", ..SOUND }
        .expect("PASS-smoke", "");
    let cut_off =
        "fault = [{ kind = 'drop', target = 'n1', peer = 'clients', at = '300ms', for = '200ms' }]";
    Toy { more: cut_off, ..SOUND }
        .expect("INCONCLUSIVE-oracle-too-weak", "succeeded during the faults");
}

#[test]
#[ignore = "needs root"]
fn a_system_that_only_lags_has_lost_nothing() {
    Toy {
        server: "lagging",
        checkers: "'no-lost-ack'",
        more: "workload.rate = 100\nworkload.clients = 2",
        ..SOUND
    }
    .expect("PASS-smoke", "");
}
