//! Queues, whatever their order.

use foldhash::{HashMap, HashSet};

use super::{
    elements::{find_phantoms, note_repeated_values, table_bytes},
    timeline::{acknowledged, final_reads, observations},
};
use crate::{
    budget::Limit,
    history::{Outcome, ValueId},
    invariants::{
        call::{Call, Verb},
        claim::{Claim, Sighting},
        inquiry::Inquiry,
    },
};

pub(super) fn no_lost_ack(inquiry: &mut Inquiry, calls: &[Call]) -> Result<(), Limit> {
    find_phantoms(inquiry, calls)?;
    note_repeated_values(inquiry, calls);
    if let Err(why) = find_undelivered(inquiry, calls) {
        inquiry.undecided(why);
    }
    Ok(())
}

pub(super) fn exactly_once(inquiry: &mut Inquiry, calls: &[Call]) -> Result<(), Limit> {
    find_phantoms(inquiry, calls)?;
    let mut deliveries = HashMap::<ValueId, Sighting>::default();
    for call in observations(calls) {
        inquiry.spend(call.items.len())?;
        inquiry.budget.reserve(table_bytes::<(ValueId, Sighting)>(deliveries.len(), call))?;
        for (index, &value) in (0..).zip(call.items) {
            if let Some(first) = deliveries.insert(value, (call, index)) {
                inquiry.accuse(calls, Claim::Redelivered { value, first, second: (call, index) });
            }
        }
    }
    // A second copy could still be in the queue, unless it was seen empty.
    if let Err(why) = find_undelivered(inquiry, calls) {
        inquiry.undecided(why);
    } else if final_emptiness(calls).is_none() {
        inquiry.overlook("Queues that were not seen empty at the end, and may hold a duplicate", 1);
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
fn find_undelivered(inquiry: &mut Inquiry, calls: &[Call]) -> Result<(), &'static str> {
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
        // One that began after the queue was seen empty took nothing that was in it before.
        let in_time = calls.iter().filter(|call| call.start <= empty.end);
        in_time.filter(|call| call.verb == verb && call.outcome == Outcome::Unknown).count()
    };
    if count_unanswered(Verb::Drain) > 0 {
        return Err("values are missing, but an unanswered drain may have taken them");
    }
    let unanswered = count_unanswered(Verb::Dequeue);
    if missing.len() > unanswered {
        let enqueues = acknowledged(calls).filter(|call| missing.remove(&call.value)).collect();
        inquiry.accuse(calls, Claim::Undelivered { enqueues, unanswered, empty });
    } else {
        inquiry.overlook("Missing values that unanswered dequeues may have taken", missing.len());
    }
    Ok(())
}
