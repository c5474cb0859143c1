//! Models whose keys each hold a sum.

use landfall_drivers::Request;
use landfall_protocol::Nanos;
use serde_json::{Value, json};

use crate::{
    base::Category,
    workloads::{
        generator::{ClientState, Generator},
        spec::{Answer, Object, Properties, Workload, or_empty},
    },
};

/// One credit in this many is sent again although it was answered.
const RESENT_ONE_IN: u8 = 10;

pub struct Counter;
/// Its credits have ids, and each is to take effect once.
pub struct Ledger;

impl Workload for Counter {
    fn properties(&self) -> Properties {
        let usual = Properties::of(&[("read", 1), ("inc", 1)]);
        Properties { is_sum: true, decides: &[(Category::Safety, &[])], ..usual }
    }

    fn apply(&self, object: &mut Object, op_type: &str, input: &Value) -> Option<Value> {
        match op_type {
            "read" => return Some(object.sum.into()),
            "inc" => object.sum += input.as_i64()?,
            _ => return None,
        }
        Some(Value::Null)
    }

    fn write_input(&self, _: u64, _: Nanos) -> Value {
        1.into()
    }

    fn canonical(&self, output: Value) -> Value {
        or_empty(output, 0.into())
    }

    fn shows(&self, found: &Value, writes: &[(Request, Value)]) -> bool {
        found.as_u64() >= Some(writes.len() as u64)
    }
}

impl Workload for Ledger {
    fn properties(&self) -> Properties {
        let usual = Properties::of(&[("balance", 1), ("credit", 1)]);
        Properties { is_sum: true, is_idempotent: true, ..usual }
    }

    fn apply(&self, object: &mut Object, op_type: &str, input: &Value) -> Option<Value> {
        match op_type {
            "balance" => return Some(object.sum.into()),
            "credit" if object.ids.insert(input["id"].to_string()) => {
                object.sum += input["amount"].as_i64()?
            }
            "credit" => {}
            _ => return None,
        }
        Some(Value::Null)
    }

    /// Distinct amounts keep errors from cancelling out.
    fn write_input(&self, value: u64, _: Nanos) -> Value {
        json!({ "id": value, "amount": value })
    }

    fn next(&self, generator: &Generator, client: &mut ClientState) -> Request {
        let (op_type, key) = generator.draw(client);
        let resent = client.pending.take_if(|_| op_type == "credit");
        resent.unwrap_or_else(|| generator.plain(op_type, &key))
    }

    fn note(&self, client: &mut ClientState, request: Request, result: Answer) {
        if request.op_type == "credit" {
            let is_open = result.is_err_and(|error| !error.is_definite());
            client.pending = (is_open || client.random.u8(..RESENT_ONE_IN) == 0).then_some(request);
        }
    }

    fn canonical(&self, output: Value) -> Value {
        or_empty(output, 0.into())
    }

    fn shows(&self, found: &Value, writes: &[(Request, Value)]) -> bool {
        found.as_u64()
            >= Some(writes.iter().filter_map(|(write, _)| write.input["amount"].as_u64()).sum())
    }
}
