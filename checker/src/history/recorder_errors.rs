//! Recorders' errors that every model would misread, and then blame on the system or pass.

use super::{
    Clock, History, Order, Outcome, ValueId,
    words::{REFUSABLE, UPDATES, says_failure, says_no_answer},
};
use crate::{Consistency, Error, Model};

impl History {
    /// A history of completions alone does not tell which operations overlapped.
    pub(crate) fn require_order(
        &self,
        model: Model,
        level: Option<Consistency>,
    ) -> Result<(), Error> {
        use Consistency::*;
        let needed = match level {
            Some(
                ReadUncommitted | ReadCommitted | RepeatableRead | SnapshotIsolation | Serializable,
            ) => Order::None,
            Some(StrongSessionSnapshotIsolation | StrongSessionSerializable) => {
                Order::WithinProcesses
            }
            None if model == Model::Bank => Order::None,
            _ => Order::RealTime,
        };
        let rule = || level.map_or(model.to_string(), |level| level.to_string());
        let cause = match needed {
            _ if needed <= self.order => return Ok(()),
            Order::WithinProcesses => format!("no event has a :process, which {} needs", rule()),
            _ => format!(
                "the history lists only completions, but {} needs to know when each operation \
                 began; add the invocations, or judge transactions at a level without real time",
                rule()
            ),
        };
        Err(Error::malformed(self.line[0], cause))
    }

    pub(crate) fn reject_recorder_errors(&self) -> Result<(), Error> {
        let is_one_of = |row: usize, names: &[&str]| {
            self.values.as_text(self.op_type[row]).is_some_and(|name| names.contains(&name))
        };
        // In Jepsen's formats the output repeats the input, or supplies it late.
        let rows = if self.clock == Clock::Nanoseconds { 0..self.len() } else { 0..0 };
        for row in rows.filter(|&row| self.outcome[row] == Outcome::Ok) {
            let output = self.output[row];
            let is_no_success = match self.values.as_text(output) {
                Some(text) => {
                    (is_one_of(row, &UPDATES) || is_one_of(row, &REFUSABLE))
                        && output != self.input[row]
                        && (says_failure(text) || says_no_answer(text))
                }
                None => output == ValueId::FALSE && is_one_of(row, &UPDATES),
            };
            if is_no_success {
                let help = "if it was refused, give it an error; if unanswered, a timeout_marker";
                let output = self.values.to_json(output);
                return Err(self.malformed(row, format_args!("has the output {output}; {help}")));
            }
        }
        let has_no_value =
            self.input.iter().chain(&self.output).all(|value| *value == ValueId::NULL);
        if has_no_value
            && let Some(row) = (0..self.len()).find(|&row| is_one_of(row, &["write", "put"]))
        {
            return Err(self.malformed(row, "writes, but no operation has an input or an output"));
        }
        Ok(())
    }
}
