//! What the operations on one key mean to a register.

use foldhash::HashMap;

use crate::{
    Error, History,
    history::{Outcome, ValueId},
};

/// A value of one register, numbered densely from [`UNSET`].
pub(super) type Val = u32;
/// What the register holds before its first write.
pub(super) const UNSET: Val = 0;
/// The end of a call that got no answer.
pub(super) const NEVER: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Action {
    Read(Val),
    Write(Val),
    /// A cas that found the first value and stored the second.
    Swap(Val, Val),
    /// A cas that found something other than this value.
    Mismatch(Val),
}

impl Action {
    /// The value that the register must hold just before.
    pub fn needs(self) -> Option<Val> {
        match self {
            Self::Read(value) | Self::Swap(value, _) => Some(value),
            Self::Write(_) | Self::Mismatch(_) => None,
        }
    }

    pub fn stores(self) -> Option<Val> {
        match self {
            Self::Write(value) | Self::Swap(_, value) => Some(value),
            Self::Read(_) | Self::Mismatch(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Call {
    pub start: u64,
    pub end: u64,
    pub action: Action,
    /// Whether it must take effect, rather than may.
    pub required: bool,
    /// Where it is in the history.
    pub row: u32,
}

impl Call {
    pub fn is_read(&self) -> bool {
        matches!(self.action, Action::Read(_))
    }
}

/// The names and values by which a history speaks of a register.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Dialect {
    Register,
    /// Also has `get`, `put` and `delete`, and takes the empty string for null.
    Map,
}

/// The operations on one key.
pub(super) struct Register {
    /// Sorted by start.
    pub calls: Vec<Call>,
    /// Writes and cas that definitely did not happen.
    pub failed: Vec<Call>,
    /// Indexed by [`Val`].
    pub values: Vec<ValueId>,
}

impl Register {
    pub fn decode(history: &History, dialect: Dialect, rows: &[u32]) -> Result<Self, Error> {
        let mut values = vec![history.initial];
        let mut numbers = HashMap::from_iter([(history.initial, UNSET)]);
        let mut number = |mut id| {
            if dialect == Dialect::Map && history.values.as_text(id) == Some("") {
                id = ValueId::NULL;
            }
            *numbers.entry(id).or_insert_with(|| {
                values.push(id);
                values.len() as Val - 1
            })
        };
        let (mut calls, mut failed) = (Vec::with_capacity(rows.len()), Vec::new());
        for &row in rows {
            let index = row as usize;
            let action = action(history, dialect, index, &mut number)?;
            let outcome = history.outcome[index];
            let required = outcome == Outcome::Ok;
            let end = history.complete_ts[index].filter(|_| required).unwrap_or(NEVER);
            let call = Call { start: history.invoke_ts[index], end, action, required, row };
            match outcome {
                Outcome::Ok => calls.push(call),
                _ if call.is_read() => {}
                Outcome::Unknown => calls.push(call),
                Outcome::Failed => failed.push(call),
            }
        }
        calls.sort_by_key(|call| call.start);
        Ok(Self { calls, failed, values })
    }

    /// Whether no value can be stored twice, the initial one included.
    pub fn has_unique_values(&self) -> bool {
        let mut is_stored = vec![false; self.values.len()];
        let stored = self.calls.iter().filter_map(|call| call.action.stores());
        stored.chain([UNSET]).all(|value| !std::mem::replace(&mut is_stored[value as usize], true))
    }

    /// Whether any answer depends on the register's value.
    pub fn is_observed(&self) -> bool {
        self.calls.iter().any(|call| call.required && !matches!(call.action, Action::Write(_)))
    }
}

fn action(
    history: &History,
    dialect: Dialect,
    row: usize,
    number: &mut impl FnMut(ValueId) -> Val,
) -> Result<Action, Error> {
    let (input, output) = (history.input[row], history.output[row]);
    let show = |id| format!("{:.60}", history.values.to_json(id).to_string());
    let defect = match history.values.as_text(history.op_type[row]) {
        Some("read") => return Ok(Action::Read(number(output))),
        Some("write") => return Ok(Action::Write(number(input))),
        Some("get") if dialect == Dialect::Map => return Ok(Action::Read(number(output))),
        Some("put") if dialect == Dialect::Map => return Ok(Action::Write(number(input))),
        Some("delete") if dialect == Dialect::Map => {
            return Ok(Action::Write(number(ValueId::NULL)));
        }
        Some("cas") => match (history.values.as_pair(input), history.outcome[row], output) {
            (Some([old, _]), Outcome::Ok, ValueId::FALSE) => {
                return Ok(Action::Mismatch(number(old)));
            }
            (Some(_), Outcome::Ok, _) if output != ValueId::TRUE => {
                format!("is a cas, so its output must be true or false, not {}", show(output))
            }
            (Some([old, new]), ..) => return Ok(Action::Swap(number(old), number(new))),
            (None, ..) => format!("is a cas, so its input must be [old, new], not {}", show(input)),
        },
        _ => format!(
            "has the type {}, but {}",
            show(history.op_type[row]),
            match dialect {
                Dialect::Register => "a register has only read, write and cas",
                Dialect::Map => "a map has only get, put, delete, and either append or cas",
            }
        ),
    };
    Err(history.malformed(row, defect))
}

/// Call indices grouped by a value, each group in the order of the calls.
pub(super) struct ByValue {
    bounds: Vec<u32>,
    indices: Vec<u32>,
}

impl ByValue {
    pub fn new(calls: &[Call], value_count: usize, of: impl Fn(&Call) -> Option<Val>) -> Self {
        let mut bounds = vec![0; value_count + 1];
        for value in calls.iter().filter_map(&of) {
            bounds[value as usize] += 1;
        }
        for value in 1..=value_count {
            bounds[value] += bounds[value - 1];
        }
        let mut indices = vec![0; bounds[value_count] as usize];
        for (index, call) in calls.iter().enumerate().rev() {
            if let Some(value) = of(call) {
                bounds[value as usize] -= 1;
                indices[bounds[value as usize] as usize] = index as u32;
            }
        }
        Self { bounds, indices }
    }

    pub fn get(&self, value: Val) -> &[u32] {
        let value = value as usize;
        &self.indices[self.bounds[value] as usize..self.bounds[value + 1] as usize]
    }
}

/// Who stores and who needs each value.
pub(super) struct Flow<'a> {
    pub calls: &'a [Call],
    pub value_count: usize,
    pub writers: ByValue,
    /// Required calls only.
    pub readers: ByValue,
}

impl<'a> Flow<'a> {
    pub fn new(calls: &'a [Call], value_count: usize) -> Self {
        Self {
            calls,
            value_count,
            writers: ByValue::new(calls, value_count, |call| call.action.stores()),
            readers: ByValue::new(calls, value_count, |c| c.action.needs().filter(|_| c.required)),
        }
    }

    pub fn call(&self, index: u32) -> &'a Call {
        &self.calls[index as usize]
    }

    /// The calls that store `value` and begin no later than `time`.
    pub fn writers_by(&self, value: Val, time: u64) -> &[u32] {
        let writers = self.writers.get(value);
        &writers[..writers.partition_point(|&writer| self.call(writer).start <= time)]
    }
}
