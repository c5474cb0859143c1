//! Seeded random histories, against a brute-force oracle where they are small enough for one.

mod support;

use fastrand::Rng;
use landfall_checker::{History, Model, Operation, Options, Report, Validity, check};
use support::{oracle, simulation::Workload};

/// `LANDFALL_SEEDS` asks for a longer run.
fn seeds() -> u64 {
    std::env::var("LANDFALL_SEEDS").map_or(3000, |seeds| seeds.parse().expect("a number of seeds"))
}

fn judge(ops: &[Operation]) -> Report {
    let history = History::from_operations(ops.iter().cloned()).unwrap();
    check(&history, &Options::new(Model::Register)).unwrap()
}

fn small_workload(rng: &mut Rng, values: Option<u64>, mismatches: bool) -> Workload {
    Workload {
        ops: rng.u64(2..=20),
        clients: rng.usize(1..=7),
        values,
        latency_max: [3, 10, 100][rng.usize(..3)],
        timeouts: [0.0, 0.15, 0.4][rng.usize(..3)],
        mismatches,
        lagging_reads: 0.0,
    }
}

fn assert_agrees_with_oracle(values: Option<u64>, mismatches: bool) {
    let mut invalid = 0;
    for seed in 0..seeds() {
        let rng = &mut Rng::with_seed(seed);
        let workload = small_workload(rng, values, mismatches);
        let mut ops = workload.run(rng);
        for _ in 0..rng.usize(0..=3) {
            workload.corrupt(&mut ops, rng);
        }
        let report = judge(&ops);
        let observes =
            |op: &Operation| !op.timeout_marker && op.error.is_none() && op.op_type != "write";
        let expected = if !ops.iter().any(observes) {
            Validity::Unknown
        } else if oracle::is_linearizable(&ops) {
            Validity::Valid
        } else {
            Validity::Invalid
        };
        assert_eq!(report.result, expected, "seed {seed}: {report}");
        for violation in &report.violations {
            let has_order = oracle::has_order(&ops, |op| violation.operations.contains(op));
            assert!(!has_order, "seed {seed}: the rest of the history explains {violation}");
        }
        invalid += u64::from(expected == Validity::Invalid);
    }
    assert!((seeds() / 10..seeds() * 9 / 10).contains(&invalid), "{invalid} invalid is lopsided");
}

#[test]
fn unique_values_agree_with_the_oracle() {
    assert_agrees_with_oracle(None, false);
}

#[test]
fn unique_values_with_mismatches_agree_with_the_oracle() {
    assert_agrees_with_oracle(None, true);
}

#[test]
fn repeated_values_agree_with_the_oracle() {
    assert_agrees_with_oracle(Some(2), false);
    assert_agrees_with_oracle(Some(4), false);
}

#[test]
fn repeated_values_with_mismatches_agree_with_the_oracle() {
    assert_agrees_with_oracle(Some(2), true);
    assert_agrees_with_oracle(Some(4), true);
}

#[test]
fn lagging_reads_give_stale_read_and_nothing_else() {
    let mut invalid = 0;
    for seed in 0..seeds() {
        let rng = &mut Rng::with_seed(seed);
        let (values, mismatches) = (rng.bool().then_some(4), rng.bool());
        let workload = Workload { lagging_reads: 0.7, ..small_workload(rng, values, mismatches) };
        let ops = workload.run(rng);
        if !oracle::is_linearizable(&ops) {
            assert_eq!(judge(&ops).anomalies, ["stale-read"], "seed {seed}");
            invalid += 1;
        }
    }
    assert!(invalid > seeds() / 10);
}

fn long_workload(clients: usize, values: Option<u64>) -> Workload {
    let (latency_max, timeouts, lagging_reads) = (1000, 0.05, 0.0);
    Workload { ops: 2000, clients, values, latency_max, timeouts, mismatches: true, lagging_reads }
}

#[test]
fn long_correct_histories_are_valid() {
    for (seed, clients) in (0..).zip([3, 10, 30, 80]) {
        for values in [None, Some(5)] {
            let report = judge(&long_workload(clients, values).run(&mut Rng::with_seed(seed)));
            assert_eq!(report.result, Validity::Valid, "{clients} clients, {values:?}: {report}");
            assert_eq!(report.checked + report.ignored, report.recorded);
        }
    }
}

#[test]
fn long_corrupted_histories_of_unique_values_are_decided_with_small_witnesses() {
    let mut invalid = 0;
    for seed in 0..40 {
        let (rng, workload) = (&mut Rng::with_seed(seed), long_workload(8, None));
        let mut ops = workload.run(rng);
        workload.corrupt(&mut ops, rng);
        let report = judge(&ops);
        assert_ne!(report.result, Validity::Unknown, "seed {seed}: {report}");
        assert!(report.violations.iter().all(|v| v.operations.len() <= 8), "seed {seed}: {report}");
        invalid += usize::from(report.result == Validity::Invalid);
    }
    assert!(invalid >= 10);
}
