//! The state is whether the lock is held, if that is known.

use crate::{
    history::ValueId,
    linearizability::verify::{
        Answer, Case,
        orders::{Move, Object},
    },
};

pub fn has_order(case: &Case) -> Answer {
    let mut moves = Vec::new();
    for fact in case.facts() {
        let (acquires, succeeds) =
            (matches!(fact.name, "acquire" | "lock"), fact.output != ValueId::FALSE);
        if succeeds || fact.is_due {
            moves.push(Move::new(&fact, (acquires, succeeds)));
        }
    }
    let step = |held: &Option<bool>, &(acquires, succeeds): &(bool, bool)| {
        held.is_none_or(|held| succeeds == (held != acquires)).then_some(Some(acquires))
    };
    let start = case.needs_past.then_some(false);
    Object { start, step: &step, heap_bytes: &|_| 0 }.has_order(&moves, case.meter)
}
