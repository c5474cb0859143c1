//! Seeded random histories, against a brute-force oracle where they are small enough for one.

use fastrand::Rng;
use landfall_checker::{Model::Register, Validity};

use super::simulation::Workload;
use crate::{
    linearizability::oracle,
    support::{judge, seeds},
};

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

fn assert_agrees_with_oracle(values: Option<u64>) {
    for mismatches in [false, true] {
        let generate = |rng: &mut Rng| {
            let workload = small_workload(rng, values, mismatches);
            let mut ops = workload.run(rng);
            (0..rng.usize(0..=3)).for_each(|_| workload.corrupt(&mut ops, rng));
            ops
        };
        oracle::assert_agrees_with_oracle(Register, seeds(3000), generate, |ops| {
            judge(Register, ops)
        });
    }
}

#[test]
fn unique_values_agree_with_the_oracle() {
    assert_agrees_with_oracle(None);
}

#[test]
fn repeated_values_agree_with_the_oracle() {
    assert_agrees_with_oracle(Some(2));
    assert_agrees_with_oracle(Some(4));
}

#[test]
fn lagging_reads_give_stale_read_and_nothing_else() {
    let mut invalid = 0;
    for seed in seeds(3000) {
        let rng = &mut Rng::with_seed(seed);
        let (values, mismatches) = (rng.bool().then_some(4), rng.bool());
        let workload = Workload { lagging_reads: 0.7, ..small_workload(rng, values, mismatches) };
        let ops = workload.run(rng);
        if !oracle::has_order(Register, &ops, |_| true) {
            assert_eq!(judge(Register, &ops).anomalies, ["stale-read"], "seed {seed}");
            invalid += 1;
        }
    }
    assert!(invalid > seeds(3000).end / 10);
}

fn long_workload(clients: usize, values: Option<u64>) -> Workload {
    let (latency_max, timeouts, lagging_reads) = (1000, 0.05, 0.0);
    Workload { ops: 2000, clients, values, latency_max, timeouts, mismatches: true, lagging_reads }
}

#[test]
fn long_correct_histories_are_valid() {
    for (seed, clients) in (0..).zip([3, 10, 30, 80]) {
        for values in [None, Some(5)] {
            let report =
                judge(Register, &long_workload(clients, values).run(&mut Rng::with_seed(seed)));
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
        let report = judge(Register, &ops);
        assert_ne!(report.result, Validity::Unknown, "seed {seed}: {report}");
        assert!(report.violations.iter().all(|v| v.operations.len() <= 8), "seed {seed}: {report}");
        invalid += usize::from(report.result == Validity::Invalid);
    }
    assert!(invalid >= 10);
}
