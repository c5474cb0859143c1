//! Confirms a witness by brute force. Shares no search code with the checker, and trusts none.
//!
//! The claim is that the witness's calls cannot all return what they did, even if every other write
//! and cas of the history is free to take effect during its call, or not at all. A legal order of
//! the whole history would be one such arrangement, so if there is none the history is invalid.
//!
//! Orders are built from the last call backwards, so that another call is tried only where its
//! value is wanted.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use super::call::{Action, Call, UNSET, Val};
use crate::budget::{Budget, Limit};

/// What the calls placed so far demand of the register before them.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Demand {
    Is(Val),
    NoneOf(BTreeSet<Val>),
}

const ANYTHING: Demand = Demand::NoneOf(BTreeSet::new());

impl Demand {
    fn accepts(&self, value: Val) -> bool {
        match self {
            Self::Is(wanted) => *wanted == value,
            Self::NoneOf(refused) => !refused.contains(&value),
        }
    }

    /// The demand before `action`, if this one can hold after it.
    fn before(&self, action: Action) -> Option<Self> {
        match (action, self) {
            (Action::Read(value), _) => self.accepts(value).then_some(Self::Is(value)),
            (Action::Write(value), _) => self.accepts(value).then_some(ANYTHING),
            (Action::Swap(old, new), _) => self.accepts(new).then_some(Self::Is(old)),
            (Action::Mismatch(old), Self::Is(value)) => (old != *value).then(|| self.clone()),
            (Action::Mismatch(old), Self::NoneOf(refused)) => {
                Some(Self::NoneOf(refused.iter().copied().chain([old]).collect()))
            }
        }
    }
}

/// The tail of an order.
struct Tail {
    demand: Demand,
    /// The instant of its first call, which is as late as can be.
    time: u64,
    /// Calls of the witness that must still go before it.
    unplaced: Vec<usize>,
    /// Other calls that it uses.
    used: Vec<usize>,
}

/// Whether `witness` proves that `calls` have no legal order.
pub(super) fn confirms(calls: &[Call], witness: &[u32], budget: &Budget) -> Result<bool, Limit> {
    let witness: BTreeSet<usize> =
        witness.iter().map(|&index| index as usize).filter(|&i| calls[i].required).collect();
    let mut others: Vec<(Val, usize)> = (0..calls.len())
        .filter(|index| !witness.contains(index))
        .filter_map(|index| Some((calls[index].action.stores()?, index)))
        .collect();
    others.sort_unstable();

    let unplaced = witness.into_iter().collect();
    let mut queue =
        VecDeque::from([Tail { demand: ANYTHING, time: u64::MAX, unplaced, used: Vec::new() }]);
    let mut seen = HashMap::<_, Vec<(u64, Vec<usize>)>>::new();
    let mut bytes = 0;
    while let Some(tail) = queue.pop_front() {
        if tail.unplaced.is_empty() && tail.demand.accepts(UNSET) {
            return Ok(false);
        }
        for next in extensions(calls, &others, &tail) {
            let rivals = seen.entry((next.demand.clone(), next.unplaced.clone())).or_default();
            let is_outdone = rivals.iter().any(|(time, used)| {
                *time >= next.time && used.iter().all(|index| next.used.contains(index))
            });
            if !is_outdone {
                rivals.push((next.time, next.used.clone()));
                bytes += 4 * size_of::<Tail>() + 16 * (next.unplaced.len() + next.used.len());
                queue.push_back(next);
            }
            budget.allow(bytes)?;
        }
    }
    Ok(true)
}

/// Every way to put one more call in front of `tail`.
fn extensions(calls: &[Call], others: &[(Val, usize)], tail: &Tail) -> Vec<Tail> {
    let last_start = tail.unplaced.iter().map(|&index| calls[index].start).max().unwrap_or(0);
    let place = |index: usize| {
        let call = &calls[index];
        let time = tail.time.min(call.end);
        let fits = time >= call.start.max(last_start) && !tail.used.contains(&index);
        Some((fits.then(|| tail.demand.before(call.action))??, time))
    };

    let suppliers = match tail.demand {
        Demand::Is(value) => {
            let first = others.partition_point(|&(stored, _)| stored < value);
            &others[first..others.partition_point(|&(stored, _)| stored <= value)]
        }
        _ if tail.demand == ANYTHING => &[],
        Demand::NoneOf(_) => others,
    };
    // Of calls that do the same at the same instant, spend the one that began last.
    let mut choices = BTreeMap::new();
    for &(value, index) in suppliers {
        if let Some((demand, time)) = place(index) {
            let choice = choices.entry((u64::MAX - time, value, demand)).or_insert(index);
            *choice = std::cmp::max_by_key(*choice, index, |&index| calls[index].start);
        }
    }

    let candidates = tail.unplaced.iter().copied().chain(choices.into_values());
    let extend = |index| {
        let (demand, time) = place(index)?;
        let unplaced: Vec<_> = tail.unplaced.iter().copied().filter(|&i| i != index).collect();
        let spent = (unplaced.len() == tail.unplaced.len()).then_some(index);
        // A call that begins after `time` is out of reach anyway.
        let used = tail.used.iter().copied().chain(spent).filter(|&i| calls[i].start <= time);
        Some(Tail { demand, time, unplaced, used: used.collect() })
    };
    candidates.filter_map(extend).collect()
}
