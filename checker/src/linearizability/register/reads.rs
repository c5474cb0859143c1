//! Finds reads that are wrong on their face, in O(n log n), whether or not values repeat.

use std::cmp::Reverse;

use super::{
    call::{Action, Flow, UNSET, Val},
    witness::{Rated, Witness},
};
use crate::report::{Score, VIOLATIONS_SHOWN};

/// The calls that saw a value before any call had begun to store it.
pub(super) fn unwritten<'a>(flow: &'a Flow) -> impl Iterator<Item = u32> + 'a {
    flow.calls.iter().zip(0..).filter_map(|(call, index)| {
        let value = call.action.needs().filter(|&value| call.required && value != UNSET)?;
        flow.writers_by(value, call.end).is_empty().then_some(index)
    })
}

/// The best few reads that began after their value was certainly replaced.
pub(super) fn stale(flow: &Flow, rank: &dyn Fn(u32) -> u32) -> Vec<Rated> {
    let calls = flow.calls;
    let sources = Sources::new(flow);
    let mut by_end: Vec<u32> = (0..calls.len() as u32).filter(|&i| flow.call(i).required).collect();
    by_end.sort_by_key(|&index| flow.call(index).end);
    let mut by_end = by_end.into_iter().peekable();

    let mut completed = Completed::new(calls.len());
    let mut best: Vec<Rated> = Vec::new();
    for (call, read) in calls.iter().zip(0..) {
        let Action::Read(value) = call.action else { continue };
        while let Some(index) = by_end.next_if(|&index| flow.call(index).end < call.start) {
            completed.insert(flow, index, rank(index));
        }
        for (write, seen_by) in sources.of(value, call.end).into_iter().flatten() {
            let first_later = seen_by.or(write).map_or(0, |stored| {
                calls.partition_point(|later| later.start <= flow.call(stored).end)
            });
            let Some(overwrite) = completed.best_from(first_later, value) else { continue };
            let shown = [write, seen_by].iter().flatten().count() + usize::from(!overwrite.stores);
            let score = Score {
                rank: u64::from(rank(read)) + u64::from(overwrite.rank),
                size: Reverse(shown + 2),
                direct: overwrite.stores,
                gap: call.start - overwrite.end.0,
            };
            let witness = Witness::Stale { write, seen_by, overwrite: overwrite.index, read };
            keep_best(&mut best, (score, witness));
        }
    }
    best
}

/// Keeps one witness per stale value, as many reads of that value prove the same thing.
fn keep_best(best: &mut Vec<Rated>, new: Rated) {
    let source = |rated: &Rated| match rated.1 {
        Witness::Stale { write, .. } => write,
        _ => None,
    };
    match best.iter_mut().find(|kept| source(kept) == source(&new)) {
        Some(kept) if new.0 > kept.0 => *kept = new,
        Some(_) => return,
        None => best.push(new),
    }
    best.sort_by_key(|(score, _)| Reverse(*score));
    best.truncate(VIOLATIONS_SHOWN);
}

/// A write, and a call that saw its value. Neither, for the initial value.
type Source = (Option<u32>, Option<u32>);

/// Answers by when a value was stored for the last time.
struct Sources<'a> {
    flow: &'a Flow<'a>,
    /// For each writer, the last to end among that writer and the earlier writers of its value.
    last_to_end: Vec<u32>,
    first_reader: Vec<Option<u32>>,
}

impl<'a> Sources<'a> {
    fn new(flow: &'a Flow) -> Self {
        let end = |index: &u32| flow.call(*index).end;
        let mut last_to_end: Vec<u32> = (0..flow.calls.len() as u32).collect();
        let values = 0..flow.value_count as Val;
        for pair in values.clone().flat_map(|value| flow.writers.get(value).windows(2)) {
            let earlier = last_to_end[pair[0] as usize];
            last_to_end[pair[1] as usize] = std::cmp::max_by_key(earlier, pair[1], end);
        }
        let first_reader =
            values.map(|value| flow.readers.get(value).iter().copied().min_by_key(end)).collect();
        Self { flow, last_to_end, first_reader }
    }

    /// Up to two proofs that `value`, as read by `time`, was stored before some call ended.
    fn of(&self, value: Val, time: u64) -> [Option<Source>; 2] {
        let writers = self.flow.writers_by(value, time);
        let Some(&latest) = writers.last() else {
            return [(value == UNSET).then_some((None, None)), None];
        };
        let write = self.last_to_end[latest as usize];
        // A read dates the write only if nothing else could have stored the value.
        let seen_by = self.first_reader[value as usize].filter(|&seen_by| {
            value != UNSET
                && writers.len() == 1
                && self.flow.call(seen_by).end < self.flow.call(write).end
        });
        [Some((Some(write), None)), seen_by.map(|seen_by| (Some(write), Some(seen_by)))]
    }
}

/// A completed call that shows which value the register held. Greater is better evidence.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Evidence {
    rank: u32,
    stores: bool,
    end: Reverse<u64>,
    index: u32,
    value: Val,
}

/// A Fenwick tree over calls in order of start. Each node has its best evidence for two different
/// values, so that one value can be left out of a query.
struct Completed(Vec<[Option<Evidence>; 2]>);

impl Completed {
    fn new(call_count: usize) -> Self {
        Self(vec![[None; 2]; call_count + 1])
    }

    fn insert(&mut self, flow: &Flow, index: u32, rank: u32) {
        let call = flow.call(index);
        let Some(value) = call.action.stores().or(call.action.needs()) else { return };
        let stores = !call.is_read();
        let new = Some(Evidence { rank, stores, end: Reverse(call.end), index, value });
        let mut node = index as usize + 1;
        while node > 0 {
            let [first, second] = &mut self.0[node];
            if first.is_some_and(|first| first.value == value) {
                *first = new.max(*first);
            } else if new > *first {
                *second = std::mem::replace(first, new);
            } else {
                *second = new.max(*second);
            }
            node &= node - 1;
        }
    }

    /// The best evidence of a value other than `stale`, among the calls from index `first` on.
    fn best_from(&self, first: usize, stale: Val) -> Option<Evidence> {
        std::iter::successors(Some(first + 1), |node| Some(node + (1 << node.trailing_zeros())))
            .map_while(|node| self.0.get(node))
            .filter_map(|pair| pair.iter().flatten().find(|evidence| evidence.value != stale))
            .max()
            .copied()
    }
}
