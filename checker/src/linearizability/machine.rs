//! What the engine needs to know of a model, and the calls made on one object.

use std::hash::Hash;

use foldhash::HashSet;

use super::{
    explain::Finding,
    keys::Undecided,
    verify::{Answer, Case},
};
use crate::{
    Error, History,
    budget::Meter,
    history::{Outcome, ValueId},
};

/// The end of a call that got no answer.
pub(super) const NEVER: u64 = u64::MAX;
pub(super) const NON_LINEARIZABLE: &str = "non-linearizable";

#[derive(Clone, Copy)]
pub(crate) struct Call<A> {
    pub start: u64,
    pub end: u64,
    /// Whether it must take effect, rather than may.
    pub required: bool,
    /// Where it is in the history.
    pub row: usize,
    pub action: A,
}

/// A confirmed violation, none if the calls are linearizable, or no answer.
pub(crate) type Shortcut = Result<Option<Vec<Finding>>, Undecided>;

/// A sequential object, as the search sees it. A method with a default is a hint that makes
/// searches or witnesses smaller.
pub(crate) trait Machine: Sync + Sized {
    type State: Clone + Eq + Hash;
    /// A call with its result. Calls with equal actions are interchangeable.
    type Action: Eq + Hash + Sync;

    fn initial(&self) -> Self::State;

    fn step(&self, state: &Self::State, action: &Self::Action) -> Option<Self::State>;

    /// Passes a case to the verifier's own version of this model.
    fn verifier_finds_order(&self, case: Case) -> Answer;

    fn is_read_only(&self, action: &Self::Action) -> bool;

    /// A state that allows all that any state allows, from which to judge a part of a history.
    fn any_state(&self) -> Option<Self::State> {
        None
    }

    /// Whether `earlier` is legal in every state, and leaves no trace if `later` comes next.
    fn hides(&self, _later: &Self::Action, _earlier: &Self::Action) -> bool {
        false
    }

    /// Whether `update` is legal in `state` and leaves it as it is.
    fn absorbs(&self, _state: &Self::State, _update: &Self::Action) -> bool {
        false
    }

    /// An action that more timeouts share, and that from `now` on does the same as this timeout's.
    fn aged<'a>(&self, _action: &'a Self::Action, _now: u64) -> Option<&'a Self::Action> {
        None
    }

    /// Whether `read` is illegal in `state` and in all that can follow it.
    fn rules_out(&self, _state: &Self::State, _read: &Self::Action) -> bool {
        false
    }

    /// Whether a step from `before` to `after` makes `action` illegal for good.
    fn blocks(&self, _before: &Self::State, _after: &Self::State, _action: &Self::Action) -> bool {
        false
    }

    /// Whether `action` has a result that few states give. Only guides the search.
    fn observes(&self, action: &Self::Action) -> bool {
        self.is_read_only(action)
    }

    /// Whether an update that leads to `state`, and satisfies no read, can as well be put off.
    fn can_wait(&self, _state: &Self::State, _reads_are_waiting: bool) -> bool {
        false
    }

    /// False only if leaving out all such `other` calls keeps a legal order of `core` legal.
    fn bears_on(&self, _core: &HashSet<&Self::Action>, _other: &Self::Action) -> bool {
        true
    }

    fn heap_bytes(&self, _state: &Self::State) -> usize {
        0
    }

    /// Decides without a search, where the calls allow that.
    fn shortcut(&self, _calls: &[Call<Self::Action>], _: &History, _: &Meter) -> Shortcut {
        Ok(None)
    }

    /// The name for a set of actions that have no legal order.
    fn anomaly(&self, _core: &[&Self::Action]) -> &'static str {
        NON_LINEARIZABLE
    }

    /// A sentence to add to the explanation of a confirmed claim.
    fn remark(&self, _calls: &[Call<Self::Action>], _: &Claim, _: &History) -> Option<String> {
        None
    }
}

pub(crate) struct Object<M: Machine> {
    pub machine: M,
    /// Sorted by start.
    pub calls: Vec<Call<M::Action>>,
}

/// Says that the `core` calls have no legal order, whichever of the others take effect.
#[derive(Clone)]
pub(crate) struct Claim {
    /// Indices of required calls, sorted.
    pub core: Vec<usize>,
    /// If not, the claim holds for any state at the time when the first core call begins.
    pub needs_past: bool,
}

impl Claim {
    pub fn new(mut core: Vec<usize>, needs_past: bool) -> Self {
        core.sort_unstable();
        core.dedup();
        Self { core, needs_past }
    }

    /// The verifier is told only where the calls are in the history.
    pub fn to_case<'a, A>(
        &self,
        calls: &[Call<A>],
        history: &'a History,
        meter: &'a Meter,
    ) -> Case<'a> {
        let mut core: Vec<_> = self.core.iter().map(|&index| calls[index].row).collect();
        core.sort_unstable();
        let rows = calls.iter().map(|call| call.row).collect();
        Case { history, meter, rows, core, needs_past: self.needs_past }
    }
}

/// The fields of an operation that a model decodes.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub history: &'a History,
    pub row: usize,
    pub name: &'a str,
    pub input: ValueId,
    pub output: ValueId,
    pub is_answered: bool,
}

impl Record<'_> {
    pub fn wrong_type(&self, choices: &str) -> String {
        format!("has the type `{:.60}`, but this model has only {choices}", self.name)
    }

    pub fn wrong_shape(&self, rule: &str, found: ValueId) -> String {
        let found = self.history.values.to_json(found).to_string();
        format!("has the type `{}`, so its {rule}, not {found:.60}", self.name)
    }
}

/// The calls that may have happened, by start. `decode` gives `None` for a call that says nothing.
pub(super) fn decode_calls<A>(
    history: &History,
    rows: &[u32],
    mut decode: impl FnMut(Record) -> Result<Option<A>, String>,
) -> Result<Vec<Call<A>>, Error> {
    let mut calls = Vec::with_capacity(rows.len());
    for row in rows.iter().map(|&row| row as usize) {
        let required = history.outcome[row] == Outcome::Ok;
        let record = Record {
            history,
            row,
            name: history.values.as_text(history.op_type[row]).unwrap_or_default(),
            input: history.input[row],
            output: history.output[row],
            is_answered: required,
        };
        let action = decode(record).map_err(|cause| history.malformed(row, cause))?;
        if let Some(action) = action.filter(|_| history.outcome[row] != Outcome::Failed) {
            let end = history.complete_ts[row].filter(|_| required).unwrap_or(NEVER);
            calls.push(Call { start: history.invoke_ts[row], end, required, row, action });
        }
    }
    calls.sort_by_key(|call| call.start);
    Ok(calls)
}
