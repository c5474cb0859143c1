//! Linearizability straight from its definition: try every order, at every time.

use std::{collections::HashSet, ops::Range};

use fastrand::Rng;
use landfall_checker::{Model, Operation, Report, Validity};

use super::reference::{State, perform};

/// Whether the operation has a result to check.
fn is_answered(model: Model, op: &Operation) -> bool {
    !op.timeout_marker && op.error.is_none() && !(model == Model::Lease && op.output == false)
}

/// Whether the operation has a result that could have been wrong.
fn observes(model: Model, op: &Operation) -> bool {
    is_answered(model, op)
        && match model {
            Model::Other | Model::Counter => true,
            Model::Register => op.op_type != "write",
            Model::Lease => op.op_type != "release",
            Model::MultiRegister => op.output.to_string().contains("read"),
            _ => op.op_type == "dequeue" || !op.output.is_null(),
        }
}

/// Whether there is a legal order that has all the answered operations that `is_due` picks.
pub fn has_order(model: Model, ops: &[Operation], is_due: impl Fn(&Operation) -> bool) -> bool {
    let ops = ops.iter().filter(|op| op.timeout_marker || is_answered(model, op));
    // A read that need not happen explains nothing.
    let ops =
        Vec::from_iter(ops.filter(|op| op.op_type != "read" || !op.timeout_marker && is_due(op)));
    let due = ops.iter().enumerate().filter(|(_, op)| !op.timeout_marker && is_due(op));
    let due = due.fold(0u32, |set, (index, _)| set | 1 << index);
    let (mut stack, mut tried) = (vec![(0u32, 0, State::new())], HashSet::new());
    while let Some((placed, now, state)) = stack.pop() {
        if due & !placed == 0 {
            return true;
        }
        let unplaced = || ops.iter().enumerate().filter(|(index, _)| placed >> index & 1 == 0);
        let pending = unplaced().filter(|(index, _)| due >> index & 1 == 1);
        let deadline = pending.filter_map(|(_, op)| op.complete_ts).min().unwrap();
        for (index, op) in unplaced() {
            let first = op.invoke_ts.max(now);
            let last = op.complete_ts.map_or(deadline, |end| end.min(deadline));
            // Only a lease depends on the time, so for the others the earliest is the best.
            for now in (first..=last).take(if model == Model::Lease { usize::MAX } else { 1 }) {
                let mut state = state.clone();
                let output = perform(model, &mut state, op, now);
                let is_silent = op.op_type == "append" && op.output.is_null();
                // An operation that is over counts as placed, so that fewer prefixes differ.
                let over = unplaced().filter(|(_, op)| op.complete_ts.is_some_and(|end| end < now));
                let placed = over.fold(placed | 1 << index, |set, (at, _)| set | 1 << at);
                let next = (placed, if model == Model::Lease { now } else { 0 }, state);
                if (op.timeout_marker || is_silent || output == op.output)
                    && tried.insert(next.clone())
                {
                    stack.push(next);
                }
            }
        }
    }
    false
}

/// Compares the verdict and the witnesses of one generated history for each seed.
pub fn assert_agrees_with_oracle(
    model: Model,
    seeds: Range<u64>,
    generate: impl Fn(&mut Rng) -> Vec<Operation>,
    judge: impl Fn(&[Operation]) -> Report,
) {
    let (count, mut invalid) = (seeds.end, 0);
    for seed in seeds {
        let ops = generate(&mut Rng::with_seed(seed));
        let report = judge(&ops);
        let expected = match has_order(model, &ops, |_| true) {
            true if ops.iter().any(|op| observes(report.model, op)) => Validity::Valid,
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
            assert!(!has_order(model, &ops, is_due), "seed {seed}: {report}");
        }
        invalid += u64::from(expected == Validity::Invalid);
    }
    assert!((count / 10..count * 9 / 10).contains(&invalid), "{model}: {invalid} are invalid");
}
