//! A list's longest read gives the order of all the appends in it, and the rest come later.

use std::borrow::Cow;

use foldhash::HashSet;

use super::{Key, Version};
use crate::{
    history::{Outcome, ValueId},
    transactions::{
        claim::{Flaw, Kind, Txn},
        decode::Access,
        level::Isolation,
    },
};

struct Read<'a> {
    txn: Txn,
    list: Cow<'a, [ValueId]>,
}

/// The order that the longest read shows.
struct KnownOrder<'a> {
    list: &'a [ValueId],
    /// The write of each element, unless the element is flawed.
    writes: Vec<Option<usize>>,
    /// For each write, where in the list it is.
    places: Vec<Option<usize>>,
}

impl<'a> Key<'a> {
    pub(super) fn infer_list(&mut self) {
        let reads = self.reads();
        let longest = reads.iter().rev().max_by_key(|read| read.list.len());
        let order = self.follow(longest);
        if let Some(longest) = longest {
            self.evidence.sources.longest_readers.insert(self.id, longest.txn);
            for read in reads.iter().filter(|read| !order.list.starts_with(&read.list)) {
                self.report(Flaw::ForkedReads, read.txn, longest.txn);
                self.inspect(read.txn, &read.list);
            }
        }

        let last = order.writes.iter().flatten().next_back().map(|&last| self.writes.all[last].txn);
        let unseen = self.writes.finals().filter(|&write| order.places[write].is_none());
        let mut later: Vec<Txn> = unseen.map(|write| self.writes.all[write].txn).collect();
        if let Some(last) = last {
            later.retain(|&writer| writer != last);
            later.iter().for_each(|&writer| self.link(last, writer, Kind::WriteWrite));
        }
        if self.level.reads_committed() {
            let mut up_to_date = Vec::new();
            self.by_transaction().for_each(|own| self.link_reads(own, &order, &mut up_to_date));
            self.link_all(&up_to_date, &later);
        }
        if self.level.reads_one_state() {
            self.by_transaction().for_each(|own| self.check_own_view(own));
            let values = &self.history.values;
            let is_empty = |list| values.as_list(list).is_none_or(<[_]>::is_empty);
            self.find_lost_updates(|list| if is_empty(list) { ValueId::NULL } else { list });
        }
        // Any serial order suits unread appends, but under snapshots they must also not overlap.
        if self.level.isolation == Isolation::Snapshot {
            let version = |writer| Version { key: self.id, writer, readers: Default::default() };
            self.evidence.unordered.extend(later.into_iter().map(version));
        }
    }

    fn elements(&self, read: &Access) -> &'a [ValueId] {
        self.history.values.as_list(read.value).unwrap_or_default()
    }

    /// Where reads may be dirty, they are cut down to the acknowledged appends: others may have
    /// been rolled back.
    fn reads(&mut self) -> Vec<Read<'a>> {
        let mut reads = Vec::with_capacity(self.accesses.len() - self.writes.all.len());
        for access in self.accesses.iter().filter(|access| !access.is_write) {
            let mut list = Cow::Borrowed(self.elements(access));
            if !self.level.reads_committed() {
                self.inspect(access.txn, &list);
                let writes = &self.writes;
                let is_acknowledged = |element: &ValueId| {
                    writes.find(*element).is_some_and(|i| writes.all[i].outcome == Outcome::Ok)
                };
                if !list.iter().all(is_acknowledged) {
                    list.to_mut().retain(is_acknowledged);
                }
            }
            reads.push(Read { txn: access.txn, list });
        }
        reads
    }

    /// Checks the elements of a read that the longest read does not vouch for.
    fn inspect(&mut self, reader: Txn, list: &[ValueId]) {
        let mut met = HashSet::with_capacity_and_hasher(list.len(), Default::default());
        for &element in list {
            self.observe(reader, element);
            if !met.insert(element) {
                self.report(Flaw::DuplicateElements, reader, reader);
            }
        }
    }

    /// Checks the elements of the longest read, and links each writer to the next.
    fn follow<'r>(&mut self, longest: Option<&'r Read>) -> KnownOrder<'r> {
        let mut places = vec![None; self.writes.all.len()];
        let Some(&Read { txn: reader, ref list }) = longest else {
            return KnownOrder { list: &[], writes: Vec::new(), places };
        };
        let (mut writes, mut previous) = (Vec::with_capacity(list.len()), None);
        for (place, &element) in list.iter().enumerate() {
            let mut write = self.observe(reader, element);
            if write.take_if(|write| places[*write].is_some()).is_some() {
                self.report(Flaw::DuplicateElements, reader, reader);
            }
            writes.push(write);
            let Some(write) = write else { continue };
            places[write] = Some(place);
            let writer = self.writes.all[write].txn;
            if write > 0 && !self.writes.is_final(write - 1) && places[write - 1].is_none() {
                self.report(Flaw::ReorderedAppends, reader, writer);
            }
            if let Some(previous) = previous.replace(writer) {
                self.link(previous, writer, Kind::WriteWrite);
            }
        }
        KnownOrder { list, writes, places }
    }

    /// Puts each read after the last append that it saw and before the first that it missed. If
    /// the read missed no append in `order`, its transaction joins `up_to_date`.
    fn link_reads(&mut self, own: &[Access], order: &KnownOrder, up_to_date: &mut Vec<Txn>) {
        let mut next_append = None;
        for access in own.iter().rev() {
            if access.is_write {
                next_append = Some(access.value);
                continue;
            }
            let (reader, list) = (access.txn, self.elements(access));
            if next_append.is_some_and(|element| list.contains(&element)) {
                self.report(Flaw::FutureRead, reader, reader);
            }
            let last = list.last().and_then(|&element| self.writes.find(element));
            let last = last.filter(|&write| self.writes.all[write].outcome != Outcome::Failed);
            let is_version = last.is_none_or(|write| self.read_from(reader, write));
            if !(is_version && self.level.reads_one_state() && order.list.starts_with(list)) {
                continue;
            }
            match order.writes.get(list.len()) {
                Some(&Some(next)) => self.link(reader, self.writes.all[next].txn, Kind::ReadWrite),
                Some(None) => {}
                None => up_to_date.push(reader),
            }
        }
    }

    /// A read must be the transaction's previous read, if any, plus its appends since.
    fn check_own_view(&mut self, own: &[Access]) {
        let (mut known, mut appends_from) = (None, 0);
        for (index, read) in own.iter().enumerate().filter(|(_, access)| !access.is_write) {
            let (list, appends) = (self.elements(read), &own[appends_from..index]);
            let (base, end) = list.split_at(list.len().saturating_sub(appends.len()));
            if !end.iter().eq(appends.iter().map(|append| &append.value))
                || known.is_some_and(|known| known != base)
            {
                self.report(Flaw::Internal, read.txn, read.txn);
            }
            (known, appends_from) = (Some(list), index + 1);
        }
    }
}
