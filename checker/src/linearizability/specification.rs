//! Models that a user of the library supplies.

use std::hash::Hash;

use super::{
    judge::Judge,
    machine::{Machine, Object, decode_calls},
    verify::{Answer, Case, models},
};
use crate::{Error, History, Model, Operation, Options, Report, history::Outcome};

/// How an object behaves when it gets one call at a time. Each key is an object of its own.
///
/// ```
/// use landfall_checker::{History, Model, Operation, Options, Specification, Validity, check_with};
///
/// /// Hands out the numbers 0, 1, 2 and so on.
/// struct Tickets;
///
/// impl Specification for Tickets {
///     type State = u64;
///     /// The ticket that was drawn, unless the call timed out.
///     type Action = Option<u64>;
///
///     fn initial(&self) -> u64 {
///         0
///     }
///
///     fn decode(&self, op: &Operation) -> Result<Option<u64>, String> {
///         match op.output.as_u64() {
///             None if !op.timeout_marker => Err("has no ticket as its output".into()),
///             ticket => Ok(ticket),
///         }
///     }
///
///     fn step(&self, next: &u64, ticket: &Option<u64>) -> Option<u64> {
///         ticket.is_none_or(|ticket| ticket == *next).then_some(next + 1)
///     }
/// }
///
/// let lines = r#"
/// {"op_id":1,"process_id":1,"invoke_ts":10,"timeout_marker":true,"op_type":"draw"}
/// {"op_id":2,"process_id":2,"invoke_ts":20,"complete_ts":30,"op_type":"draw","output":1}
/// {"op_id":3,"process_id":2,"invoke_ts":40,"complete_ts":50,"op_type":"draw","output":1}
/// "#;
/// let history = History::read(lines.as_bytes())?;
/// let report = check_with(&history, &Tickets, &Options::new(Model::Other))?;
/// assert_eq!(report.result, Validity::Invalid);
/// assert_eq!(report.violations[0].operations.len(), 2);
/// # Ok::<(), landfall_checker::Error>(())
/// ```
pub trait Specification: Sync {
    /// What the object holds. The fewer states there are that differ, the quicker the check.
    type State: Clone + Eq + Hash;
    /// A call together with its result. Operations with equal actions are interchangeable.
    type Action: Eq + Hash + Sync;

    /// The state before any call.
    fn initial(&self) -> Self::State;

    /// Reads an operation. One with a `timeout_marker` has no output, so its action must allow any
    /// result. Definite failures are never passed.
    ///
    /// # Errors
    ///
    /// What is wrong with the operation, worded to follow "op 7". The history is then malformed.
    fn decode(&self, operation: &Operation) -> Result<Self::Action, String>;

    /// The state after `action`, or `None` if it cannot have its result in `state`.
    fn step(&self, state: &Self::State, action: &Self::Action) -> Option<Self::State>;

    /// Whether `action` changes no state at all. Saying so spares much of the search.
    fn is_read_only(&self, _action: &Self::Action) -> bool {
        false
    }

    /// The memory that `state` owns on the heap, which counts towards the memory limit.
    fn heap_bytes(&self, _state: &Self::State) -> usize {
        0
    }
}

/// Judges whether a history is linearizable under `specification`. The report names
/// [`Model::Other`], whichever model `options` has.
///
/// # Errors
///
/// [`Error::Malformed`] if the specification refuses an operation, and [`Error::Unfit`] if
/// `options` asks for another consistency level.
pub fn check_with(
    history: &History,
    specification: &impl Specification,
    options: &Options,
) -> Result<Report, Error> {
    let level = options.level_for(Model::Other)?;
    history.require_order(Model::Other, level)?;
    let budget = &options.budget();
    let decode = |history: &History, rows: &[u32]| {
        let calls = decode_calls(history, rows, |record| {
            if history.outcome[record.row] == Outcome::Failed {
                return Ok(None);
            }
            let action = specification.decode(&history.operation(record.row))?;
            Ok((record.is_answered || !specification.is_read_only(&action)).then_some(action))
        })?;
        Ok(Object { machine: Supplied { specification, rows: rows.to_vec() }, calls })
    };
    let judge = Judge { history, preference: options.preference.as_deref(), budget };
    Ok(judge.each_key(decode, &[])?.into_report(Model::Other, level, history))
}

struct Supplied<'a, S> {
    specification: &'a S,
    /// All of the key, since the calls lack the timeouts that are said to be read-only.
    rows: Vec<u32>,
}

impl<S: Specification> Machine for Supplied<'_, S> {
    type State = S::State;
    type Action = S::Action;

    fn initial(&self) -> S::State {
        self.specification.initial()
    }

    fn step(&self, state: &S::State, action: &S::Action) -> Option<S::State> {
        self.specification.step(state, action)
    }

    fn verifier_finds_order(&self, case: Case) -> Answer {
        let rows = self.rows.iter().map(|&row| row as usize).collect();
        models::supplied::has_order(self.specification, &Case { rows, ..case })
    }

    fn is_read_only(&self, action: &S::Action) -> bool {
        self.specification.is_read_only(action)
    }

    fn heap_bytes(&self, state: &S::State) -> usize {
        self.specification.heap_bytes(state)
    }
}
