//! Every change to a volume, in order, within a bound.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::RangeInclusive,
};

use landfall_protocol::{Nanos, Persistence};

use crate::{
    change::Entry,
    disk::{Disk, Position},
    tree::Tree,
};

/// A cut replays at most one part in so many of the journal.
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
    checkpoints: BTreeMap<Position, Disk>,
    /// Times at which a sync had returned, and its pages had not all arrived.
    unsettled: Vec<RangeInclusive<Nanos>>,
}

impl Journal {
    pub(crate) fn new(tree: Tree, persistence: Persistence, bound: u64, earliest: Nanos) -> Self {
        let (entries, bytes, has_overflowed, checkpoints, unsettled) = Default::default();
        let base = Disk::new(tree, persistence);
        Self { base, entries, earliest, bytes, bound, has_overflowed, checkpoints, unsettled }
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
        let mut disk = nearest.map_or(&self.base, |(_, disk)| disk).clone();
        let mut due = disk.position + spacing;
        for entry in self.entries.range((disk.position - first) as usize..count) {
            disk.apply(entry);
            if disk.position == due {
                self.checkpoints.insert(disk.position, disk.clone());
                due += spacing;
            }
        }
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
                self.has_overflowed = true;
                return self.base.sync_all();
            };
            self.base.apply(&oldest);
            self.checkpoints.remove(&self.base.position);
            (self.bytes, self.earliest) = (self.bytes - oldest.bytes(), oldest.stamp.at);
        }
    }
}
