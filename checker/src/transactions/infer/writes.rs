//! The writes of one key, found by their values.

use foldhash::HashMap;

use crate::{
    Error, History,
    history::{Outcome, ValueId},
    transactions::{claim::Txn, decode::Access},
};

pub(super) struct Write {
    pub txn: Txn,
    pub outcome: Outcome,
    pub is_seen: bool,
}

#[derive(Default)]
pub(super) struct Writes {
    /// By transaction, and then in its own order.
    pub all: Vec<Write>,
    by_value: HashMap<ValueId, usize>,
}

impl Writes {
    /// Replaces the previous key's writes. A value may be tried again after a definite failure.
    pub fn load(&mut self, history: &History, accesses: &[Access]) -> Result<(), Error> {
        self.all.clear();
        self.by_value.clear();
        // Clearing costs as much as the capacity, which one huge key must not set for all.
        self.by_value.shrink_to(accesses.len().max(64));
        for &Access { txn, key, value, .. } in accesses.iter().filter(|access| access.is_write) {
            let (index, outcome) = (self.all.len(), history.outcome[txn as usize]);
            self.all.push(Write { txn, outcome, is_seen: false });
            let known = self.by_value.entry(value).or_insert(index);
            let earlier = &self.all[*known];
            if earlier.outcome == Outcome::Failed {
                *known = index;
            } else if *known != index && outcome != Outcome::Failed {
                let [key, value] = [key, value].map(|id| history.values.to_json(id));
                let cause = format!(
                    "writes {value} to key {key}, as op {} already does; \
                     values must be unique within a key",
                    history.op_label(earlier.txn as usize)
                );
                return Err(history.malformed(txn as usize, cause));
            }
        }
        Ok(())
    }

    pub fn find(&self, value: ValueId) -> Option<usize> {
        self.by_value.get(&value).copied()
    }

    /// Whether its transaction writes the key no further.
    pub fn is_final(&self, write: usize) -> bool {
        self.all.get(write + 1).is_none_or(|next| next.txn != self.all[write].txn)
    }

    /// The last write of each transaction that may have committed.
    pub fn finals(&self) -> impl Iterator<Item = usize> {
        (0..self.all.len()).filter(|&i| self.is_final(i) && self.all[i].outcome != Outcome::Failed)
    }
}
