//! Moves a set of states through the events, keeping the most promising few.

use super::{
    bits::Bits,
    problem::{Event, Problem},
    runs::{PartialRuns, Runs},
    state::{Slots, State, observes},
};
use crate::budget::{Budget, Limit};

/// Partial runs per unit of width, after which an event settles for the orders that it has.
const RUNS_ENOUGH: usize = 4;
/// Partial runs per unit of width, after which an event gives up.
const RUNS_MOST: usize = 64;

#[derive(Clone)]
pub(super) struct Sweep<'a, const W: usize> {
    problem: &'a Problem,
    /// The next event.
    pub position: usize,
    /// The time of the last call that ended.
    pub time: u64,
    /// Whether no state has been given up, so that running out of states is a proof.
    pub is_exhaustive: bool,
    next_call: u32,
    slots: Slots<W>,
    spare_counts: Vec<u32>,
    states: Vec<State<W>>,
}

impl<'a, const W: usize> Sweep<'a, W> {
    pub fn new(problem: &'a Problem) -> Self {
        let (open, early) = (Bits::EMPTY, Bits::EMPTY);
        let state = |&value| State { value, open, early, spent: Default::default() };
        Self {
            problem,
            position: 0,
            time: 0,
            is_exhaustive: true,
            next_call: 0,
            slots: Slots::new(),
            spare_counts: vec![0; problem.classes.len()],
            states: problem.initial.iter().map(state).collect(),
        }
    }

    pub fn is_stuck(&self) -> bool {
        self.states.is_empty()
    }

    pub fn is_finished(&self) -> bool {
        self.position == self.problem.events.len()
    }

    pub fn bytes(&self) -> usize {
        let spent = self.states.first().map_or(0, |state| size_of_val(&state.spent[..]));
        size_of_val(&self.spare_counts[..]) + self.states.len() * (size_of::<State<W>>() + spent)
    }

    /// Takes one event, and keeps at most `width` states.
    pub fn advance(
        &mut self,
        width: usize,
        work: &mut PartialRuns<W>,
        budget: &Budget,
    ) -> Result<(), Limit> {
        match self.problem.events[self.position] {
            Event::Start(index) => self.start(index),
            Event::End(index) => self.end(index, width, work, budget)?,
            Event::Retire { call, class } => self.retire(call, class),
        }
        self.position += 1;
        Ok(())
    }

    fn start(&mut self, index: u32) {
        let call = self.problem.calls[index as usize];
        let slot = self.slots.admit(index, call);
        self.next_call = index + 1;
        for state in &mut self.states {
            state.open.set(slot, !observes(call.action, state.value));
        }
    }

    fn retire(&mut self, index: u32, class: u32) {
        let slot = self.slots.find(index);
        self.spare_counts[class as usize] += 1;
        for state in &mut self.states {
            if !state.open.has(slot) {
                state.spend(class);
            }
            state.close(slot);
        }
        self.slots.release(slot);
    }

    fn end(
        &mut self,
        index: u32,
        width: usize,
        work: &mut PartialRuns<W>,
        budget: &Budget,
    ) -> Result<(), Limit> {
        let ending = self.slots.find(index);
        let call = self.slots.get(ending).call;
        self.time = call.end;
        if self.states.iter().any(|state| state.open.has(ending)) {
            // Vectors may be half empty.
            let room = budget.room(self.bytes()) / (2 * PartialRuns::<W>::BYTES_EACH);
            let most = width.saturating_mul(RUNS_MOST);
            for state in self.states.drain(..) {
                match (state.open.has(ending), call.required) {
                    (false, _) => work.finished.push(state),
                    (true, true) => work.begin(state),
                    (true, false) => {
                        work.finished.push(state.clone());
                        work.begin(state);
                    }
                }
            }
            let Self { problem, ref slots, ref spare_counts, next_call, .. } = *self;
            let runs = Runs { problem, slots, spare_counts, next_call, ending };
            let enough = width.saturating_mul(RUNS_ENOUGH).min(room);
            if !runs.explore(work, enough, most.min(room), budget)? {
                self.is_exhaustive = false;
                budget.allow(most.saturating_mul(2 * PartialRuns::<W>::BYTES_EACH))?;
            }
            for state in &mut work.finished {
                state.close(ending);
                state.value = problem.canonical(state.value, call.end);
            }
            self.select(&mut work.finished, width, budget)?;
            self.settle_spares();
        }
        self.slots.release(ending);
        Ok(())
    }

    /// Keeps the cheapest of the candidates that no other dominates.
    fn select(
        &mut self,
        candidates: &mut Vec<State<W>>,
        width: usize,
        budget: &Budget,
    ) -> Result<(), Limit> {
        let slots = &self.slots;
        let mut order: Vec<_> = (candidates.iter().enumerate())
            .map(|(index, state)| (state.family(slots), state.cost(slots), index))
            .collect();
        order.sort_unstable();
        let mut kept: Vec<(usize, i32, usize)> = Vec::new();
        for family in order.chunk_by(|a, b| a.0 == b.0) {
            let first = kept.len();
            for (count, &(_, cost, index)) in family.iter().enumerate() {
                budget.check_time_rarely(count)?;
                let state = &candidates[index];
                let mut rivals = kept[first..].iter().map(|&(.., rival)| &candidates[rival]);
                if !rivals.any(|rival| rival.dominates(state, slots)) {
                    kept.push((kept.len() - first, cost, index));
                }
            }
        }
        if kept.len() > width {
            self.is_exhaustive = false;
            // States of one family tend to fail together, so each raises the cost of the next.
            kept.sort_unstable_by_key(|&(rank, cost, index)| (cost + 4 * rank as i32, index));
            kept.truncate(width);
        }
        self.states.extend(kept.iter().map(|&(.., index)| candidates[index].clone()));
        candidates.clear();
        Ok(())
    }

    /// Takes from the counts the spares that every state has spent, to keep states small.
    fn settle_spares(&mut self) {
        let Some(first) = self.states.first() else { return };
        for class in first.spent.clone() {
            if self.states.iter().all(|state| state.spent.contains(&class)) {
                self.spare_counts[class as usize] -= 1;
                for state in &mut self.states {
                    state.spent.remove(state.spent.partition_point(|&spent| spent < class));
                }
            }
        }
    }
}
