//! Histories of a correct system with timeouts and failures, in which answers can be swapped.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use landfall_checker::Operation;
use serde_json::{Value, json};

pub const FORK_KEYS: u64 = 4;
pub const NODES: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Default)]
struct System {
    register: Value,
    text: String,
    sum: i64,
    list: VecDeque<Value>,
    members: BTreeMap<&'static str, bool>,
}

impl System {
    /// Performs a random change, and returns its type, input and output.
    fn change(&mut self, model: &str, rng: &mut Rng) -> (&'static str, Value, Value) {
        let small = rng.i64(0..5);
        let is_new = |list: &VecDeque<Value>| !list.contains(&json!(small));
        let (name, input) = match model {
            "counter" => {
                self.sum += small - 2;
                ("add", json!(small - 2))
            }
            "register" | "cas-register" => {
                let old = std::mem::replace(&mut self.register, json!(small));
                if model == "cas-register" && rng.bool() {
                    return ("cas", json!([old, small]), json!(true));
                }
                ("write", json!(small))
            }
            "kv" => {
                let (letter, replaces) = (rng.char('a'..='e'), rng.u8(..4) == 0);
                self.text.truncate(if replaces { 0 } else { self.text.len() });
                self.text.push(letter);
                (if replaces { "put" } else { "append" }, json!(letter))
            }
            "session" => {
                self.sum += 1;
                return ("write", json!(small), json!(self.sum));
            }
            "bank" => {
                self.sum = small;
                ("transfer", Value::Null)
            }
            "membership" => {
                let (node, joins) = (["c", "d"][rng.usize(..2)], rng.bool());
                self.members.insert(node, joins);
                (if joins { "join" } else { "leave" }, json!(node))
            }
            "queue" => {
                self.sum += 1;
                self.list.push_back(json!(self.sum * 1000 + rng.i64(..).rem_euclid(1000)));
                ("enqueue", self.list.back().unwrap().clone())
            }
            _ => {
                let amount = [1, -3, 4, 9, -1][small as usize];
                if is_new(&self.list) {
                    self.list.push_back(json!(small));
                    self.sum += amount;
                }
                let offset = self.list.iter().position(|item| *item == small);
                match model {
                    "log" => return ("append", json!(small), json!(offset.filter(|_| rng.bool()))),
                    "ledger" if amount < 0 => ("debit", json!([small, -amount])),
                    "ledger" => ("credit", json!([small, amount])),
                    "long-fork" => ("write", json!([["w", small, 1]])),
                    _ => ("add", json!(small)),
                }
            }
        };
        (name, input, Value::Null)
    }

    fn observe(&mut self, model: &str, rng: &mut Rng) -> (&'static str, Value, Value) {
        let (name, output) = match model {
            "counter" | "session" => ("read", json!(self.sum)),
            "ledger" => ("balance", json!(self.sum)),
            "register" | "cas-register" => ("read", self.register.clone()),
            "kv" => ("get", json!(self.text)),
            "bank" => ("read", json!([self.sum, 4 - self.sum])),
            "queue" if rng.u8(..3) == 0 => ("drain", self.list.drain(..).collect()),
            "queue" => ("dequeue", json!(self.list.pop_front())),
            "membership" => {
                let joined =
                    self.members.iter().filter(|(_, is_in)| **is_in).map(|(node, _)| *node);
                ("view", ["a", "b"].into_iter().chain(joined).collect())
            }
            "long-fork" => {
                let step = |key| json!(["r", key, self.list.contains(&json!(key)).then_some(1)]);
                ("read", (0..FORK_KEYS).filter(|_| rng.u8(..4) > 0).map(step).collect())
            }
            "log" if rng.u8(..3) == 0 => {
                return ("read", json!(1), self.list.iter().skip(1).cloned().collect());
            }
            _ => ("read", json!(self.list)),
        };
        (name, Value::Null, output)
    }
}

/// Mostly changes, then mostly reads. With `is_faulty`, some reads go to a stale replica, some
/// changes are dropped, and some failures take effect.
pub fn simulate(model: &str, seed: u64, is_faulty: bool) -> Vec<Operation> {
    let rng = &mut Rng::with_seed(seed);
    let (mut system, mut stale) = (System::default(), System::default());
    let (busy, quiet) = (rng.u64(1..7), rng.u64(0..5));
    let step = |turn| {
        let (outcome, misbehaves) = (rng.u8(..8), is_faulty && rng.u8(..4) == 0);
        let (times_out, fails) = (outcome < 2, outcome == 2);
        let mut scratch = system.clone();
        let target = match () {
            _ if misbehaves && !fails => &mut stale,
            _ if (fails && !misbehaves) || outcome == 0 => &mut scratch,
            _ => &mut system,
        };
        let (name, input, output) = match turn < busy && rng.u8(..4) > 0 {
            true => target.change(model, rng),
            false => target.observe(model, rng),
        };
        if rng.u8(..4) == 0 {
            stale = system.clone();
        }
        let instant = 100 + turn * 4;
        // An unanswered call can have been sent long before it took effect.
        let (lead, lag) = (rng.u64(0..if times_out { 20 } else { 4 }), rng.u64(0..5));
        Operation {
            process_id: rng.u64(0..2),
            invoke_ts: instant - lead,
            complete_ts: (!times_out).then_some(instant + lag),
            op_type: name.into(),
            input,
            output: if times_out || fails { Value::Null } else { output },
            error: fails.then(|| "refused".into()),
            timeout_marker: times_out,
            node_seen: Some(NODES[rng.usize(..NODES.len())].into()),
            ..Operation::default()
        }
    };
    let mut operations: Vec<_> = (0..busy + quiet).map(step).collect();
    rng.shuffle(&mut operations);
    operations
}
