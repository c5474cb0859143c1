//! Models whose keys collect the values that are written.

use landfall_checker::Consistency;
use landfall_drivers::Request;
use serde_json::{Value, json};

use crate::{
    base::Category,
    workloads::{
        generator::{ClientState, Generator},
        spec::{Answer, Object, Properties, Reads, Workload, or_empty},
    },
};

/// How many entries before the end of a log a read starts.
const LOG_TAIL: u64 = 4;
const ORDERED: Properties = Properties {
    checks: &[Category::Ordering],
    decides: &[(Category::Ordering, &[Consistency::Linearizable])],
    ..Properties::of(&[])
};

pub struct Set {
    /// The `set-full` checker says itself what was lost, from every read and not the last alone.
    pub is_full: bool,
}
pub struct Log;
pub struct Queue;

impl Workload for Set {
    fn properties(&self) -> Properties {
        let usual = Properties::of(&[("read", 1), ("add", 1)]);
        Properties { writes_per_key: &[64], counts_losses: !self.is_full, ..usual }
    }

    fn apply(&self, object: &mut Object, op_type: &str, input: &Value) -> Option<Value> {
        match op_type {
            "add" => Log.apply(object, "append", input).map(|_| Value::Null),
            _ => Log.apply(object, op_type, input),
        }
    }

    fn canonical(&self, mut output: Value) -> Value {
        output.as_array_mut().into_iter().for_each(|all| all.sort_by_cached_key(Value::to_string));
        or_empty(output, json!([]))
    }
}

impl Workload for Log {
    fn properties(&self) -> Properties {
        let operations = &[("read", 1), ("append", 1)];
        Properties { operations, usual_keys: 1, counts_losses: true, needs_replay: true, ..ORDERED }
    }

    fn apply(&self, object: &mut Object, op_type: &str, input: &Value) -> Option<Value> {
        let (items, from) = (&mut object.items, input.as_u64().unwrap_or(0) as usize);
        match op_type {
            "read" => Some(items.iter().skip(from).cloned().collect()),
            "append" => {
                items.push_back(input.clone());
                Some((items.len() - 1).into())
            }
            _ => None,
        }
    }

    fn next(&self, generator: &Generator, client: &mut ClientState) -> Request {
        let (op_type, key) = generator.draw(client);
        let length = client.seen.get(&key).and_then(Value::as_u64).unwrap_or(0);
        match op_type {
            "read" => generator.request(op_type, &key, length.saturating_sub(LOG_TAIL).into()),
            _ => generator.write(&key),
        }
    }

    fn note(&self, client: &mut ClientState, request: Request, result: Answer) {
        let length = match (request.op_type.as_str(), result) {
            ("append", Ok(offset)) => offset,
            ("read", Ok(Value::Array(entries))) => {
                (request.input.as_u64().unwrap_or(0) + entries.len() as u64).into()
            }
            _ => return,
        };
        client.seen.insert(request.key, length);
    }

    fn canonical(&self, output: Value) -> Value {
        or_empty(output, json!([]))
    }
}

impl Workload for Queue {
    fn properties(&self) -> Properties {
        let operations = &[("dequeue", 1), ("enqueue", 1)];
        Properties { operations, reads: Reads::Consume, ..ORDERED }
    }

    fn apply(&self, object: &mut Object, op_type: &str, input: &Value) -> Option<Value> {
        match op_type {
            "dequeue" => Some(object.items.pop_front().into()),
            "enqueue" => Log.apply(object, "append", input).map(|_| Value::Null),
            _ => None,
        }
    }
}
