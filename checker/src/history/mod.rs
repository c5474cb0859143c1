//! A well-formed history, stored compactly.

mod builder;
mod observations;
mod recorder_errors;
mod row;
mod values;
pub(crate) mod words;

use std::{
    fmt,
    io::{self, BufRead, Write},
    time::Duration,
};

pub(crate) use builder::{Builder, Entry};
pub use row::Row;
use serde_json::Value;
pub(crate) use values::{Items, NESTING_MAX, ValueId, Values, too_deep};

use crate::{Error, Model, Operation, budget::Budget};

/// What is known of an operation's effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Ok,
    Failed,
    Unknown,
}

/// What the timestamps count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Clock {
    #[default]
    Nanoseconds,
    /// Entries of a file whose order is the real-time order.
    Positions,
}

/// Which order of the operations the source tells.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Order {
    /// It lists only completions, without processes.
    None,
    /// It lists only completions.
    WithinProcesses,
    #[default]
    RealTime,
}

/// The operations that clients performed, checked to be well formed.
#[derive(Clone, Default)]
pub struct History {
    pub(crate) values: Values,
    pub(crate) clock: Clock,
    pub(crate) order: Order,
    /// The names of the fields that the format does not have, and that were passed over.
    pub(crate) ignored_fields: Vec<String>,
    /// What each register holds before its first write.
    pub(crate) initial: ValueId,
    // One column per field, all indexed by row.
    pub(crate) line: Vec<u64>,
    pub(crate) op_id: Vec<u64>,
    pub(crate) process_id: Vec<u64>,
    pub(crate) invoke_ts: Vec<u64>,
    pub(crate) complete_ts: Vec<Option<u64>>,
    pub(crate) outcome: Vec<Outcome>,
    pub(crate) op_type: Vec<ValueId>,
    pub(crate) key: Vec<ValueId>,
    pub(crate) input: Vec<ValueId>,
    pub(crate) output: Vec<ValueId>,
    pub(crate) error: Vec<ValueId>,
    pub(crate) node_seen: Vec<ValueId>,
    pub(crate) fault_epoch: Vec<ValueId>,
    /// The recorder's own id where that is not a number, else null.
    pub(crate) op_name: Vec<ValueId>,
}

impl History {
    /// Reads Landfall's JSON Lines, or Jepsen's EDN, JSON or log, whichever the input is. It
    /// takes what memory that needs; [`crate::check_reader`] keeps to a limit.
    ///
    /// # Errors
    ///
    /// [`Error::Malformed`] with the first bad line, or [`Error::Io`].
    pub fn read(mut reader: impl BufRead) -> Result<Self, Error> {
        crate::format::read(&mut reader, Budget::unlimited())
    }

    /// Writes the history as Jepsen's EDN, for Elle or Jepsen to judge. [`History::read`] gets
    /// the same calls, results and times back from it.
    ///
    /// # Errors
    ///
    /// The errors of `writer`.
    pub fn write_edn(&self, mut writer: impl Write) -> io::Result<()> {
        crate::format::write_edn(self, &mut writer)
    }

    /// Restates a history of registers or locks as Knossos needs it: one history for each key, to
    /// be written with [`History::write_edn`]. Also gives their model.
    ///
    /// # Errors
    ///
    /// [`Error::Malformed`] for an operation that Knossos's models lack.
    pub fn for_knossos(&self) -> Result<(Model, Vec<Self>), Error> {
        crate::format::for_knossos(self)
    }

    /// Collects operations, in any order.
    ///
    /// # Errors
    ///
    /// [`Error::Malformed`], whose line is the position of the bad operation, counted from 1.
    pub fn from_operations(operations: impl IntoIterator<Item = Operation>) -> Result<Self, Error> {
        Self::from_operations_within(operations, u64::MAX)
    }

    /// The same, in at most this many bytes.
    ///
    /// # Errors
    ///
    /// Also [`Error::Io`], if they do not fit.
    pub fn from_operations_within(
        operations: impl IntoIterator<Item = Operation>,
        memory_limit: u64,
    ) -> Result<Self, Error> {
        let budget = Budget::new(Duration::MAX, memory_limit);
        let mut builder = Builder::new(Clock::Nanoseconds, budget);
        for (operation, line) in operations.into_iter().zip(1..) {
            let entry = Entry::intern(&operation, line, builder.values());
            builder.push(entry.map_err(|cause| Error::malformed(line, cause))?)?;
        }
        builder.finish()
    }

    /// The number of operations.
    pub fn len(&self) -> usize {
        self.op_id.len()
    }

    /// Whether there are no operations.
    pub fn is_empty(&self) -> bool {
        self.op_id.is_empty()
    }

    /// The operations, in the order in which they were recorded.
    pub fn operations(&self) -> impl Iterator<Item = Operation> {
        (0..self.len()).map(|row| self.operation(row))
    }

    /// One call after another, each as its type, input and output. An output of `?` is a timeout.
    #[cfg(test)]
    pub(crate) fn in_turn(calls: &[[&str; 3]]) -> Self {
        let operation = |(&[name, input, output], turn): (&[&str; 3], u64)| Operation {
            op_id: turn,
            process_id: turn,
            invoke_ts: 10 * turn,
            complete_ts: (output != "?").then_some(10 * turn + 5),
            timeout_marker: output == "?",
            op_type: name.into(),
            input: input.parse().unwrap_or_default(),
            output: output.parse().unwrap_or_default(),
            node_seen: Some(format!("n{}", turn % 2)),
            ..Operation::default()
        };
        Self::from_operations(calls.iter().zip(0..).map(operation)).unwrap()
    }

    pub(crate) fn start_from(&mut self, initial: &Value, model: Model) -> Result<(), Error> {
        let bad = |cause: String| Error::BadOption { cause: format!("bad initial value: {cause}") };
        if model == Model::Kv && self.has_appends() && !initial.is_string() {
            return Err(bad(format!(
                "the history has appends, so it must be a string, not {initial}"
            )));
        }
        // In a `kv` the empty string is null.
        if model != Model::Kv || initial != "" {
            self.initial = self.values.add_json(initial).map_err(bad)?;
        }
        Ok(())
    }

    pub(crate) fn has_appends(&self) -> bool {
        self.op_type.iter().any(|&name| self.values.as_text(name) == Some("append"))
    }

    /// The memory in use.
    pub fn bytes(&self) -> usize {
        const ROW: usize = 4 * size_of::<u64>()
            + size_of::<Option<u64>>()
            + size_of::<Outcome>()
            + 8 * size_of::<ValueId>();
        self.len() * ROW + self.values.bytes()
    }

    pub(crate) fn operation(&self, row: usize) -> Operation {
        let values = &self.values;
        Operation {
            op_id: self.op_id[row],
            process_id: self.process_id[row],
            invoke_ts: self.invoke_ts[row],
            complete_ts: self.complete_ts[row],
            op_type: values.to_label(self.op_type[row]).unwrap_or_default(),
            key: values.to_json(self.key[row]),
            input: values.to_json(self.input[row]),
            output: values.to_json(self.output[row]),
            error: values.to_label(self.error[row]),
            timeout_marker: self.outcome[row] == Outcome::Unknown,
            node_seen: values.to_label(self.node_seen[row]),
            fault_epoch: values.to_label(self.fault_epoch[row]),
        }
    }

    /// The id by which the recorder knows an operation.
    pub(crate) fn op_label(&self, row: usize) -> String {
        self.values.to_label(self.op_name[row]).unwrap_or_else(|| self.op_id[row].to_string())
    }

    /// The rows of each key, with keys in order of first appearance.
    pub(crate) fn rows_by_key(&self) -> Vec<Vec<u32>> {
        let mut keys = indexmap::IndexMap::<_, Vec<u32>, foldhash::fast::RandomState>::default();
        for (key, row) in self.key.iter().zip(0..) {
            keys.entry(key).or_default().push(row);
        }
        keys.into_values().collect()
    }

    pub(crate) fn malformed(&self, row: usize, cause: impl fmt::Display) -> Error {
        Error::malformed(self.line[row], format!("op {} {cause}", self.op_label(row)))
    }
}

impl fmt::Debug for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("History").field("len", &self.len()).finish_non_exhaustive()
    }
}
