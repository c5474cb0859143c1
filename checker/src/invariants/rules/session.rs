//! The version that a session sees of a key never falls.

use crate::{
    budget::Limit,
    history::Outcome,
    invariants::{
        call::{
            Call,
            Verb::{self, Read, Write},
        },
        claim::{Claim, Ref},
        context::Context,
    },
};

pub(super) fn read_your_writes(context: &mut Context, calls: &[Call]) -> Result<(), Limit> {
    judge(context, calls, &[(Write, Read)])
}

pub(super) fn monotonic_reads(context: &mut Context, calls: &[Call]) -> Result<(), Limit> {
    judge(context, calls, &[(Read, Read)])
}

pub(super) fn all_guarantees(context: &mut Context, calls: &[Call]) -> Result<(), Limit> {
    judge(context, calls, &[(Write, Read), (Read, Read), (Write, Write), (Read, Write)])
}

/// Each guarantee is the kind of an earlier call, and of a later call whose version is no lower.
fn judge(context: &mut Context, calls: &[Call], guarantees: &[(Verb, Verb)]) -> Result<(), Limit> {
    let process = |call: Ref| context.history.process_id[call.row];
    let mut answered: Vec<_> =
        calls.iter().filter(|c| c.outcome == Outcome::Ok).map(|c| (process(c), c)).collect();
    answered.sort_by_key(|(process, call)| (*process, call.start));
    let mut has_compared = false;
    for session in answered.chunk_by(|a, b| a.0 == b.0) {
        for &(first, second) in guarantees {
            context.spend(session.len())?;
            let of_kind = |verb| session.iter().map(|(_, c)| *c).filter(move |c| c.verb == verb);
            let mut by_end: Vec<_> = of_kind(first).collect();
            by_end.sort_by_key(|call| call.end);
            let mut by_end = by_end.into_iter().peekable();
            let mut highest: Option<Ref> = None;
            for later in of_kind(second) {
                while let Some(done) = by_end.next_if(|call| call.precedes(later)) {
                    highest = highest.filter(|high| high.number > done.number).or(Some(done));
                }
                let Some(earlier) = highest else { continue };
                has_compared = true;
                if later.number < earlier.number {
                    context.report(calls, Claim::Regressed { earlier, later });
                }
            }
        }
    }
    if !has_compared {
        context.untested("no session made two calls on one key that the guarantee relates");
    }
    Ok(())
}
