//! The state is who holds the lease until when, and the time that takeovers show to have come.

use foldhash::HashMap;

use crate::{
    history::ValueId,
    linearizability::verify::{
        Answer, Case,
        orders::{Move, Object},
    },
};

/// A name from the input, or else a process.
type Owner = Result<ValueId, u64>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Holder {
    Unknown,
    Nobody,
    Until(Owner, u64),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Action<'a> {
    name: &'a str,
    owner: Owner,
    expiry: u64,
    start: u64,
    end: u64,
}

pub fn has_order(case: &Case) -> Answer {
    let values = &case.history.values;
    let mut calls = Vec::new();
    for fact in case.facts().into_iter().filter(|fact| fact.output != ValueId::FALSE) {
        let field = |name| values.field(fact.input, name);
        let owner = field("owner").ok_or(case.history.process_id[fact.row]);
        let ttl = values.as_i64(field("ttl").unwrap_or(fact.input));
        let ttl = ttl.filter(|_| fact.name != "release");
        let expiry = ttl.map_or(0, |ttl| fact.start.saturating_add_signed(ttl));
        let action = Action { name: fact.name, owner, expiry, start: fact.start, end: fact.end };
        calls.push((fact, action));
    }

    // A timeout can give its owner a lease to renew, or cut one short. After that it helps nobody.
    let mut busy_until = HashMap::<Owner, u64>::default();
    for (_, action) in calls.iter().filter(|(fact, _)| fact.is_answered) {
        let until = busy_until.entry(action.owner).or_default();
        *until = action.end.max(action.expiry).max(*until);
    }
    let mut moves = Vec::new();
    for (fact, action) in calls {
        let call = Move::new(&fact, action);
        match busy_until.get(&action.owner) {
            _ if fact.is_answered => moves.push(call),
            Some(&end) if end >= fact.start => {
                let expired = Action { expiry: 0, start: 0, ..action };
                moves.push(Move { end, later: Some((action.expiry, expired)), ..call });
            }
            _ => {}
        }
    }
    let start = (if case.needs_past { Holder::Nobody } else { Holder::Unknown }, 0);
    Object { start, step: &step, heap_bytes: &|_| 0 }.has_order(&moves, case.meter)
}

fn step(&(holder, mut now): &(Holder, u64), action: &Action) -> Option<(Holder, u64)> {
    let granted = Holder::Until(action.owner, action.expiry);
    let holder = match (action.name, holder) {
        ("release", Holder::Until(owner, _)) if owner == action.owner => Holder::Nobody,
        ("release", _) => holder,
        (_, Holder::Until(owner, _)) if owner == action.owner => granted,
        (_, Holder::Unknown) | ("acquire", Holder::Nobody) => granted,
        ("acquire", Holder::Until(_, expiry)) => {
            now = now.max(expiry);
            granted
        }
        _ => return None,
    };
    // The order of calls already keeps any time up to this call's start.
    (now <= action.end).then_some((holder, if now <= action.start { 0 } else { now }))
}
