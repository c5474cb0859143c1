//! The ways to fit a call into an order at the moment when it ends.
//!
//! Calls are placed as late as possible, in runs: a write, then any number of cas. Reads and
//! mismatches are placed as soon as the value suits them. An ending call needs at most one new run,
//! because any other could as well be inserted later, ahead of the last write.

use smallvec::{SmallVec, smallvec};

use super::{
    bits::Bits,
    problem::Problem,
    state::{Slots, State, observes},
};
use crate::{
    budget::{Budget, Limit},
    linearizability::register::call::{Action, Val},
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
struct PartialRun<const W: usize> {
    state: State<W>,
    place: Place,
    /// The value at the end of the run.
    value: Val,
    /// The values passed since a step last did any good, `value` included.
    idle: SmallVec<[Val; 4]>,
    progress: Progress,
}

impl<const W: usize> PartialRun<W> {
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
enum Source {
    Slot(usize),
    Spare(u32),
}

pub(super) struct Runs<'a, const W: usize> {
    pub problem: &'a Problem,
    pub slots: &'a Slots<W>,
    /// How many spares each class has, including the spares that a state has spent.
    pub spare_counts: &'a [u32],
    /// The first call that has not started.
    pub next_call: u32,
    /// The slot of the call that ends.
    pub ending: usize,
}

/// Buffers that outlive one event, to spare the allocator.
#[derive(Default)]
pub(super) struct PartialRuns<const W: usize> {
    runs: Vec<PartialRun<W>>,
    grown: Vec<PartialRun<W>>,
    pub finished: Vec<State<W>>,
}

impl<const W: usize> PartialRuns<W> {
    pub const BYTES_EACH: usize = size_of::<PartialRun<W>>() + size_of::<State<W>>();

    pub fn begin(&mut self, state: State<W>) {
        let (value, place) = (state.value, Place::Continuing);
        self.runs.push(PartialRun {
            state,
            place,
            value,
            idle: smallvec![value],
            progress: Progress::Untouched,
        });
    }
}

impl<const W: usize> Runs<'_, W> {
    /// Finishes the runs in every way, fewest spares first. Returns false if it gave up,
    /// which it does after `enough` runs if any was finished, and after `most` in any case.
    pub fn explore(
        &self,
        work: &mut PartialRuns<W>,
        enough: usize,
        most: usize,
        budget: &Budget,
    ) -> Result<bool, Limit> {
        let PartialRuns { runs, grown, finished } = work;
        let (mut with_slots, mut with_spares) = (0, 0);
        while with_spares < runs.len() {
            let uses_spares = with_slots == runs.len();
            let has_enough = uses_spares && !finished.is_empty() && runs.len() > enough;
            if has_enough || runs.len() + finished.len() > most {
                runs.clear();
                return Ok(false);
            }
            budget.check_time_rarely(with_slots + with_spares)?;
            let cursor = if uses_spares { &mut with_spares } else { &mut with_slots };
            let run = &runs[*cursor];
            *cursor += 1;
            let mut step = |place, source| self.step(run, place, source, grown, finished);
            self.for_each_opening(run, |place, from| match uses_spares {
                true => self.spares(run, place, from).for_each(|c| step(place, Source::Spare(c))),
                false => self.calls(run, place, from).for_each(|s| step(place, Source::Slot(s))),
            });
            runs.append(grown);
        }
        runs.clear();
        Ok(true)
    }

    /// Visits where the next step can go: with the value that a cas must expect, or none for a write.
    fn for_each_opening(&self, run: &PartialRun<W>, mut visit: impl FnMut(Place, Option<Val>)) {
        visit(run.place, Some(run.value));
        if run.place == Place::Continuing && run.progress != Progress::Idle {
            visit(Place::Appended, None);
        }
        if run.progress == Progress::Untouched && run.state.early.has(self.ending) {
            visit(Place::Hidden, None);
        }
    }

    /// The calls in flight that can take a step, unless a more urgent equal call can.
    fn calls(
        &self,
        run: &PartialRun<W>,
        place: Place,
        from: Option<Val>,
    ) -> impl Iterator<Item = usize> {
        let (usable, early) = (run.usable(place), run.state.early);
        let mut fitting =
            usable & if from.is_some() { self.slots.swaps } else { self.slots.writes };
        if from.is_none() && self.slots.writes.has(self.ending) {
            fitting = Bits::EMPTY;
            fitting.set(self.ending, true);
        }
        fitting.iter().filter(move |&slot| {
            let candidate = self.slots.get(slot);
            // An early cas can serve in a hidden run, where a later equal cas cannot replace it.
            let rivals = if from.is_some() && !early.has(slot) { usable & !early } else { usable };
            candidate.call.action.needs() == from && (candidate.more_urgent & rivals).is_empty()
        })
    }

    /// The classes of spares that can take a step which no call in flight can.
    fn spares(
        &self,
        run: &PartialRun<W>,
        place: Place,
        from: Option<Val>,
    ) -> impl Iterator<Item = u32> {
        let classes = match from {
            Some(value) => self.problem.classes_needing.get(value),
            None if self.slots.writes.has(self.ending) => &[],
            None => &self.problem.write_classes[..],
        };
        let usable = run.usable(place) & self.slots.effects();
        classes.iter().copied().filter(move |&class| {
            let action = self.problem.classes[class as usize].action;
            self.has_spare(&run.state, class)
                && usable.iter().all(|slot| self.slots.get(slot).call.action != action)
        })
    }

    fn has_spare(&self, state: &State<W>, class: u32) -> bool {
        self.spare_counts[class as usize] > state.spent_of(class)
    }

    /// Adds one write or cas to a run, and files the result as grown, finished or both.
    fn step(
        &self,
        run: &PartialRun<W>,
        place: Place,
        source: Source,
        grown: &mut Vec<PartialRun<W>>,
        finished: &mut Vec<State<W>>,
    ) {
        let mut state = run.state.clone();
        let call = match source {
            Source::Slot(slot) => {
                state.close(slot);
                &self.slots.get(slot).call
            }
            Source::Spare(class) => {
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
        for slot in (run.usable(place) & !self.slots.effects()).iter() {
            if observes(self.slots.get(slot).call.action, value) {
                state.close(slot);
                is_useful = true;
            }
        }
        let starts_afresh = is_useful || is_write;
        if !starts_afresh && run.idle.contains(&value)
            || value != run.value && self.blocks(&state, run.value)
        {
            return;
        }
        if !state.open.has(self.ending) {
            if place != Place::Hidden {
                return finished.push(state);
            }
            if (is_useful || call.required) && !self.blocks(&state, value) {
                finished.push(state.clone());
            }
        }
        let mut idle = if starts_afresh { SmallVec::new() } else { run.idle.clone() };
        idle.push(value);
        let progress = if is_useful { Progress::Useful } else { Progress::Idle };
        grown.push(PartialRun { state, place, value, idle, progress });
    }

    /// Whether a call needs `value`, which is gone, before anything can bring it back.
    fn blocks(&self, state: &State<W>, value: Val) -> bool {
        let open = || state.open.iter().map(|slot| &self.slots.get(slot).call);
        let mut classes = self.problem.classes_storing.get(value).iter();
        if state.value == value
            || open().any(|call| call.action.stores() == Some(value))
            || classes.any(|&class| self.has_spare(state, class))
        {
            return false;
        }
        let (deadline, next_supply) = self.problem.next_need_and_store(value, self.next_call);
        let waiting = open().filter(|call| call.required && call.action.needs() == Some(value));
        waiting.fold(deadline, |deadline, call| deadline.min(call.end)) < next_supply
    }
}
