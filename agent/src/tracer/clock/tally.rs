//! A clock fault's evidence: the pages' counts, and the gaps and caveats beside them.

use std::{collections::HashMap, time::Duration};

use landfall_agent_common::lease::Lease;
use landfall_protocol::{Evidence, Nanos, monotonic_now, nanos};

use super::page::Page;
use crate::{
    sys::proc::{label, may_have_done_io},
    tracer::stats::{self, JobStats},
};

const FAMILIES: [&str; 2] = ["wall", "monotonic"];
/// A fork may not have been seen yet when its parent ends.
const PAGE_OUTLIVES_HOLDERS: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Tally {
    /// By token.
    pages: HashMap<u64, Counted>,
    /// The least and the greatest shift that each family has shown.
    shifts: [Option<[i64; 2]>; 2],
}

struct Counted {
    page: Page,
    /// The process that it was made for.
    label: String,
    so_far: [u64; 2],
    last_held: Nanos,
}

impl Tally {
    pub fn add(&mut self, token: u64, page: Page, label: String) {
        self.pages
            .insert(token, Counted { page, label, so_far: [0; 2], last_held: monotonic_now() });
    }

    pub fn page(&self, token: u64) -> Option<&Page> {
        self.pages.get(&token).map(|counted| &counted.page)
    }

    pub fn pages(&self) -> impl Iterator<Item = &Page> {
        self.pages.values().map(|counted| &counted.page)
    }

    /// Forgets the pages that no process has had for a while.
    pub fn keep(&mut self, traced: impl Iterator<Item = u64>) {
        let now = monotonic_now();
        for token in traced {
            self.pages.entry(token).and_modify(|counted| counted.last_held = now);
        }
        self.pages.retain(|_, counted| now < counted.last_held + nanos(PAGE_OUTLIVES_HOLDERS));
    }

    pub fn collect(&mut self, lease: &Lease, stats: &mut JobStats) {
        let now = monotonic_now().min(lease.end);
        for Counted { page, label, so_far, .. } in self.pages.values_mut() {
            let counts = page.counts();
            let [landed, spared] =
                [0, 1].map(|at| counts[at].saturating_sub(so_far[at]).min(u32::MAX.into()));
            *so_far = counts;
            stats.spared += spared;
            if landed > 0 {
                stats::add_hits(&mut stats.hits, lease, now, landed);
                stats::add(&mut stats.hits.by_process, label, landed);
            }
            for (family, range) in self.shifts.iter_mut().enumerate() {
                for shift in page.shifts(family) {
                    let [least, greatest] = range.unwrap_or([shift; 2]);
                    *range = Some([least.min(shift), greatest.max(shift)]);
                }
            }
        }
    }

    pub fn read_back(&self) -> Vec<String> {
        let describe = |(family, range): (&str, Option<[i64; 2]>)| {
            let [least, greatest] = range?.map(|shift| format!("{:+.3} s", shift as f64 / 1e9));
            let by = if least == greatest { least } else { format!("{least} to {greatest}") };
            Some(format!("inside the target, the {family} clock was off by {by}"))
        };
        FAMILIES.into_iter().zip(self.shifts).filter_map(describe).collect()
    }
}

/// A process that had the true time for longer was not under the fault as planned, even if idle.
const LONGEST_UNCOVERED: Duration = Duration::from_secs(1);
/// Of gaps and of caveats, so that a job's statistics always fit a frame.
const MAX_LINES: usize = 16;

/// From when to when clocks are wrong.
pub type Window = (Nanos, Nanos);

#[derive(Default)]
pub struct Notes(pub Evidence);

impl Notes {
    pub fn failure(&mut self, pid: u32, verb: &str, error: &anyhow::Error) {
        add(&mut self.0.gaps, format!("cannot {verb} the clock of {}: {error:#}", label(pid)));
    }

    /// The process has been able to read the true time from `since` until now.
    pub fn uncovered(&mut self, pid: u32, since: Option<Nanos>, window: Option<Window>) {
        let Some((since, (start, deadline))) = since.zip(window) else { return };
        let length = deadline.min(monotonic_now()).saturating_sub(since.max(start));
        if length > 0 {
            let matters = length > nanos(LONGEST_UNCOVERED) || may_have_done_io(pid);
            let lines = if matters { &mut self.0.gaps } else { &mut self.0.caveats };
            let (name, length) = (label(pid), length.div_ceil(1_000_000));
            add(lines, format!("{name} had the true time for up to {length} ms of the fault"));
        }
    }

    pub fn catching_up(&mut self, lead: Nanos) {
        let lead = lead as f64 / 1e9;
        let caveat = format!(
            "The monotonic clock was {lead:.1} s ahead at the heal. It runs at half speed for {:.1} s, \
             during which the process stays traced. A new program has the true one at once.",
            2.0 * lead
        );
        add(&mut self.0.caveats, caveat);
    }

    pub fn left_redirected(&mut self, pid: u32) {
        let caveat = "could not be stopped, and keeps a redirect that no longer acts.";
        add(&mut self.0.caveats, format!("{} {caveat}", label(pid)));
    }
}

fn add(lines: &mut Vec<String>, line: String) {
    if lines.len() < MAX_LINES && !lines.contains(&line) {
        lines.push(line);
    }
}
