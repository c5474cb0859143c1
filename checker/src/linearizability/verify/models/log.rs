//! The state is the length, if it is known. Each offset holds the value that the history shows there.

use foldhash::{HashMap, HashSet};

use crate::{
    history::{Clock, ValueId},
    linearizability::verify::{
        Answer, Case,
        orders::{Move, Object},
    },
};

#[derive(PartialEq, Eq, Hash)]
enum Action {
    /// Without a value if no offset shows it.
    Append {
        value: Option<ValueId>,
        offset: Option<usize>,
    },
    FindLength(usize),
    FindNothingFrom(usize),
}

pub fn has_order(case: &Case) -> Answer {
    let values = &case.history.values;
    let number = |id| values.as_i64(id).and_then(|number| usize::try_from(number).ok());
    let list = |id| values.as_list(id).unwrap_or_default();
    let mut appends = case.all_facts().filter(|fact| fact.name == "append");
    let only_echoes = case.history.clock == Clock::Positions
        && appends.all(|fact| fact.output == fact.input || fact.output == ValueId::NULL);
    let offset = |output| number(output).filter(|_| !only_echoes);

    let mut entries = HashMap::default();
    for fact in case.all_facts() {
        if fact.name == "append" {
            entries.extend(offset(fact.output).map(|offset| (offset, fact.input)));
        } else {
            let from = number(fact.input).unwrap_or(0);
            entries.extend((from..).zip(list(fact.output).iter().copied()));
        }
    }
    let shown: HashSet<_> = entries.values().collect();

    let mut moves = Vec::new();
    for fact in case.facts() {
        let from = number(fact.input).unwrap_or(0);
        let action = match (fact.name, list(fact.output).len()) {
            ("append", _) => {
                let value = Some(fact.input).filter(|value| shown.contains(value));
                Action::Append { value, offset: offset(fact.output) }
            }
            _ if !fact.is_due => continue,
            (_, 0) => Action::FindNothingFrom(from),
            (_, count) => Action::FindLength(from + count),
        };
        moves.push(Move::new(&fact, action));
    }
    let step = |length: &Option<usize>, action: &Action| match (*length, action) {
        (None, Action::Append { offset, .. }) => Some(offset.map(|offset| offset + 1)),
        (Some(at), Action::Append { value, offset }) => {
            let is_in_place = entries.get(&at).is_none_or(|entry| Some(*entry) == *value);
            (is_in_place && offset.unwrap_or(at) == at).then_some(Some(at + 1))
        }
        (_, &Action::FindLength(found)) => {
            (length.unwrap_or(found) == found).then_some(Some(found))
        }
        (_, &Action::FindNothingFrom(from)) => (length.unwrap_or(0) <= from).then_some(*length),
    };
    let start = case.needs_past.then_some(0);
    Object { start, step: &step, heap_bytes: &|_| 0 }.has_order(&moves, case.meter)
}
