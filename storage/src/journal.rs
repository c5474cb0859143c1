//! Every change to a volume, in order, within a bound.

use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    ops::RangeInclusive,
};

use landfall_protocol::{Nanos, Persistence};

use crate::{
    change::{Change, Edit, Entry},
    contents::PAGE,
    disk::{Disk, Position},
    tree::Tree,
};

/// A cut replays one part in so many of the journal, if there is room for that many checkpoints.
const CHECKPOINTS: usize = 32;
const FEWEST_BETWEEN_CHECKPOINTS: usize = 64;

/// It can be cut at any time from [`Self::earliest`] on.
pub struct Journal {
    /// What came before the entries.
    pub(crate) base: Disk,
    pub(crate) entries: VecDeque<Entry>,
    earliest: Nanos,
    /// What the entries take in memory.
    bytes: u64,
    bound: u64,
    has_overflowed: bool,
    /// Each with the bytes of the pages that only it may hold. Those have a bound of their own.
    checkpoints: BTreeMap<Position, (Disk, u64)>,
    /// The disk as it was when it was last asked for.
    latest: Option<Disk>,
    /// Times at which a sync had returned, and its pages had not all arrived.
    unsettled: Vec<RangeInclusive<Nanos>>,
}

impl Journal {
    pub(crate) fn new(tree: Tree, persistence: Persistence, bound: u64, earliest: Nanos) -> Self {
        let (entries, bytes, has_overflowed, checkpoints, latest, unsettled) = Default::default();
        let base = Disk::new(tree, persistence);
        Self {
            base,
            entries,
            earliest,
            bytes,
            bound,
            has_overflowed,
            checkpoints,
            latest,
            unsettled,
        }
    }

    /// Compaction has taken away the cuts before this time.
    pub fn earliest(&self) -> Nanos {
        self.earliest
    }

    /// What it takes in memory. That is within its bound.
    pub fn bytes(&self) -> u64 {
        self.bytes + self.base.bytes
    }

    /// Whether unsynced changes alone have passed the bound, so that they had to count as synced.
    pub fn has_overflowed(&self) -> bool {
        self.has_overflowed
    }

    /// Whether it is certain what came before a cut whose time can be off by `margin`.
    pub fn can_be_cut(&self, at: Nanos, margin: Nanos) -> bool {
        let (from, to) = (at.saturating_sub(margin), at.saturating_add(margin));
        from >= self.earliest
            && self.count_until(from) == self.count_until(to)
            && !self.unsettled.iter().any(|span| *span.start() <= to && from <= *span.end())
    }

    /// The disk with every change up to this time.
    pub fn cut(&mut self, at: Nanos) -> Disk {
        let first = self.base.position;
        let spacing = (self.entries.len() / CHECKPOINTS).max(FEWEST_BETWEEN_CHECKPOINTS) as u64;
        let count = self.count_until(at);
        let nearest = self.checkpoints.range(..=first + count as u64).next_back();
        let mut disk = nearest.map_or(&self.base, |(_, (disk, _))| disk).clone();
        let mut due = disk.position + spacing;
        for entry in self.entries.range((disk.position - first) as usize..count) {
            disk.apply(entry);
            if disk.position == due {
                let since = (due - spacing - first) as usize..(due - first) as usize;
                let bytes = PAGE * pages_written(self.entries.range(since));
                if self.checkpoints.values().map(|it| it.1).sum::<u64>() + bytes <= self.bound {
                    self.checkpoints.insert(due, (disk.clone(), bytes));
                    due += spacing;
                }
            }
        }
        disk
    }

    /// The disk with every change.
    pub(crate) fn latest(&mut self) -> &Disk {
        let first = self.base.position;
        let known = self.latest.take().filter(|disk| disk.position >= first);
        let disk = self.latest.insert(known.unwrap_or_else(|| self.base.clone()));
        self.entries.range((disk.position - first) as usize..).for_each(|entry| disk.apply(entry));
        disk
    }

    fn count_until(&self, at: Nanos) -> usize {
        self.entries.partition_point(|entry| entry.stamp.at <= at)
    }

    pub(crate) fn forbid_cuts(&mut self, span: RangeInclusive<Nanos>) {
        self.unsettled.retain(|it| it.start() != span.start() && *it.end() >= self.earliest);
        self.unsettled.push(span);
    }

    /// Past the bound, the oldest entries go into the base, where each sync frees what it covers.
    pub(crate) fn push(&mut self, mut entry: Entry) {
        let latest = self.entries.back().map_or(self.earliest, |last| last.stamp.at);
        entry.stamp.at = entry.stamp.at.max(latest);
        self.bytes += entry.bytes();
        self.entries.push_back(entry);
        while self.bytes() > self.bound {
            let Some(oldest) = self.entries.pop_front() else {
                (self.has_overflowed, self.latest) = (true, None);
                return self.base.sync_all();
            };
            self.base.apply(&oldest);
            self.checkpoints.remove(&self.base.position);
            (self.bytes, self.earliest) = (self.bytes - oldest.bytes(), oldest.stamp.at);
        }
    }
}

fn pages_written<'a>(entries: impl Iterator<Item = &'a Entry>) -> u64 {
    let mut all = HashSet::new();
    for entry in entries {
        if let Change::Edit(id, edit @ Edit::Write { offset, .. }) = &entry.change {
            all.extend((offset / PAGE..edit.length_from(0).div_ceil(PAGE)).map(|page| (*id, page)));
        }
    }
    all.len() as u64
}
