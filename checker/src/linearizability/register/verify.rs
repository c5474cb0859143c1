//! Confirms a witness by brute force. Shares no search code with the checker, and trusts none.
//!
//! The claim is that the witness's calls cannot all return what they did, even if every other write
//! and cas of the history is free to take effect during its call, or not at all. A legal order of
//! the whole history would be one such arrangement, so if there is none the history is invalid.
//!
//! Orders are built from the last call backwards, so that another call is tried only where its
//! value is wanted.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};

use super::{
    call::{Action, Call, UNSET, Val},
    shortage::Recurrence,
};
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

    /// The demand before `action`, if this demand can hold after it.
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

/// The writes and cas outside the witness.
struct Others {
    /// The value that each stores, and its index. Sorted.
    by_value: Vec<(Val, usize)>,
    /// The values that they or the witness compare with. All others are alike.
    asked_for: HashSet<Val>,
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

    let asking = witness.iter().chain(others.iter().map(|(_, index)| index));
    let asked_for = asking.filter_map(|&index| match calls[index].action {
        Action::Read(value) | Action::Swap(value, _) | Action::Mismatch(value) => Some(value),
        Action::Write(_) => None,
    });
    let others = Others { asked_for: asked_for.collect(), by_value: others };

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
            let is_dominated = rivals.iter().any(|(time, used)| {
                *time >= next.time && used.iter().all(|index| next.used.contains(index))
            });
            if !is_dominated {
                rivals.push((next.time, next.used.clone()));
                bytes += 4 * size_of::<Tail>() + 16 * (next.unplaced.len() + next.used.len());
                queue.push_back(next);
            }
            budget.allow(bytes)?;
        }
    }
    Ok(true)
}

/// Whether the `recurrences` are true, and outnumber the stores that could explain them.
pub(super) fn confirms_shortage(calls: &[Call], recurrences: &[Recurrence]) -> bool {
    let pairs: Vec<_> =
        recurrences.iter().map(|c| (&calls[c.away as usize], &calls[c.back as usize])).collect();
    let Some(value) = pairs.first().and_then(|(_, back)| back.action.needs()) else { return false };
    let is_recurrence = |(away, back): &(&Call, &Call)| {
        let left = away.action.stores().or(away.action.needs());
        away.required
            && back.required
            && away.end < back.start
            && left.is_some_and(|left| left != value)
            && back.action.needs() == Some(value)
    };
    let are_apart = pairs.windows(2).all(|pair| pair[0].1.end < pair[1].0.start);
    let could_serve = |store: &&Call| {
        let first_not_over = pairs.get(pairs.partition_point(|(_, back)| back.end < store.start));
        store.action.stores() == Some(value)
            && first_not_over.is_some_and(|(away, _)| away.start <= store.end)
    };
    pairs.iter().all(is_recurrence)
        && are_apart
        && calls.iter().filter(could_serve).count() < pairs.len()
}

/// Every way to put one more call in front of `tail`.
fn extensions(calls: &[Call], others: &Others, tail: &Tail) -> Vec<Tail> {
    let last_start = tail.unplaced.iter().map(|&index| calls[index].start).max().unwrap_or(0);
    let place = |index: usize| {
        let call = &calls[index];
        let time = tail.time.min(call.end);
        let fits = time >= call.start.max(last_start) && !tail.used.contains(&index);
        Some((fits.then(|| tail.demand.before(call.action))??, time))
    };

    let Others { by_value: others, asked_for } = others;
    let suppliers = match tail.demand {
        Demand::Is(value) => {
            let first = others.partition_point(|&(stored, _)| stored < value);
            &others[first..others.partition_point(|&(stored, _)| stored <= value)]
        }
        _ if tail.demand == ANYTHING => &[],
        Demand::NoneOf(_) => others,
    };
    // Of calls that do the same at the same instant, use the call that began last.
    let mut choices = BTreeMap::new();
    for &(value, index) in suppliers {
        if let Some((demand, time)) = place(index) {
            let value = asked_for.contains(&value).then_some(value);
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

#[cfg(test)]
mod tests {

    use super::*;
    use crate::linearizability::register::{
        call::{Flow, NEVER},
        shortage,
    };

    fn confirms_among(calls: &[(u64, u64, Action)], witness: &[u32]) -> bool {
        let call =
            |&(start, end, action)| Call { start, end, action, required: end != NEVER, row: 0 };
        let calls: Vec<Call> = calls.iter().map(call).collect();
        confirms(&calls, witness, &Budget::unlimited()).unwrap()
    }

    const STALE: [(u64, u64, Action); 3] =
        [(1, 2, Action::Write(1)), (3, 4, Action::Write(2)), (5, 6, Action::Read(1))];

    #[test]
    fn a_witness_needs_the_overwrite() {
        assert!(confirms_among(&STALE, &[1, 2]));
        assert!(!confirms_among(&STALE, &[0, 2]));
        assert!(!confirms_among(&STALE, &[]));
    }

    #[test]
    fn a_witness_that_another_call_explains_is_rejected() {
        let confirms_beside = |other| confirms_among(&[&STALE[..], &[other]].concat(), &[0, 1, 2]);
        assert!(!confirms_beside((0, NEVER, Action::Write(1))));
        assert!(!confirms_beside((0, NEVER, Action::Swap(2, 1))));
        assert!(!confirms_beside((0, 3, Action::Write(1))));
        assert!(confirms_beside((0, NEVER, Action::Swap(3, 1))));
        assert!(confirms_beside((7, NEVER, Action::Write(1))));
    }

    #[test]
    fn a_shortage_is_confirmed_only_if_brute_force_agrees() {
        let (mut found, mut made_up) = (0, 0);
        for seed in 0..5000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut call = |start: u64| {
                let (old, new) = (rng.u32(1..3), rng.u32(1..3));
                let (action, end) = match rng.u8(..8) {
                    0 => (Action::Write(new), NEVER),
                    1 => (Action::Write(new), start + rng.u64(..5)),
                    2 => (Action::Swap(old, new), start + rng.u64(..5)),
                    _ => (Action::Read(old), start + rng.u64(..4)),
                };
                Call { start, end, action, required: end != NEVER, row: 0 }
            };
            let calls: Vec<Call> = (0..10).map(|step| call(2 * step)).collect();
            let is_proof = |recurrences: &[Recurrence]| {
                let witness: Vec<u32> = recurrences.iter().flat_map(|c| [c.away, c.back]).collect();
                confirms(&calls, &witness, &Budget::unlimited()).unwrap()
            };
            if let Some(recurrences) = shortage::find(&Flow::new(&calls, 3)) {
                assert!(
                    confirms_shortage(&calls, &recurrences) && is_proof(&recurrences),
                    "seed {seed}"
                );
                found += usize::from(recurrences.len() > 1);
            }
            let guess = [0, 5]
                .map(|from| Recurrence { away: from + rng.u32(..3), back: from + rng.u32(2..5) });
            assert!(!confirms_shortage(&calls, &guess) || is_proof(&guess), "seed {seed}");
            made_up += usize::from(confirms_shortage(&calls, &guess));
        }
        assert!(found > 50 && made_up > 20, "{found} found, {made_up} made up");
    }

    /// The checker offers only true witnesses, so false witnesses have to be made up.
    #[test]
    fn any_choice_of_calls_is_judged_as_by_trying_every_order() {
        fn has_order(
            calls: &[(u64, u64, Action)],
            due: u32,
            gone: u32,
            now: u64,
            held: Val,
        ) -> bool {
            due & !gone == 0
                || calls.iter().enumerate().any(|(index, &(start, end, action))| {
                    let fits = action.needs().is_none_or(|value| value == held)
                        && action != Action::Mismatch(held);
                    let (now, held) = (now.max(start), action.stores().unwrap_or(held));
                    fits && gone >> index & 1 == 0
                        && now <= end
                        && has_order(calls, due, gone | 1 << index, now, held)
                })
        }

        for seed in 0..5000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut call = || {
                let (start, old, new) = (rng.u64(..12), rng.u32(..3), rng.u32(..5));
                let actions = [
                    Action::Read(old),
                    Action::Write(new),
                    Action::Swap(old, new),
                    Action::Mismatch(old),
                ];
                let end = if rng.u8(..5) == 0 { NEVER } else { start + rng.u64(..5) };
                (start, end, actions[rng.usize(..4)])
            };
            let calls: Vec<_> = (0..7).map(|_| call()).collect();
            let witness: Vec<u32> =
                (0..7).filter(|&index| calls[index as usize].1 != NEVER && rng.bool()).collect();
            let due = witness.iter().map(|index| 1 << index).sum();
            let is_proof = !has_order(&calls, due, 0, 0, UNSET);
            assert_eq!(confirms_among(&calls, &witness), is_proof, "seed {seed}");
        }
    }
}
