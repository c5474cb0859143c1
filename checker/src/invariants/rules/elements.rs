//! What sets, queues and logs have in common: no unwritten value appears, and no value is lost.

use foldhash::{HashMap, HashSet};

use super::timeline::{acknowledged, final_reads, observations, possible};
use crate::{
    budget::Limit,
    history::{Outcome, ValueId},
    invariants::{
        call::Call,
        claim::{Claim, Ref},
        context::Context,
    },
};

/// For each key and value, the write with the best chance to explain a read of it.
pub(super) struct Sources<'a>(HashMap<(ValueId, ValueId), Ref<'a>>);

impl<'a> Sources<'a> {
    pub fn new(calls: &'a [Call]) -> Self {
        let cost = |write: Ref| (write.outcome == Outcome::Failed, write.start);
        let mut best = HashMap::default();
        for write in calls.iter().filter(|call| call.is_change()) {
            let known = best.entry((write.key, write.value)).or_insert(write);
            if cost(write) < cost(known) {
                *known = write;
            }
        }
        Self(best)
    }

    /// The claim against `read`, if no write can have given it `value`.
    pub fn unwritten(&self, read: Ref<'a>, value: ValueId) -> Option<Claim<'a>> {
        let attempt = self.0.get(&(read.key, value)).copied();
        let explains = |write: Ref| write.outcome != Outcome::Failed && !read.precedes(write);
        (!attempt.is_some_and(explains)).then_some(Claim::Unwritten { read, value, attempt })
    }
}

pub(super) fn find_unwritten(context: &mut Context, calls: &[Call]) -> Result<(), Limit> {
    find_unwritten_except(None, context, calls)
}

/// `blank` stands in a read for no value, so nobody has to have written it.
pub(super) fn find_unwritten_except(
    blank: Option<ValueId>,
    context: &mut Context,
    calls: &[Call],
) -> Result<(), Limit> {
    let sources = Sources::new(calls);
    for read in observations(calls) {
        context.spend(read.items.len())?;
        let values = read.items.iter().filter(|value| Some(**value) != blank);
        for claim in values.filter_map(|&value| sources.unwritten(read, value)) {
            context.report(calls, claim);
        }
    }
    Ok(())
}

/// Looks for every acknowledged value in the final reads. Returns whether there are any.
pub(super) fn find_losses(context: &mut Context, calls: &[Call]) -> Result<bool, Limit> {
    let finals = final_reads(calls, observations(calls).filter(|read| read.amount() == 0));
    // Reads from an offset can follow a final read, and show that it merely lagged.
    let mut seen_later = HashMap::<ValueId, u64>::default();
    for read in observations(calls).filter(|read| read.amount() > 0) {
        context.spend(read.items.len())?;
        context.meter.hold(table_bytes::<(ValueId, u64)>(seen_later.len(), read))?;
        for &value in read.items {
            let start = seen_later.entry(value).or_default();
            *start = read.start.max(*start);
        }
    }
    for &read in &finals {
        context.spend(calls.len() + read.items.len())?;
        context.meter.hold(table_bytes::<ValueId>(0, read))?;
        let held: HashSet<_> = read.items.iter().collect();
        for proof in acknowledged(calls).filter(|write| !held.contains(&write.value)) {
            if seen_later.get(&proof.value).is_none_or(|&start| start <= read.end) {
                context.report(calls, Claim::Lost { proof, value: proof.value, read });
            }
        }
    }
    Ok(!finals.is_empty())
}

pub(super) fn note_repeated_values(context: &mut Context, calls: &[Call]) {
    let mut values = HashSet::default();
    let repeats = possible(calls).filter(|write| !values.insert(write.value)).count();
    context
        .count_unseen("Writes that repeat a value, so that one can stand in for another", repeats);
}

/// An upper estimate for a growing table of `entries`, once the items of `read` are added.
pub(super) fn table_bytes<Entry>(entries: usize, read: &Call) -> usize {
    (entries + read.items.len()) * (size_of::<Entry>() + 1) * 4
}
