//! Seeded comparisons with the oracle, and large histories whose verdict is known by construction.

use std::collections::BTreeSet;

use fastrand::Rng;
use landfall_checker::{Consistency, History, Model, Options, Report, Validity, check};

use crate::{
    oracle,
    simulation::{Database, history},
};

fn judge(history: &History, model: Model, level: Consistency) -> Report {
    let report = check(history, &Options::new(model).consistency(level)).unwrap();
    let has_gap = report.blind_spots.iter().any(|spot| spot.contains("other anomalies"));
    assert!(!has_gap, "{report}");
    report
}

/// Gives the names of the anomalies met.
fn compare_with_oracle(model: Model) -> BTreeSet<String> {
    let seeds = std::env::var("LANDFALL_SEEDS").map_or(3000, |seeds| seeds.parse().unwrap());
    let (mut names, mut valid) = (BTreeSet::new(), vec![0; model.levels().len()]);
    for seed in 0..seeds {
        let mut rng = Rng::with_seed(seed);
        let database = Database {
            model,
            transactions: rng.usize(2..=7),
            clients: rng.usize(1..=4),
            keys: rng.usize(1..=4),
            lag: rng.usize(..4),
            first_committer_wins: rng.u8(..3) == 0,
            timeouts: [0.0, 0.25][rng.usize(..2)],
            noise: [0.0, 0.0, 0.1, 0.3][rng.usize(..4)],
        };
        let txns = database.run(&mut rng);
        let history = history(&txns, model);
        for (&level, valid) in model.levels().iter().zip(&mut valid) {
            let report = judge(&history, model, level);
            let expected = match oracle::is_valid(&txns, model, level) {
                _ if history.operations().all(|op| op.output.is_null()) => Validity::Unknown,
                true => Validity::Valid,
                false => Validity::Invalid,
            };
            assert_eq!(report.result, expected, "seed {seed}\n{report}\n{txns:?}");
            *valid += u64::from(expected == Validity::Valid);
            names.extend(report.anomalies);
        }
    }
    assert!(valid.iter().all(|&count| count > seeds / 5 && count < seeds * 49 / 50), "{valid:?}");
    names
}

#[test]
fn lists_agree_with_the_oracle_at_every_level() {
    let names = compare_with_oracle(Model::ListAppend);
    for name in ["G0", "G1a", "G1b", "G1c", "G2-item", "G-nonadjacent-item", "incompatible-order"] {
        assert!(names.contains(name), "{name} is not among {names:?}");
    }
}

#[test]
fn registers_agree_with_the_oracle_at_every_level() {
    let names = compare_with_oracle(Model::RwRegister);
    for name in ["G1a", "G1b", "G1c", "G2-item", "G-single-item-realtime", "lost-update"] {
        assert!(names.contains(name), "{name} is not among {names:?}");
    }
}

fn large(model: Model, lag: usize, seed: u64) -> History {
    let database = Database {
        model,
        transactions: 2000,
        clients: 10,
        keys: if model == Model::ListAppend { 100 } else { 10 },
        lag,
        first_committer_wins: true,
        timeouts: 0.05,
        noise: 0.0,
    };
    history(&database.run(&mut Rng::with_seed(seed)), model)
}

#[test]
fn a_serial_database_keeps_every_level() {
    for (model, seed) in [Model::ListAppend, Model::RwRegister].into_iter().cycle().zip(0..6) {
        let history = large(model, 0, seed);
        for &level in model.levels() {
            let report = judge(&history, model, level);
            assert_eq!(report.result, Validity::Valid, "seed {seed}\n{report}");
        }
    }
}

#[test]
fn a_database_with_old_snapshots_keeps_only_snapshot_isolation() {
    for (model, seed) in [Model::ListAppend, Model::RwRegister].into_iter().cycle().zip(0..6) {
        let history = large(model, 8, seed);
        let result = |level| judge(&history, model, level).result;
        assert_eq!(result(Consistency::SnapshotIsolation), Validity::Valid, "seed {seed}");
        assert_eq!(result(Consistency::StrictSerializable), Validity::Invalid, "seed {seed}");
    }
}
