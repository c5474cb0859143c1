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
type Fault = (Vec<usize>, Finding);

/// One value's time in the queue.
struct Stay {
    enqueue: usize,
    dequeue: Option<usize>,
    /// It is certainly in the queue after `from` and before `until`.
    from: u64,
    until: u64,
}

struct Traffic<'a> {
    calls: &'a [Call<Action>],
    history: &'a History,
    /// Sorted by `from`.
    stays: Vec<Stay>,
    /// For each stay, the position of the one that lasts longest among it and those before it.
    longest: Vec<usize>,
}

/// The first fault of each kind, or `None` if a dequeued value was enqueued twice.
pub fn faults(calls: &[Call<Action>], history: &History) -> Option<Vec<Fault>> {
    let (mut enqueues, mut stays) = (HashMap::default(), Vec::new());
    for (index, call) in calls.iter().enumerate() {
        match call.action {
            Action::Enqueue(UNSEEN) if call.required => {
                stays.push(Stay { enqueue: index, dequeue: None, from: call.end, until: NEVER });
            }
            Action::Enqueue(UNSEEN) => {}
            Action::Enqueue(value) if enqueues.insert(value, index).is_some() => return None,
            _ => {}
        }
    }
    stays.sort_by_key(|stay| stay.from);
    let discards = calls.iter().filter(|call| call.action == Action::Discard);
    stays.iter_mut().zip(discards).for_each(|(stay, discard)| stay.until = discard.start);

    let mut traffic = Traffic { calls, history, stays, longest: Vec::new() };
    let (mut dequeues, mut unexpected, mut repeated) = (HashMap::default(), None, None);
    for (index, call) in calls.iter().enumerate() {
        let Action::Dequeue(value) = call.action else { continue };
        let enqueue = enqueues.get(&value).copied();
        match (enqueue.filter(|&i| calls[i].start <= call.end), dequeues.insert(value, index)) {
            (None, _) => _ = unexpected.get_or_insert_with(|| traffic.unexpected(index, enqueue)),
            (Some(enqueue), Some(first)) => {
                repeated.get_or_insert_with(|| traffic.repeated(enqueue, first, index));
            }
            (Some(enqueue), None) => {
                let (from, until) = (calls[enqueue].end, call.start);
                traffic.stays.push(Stay { enqueue, dequeue: Some(index), from, until });
            }
        }
    }
    if unexpected.is_some() || repeated.is_some() {
        return Some(unexpected.into_iter().chain(repeated).collect());
    }
    let Traffic { stays, longest, .. } = &mut traffic;
    stays.sort_by_key(|stay| stay.from);
    for (position, stay) in stays.iter().enumerate() {
        let rival = longest.last().filter(|&&rival| stays[rival].until >= stay.until);
        longest.push(rival.copied().unwrap_or(position));
    }
    Some(traffic.overtaking().into_iter().chain(traffic.false_empty()).collect())
}

impl Traffic<'_> {
    fn label(&self, index: usize) -> String {
        self.history.op_label(self.calls[index].row)
    }

    fn fault(&self, name: &'static str, core: Vec<usize>, text: String) -> Fault {
        let finding = Finding::new(name, core.iter().map(|&i| self.calls[i].row), text);
        (core, finding)
    }

    fn unexpected(&self, dequeue: usize, later: Option<usize>) -> Fault {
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

    fn repeated(&self, enqueue: usize, first: usize, second: usize) -> Fault {
        let text = "The value was enqueued once, and dequeued twice.".to_owned();
        self.fault("duplicate-dequeue", vec![enqueue, first, second], text)
    }

    /// Of the values that were in the queue before `time`, the one that stays longest.
    fn longest_before(&self, time: u64) -> Option<usize> {
        self.longest[..self.stays.partition_point(|stay| stay.from < time)].last().copied()
    }

    /// The enqueues that keep the queue busy during the `chain`, and the dequeues that end it.
    fn evidence(&self, chain: &[usize]) -> Vec<usize> {
        let stays = || chain.iter().map(|&position| &self.stays[position]);
        let mut calls =
            Vec::from_iter(stays().flat_map(|s| s.dequeue.into_iter().chain([s.enqueue])));
        // A value that nobody got is still there only because earlier ones used up the timeouts.
        if let Some(&last) = chain.iter().rfind(|&&stay| self.stays[stay].dequeue.is_none()) {
            let earlier = self.stays[..last].iter().filter(|stay| stay.dequeue.is_none());
            let discards =
                (0..self.calls.len()).filter(|&i| self.calls[i].action == Action::Discard);
            calls.extend(earlier.zip(discards).flat_map(|(stay, discard)| [stay.enqueue, discard]));
        }
        calls
    }

    fn overtaking(&self) -> Option<Fault> {
        let (ahead, behind, dequeue) = self.stays.iter().find_map(|behind| {
            let dequeue = behind.dequeue?;
            let ahead = self.longest_before(self.calls[behind.enqueue].start)?;
            (self.calls[dequeue].end < self.stays[ahead].until).then_some((ahead, behind, dequeue))
        })?;
        let mut core = self.evidence(&[ahead]);
        core.extend([behind.enqueue, dequeue]);
        let ahead = &self.stays[ahead];
        let name = if ahead.dequeue.is_some() { "out-of-order" } else { "lost-enqueue" };
        let text = format!(
            "Op {} completed before op {} began, so its value was ahead. But too few dequeues \
             that could have taken it had begun when op {} completed.",
            self.label(ahead.enqueue),
            self.label(behind.enqueue),
            self.label(dequeue),
        );
        Some(self.fault(name, core, text))
    }

    fn false_empty(&self) -> Option<Fault> {
        // Calls are sorted by start, so the first instant at which the queue can be empty only grows.
        let mut gap = 0;
        let outlasting = |time| self.longest_before(time).filter(|&s| self.stays[s].until > time);
        let empty = self.calls.iter().position(|call| {
            gap = call.start.max(gap);
            while let Some(stay) = outlasting(gap) {
                gap = self.stays[stay].until;
            }
            call.action == Action::FindEmpty && gap > call.end
        })?;
        let next = |&stay: &usize| {
            Some(self.stays[stay].until)
                .filter(|&t| t <= self.calls[empty].end)
                .and_then(outlasting)
        };
        let chain =
            Vec::from_iter(std::iter::successors(outlasting(self.calls[empty].start), next));
        let mut core = self.evidence(&chain);
        core.push(empty);
        let is_lost = chain.iter().any(|&stay| self.stays[stay].dequeue.is_none());
        let text = format!(
            "Op {} found the queue empty, but at every instant of that call it held a value that \
             no dequeue could yet have taken.",
            self.label(empty)
        );
        Some(self.fault(if is_lost { "lost-enqueue" } else { "false-empty" }, core, text))
    }
}
