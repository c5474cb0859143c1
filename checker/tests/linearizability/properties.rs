//! Seeded random histories, against a brute-force oracle where they are small enough for one.

use fastrand::Rng;
use landfall_checker::{Model, Operation, Report, Specification, Validity, check_with};

use crate::{
    history, judge, options, oracle,
    reference::{State, perform},
    simulation::Workload,
};

fn assert_agrees_with_oracle(model: Model, judge: impl Fn(&[Operation]) -> Report) {
    let seeds = std::env::var("LANDFALL_SEEDS").map_or(2000, |seeds| seeds.parse().unwrap());
    let mut invalid = 0;
    for seed in 0..seeds {
        let rng = &mut Rng::with_seed(seed);
        let workload = Workload {
            model,
            ops: rng.u64(2..=12),
            clients: rng.usize(1..=5),
            values: [None, None, Some(2), Some(4)][rng.usize(..4)],
            latency_max: [1, 3, 8][rng.usize(..3)],
            timeouts: [0.0, 0.15, 0.3][rng.usize(..3)],
        };
        let mut ops = workload.run(rng);
        (0..rng.usize(..6)).for_each(|_| workload.spoil(&mut ops, rng));
        let report = judge(&ops);
        let expected = match oracle::has_order(model, &ops, |_| true) {
            true if ops.iter().any(|op| oracle::observes(report.model, op)) => Validity::Valid,
            true => Validity::Unknown,
            false => Validity::Invalid,
        };
        assert_eq!(report.result, expected, "seed {seed}: {report}");
        // A log's witness also rests on where the other reads show the values to be.
        for violation in report.violations.iter().filter(|_| model != Model::Log) {
            let is_due = |op: &Operation| {
                violation.operations.contains(op)
                    || (violation.anomaly == "read-out-of-bounds" && op.op_type == "add")
            };
            assert!(!oracle::has_order(model, &ops, is_due), "seed {seed}: {report}");
        }
        invalid += u64::from(expected == Validity::Invalid);
    }
    assert!((seeds / 10..seeds * 9 / 10).contains(&invalid), "{invalid} of {seeds} are invalid");
}

/// A correct run is valid, and a spoilt one gets a verdict.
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
        (0..100).for_each(|_| workload.spoil(&mut ops, rng));
        report = judge(model, &ops);
    }
    assert_eq!(report.result, Validity::Invalid, "{report}");
}

macro_rules! test_models {
    ($($name:ident: $model:ident, $values:expr;)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn agrees_with_the_oracle() {
                assert_agrees_with_oracle(Model::$model, |ops| judge(Model::$model, ops));
            }

            #[test]
            fn decides_long_histories() {
                assert_decides_long_histories(Model::$model, $values);
            }
        }
    )*};
}

test_models! {
    kv: Kv, None;
    multi_register: MultiRegister, None;
    mutex: Mutex, None;
    lease: Lease, None;
    counter: Counter, Some(3);
    queue: Queue, None;
    log: Log, None;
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
    let call = |(name, op_id): (&str, u64)| Operation {
        op_id,
        invoke_ts: op_id,
        complete_ts: Some(op_id),
        op_type: name.into(),
        timeout_marker: name == "release",
        ..Operation::default()
    };
    let ops = Vec::from_iter(["acquire", "release", "acquire"].into_iter().zip(0..).map(call));
    let report = check_with(&history(&ops), &Careless, &options(Model::Mutex)).unwrap();
    assert_eq!(report.result, Validity::Unknown, "{report}");
    assert!(report.reason.unwrap().contains("the verifier rejected a witness"));
}

#[test]
fn supplied_models_agree_with_the_oracle() {
    for model in [Model::Kv, Model::Mutex] {
        assert_agrees_with_oracle(model, |ops| {
            let report = check_with(&history(ops), &Plain(model), &options(model)).unwrap();
            assert_eq!(report.model, Model::Other);
            report
        });
    }
}
