//! Logs, in which each value has an offset.

use foldhash::{HashMap, HashSet};

use super::{
    elements::{find_losses, find_unwritten_except, note_repeated_values, table_bytes},
    timeline::{acknowledged, observations},
};
use crate::{
    budget::Limit,
    history::ValueId,
    invariants::{
        call::Call,
        claim::{Claim, Occurrence, Ref},
        context::Context,
    },
};

/// What a read has at an offset that holds nothing.
const GAP: ValueId = ValueId::NULL;
const NO_WHOLE_READ: &str = "no read from the start began after the last acknowledged append";

pub(super) fn no_lost_ack(context: &mut Context, calls: &[Call]) -> Result<(), Limit> {
    find_unwritten_except(Some(GAP), context, calls)?;
    note_repeated_values(context, calls);
    if !find_losses(context, calls)? {
        context.undecided(NO_WHOLE_READ);
    }
    Ok(())
}

pub(super) fn exactly_once(context: &mut Context, calls: &[Call]) -> Result<(), Limit> {
    find_unwritten_except(Some(GAP), context, calls)?;
    let mut places = HashMap::<ValueId, Occurrence>::default();
    for call in calls {
        context.spend(call.items.len())?;
        context.meter.hold(table_bytes::<(ValueId, Occurrence)>(places.len(), call))?;
        for (offset, value) in call.placements().filter(|(_, value)| *value != GAP) {
            let first = *places.entry(value).or_insert((call, offset));
            if first.1 != offset {
                context.report(calls, Claim::TwoOffsets { value, first, second: (call, offset) });
            }
        }
    }
    if !find_losses(context, calls)? {
        // A consumer that follows the log by offsets can still have seen everything.
        let read: HashSet<_> = observations(calls).flat_map(|read| read.items).collect();
        if read.is_empty() || acknowledged(calls).any(|append| !read.contains(&append.value)) {
            context.undecided(NO_WHOLE_READ);
        }
        context
            .count_unseen("Logs not read from the start at the end, which may hold a duplicate", 1);
    }
    Ok(())
}

pub(super) fn prefix_order(context: &mut Context, calls: &[Call]) -> Result<(), Limit> {
    find_unwritten_except(Some(GAP), context, calls)?;
    let mut slots = HashMap::<i128, (Ref, ValueId)>::default();
    let mut has_compared = false;
    for call in calls {
        context.spend(call.items.len())?;
        context.meter.hold(table_bytes::<(i128, Ref, ValueId)>(slots.len(), call))?;
        for (offset, value) in call.placements().filter(|(_, value)| *value != GAP) {
            let first = *slots.entry(offset).or_insert((call, value));
            has_compared |=
                first.0.row != call.row && (first.0.is_observation() || call.is_observation());
            if first.1 != value {
                context.report(calls, Claim::Conflict { offset, sides: [first, (call, value)] });
            }
        }
    }
    if !has_compared {
        context.undecided("no read shares an offset with another read or an append");
    }
    Ok(())
}
