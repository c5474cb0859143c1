//! Seeded random histories, against a brute-force oracle where they are small enough for one.

use fastrand::Rng;
use landfall_checker::{
    Model::{self, Counter, Kv, Lease, Log, MultiRegister, Mutex, Queue},
    Operation, Specification, Validity, check_with,
};

use super::{
    oracle::assert_agrees_with_oracle,
    reference::{State, perform},
    simulation::Workload,
};
use crate::support::{history, judge, linearizable, script, seeds};

fn short_history(model: Model, rng: &mut Rng) -> Vec<Operation> {
    let workload = Workload {
        model,
        ops: rng.u64(2..=12),
        clients: rng.usize(1..=5),
        values: [None, None, Some(2), Some(4)][rng.usize(..4)],
        latency_max: [1, 3, 8][rng.usize(..3)],
        timeouts: [0.0, 0.15, 0.3][rng.usize(..3)],
    };
    let mut ops = workload.run(rng);
    (0..rng.usize(..6)).for_each(|_| workload.corrupt(&mut ops, rng));
    ops
}

/// A correct run is valid, and a corrupted run gets a verdict.
fn assert_decides_long_histories(model: Model, values: Option<u64>) {
    let workload =
        Workload { model, ops: 5000, clients: 10, values, latency_max: 100, timeouts: 0.002 };
    let rng = &mut Rng::with_seed(1);
    let mut ops = workload.run(rng);
    let mut report = judge(model, &ops);
    assert_eq!(report.result, Validity::Valid, "{report}");
    for _ in 0..50 {
        if report.result != Validity::Valid {
            break;
        }
        (0..100).for_each(|_| workload.corrupt(&mut ops, rng));
        report = judge(model, &ops);
    }
    assert_eq!(report.result, Validity::Invalid, "{report}");
}

const MODELS: [Model; 7] = [Kv, MultiRegister, Mutex, Lease, Counter, Queue, Log];

#[test]
fn each_model_agrees_with_the_oracle() {
    for model in MODELS {
        let generate = |rng: &mut Rng| short_history(model, rng);
        assert_agrees_with_oracle(model, seeds(2000), generate, |ops| judge(model, ops));
    }
}

#[test]
fn each_model_decides_long_histories() {
    for model in MODELS {
        assert_decides_long_histories(model, (model == Counter).then_some(3));
    }
}

/// A reference model through the public trait, which leaves the engine without any hints.
struct Plain(Model);

impl Specification for Plain {
    type State = State;
    /// The type, the input, and the output if there is one.
    type Action = (String, serde_json::Value, Option<serde_json::Value>);

    fn initial(&self) -> State {
        State::new()
    }

    fn decode(&self, op: &Operation) -> Result<Self::Action, String> {
        Ok((op.op_type.clone(), op.input.clone(), (!op.timeout_marker).then(|| op.output.clone())))
    }

    fn step(&self, state: &State, (name, input, output): &Self::Action) -> Option<State> {
        let op = Operation { op_type: name.clone(), input: input.clone(), ..Operation::default() };
        let mut state = state.clone();
        let actual = perform(self.0, &mut state, &op, 0);
        output.as_ref().is_none_or(|output| *output == actual).then_some(state)
    }

    fn is_read_only(&self, (name, ..): &Self::Action) -> bool {
        name == "get"
    }
}

/// A lock that wrongly says that a release changes nothing.
struct Careless;

impl Specification for Careless {
    type State = bool;
    type Action = bool;

    fn initial(&self) -> bool {
        false
    }

    fn decode(&self, op: &Operation) -> Result<bool, String> {
        Ok(op.op_type == "acquire")
    }

    fn step(&self, held: &bool, acquires: &bool) -> Option<bool> {
        (held != acquires).then_some(*acquires)
    }

    fn is_read_only(&self, acquires: &bool) -> bool {
        !acquires
    }
}

#[test]
fn a_wrong_hint_in_a_supplied_model_blames_nobody() {
    let ops = script("0 0 acquire; 1 ? release; 2 2 acquire");
    let report = check_with(&history(&ops), &Careless, &linearizable(Mutex)).unwrap();
    assert_eq!(report.result, Validity::Unknown, "{report}");
    assert!(report.reason.unwrap().contains("the verifier rejected a witness"));
}

#[test]
fn supplied_models_agree_with_the_oracle() {
    for model in [Kv, Mutex] {
        let generate = |rng: &mut Rng| short_history(model, rng);
        assert_agrees_with_oracle(model, seeds(2000), generate, |ops| {
            let report = check_with(&history(ops), &Plain(model), &linearizable(model)).unwrap();
            assert_eq!(report.model, Model::Other);
            report
        });
    }
}
