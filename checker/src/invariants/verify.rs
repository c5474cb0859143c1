//! Confirms a claim by plain passes over the calls of its key. Shares no code with the rules.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    call::{Call, Verb},
    claim::{Claim, Occurrence, Ref},
};
use crate::{
    History,
    history::{Outcome, ValueId},
};

pub(super) fn confirms(history: &History, calls: &[Call], claim: &Claim) -> bool {
    let facts = Facts { history, calls };
    match *claim {
        Claim::Unwritten { read, value, .. } => {
            (read.items.contains(&value) || (read.value == value && value != history.initial))
                && !facts.visible_to(read).any(|w| w.key == read.key && w.value == value)
        }
        Claim::Lost { proof, value, read } => {
            let wrote = proof.is_acknowledged_change() && proof.value == value;
            (wrote || proof.items.contains(&value))
                && proof.end < read.start
                && read.is_observation()
                && read.amount() == 0
                && !read.items.contains(&value)
                && !calls.iter().any(|later| read.end < later.start && later.items.contains(&value))
        }
        Claim::Undelivered { ref enqueues, empty, .. } => facts.undelivered(enqueues, empty),
        Claim::Reverted { read, ref missed } => facts.reverted(read, missed),
        Claim::UnwrittenText { read } => facts.reverted(read, &[]),
        Claim::Replaced { read, cas } => {
            let stores = facts.visible_to(read).filter(|write| write.value == read.value).count();
            stores + usize::from(read.value == history.initial) == 1
                && cas.is_acknowledged_change()
                && cas.end < read.start
                && cas.expected == Some(read.value)
                && cas.value != read.value
        }
        Claim::Surplus { read, value } => {
            read.items.iter().filter(|item| **item == value).count()
                > facts.visible_to(read).filter(|add| add.value == value).count()
        }
        Claim::Redelivered { value, first, second } => {
            (first.0.row, first.1) != (second.0.row, second.1)
                && shows(first, value)
                && shows(second, value)
        }
        Claim::TwoOffsets { value, first, second } => {
            first.1 != second.1 && shows(first, value) && shows(second, value)
        }
        Claim::Conflict { offset, sides } => {
            sides[0].1 != sides[1].1 && sides.iter().all(|&(c, value)| shows((c, offset), value))
        }
        Claim::Misplaced { watch, offset, write } => {
            let sends =
                calls.iter().filter(|it| it.is_possible_change() && it.value == write.value);
            sends.count() == 1
                && offset != write.amount()
                && shows((write, write.amount()), write.value)
                && watch.is_observation()
                && shows((watch, offset), write.value)
        }
        Claim::OutOfBounds { read, low, high, .. } => {
            let adds = facts.visible_to(read).map(|add| (add.amount(), add.end < read.start));
            extremes(adds) == (low, high) && (read.amount() < low || read.amount() > high)
        }
        Claim::Unbalanced { read, is_final, low, high, .. } => {
            facts.unbalanced(read, is_final, (low, high))
        }
        Claim::WrongTotal { reads } => {
            reads[0].1 != reads[1].1
                && reads.iter().all(|&(read, sum)| facts.total(read) == Some(sum))
        }
        Claim::NotTheTotal { read, total, given } => {
            facts.total(read) == Some(total) && total != given
        }
        Claim::WrongAccounts { first, read } => {
            facts.balances(first).keys().ne(facts.balances(read).keys())
        }
        Claim::BadBalance { read, account, .. } => {
            let name = history.values.to_label(account).unwrap_or_default();
            facts.balances(read).get(&name).is_some_and(|balance| balance.as_u64().is_none())
        }
        Claim::Fork { ref reads } => {
            let next = reads.iter().cycle().skip(1);
            !reads.is_empty()
                && reads.iter().zip(next).all(|([seen, missed], [seen_next, _])| {
                    seen.row == missed.row
                        && seen.is_observation()
                        && seen.value != ValueId::NULL
                        && missed.value == ValueId::NULL
                        && missed.key == seen_next.key
                })
        }
        Claim::Regressed { earlier, later } => {
            history.process_id[earlier.row] == history.process_id[later.row]
                && [earlier.outcome, later.outcome] == [Outcome::Ok; 2]
                && earlier.end < later.start
                && later.number < earlier.number
        }
        Claim::Diverged { reads: [a, b] } => {
            a.node != b.node
                && a.value != b.value
                && [(a, b), (b, a)].iter().all(|&(from, to)| {
                    facts.is_last_of_node(from) && !facts.may_land_between(from, to)
                })
        }
        Claim::WrongView { change, view } => {
            let opposes = |c: &Ref| c.value == change.value && c.verb != change.verb;
            facts.is_last_of_node(view)
                && change.is_acknowledged_change()
                && view.items.contains(&change.value) == (change.verb == Verb::Leave)
                && facts.visible_to(view).filter(opposes).all(|other| other.end < change.start)
        }
        Claim::SplitViews { member, with, without } => {
            let explains = |change: &Call| match change.verb {
                Verb::Leave => with.start <= without.end,
                _ => without.start <= with.end,
            };
            facts.is_last_of_node(with)
                && facts.is_last_of_node(without)
                && with.items.contains(&member)
                && !without.items.contains(&member)
                && !facts.unanswered().any(|change| change.value == member && explains(change))
        }
    }
}

fn shows((call, place): Occurrence, value: ValueId) -> bool {
    if call.is_change() {
        return call.outcome == Outcome::Ok
            && call.value == value
            && call.number.map(i128::from) == Some(place);
    }
    usize::try_from(place - call.amount()).is_ok_and(|index| call.items.get(index) == Some(&value))
}

/// The least and greatest sum of amounts, each of which is required or optional.
fn extremes(amounts: impl Iterator<Item = (i128, bool)>) -> (i128, i128) {
    amounts.fold((0, 0), |(low, high), (amount, is_required)| match is_required {
        true => (low + amount, high + amount),
        false => (low + amount.min(0), high + amount.max(0)),
    })
}

struct Facts<'a> {
    history: &'a History,
    calls: &'a [Call<'a>],
}

impl<'a> Facts<'a> {
    /// The changes that can have taken effect before `read` completed.
    fn visible_to(&self, read: &Call) -> impl Iterator<Item = Ref<'a>> {
        self.calls.iter().filter(|call| call.is_possible_change() && call.start <= read.end)
    }

    fn unanswered(&self) -> impl Iterator<Item = Ref<'a>> {
        self.calls.iter().filter(|call| call.outcome == Outcome::Unknown)
    }

    fn text(&self, call: &Call) -> &'a str {
        self.history.values.as_text(call.value).unwrap_or("")
    }

    fn is_last_of_node(&self, read: &Call) -> bool {
        read.is_observation()
            && self.calls.iter().all(|call| match call.outcome {
                Outcome::Ok if call.is_change() => call.end < read.start,
                Outcome::Ok => call.node != read.node || call.start <= read.start,
                Outcome::Unknown => call.start < read.start,
                Outcome::Failed => true,
            })
    }

    fn may_land_between(&self, from: &Call, to: &Call) -> bool {
        let (mut writes, mut pending, mut was_seen) = (0, 0, false);
        for call in self.calls.iter().filter(|call| call.outcome != Outcome::Failed) {
            let extends = call.verb == Verb::Append && self.text(to).ends_with(self.text(call));
            if extends || (call.verb == Verb::Write && call.value == to.value) {
                writes += 1;
                pending += usize::from(call.outcome == Outcome::Unknown);
            }
            was_seen |= call.verb == Verb::Read && call.value == to.value && call.end < from.start;
        }
        let has_other_origin = writes > 1 || to.value == self.history.initial;
        from.start <= to.end && pending > 0 && (has_other_origin || !was_seen)
    }

    fn undelivered(&self, enqueues: &[Ref], empty: &Call) -> bool {
        let values: BTreeSet<_> = enqueues.iter().map(|enqueue| enqueue.value).collect();
        empty.is_observation()
            && (empty.verb == Verb::Drain || empty.items.is_empty())
            && enqueues.iter().all(|call| call.is_acknowledged_change() && call.end < empty.start)
            && !self.calls.iter().flat_map(|call| call.items).any(|item| values.contains(item))
            && !self.unanswered().any(|call| call.verb == Verb::Drain && call.start <= empty.end)
            && self
                .unanswered()
                .filter(|call| call.verb == Verb::Dequeue && call.start <= empty.end)
                .count()
                < values.len()
    }

    fn reverted(&self, read: &Call, missed: &[Ref]) -> bool {
        let has_appends = self.visible_to(read).any(|call| call.verb == Verb::Append);
        let is_ruled_out = |value: ValueId, text: &str, (start, end): (u64, Option<u64>)| {
            let rest = match has_appends {
                true => self.text(read).strip_prefix(text),
                false => (value == read.value).then_some(""),
            };
            let Some(rest) = rest else { return true };
            let mut appends =
                self.visible_to(read).filter(|it| it.verb == Verb::Append && it.end >= start);
            if !rest.is_empty()
                && !appends.any(|it| !self.text(it).is_empty() && rest.starts_with(self.text(it)))
            {
                return true;
            }
            let mut later = missed.iter().filter(|write| end < Some(write.start));
            later.clone().any(|write| write.verb == Verb::Write)
                || later.any(|append| !rest.contains(self.text(append)))
        };
        let initial = self.history.initial;
        missed.iter().all(|write| write.is_acknowledged_change() && write.end < read.start)
            && is_ruled_out(initial, self.history.values.as_text(initial).unwrap_or(""), (0, None))
            && self.visible_to(read).filter(|call| call.verb == Verb::Write).all(|write| {
                is_ruled_out(write.value, self.text(write), (write.start, Some(write.end)))
            })
    }

    fn unbalanced(&self, read: &Call, is_final: bool, bounds: (i128, i128)) -> bool {
        let mut ids = BTreeMap::new();
        for send in self.visible_to(read) {
            let (_, is_required) = ids.entry(send.value).or_insert((send.amount(), false));
            *is_required |= is_final && send.end < read.start;
        }
        if extremes(ids.values().copied()) != bounds {
            return false;
        }
        if read.amount() < bounds.0 || read.amount() > bounds.1 {
            return true;
        }
        let required: i128 = ids.values().filter(|(_, must)| *must).map(|(amount, _)| amount).sum();
        let mut sums = BTreeSet::from([required]);
        for (amount, _) in ids.values().filter(|(_, must)| !must) {
            sums = sums.iter().flat_map(|sum| [*sum, sum + amount]).collect();
        }
        !sums.contains(&read.amount())
    }

    fn total(&self, read: &Call) -> Option<i128> {
        self.balances(read).values().map(|balance| balance.as_i64().map(i128::from)).sum()
    }

    fn balances(&self, read: &Call) -> BTreeMap<String, Value> {
        match self.history.values.to_json(read.value) {
            Value::Object(accounts) => accounts.into_iter().collect(),
            Value::Array(balances) => (0..).map(|n: u64| n.to_string()).zip(balances).collect(),
            _ => BTreeMap::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Model,
        invariants::{claim::Cause, decode::decode},
    };

    /// Asserts that no claim is confirmed of a legal history, whose operations run in turn.
    fn rejects(
        model: Model,
        steps: &[[&str; 3]],
        claims: for<'a> fn(&'a [Call]) -> Vec<Claim<'a>>,
    ) {
        let history = History::in_turn(steps);
        let calls = decode(&history, model, &history.rows_by_key()[0]).unwrap();
        for claim in claims(&calls) {
            assert!(!confirms(&history, &calls, &claim), "{model}: {}", claim.anomaly());
        }
    }

    #[test]
    fn false_claims_about_elements_are_rejected() {
        let log = [["append", "7", "0"], ["read", "", "[]"], ["read", "", "[7]"]];
        rejects(Model::Log, &log, |calls| {
            let (proof, value, read) = (&calls[0], calls[0].value, &calls[2]);
            vec![
                Claim::Unwritten { read, value, attempt: None },
                Claim::Lost { proof, value, read },
                Claim::Lost { proof, value, read: &calls[1] },
                Claim::Undelivered { enqueues: vec![proof], unanswered: 0, empty: &calls[1] },
                Claim::Surplus { read, value },
                Claim::Redelivered { value, first: (read, 0), second: (read, 0) },
                Claim::TwoOffsets { value, first: (proof, 0), second: (read, 1) },
                Claim::Misplaced { watch: read, offset: 0, write: proof },
                Claim::Misplaced { watch: read, offset: 1, write: proof },
                Claim::Conflict { offset: 0, sides: [(proof, value), (read, ValueId::NULL)] },
            ]
        });
    }

    #[test]
    fn false_claims_about_values_are_rejected() {
        let register = [
            ["write", "1", ""],
            ["cas", "[1,2]", "true"],
            ["read", "", "2"],
            ["write", "1", ""],
            ["read", "", "1"],
        ];
        rejects(Model::Register, &register, |calls| {
            let (cas, read) = (&calls[1], &calls[4]);
            vec![
                Claim::Reverted { read, missed: vec![cas] },
                Claim::Replaced { read, cas },
                Claim::Diverged { reads: [&calls[2], read] },
            ]
        });
    }

    #[test]
    fn false_claims_about_sums_are_rejected() {
        let retried = [["credit", "[1,5]", ""], ["credit", "[1,5]", ""], ["balance", "", "5"]];
        rejects(Model::Ledger, &retried, |calls| {
            let (read, cause) = (&calls[2], Cause::Unexplained);
            vec![
                Claim::Unbalanced { read, is_final: true, low: 5, high: 5, cause },
                Claim::OutOfBounds { read, low: 6, high: 6, latest: None },
            ]
        });
    }
}
