//! Queues, whatever their order.

use foldhash::{HashMap, HashSet};

use super::{
    elements::{find_unwritten, note_repeated_values, table_bytes},
    timeline::{acknowledged, final_reads, observations},
};
use crate::{
    budget::Limit,
    history::{Outcome, ValueId},
    invariants::{
        call::{Call, Verb},
        claim::{Claim, Occurrence},
        context::Context,
    },
};

pub(super) fn no_lost_ack(context: &mut Context, calls: &[Call]) -> Result<(), Limit> {
    find_unwritten(context, calls)?;
    note_repeated_values(context, calls);
    if let Err(why) = find_undelivered(context, calls) {
        context.undecided(why);
    }
    Ok(())
}

pub(super) fn exactly_once(context: &mut Context, calls: &[Call]) -> Result<(), Limit> {
    find_unwritten(context, calls)?;
    let mut deliveries = HashMap::<ValueId, Occurrence>::default();
    for call in observations(calls) {
        context.spend(call.items.len())?;
        context.meter.hold(table_bytes::<(ValueId, Occurrence)>(deliveries.len(), call))?;
        for (index, &value) in (0..).zip(call.items) {
            if let Some(first) = deliveries.insert(value, (call, index)) {
                context.report(calls, Claim::Redelivered { value, first, second: (call, index) });
            }
        }
    }
    // A second copy could still be in the queue, unless it was seen empty.
    if let Err(why) = find_undelivered(context, calls) {
        context.undecided(why);
    } else if final_emptiness(calls).is_none() {
        context.count_unseen(
            "Queues that were not seen empty at the end, and may hold a duplicate",
            1,
        );
    }
    Ok(())
}

fn final_emptiness<'a>(calls: &'a [Call]) -> Option<&'a Call<'a>> {
    let finals = final_reads(calls, observations(calls));
    let empties =
        finals.into_iter().filter(|call| call.verb == Verb::Drain || call.items.is_empty());
    empties.min_by_key(|call| call.end)
}

/// Fails with the reason if it cannot tell whether a value was lost.
fn find_undelivered(context: &mut Context, calls: &[Call]) -> Result<(), &'static str> {
    if observations(calls).next().is_none() {
        return Err("no dequeue or drain was answered");
    }
    let mut missing: HashSet<_> = acknowledged(calls).map(|enqueue| enqueue.value).collect();
    for value in observations(calls).flat_map(|call| call.items) {
        missing.remove(value);
    }
    if missing.is_empty() {
        return Ok(());
    }
    let empty = final_emptiness(calls)
        .ok_or("values may still be in the queue: it was not drained, or seen empty, at the end")?;
    let count_unanswered = |verb| {
        // A call that began after the queue was seen empty took no earlier value.
        let in_time = calls.iter().filter(|call| call.start <= empty.end);
        in_time.filter(|call| call.verb == verb && call.outcome == Outcome::Unknown).count()
    };
    if count_unanswered(Verb::Drain) > 0 {
        return Err("values are missing, but an unanswered drain may have taken them");
    }
    let unanswered = count_unanswered(Verb::Dequeue);
    if missing.len() > unanswered {
        let enqueues = acknowledged(calls).filter(|call| missing.remove(&call.value)).collect();
        context.report(calls, Claim::Undelivered { enqueues, unanswered, empty });
    } else {
        context
            .count_unseen("Missing values that unanswered dequeues may have taken", missing.len());
    }
    Ok(())
}
