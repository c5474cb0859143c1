//! What clients ask of a system, for each model. Nothing here talks to one.

pub mod calibration;
mod generator;
mod tenant;

use landfall_checker::{Model, Row};
use serde_json::Value;

pub use self::generator::{Generator, Memory};

/// A model's read, its plainest write, and any others. For transactions these are steps.
pub fn operations_of(model: Model) -> &'static [&'static str] {
    match model {
        Model::Register | Model::CasRegister => &["read", "write", "cas"],
        Model::Session => &["read", "write"],
        Model::Kv => &["get", "put"],
        Model::Set | Model::SetFull => &["read", "add"],
        Model::Log => &["read", "append"],
        Model::Queue => &["dequeue", "enqueue"],
        Model::Counter => &["read", "inc"],
        Model::Ledger => &["balance", "credit"],
        Model::ListAppend => &["r", "append"],
        Model::RwRegister => &["r", "w"],
        Model::Lease => &["acquire", "release", "renew"],
        _ => &[],
    }
}

/// Without one, a model's first operation is a write too.
pub fn has_reads(model: Model) -> bool {
    model != Model::Lease
}

/// After how many writes a key that grows makes way for a new one.
pub fn writes_per_key(model: Model) -> Option<u32> {
    match model {
        Model::Set | Model::SetFull => Some(64),
        Model::ListAppend | Model::RwRegister => Some(32),
        _ => None,
    }
}

/// Whether an operation is of this kind, or is a transaction with such a step.
pub fn is_of_kind(op_type: &str, input: &Value, kind: &str) -> bool {
    match input.as_array().filter(|_| op_type == "txn") {
        Some(steps) => steps.iter().any(|step| step[0] == kind),
        None => op_type == kind,
    }
}

/// The same for one that is in a history.
pub fn has_kind(operation: Row, kind: &str) -> bool {
    match operation.op_type() {
        "txn" => operation.steps().any(|step| step == kind),
        op_type => op_type == kind,
    }
}

/// Whether an operation is a success of this kind. A cas that did not swap is none.
pub fn is_success_of(operation: Row, kind: &str) -> bool {
    operation.succeeded() && !operation.is_refusal() && has_kind(operation, kind)
}

/// Whether an operation is meant to store something.
pub fn is_write(operation: Row, model: Model) -> bool {
    let mut writes = operations_of(model).iter().skip(has_reads(model).into());
    writes.any(|kind| has_kind(operation, kind))
}

/// An output in a form that equal states share.
pub fn canonical(mut output: Value, model: Model) -> Value {
    if let Some(elements) = output.as_array_mut() {
        match model {
            Model::Set | Model::SetFull => elements.sort_by_cached_key(Value::to_string),
            Model::ListAppend => {
                let reads = elements.iter_mut().filter_map(|step| step.get_mut(2));
                reads
                    .filter(|list| list.is_null())
                    .for_each(|list| *list = Value::Array(Vec::new()));
            }
            _ => {}
        }
    }
    match model {
        Model::Set | Model::SetFull | Model::Log if output.is_null() => Value::Array(Vec::new()),
        Model::Counter | Model::Ledger if output.is_null() => 0.into(),
        _ => output,
    }
}

/// Whether a read found nothing.
pub fn is_blank(output: &Value) -> bool {
    match output {
        Value::Array(items) => items.iter().all(|step| step[0] == "r" && is_blank(&step[2])),
        other => other.is_null() || other == 0 || other == "",
    }
}
