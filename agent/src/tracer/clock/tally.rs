//! Adds the pages' counts to a job's statistics.

use std::{collections::HashMap, time::Duration};

use landfall_agent_common::lease::{Lease, SLICES};
use landfall_protocol::{Nanos, monotonic_now, nanos};

use super::page::Page;
use crate::tracer::stats::{self, JobStats};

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
                stats.landed += landed;
                stats.first_hit_at.get_or_insert(now);
                stats.last_hit_at = Some(now);
                stats.series.resize(SLICES as usize, 0);
                stats.series[lease.slice(now) as usize] += landed;
                stats::add(&mut stats.by_process, label, landed);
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
