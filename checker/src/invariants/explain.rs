//! Puts a confirmed claim into plain sentences.

use super::{
    call::{Call, Verb},
    claim::{Cause, Claim, Ref},
};
use crate::{
    History, Violation,
    history::{Outcome, ValueId},
};

/// How many of the enqueues that a queue lost are shown.
const LOSSES_SHOWN: usize = 3;
/// The length at which a value is cut off within a sentence.
const VALUE_CHARS_MAX: usize = 80;

pub(super) fn explain(history: &History, claim: &Claim) -> Violation {
    let mut explanation = Explanation { history, rows: Vec::new(), sentences: Vec::new() };
    let conclusion = explanation.describe_claim(claim);
    let Explanation { mut rows, mut sentences, .. } = explanation;
    sentences.push(conclusion);
    rows.sort_by_key(|&row| (history.invoke_ts[row], row));
    rows.dedup();
    let key = match claim {
        Claim::Unwritten { read, .. } => read.key,
        Claim::Fork { .. } => ValueId::NULL,
        _ => history.key[rows[0]],
    };
    let operations = rows.into_iter().map(|row| history.operation(row)).collect();
    let violation = Violation::new(claim.anomaly(), sentences, operations);
    Violation { key: history.values.to_json(key), ..violation }
}

struct Explanation<'h> {
    history: &'h History,
    rows: Vec<usize>,
    sentences: Vec<String>,
}

impl Explanation<'_> {
    fn show(&self, value: ValueId) -> String {
        let text = self.history.values.to_json(value).to_string();
        match text.char_indices().nth(VALUE_CHARS_MAX) {
            Some((cut, _)) => format!("{}...", &text[..cut]),
            None => text,
        }
    }

    /// Adds a call to the witness, with a sentence on what it did.
    fn describe(&mut self, call: &Call, action: impl AsRef<str>) {
        let (history, row) = (self.history, call.row);
        let phrase =
            |lead: &str, id| history.values.to_label(id).map(|name| format!("{lead}{name}"));
        let node = phrase(" on ", call.node).unwrap_or_default();
        let fault = phrase(" during fault ", history.fault_epoch[row]).unwrap_or_default();
        let (label, action) = (history.op_label(row), action.as_ref());
        self.sentences.push(format!("Op {label}{node}{fault} {action}."));
        self.rows.push(row);
    }

    fn change(&mut self, call: &Call) {
        let history = self.history;
        let name = history.values.to_label(history.op_type[call.row]).unwrap_or("write".into());
        let argument = match history.input[call.row] {
            ValueId::NULL => String::new(),
            input => format!(" {}", self.show(input)),
        };
        let outcome = match call.outcome {
            Outcome::Ok => "was acknowledged",
            Outcome::Failed => "definitely failed",
            Outcome::Unknown => "got no answer",
        };
        self.describe(call, format!("called {name}{argument}, and {outcome}"));
    }

    fn read(&mut self, call: &Call) {
        self.describe(call, format!("read {}", self.show(call.value)));
    }

    fn later_read(&mut self, call: &Call) {
        self.describe(call, format!("began after that, and read {}", self.show(call.value)));
    }

    fn placement(&mut self, call: &Call, value: ValueId, offset: i128) {
        let action = if call.is_change() { "appended" } else { "read" };
        self.describe(call, format!("{action} {} at offset {offset}", self.show(value)));
    }

    fn version(&mut self, call: &Call, lead: &str) {
        let action = if call.is_change() { "wrote" } else { "read" };
        let version = call.number.map_or("nothing".to_owned(), |n| format!("version {n}"));
        self.describe(call, format!("{lead}{action} {version}"));
    }

    fn listing(&mut self, view: &Call, member: ValueId) {
        let how = if view.items.contains(&member) { "with" } else { "without" };
        self.describe(view, format!("gave that node's last view, {how} {}", self.show(member)));
    }

    /// Describes each call in turn, and returns the conclusion.
    fn describe_claim(&mut self, claim: &Claim) -> String {
        match *claim {
            Claim::Unwritten { read, value, attempt } => {
                self.describe(read, format!("saw {}", self.show(value)));
                attempt.inspect(|write| self.change(write));
                match attempt.map(|write| write.outcome) {
                    None => "No operation tried to write that value.",
                    Some(Outcome::Failed) => "No other operation can have written that value.",
                    Some(_) => "Every write of that value began after it had been seen.",
                }
                .into()
            }
            Claim::Lost { proof, value, read } => {
                let value = self.show(value);
                match proof.is_change() {
                    true => self.change(proof),
                    false => self.describe(proof, format!("saw {value}")),
                }
                self.describe(read, format!("began after that, and did not see {value}"));
                "No later read saw it either, so it was lost.".into()
            }
            Claim::Undelivered { ref enqueues, unanswered, empty } => {
                enqueues.iter().take(LOSSES_SHOWN).for_each(|enqueue| self.change(enqueue));
                self.describe(empty, "began after that, and left the queue empty");
                format!(
                    "Of the acknowledged values, {} never came out, and unanswered dequeues can \
                     have taken at most {unanswered}.",
                    enqueues.len()
                )
            }
            Claim::Reverted { read, ref missed } => {
                missed.iter().for_each(|write| self.change(write));
                self.later_read(read);
                "What was acknowledged is gone, and no write that can have come later explains \
                 this final read."
                    .into()
            }
            Claim::UnwrittenText { read } => {
                self.read(read);
                "No puts and appends that may have taken effect give a string that begins so."
                    .into()
            }
            Claim::Replaced { read, cas } => {
                self.change(cas);
                self.later_read(read);
                "That is the value which the cas replaced, and nothing stored it again.".into()
            }
            Claim::Surplus { read, value } => {
                let copies = read.items.iter().filter(|item| **item == value).count();
                self.describe(read, format!("saw {} {copies} times", self.show(value)));
                "It was not added that often.".into()
            }
            Claim::Redelivered { value, first, second } => {
                self.describe(first.0, format!("took {} from the queue", self.show(value)));
                self.describe(second.0, "took it as well");
                "A value may be delivered only once, however often it was sent.".into()
            }
            Claim::TwoOffsets { value, first, second } => {
                self.placement(first.0, value, first.1);
                self.placement(second.0, value, second.1);
                "A value may have only one offset, however often it was sent.".into()
            }
            Claim::Conflict { offset, sides } => {
                sides.iter().for_each(|&(call, value)| self.placement(call, value, offset));
                "No one log has both values at that offset.".into()
            }
            Claim::Misplaced { watch, offset, write } => {
                let (value, place) = (self.show(write.value), write.amount());
                self.describe(write, format!("wrote {value}, after {place} other writes"));
                self.describe(watch, format!("was told of {value}, after {offset} other events"));
                match offset < place {
                    true => "The watcher has missed an event.",
                    false => "The watcher was given an event again, or too late.",
                }
                .into()
            }
            Claim::OutOfBounds { read, low, high, latest } => {
                latest.inspect(|add| self.change(add));
                self.read(read);
                format!(
                    "All adds acknowledged before the read began, with any others attempted \
                     before it ended, give {}.",
                    range(low, high)
                )
            }
            Claim::Unbalanced { read, low, high, ref cause, .. } => {
                self.unbalanced(read, range(low, high), cause)
            }
            Claim::WrongTotal { reads } => {
                for (read, total) in reads {
                    self.describe(read, format!("read balances that add up to {total}"));
                }
                "Transfers cannot change the total.".into()
            }
            Claim::NotTheTotal { read, total, given } => {
                self.describe(read, format!("read balances that add up to {total}"));
                format!("The bank opened with {given}, and transfers cannot change the total.")
            }
            Claim::WrongAccounts { first, read } => {
                self.read(first);
                self.read(read);
                "These are different accounts, yet transfers neither open nor close any.".into()
            }
            Claim::BadBalance { read, account, balance } => {
                let (account, balance) = (self.show(account), self.show(balance));
                self.describe(read, format!("read a balance of {balance} in account {account}"));
                match claim {
                    Claim::BadBalance { balance: ValueId::NULL, .. } => {
                        "Every account must hold a number."
                    }
                    _ => "An overdraft is a violation, unless `check --allow-negative` permits it.",
                }
                .into()
            }
            Claim::Fork { ref reads } => {
                for [seen, missed] in reads {
                    let (written, unwritten) = (self.show(seen.key), self.show(missed.key));
                    self.describe(
                        seen,
                        format!("saw the write of key {written}, but not of {unwritten}"),
                    );
                }
                "Each key is written once, so no one order of the writes fits these reads.".into()
            }
            Claim::Regressed { earlier, later } => {
                self.version(earlier, "");
                self.version(later, "began after that, and ");
                let process = self.history.process_id[later.row];
                format!("Both belong to session {process}, so its version must not fall.")
            }
            Claim::Diverged { reads } => {
                reads.iter().for_each(|read| self.read(read));
                "These are the two nodes' last reads. Both began after the last write, and no \
                 write of unknown outcome explains the difference."
                    .into()
            }
            Claim::WrongView { change, view } => {
                self.change(change);
                self.listing(view, change.value);
                let undoing = if change.verb == Verb::Leave { "join" } else { "leave" };
                format!(
                    "The view began after every change, and no {undoing} can have undone this one."
                )
            }
            Claim::SplitViews { member, with, without } => {
                self.listing(with, member);
                self.listing(without, member);
                "Both began after the last change, and no change of unknown outcome explains the \
                 difference."
                    .into()
            }
        }
    }

    fn unbalanced(&mut self, read: Ref, range: String, cause: &Cause) -> String {
        let (sends, hint) = match cause {
            Cause::Retry(sends) => {
                (&sends[..], " It is off as if retries like this one counted again.")
            }
            Cause::Loss(send) => {
                (std::slice::from_ref(send), " It is off as if ids like this one were lost.")
            }
            Cause::Unexplained => (&[][..], ""),
        };
        sends.iter().for_each(|send| self.change(send));
        self.read(read);
        format!("Counted once each, the ids give {range}, and never this balance.{hint}")
    }
}

fn range(low: i128, high: i128) -> String {
    if low == high { format!("exactly {low}") } else { format!("sums from {low} to {high}") }
}
