//! Which calls count as final.

use indexmap::IndexMap;

use crate::{
    history::{Outcome, ValueId},
    invariants::{call::Call, claim::Ref},
};

pub(super) const NO_FINAL_READ: &str =
    "there is no final read: none began after the last acknowledged write";

pub(super) fn observations<'a>(calls: &'a [Call]) -> impl Iterator<Item = Ref<'a>> + Clone {
    calls.iter().filter(|call| call.is_observation())
}

pub(super) fn acknowledged<'a>(calls: &'a [Call]) -> impl Iterator<Item = Ref<'a>> + Clone {
    calls.iter().filter(|call| call.is_acknowledged_change())
}

pub(super) fn possible<'a>(calls: &'a [Call]) -> impl Iterator<Item = Ref<'a>> + Clone {
    calls.iter().filter(|call| call.is_possible_change())
}

/// The calls that no other of them follows.
pub(super) fn last<'a>(calls: impl Iterator<Item = Ref<'a>> + Clone) -> Vec<Ref<'a>> {
    let last_start = calls.clone().map(|call| call.start).max().unwrap_or(0);
    calls.filter(|call| call.end >= last_start).collect()
}

/// The `reads` that follow every acknowledged change, and that no other of them follows.
pub(super) fn final_reads<'a>(
    calls: &'a [Call],
    reads: impl Iterator<Item = Ref<'a>> + Clone,
) -> Vec<Ref<'a>> {
    let settled = acknowledged(calls).map(|call| call.end).max();
    last(reads.filter(move |read| Some(read.start) > settled))
}

/// Each node's last read, if that began after every change was answered or, if never, sent.
pub(super) fn last_read_by_node<'a>(calls: &'a [Call]) -> Vec<Ref<'a>> {
    let last_sign = |call: Ref| if call.outcome == Outcome::Ok { call.end } else { call.start };
    let settled = possible(calls).map(last_sign).max();
    let mut by_node = IndexMap::<ValueId, Ref>::new();
    for read in observations(calls) {
        if read.node != ValueId::NULL && Some(read.start) > settled {
            let latest = by_node.entry(read.node).or_insert(read);
            if read.start >= latest.start {
                *latest = read;
            }
        }
    }
    by_node.into_values().collect()
}
