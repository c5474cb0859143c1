//! The state is the sum, if it is known.

use crate::linearizability::verify::{
    Answer, Case,
    orders::{Move, Object},
};

#[derive(PartialEq, Eq, Hash)]
enum Action {
    Add(i128),
    Read(i128),
}

pub fn has_order(case: &Case) -> Answer {
    let number = |id, if_null| case.history.values.as_i64(id).map_or(if_null, i128::from);
    let mut moves = Vec::new();
    for fact in case.facts() {
        match fact.name {
            "read" if !fact.is_due => {}
            "read" => moves.push(Move::new(&fact, Action::Read(number(fact.output, 0)))),
            _ => moves.push(Move::new(&fact, Action::Add(number(fact.input, 1)))),
        }
    }
    let step = |sum: &Option<i128>, action: &Action| match (*sum, action) {
        (sum, Action::Add(amount)) => Some(sum.map(|sum| sum + amount)),
        (Some(sum), Action::Read(seen)) if sum != *seen => None,
        (_, Action::Read(seen)) => Some(Some(*seen)),
    };
    let start = case.needs_past.then_some(0);
    Object { start, step: &step, heap_bytes: &|_| 0 }.has_order(&moves, case.meter)
}
