//! Recorders' slips that every model would misread, and then blame on the system or pass.

use super::{Clock, History, Outcome, ValueId};
use crate::Error;

/// Operations that have no result but success, and so no use for an output of `false`.
const UPDATES: [&str; 11] = [
    "write", "put", "append", "enqueue", "add", "inc", "credit", "debit", "transfer", "join",
    "leave",
];

impl History {
    pub(crate) fn refuse_slips(&self) -> Result<(), Error> {
        let is_one_of = |row: usize, names: &[&str]| {
            self.values.as_text(self.op_type[row]).is_some_and(|name| names.contains(&name))
        };
        // In Jepsen's formats the output only repeats the input.
        let is_refusal = |&row: &usize| {
            self.output[row] == ValueId::FALSE
                && self.outcome[row] == Outcome::Ok
                && is_one_of(row, &UPDATES)
        };
        if let Some(row) =
            (0..self.len()).find(is_refusal).filter(|_| self.clock == Clock::Nanoseconds)
        {
            return Err(
                self.malformed(row, "has the output false; if it was refused, give it an error")
            );
        }
        let has_no_value =
            self.input.iter().chain(&self.output).all(|value| *value == ValueId::NULL);
        match has_no_value
            .then(|| (0..self.len()).find(|&row| is_one_of(row, &["write", "put"])))
            .flatten()
        {
            Some(row) => {
                Err(self.malformed(row, "writes, but no operation has an input or an output"))
            }
            None => Ok(()),
        }
    }
}
