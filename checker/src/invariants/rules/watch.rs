//! Watchers, which are told of a key's writes in order, with none left out and none repeated.

use foldhash::HashMap;

use super::{
    elements::table_bytes,
    log,
    timeline::{observations, possible},
};
use crate::{
    budget::Limit,
    history::ValueId,
    invariants::{
        call::Call,
        claim::{Claim, Ref},
        context::Context,
    },
};

pub(super) fn judge(context: &mut Context, calls: &[Call]) -> Result<(), Limit> {
    // A value that was sent twice has no one place.
    let mut writes = HashMap::<ValueId, Option<Ref>>::default();
    for write in possible(calls) {
        context.meter.hold(table_bytes::<(ValueId, Option<Ref>)>(writes.len(), write))?;
        writes.entry(write.value).and_modify(|only| *only = None).or_insert(Some(write));
    }
    // Every event after a misplaced one is misplaced too, so the first says it all.
    let mut first: Option<(Ref, i128, Ref)> = None;
    for watch in observations(calls) {
        context.spend(watch.items.len())?;
        let misplaced = watch.placements().find_map(|(offset, value)| {
            let write = (*writes.get(&value)?)?;
            (write.placements().next()?.0 != offset).then_some((watch, offset, write))
        });
        first = first.into_iter().chain(misplaced).min_by_key(|(watch, ..)| watch.end);
    }
    let Some((watch, offset, write)) = first else { return log::prefix_order(context, calls) };
    context.report(calls, Claim::Misplaced { watch, offset, write });
    Ok(())
}

/// A watch that counts its events ends wherever its stream has got to. Only one from null is whole.
pub(super) fn no_lost_ack(context: &mut Context, calls: &[Call]) -> Result<(), Limit> {
    let whole = calls.iter().filter(|call| call.is_change() || call.number.is_none());
    log::no_lost_ack(context, &Vec::from_iter(whole.copied()))
}
