//! A caller's model, by its `step` alone. Its word on what is read-only is not taken.

use crate::{
    Specification,
    linearizability::verify::{
        Answer, Case,
        orders::{Move, Object},
    },
};

pub fn has_order<S: Specification>(specification: &S, case: &Case) -> Answer {
    let mut moves = Vec::new();
    for fact in (Case { needs_past: true, ..case.clone() }).facts() {
        // An operation that decodes only at times leaves the claim unproven.
        let Ok(action) = specification.decode(&case.history.operation(fact.row)) else {
            return Ok(true);
        };
        moves.push(Move::new(&fact, action));
    }
    let object = Object {
        start: specification.initial(),
        step: &|state, action| specification.step(state, action),
        heap_bytes: &|state| specification.heap_bytes(state),
    };
    object.has_order(&moves, case.meter)
}
