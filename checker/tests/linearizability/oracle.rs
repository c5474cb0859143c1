//! Linearizability straight from its definition: try every order, at every time.

use std::collections::HashSet;

use landfall_checker::{Model, Operation};

use crate::reference::{State, perform};

/// Whether the operation has a result to check.
fn is_answered(model: Model, op: &Operation) -> bool {
    !op.timeout_marker && op.error.is_none() && !(model == Model::Lease && op.output == false)
}

/// Whether the operation has a result that could have been wrong.
pub fn observes(model: Model, op: &Operation) -> bool {
    is_answered(model, op)
        && match model {
            Model::Other | Model::Counter => true,
            Model::Lease => op.op_type != "release",
            Model::MultiRegister => op.output.to_string().contains("read"),
            _ => op.op_type == "dequeue" || !op.output.is_null(),
        }
}

/// Whether there is a legal order that has all the answered operations that `is_due` picks.
pub fn has_order(model: Model, ops: &[Operation], is_due: impl Fn(&Operation) -> bool) -> bool {
    let ops: Vec<_> = ops.iter().filter(|op| op.timeout_marker || is_answered(model, op)).collect();
    let due = ops.iter().enumerate().filter(|(_, op)| !op.timeout_marker && is_due(op));
    let due = due.fold(0u32, |set, (index, _)| set | 1 << index);
    let (mut stack, mut tried) = (vec![(0u32, 0, State::new())], HashSet::new());
    while let Some((placed, now, state)) = stack.pop() {
        if due & !placed == 0 {
            return true;
        }
        let unplaced = || ops.iter().enumerate().filter(|(index, _)| placed >> index & 1 == 0);
        let owed = unplaced().filter(|(index, _)| due >> index & 1 == 1);
        let deadline = owed.filter_map(|(_, op)| op.complete_ts).min().unwrap();
        for (index, op) in unplaced() {
            let first = op.invoke_ts.max(now);
            let last = op.complete_ts.map_or(deadline, |end| end.min(deadline));
            // Only a lease depends on the time, so for the others the earliest is the best.
            for now in (first..=last).take(if model == Model::Lease { usize::MAX } else { 1 }) {
                let mut state = state.clone();
                let output = perform(model, &mut state, op, now);
                let is_silent = op.op_type == "append" && op.output.is_null();
                let next = (placed | 1 << index, now, state);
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
