//! Export, then check, keeps the verdict: seeded histories of every model, at every level.

use std::collections::HashSet;

use fastrand::Rng;
use landfall_checker::{Consistency, History, Model, Operation, Options, Validity, check};
use serde_json::{Value, json};

use crate::{
    invariants::simulation as invariants,
    linearizability::simulation as objects,
    registers::simulation as registers,
    support::{read, seeds, to_edn},
    transactions::simulation as transactions,
};

/// The operations on one key, of a system that may misbehave.
fn one_object(model: Model, level: Option<Consistency>, rng: &mut Rng) -> Vec<Operation> {
    let (ops, clients, values) = (rng.u64(2..=10), rng.usize(1..=4), rng.bool().then_some(3));
    let (latency_max, timeouts) = (rng.u64(1..8), 0.15);
    match (model, level) {
        (Model::ListAppend | Model::RwRegister, _) => {
            let database = transactions::Database {
                model,
                transactions: ops as usize,
                clients,
                keys: 2,
                lag: rng.usize(..3),
                has_snapshots: true,
                first_committer_wins: rng.bool(),
                timeouts,
                noise: 0.1,
            };
            transactions::history(&database.run(rng), model).operations().collect()
        }
        (Model::Register | Model::CasRegister, Some(Consistency::Linearizable)) => {
            let (mismatches, lagging_reads) = (true, 0.0);
            let workload = registers::Workload {
                ops,
                clients,
                values,
                latency_max,
                timeouts,
                mismatches,
                lagging_reads,
            };
            let mut operations = workload.run(rng);
            workload.corrupt(&mut operations, rng);
            operations
        }
        (_, Some(Consistency::Linearizable)) => {
            let workload = objects::Workload { model, ops, clients, values, latency_max, timeouts };
            let mut operations = workload.run(rng);
            (0..3).for_each(|_| workload.corrupt(&mut operations, rng));
            operations
        }
        (Model::Membership, _) => invariants::simulate("membership", rng.u64(..), true),
        (Model::Bank, _) => {
            let mut operations = invariants::simulate("bank", rng.u64(..), false);
            if let Some(balance) = operations[0].output.get_mut(0) {
                *balance = json!(rng.i64(-1..5));
            }
            operations
        }
        (Model::Watch, _) => {
            let mut operations = invariants::simulate("log", rng.u64(..), true);
            for Operation { op_type, .. } in &mut operations {
                *op_type = if op_type == "read" { "watch" } else { "write" }.into();
            }
            operations
        }
        _ => invariants::simulate(&model.to_string(), rng.u64(..), true),
    }
}

/// Without a key, with one, or with two.
fn simulate(model: Model, level: Option<Consistency>, seed: u64) -> History {
    let rng = &mut Rng::with_seed(seed);
    let keys = [vec![Value::Null], vec![json!(1)], vec![json!("x"), json!([2, null])]];
    let has_own_keys = matches!(model, Model::ListAppend | Model::RwRegister | Model::LongFork);
    let mut operations = Vec::new();
    for key in &keys[rng.usize(..if has_own_keys { 2 } else { 3 })] {
        for op in one_object(model, level, rng) {
            operations.push(Operation { op_id: operations.len() as u64, key: key.clone(), ..op });
        }
    }
    History::from_operations(operations).unwrap()
}

/// What Jepsen's checkers see of it.
fn without_notes(edn: &str) -> String {
    edn.lines().map(|line| line.split(", :landfall").next().unwrap().to_owned() + "}\n").collect()
}

/// Nothing if the history does not fit the model.
fn verdict(history: &History, model: Model, level: Option<Consistency>) -> Option<Validity> {
    let options = level.into_iter().fold(Options::new(model), Options::consistency);
    check(history, &options).ok().map(|report| report.result)
}

fn rules() -> impl Iterator<Item = (Model, Option<Consistency>)> {
    Model::ALL.iter().filter(|model| **model != Model::Other).flat_map(|&model| {
        let levels = model.levels().iter().copied().map(Some);
        levels.chain(model.levels().is_empty().then_some(None)).map(move |level| (model, level))
    })
}

#[test]
fn edn_keeps_the_verdict_of_every_model_and_level() {
    for (model, level) in rules() {
        let mut met = HashSet::new();
        let verdict = |history: &History| verdict(history, model, level);
        for seed in seeds(200) {
            let recorded = simulate(model, level, seed);
            met.insert(verdict(&recorded));
            // The same again for a history that came in Jepsen's format.
            let from_jepsen = History::read(without_notes(&to_edn(&recorded)).as_bytes());
            for history in from_jepsen.into_iter().chain([recorded]) {
                let edn = to_edn(&history);
                assert_eq!(verdict(&read(&edn)), verdict(&history), "{model} {level:?}\n{edn}");
            }
        }
        let has_both =
            [Validity::Valid, Validity::Invalid].iter().all(|it| met.contains(&Some(*it)));
        assert!(has_both, "{model} {level:?} gave only {met:?}");
    }
}

#[test]
fn elle_sees_the_same_dependencies_without_the_notes() {
    for model in [Model::ListAppend, Model::RwRegister] {
        for level in [Consistency::Serializable, Consistency::SnapshotIsolation].map(Some) {
            for history in seeds(200).map(|seed| simulate(model, level, seed)) {
                let edn = without_notes(&to_edn(&history));
                let [before, after] = [&history, &read(&edn)].map(|it| verdict(it, model, level));
                assert_eq!(after, before, "{level:?}\n{edn}");
            }
        }
    }
}

#[test]
fn the_files_for_knossos_keep_the_verdict() {
    let level = Some(Consistency::Linearizable);
    for model in [Model::Register, Model::Kv, Model::Mutex] {
        for seed in seeds(200) {
            let mut operations = Vec::from_iter(simulate(model, level, seed).operations());
            operations.retain(|op| op.op_type != "append");
            let history = History::from_operations(operations).unwrap();
            let (their_model, parts) = history.for_knossos().unwrap();
            let mut results = Vec::new();
            for edn in parts.iter().map(to_edn) {
                let result = verdict(&read(&edn), their_model, level);
                results.extend(result);
                // Knossos takes a read of nil to match anything, and has no refusals.
                let is_nil_read = |line: &str| {
                    line.contains(":type :ok")
                        && line.contains(":f :read")
                        && line.contains(":value nil")
                };
                assert!(!edn.lines().any(is_nil_read) && !edn.contains(":tuple"), "{edn}");
                if !edn.contains(":output false") {
                    assert_eq!(
                        verdict(&read(&without_notes(&edn)), their_model, level),
                        result,
                        "{edn}"
                    );
                }
            }
            let mut worst_first = [Validity::Invalid, Validity::Valid].into_iter();
            let worst = worst_first.find(|it| results.contains(it)).unwrap_or(Validity::Unknown);
            assert_eq!(Some(worst), verdict(&history, model, level), "{model}, seed {seed}");
        }
    }
}

#[test]
fn knossos_gets_no_model_that_it_lacks() {
    for model in [Model::Queue, Model::Lease, Model::MultiRegister] {
        let history = simulate(model, Some(Consistency::Linearizable), 0);
        assert!(history.for_knossos().unwrap_err().to_string().contains("fits neither"), "{model}");
    }
}
