//! Seeded clients of one register, which is correct unless told to lag.

use fastrand::Rng;
use landfall_checker::Operation;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub ops: u64,
    pub clients: usize,
    /// None makes every written value unique.
    pub values: Option<u64>,
    /// Each way. Short latencies give equal timestamps.
    pub latency_max: u64,
    /// The share of operations with unknown outcome.
    pub timeouts: f64,
    /// Whether a cas that finds another value returns false, rather than failing.
    pub mismatches: bool,
    /// The share of reads that return an earlier value.
    pub lagging_reads: f64,
}

impl Workload {
    pub fn run(&self, rng: &mut Rng) -> Vec<Operation> {
        let mut clocks = vec![0; self.clients];
        let mut timeline: Vec<(u64, Operation)> = (0..self.ops)
            .map(|op_id| {
                let client = (0..self.clients).min_by_key(|&client| clocks[client]).unwrap();
                let invoke_ts = clocks[client] + rng.u64(0..=2);
                let mut instant = invoke_ts + self.latency(rng);
                clocks[client] = instant + self.latency(rng);
                let timeout_marker = rng.f64() < self.timeouts;
                if timeout_marker {
                    instant += rng.u64(0..=3) * self.latency(rng);
                }
                let op = Operation {
                    op_id,
                    process_id: client as u64,
                    invoke_ts,
                    complete_ts: (!timeout_marker).then_some(clocks[client]),
                    op_type: ["read", "write", "cas"][rng.usize(..3)].to_owned(),
                    timeout_marker,
                    ..Operation::default()
                };
                (instant, op)
            })
            .collect();
        rng.shuffle(&mut timeline);
        timeline.sort_by_key(|(instant, _)| *instant);
        let mut versions = vec![Value::Null];
        for (_, op) in &mut timeline {
            self.serve(op, &mut versions, rng);
        }
        timeline.into_iter().map(|(_, op)| op).collect()
    }

    /// Mostly short, so that a few slow calls span many others.
    fn latency(&self, rng: &mut Rng) -> u64 {
        rng.u64(0..=self.latency_max) >> rng.u32(0..3)
    }

    fn serve(&self, op: &mut Operation, versions: &mut Vec<Value>, rng: &mut Rng) {
        let current = versions.last().unwrap().clone();
        let recent = versions[versions.len().saturating_sub(rng.usize(1..=4))].clone();
        let new = json!(self.values.map_or(op.op_id, |values| rng.u64(..values)));
        let mut stores = false;
        match op.op_type.as_str() {
            "read" => op.output = if rng.f64() < self.lagging_reads { recent } else { current },
            "write" => (op.input, stores) = (new.clone(), true),
            _ => {
                stores = recent == current;
                op.input = json!([recent, new]);
                if stores || self.mismatches {
                    op.output = json!(stores);
                } else {
                    op.error = Some("mismatch".to_owned());
                }
            }
        }
        if op.timeout_marker {
            op.output = Value::Null;
            stores &= rng.bool();
        }
        versions.extend(stores.then_some(new));
    }

    /// Falsifies one answered read or cas, if there is one, with a value used near it.
    pub fn corrupt(&self, ops: &mut [Operation], rng: &mut Rng) {
        let answered = |&i: &usize| !ops[i].timeout_marker && ops[i].op_type != "write";
        let Some(target) = rng.choice((0..ops.len()).filter(answered).collect::<Vec<_>>()) else {
            return;
        };
        let other = &ops[rng.usize(target.saturating_sub(8)..ops.len().min(target + 4))];
        let value = other.input.get(1).unwrap_or(&other.input).clone();
        let op = &mut ops[target];
        if op.op_type == "read" {
            op.output = value;
        } else if rng.bool() {
            op.input[0] = value;
        } else if op.output != true {
            (op.output, op.error) = (json!(true), None);
        } else if self.mismatches {
            op.output = json!(false);
        }
    }
}
