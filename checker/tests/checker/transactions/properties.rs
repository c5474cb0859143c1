//! Seeded comparisons with the oracle, and large histories whose verdict is known by construction.

use std::collections::BTreeSet;

use fastrand::Rng;
use landfall_checker::{Consistency, History, Model, Options, Report, Validity, check};

use super::{
    oracle,
    simulation::{Database, Outcome, Step, Txn, history},
};
use crate::support::seeds;

fn judge(history: &History, model: Model, level: Consistency) -> Report {
    let report = check(history, &Options::new(model).consistency(level)).unwrap();
    let has_gap = report.blind_spots.iter().any(|spot| spot.contains("other anomalies"));
    assert!(!has_gap, "{report}");
    report
}

fn expected(txns: &[Txn], model: Model, level: Consistency) -> Validity {
    let steps = txns.iter().filter(|txn| txn.outcome == Outcome::Ok).flat_map(|txn| &txn.steps);
    let has_read = steps.into_iter().any(|step| matches!(step, Step::Read(..)));
    match oracle::is_valid(txns, model, level) {
        true if has_read => Validity::Valid,
        true => Validity::Unknown,
        false => Validity::Invalid,
    }
}

/// Gives the names of the anomalies met.
fn compare_with_oracle(model: Model) -> BTreeSet<String> {
    let seeds = seeds(3000).end;
    let (mut names, mut valid) = (BTreeSet::new(), vec![0; model.levels().len()]);
    for seed in 0..seeds {
        let mut rng = Rng::with_seed(seed);
        let database = Database {
            model,
            transactions: rng.usize(2..=7),
            clients: rng.usize(1..=4),
            keys: rng.usize(1..=4),
            lag: rng.usize(..4),
            has_snapshots: rng.u8(..3) > 0,
            first_committer_wins: rng.u8(..3) == 0,
            timeouts: [0.0, 0.25][rng.usize(..2)],
            noise: [0.0, 0.0, 0.1, 0.3][rng.usize(..4)],
        };
        let txns = database.run(&mut rng);
        let history = history(&txns, model);
        for (&level, valid) in model.levels().iter().zip(&mut valid) {
            let report = judge(&history, model, level);
            let expected = expected(&txns, model, level);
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

/// Blind writes, and reads of any of them, give no edge between writers. All is left to the search.
#[test]
fn blind_writes_agree_with_the_oracle() {
    let (mut valid, mut with_nested_cases) = (0, 0);
    for seed in 0..seeds(3000).end / 3 {
        let mut rng = Rng::with_seed(seed);
        let (count, keys) = (rng.usize(6..=7), rng.usize(4..=12));
        let writes: Vec<Vec<bool>> =
            (0..count).map(|_| (0..keys).map(|_| rng.bool()).collect()).collect();
        let txns = (0..count).map(|txn| {
            let steps = (0..keys).filter_map(|key| {
                let source = rng.usize(..count);
                match writes[txn][key] {
                    true => Some(Step::Write(key, txn as u64)),
                    false => (source < txn && writes[source][key])
                        .then(|| Step::Read(key, vec![source as u64])),
                }
            });
            let (steps, start) = (steps.collect(), rng.u64(..10));
            Txn {
                process: txn as u64,
                start,
                end: start + rng.u64(7..20),
                outcome: Outcome::Ok,
                steps,
            }
        });
        let txns: Vec<Txn> = txns.collect();
        let history = history(&txns, Model::RwRegister);
        for level in [Consistency::Serializable, Consistency::SnapshotIsolation] {
            let report = judge(&history, Model::RwRegister, level);
            let expected = expected(&txns, Model::RwRegister, level);
            assert_eq!(report.result, expected, "seed {seed}\n{report}\n{txns:?}");
            valid += usize::from(expected == Validity::Valid);
            with_nested_cases += usize::from(report.to_string().contains("it cannot be that"));
        }
    }
    assert!(valid > 0 && with_nested_cases > 0, "{valid} valid, {with_nested_cases} nested");
}

fn large(model: Model, lag: usize, seed: u64) -> History {
    let database = Database {
        model,
        transactions: 2000,
        clients: 10,
        keys: if model == Model::ListAppend { 100 } else { 10 },
        lag,
        has_snapshots: true,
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
