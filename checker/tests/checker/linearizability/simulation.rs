//! Concurrent clients of a correct object, and ways to corrupt what they recorded.

use fastrand::Rng;
use landfall_checker::{Model, Operation};
use serde_json::{Value, json};

use super::reference::{State, perform};

#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub model: Model,
    pub ops: u64,
    pub clients: usize,
    /// How many values there are to choose from, unless each is unique.
    pub values: Option<u64>,
    pub latency_max: u64,
    pub timeouts: f64,
}

impl Workload {
    pub fn run(&self, rng: &mut Rng) -> Vec<Operation> {
        let mut idle_from = vec![0; self.clients];
        let mut plan = Vec::from_iter((1..=self.ops).map(|op_id| {
            let client = (0..self.clients).min_by_key(|&client| idle_from[client]).unwrap();
            let invoke_ts = idle_from[client] + rng.u64(..3);
            let instant = invoke_ts + rng.u64(..=self.latency_max);
            idle_from[client] = instant + rng.u64(..=self.latency_max);
            let (process_id, complete_ts) = (client as u64, Some(idle_from[client]));
            (
                instant,
                Operation { op_id, process_id, invoke_ts, complete_ts, ..Operation::default() },
            )
        }));
        plan.sort_by_key(|(instant, _)| *instant);

        let (mut state, offsets) = (State::new(), [0.0, 0.5, 1.0][rng.usize(..3)]);
        let falls = rng.bool();
        for (instant, op) in &mut plan {
            let (name, input) = self.call(op, &state, falls, rng);
            (op.op_type, op.input) = (name.to_owned(), input);
            if rng.f64() < self.timeouts {
                (op.timeout_marker, op.complete_ts) = (true, None);
                if rng.bool() {
                    perform(self.model, &mut state, op, *instant);
                }
            } else if rng.u8(..30) == 0 {
                op.error = Some("refused".to_owned());
            } else {
                op.output = perform(self.model, &mut state, op, *instant);
                if name == "append" && rng.f64() >= offsets {
                    op.output = Value::Null;
                }
            }
        }
        plan.into_iter().map(|(_, op)| op).collect()
    }

    fn call(&self, op: &Operation, state: &State, falls: bool, rng: &mut Rng) -> (&str, Value) {
        let value = self.values.map_or(op.op_id, |count| rng.u64(1..=count));
        let text = self
            .values
            .map_or(format!("{value},"), |_| ["a", "b", "ab", ""][value as usize % 4].to_owned());
        match (self.model, rng.u8(..6)) {
            (Model::Kv, 0) => ("put", json!(text)),
            (Model::Kv, 1..4) => ("append", json!(text)),
            (Model::Kv, _) => ("get", Value::Null),
            (Model::Queue, ..3) => ("enqueue", json!(value)),
            (Model::Queue, _) => ("dequeue", Value::Null),
            (Model::Log, ..4) => ("append", json!(value)),
            (Model::Log, _) => ("read", json!((state.len() + 1).saturating_sub(rng.usize(..6)))),
            (Model::Counter, 0) if falls => ("add", json!(-1)),
            (Model::Counter, ..3) => ("add", json!(self.values.map_or(1, |_| value))),
            (Model::Counter, _) => ("read", Value::Null),
            (Model::Mutex, choice) if state.is_empty() == (choice > 0) => ("acquire", Value::Null),
            (Model::Mutex, _) => ("release", Value::Null),
            (Model::Lease, choice) => (
                ["acquire", "acquire", "acquire", "renew", "renew", "release"][usize::from(choice)],
                json!({"owner": rng.u8(..3), "ttl": rng.u64(..4 * self.latency_max)}),
            ),
            _ => {
                let step = |_| match rng.bool() {
                    true => json!(["read", rng.u8(..3), null]),
                    false => json!(["write", rng.u8(..3), value]),
                };
                ("txn", (0..1 + op.op_id % 3).map(step).collect())
            }
        }
    }

    /// Changes one operation, which may or may not make the history invalid.
    pub fn corrupt(&self, ops: &mut [Operation], rng: &mut Rng) {
        let index = rng.usize(..ops.len());
        let near = ops[rng.usize(index.saturating_sub(40)..ops.len().min(index + 40))].clone();
        let op = &mut ops[index];
        let Some(end) = op.complete_ts.filter(|_| op.error.is_none()) else { return };
        match rng.u8(..5) {
            0 => (op.error, op.output) = (Some("refused".to_owned()), Value::Null),
            1 | 2 => {
                op.complete_ts = Some(near.invoke_ts + (end - op.invoke_ts) / 2);
                op.invoke_ts = near.invoke_ts;
            }
            _ if op.output.is_boolean() => op.output = json!(op.output == false),
            _ if near.op_type != op.op_type || near.timeout_marker || near.error.is_some() => {}
            _ if self.model == Model::MultiRegister => {
                (op.input, op.output) = (near.input, near.output)
            }
            _ => op.output = near.output,
        }
    }
}
