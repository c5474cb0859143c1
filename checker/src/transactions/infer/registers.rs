//! A register's reads show who wrote what was read, but little of the order of writes.

use smallvec::SmallVec;

use super::{Key, Version, is_update};
use crate::{
    history::ValueId,
    transactions::claim::{Flaw, Kind, Txn},
};

impl Key<'_> {
    pub(super) fn infer_register(&mut self) {
        let mut readers = vec![SmallVec::<[Txn; 4]>::new(); self.writes.all.len()];
        let mut updaters = vec![None; self.writes.all.len()];
        let (mut initial_readers, mut writes_so_far) = (Vec::new(), 0);
        for own in self.by_transaction() {
            for (index, access) in own.iter().enumerate() {
                if access.is_write {
                    writes_so_far += 1;
                    continue;
                }
                let reader = access.txn;
                if index > 0 && own[index - 1].value != access.value {
                    self.report(Flaw::Internal, reader, reader);
                }
                if access.value == ValueId::NULL {
                    initial_readers.extend((index == 0).then_some(reader));
                    continue;
                }
                let write = self.observe(reader, access.value);
                let Some(write) = write.filter(|_| self.level.reads_committed()) else { continue };
                if self.writes.all[write].txn == reader {
                    if write >= writes_so_far {
                        self.report(Flaw::FutureRead, reader, reader);
                    }
                } else if self.read_from(reader, write) && index == 0 {
                    readers[write].push(reader);
                    updaters[write] = updaters[write].or(is_update(own).then_some(reader));
                }
            }
        }
        if !self.level.reads_one_state() {
            return;
        }
        self.find_lost_updates(|value| value);

        let finals: Vec<usize> = self.writes.finals().collect();
        let writers: Vec<Txn> = finals.iter().map(|&write| self.writes.all[write].txn).collect();
        self.link_all(&initial_readers, &writers);
        for (write, writer) in finals.into_iter().zip(writers) {
            let readers = std::mem::take(&mut readers[write]);
            if let Some(updater) = updaters[write] {
                readers.iter().for_each(|&reader| self.link(reader, updater, Kind::ReadWrite));
            }
            self.evidence.unordered.push(Version { key: self.id, writer, readers });
        }
    }
}
