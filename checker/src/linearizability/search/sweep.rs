//! Moves a set of orders through time, placing a call only when it or another is about to end.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::{
    frontier::{Frontier, Mark, Marks, Order},
    open::{Group, Member, place, satisfies},
};
use crate::{
    budget::{Limit, Meter},
    linearizability::machine::{Call, Claim, Machine, NEVER, Object},
};

/// Unfinished orders per unit of width after which a step settles for the orders that it has.
const PARTIAL_ENOUGH: usize = 4;
/// The same, after which a step gives up even if it has none.
const PARTIAL_MOST: usize = 256;
const STEPS_BETWEEN_CLEANUPS: usize = 16;

/// The calls that matter to a claim.
pub(super) struct Problem<'a, M: Machine> {
    machine: &'a M,
    initial: M::State,
    /// By start, each with its index in the object as its row.
    calls: Vec<Call<&'a M::Action>>,
    /// Positions in `calls` by end, up to the last that is required.
    ends: Vec<usize>,
}

impl<'a, M: Machine> Problem<'a, M> {
    pub fn new(Object { machine, calls }: &'a Object<M>, claim: &Claim) -> Self {
        let core = || claim.core.iter().map(|&index| &calls[index]);
        let any_state = machine.any_state().filter(|_| !claim.needs_past);
        let from = core().next().filter(|_| any_state.is_some()).map_or(0, |call| call.start);
        let until = core().map(|call| call.end).max().unwrap_or(0);
        let actions = core().map(|call| &call.action).collect();
        let mut due = claim.core.iter().peekable();
        let begun = calls.iter().enumerate().take_while(|(_, call)| call.start <= until);
        let relevant = begun.filter_map(|(row, Call { start, end, action, .. })| {
            let required = due.next_if_eq(&&row).is_some();
            let can_help = || !machine.is_read_only(action) && machine.bears_on(&actions, action);
            // A required call has to end, even if it was answered at the last instant.
            let call = Call { start: *start, end: (*end).min(NEVER - 1), required, row, action };
            let call = if required { call } else { Call { end: *end, ..call } };
            (required || *end >= from && can_help()).then_some(call)
        });
        let calls: Vec<_> = relevant.collect();
        let mut ends: Vec<usize> = (0..calls.len()).collect();
        ends.sort_by_key(|&index| calls[index].end);
        ends.truncate(ends.iter().rposition(|&index| calls[index].required).map_or(0, |i| i + 1));
        Self { machine, initial: any_state.unwrap_or_else(|| machine.initial()), calls, ends }
    }
}

pub(super) struct Sweep<'a, M: Machine> {
    problem: &'a Problem<'a, M>,
    /// How many calls have ended.
    pub steps: usize,
    /// Whether no order has been given up, so that running out of orders is a proof.
    pub is_exhaustive: bool,
    begun: usize,
    groups: Vec<Group<'a, M::Action>>,
    slot_count: usize,
    free_slots: Vec<usize>,
    orders: Vec<Order<M::State>>,
}

impl<M: Machine> Clone for Sweep<'_, M> {
    fn clone(&self) -> Self {
        let (groups, free_slots) = (self.groups.clone(), self.free_slots.clone());
        Self { groups, free_slots, orders: self.orders.clone(), ..*self }
    }
}

/// Space that is reused from step to step.
pub(super) struct Scratch<S> {
    partial: Frontier<S>,
    /// For each partial order, the state reached if the ending call goes before its last call.
    swapped: Vec<Option<S>>,
    finished: Frontier<S>,
    /// The memory that the caller holds.
    pub held: usize,
}

impl<S: Eq + std::hash::Hash> Scratch<S> {
    pub fn new() -> Self {
        Self { partial: Frontier::new(), swapped: Vec::new(), finished: Frontier::new(), held: 0 }
    }
}

impl<'a, M: Machine> Sweep<'a, M> {
    pub fn new(problem: &'a Problem<'a, M>) -> Self {
        Self {
            problem,
            steps: 0,
            is_exhaustive: true,
            begun: 0,
            groups: Vec::new(),
            slot_count: 0,
            free_slots: Vec::new(),
            orders: vec![Order { state: problem.initial.clone(), marks: Marks::default() }],
        }
    }

    pub fn is_stuck(&self) -> bool {
        self.orders.is_empty()
    }

    pub fn is_finished(&self) -> bool {
        self.steps == self.problem.ends.len()
    }

    /// The object's indices of the required calls that have ended, latest first.
    pub fn ended(&self) -> Vec<usize> {
        self.required_among(&self.problem.ends[..self.steps])
    }

    /// The same for the calls that have begun.
    pub fn begun(&self) -> Vec<usize> {
        self.required_among(&self.problem.ends)
    }

    fn required_among(&self, ends: &[usize]) -> Vec<usize> {
        let calls = &self.problem.calls;
        let begun = ends.iter().rev().filter(|&&index| index < self.begun);
        begun
            .map(|&index| &calls[index])
            .filter(|call| call.required)
            .map(|call| call.row)
            .collect()
    }

    pub fn bytes(&self) -> usize {
        let each = self.orders.first().map_or(0, |order| self.order_bytes(order));
        self.orders.len() * each + self.slot_count * 4 * size_of::<Member>()
    }

    /// Allows for the tables that point to it, and for vectors that are half empty.
    fn order_bytes(&self, order: &Order<M::State>) -> usize {
        let heap = self.problem.machine.heap_bytes(&order.state) + self.slot_count / 4;
        4 * size_of_val(order) + 2 * heap + 64
    }

    /// Lets the next call end, and keeps at most `width` orders.
    pub fn advance(
        &mut self,
        width: usize,
        scratch: &mut Scratch<M::State>,
        meter: &Meter,
    ) -> Result<(), Limit> {
        let Problem { calls, ends, .. } = self.problem;
        let index = ends[self.steps];
        while calls.get(self.begun).is_some_and(|call| call.start <= calls[index].end) {
            meter.spend(self.groups.len() + self.orders.len())?;
            self.begin();
        }
        self.steps += 1;
        let ending = self.groups.iter().enumerate().find_map(|(position, group)| {
            let mut due = group.members.iter().take_while(|member| member.end <= calls[index].end);
            Some((position, due.find(|member| member.index == index)?.slot))
        });
        if let Some((group, slot)) = ending {
            let settled = if self.groups[group].is_read { Mark::Free } else { Mark::Used };
            if self.orders.iter().any(|order| order.marks.get(slot) != settled) {
                self.end(group, slot, width, scratch, meter)?;
            }
            self.groups[group].members.retain(|member| member.slot != slot);
            self.orders.iter_mut().for_each(|order| order.marks.set(slot, Mark::Free));
            self.free_slots.push(slot);
        }
        if self.steps.is_multiple_of(STEPS_BETWEEN_CLEANUPS) {
            self.forget_used();
            self.age(calls[index].end);
        }
        self.groups.retain(|group| !group.members.is_empty());
        Ok(())
    }

    fn begin(&mut self) {
        let (machine, index) = (self.problem.machine, self.begun);
        let Call { end, required, action, .. } = self.problem.calls[index];
        self.begun += 1;
        let slot = self.free_slots.pop().unwrap_or(self.slot_count);
        self.slot_count = self.slot_count.max(slot + 1);
        let is_read = machine.is_read_only(action);
        self.join(action, is_read, Member { index, end, slot });
        self.orders.retain_mut(|order| {
            let is_free = match is_read {
                true => satisfies(machine, &order.state, action),
                false => machine.absorbs(&order.state, action),
            };
            if required && !is_free {
                order.marks.set(slot, Mark::Pending);
            }
            !(is_read && machine.rules_out(&order.state, action))
        });
    }

    fn join(&mut self, action: &'a M::Action, is_read: bool, member: Member) {
        match self.groups.iter_mut().find(|group| group.action == action) {
            Some(Group { members, .. }) => {
                members.insert(members.partition_point(|other| other.end <= member.end), member);
            }
            None => self.groups.push(Group { action, is_read, members: vec![member] }),
        }
    }

    /// Merges the timeouts that time has made alike.
    fn age(&mut self, now: u64) {
        for position in 0..self.groups.len() {
            let Group { action, is_read, ref mut members } = self.groups[position];
            if let Some(aged) = self.problem.machine.aged(action, now) {
                for member in std::mem::take(members) {
                    self.join(aged, is_read, member);
                }
            }
        }
    }

    /// Frees the slots of calls that every order has used, to keep orders small.
    fn forget_used(&mut self) {
        let Self { groups, orders, free_slots, .. } = self;
        for group in groups {
            group.members.retain(|&Member { slot, .. }| {
                let is_used = orders.iter().all(|order| order.marks.get(slot) == Mark::Used);
                if is_used {
                    orders.iter_mut().for_each(|order| order.marks.set(slot, Mark::Free));
                    free_slots.push(slot);
                }
                !is_used
            });
        }
    }

    /// An order is promising if it has few results left to explain and has used up few timeouts,
    /// and then if the calls that it placed early would have had to go soon anyway.
    fn cost(&self, marks: &Marks) -> (usize, u64) {
        let (mut unexplained, mut latest_used) = (0, 0);
        for Group { action, members, .. } in &self.groups {
            for &Member { index, end, slot } in members {
                match marks.get(slot) {
                    Mark::Pending => {
                        unexplained += usize::from(self.problem.machine.observes(action))
                    }
                    Mark::Used if !self.problem.calls[index].required => unexplained += 1,
                    Mark::Used => latest_used = end.max(latest_used),
                    Mark::Free => {}
                }
            }
        }
        (unexplained, latest_used)
    }

    /// Extends the orders by every run of open calls that finishes with the call in `slot`.
    fn end(
        &mut self,
        group: usize,
        slot: usize,
        width: usize,
        Scratch { partial, swapped, finished, held }: &mut Scratch<M::State>,
        meter: &Meter,
    ) -> Result<(), Limit> {
        let (machine, groups) = (self.problem.machine, &self.groups);
        let ending = &groups[group];
        let mut work = 0;
        let finish = |finished: &mut Frontier<_>, mut order: Order<M::State>, work: &mut usize| {
            order.marks.set(slot, Mark::Free);
            finished.add(order, work);
        };
        for order in self.orders.drain(..) {
            let mark = order.marks.get(slot);
            if mark == Mark::Pending || mark == Mark::Free && !ending.is_read {
                partial.add(order.clone(), &mut work);
            }
            if mark != Mark::Pending {
                finish(finished, order, &mut work);
            }
            meter.spend(std::mem::take(&mut work))?;
        }
        swapped.resize(partial.orders.len(), None);

        let weights = partial.orders.iter().map(|prefix| prefix.as_ref().map(|d| d.marks.weight()));
        let mut queue: BinaryHeap<_> = weights.zip(0..).map(Reverse).collect();
        while let Some(Reverse((_, next))) = queue.pop() {
            let Some(prefix) = partial.orders[next].clone() else { continue };
            let after = machine.step(&prefix.state, ending.action);
            // If the last two calls commute, the shorter order covers this order.
            if let Some(state) = after.clone().filter(|_| after != swapped[next])
                && let Some((order, _)) = place(machine, groups, &prefix, (ending, slot), state)
            {
                finish(finished, order, &mut work);
            }
            let most = if finished.orders.is_empty() { PARTIAL_MOST } else { PARTIAL_ENOUGH };
            if partial.orders.len() > width.saturating_mul(most) {
                self.is_exhaustive = false;
                meter.spend(std::mem::take(&mut work) + groups.len())?;
                continue;
            }
            // A call like the ending call gains nothing by going first.
            let others = groups.iter().filter(|other| !std::ptr::eq(*other, ending));
            for choice in others.flat_map(|other| other.choices(&prefix).map(move |s| (other, s))) {
                let Some(state) = machine.step(&prefix.state, choice.0.action) else { continue };
                work += groups.len() / 4;
                let Some((order, reads)) = place(machine, groups, &prefix, choice, state) else {
                    continue;
                };
                if ending.is_read && order.marks.get(slot) == Mark::Free {
                    finish(finished, order, &mut work);
                } else if !reads.some_satisfied
                    && machine.can_wait(&order.state, reads.some_waiting)
                {
                    continue;
                } else if let weight = order.marks.weight()
                    && partial.add(order, &mut work)
                {
                    queue.push(Reverse((Some(weight), swapped.len())));
                    let before = after.as_ref().filter(|_| !reads.some_satisfied);
                    swapped.push(before.and_then(|state| machine.step(state, choice.0.action)));
                }
            }
            let bytes = self.order_bytes(&prefix);
            meter.spend(std::mem::take(&mut work) + groups.len() + bytes / 256)?;
            meter.hold(*held + 3 * partial.orders.len() * bytes)?;
        }

        self.orders.extend(finished.orders.iter_mut().filter_map(Option::take));
        if self.orders.len() > width {
            self.is_exhaustive = false;
            let mut orders = std::mem::take(&mut self.orders);
            orders.sort_by_cached_key(|order| self.cost(&order.marks));
            self.orders = orders;
            self.orders.truncate(width);
        }
        partial.clear();
        swapped.clear();
        finished.clear();
        Ok(())
    }
}
