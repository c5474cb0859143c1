//! Confirms claims from the recorded operations alone, and explains what it confirmed.
//!
//! A claim only names transactions and keys. The values that bear it out are looked up afresh.

mod flaws;
mod proofs;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use super::{
    claim::{Kind, Step, Txn},
    infer::Sources,
    level::Level,
};
use crate::{
    Dependency, History, Violation,
    history::{Outcome, ValueId},
    report::Score,
};

/// Longer lists are shown by their ends.
const ELEMENTS_SHOWN: usize = 12;

#[derive(Clone, Copy)]
pub(super) struct Verifier<'a> {
    pub history: &'a History,
    pub level: Level,
    pub has_lists: bool,
    /// Where to look. Nothing in it is taken on trust.
    pub sources: &'a Sources,
}

#[derive(Clone, Copy)]
enum Action {
    Read(ValueId),
    Write(ValueId),
}

#[derive(Default)]
struct Explanation {
    sentences: Vec<String>,
    transactions: BTreeSet<Txn>,
    first_cycle: Vec<Step>,
}

impl Verifier<'_> {
    fn outcome(&self, txn: Txn) -> Outcome {
        self.history.outcome[txn as usize]
    }

    /// What a transaction did to a key, without the reads that got no answer.
    fn actions(&self, txn: Txn, key: ValueId) -> Vec<Action> {
        let (history, values) = (self.history, &self.history.values);
        let answer = values.as_list(history.output[txn as usize]);
        let answer = answer.filter(|_| self.outcome(txn) == Outcome::Ok);
        let steps = answer.or(values.as_list(history.input[txn as usize])).unwrap_or_default();
        let actions = steps.iter().filter_map(|&step| match *values.as_list(step)? {
            [verb, on, value] if on == key => match values.as_text(verb)? {
                "r" | "read" => answer.map(|_| Action::Read(value)),
                _ => Some(Action::Write(value)),
            },
            _ => None,
        });
        actions.collect()
    }

    fn reads(&self, txn: Txn, key: ValueId) -> Vec<ValueId> {
        let result = |action| if let Action::Read(result) = action { Some(result) } else { None };
        self.actions(txn, key).into_iter().filter_map(result).collect()
    }

    fn writes(&self, txn: Txn, key: ValueId) -> Vec<ValueId> {
        let value = |action| if let Action::Write(value) = action { Some(value) } else { None };
        self.actions(txn, key).into_iter().filter_map(value).collect()
    }

    /// What a transaction read before it wrote the key, and the first value that it then wrote.
    fn update(&self, txn: Txn, key: ValueId) -> Option<(ValueId, ValueId)> {
        let Action::Read(result) = *self.actions(txn, key).first()? else { return None };
        Some((result, *self.writes(txn, key).first()?))
    }

    /// The written values that the result of a read shows.
    fn contents(&self, result: ValueId) -> Vec<ValueId> {
        match result {
            ValueId::NULL => Vec::new(),
            _ if self.has_lists => self.history.values.as_list(result).unwrap_or_default().to_vec(),
            _ => vec![result],
        }
    }

    fn op(&self, txn: Txn) -> String {
        self.history.op_label(txn as usize)
    }

    fn show(&self, value: ValueId) -> String {
        let values = &self.history.values;
        match values.as_list(value) {
            Some(list) if list.len() > ELEMENTS_SHOWN => {
                let [head, tail] =
                    [&list[..2], &list[list.len() - ELEMENTS_SHOWN / 2..]].map(|part| {
                        Vec::from_iter(part.iter().map(|&e| values.to_json(e).to_string()))
                    });
                format!("[{},...,{}]", head.join(","), tail.join(","))
            }
            _ => values.to_json(value).to_string(),
        }
    }

    fn wrote(&self, value: ValueId) -> String {
        format!("{} {}", if self.has_lists { "appended" } else { "wrote" }, self.show(value))
    }

    fn read(&self, key: ValueId, result: ValueId) -> String {
        format!("read key {} as {}", self.show(key), self.show(result))
    }

    fn violation(
        &self,
        anomaly: String,
        key: ValueId,
        explanation: Explanation,
    ) -> (Score, Violation) {
        let rows = explanation.transactions.iter().map(|&txn| self.history.operation(txn as usize));
        let mut operations: Vec<_> = rows.collect();
        operations.sort_by_key(|op| op.invoke_ts);
        let score = Score::new([], operations.len());
        let key = self.history.values.to_json(key);
        let cycle = explanation.first_cycle.iter().map(|step| self.dependency(step)).collect();
        (score, Violation { anomaly, key, explanation: explanation.sentences, operations, cycle })
    }

    fn dependency(&self, step: &Step) -> Dependency {
        let (kind, key) = match step.kind {
            Kind::WriteWrite => ("ww", step.key),
            Kind::WriteRead => ("wr", step.key),
            Kind::ReadWrite | Kind::Relay => ("rw", step.key),
            Kind::Process => ("process", ValueId::NULL),
            Kind::RealTime => ("realtime", ValueId::NULL),
        };
        let [from, to] = [step.from, step.to].map(|txn| self.history.operation(txn as usize).op_id);
        Dependency { from, to, kind: kind.into(), key: self.history.values.to_json(key) }
    }
}
