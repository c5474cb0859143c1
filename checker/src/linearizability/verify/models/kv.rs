//! The state is the string, as long as a get of the core begins with it.

use crate::linearizability::verify::{
    Answer, Case,
    orders::{Move, Object},
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum State<'a> {
    Unknown,
    Holds(&'a str),
    /// Of no use to any get until the next put.
    Unread,
}

#[derive(PartialEq, Eq, Hash)]
enum Action<'a> {
    Get(&'a str),
    Set(State<'a>),
    Append(&'a str),
}

pub fn has_order<'a>(case: &Case<'a>) -> Answer {
    let (history, facts) = (case.history, case.facts());
    let text = |id| history.values.as_text(id).unwrap_or_default();
    let due_gets = facts.iter().filter(|fact| fact.is_due && matches!(fact.name, "get" | "read"));
    let mut gets: Vec<(&str, u64)> = due_gets.map(|get| (text(get.output), get.end)).collect();
    gets.sort_unstable();
    let holding = |string: &str| match gets.get(gets.partition_point(|get| get.0 < string)) {
        Some(&(got, _)) if got.starts_with(string) => State::Holds(&got[..string.len()]),
        _ => State::Unread,
    };

    let mut moves = Vec::new();
    for fact in &facts {
        let written = if fact.name == "delete" { "" } else { text(fact.input) };
        let action = match fact.name {
            "get" | "read" if !fact.is_due => continue,
            "get" | "read" => Action::Get(text(fact.output)),
            "append" => Action::Append(written),
            _ => Action::Set(holding(written)),
        };
        let mut call = Move::new(fact, action);
        if !fact.is_answered {
            // An order that has a timeout stays legal without it, unless a later get shows it.
            case.meter.spend(gets.len())?;
            let showing = gets.iter().filter(|(got, _)| got.contains(written));
            let last = showing.map(|(_, end)| *end).max();
            let Some(end) = last.filter(|end| *end >= fact.start) else { continue };
            call.end = end;
        }
        moves.push(call);
    }
    let step = |state: &State<'a>, action: &Action<'a>| match (*state, action) {
        (_, Action::Set(state)) => Some(*state),
        (State::Holds(front), Action::Append(back)) => Some(holding(&[front, back].concat())),
        (state, Action::Append(_)) => Some(state),
        (state, &Action::Get(got)) => {
            [State::Unknown, State::Holds(got)].contains(&state).then_some(State::Holds(got))
        }
    };
    let start = if case.needs_past { holding(text(history.initial)) } else { State::Unknown };
    Object { start, step: &step, heap_bytes: &|_| 0 }.has_order(&moves, case.meter)
}
