//! Each model as plainly as it can be written, sharing nothing with the checker.

use landfall_checker::{Model, Operation};
use serde_json::{Value, json};

/// What the object holds: a sequence, of which each model makes its own use.
pub type State = Vec<Value>;

/// Performs `op` at the time `now`, and returns its output.
pub fn perform(model: Model, state: &mut State, op: &Operation, now: u64) -> Value {
    let input = op.input.clone();
    match (model, op.op_type.as_str()) {
        (Model::Register, name) => {
            let held = state.first().unwrap_or(&Value::Null);
            match name {
                "read" => return held.clone(),
                "write" => *state = vec![input],
                _ if input[0] != *held => return json!(false),
                _ => {
                    *state = vec![input[1].clone()];
                    return json!(true);
                }
            }
        }
        (Model::Kv, "get") => {
            return state.iter().filter_map(Value::as_str).collect::<String>().into();
        }
        (Model::Kv, "put") => *state = vec![input],
        (Model::Kv, _) | (Model::Queue, "enqueue") => state.push(input),
        (Model::Queue, _) if state.is_empty() => {}
        (Model::Queue, _) => return state.remove(0),
        (Model::Log, "append") => {
            state.push(input);
            return json!(state.len() - 1);
        }
        (Model::Log, _) => {
            return state.iter().skip(input.as_u64().unwrap_or(0) as usize).cloned().collect();
        }
        (Model::Counter, name) => {
            let sum = state.first().and_then(Value::as_i64).unwrap_or(0);
            if name == "read" {
                return json!(sum);
            }
            *state = vec![json!(sum + input.as_i64().unwrap())];
        }
        (Model::Mutex, name) => {
            let was_free = state.is_empty();
            *state = if name == "acquire" { vec![json!("held")] } else { vec![] };
            return json!(was_free != state.is_empty());
        }
        (Model::Lease, name) => {
            let is_mine = state.first() == Some(&input["owner"]);
            let is_over = state.get(1).is_none_or(|expiry| expiry.as_u64() <= Some(now));
            match name {
                "release" if is_mine => state.clear(),
                "release" => {}
                _ if is_mine || (name == "acquire" && is_over) => {
                    let expiry = op.invoke_ts + input["ttl"].as_u64().unwrap();
                    *state = vec![input["owner"].clone(), json!(expiry)];
                }
                _ => return json!(false),
            }
            return json!(true);
        }
        _ => {
            state.resize(3, json!(0));
            let mut steps = input;
            for step in steps.as_array_mut().unwrap() {
                let register = &mut state[step[1].as_u64().unwrap() as usize];
                if step[0] == "read" {
                    step[2] = register.clone()
                } else {
                    *register = step[2].clone()
                }
            }
            return steps;
        }
    }
    Value::Null
}
