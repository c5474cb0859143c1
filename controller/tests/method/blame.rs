//! Blame goes where the evidence points.

use crate::{SOUND, Toy, checker};

#[test]
#[ignore = "needs root"]
fn a_checker_that_rejects_a_good_history_is_to_blame() {
    let scenario = Toy { more: &checker("wrong"), ..SOUND }.expect("FAIL-reproducible", "odd");
    assert_eq!(scenario["blame"], "checker");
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
