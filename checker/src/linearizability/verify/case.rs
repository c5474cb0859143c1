//! A claim in terms of the history alone.

use crate::{
    History,
    budget::Meter,
    history::{Outcome, ValueId},
};

/// Says that the `core` operations have no legal order, whichever of the others take effect.
#[derive(Clone)]
pub(crate) struct Case<'a> {
    pub history: &'a History,
    pub meter: &'a Meter,
    /// The operations on one object.
    pub rows: Vec<usize>,
    /// Sorted.
    pub core: Vec<usize>,
    /// If not, the claim holds for any state at the time when the first of the core begins.
    pub needs_past: bool,
}

/// A recorded operation that took effect, or may have.
#[derive(Clone, Copy)]
pub(super) struct Fact<'a> {
    pub row: usize,
    pub name: &'a str,
    pub input: ValueId,
    pub output: ValueId,
    pub start: u64,
    /// `u64::MAX` without an answer.
    pub end: u64,
    pub is_answered: bool,
    /// Whether every order must have it.
    pub is_due: bool,
}

impl<'a> Case<'a> {
    pub(super) fn all_facts(&self) -> impl Iterator<Item = Fact<'a>> {
        let history = self.history;
        let possible = self.rows.iter().filter(|&&row| history.outcome[row] != Outcome::Failed);
        possible.map(move |&row| {
            let is_answered = history.outcome[row] == Outcome::Ok;
            Fact {
                row,
                name: history.values.as_text(history.op_type[row]).unwrap_or_default(),
                input: history.input[row],
                output: history.output[row],
                start: history.invoke_ts[row],
                end: history.complete_ts[row].filter(|_| is_answered).unwrap_or(u64::MAX),
                is_answered,
                is_due: is_answered && self.core.binary_search(&row).is_ok(),
            }
        })
    }

    /// The operations that can take effect in the time that the claim is about.
    pub(super) fn facts(&self) -> Vec<Fact<'a>> {
        let mut facts: Vec<_> = self.all_facts().collect();
        let due = || facts.iter().filter(|fact| fact.is_due);
        let from = due().map(|fact| fact.start).min().filter(|_| !self.needs_past);
        let until = due().map(|fact| fact.end).max();
        facts.retain(|fact| Some(fact.end) >= from && Some(fact.start) <= until);
        facts
    }
}
