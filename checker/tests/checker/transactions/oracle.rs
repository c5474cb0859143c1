//! Decides small histories by running their transactions in every order. It knows no graphs.

use landfall_checker::{Consistency, Model};

use super::simulation::{Outcome, Step, Txn};

pub fn is_valid(txns: &[Txn], model: Model, level: Consistency) -> bool {
    let oracle = Oracle { txns, has_lists: model == Model::ListAppend, level };
    let candidates = txns.iter().filter(|txn| txn.outcome != Outcome::Failed);
    oracle.can_finish(&mut Vec::new(), &candidates.collect::<Vec<_>>())
}

struct Oracle<'a> {
    txns: &'a [Txn],
    has_lists: bool,
    level: Consistency,
}

fn list_after(done: &[&Txn], key: usize) -> Vec<u64> {
    done.iter().flat_map(|txn| txn.writes()).filter(|w| w.0 == key).map(|w| w.1).collect()
}

/// Each answered read, with the transaction's own earlier writes of that key.
fn reads(txn: &Txn) -> impl Iterator<Item = (usize, &[u64], Vec<u64>)> {
    txn.steps.iter().enumerate().filter_map(|(index, step)| match step {
        Step::Read(key, list) if txn.outcome == Outcome::Ok => {
            let so_far = Txn { steps: txn.steps[..index].to_vec(), ..txn.clone() };
            Some((*key, &list[..], list_after(&[&so_far], *key)))
        }
        _ => None,
    })
}

impl<'a> Oracle<'a> {
    /// Transactions of unknown outcome may be left out.
    fn can_finish(&self, done: &mut Vec<&'a Txn>, left: &[&'a Txn]) -> bool {
        if left.iter().all(|txn| txn.outcome == Outcome::Unknown) && self.is_whole(done) {
            return true;
        }
        (0..left.len()).any(|index| {
            let mut rest = left.to_vec();
            let next = rest.remove(index);
            if rest.iter().any(|other| self.must_precede(other, next)) || !self.can_run(done, next)
            {
                return false;
            }
            done.push(next);
            let finished = self.can_finish(done, &rest);
            done.pop();
            finished
        })
    }

    fn must_precede(&self, a: &Txn, b: &Txn) -> bool {
        use Consistency::*;
        let in_session = a.process == b.process && a.start < b.start;
        a.outcome == Outcome::Ok
            && match self.level {
                StrictSerializable | StrongSnapshotIsolation => in_session || a.end < b.start,
                StrongSessionSerializable | StrongSessionSnapshotIsolation => in_session,
                _ => false,
            }
    }

    fn shows(&self, read: &[u64], state: &[u64]) -> bool {
        if self.has_lists { read == state } else { read.last() == state.last() }
    }

    fn can_run(&self, done: &[&Txn], txn: &Txn) -> bool {
        use Consistency::*;
        let reads_from = |snapshot: &[&Txn]| {
            reads(txn).all(|(key, read, own)| {
                self.shows(read, &[list_after(snapshot, key), own].concat())
            })
        };
        match self.level {
            ReadUncommitted => true,
            ReadCommitted => reads(txn).all(|(key, read, own)| {
                let with_own = |count| [&list_after(done, key), &own[..count]].concat();
                (0..=done.len()).any(|count| self.shows(read, &list_after(&done[..count], key)))
                    || (1..=own.len()).any(|count| self.shows(read, &with_own(count)))
            }),
            SnapshotIsolation | StrongSessionSnapshotIsolation | StrongSnapshotIsolation => {
                (0..=done.len()).any(|count| {
                    let clashes = |other: &&Txn| {
                        self.must_precede(other, txn)
                            || other
                                .writes()
                                .any(|theirs| txn.writes().any(|ours| ours.0 == theirs.0))
                    };
                    !done[count..].iter().any(clashes) && reads_from(&done[..count])
                })
            }
            _ => reads_from(done),
        }
    }

    /// Dirty reads may show later transactions, so they are judged at the end.
    fn is_whole(&self, done: &[&Txn]) -> bool {
        if self.level != Consistency::ReadUncommitted {
            return true;
        }
        let everyone: Vec<&Txn> = self.txns.iter().collect();
        let acknowledged: Vec<&Txn> =
            done.iter().copied().filter(|t| t.outcome == Outcome::Ok).collect();
        self.txns.iter().flat_map(reads).all(|(key, read, _)| {
            let (attempted, lasting) = (list_after(&everyone, key), list_after(&acknowledged, key));
            let kept: Vec<u64> = read.iter().copied().filter(|e| lasting.contains(e)).collect();
            read.iter().enumerate().all(|(i, e)| attempted.contains(e) && !read[..i].contains(e))
                && (!self.has_lists || lasting.starts_with(&kept))
        })
    }
}
