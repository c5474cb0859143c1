//! One operation of a history, read where it is stored.

use std::fmt;

use serde_json::Value;

use super::{History, Outcome, ValueId};
use crate::Operation;

/// An operation of a [`History`], without the memory that an [`Operation`] takes. Methods that are
/// named after its fields return the field.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    history: &'a History,
    index: usize,
}

impl History {
    /// The same as [`Self::operations`], without copying them.
    pub fn rows(&self) -> impl DoubleEndedIterator<Item = Row<'_>> + Clone {
        (0..self.len()).map(|index| Row { history: self, index })
    }

    /// The operation at this position, counted from 0.
    pub fn row(&self, index: usize) -> Option<Row<'_>> {
        (index < self.len()).then_some(Row { history: self, index })
    }
}

impl<'a> Row<'a> {
    /// Its position, for [`History::row`].
    pub fn index(self) -> usize {
        self.index
    }

    /// A copy of all its fields.
    pub fn to_operation(self) -> Operation {
        self.history.operation(self.index)
    }

    /// Unique within the history.
    pub fn op_id(self) -> u64 {
        self.history.op_id[self.index]
    }

    /// When the call began.
    pub fn invoke_ts(self) -> u64 {
        self.history.invoke_ts[self.index]
    }

    /// When the answer arrived, if one did.
    pub fn complete_ts(self) -> Option<u64> {
        self.history.complete_ts[self.index]
    }

    /// Whether it was answered without an error.
    pub fn succeeded(self) -> bool {
        self.history.outcome[self.index] == Outcome::Ok
    }

    /// Whether its outcome is unknown.
    pub fn timeout_marker(self) -> bool {
        self.history.outcome[self.index] == Outcome::Unknown
    }

    /// Whether its output is `false`, as that of a cas which did not swap.
    pub fn is_refusal(self) -> bool {
        self.history.output[self.index] == ValueId::FALSE
    }

    /// What was asked, such as `read`.
    pub fn op_type(self) -> &'a str {
        self.text(&self.history.op_type).unwrap_or_default()
    }

    /// The first word of each list in its input, such as `r` and `append` in a transaction.
    pub fn steps(self) -> impl Iterator<Item = &'a str> {
        let values = &self.history.values;
        let steps = values.as_list(self.history.input[self.index]).unwrap_or_default();
        steps.iter().filter_map(|step| values.as_text(*values.as_list(*step)?.first()?))
    }

    /// The node that the client talked to, if a string names it.
    pub fn node_seen(self) -> Option<&'a str> {
        self.text(&self.history.node_seen)
    }

    /// Its key, if that is a string.
    pub fn key_name(self) -> Option<&'a str> {
        self.text(&self.history.key)
    }

    /// A copy of its key.
    pub fn key(self) -> Value {
        self.history.values.to_json(self.history.key[self.index])
    }

    /// A copy of its arguments.
    pub fn input(self) -> Value {
        self.history.values.to_json(self.history.input[self.index])
    }

    /// A copy of its result.
    pub fn output(self) -> Value {
        self.history.values.to_json(self.history.output[self.index])
    }

    fn text(self, column: &[ValueId]) -> Option<&'a str> {
        self.history.values.as_text(column[self.index])
    }
}

impl fmt::Debug for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_operation().fmt(f)
    }
}
