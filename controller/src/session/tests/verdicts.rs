//! Each flaw of a system or a driver gets its verdict, and the blame goes where the evidence points.

use std::{fs, io::BufReader};

use landfall_checker::{Model, Options, check_reader};
use serde_json::json;

use super::*;

const FAIL: &str = "FAIL-reproducible";
const TOO_WEAK: &str = "INCONCLUSIVE-oracle-too-weak";
const ALONE: Case = Case { checkers: "", ..SOUND };

#[test]
fn a_violation_that_does_not_recur_is_nondeterministic() {
    let once = Case { flaw: Flaw::Stale, flawed_runs: 1, ..SOUND };
    assert_eq!(once.expect("FAIL-nondeterministic", "0 of 2 reruns").scenario["blame"], "unknown");
}

#[test]
fn a_node_that_takes_no_more_writes_is_still_asked_what_it_has_kept() {
    let run =
        Case { flaw: Flaw::Wiping, checkers: "'no-lost-ack'", ..SOUND }.expect(FAIL, "lost-write");
    let found = &run.scenario["runs"][0]["checks"][0];
    let level = found["oracle"].as_str().unwrap().parse().unwrap();
    let history =
        BufReader::new(fs::File::open(run.session.folder.run("S1", 1).history()).unwrap());
    let checked = check_reader(history, &Options::new(Model::Register).consistency(level)).unwrap();
    assert_eq!([&found["anomalies"], &json!(checked)["anomalies"]], [&json!(["lost-write"]); 2]);
    let facts = run.facts();
    let last = facts.operations().next_back().unwrap();
    assert!(last.op_type() == "read" && last.succeeded());
}

#[test]
fn a_system_that_only_lags_has_lost_nothing() {
    Case { flaw: Flaw::Lagging, checkers: "'no-lost-ack'", ..SOUND }.expect("PASS-smoke", "");
}

#[test]
fn a_cluster_that_does_not_come_up_leaves_the_next_scenario_its_turn() {
    let plan = SOUND.plan();
    let plan = plan.clone() + &plan[plan.find("[[scenario]]").unwrap()..].replace("'S1'", "'S2'");
    for (flaw, told) in [(Flaw::Failing, "no port"), (Flaw::Mute, "n1 did not serve within")] {
        let run = Case { flaw, flawed_runs: 1, ..SOUND }.run(&plan).expect("NOT-RUN", told);
        assert_eq!(run.report["scenarios"][1]["verdict"], "PASS-smoke");
    }
}

#[test]
fn an_arm_that_is_left_out_caps_its_scenario() {
    let more = "arm = [{ id = 'api' }, { id = 'admin', not_run = 'It has no driver yet.' }]";
    let run = Case { more, ..SOUND }.expect("PARTIAL-surface", "S1/admin: NOT-RUN");
    let arm = &run.scenario["arms"][0];
    assert_eq!([&arm["id"], &arm["verdict"]], ["S1/api", "PASS-smoke"]);
}

#[test]
fn an_open_red_flag_bars_a_pass() {
    let panicking = Case { flaw: Flaw::Panicking, ..SOUND };
    panicking.expect(TOO_WEAK, "R7: n1 printed");
    Case { more: "expected_logs = ['^thread']", ..panicking }.expect("PASS-smoke", "");
    let more =
        "fault = [{ kind = 'drop', target = 'n1', peer = 'clients', at = '300ms', for = '200ms' }]";
    Case { more, ..SOUND }.expect(TOO_WEAK, "succeeded during the faults");
}

#[test]
fn a_crash_bars_a_pass_and_is_the_systems_own_doing() {
    let crashing = Case { flaw: Flaw::Crashing, ..SOUND };
    let more = "restart_after = '300ms'";
    let run = Case { more, ..crashing }.expect(TOO_WEAK, "no fault explains that n1 exited");
    assert_eq!(run.timeline()[..2], ["0.0 n1 exited with code 9", "0.3 n1 started"]);
    let judged = Case { more: "oracle = [{ kind = 'exits' }]", checkers: "", ..crashing };
    assert_eq!(judged.expect(FAIL, "unexpected-exit").scenario["blame"], "SUT");
}

#[test]
fn a_node_that_does_not_come_back_fails_its_recovery() {
    let more = &format!(
        "fault = [{KILL}]\nrecover_within = '1ms'\noracle = [{{ kind = 'recovery', within = '200ms' }}]"
    );
    let run = Case { flaw: Flaw::Stuck, more, ..ALONE }.expect(FAIL, "no-recovery");
    assert_eq!(run.scenario["finding"]["severity"], "P1");
    let sightings = |run: &super::Finished| {
        let checks = run.scenario["runs"][0]["checks"].as_array().unwrap();
        let check = checks.iter().find(|it| it["oracle"] == "recovery").unwrap();
        let seen = check["violations"][0]["sightings"].as_array().into_iter().flatten();
        Vec::from_iter(seen.map(|it| it["text"].as_str().unwrap().to_owned()))
    };
    let ended = Case { flaw: Flaw::FailingAgain, more, ..ALONE }.expect(FAIL, "no-recovery");
    assert_eq!(sightings(&ended), ["no port", "exited with code 1"]);
    assert!(sightings(&run).is_empty());
}

#[test]
fn the_time_in_which_landfall_readies_a_start_is_not_held_against_the_node() {
    let more = &format!(
        "fault = [{KILL}, {{ kind = 'pause', target = 'same', at = 'recovery', for = '50ms' }}]
        oracle = [{{ kind = 'recovery', within = '200ms' }}]"
    );
    let case = Case { flaw: Flaw::SlowToPrepare, more, ..ALONE };
    let timeline = case.expect("PASS-smoke", "").timeline();
    assert!(timeline.iter().any(|it| it.starts_with("1.0 fault 1 ended")), "{timeline:#?}");
}

#[test]
fn a_bound_that_a_node_misses_for_want_of_a_processor_is_undecided() {
    let more = &format!("fault = [{KILL}]\noracle = [{{ kind = 'recovery', within = '200ms' }}]");
    Case { flaw: Flaw::SlowToRestart, more, ..ALONE }.expect(FAIL, "slow-recovery");
    Case { flaw: Flaw::Starved, more, ..ALONE }
        .expect("INCONCLUSIVE-oracle-too-weak", "waited 0.5 s for a processor");
}

#[test]
fn a_slow_build_misses_its_limit_and_its_baseline() {
    let more = "baseline.cluster.start = ['true', 'sound']\n\
        oracle = [{ kind = 'slo', p50 = '10ms' }, { kind = 'baseline', metric = 'p50', ratio = 2 }]";
    let slow = Case { flaw: Flaw::Slow, more, category: "performance-slo", ..ALONE };
    let run = slow.expect(FAIL, "slo-missed, worse-than-baseline");
    assert_eq!(run.purposes()[..4], ["baseline", "baseline", "baseline", "seed"]);
    let finding = &run.scenario["finding"];
    assert_eq!([&finding["taxdc"], &finding["severity"]], ["performance", "P2"]);
}

#[test]
fn a_second_driver_tells_a_lying_driver_from_a_broken_system() {
    let more = "workload.second_driver.driver = 'etcd'";
    for (flaw, blame, runs) in [(Flaw::Lying, "harness", 5), (Flaw::Stale, "SUT", 4)] {
        let run = Case { flaw, more, ..SOUND }.expect(FAIL, "stale-read");
        assert_eq!((&run.scenario["blame"], run.purposes().len()), (&blame.into(), runs));
    }
}

#[test]
fn a_limit_that_a_stalled_controller_misses_is_the_environments() {
    let more = "workload.timeout = '10s'\noracle = [{ kind = 'slo', max = '1s' }]";
    let stalled = Case { flaw: Flaw::Stalling, flawed_runs: 1, more, ..SOUND };
    let run = stalled.expect("FAIL-nondeterministic", "slo-missed");
    assert_eq!(run.scenario["blame"], "environment");
}

#[test]
fn the_page_does_not_grow_with_the_history() {
    let plan = Case { more: "workload.rate = 'max'", ..SOUND }.plan();
    let plan = plan.replace("'stdio'", "'model'").replace("workload.options", "#");
    let run = SOUND.run(&plan).expect(TOO_WEAK, "asked no system");
    assert!(run.scenario["runs"][0]["operations"]["ok"].as_u64() > Some(1_000));
    assert!(fs::read(run.session.folder.path("findings/report.html")).unwrap().len() < 64 << 10);
}
