//! A lock that starts free, and that anyone may release.

use crate::{
    Error, History,
    history::ValueId,
    linearizability::{
        machine::{Call, Claim, Machine, NON_LINEARIZABLE, Object, decode_calls},
        verify::{Answer, Case, models},
    },
};

pub const BLIND_SPOTS: &[&str] = &["Who releases a lock is not checked."];
pub const DOUBLE_GRANT: &str = "double-grant";

pub struct Mutex;

/// Finds the lock held or not, and leaves it held or not.
#[derive(PartialEq, Eq, Hash)]
pub struct Action {
    finds_held: bool,
    leaves_held: bool,
}

pub fn decode(history: &History, rows: &[u32]) -> Result<Object<Mutex>, Error> {
    let calls = decode_calls(history, rows, |record| {
        let leaves_held = match record.name {
            "acquire" | "lock" => true,
            "release" | "unlock" => false,
            _ => return Err(record.wrong_type("acquire and release")),
        };
        let is_refused = record.output == ValueId::FALSE;
        Ok(Some(Action { finds_held: leaves_held == is_refused, leaves_held }))
    })?;
    Ok(Object { machine: Mutex, calls })
}

impl Machine for Mutex {
    /// Whether the lock is held, if that is known.
    type State = Option<bool>;
    type Action = Action;

    fn initial(&self) -> Option<bool> {
        Some(false)
    }

    fn step(&self, held: &Option<bool>, action: &Action) -> Option<Option<bool>> {
        held.is_none_or(|held| held == action.finds_held).then_some(Some(action.leaves_held))
    }

    fn verifier_finds_order(&self, case: Case) -> Answer {
        models::mutex::has_order(&case)
    }

    fn is_read_only(&self, action: &Action) -> bool {
        action.finds_held == action.leaves_held
    }

    fn any_state(&self) -> Option<Option<bool>> {
        Some(None)
    }

    fn anomaly(&self, core: &[&Action]) -> &'static str {
        let are_grants = core.iter().all(|action| action.leaves_held && !action.finds_held);
        if are_grants { DOUBLE_GRANT } else { NON_LINEARIZABLE }
    }

    /// Where timeouts make a witness long, the counts are what a reader can check.
    fn remark(&self, calls: &[Call<Action>], claim: &Claim, history: &History) -> Option<String> {
        let first = &calls[*claim.core.first()?];
        let sides = [(true, "acquires", "releases"), (false, "releases", "acquires")];
        sides.into_iter().find_map(|(leaves_held, these, those)| {
            let action = Action { finds_held: !leaves_held, leaves_held };
            let opposite = Action { finds_held: leaves_held, leaves_held: !leaves_held };
            let core = claim.core.iter().map(|&index| &calls[index]);
            let mut due: Vec<_> = core.filter(|call| call.action == action).collect();
            due.sort_by_key(|call| call.end);
            let helpers = calls.iter().filter(|c| c.action == opposite && c.end >= first.start);
            let starts: Vec<u64> = helpers.map(|call| call.start).collect();
            due.iter().zip(1..).find_map(|(last, count)| {
                let possible = starts.partition_point(|&start| start <= last.end);
                (count > possible + 1).then(|| {
                    let [first, last] = [first, last].map(|call| history.op_label(call.row));
                    format!(
                        "From the start of op {first} to the end of op {last}, {count} {these} \
                         succeeded, and at most {possible} {those} can have."
                    )
                })
            })
        })
    }
}
