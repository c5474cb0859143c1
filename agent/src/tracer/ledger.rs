//! What became of each trap.

use std::collections::BTreeMap;

use landfall_agent_common::lease::{Lease, SLICES};
use landfall_protocol::{Nanos, monotonic_now};
use serde::{Deserialize, Serialize};

/// Names kept per breakdown, so that a ledger always fits a frame.
const NAMES_KEPT: usize = 32;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Ledger {
    /// Traps that reached the tracer.
    pub stops: u64,
    pub landed: u64,
    pub spared: u64,
    /// Traps that arrived too late to change the result.
    pub missed: u64,
    pub first_hit_at: Option<Nanos>,
    pub last_hit_at: Option<Nanos>,
    pub series: Vec<u64>,
    pub by_file: BTreeMap<String, u64>,
    pub by_process: BTreeMap<String, u64>,
    /// Selected calls on files that the glob does not match.
    pub other_files: BTreeMap<String, u64>,
    /// The tracer finished in order, and filled in the fields below.
    pub complete: bool,
    pub deaths: u64,
    pub saw_continue: bool,
    /// Processes that somebody else had stopped when the tracer let go.
    pub paused: Vec<u32>,
}

impl Ledger {
    pub fn count_landing(&mut self, lease: &Lease, file: Option<String>, process: String) {
        let now = monotonic_now();
        self.landed += 1;
        self.first_hit_at.get_or_insert(now);
        self.last_hit_at = Some(now);
        self.series.resize(SLICES as usize, 0);
        self.series[lease.slice(now) as usize] += 1;
        count(&mut self.by_file, file);
        count(&mut self.by_process, Some(process));
    }

    pub fn count_other_file(&mut self, file: Option<String>) {
        count(&mut self.other_files, file);
    }

    /// The spared and the escaped among the kernel's `trapped`.
    ///
    /// A trap that never arrived was either discarded by a SIGCONT, and the call succeeded, or
    /// died with its thread. It counts as spared only where death is the sole explanation.
    pub fn settle(&self, trapped: u64) -> (u64, u64) {
        let unseen = trapped.saturating_sub(self.stops);
        let died_first = if self.saw_continue { 0 } else { unseen.min(self.deaths) };
        (self.spared + died_first, self.missed + unseen - died_first)
    }
}

fn count(counts: &mut BTreeMap<String, u64>, name: Option<String>) {
    let name = name.unwrap_or_else(|| "(no file)".into());
    let has_room = counts.len() < NAMES_KEPT || counts.contains_key(&name);
    *counts.entry(if has_room { name } else { "(others)".into() }).or_default() += 1;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_trap_is_spared_only_if_a_death_alone_explains_it() {
        let ledger = Ledger { stops: 10, landed: 10, deaths: 1, ..Ledger::default() };
        assert_eq!(ledger.settle(10), (0, 0));
        assert_eq!(ledger.settle(11), (1, 0));
        assert_eq!(ledger.settle(13), (1, 2));
        assert_eq!(Ledger { saw_continue: true, ..ledger }.settle(11), (0, 1));
    }

    #[test]
    fn a_breakdown_stays_small_and_still_adds_up() {
        let mut ledger = Ledger::default();
        (0..100).for_each(|number| ledger.count_other_file(Some(format!("/{number}"))));
        assert_eq!(ledger.other_files.len(), NAMES_KEPT + 1);
        assert_eq!(ledger.other_files.values().sum::<u64>(), 100);
    }
}
