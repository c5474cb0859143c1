//! Confirms a claim by listing every order. Shares no search code with the checker.
//!
//! The calls outside the claim's core may take effect during their time, or not at all. A legal
//! order of the whole history would be one such arrangement, so if there is none it is invalid.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;

use super::{
    keys::Undecided,
    machine::{Call, Claim, Machine},
};
use crate::budget::{Limit, Meter};

/// Open calls that have taken effect, sorted.
type Placed = Vec<usize>;

#[derive(Clone)]
struct Prefix<S> {
    state: S,
    core: Placed,
    others: Placed,
}

pub(super) fn confirm<M: Machine>(
    machine: &M,
    calls: &[Call<M::Action>],
    claim: &Claim,
    meter: &Meter,
) -> Result<(), Undecided> {
    match has_order(machine, calls, claim, meter) {
        Ok(has_order) => accept_if(!has_order),
        Err(limit) => Err(Undecided::Unconfirmed(limit)),
    }
}

pub(super) fn accept_if(is_confirmed: bool) -> Result<(), Undecided> {
    debug_assert!(is_confirmed, "a witness proves nothing");
    is_confirmed.then_some(()).ok_or(Undecided::Rejected)
}

pub(super) fn has_order<M: Machine>(
    machine: &M,
    calls: &[Call<M::Action>],
    claim: &Claim,
    meter: &Meter,
) -> Result<bool, Limit> {
    let in_core = |index: usize| calls[index].required && claim.core.binary_search(&index).is_ok();
    let core = || claim.core.iter().map(|&index| &calls[index]).filter(|call| call.required);
    let (state, from) = match machine.any_state() {
        Some(any) if !claim.needs_past => (any, core().map(|call| call.start).min().unwrap_or(0)),
        _ => (machine.initial(), 0),
    };
    let actions = core().map(|call| &call.action).collect();
    let mut events = Vec::new();
    for (index, Call { start, end, action, .. }) in calls.iter().enumerate() {
        let matters = || !machine.is_read_only(action) && machine.bears_on(&actions, action);
        if in_core(index) || *end >= from && matters() {
            events.extend([(*start, false, index), (*end, true, index)]);
        }
    }
    events.sort_unstable();

    let mut prefixes = vec![Prefix { state, core: Vec::new(), others: Vec::new() }];
    let (mut open, mut due) = (BTreeMap::new(), core().count());
    for (now, is_end, index) in events {
        if due == 0 || prefixes.is_empty() {
            break;
        }
        if !is_end {
            open.insert((calls[index].end, index), in_core(index));
            continue;
        }
        let mut kinds = indexmap::IndexMap::<_, Vec<usize>, foldhash::fast::RandomState>::default();
        for (&(_, index), &is_core) in &open {
            let action = &calls[index].action;
            kinds
                .entry((machine.aged(action, now).unwrap_or(action), is_core))
                .or_default()
                .push(index);
        }
        let kinds = Vec::from_iter(kinds);
        prefixes = extend(machine, prefixes, &kinds, (index, in_core(index)), meter)?;
        open.remove(&(calls[index].end, index));
        due -= usize::from(in_core(index));
    }
    Ok(!prefixes.is_empty())
}

/// Open calls that have one action and are all in the core or all outside it, by end.
type Kind<'a, A> = ((&'a A, bool), Vec<usize>);

/// Every way to go on until the `ending` call has taken effect, or else may be left out.
fn extend<M: Machine>(
    machine: &M,
    prefixes: Vec<Prefix<M::State>>,
    kinds: &[Kind<M::Action>],
    (ending, is_due): (usize, bool),
    meter: &Meter,
) -> Result<Vec<Prefix<M::State>>, Limit> {
    let (mut queue, mut extended) = (VecDeque::from(prefixes), Vec::new());
    let (mut seen, mut bytes) = (HashMap::<_, Vec<Placed>>::default(), 0);
    while let Some(mut prefix) = queue.pop_front() {
        let rivals = seen.entry((prefix.state.clone(), prefix.core.clone())).or_default();
        meter.spend(4 + rivals.len() + kinds.len())?;
        // Having used up more of the calls that need not happen is no advantage.
        let has_used = |index| prefix.others.binary_search(index).is_ok();
        if rivals.iter().any(|others| others.iter().all(has_used)) {
            continue;
        }
        rivals.push(prefix.others.clone());
        let each = 2 * size_of_val(&prefix) + machine.heap_bytes(&prefix.state);
        let each = each + 8 * (prefix.core.len() + prefix.others.len());
        bytes += 2 * each;
        meter.hold(bytes + queue.len() * each)?;

        let placed = if is_due { &mut prefix.core } else { &mut prefix.others };
        if let Ok(position) = placed.binary_search(&ending) {
            placed.remove(position);
            extended.push(prefix);
            continue;
        }
        for ((action, is_core), indices) in kinds {
            // Of calls that do the same, the one that ends first may as well go first.
            let placed = if *is_core { &prefix.core } else { &prefix.others };
            let unplaced = |&index| Some((index, placed.binary_search(&index).err()?));
            if let Some((index, position)) = indices.iter().find_map(unplaced)
                && let Some(state) = machine.step(&prefix.state, action)
            {
                let (mut core, mut others) = (prefix.core.clone(), prefix.others.clone());
                (if *is_core { &mut core } else { &mut others }).insert(position, index);
                queue.push_back(Prefix { state, core, others });
            }
        }
        if !is_due {
            extended.push(prefix);
        }
    }
    extended.sort_by_key(|prefix| prefix.others.len());
    Ok(extended)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{
        budget::Budget,
        history::ValueId,
        linearizability::{
            machine::NEVER,
            models::queue::{Action, Queue},
        },
    };

    /// The checker offers only true claims, so false ones have to be made up.
    #[test]
    fn a_claim_that_another_call_explains_is_rejected() {
        let has_order_beside = |start, action, core: &[usize]| {
            let value = ValueId::TRUE;
            let calls = [(1, 2, Action::Enqueue(value)), (5, 6, Action::FindEmpty)];
            let call =
                |(start, end, action)| Call { start, end, required: end != NEVER, row: 0, action };
            let calls = Vec::from_iter(calls.into_iter().chain([(start, NEVER, action)]).map(call));
            let meter = Meter::new(Budget::new(Duration::MAX, u64::MAX), usize::MAX);
            has_order(&Queue, &calls, &Claim::new(core.to_vec(), true), &meter).unwrap()
        };
        assert!(!has_order_beside(7, Action::Discard, &[0, 1]));
        assert!(has_order_beside(6, Action::Discard, &[0, 1]));
        assert!(has_order_beside(7, Action::Discard, &[1]));
        assert!(has_order_beside(7, Action::Discard, &[]));
    }
}
