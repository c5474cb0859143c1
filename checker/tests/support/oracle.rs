//! Linearizability straight from its definition: try every order.

use std::collections::HashSet;

use landfall_checker::Operation;
use serde_json::Value;

/// Whether the operations on one key have a legal order.
pub fn is_linearizable(ops: &[Operation]) -> bool {
    has_order(ops, |_| true)
}

/// The same, where only the answered operations that `is_required` picks have to take effect.
pub fn has_order(ops: &[Operation], is_required: impl Fn(&Operation) -> bool) -> bool {
    let ops: Vec<_> = ops.iter().filter(|op| op.timeout_marker || op.error.is_none()).collect();
    let required = ops.iter().enumerate().filter(|(_, op)| !op.timeout_marker && is_required(op));
    let required = required.fold(0, |set, (index, _)| set | 1 << index);
    extends(&ops, required, 0, &Value::Null, &mut HashSet::new())
}

/// `gone` holds the operations that are placed, or that it is too late to place.
fn extends<'a>(
    ops: &[&'a Operation],
    required: u64,
    gone: u64,
    value: &'a Value,
    tried: &mut HashSet<(u64, &'a Value)>,
) -> bool {
    if required & !gone == 0 {
        return true;
    }
    tried.insert((gone, value))
        && (0..ops.len()).filter(|index| gone >> index & 1 == 0).any(|index| {
            let is_over = |&other: &usize| {
                ops[other].complete_ts.is_some_and(|end| end < ops[index].invoke_ts)
            };
            let passed = (0..ops.len()).filter(is_over).fold(0, |set, other| set | 1 << other);
            passed & required & !gone == 0
                && apply(ops[index], value).is_some_and(|next| {
                    extends(ops, required, gone | passed | 1 << index, next, tried)
                })
        })
}

fn apply<'a>(op: &'a Operation, value: &'a Value) -> Option<&'a Value> {
    match op.op_type.as_str() {
        "read" => (op.output == *value).then_some(value),
        "write" => Some(&op.input),
        _ if op.output == false => (op.input[0] != *value).then_some(value),
        _ => (op.input[0] == *value).then_some(&op.input[1]),
    }
}
