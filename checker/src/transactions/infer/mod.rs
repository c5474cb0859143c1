//! Draws from each key's reads the flaws that they show and the dependencies that they prove.

mod lists;
mod registers;
mod writes;

use foldhash::HashMap;
use smallvec::SmallVec;
use writes::Writes;

use super::{
    Halt,
    claim::{Flaw, FoundFlaw, Kind, Txn},
    decode::Access,
    graph::GraphBuilder,
    level::Level,
};
use crate::{
    History, Model,
    budget::Budget,
    history::{Outcome, ValueId},
    report::VIOLATIONS_SHOWN,
};

/// A transaction's last write of a key, whose place among the others no read shows.
pub(super) struct Version {
    pub key: ValueId,
    pub writer: Txn,
    pub readers: SmallVec<[Txn; 4]>,
}

/// The transactions that back a dependency without being one of its ends.
#[derive(Default)]
pub(super) struct Sources {
    /// For a transaction of unknown outcome, a transaction that read its write.
    pub observers: HashMap<Txn, Txn>,
    /// For each list, the transaction that read the most of it.
    pub longest_readers: HashMap<ValueId, Txn>,
}

#[derive(Default)]
pub(super) struct Evidence {
    pub flaws: Vec<FoundFlaw>,
    pub sources: Sources,
    /// Grouped by key.
    pub unordered: Vec<Version>,
    pub acknowledged_writes: usize,
    /// How many acknowledged writes no read returned.
    pub unseen_writes: usize,
}

/// Fills `evidence` as it goes, so that what was found outlives a limit.
pub(super) fn dependencies(
    (history, model, level): (&History, Model, Level),
    accesses: &[Access],
    evidence: &mut Evidence,
    budget: &Budget,
) -> Result<GraphBuilder, Halt> {
    let (mut builder, mut writes) = (GraphBuilder::new(history.len()), Writes::default());
    for (turn, accesses) in accesses.chunk_by(|a, b| a.key == b.key).enumerate() {
        budget.check_time_rarely(turn)?;
        writes.load(history, accesses)?;
        let (id, builder) = (accesses[0].key, &mut builder);
        let mut key = Key { history, level, id, accesses, writes: &mut writes, builder, evidence };
        match model {
            Model::ListAppend => key.infer_list(),
            _ => key.infer_register(),
        }
        for write in writes.all.iter().filter(|write| write.outcome == Outcome::Ok) {
            evidence.acknowledged_writes += 1;
            evidence.unseen_writes += usize::from(!write.is_seen);
        }
    }
    Ok(builder)
}

/// The work on one key. Edges may touch transactions that turn out not to have committed; the
/// graph drops such edges once all keys are done.
struct Key<'a> {
    history: &'a History,
    level: Level,
    id: ValueId,
    accesses: &'a [Access],
    writes: &'a mut Writes,
    builder: &'a mut GraphBuilder,
    evidence: &'a mut Evidence,
}

impl<'a> Key<'a> {
    fn by_transaction(&self) -> impl Iterator<Item = &'a [Access]> + use<'a> {
        self.accesses.chunk_by(|a, b| a.txn == b.txn)
    }

    fn report(&mut self, flaw: Flaw, reader: Txn, other: Txn) {
        let found = FoundFlaw { flaw, key: self.id, reader, other };
        let known = &mut self.evidence.flaws;
        if flaw.is_forbidden(self.level)
            && known.iter().filter(|known| known.flaw == flaw).count() < VIOLATIONS_SHOWN
            && !known.contains(&found)
        {
            known.push(found);
        }
    }

    fn link(&mut self, from: Txn, to: Txn, kind: Kind) {
        self.builder.link(from, to, kind, self.id);
    }

    /// Notes that a read returned a value, and gives its write if that thereby committed.
    fn observe(&mut self, reader: Txn, value: ValueId) -> Option<usize> {
        let Some(index) = self.writes.find(value) else {
            self.report(Flaw::UnwrittenValue, reader, reader);
            return None;
        };
        let write = &mut self.writes.all[index];
        write.is_seen = true;
        let writer = write.txn;
        match write.outcome {
            Outcome::Ok => Some(index),
            Outcome::Unknown if self.level.reads_committed() => {
                self.evidence.sources.observers.entry(writer).or_insert(reader);
                Some(index)
            }
            Outcome::Unknown => None,
            Outcome::Failed => {
                self.report(Flaw::AbortedRead, reader, writer);
                None
            }
        }
    }

    /// Links a read to the write that it ended on, and says whether that was a finished version.
    fn read_from(&mut self, reader: Txn, write: usize) -> bool {
        let writer = self.writes.all[write].txn;
        self.link(writer, reader, Kind::WriteRead);
        let is_intermediate = writer != reader && !self.writes.is_final(write);
        if is_intermediate {
            self.report(Flaw::IntermediateRead, reader, writer);
        }
        !is_intermediate
    }

    /// Reports transactions that read one version and then both wrote.
    fn find_lost_updates(&mut self, version_of: impl Fn(ValueId) -> ValueId) {
        let updates = self.by_transaction().filter(|own| is_update(own));
        let mut updates: Vec<_> =
            updates.map(|own| (version_of(own[0].value), own[0].txn)).collect();
        updates.sort_unstable();
        for pair in updates.windows(2).filter(|pair| pair[0].0 == pair[1].0) {
            self.report(Flaw::LostUpdate, pair[0].1, pair[1].1);
        }
    }

    /// Puts each of `readers` before each of `writers`, both in ascending order.
    fn link_all(&mut self, readers: &[Txn], writers: &[Txn]) {
        if readers.is_empty() || writers.is_empty() {
            return;
        }
        let hub = self.builder.add_hub();
        readers.iter().for_each(|&reader| self.link(reader, hub, Kind::ReadWrite));
        // Through the hub, a writer that is also a reader would come before itself.
        let (updaters, blind): (Vec<Txn>, Vec<Txn>) =
            writers.iter().partition(|writer| readers.binary_search(writer).is_ok());
        blind.into_iter().for_each(|writer| self.link(hub, writer, Kind::Relay));
        // A second updater is a lost update, which is reported as that.
        if let Some(&updater) = updaters.first() {
            readers.iter().for_each(|&reader| self.link(reader, updater, Kind::ReadWrite));
        }
    }
}

/// Whether a transaction reads a key before it first writes it.
fn is_update(own: &[Access]) -> bool {
    !own[0].is_write && own.iter().any(|access| access.is_write)
}
