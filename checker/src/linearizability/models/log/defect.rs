//! The ways in which a log's history can be wrong, and the words for each.

use super::Action;
use crate::{
    History,
    history::ValueId,
    linearizability::{
        explain::{Finding, quote},
        machine::Call,
    },
};

/// A limit on the length: at least `length` once `call` has ended, or at most that as it begins.
#[derive(Clone, Copy)]
pub struct Bound {
    pub length: usize,
    pub call: usize,
    /// The read that shows where `call` went, if it is an append that returned no offset.
    pub shown_by: Option<usize>,
}

/// Calls are given by their indices.
pub enum Defect {
    /// Two calls put different entries at one offset.
    Clash { offset: usize, calls: [usize; 2] },
    /// The calls show a value at more offsets than it was appended.
    Surplus { value: ValueId, calls: Vec<usize> },
    /// The log was longer at one time than at a later one.
    Shrunk { floor: Bound, ceiling: Bound },
    /// The log grew from the ceiling to the floor, and too few appends can account for that.
    Gap { ceiling: Option<Bound>, floor: Bound },
    /// The log grew from the floor to the ceiling, which leaves too little room for the appends.
    Lost { floor: Option<Bound>, appends: Vec<usize>, ceiling: Bound },
}

impl Defect {
    pub fn explain(&self, calls: &[Call<Action>], history: &History) -> Finding {
        let label = |bound: &Bound| history.op_label(calls[bound.call].row);
        let at_least = |floor: &Bound| {
            format!(
                "The log's length was at least {} when op {} completed",
                floor.length,
                label(floor)
            )
        };
        let at_most = |ceiling: &Bound| {
            format!("at most {} when op {} began", ceiling.length, label(ceiling))
        };
        let (name, bounds, others, text) = match self {
            Self::Clash { offset, calls } => {
                let text = format!("They put different entries at offset {offset}.");
                ("offset-conflict", [None, None], &calls[..], text)
            }
            Self::Surplus { value, calls } => {
                let value = quote(&history.values.to_json(*value));
                let (name, text) = match calls.len() {
                    1 => ("unwritten-value", format!("No append of {value} can have succeeded.")),
                    _ => (
                        "duplicate-entry",
                        format!("{value} was appended once, but is at two offsets."),
                    ),
                };
                (name, [None, None], &calls[..], text)
            }
            Self::Shrunk { floor, ceiling } => {
                let is_read =
                    |bound: &Bound| matches!(calls[bound.call].action, Action::Read { .. });
                let name = match (is_read(floor), is_read(ceiling)) {
                    (_, true) => "stale-read",
                    (true, false) => "future-read",
                    (false, false) => "out-of-order",
                };
                let text = format!("{}, but {}, later.", at_least(floor), at_most(ceiling));
                (name, [Some(*floor), Some(*ceiling)], &[][..], text)
            }
            Self::Gap { ceiling, floor } => {
                let before = ceiling.as_ref().map_or("0 at first".to_owned(), at_most);
                let text = format!(
                    "{}, and {before}. Too few appends can have filled the offsets between.",
                    at_least(floor)
                );
                ("offset-gap", [Some(*floor), *ceiling], &[][..], text)
            }
            Self::Lost { floor, appends, ceiling } => {
                let before =
                    floor.as_ref().map_or("The log's length was 0 at first".to_owned(), at_least);
                let text = format!(
                    "{before}, and {}. Other values hold too many of the offsets between to \
                     leave room for what was appended meanwhile.",
                    at_most(ceiling)
                );
                ("lost-append", [*floor, Some(*ceiling)], &appends[..], text)
            }
        };
        let bounding = bounds.into_iter().flatten().flat_map(|b| [Some(b.call), b.shown_by]);
        let indices = bounding.flatten().chain(others.iter().copied());
        Finding::new(name, indices.map(|index| calls[index].row), text)
    }
}
