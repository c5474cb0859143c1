//! Confirms the flaws that one or two transactions show.

use std::collections::BTreeSet;

use super::{Action, Explanation, Verifier};
use crate::{
    Violation,
    history::{Outcome, ValueId},
    report::Score,
    transactions::claim::{Flaw, FoundFlaw, Txn},
};

impl Verifier<'_> {
    pub fn confirm_flaw(&self, found: FoundFlaw) -> Option<(Score, Violation)> {
        let FoundFlaw { flaw, key, reader, other } = found;
        let mut reads = self.reads(reader, key).into_iter();
        let sentences = match flaw {
            _ if !flaw.is_forbidden(self.level) => None,
            Flaw::Internal => self.internal(reader, key),
            Flaw::FutureRead => self.future_read(reader, key),
            Flaw::LostUpdate => self.lost_update([reader, other], key),
            _ => reads.find_map(|result| {
                let opening = format!("Op {} {}.", self.op(reader), self.read(key, result));
                Some(vec![opening, self.explain_read(found, &self.contents(result))?])
            }),
        }?;
        let explanation = Explanation {
            sentences,
            transactions: [reader, other].into(),
            ..Explanation::default()
        };
        let (score, violation) = self.violation(flaw.to_string(), key, explanation);
        Some((Score { direct: true, ..score }, violation))
    }

    fn explain_read(&self, found: FoundFlaw, seen: &[ValueId]) -> Option<String> {
        let FoundFlaw { flaw, key, reader, other } = found;
        let (name, theirs) = (self.op(other), self.writes(other, key));
        match flaw {
            Flaw::AbortedRead if self.outcome(other) == Outcome::Failed => {
                let possible = self.written(key, |outcome| outcome != Outcome::Failed);
                let value = seen.iter().find(|v| theirs.contains(v) && !possible.contains(v))?;
                Some(format!("Op {name} {}, but it failed.", self.wrote(*value)))
            }
            Flaw::IntermediateRead if other != reader => {
                let pair = theirs.windows(2).find(|pair| Some(&pair[0]) == seen.last())?;
                Some(format!(
                    "Op {name} {} and then {}, so no other transaction may see the state between.",
                    self.wrote(pair[0]),
                    self.show(pair[1])
                ))
            }
            Flaw::UnwrittenValue => {
                let written = self.written(key, |_| true);
                let value = seen.iter().find(|value| !written.contains(value))?;
                Some(format!("No transaction {} to that key.", self.wrote(*value)))
            }
            Flaw::DuplicateElements => {
                let mut met = BTreeSet::new();
                let value = seen.iter().find(|&value| !met.insert(value))?;
                Some(format!("That holds {} twice, but no append is repeated.", self.show(*value)))
            }
            Flaw::ForkedReads | Flaw::ReorderedAppends if !self.has_lists => None,
            Flaw::ForkedReads => {
                let ours = self.lasting(key, seen.to_vec());
                self.reads(other, key).into_iter().find_map(|result| {
                    let theirs = self.lasting(key, self.contents(result));
                    let (a, b) = ours.iter().zip(&theirs).find(|(a, b)| a != b)?;
                    Some(format!(
                        "Op {name} {}, which has {} in the place of {}. A list only grows, so one \
                         read should be a prefix of the other.",
                        self.read(key, result),
                        self.show(*b),
                        self.show(*a)
                    ))
                })
            }
            Flaw::ReorderedAppends if self.level.reads_committed() || self.is_ok(other) => {
                let place = |value| seen.iter().position(|&v| v == value).unwrap_or(usize::MAX);
                let pair = theirs.windows(2).find(|pair| place(pair[1]) < place(pair[0]))?;
                let [first, second] = [pair[0], pair[1]].map(|value| self.show(value));
                Some(format!(
                    "Op {name} appended {first} and then {second}, but the read has no {first} \
                     before {second}."
                ))
            }
            _ => None,
        }
    }

    pub(super) fn is_ok(&self, txn: Txn) -> bool {
        self.outcome(txn) == Outcome::Ok
    }

    /// The values that the whole history writes to a key, with an outcome that `counts`.
    fn written(&self, key: ValueId, counts: impl Fn(Outcome) -> bool) -> BTreeSet<ValueId> {
        let writers = (0..self.history.len() as Txn).filter(|&txn| counts(self.outcome(txn)));
        writers.flat_map(|txn| self.writes(txn, key)).collect()
    }

    /// The elements of a read that cannot have been rolled back since.
    fn lasting(&self, key: ValueId, mut list: Vec<ValueId>) -> Vec<ValueId> {
        if !self.level.reads_committed() {
            let acknowledged = self.written(key, |outcome| outcome == Outcome::Ok);
            list.retain(|element| acknowledged.contains(element));
        }
        list
    }

    fn internal(&self, txn: Txn, key: ValueId) -> Option<Vec<String>> {
        let (mut expected, mut is_whole, mut past) = (Vec::new(), false, Vec::new());
        for action in self.actions(txn, key) {
            match action {
                Action::Write(value) => {
                    if !self.has_lists {
                        (expected, past) = (Vec::new(), Vec::new());
                    }
                    expected.push(value);
                    past.push(self.wrote(value));
                }
                Action::Read(result) => {
                    let seen = self.contents(result);
                    if !seen.ends_with(&expected) || (is_whole && seen != expected) {
                        let (name, key) = (self.op(txn), self.show(key));
                        return Some(vec![
                            format!("On key {key}, op {name} {}.", past.join(", then ")),
                            format!("It then read {}, which contradicts that.", self.show(result)),
                        ]);
                    }
                    (expected, is_whole) = (seen, true);
                    past = vec![format!("read {}", self.show(result))];
                }
            }
        }
        None
    }

    fn future_read(&self, txn: Txn, key: ValueId) -> Option<Vec<String>> {
        let mut to_come = BTreeSet::new();
        self.actions(txn, key).into_iter().rev().find_map(|action| match action {
            Action::Write(value) => {
                to_come.insert(value);
                None
            }
            Action::Read(result) => {
                let value = self.contents(result).into_iter().find(|v| to_come.contains(v))?;
                Some(vec![
                    format!("Op {} {}.", self.op(txn), self.read(key, result)),
                    format!("It {} itself, but only after that read.", self.wrote(value)),
                ])
            }
        })
    }

    fn lost_update(&self, txns: [Txn; 2], key: ValueId) -> Option<Vec<String>> {
        let (a, b) = (self.update(txns[0], key)?, self.update(txns[1], key)?);
        let sentence = |txn, (result, value)| {
            format!(
                "Op {} {}, and then {}.",
                self.op(txn),
                self.read(key, result),
                self.wrote(value)
            )
        };
        (txns[0] != txns[1] && self.contents(a.0) == self.contents(b.0)).then(|| {
            let verdict = "Both committed, though neither saw the other's write.".to_owned();
            vec![sentence(txns[0], a), sentence(txns[1], b), verdict]
        })
    }
}
