//! A watch: each client follows a key's writes, and says how many events it has had.

use landfall_checker::Consistency;
use landfall_drivers::Request;
use serde_json::Value;

use super::collections::Log;
use crate::{
    base::Category,
    workloads::{
        generator::{ClientState, Generator},
        spec::{Answer, Object, Properties, Workload},
    },
};

pub struct Watch;

impl Workload for Watch {
    fn properties(&self) -> Properties {
        Properties {
            usual_keys: 1,
            checks: &[Category::Ordering],
            decides: &[(Category::Ordering, &[Consistency::PrefixOrder])],
            ..Properties::of(&[("watch", 1), ("write", 1)])
        }
    }

    fn apply(&self, object: &mut Object, op_type: &str, input: &Value) -> Option<Value> {
        match op_type {
            "watch" => Log.apply(object, "read", input),
            "write" => Log.apply(object, "append", input),
            _ => None,
        }
    }

    fn next(&self, generator: &Generator, client: &mut ClientState) -> Request {
        match generator.draw(client) {
            ("watch", key) => {
                generator.request("watch", &key, client.seen.get(&key).cloned().unwrap_or(0.into()))
            }
            (_, key) => generator.write(&key),
        }
    }

    fn note(&self, client: &mut ClientState, request: Request, result: Answer) {
        if let ("watch", Some(before), Ok(Value::Array(events))) =
            (&*request.op_type, request.input.as_u64(), result)
        {
            client.seen.insert(request.key, (before + events.len() as u64).into());
        }
    }

    fn canonical(&self, output: Value) -> Value {
        Log.canonical(output)
    }
}
