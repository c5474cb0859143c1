//! The ways to fit a call into an order at the moment when it ends.
//!
//! Calls are placed as late as possible, in runs: a write, then any number of cas. Reads and
//! mismatches are placed as soon as the value suits them. An ending call needs at most one new run,
//! because any other could as well be slipped in later, ahead of the last write.

use smallvec::{SmallVec, smallvec};

use super::{
    bits::Bits,
    problem::Problem,
    state::{Slots, State, observes},
};
use crate::{
    budget::{Budget, Limit},
    register::call::{Action, Val},
};

#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// At the end of the order, going on from its value by cas.
    Continuing,
    /// At the end of the order, after a new write.
    Appended,
    /// Just before the order's last write.
    Hidden,
}

/// An order with an unfinished run.
struct Draft<const W: usize> {
    state: State<W>,
    place: Place,
    /// The value at the end of the run.
    value: Val,
    /// The values passed since a step last did any good, `value` included.
    idle: SmallVec<[Val; 4]>,
    progress: Progress,
}

impl<const W: usize> Draft<W> {
    fn usable(&self, place: Place) -> Bits<W> {
        if place == Place::Hidden { self.state.early } else { self.state.open }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Untouched,
    /// The last step served a required call other than a write.
    Useful,
    Idle,
}

#[derive(Clone, Copy)]
enum Means {
    Slot(usize),
    Spare(u32),
}

pub(super) struct Runs<'a, const W: usize> {
    pub problem: &'a Problem,
    pub slots: &'a Slots<W>,
    /// How many spares each class has, before those that a state has spent.
    pub stock: &'a [u32],
    /// The first call that has not started.
    pub next_call: u32,
    /// The slot of the call that ends.
    pub ending: usize,
}

/// Buffers that outlive one event, to spare the allocator.
#[derive(Default)]
pub(super) struct Drafts<const W: usize> {
    drafts: Vec<Draft<W>>,
    grown: Vec<Draft<W>>,
    pub finished: Vec<State<W>>,
}

impl<const W: usize> Drafts<W> {
    pub const BYTES_EACH: usize = size_of::<Draft<W>>() + size_of::<State<W>>();

    pub fn begin(&mut self, state: State<W>) {
        let (value, place) = (state.value, Place::Continuing);
        self.drafts.push(Draft {
            state,
            place,
            value,
            idle: smallvec![value],
            progress: Progress::Untouched,
        });
    }
}

impl<const W: usize> Runs<'_, W> {
    /// Finishes the drafts in every way, those with fewer spares first. Returns false if it gave up,
    /// which it does after `enough` drafts if one was finished, and after `most` in any case.
    pub fn explore(
        &self,
        work: &mut Drafts<W>,
        enough: usize,
        most: usize,
        budget: &Budget,
    ) -> Result<bool, Limit> {
        let Drafts { drafts, grown, finished } = work;
        let (mut with_slots, mut with_spares) = (0, 0);
        while with_spares < drafts.len() {
            let uses_spares = with_slots == drafts.len();
            let has_enough = uses_spares && !finished.is_empty() && drafts.len() > enough;
            if has_enough || drafts.len() + finished.len() > most {
                drafts.clear();
                return Ok(false);
            }
            budget.check_time_rarely(with_slots + with_spares)?;
            let cursor = if uses_spares { &mut with_spares } else { &mut with_slots };
            let draft = &drafts[*cursor];
            *cursor += 1;
            let mut step = |place, means| self.step(draft, place, means, grown, finished);
            self.for_each_opening(draft, |place, from| match uses_spares {
                true => self.spares(draft, place, from).for_each(|c| step(place, Means::Spare(c))),
                false => self.calls(draft, place, from).for_each(|s| step(place, Means::Slot(s))),
            });
            drafts.append(grown);
        }
        drafts.clear();
        Ok(true)
    }

    /// Visits where the next step can go: with the value that a cas must expect, or none for a write.
    fn for_each_opening(&self, draft: &Draft<W>, mut visit: impl FnMut(Place, Option<Val>)) {
        visit(draft.place, Some(draft.value));
        if draft.place == Place::Continuing && draft.progress != Progress::Idle {
            visit(Place::Appended, None);
        }
        if draft.progress == Progress::Untouched && draft.state.early.has(self.ending) {
            visit(Place::Hidden, None);
        }
    }

    /// The calls in flight that can take a step, less those whose elders can.
    fn calls(
        &self,
        draft: &Draft<W>,
        place: Place,
        from: Option<Val>,
    ) -> impl Iterator<Item = usize> {
        let (usable, early) = (draft.usable(place), draft.state.early);
        let mut fitting =
            usable & if from.is_some() { self.slots.swaps } else { self.slots.writes };
        if from.is_none() && self.slots.writes.has(self.ending) {
            fitting = Bits::EMPTY;
            fitting.set(self.ending, true);
        }
        fitting.iter().filter(move |&slot| {
            let candidate = self.slots.get(slot);
            // An early cas can serve in a hidden run, where a later twin cannot stand in for it.
            let rivals = if from.is_some() && !early.has(slot) { usable & !early } else { usable };
            candidate.call.action.needs() == from && (candidate.elders & rivals).is_empty()
        })
    }

    /// The classes of spares that can take a step which no call in flight can.
    fn spares(
        &self,
        draft: &Draft<W>,
        place: Place,
        from: Option<Val>,
    ) -> impl Iterator<Item = u32> {
        let classes = match from {
            Some(value) => self.problem.classes_needing.get(value),
            None if self.slots.writes.has(self.ending) => &[],
            None => &self.problem.write_classes[..],
        };
        let usable = draft.usable(place) & self.slots.effects();
        classes.iter().copied().filter(move |&class| {
            let action = self.problem.classes[class as usize].action;
            self.has_spare(&draft.state, class)
                && usable.iter().all(|slot| self.slots.get(slot).call.action != action)
        })
    }

    fn has_spare(&self, state: &State<W>, class: u32) -> bool {
        self.stock[class as usize] > state.spent_of(class)
    }

    /// Adds one write or cas to a draft, and files the result as grown, finished or both.
    fn step(
        &self,
        draft: &Draft<W>,
        place: Place,
        means: Means,
        grown: &mut Vec<Draft<W>>,
        finished: &mut Vec<State<W>>,
    ) {
        let mut state = draft.state.clone();
        let call = match means {
            Means::Slot(slot) => {
                state.close(slot);
                &self.slots.get(slot).call
            }
            Means::Spare(class) => {
                state.spend(class);
                &self.problem.classes[class as usize]
            }
        };
        let (Action::Write(value) | Action::Swap(_, value)) = call.action else { return };
        let is_write = call.action.needs().is_none();
        if place != Place::Hidden {
            state.value = value;
            if is_write {
                state.early = state.open;
            }
        }
        let mut is_useful = call.required && !is_write;
        for slot in (draft.usable(place) & !self.slots.effects()).iter() {
            if observes(self.slots.get(slot).call.action, value) {
                state.close(slot);
                is_useful = true;
            }
        }
        let starts_afresh = is_useful || is_write;
        if !starts_afresh && draft.idle.contains(&value)
            || value != draft.value && self.strands(&state, draft.value)
        {
            return;
        }
        if !state.open.has(self.ending) {
            if place != Place::Hidden {
                return finished.push(state);
            }
            if (is_useful || call.required) && !self.strands(&state, value) {
                finished.push(state.clone());
            }
        }
        let mut idle = if starts_afresh { SmallVec::new() } else { draft.idle.clone() };
        idle.push(value);
        let progress = if is_useful { Progress::Useful } else { Progress::Idle };
        grown.push(Draft { state, place, value, idle, progress });
    }

    /// Whether a call needs `value`, which is gone, before anything can bring it back.
    fn strands(&self, state: &State<W>, value: Val) -> bool {
        let open = || state.open.iter().map(|slot| &self.slots.get(slot).call);
        let mut classes = self.problem.classes_storing.get(value).iter();
        if state.value == value
            || open().any(|call| call.action.stores() == Some(value))
            || classes.any(|&class| self.has_spare(state, class))
        {
            return false;
        }
        let (deadline, next_supply) = self.problem.outlook(value, self.next_call);
        let waiting = open().filter(|call| call.required && call.action.needs() == Some(value));
        waiting.fold(deadline, |deadline, call| deadline.min(call.end)) < next_supply
    }
}
