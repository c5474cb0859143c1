//! Confirms cycles edge by edge, and that a proof by cases leaves no case out.

use std::collections::BTreeSet;

use super::{Explanation, Verifier};
use crate::{
    Violation,
    history::{Outcome, ValueId},
    report::Score,
    transactions::{
        claim::{Kind, Lemma, Step, Txn, shape_of},
        level::{Class, Shape, Timing},
    },
};

/// A longer proof is confirmed in full, but only its beginning is shown.
const LEMMAS_SHOWN: usize = 31;

/// A key, and two of its writers in the order supposed.
type Supposition = (ValueId, Txn, Txn);

impl Verifier<'_> {
    /// A proof by cases takes the name that covers all its cycles.
    pub fn confirm_proof(&self, proof: &[Lemma]) -> Option<(Score, Violation)> {
        let (mut shown, mut hidden) = (Explanation::default(), Explanation::default());
        let mut name = Shape { class: Class::G0, timing: Timing::Free };
        let mut keys = BTreeSet::new();
        let mut ruled_out: Vec<BTreeSet<Supposition>> = Vec::new();
        for (lemma, number) in proof.iter().zip(1..) {
            hidden.sentences.clear();
            let explanation = if number <= LEMMAS_SHOWN { &mut shown } else { &mut hidden };
            let supposed = match lemma {
                Lemma::Cycle(cycle) => {
                    let Shape { class, timing } = shape_of(cycle);
                    name = Shape { class: class.max(name.class), timing: timing.max(name.timing) };
                    let on_data = cycle.iter().filter(|step| step.kind.timing() == Timing::Free);
                    keys.extend(on_data.map(|step| step.key));
                    self.cycle(cycle, number, explanation)?
                }
                &Lemma::EitherOrder { key, writers: [a, b], cases } => {
                    let mut rest = ruled_out.get(cases[0])?.clone();
                    let mut other = ruled_out.get(cases[1])?.clone();
                    (rest.remove(&(key, a, b)) && other.remove(&(key, b, a))).then_some(())?;
                    rest.append(&mut other);
                    explanation.sentences.push(self.either_order(
                        number,
                        (key, a, b),
                        cases,
                        &rest,
                    ));
                    rest
                }
            };
            ruled_out.push(supposed);
        }
        if proof.len() > LEMMAS_SHOWN {
            shown.sentences.push(format!(
                "Another {} confirmed steps of this kind rule out every remaining order of writes.",
                proof.len() - LEMMAS_SHOWN
            ));
        }
        let key = keys.first().filter(|_| keys.len() == 1).copied().unwrap_or_default();
        (ruled_out.last()?.is_empty() && self.level.forbids(name))
            .then(|| self.violation(format!("{}{}", name.class, name.timing), key, shown))
    }

    fn either_order(
        &self,
        number: usize,
        (key, a, b): Supposition,
        cases: [usize; 2],
        rest: &BTreeSet<Supposition>,
    ) -> String {
        let conclusion = match rest.is_empty() {
            true => "no order of the writes is legal".to_owned(),
            false => format!("it cannot be that {}", self.suppose(rest)),
        };
        let ([a, b], [first, second]) =
            ([a, b].map(|txn| self.op(txn)), cases.map(|case| case + 1));
        format!(
            "({number}) Ops {a} and {b} wrote key {} in one order or the other, so by ({first}) \
             and ({second}) {conclusion}.",
            self.show(key)
        )
    }

    fn suppose(&self, suppositions: &BTreeSet<Supposition>) -> String {
        let clause = |&(key, a, b): &Supposition| {
            format!("op {} wrote key {} before op {}", self.op(a), self.show(key), self.op(b))
        };
        suppositions.iter().map(clause).collect::<Vec<_>>().join(", and ")
    }

    /// Gives what the cycle supposes.
    fn cycle(
        &self,
        cycle: &[Step],
        number: usize,
        explanation: &mut Explanation,
    ) -> Option<BTreeSet<Supposition>> {
        let supposed = cycle.iter().filter_map(|step| Some((step.key, step.supposing?, step.to)));
        let supposed: BTreeSet<_> = supposed.collect();
        if !supposed.is_empty() {
            explanation
                .sentences
                .push(format!("({number}) Suppose that {}.", self.suppose(&supposed)));
        }
        for &(key, a, b) in &supposed {
            let both_wrote = [a, b].iter().all(|&txn| !self.writes(txn, key).is_empty());
            (a != b && both_wrote).then_some(())?;
            self.committed(a, explanation)?;
        }
        for (step, next) in cycle.iter().zip(cycle.iter().cycle().skip(1)) {
            (step.to == next.from && step.from != step.to).then_some(())?;
            self.committed(step.from, explanation)?;
            let reason = self.reason(step, explanation)?;
            let (from, to) = (self.op(step.from), self.op(step.to));
            explanation.sentences.push(format!("Op {from} comes before op {to}: {reason}."));
        }
        explanation
            .sentences
            .push(format!("So op {} comes before itself.", self.op(cycle.first()?.from)));
        if explanation.first_cycle.is_empty() {
            explanation.first_cycle = cycle.into();
        }
        Some(supposed)
    }

    /// Brings a transaction into the explanation, if it is known to have committed.
    fn committed(&self, txn: Txn, explanation: &mut Explanation) -> Option<()> {
        if !explanation.transactions.insert(txn) || self.is_ok(txn) {
            return Some(());
        }
        let may_have = self.outcome(txn) == Outcome::Unknown && self.level.reads_committed();
        let &observer = self.sources.observers.get(&txn).filter(|_| may_have)?;
        let values = &self.history.values;
        let steps = values.as_list(self.history.input[txn as usize])?;
        let mut keys = steps.iter().filter_map(|&step| values.as_list(step)?.get(1).copied());
        let seen = keys.find_map(|key| self.saw_write(observer, txn, key))?;
        explanation.transactions.insert(observer);
        explanation
            .sentences
            .push(format!("Op {} got no answer, but committed: {seen}.", self.op(txn)));
        Some(())
    }

    fn saw_write(&self, reader: Txn, writer: Txn, key: ValueId) -> Option<String> {
        let written = self.writes(writer, key);
        self.reads(reader, key).into_iter().find_map(|result| {
            let value = self.contents(result).into_iter().rfind(|value| written.contains(value))?;
            let (reader, writer) = (self.op(reader), self.op(writer));
            Some(format!(
                "op {writer} {}, and op {reader} {}",
                self.wrote(value),
                self.read(key, result)
            ))
        })
    }

    fn reason(&self, step: &Step, explanation: &mut Explanation) -> Option<String> {
        let Step { from, to, key, .. } = *step;
        let history = self.history;
        let span = |txn: Txn| {
            let end = history.complete_ts[txn as usize].filter(|_| self.is_ok(txn));
            (history.invoke_ts[txn as usize], end.unwrap_or(u64::MAX))
        };
        let process = history.process_id[from as usize];
        match step.kind {
            Kind::WriteRead => self.saw_write(to, from, key),
            Kind::WriteWrite if step.supposing == Some(from) => {
                Some(format!("their writes of key {} are supposed in that order", self.show(key)))
            }
            Kind::WriteWrite if self.has_lists => self.appended_earlier(step, explanation),
            Kind::ReadWrite => {
                self.reads(from, key).into_iter().find_map(|result| self.missed(step, result))
            }
            Kind::Process => (process == history.process_id[to as usize]
                && span(from).1 <= span(to).0
                && span(from) != span(to))
            .then(|| format!("process {process} ran them in that order")),
            Kind::RealTime => (span(from).1 < span(to).0)
                .then(|| format!("it completed before op {} began", self.op(to))),
            Kind::WriteWrite | Kind::Relay => None,
        }
    }

    fn appended_earlier(&self, step: &Step, explanation: &mut Explanation) -> Option<String> {
        let &reader = self.sources.longest_readers.get(&step.key)?;
        let [ours, theirs] = [step.from, step.to].map(|txn| self.writes(txn, step.key));
        let reason = self.reads(reader, step.key).into_iter().find_map(|result| {
            let list = self.contents(result);
            let place = list.iter().position(|element| ours.contains(element))?;
            let later = theirs.iter().find(|element| !list[..place].contains(element))?;
            let [first, second] = [list[place], *later].map(|element| self.show(element));
            Some(format!(
                "it appended {first}, op {} appended {second}, and op {} {}, with {first} {} {second}",
                self.op(step.to),
                self.op(reader),
                self.read(step.key, result),
                if list.contains(later) { "before" } else { "but not yet" }
            ))
        })?;
        explanation.transactions.insert(reader);
        Some(reason)
    }

    /// Why a read's `result` is from before the write of the step's second transaction.
    fn missed(&self, step: &Step, result: ValueId) -> Option<String> {
        let (key, seen) = (step.key, self.contents(result));
        let (read, writer, theirs) =
            (self.read(key, result), self.op(step.to), self.writes(step.to, key));
        if self.has_lists || seen.is_empty() {
            let value = theirs.into_iter().find(|value| !seen.contains(value))?;
            return Some(format!("it {read}, from before op {writer} {}", self.wrote(value)));
        }
        let wrote = self.wrote(*theirs.last()?);
        match step.supposing {
            Some(first) => self.writes(first, key).contains(&result).then(|| {
                format!("it {read}, which op {} wrote before op {writer} {wrote}", self.op(first))
            }),
            None => (self.update(step.to, key)?.0 == result)
                .then(|| format!("it {read}, which op {writer} also read before it {wrote}")),
        }
    }
}
