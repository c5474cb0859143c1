//! Models whose keys each hold the last value that was written.

use landfall_drivers::Request;
use serde_json::{Value, json};

use crate::{
    base::Category,
    workloads::{
        generator::{ClientState, Generator},
        spec::{Answer, Object, Properties, Workload},
    },
};

pub struct Register;
pub struct Kv;
/// Its writes and reads return a version.
pub struct Session;

impl Workload for Register {
    fn properties(&self) -> Properties {
        Properties::of(&[("read", 1), ("write", 1), ("cas", 1)])
    }

    fn apply(&self, object: &mut Object, op_type: &str, input: &Value) -> Option<Value> {
        match op_type {
            "read" | "get" => return Some(object.value.clone()),
            "write" | "put" => object.value = input.clone(),
            "cas" if object.value == input[0] => object.value = input[1].clone(),
            "cas" => return Some(false.into()),
            _ => return None,
        }
        Some((op_type == "cas").then_some(true).into())
    }

    /// A cas expects the value that its client saw last.
    fn next(&self, generator: &Generator, client: &mut ClientState) -> Request {
        let (op_type, key) = generator.draw(client);
        if op_type != "cas" {
            return generator.plain(op_type, &key);
        }
        generator.request("cas", &key, json!([client.seen.get(&key), generator.new_value()]))
    }

    fn note(&self, client: &mut ClientState, request: Request, result: Answer) {
        let seen = match (request.op_type.as_str(), result) {
            ("read", Ok(output)) => output,
            ("write", Ok(_)) => request.input,
            ("cas", Ok(Value::Bool(true))) => request.input[1].clone(),
            _ => return,
        };
        client.seen.insert(request.key, seen);
    }
}

impl Workload for Kv {
    fn properties(&self) -> Properties {
        Properties::of(&[("get", 1), ("put", 1)])
    }

    fn apply(&self, object: &mut Object, op_type: &str, input: &Value) -> Option<Value> {
        Register.apply(object, op_type, input)
    }
}

impl Workload for Session {
    fn properties(&self) -> Properties {
        let decides: &[(_, &[_])] = &[(Category::Safety, &[]), (Category::Ordering, &[])];
        let usual = Properties::of(&[("read", 1), ("write", 1)]);
        Properties { checks: &[Category::Ordering], decides, ..usual }
    }

    fn apply(&self, object: &mut Object, op_type: &str, _: &Value) -> Option<Value> {
        object.sum += i64::from(op_type == "write");
        matches!(op_type, "read" | "write").then(|| (object.sum > 0).then_some(object.sum).into())
    }

    fn shows(&self, found: &Value, writes: &[(Request, Value)]) -> bool {
        let is_later =
            |own: &Value| found.as_u64().zip(own.as_u64()).is_some_and(|(found, own)| found > own);
        writes.last().is_some_and(|(_, version)| found == version || is_later(version))
    }
}
