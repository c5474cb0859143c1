//! Restates a history in the terms of Knossos's `cas-register` and `mutex`.
//!
//! Knossos judges one object at a time. It has no `:key`, and a `[key value]` tuple that is read
//! from a file is a plain vector to it.

use serde_json::{Value, json};

use crate::{Consistency, Error, History, Model, Operation, history::Outcome};

/// One history for each key, and the model of them all.
pub(crate) fn for_knossos(history: &History) -> Result<(Model, Vec<History>), Error> {
    let has_any = |names: &[&str]| {
        let mut used = history.op_type.iter().filter_map(|&name| history.values.as_text(name));
        used.any(|name| names.contains(&name))
    };
    let is_lock = has_any(&["acquire", "lock", "release", "unlock"]);
    let model = if is_lock { Model::Mutex } else { Model::CasRegister };
    let is_map = has_any(&["get", "put", "delete"]);
    history.require_order(model, Some(Consistency::Linearizable))?;
    history.reject_recorder_errors()?;

    let one_key = |rows: &Vec<u32>| {
        let restated = rows.iter().map(|&row| row as usize).map(|row| {
            let succeeded = history.outcome[row] == Outcome::Ok;
            restate(history.operation(row), model, is_map, succeeded).ok_or_else(|| {
                let name = history.values.to_json(history.op_type[row]);
                let cause =
                    format!("is a {name} that fits neither Knossos's cas-register nor its mutex");
                history.malformed(row, cause)
            })
        });
        History::from_operations(restated.collect::<Result<Vec<_>, _>>()?)
    };
    Ok((model, history.rows_by_key().iter().map(one_key).collect::<Result<_, _>>()?))
}

fn restate(op: Operation, model: Model, is_map: bool, succeeded: bool) -> Option<Operation> {
    let value = |value: &Value| if is_map && value == "" { Value::Null } else { value.clone() };
    let (name, input, output) = match (model, &*op.op_type) {
        // An input would be a lease's time to live, which a mutex cannot honour.
        (Model::Mutex, _) if op.input.is_number() || op.input.get("ttl").is_some() => return None,
        (Model::Mutex, "acquire" | "lock") => ("acquire", Value::Null, op.output.clone()),
        (Model::Mutex, "release" | "unlock") => ("release", Value::Null, op.output.clone()),
        (Model::Mutex, _) => return None,
        // To Knossos a read of nil matches any value, so it would miss a lost write.
        (_, "read" | "get") if succeeded && value(&op.output).is_null() => {
            ("cas", json!([null, null]), Value::Bool(true))
        }
        (_, "read" | "get") => ("read", Value::Null, value(&op.output)),
        (_, "write" | "put") => ("write", value(&op.input), Value::Null),
        (_, "delete") => ("write", Value::Null, Value::Null),
        (_, "cas") if succeeded && !op.output.is_boolean() => return None,
        (_, "cas") => {
            let [old, new] = &op.input.as_array()?[..] else { return None };
            ("cas", json!([value(old), value(new)]), op.output.clone())
        }
        _ => return None,
    };
    Some(Operation { op_type: name.to_owned(), input, output, ..op })
}
