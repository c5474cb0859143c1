//! Blame goes where the evidence points.

use std::{thread, time::Duration};

use landfall_testkit::eventually;
use nix::sys::signal::Signal;

use crate::{
    SOUND, Toy, assert_verdict, checker, driver, purposes,
    support::{Running, TestDir},
};

#[test]
#[ignore = "needs root"]
fn a_second_driver_tells_a_lying_driver_from_a_broken_system() {
    let more = &format!("workload.second_driver = {{ {} }}", driver("none"));
    let lied = Toy { driver: "lying", more, ..SOUND }.expect("FAIL-reproducible", "stale-read");
    assert_eq!((&lied["blame"], purposes(&lied).len()), (&"harness".into(), 5));
    let broken = Toy { server: "stale", more, ..SOUND }.expect("FAIL-reproducible", "stale-read");
    assert_eq!((&broken["blame"], purposes(&broken).len()), (&"SUT".into(), 4));
}

#[test]
#[ignore = "needs root"]
fn a_checker_that_rejects_a_good_history_is_to_blame() {
    let scenario = Toy { more: &checker("wrong"), ..SOUND }.expect("FAIL-reproducible", "odd");
    assert_eq!(scenario["blame"], "checker");
}

#[test]
#[ignore = "needs root"]
fn a_limit_that_a_stalled_controller_misses_is_the_environments() {
    let dir = TestDir::new();
    let more =
        "workload.timeout = '10s'\nworkload.rate = 'max'\noracle = [{ kind = 'slo', max = '1s' }]";
    let mut running =
        Running::start(dir.command(&Toy { server: "slow", more, ..SOUND }.plan()).arg("--json"));
    running.await_line("workload started");
    eventually("an operation", || !dir.lines("artifacts/S1/run-1/history.jsonl").is_empty());
    running.signal(Signal::SIGSTOP);
    // Time is the subject: the stall outlasts the limit.
    thread::sleep(Duration::from_millis(1_500));
    running.signal(Signal::SIGCONT);
    let scenario = assert_verdict(&running.finish(), "FAIL-nondeterministic", "slo-missed");
    assert_eq!(scenario["blame"], "environment");
}

#[test]
#[ignore = "needs root"]
fn a_driver_that_hangs_crashes_or_prints_garbage_is_blamed_on_the_harness() {
    for (flaw, told) in [
        ("hanging", "hung"),
        ("crashing", "ended (exit status: 1)"),
        ("noisy", "connected!"),
        ("leaderless", "exit status: 3"),
    ] {
        let scenario = Toy { driver: flaw, ..SOUND }.expect("INCONCLUSIVE-oracle-too-weak", told);
        assert_eq!(scenario["blame"], "harness");
    }
}
