//! An append-only sequence whose offsets count from 0.
//!
//! Reads and returned offsets fix which value is where, which leaves the length as the only state.

mod defect;
mod layout;
mod schedule;
mod verify;

use std::marker::PhantomData;

use foldhash::{HashMap, HashSet};

use crate::{
    Error, History,
    budget::Meter,
    history::{Clock, ValueId},
    linearizability::{
        machine::{Call, Claim, Machine, Object, Shortcut, decode_calls},
        verify::{Answer, Case, accept_if, models},
    },
};

pub const BLIND_SPOTS: &[&str] =
    &["A lost append shows only if a later read or append reaches its offset."];

pub struct Log<'a> {
    shown: Shown,
    lists: PhantomData<Action<'a>>,
}

/// The value at each offset that some call shows, and the index of the first such call.
type Shown = HashMap<usize, (ValueId, usize)>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Action<'a> {
    Append { value: ValueId, offset: Option<usize> },
    Read { from: usize, values: &'a [ValueId] },
}

impl Action<'_> {
    /// The offsets that the result shows, with their values.
    fn entries(&self) -> impl Iterator<Item = (usize, ValueId)> {
        let (from, values) = match self {
            Self::Append { value, offset: Some(offset) } => (*offset, std::slice::from_ref(value)),
            Self::Append { offset: None, .. } => (0, &[][..]),
            Self::Read { from, values } => (*from, *values),
        };
        (from..).zip(values.iter().copied())
    }
}

pub fn decode<'a>(history: &'a History, rows: &[u32]) -> Result<Object<Log<'a>>, Error> {
    // Jepsen repeats an append's value on completion, where an offset would be.
    let is_echo = |row: usize| [ValueId::NULL, history.input[row]].contains(&history.output[row]);
    let mut appends = rows.iter().map(|&row| row as usize);
    let has_offsets = history.clock != Clock::Positions
        || appends.any(|row| {
            history.values.as_text(history.op_type[row]) == Some("append") && !is_echo(row)
        });
    let mut calls = decode_calls(history, rows, |record| {
        let offset = |id, rule| match history.values.as_i64(id).map(usize::try_from) {
            Some(Ok(offset)) => Ok(Some(offset)),
            _ if id == ValueId::NULL => Ok(None),
            _ => Err(record.wrong_shape(rule, id)),
        };
        Ok(Some(match record.name {
            "append" => {
                let output = if has_offsets { record.output } else { ValueId::NULL };
                let offset = offset(output, "output must be an offset or null")?;
                Action::Append { value: record.input, offset }
            }
            "read" if !record.is_answered => return Ok(None),
            "read" => Action::Read {
                from: offset(record.input, "input must be an offset or null")?.unwrap_or(0),
                values: match history.values.as_list(record.output) {
                    Some(values) => values,
                    None if record.output == ValueId::NULL => &[],
                    None => return Err(record.wrong_shape("output must be a list", record.output)),
                },
            },
            _ => return Err(record.wrong_type("append and read")),
        }))
    })?;
    let mut shown = HashMap::default();
    for (index, call) in calls.iter().enumerate() {
        for (offset, value) in call.action.entries() {
            shown.entry(offset).or_insert((value, index));
        }
    }
    // Nothing tells apart the values that no result shows, so the first stands for all.
    let (seen, mut unseen): (HashSet<_>, _) = (shown.values().map(|shown| shown.0).collect(), None);
    for call in &mut calls {
        if let Action::Append { value, offset: None } = &mut call.action
            && !seen.contains(value)
        {
            *value = *unseen.get_or_insert(*value);
        }
    }
    Ok(Object { machine: Log { shown, lists: PhantomData }, calls })
}

impl<'a> Machine for Log<'a> {
    /// The length, if it is known.
    type State = Option<usize>;
    type Action = Action<'a>;

    fn initial(&self) -> Option<usize> {
        Some(0)
    }

    fn step(&self, length: &Option<usize>, action: &Action) -> Option<Option<usize>> {
        match *action {
            Action::Append { value, offset } => {
                let Some(end) = length.or(offset) else { return Some(None) };
                let fits = self.shown.get(&end).is_none_or(|shown| shown.0 == value);
                (fits && offset.is_none_or(|offset| offset == end)).then_some(Some(end + 1))
            }
            Action::Read { from, values: [] } => (*length <= Some(from)).then_some(*length),
            Action::Read { from, values } => {
                let end = from + values.len();
                length.is_none_or(|length| length == end).then_some(Some(end))
            }
        }
    }

    fn verifier_finds_order(&self, case: Case) -> Answer {
        models::log::has_order(&case)
    }

    fn is_read_only(&self, action: &Action) -> bool {
        matches!(action, Action::Read { .. })
    }

    fn any_state(&self) -> Option<Option<usize>> {
        Some(None)
    }

    fn rules_out(&self, length: &Option<usize>, read: &Action) -> bool {
        matches!(*read, Action::Read { from, values } if *length > Some(from + values.len()))
    }

    fn remark(&self, _: &[Call<Action>], _: &Claim, _: &History) -> Option<String> {
        Some("This takes each offset to hold the value that the history shows there.".to_owned())
    }

    fn shortcut(&self, calls: &[Call<Action>], history: &History, _: &Meter) -> Shortcut {
        let defect = match layout::lay_out(&self.shown, calls) {
            Ok(None) => return Ok(None),
            Ok(Some(places)) => schedule::defect(calls, &places),
            Err(defect) => Some(defect),
        };
        let Some(defect) = defect else { return Ok(Some(Vec::new())) };
        accept_if(verify::confirms(calls, &defect))?;
        Ok(Some(vec![defect.explain(calls, history)]))
    }
}
