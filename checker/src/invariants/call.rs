//! The one shape to which the operations of every model are reduced.

use crate::{
    history::{Outcome, ValueId},
    sums::Effect,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verb {
    /// Stores, inserts or adds something.
    Write,
    /// Extends a string.
    Append,
    Leave,
    Read,
    Dequeue,
    Drain,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Call<'h> {
    pub row: usize,
    pub verb: Verb,
    pub outcome: Outcome,
    pub start: u64,
    /// `u64::MAX` if the outcome is unknown, so that nothing follows the call.
    pub end: u64,
    pub key: ValueId,
    pub node: ValueId,
    /// What was written or read, the member that joins or leaves, or an idempotency id.
    pub value: ValueId,
    /// The elements that were observed.
    pub items: &'h [ValueId],
    /// An amount, a sum, an offset or a version.
    pub number: Option<i64>,
    /// What a cas expects to find.
    pub expected: Option<ValueId>,
}

impl<'h> Call<'h> {
    pub fn is_change(&self) -> bool {
        matches!(self.verb, Verb::Write | Verb::Append | Verb::Leave)
    }

    pub fn is_acknowledged_change(&self) -> bool {
        self.is_change() && self.outcome == Outcome::Ok
    }

    /// Whether this change took effect, or may have.
    pub fn is_possible_change(&self) -> bool {
        self.is_change() && self.outcome != Outcome::Failed
    }

    pub fn is_observation(&self) -> bool {
        !self.is_change() && self.outcome == Outcome::Ok
    }

    /// Equal timestamps count as concurrent.
    pub fn precedes(&self, other: &Call) -> bool {
        self.end < other.start
    }

    pub fn amount(&self) -> i128 {
        self.number.unwrap_or(0).into()
    }

    pub fn effect(&self) -> Effect {
        Effect { start: self.start, end: self.end, amount: self.amount() }
    }

    /// Each value that this call shows to be in a log, with its offset.
    pub fn placements(&self) -> impl Iterator<Item = (i128, ValueId)> + use<'h> {
        let is_placed = self.is_acknowledged_change() && self.number.is_some();
        let appended = is_placed.then_some(self.value);
        (self.amount()..).zip(self.items.iter().copied().chain(appended))
    }
}
