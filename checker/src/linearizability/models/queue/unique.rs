//! Decides a queue whose values are unique, in O(n log n).
//!
//! Such a history is linearizable unless a value comes out that did not go in, comes out twice or
//! overtakes another, or the queue is found empty while some value is certainly in it (Henzinger,
//! Sezgin and Vafeiadis). Dequeues of unknown outcome take the values that nobody got, the earliest
//! the earliest, which is the best case for every one of those rules.

use foldhash::HashMap;

use super::{Action, UNSEEN};
use crate::{
    History,
    history::Outcome,
    linearizability::{
        explain::Finding,
        machine::{Call, NEVER},
    },
};

/// The indices of calls that contradict each other, and what to say once that is confirmed.
type Defect = (Vec<usize>, Finding);

/// One value's time in the queue.
struct Entry {
    enqueue: usize,
    dequeue: Option<usize>,
    /// The value is certainly in the queue after `from` and before `until`.
    from: u64,
    until: u64,
}

struct Analysis<'a> {
    calls: &'a [Call<Action>],
    history: &'a History,
    /// Sorted by `from`.
    entries: Vec<Entry>,
    /// For each position, the entry up to that position that stays in the queue longest.
    longest: Vec<usize>,
}

/// The first defect of each kind, or `None` if a dequeued value was enqueued twice.
pub fn defects(calls: &[Call<Action>], history: &History) -> Option<Vec<Defect>> {
    let (mut enqueues, mut entries) = (HashMap::default(), Vec::new());
    for (index, call) in calls.iter().enumerate() {
        match call.action {
            Action::Enqueue(UNSEEN) if call.required => {
                entries.push(Entry { enqueue: index, dequeue: None, from: call.end, until: NEVER });
            }
            Action::Enqueue(UNSEEN) => {}
            Action::Enqueue(value) if enqueues.insert(value, index).is_some() => return None,
            _ => {}
        }
    }
    entries.sort_by_key(|entry| entry.from);
    let discards = calls.iter().filter(|call| call.action == Action::Discard);
    entries.iter_mut().zip(discards).for_each(|(entry, discard)| entry.until = discard.start);

    let mut analysis = Analysis { calls, history, entries, longest: Vec::new() };
    let (mut dequeues, mut unexpected, mut repeated) = (HashMap::default(), None, None);
    for (index, call) in calls.iter().enumerate() {
        let Action::Dequeue(value) = call.action else { continue };
        let enqueue = enqueues.get(&value).copied();
        match (enqueue.filter(|&i| calls[i].start <= call.end), dequeues.insert(value, index)) {
            (None, _) => _ = unexpected.get_or_insert_with(|| analysis.unexpected(index, enqueue)),
            (Some(enqueue), Some(first)) => {
                repeated.get_or_insert_with(|| analysis.repeated(enqueue, first, index));
            }
            (Some(enqueue), None) => {
                let (from, until) = (calls[enqueue].end, call.start);
                analysis.entries.push(Entry { enqueue, dequeue: Some(index), from, until });
            }
        }
    }
    if unexpected.is_some() || repeated.is_some() {
        return Some(unexpected.into_iter().chain(repeated).collect());
    }
    let Analysis { entries, longest, .. } = &mut analysis;
    entries.sort_by_key(|entry| entry.from);
    for (position, entry) in entries.iter().enumerate() {
        let rival = longest.last().filter(|&&rival| entries[rival].until >= entry.until);
        longest.push(rival.copied().unwrap_or(position));
    }
    Some(analysis.overtaking().into_iter().chain(analysis.false_empty()).collect())
}

impl Analysis<'_> {
    fn label(&self, index: usize) -> String {
        self.history.op_label(self.calls[index].row)
    }

    fn defect(&self, name: &'static str, core: Vec<usize>, text: String) -> Defect {
        let finding = Finding::new(name, core.iter().map(|&i| self.calls[i].row), text);
        (core, finding)
    }

    fn unexpected(&self, dequeue: usize, later: Option<usize>) -> Defect {
        let (history, row) = (self.history, self.calls[dequeue].row);
        let failed = (0..history.len()).find(|&other| {
            history.outcome[other] == Outcome::Failed
                && (history.key[other], history.input[other])
                    == (history.key[row], history.output[row])
        });
        let (name, cause) = match (failed, later) {
            (_, Some(later)) => ("future-read", Some(self.calls[later].row)),
            (Some(_), None) => ("aborted-read", failed),
            (None, None) => ("unwritten-value", None),
        };
        let text = format!(
            "No operation that could have enqueued that value had begun when op {} completed.",
            self.label(dequeue)
        );
        (vec![dequeue], Finding::new(name, cause.into_iter().chain([row]), text))
    }

    fn repeated(&self, enqueue: usize, first: usize, second: usize) -> Defect {
        let text = "The value was enqueued once, and dequeued twice.".to_owned();
        self.defect("duplicate-dequeue", vec![enqueue, first, second], text)
    }

    /// Of the values that were in the queue before `time`, the value that stays longest.
    fn longest_before(&self, time: u64) -> Option<usize> {
        self.longest[..self.entries.partition_point(|entry| entry.from < time)].last().copied()
    }

    /// The enqueues that keep the queue busy during the `chain`, and the dequeues that end it.
    fn evidence(&self, chain: &[usize]) -> Vec<usize> {
        let entries = || chain.iter().map(|&position| &self.entries[position]);
        let mut calls =
            Vec::from_iter(entries().flat_map(|s| s.dequeue.into_iter().chain([s.enqueue])));
        // A value that nobody got is still there only because earlier values used up the timeouts.
        if let Some(&last) = chain.iter().rfind(|&&entry| self.entries[entry].dequeue.is_none()) {
            let earlier = self.entries[..last].iter().filter(|entry| entry.dequeue.is_none());
            let discards =
                (0..self.calls.len()).filter(|&i| self.calls[i].action == Action::Discard);
            calls.extend(
                earlier.zip(discards).flat_map(|(entry, discard)| [entry.enqueue, discard]),
            );
        }
        calls
    }

    fn overtaking(&self) -> Option<Defect> {
        let (ahead, behind, dequeue) = self.entries.iter().find_map(|behind| {
            let dequeue = behind.dequeue?;
            let ahead = self.longest_before(self.calls[behind.enqueue].start)?;
            (self.calls[dequeue].end < self.entries[ahead].until)
                .then_some((ahead, behind, dequeue))
        })?;
        let mut core = self.evidence(&[ahead]);
        core.extend([behind.enqueue, dequeue]);
        let ahead = &self.entries[ahead];
        let name = if ahead.dequeue.is_some() { "out-of-order" } else { "lost-enqueue" };
        let text = format!(
            "Op {} completed before op {} began, so its value was ahead. But too few dequeues \
             that could have taken it had begun when op {} completed.",
            self.label(ahead.enqueue),
            self.label(behind.enqueue),
            self.label(dequeue),
        );
        Some(self.defect(name, core, text))
    }

    fn false_empty(&self) -> Option<Defect> {
        // Calls are sorted by start, so the first instant at which the queue can be empty only grows.
        let mut gap = 0;
        let queued_at = |time| self.longest_before(time).filter(|&s| self.entries[s].until > time);
        let empty = self.calls.iter().position(|call| {
            gap = call.start.max(gap);
            while let Some(entry) = queued_at(gap) {
                gap = self.entries[entry].until;
            }
            call.action == Action::FindEmpty && gap > call.end
        })?;
        let next = |&entry: &usize| {
            Some(self.entries[entry].until)
                .filter(|&t| t <= self.calls[empty].end)
                .and_then(queued_at)
        };
        let chain = Vec::from_iter(std::iter::successors(queued_at(self.calls[empty].start), next));
        let mut core = self.evidence(&chain);
        core.push(empty);
        let is_lost = chain.iter().any(|&entry| self.entries[entry].dequeue.is_none());
        let text = format!(
            "Op {} found the queue empty, but at every instant of that call it held a value that \
             no dequeue could yet have taken.",
            self.label(empty)
        );
        Some(self.defect(if is_lost { "lost-enqueue" } else { "false-empty" }, core, text))
    }
}
