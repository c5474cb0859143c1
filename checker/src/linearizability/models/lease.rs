//! A lock with an owner, which others may take once its time to live has passed.
//!
//! A client cannot see when the server starts the clock, only that this is after the invocation. So
//! a lease lasts at least from then, and may last any longer.

use foldhash::HashMap;

use super::mutex::DOUBLE_GRANT;
use crate::{
    Error, History,
    history::{Clock, ValueId},
    linearizability::{
        machine::{Call, Machine, NEVER, NON_LINEARIZABLE, Object, Record, decode_calls},
        verify::{Answer, Case, models},
    },
};

pub const BLIND_SPOTS: &[&str] = &[
    "A lease may outlast its time to live, so refusals and late renewals are not checked.",
    "The server's clock is taken to run no faster than the recorder's.",
];

pub struct Lease;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    Process(u64),
    Named(ValueId),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Verb {
    Acquire { expiry: u64 },
    Renew { expiry: u64 },
    Release,
}

impl Verb {
    fn expiry(self) -> u64 {
        match self {
            Self::Acquire { expiry } | Self::Renew { expiry } => expiry,
            Self::Release => 0,
        }
    }

    fn expired(self) -> Self {
        match self {
            Self::Acquire { .. } => Self::Acquire { expiry: 0 },
            Self::Renew { .. } => Self::Renew { expiry: 0 },
            Self::Release => self,
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
pub struct Action {
    verb: Verb,
    owner: Owner,
    start: u64,
    end: u64,
    /// For a timeout, what it comes to once its time to live has passed.
    expired: Option<Box<Action>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Holder {
    Unknown,
    Free,
    Owned { owner: Owner, expiry: u64 },
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct State {
    holder: Holder,
    /// The time that must have come, since a lease was taken over.
    now: u64,
}

pub fn decode(history: &History, rows: &[u32]) -> Result<Object<Lease>, Error> {
    let mut calls = decode_calls(history, rows, |record| {
        let start = history.invoke_ts[record.row];
        let expiry = || time_to_live(record).map(|ttl| start.saturating_add(ttl));
        let verb = match record.name {
            "acquire" => Verb::Acquire { expiry: expiry()? },
            "renew" => Verb::Renew { expiry: expiry()? },
            "release" => Verb::Release,
            _ => return Err(record.wrong_type("acquire, renew and release")),
        };
        let process = Owner::Process(history.process_id[record.row]);
        let owner = history.values.field(record.input, "owner").map_or(process, Owner::Named);
        let end = history.complete_ts[record.row].filter(|_| record.is_answered).unwrap_or(NEVER);
        let expired = || Action { verb: verb.expired(), owner, start: 0, end, expired: None };
        let expired = (!record.is_answered).then(|| Box::new(expired()));
        Ok((record.output != ValueId::FALSE).then_some(Action { verb, owner, start, end, expired }))
    })?;
    end_timeouts(&mut calls);
    Ok(Object { machine: Lease, calls })
}

/// A timeout explains nothing once its owner's answered calls and their leases are all over.
fn end_timeouts(calls: &mut [Call<Action>]) {
    let mut active_until = HashMap::<_, u64>::default();
    for Call { end, action, .. } in calls.iter().filter(|call| call.required) {
        let until = active_until.entry(action.owner).or_default();
        *until = action.verb.expiry().max(*end).max(*until);
    }
    for call in calls.iter_mut().filter(|call| !call.required) {
        call.end = active_until.get(&call.action.owner).map_or(call.start, |&t| t.max(call.start));
    }
}

fn time_to_live(record: Record) -> Result<u64, String> {
    if record.history.clock == Clock::Positions {
        return Err("is on a lease, which needs the timestamps of the JSON Lines format".to_owned());
    }
    let values = &record.history.values;
    let ttl = values.as_i64(values.field(record.input, "ttl").unwrap_or(record.input));
    let rule = "input must be a time to live in nanoseconds, bare or as `ttl` in a map";
    ttl.and_then(|ttl| ttl.try_into().ok()).ok_or_else(|| record.wrong_shape(rule, record.input))
}

impl Machine for Lease {
    type State = State;
    type Action = Action;

    fn initial(&self) -> State {
        State { holder: Holder::Free, now: 0 }
    }

    fn step(
        &self,
        state: &State,
        &Action { verb, owner, start, end, .. }: &Action,
    ) -> Option<State> {
        let is_mine =
            matches!(state.holder, Holder::Owned { owner: held_by, .. } if held_by == owner);
        let (holder, now) = match (verb, state.holder) {
            (Verb::Acquire { expiry }, Holder::Owned { expiry: over, .. }) if !is_mine => {
                (Holder::Owned { owner, expiry }, state.now.max(over))
            }
            (Verb::Renew { .. }, Holder::Free | Holder::Owned { .. }) if !is_mine => return None,
            (Verb::Acquire { expiry } | Verb::Renew { expiry }, _) => {
                (Holder::Owned { owner, expiry }, state.now)
            }
            (Verb::Release, _) if is_mine => (Holder::Free, state.now),
            (Verb::Release, holder) => (holder, state.now),
        };
        // No later call can end before this call began, so an earlier time binds nothing.
        (now <= end).then_some(State { holder, now: if now > start { now } else { 0 } })
    }

    fn verifier_finds_order(&self, case: Case) -> Answer {
        models::lease::has_order(&case)
    }

    fn is_read_only(&self, _: &Action) -> bool {
        false
    }

    fn any_state(&self) -> Option<State> {
        Some(State { holder: Holder::Unknown, now: 0 })
    }

    fn aged<'a>(&self, action: &'a Action, now: u64) -> Option<&'a Action> {
        action.expired.as_deref().filter(|_| action.verb.expiry() <= now)
    }

    fn anomaly(&self, core: &[&Action]) -> &'static str {
        let are_grants = core.iter().all(|action| action.verb != Verb::Release);
        let has_rivals = core.iter().any(|action| action.owner != core[0].owner);
        if are_grants && has_rivals { DOUBLE_GRANT } else { NON_LINEARIZABLE }
    }
}
