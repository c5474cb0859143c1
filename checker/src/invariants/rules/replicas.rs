//! Once writes have ended, every node returns the same.

use foldhash::HashSet;

use super::timeline::{last_read_by_node, observations, possible};
use crate::{
    History,
    budget::Limit,
    history::{Outcome, ValueId},
    invariants::{
        call::{Call, Verb},
        claim::Claim,
        context::Context,
    },
};

pub(super) fn judge(context: &mut Context, calls: &[Call]) -> Result<(), Limit> {
    let reads = last_read_by_node(calls);
    if reads.len() < 2 {
        context.undecided("fewer than two nodes, by node_seen, were read after the last write");
    }
    let nodes: HashSet<_> = calls.iter().map(|c| c.node).filter(|n| *n != ValueId::NULL).collect();
    let what = "Replicas of a key that were used, but not read after its last write";
    context.count_unseen(what, nodes.len() - reads.len());
    for (index, &a) in reads.iter().enumerate() {
        context.spend(index)?;
        for &b in reads[..index].iter().filter(|b| b.value != a.value) {
            context.spend(calls.len())?;
            let may_change = |from, to| may_change_between(context.history, calls, from, to);
            if may_change(a, b) || may_change(b, a) {
                context.undecided(
                    "nodes differ, but a write of unknown outcome may have landed between their \
                     reads; read every node twice",
                );
            } else {
                context.report(calls, Claim::Diverged { reads: [b, a] });
                return Ok(());
            }
        }
    }
    Ok(())
}

/// Whether a write of unknown outcome can have taken effect after `from`, and given `to` its value.
fn may_change_between(history: &History, calls: &[Call], from: &Call, to: &Call) -> bool {
    let text = |call: &Call| history.values.as_text(call.value).unwrap_or_default();
    let gives_it = |write: &&Call| match write.verb {
        Verb::Append => text(to).ends_with(text(write)),
        _ => write.value == to.value,
    };
    let writes: Vec<_> = possible(calls).filter(gives_it).collect();
    // A value that only one write can give cannot be written again once it has been seen.
    let is_used_up = writes.len() == 1
        && to.value != history.initial
        && observations(calls).any(|read| read.value == to.value && read.precedes(from));
    !to.precedes(from)
        && !is_used_up
        && writes.iter().any(|write| write.outcome == Outcome::Unknown)
}
