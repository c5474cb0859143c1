//! Random histories from a small database that can be made to misbehave.

use fastrand::Rng;
use landfall_checker::{History, Model, Operation};
use serde_json::{Value, json};

/// A register is the last element of a list.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Read(usize, Vec<u64>),
    Write(usize, u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Ok,
    Failed,
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Txn {
    pub process: u64,
    pub start: u64,
    pub end: u64,
    pub outcome: Outcome,
    pub steps: Vec<Step>,
}

impl Txn {
    pub fn writes(&self) -> impl Iterator<Item = (usize, u64)> {
        self.steps.iter().filter_map(|step| match *step {
            Step::Write(key, value) => Some((key, value)),
            Step::Read(..) => None,
        })
    }
}

#[derive(Clone, Copy)]
pub struct Database {
    pub model: Model,
    pub transactions: usize,
    pub clients: usize,
    pub keys: usize,
    /// How many commits a snapshot may be behind.
    pub lag: usize,
    /// Otherwise each read lags on its own.
    pub has_snapshots: bool,
    /// Whether a transaction fails if a key that it writes changed after its snapshot.
    pub first_committer_wins: bool,
    /// The chance that an outcome is unknown.
    pub timeouts: f64,
    /// The chance that a read is garbled, or a write misplaced.
    pub noise: f64,
}

impl Database {
    pub fn run(self, rng: &mut Rng) -> Vec<Txn> {
        let mut clocks = vec![0; self.clients];
        let mut planned = Vec::new();
        for _ in 0..self.transactions {
            let client = (0..self.clients).min_by_key(|&client| clocks[client]).unwrap();
            let start = clocks[client] + rng.u64(..8);
            let end = start + rng.u64(1..20);
            clocks[client] = end;
            let is_unknown = rng.f64() < self.timeouts;
            let effect = rng.u64(start..=end + if is_unknown { 40 } else { 0 });
            let outcome = if is_unknown { Outcome::Unknown } else { Outcome::Ok };
            planned
                .push((effect, Txn { process: client as u64, start, end, outcome, steps: vec![] }));
        }
        planned.sort_by_key(|(effect, txn)| (*effect, txn.start));

        // Each element, with the number of the transaction that wrote it.
        let mut store: Vec<Vec<(usize, u64)>> = vec![Vec::new(); self.keys];
        let mut issued = vec![0; self.keys];
        for (number, (_, txn)) in planned.iter_mut().enumerate() {
            let mut snapshot = number.saturating_sub(rng.usize(..=self.lag));
            for _ in 0..rng.usize(1..=4) {
                if !self.has_snapshots {
                    snapshot = number.saturating_sub(rng.usize(..=self.lag));
                }
                let key = rng.usize(..self.keys);
                let step = if rng.bool() {
                    issued[key] += 1;
                    Step::Write(key, issued[key])
                } else {
                    let visible = &store[key][..store[key].partition_point(|e| e.0 < snapshot)];
                    let visible = &visible[self.hidden(visible.len())..];
                    let own = txn.writes().filter(|write| write.0 == key).map(|write| write.1);
                    let mut list: Vec<u64> = visible.iter().map(|e| e.1).chain(own).collect();
                    if rng.f64() < self.noise {
                        corrupt(&mut list, issued[key], rng);
                    }
                    Step::Read(key, list.split_off(self.hidden(list.len())))
                };
                txn.steps.push(step);
            }
            let has_changed = |key: usize| store[key].last().is_some_and(|last| last.0 >= snapshot);
            let conflicts = self.first_committer_wins && txn.writes().any(|w| has_changed(w.0));
            if conflicts || rng.u8(..10) == 0 {
                if txn.outcome == Outcome::Ok {
                    txn.outcome = Outcome::Failed;
                }
                continue;
            }
            for (key, value) in txn.writes() {
                let list = &mut store[key];
                list.push((number, value));
                if let [.., (_, before), (_, last)] = &mut list[..]
                    && rng.f64() < self.noise
                {
                    std::mem::swap(before, last);
                }
            }
        }
        let mut txns: Vec<Txn> = planned.into_iter().map(|(_, txn)| txn).collect();
        rng.shuffle(&mut txns);
        txns
    }

    fn hidden(self, length: usize) -> usize {
        if self.model == Model::RwRegister { length.saturating_sub(1) } else { 0 }
    }
}

fn corrupt(list: &mut Vec<u64>, issued: u64, rng: &mut Rng) {
    match rng.u8(..5) {
        0 => list.push(rng.u64(1..=issued + 1)),
        1 => list.push(issued + 1),
        2 => rng.shuffle(list),
        _ => list.truncate(rng.usize(..=list.len())),
    }
}

pub fn history(txns: &[Txn], model: Model) -> History {
    let encode = |step: &Step, is_answer: bool| match (step, model) {
        (Step::Write(key, value), Model::ListAppend) => json!(["append", key, value]),
        (Step::Write(key, value), _) => json!(["w", key, value]),
        (Step::Read(key, _), _) if !is_answer => json!(["r", key, null]),
        (Step::Read(key, list), Model::ListAppend) => json!(["r", key, list]),
        (Step::Read(key, list), _) => json!(["r", key, list.last()]),
    };
    let operations = txns.iter().zip(0..).map(|(txn, op_id)| {
        let steps = |is_answer| txn.steps.iter().map(|step| encode(step, is_answer)).collect();
        Operation {
            op_id,
            process_id: txn.process,
            invoke_ts: txn.start,
            complete_ts: Some(txn.end),
            op_type: "txn".to_owned(),
            input: steps(false),
            output: if txn.outcome == Outcome::Ok { steps(true) } else { Value::Null },
            error: (txn.outcome == Outcome::Failed).then(|| "conflict".to_owned()),
            timeout_marker: txn.outcome == Outcome::Unknown,
            ..Operation::default()
        }
    });
    History::from_operations(operations).unwrap()
}
