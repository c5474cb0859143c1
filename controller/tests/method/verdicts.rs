//! Each of the ten verdicts, from a whole run.

use serde_json::json;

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

#[test]
#[ignore = "needs root"]
fn a_split_brain_fails_as_its_history_does() {
    let dir = TestDir::new();
    // The toy's nodes know nothing of one another.
    let more = "cluster.nodes = 2\nworkload.keys = 30\nrecover_within = '200ms'";
    let plan = Toy { checkers: "'no-lost-ack'", more, ..SOUND }.plan();
    let session = run(&dir, &plan, &[]);
    let scenario = assert_verdict(&session, "FAIL-reproducible", "divergent-replicas");
    let history = dir.path("out/artifacts/S1/run-1/history.jsonl").display().to_string();
    let found = &scenario["runs"][0]["checks"][0];
    let level = format!("--consistency={}", found["oracle"].as_str().unwrap());
    let checked = landfall(&["check", "--json", "--model=register", &level, &history]).json();
    assert_eq!([&found["anomalies"], &checked["anomalies"]], [&json!(["lost-write"]); 2]);
    let reads = &scenario["runs"][0]["checks"][1]["violations"][0]["operations"];
    assert!(reads[0]["key"] == reads[1]["key"] && reads[0]["output"] != reads[1]["output"]);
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
