//! Builds every [`History`], and enforces the rules that hold for every format and model.

use super::{Clock, History, Outcome, ValueId, Values};
use crate::{Error, Operation, budget::Budget};

/// An [`Operation`] with its values interned.
#[derive(Clone, Copy, Default)]
pub(crate) struct Entry {
    pub line: u64,
    pub op_id: u64,
    pub op_name: ValueId,
    pub process_id: u64,
    pub invoke_ts: u64,
    pub complete_ts: Option<u64>,
    pub timeout_marker: bool,
    pub op_type: ValueId,
    pub key: ValueId,
    pub input: ValueId,
    pub output: ValueId,
    pub error: ValueId,
    pub node_seen: ValueId,
    pub fault_epoch: ValueId,
}

impl Entry {
    pub(super) fn intern(op: &Operation, line: u64, values: &mut Values) -> Result<Self, String> {
        let [error, node_seen, fault_epoch] = [&op.error, &op.node_seen, &op.fault_epoch]
            .map(|text| text.as_ref().map_or(ValueId::NULL, |text| values.add_text(text)));
        Ok(Self {
            line,
            op_id: op.op_id,
            op_name: ValueId::NULL,
            process_id: op.process_id,
            invoke_ts: op.invoke_ts,
            complete_ts: op.complete_ts,
            timeout_marker: op.timeout_marker,
            op_type: values.add_text(&op.op_type),
            key: values.add_json(&op.key)?,
            input: values.add_json(&op.input)?,
            output: values.add_json(&op.output)?,
            error,
            node_seen,
            fault_epoch,
        })
    }

    fn defect(&self, values: &Values) -> Option<&'static str> {
        if self.complete_ts.is_some_and(|complete| complete < self.invoke_ts) {
            Some("completes before it is invoked")
        } else if self.timeout_marker {
            (self.output != ValueId::NULL).then_some("has both a timeout_marker and an output")
        } else if self.complete_ts.is_none() {
            Some("has no complete_ts; if it got no answer, set its timeout_marker")
        } else if self.error != ValueId::NULL && !values.is_meaningful(self.error) {
            Some("has an empty error; use null if it succeeded, or else say what failed")
        } else {
            None
        }
    }
}

pub(crate) struct Builder {
    /// A format that learns of an operation in several steps amends its row here.
    pub history: History,
    budget: Budget,
    turns: usize,
}

impl Builder {
    pub fn new(clock: Clock, budget: Budget) -> Self {
        Self { history: History { clock, ..History::default() }, budget, turns: 0 }
    }

    pub fn values(&mut self) -> &mut Values {
        &mut self.history.values
    }

    /// Fails once the history has outgrown the budget. Call it after each record, kept or not.
    pub fn check_budget(&mut self) -> Result<(), Error> {
        self.turns += 1;
        Ok(self.budget.reserve(self.history.bytes())?.check_time_rarely(self.turns)?)
    }

    pub fn push(&mut self, entry: Entry) -> Result<(), Error> {
        self.check_budget()?;
        let history = &mut self.history;
        let row = history.len();
        if u32::try_from(row + 1).is_err() {
            return Err(Error::malformed(entry.line, "a history holds fewer than 2^32 operations"));
        }
        history.line.push(entry.line);
        history.op_id.push(entry.op_id);
        history.op_name.push(entry.op_name);
        history.process_id.push(entry.process_id);
        history.invoke_ts.push(entry.invoke_ts);
        history.complete_ts.push(entry.complete_ts);
        history.outcome.push(match entry.error {
            _ if entry.timeout_marker => Outcome::Unknown,
            ValueId::NULL => Outcome::Ok,
            _ => Outcome::Failed,
        });
        history.op_type.push(entry.op_type);
        history.key.push(entry.key);
        history.input.push(entry.input);
        history.output.push(entry.output);
        history.error.push(entry.error);
        history.node_seen.push(entry.node_seen);
        history.fault_epoch.push(entry.fault_epoch);
        entry.defect(&history.values).map_or(Ok(()), |defect| Err(history.malformed(row, defect)))
    }

    pub fn finish(self) -> Result<History, Error> {
        let history = self.history;
        if history.op_id.is_sorted_by(|earlier, later| earlier < later) {
            return Ok(history);
        }
        let mut ids: Vec<(u64, usize)> = history.op_id.iter().copied().zip(0..).collect();
        ids.sort_unstable();
        let repeats = ids.windows(2).filter(|pair| pair[0].0 == pair[1].0);
        match repeats.map(|pair| (pair[1].1, pair[0].1)).min() {
            Some((row, earlier)) => Err(history.malformed(
                row,
                format_args!("repeats the op_id of line {}", history.line[earlier]),
            )),
            None => Ok(history),
        }
    }
}
