//! Guesses which dequeue took which copy of a repeated value, as retries leave them.
//!
//! A guess under which the queue has no defect proves it linearizable. A defect proves nothing
//! until the verifier, which knows of no guess, confirms it.

use foldhash::HashMap;

use super::{Action, UNSEEN};
use crate::{history::ValueId, linearizability::machine::Call};

/// The calls on one value, by start.
#[derive(Default)]
struct Copies {
    enqueues: Vec<usize>,
    dequeues: Vec<usize>,
    /// How many guesses have failed.
    misses: usize,
}

pub struct Guess<'a> {
    calls: &'a [Call<Action>],
    by_value: HashMap<ValueId, Copies>,
}

impl<'a> Guess<'a> {
    pub fn new(calls: &'a [Call<Action>]) -> Self {
        let mut by_value = HashMap::<_, Copies>::default();
        for (index, call) in calls.iter().enumerate() {
            match call.action {
                Action::Enqueue(UNSEEN) | Action::FindEmpty | Action::Discard => {}
                Action::Enqueue(value) => by_value.entry(value).or_default().enqueues.push(index),
                Action::Dequeue(value) => by_value.entry(value).or_default().dequeues.push(index),
            }
        }
        Self { calls, by_value }
    }

    /// The calls, with a value of its own for each copy.
    pub fn unique_calls(&self) -> Option<Vec<Call<Action>>> {
        let mut calls = self.calls.to_vec();
        for Copies { enqueues, dequeues, misses } in self.by_value.values() {
            // First the acknowledged copies are tried, and then each run of copies in turn.
            let mut taken = enqueues[misses.saturating_sub(1)..].to_vec();
            if *misses == 0 {
                taken.sort_by_key(|&enqueue| !calls[enqueue].required);
            }
            taken.truncate(dequeues.len());
            taken.sort_unstable();
            enqueues.iter().for_each(|&enqueue| calls[enqueue].action = Action::Enqueue(UNSEEN));
            for (turn, &dequeue) in dequeues.iter().enumerate() {
                let enqueue = taken.get(turn).or(taken.last()).copied();
                let value = ValueId::of_small(enqueue.unwrap_or(dequeue) as u64)?;
                calls[dequeue].action = Action::Dequeue(value);
                if let Some(enqueue) = enqueue {
                    calls[enqueue].action = Action::Enqueue(value);
                }
            }
        }
        Some(calls)
    }

    /// The repeated value that a call is about, if any.
    fn repeated(&self, index: usize) -> Option<ValueId> {
        let (Action::Enqueue(value) | Action::Dequeue(value)) = self.calls[index].action else {
            return None;
        };
        (self.by_value.get(&value)?.enqueues.len() > 1).then_some(value)
    }

    /// All calls on the repeated values that `core` touches.
    pub fn guessed_calls(&self, core: &[usize]) -> Vec<usize> {
        let values = core.iter().filter_map(|&index| self.repeated(index));
        let values = std::collections::BTreeSet::from_iter(values);
        let copies = values.iter().map(|value| &self.by_value[value]);
        copies.flat_map(|copies| copies.enqueues.iter().chain(&copies.dequeues)).copied().collect()
    }

    /// Changes the guess for one of the values in `core`, unless all have been tried.
    pub fn revise(&mut self, core: &[usize]) -> bool {
        core.iter().rev().any(|&index| {
            let copies = self.repeated(index).and_then(|value| self.by_value.get_mut(&value));
            let has_more = |c: &&mut Copies| c.misses + c.dequeues.len() <= c.enqueues.len();
            copies.filter(has_more).map(|copies| copies.misses += 1).is_some()
        })
    }
}
