//! Sets that only grow.

use indexmap::IndexMap;

use super::{
    elements::{find_losses, find_unwritten},
    timeline::{NO_FINAL_READ, last, observations, possible},
};
use crate::{
    budget::Limit,
    history::{Outcome, ValueId},
    invariants::{
        call::Call,
        claim::{Claim, Ref},
        context::Context,
    },
};

pub(super) fn by_final_read(context: &mut Context, calls: &[Call]) -> Result<(), Limit> {
    find_unwritten(context, calls)?;
    if !find_losses(context, calls)? {
        context.undecided(NO_FINAL_READ);
    }
    Ok(())
}

#[derive(Default)]
struct Element<'a> {
    adds: usize,
    /// The first call to complete that shows the element to be in the set.
    proof: Option<Ref<'a>>,
    /// When the last read that holds the element completed.
    held_until: Option<u64>,
    /// The row of the read that held the element last, and how many times.
    copies: Option<(usize, usize)>,
    /// How many of the reads that follow `proof` hold the element: among all, and among the last.
    held_by: usize,
    held_by_last: usize,
}

impl<'a> Element<'a> {
    fn prove(&mut self, call: Ref<'a>) {
        self.proof = self.proof.filter(|proof| proof.end <= call.end).or(Some(call));
    }

    /// Returns how often `read` has shown the element so far.
    fn record_read(&mut self, read: Ref<'a>, is_last: bool) -> usize {
        let earlier = self.copies.filter(|(row, _)| *row == read.row).map_or(0, |(_, count)| count);
        self.copies = Some((read.row, earlier + 1));
        self.prove(read);
        self.held_until = self.held_until.max(Some(read.end));
        if earlier == 0 && self.proof.is_some_and(|proof| proof.precedes(read)) {
            self.held_by += 1;
            self.held_by_last += usize::from(is_last);
        }
        earlier + 1
    }
}

pub(super) fn by_all_reads(context: &mut Context, calls: &[Call]) -> Result<(), Limit> {
    find_unwritten(context, calls)?;
    // In this order, whatever precedes a read has been seen before it.
    let mut reads: Vec<_> = observations(calls).collect();
    reads.sort_by_key(|read| read.start);
    let Some(&latest) = reads.last() else {
        context.undecided("no read was answered");
        return Ok(());
    };
    let mut elements = IndexMap::<ValueId, Element, foldhash::fast::RandomState>::default();
    for add in possible(calls) {
        let element = elements.entry(add.value).or_default();
        element.adds += 1;
        if add.outcome == Outcome::Ok {
            element.prove(add);
        }
    }
    for &read in &reads {
        context.spend(read.items.len())?;
        for &value in read.items {
            let Some(element) = elements.get_mut(&value) else { continue };
            if element.record_read(read, !read.precedes(latest)) == element.adds + 1 {
                context.report(calls, Claim::Surplus { read, value });
            }
        }
    }

    let last_reads = last(reads.iter().copied());
    let (mut unread, mut stale, mut confirmed) = (0, 0, 0);
    for (&value, element) in &elements {
        let Some(proof) = element.proof else { continue };
        let following = |reads: &[Ref]| reads.len() - reads.partition_point(|r| !proof.precedes(r));
        if proof.precedes(latest) && element.held_until < Some(latest.start) {
            context.report(calls, Claim::Lost { proof, value, read: latest });
        } else if element.held_by_last < following(&last_reads) {
            context
                .undecided("the last reads overlap, and disagree on whether an element is there");
        } else if element.held_until < Some(latest.start) {
            unread += 1;
            continue;
        } else {
            stale += usize::from(element.held_by < following(&reads));
        }
        confirmed += 1;
    }
    if confirmed == 0 {
        context.undecided("no read began after an element was known to be there");
    }
    context.count_unseen("Elements that were added too late for any read to need them", unread);
    context.count_unseen("Elements that a read missed and a later one held", stale);
    Ok(())
}
