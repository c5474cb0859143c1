//! The statistics of one fault in the tracer: what became of its calls.

use std::collections::{BTreeMap, BTreeSet};

use landfall_agent_common::lease::{Lease, SLICES};
use landfall_protocol::{Evidence, Nanos, monotonic_now};
use serde::{Deserialize, Serialize};

/// Names kept per breakdown, so that the statistics always fit a frame.
const NAMES_KEPT: usize = 32;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct JobStats {
    /// Traps that reached the tracer.
    pub stops: u64,
    /// The calls that landed: when, on which files, and whose.
    pub hits: Evidence,
    pub spared: u64,
    /// Calls that the effect could not be given, and why.
    pub escaped: u64,
    pub escape_reasons: BTreeSet<String>,
    /// Some call was given an invalid argument rather than skipped, because of a seccomp filter.
    pub met_seccomp_filter: bool,
    /// Selected calls on files that the glob does not match.
    pub other_files: BTreeMap<String, u64>,
    pub total_hold: Nanos,
    pub longest_hold: Nanos,
    /// Threads that ended.
    pub deaths: u64,
    /// A SIGCONT discards pending traps, and a signal handler can get in before one.
    pub traps_were_lost: bool,
    /// Another fault trapped the same calls, so `stops` holds some of its traps too.
    pub shared_traps: bool,
    /// For a clock: what was read back, and the gaps and caveats.
    pub notes: Evidence,
    /// The tracer stays, for the waits on a monotonic clock that is still ahead.
    pub lingers: bool,
    /// The fault ended in order.
    pub complete: bool,
    /// If the tracer ends with it: the processes that somebody else had stopped by then.
    pub stopped_at_exit: Option<Vec<u32>>,
}

/// Who made a call.
#[derive(Clone)]
pub struct Caller {
    pub process: String,
    pub thread: String,
}

impl JobStats {
    pub fn count_landing(&mut self, lease: &Lease, file: Option<&str>, caller: &Caller) {
        add_hits(&mut self.hits, lease, monotonic_now(), 1);
        file.into_iter().for_each(|file| add(&mut self.hits.by_file, file, 1));
        add(&mut self.hits.by_process, &caller.process, 1);
        add(&mut self.hits.by_thread, &caller.thread, 1);
    }

    pub fn count_hold(&mut self, held: Nanos) {
        self.total_hold += held;
        self.longest_hold = self.longest_hold.max(held);
    }

    pub fn count_escape(&mut self, reason: &str) {
        self.escaped += 1;
        self.escape_reasons.insert(reason.into());
    }

    /// The spared and the escaped among the kernel's `trapped`.
    ///
    /// A trap that never arrived was either lost, and the call went on as it was, or died with its
    /// thread. It counts as spared only where death is the sole explanation.
    pub fn settle(&self, trapped: u64) -> (u64, u64) {
        let unseen = trapped.saturating_sub(self.stops);
        let died_first = if self.traps_were_lost { 0 } else { unseen.min(self.deaths) };
        (self.spared + died_first, unseen - died_first + self.escaped)
    }
}

/// Counts landings, also in the series over the lease's window.
pub fn add_hits(evidence: &mut Evidence, lease: &Lease, at: Nanos, count: u64) {
    if count > 0 {
        evidence.add_landed(count, at);
        evidence.series.landed.resize(SLICES as usize, 0);
        evidence.series.landed[lease.slice(at) as usize] += count;
    }
}

/// Adds to a breakdown, which stays small and still adds up.
pub fn add(counts: &mut BTreeMap<String, u64>, name: &str, amount: u64) {
    if let Some(count) = counts.get_mut(name) {
        *count += amount;
    } else {
        let name = if counts.len() < NAMES_KEPT { name } else { "(others)" };
        *counts.entry(name.into()).or_default() += amount;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_trap_is_spared_only_if_a_death_alone_explains_it() {
        let stats = JobStats { stops: 10, deaths: 1, ..JobStats::default() };
        assert_eq!(stats.settle(10), (0, 0));
        assert_eq!(stats.settle(11), (1, 0));
        assert_eq!(stats.settle(13), (1, 2));
        assert_eq!(JobStats { traps_were_lost: true, ..stats }.settle(11), (0, 1));
    }

    #[test]
    fn a_breakdown_stays_small_and_still_adds_up() {
        let mut counts = BTreeMap::new();
        (0..100).for_each(|number| add(&mut counts, &format!("/{number}"), 1));
        assert_eq!((counts.len(), counts.values().sum::<u64>()), (NAMES_KEPT + 1, 100));
    }
}
