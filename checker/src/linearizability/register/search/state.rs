//! The calls in flight at one moment, and the states that the register can be in by then.

use smallvec::SmallVec;

use super::{bits::Bits, problem::is_unanswered};
use crate::linearizability::register::call::{Action, Call, Val};

/// The calls in flight, each in a numbered slot.
#[derive(Clone)]
pub(super) struct Slots<const W: usize> {
    slots: Vec<Slot<W>>,
    pub occupied: Bits<W>,
    pub writes: Bits<W>,
    pub swaps: Bits<W>,
    pub required: Bits<W>,
    unanswered: Bits<W>,
}

#[derive(Clone)]
pub(super) struct Slot<const W: usize> {
    pub index: u32,
    pub call: Call,
    /// Calls that do the same but are more urgent, and so should be used first.
    pub more_urgent: Bits<W>,
}

impl<const W: usize> Slots<W> {
    pub fn new() -> Self {
        let none = Bits::EMPTY;
        let slots = Vec::new();
        Self { slots, occupied: none, writes: none, swaps: none, required: none, unanswered: none }
    }

    pub fn get(&self, slot: usize) -> &Slot<W> {
        &self.slots[slot]
    }

    pub fn effects(&self) -> Bits<W> {
        self.writes | self.swaps
    }

    pub fn find(&self, index: u32) -> usize {
        let slot = self.occupied.iter().find(|&slot| self.slots[slot].index == index);
        slot.expect("a call starts before it ends")
    }

    pub fn admit(&mut self, index: u32, call: Call) -> usize {
        let slot = (!self.occupied).iter().next().expect("the width fits the concurrency");
        let mut more_urgent = Bits::EMPTY;
        for other in self.effects().iter() {
            let existing = &mut self.slots[other];
            let is_same = existing.call.action == call.action;
            let is_older = existing.call.end <= call.end;
            more_urgent.set(other, is_same && is_older && existing.call.required >= call.required);
            existing
                .more_urgent
                .set(slot, is_same && !is_older && call.required >= existing.call.required);
        }
        match self.slots.get_mut(slot) {
            Some(free) => *free = Slot { index, call, more_urgent },
            None => self.slots.push(Slot { index, call, more_urgent }),
        }
        self.occupied.set(slot, true);
        self.writes.set(slot, matches!(call.action, Action::Write(_)));
        self.swaps.set(slot, matches!(call.action, Action::Swap(..)));
        self.required.set(slot, call.required);
        self.unanswered.set(slot, is_unanswered(&call));
        slot
    }

    pub fn release(&mut self, slot: usize) {
        for set in [&mut self.occupied, &mut self.writes, &mut self.swaps] {
            set.set(slot, false);
        }
    }
}

/// Whether a call changes nothing and agrees with the register holding `value`.
pub(super) fn observes(action: Action, value: Val) -> bool {
    match action {
        Action::Read(seen) => seen == value,
        Action::Mismatch(refused) => refused != value,
        Action::Write(_) | Action::Swap(..) => false,
    }
}

/// Where some legal order of the calls so far leads.
#[derive(Clone)]
pub(super) struct State<const W: usize> {
    pub value: Val,
    /// Calls in flight that the order does not hold yet.
    pub open: Bits<W>,
    /// Open calls that began before the order's last write. They can still be inserted ahead of
    /// it, where they leave no trace.
    pub early: Bits<W>,
    /// The classes of the spares that the order uses, sorted, with repeats.
    pub spent: SmallVec<[u32; 4]>,
}

impl<const W: usize> State<W> {
    pub fn close(&mut self, slot: usize) {
        self.open.set(slot, false);
        self.early.set(slot, false);
    }

    pub fn spend(&mut self, class: u32) {
        self.spent.insert(self.spent.partition_point(|&spent| spent < class), class);
    }

    pub fn spent_of(&self, class: u32) -> u32 {
        self.spent.iter().filter(|&&spent| spent == class).count() as u32
    }

    /// States can dominate each other only if this is equal.
    pub fn family(&self, slots: &Slots<W>) -> (Val, Bits<W>) {
        (self.value, self.open & slots.swaps & slots.required)
    }

    /// Whether this state can do all that `other`, of the same family, can.
    pub fn dominates(&self, other: &Self, slots: &Slots<W>) -> bool {
        let harmless = !slots.required | slots.writes & self.early;
        let extra_required = self.open & !other.open & !harmless;
        let lost_stores = other.open & !self.open & slots.effects();
        let lost_early = other.early & self.open & !self.early;
        let mut theirs = other.spent.iter();
        (extra_required | lost_stores | lost_early).is_empty()
            && self.spent.iter().all(|class| theirs.any(|spent| spent == class))
    }

    /// Lower is more promising, and no state costs more than a state that it dominates.
    pub fn cost(&self, slots: &Slots<W>) -> i32 {
        // A spare stays useful for the rest of the history, unlike all else here.
        const SPARE: i32 = 64;
        let spares = self.spent.len() as i32 - (self.open & slots.unanswered).count();
        let required = self.open & slots.required & !(slots.writes & self.early);
        let usable = self.open & (slots.writes | !slots.required);
        SPARE * spares + 4 * required.count() + 4 * (required & slots.swaps).count()
            - 2 * usable.count()
            - self.early.count()
    }
}
