//! The calls that are under way, and what placing one of them does to an order.

use super::frontier::{Mark, Order};
use crate::linearizability::machine::{Machine, NEVER};

#[derive(Clone, Copy)]
pub(super) struct Member {
    pub index: usize,
    pub end: u64,
    pub slot: usize,
}

/// Calls with one action. They are used in order, so only their number tells orders apart.
pub(super) struct Group<'a, A> {
    pub action: &'a A,
    pub is_read: bool,
    /// Sorted by end.
    pub members: Vec<Member>,
}

impl<A> Clone for Group<'_, A> {
    fn clone(&self) -> Self {
        Self { members: self.members.clone(), ..*self }
    }
}

impl<A> Group<'_, A> {
    /// The slots worth placing next: the first to end, and the first that is pending.
    pub fn choices<S>(&self, order: &Order<S>) -> impl Iterator<Item = usize> + use<A, S> {
        let mark = |member: &&Member| order.marks.get(member.slot);
        let first = self.members.iter().find(|member| !self.is_read && mark(member) != Mark::Used);
        let pending = self.ending().find(|member| mark(member) == Mark::Pending);
        let [first, pending] = [first, pending].map(|member| member.map(|member| member.slot));
        pending.into_iter().chain(first.filter(|_| first != pending))
    }

    /// Skips the timeouts, which may be many and are never pending.
    fn ending(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().take_while(|member| member.end != NEVER)
    }
}

/// What became of the waiting reads when an order reached a new state.
#[derive(Default)]
pub(super) struct Reads {
    pub some_satisfied: bool,
    pub some_waiting: bool,
}

/// Places the call in `slot`, which leads to `state`, and then every read that this satisfies.
pub(super) fn place<M: Machine>(
    machine: &M,
    groups: &[Group<M::Action>],
    order: &Order<M::State>,
    (placed, slot): (&Group<M::Action>, usize),
    state: M::State,
) -> Option<(Order<M::State>, Reads)> {
    let mut marks = order.marks.clone();
    marks.set(slot, if placed.is_read { Mark::Free } else { Mark::Used });
    let mut reads = Reads { some_satisfied: placed.is_read, ..Reads::default() };
    for group in groups {
        if group.ending().all(|member| marks.get(member.slot) != Mark::Pending) {
            continue;
        }
        if machine.blocks(&order.state, &state, group.action) {
            return None;
        }
        let is_traceless =
            || machine.hides(placed.action, group.action) || machine.absorbs(&state, group.action);
        if !group.is_read && !is_traceless() {
            continue;
        }
        if group.is_read && !satisfies(machine, &state, group.action) {
            if machine.rules_out(&state, group.action) {
                return None;
            }
            reads.some_waiting = true;
            continue;
        }
        reads.some_satisfied |= group.is_read;
        for member in group.ending() {
            if marks.get(member.slot) == Mark::Pending {
                marks.set(member.slot, Mark::Free);
            }
        }
    }
    Some((Order { state, marks }, reads))
}

/// A read that narrows an unknown state down is a choice, like an update, so it does not count.
pub(super) fn satisfies<M: Machine>(machine: &M, state: &M::State, read: &M::Action) -> bool {
    machine.step(state, read).is_some_and(|after| after == *state)
}
