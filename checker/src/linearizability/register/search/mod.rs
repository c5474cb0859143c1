//! Decides any register history by search, and cuts a violation down to a few calls.

mod beam;
mod bits;
mod problem;
mod runs;
mod state;
mod sweep;

use std::ops::ControlFlow;

use beam::DeadEnd;
use problem::Problem;

use super::call::{Call, UNSET};
use crate::budget::{Budget, Limit};

/// Most dead ends give way after this many retries, which is cheaper than looking for a proof.
const RETRIES_BEFORE_PROOF: u32 = 2;
const PROOF_WIDTH_MIN: usize = 1024;

/// The retries at one dead end after which a search gives up.
#[derive(Clone, Copy)]
pub(super) struct Effort(u32);

impl Effort {
    /// As much as the budget allows.
    pub const FULL: Self = Self(u32::MAX);
    /// For a first try, and for when the verdict is known and only more detail can be gained.
    pub const MODEST: Self = Self(5);

    pub fn of_round(level: u32) -> Self {
        Self(Self::MODEST.0 + level)
    }
}

/// Returns calls that have no legal order, or nothing if all of `calls` have one.
pub(super) fn conflict(
    calls: &[Call],
    effort: Effort,
    budget: &Budget,
) -> Result<Option<Vec<u32>>, Limit> {
    let required: Vec<u32> =
        (0..calls.len() as u32).filter(|&index| calls[index as usize].required).collect();
    let mut conflict = None;
    let problem = Problem::new(calls.to_vec(), &[UNSET]);
    beam::finds_order(&problem, budget, &mut |dead_end| {
        if dead_end.is_final || dead_end.retries >= RETRIES_BEFORE_PROOF {
            let prover = Prover { calls, width: dead_end.width.max(PROOF_WIDTH_MIN), budget };
            let suspects = prover.window(&required, dead_end)?;
            if let Some(suspects) = suspects.or(dead_end.is_final.then_some(&required)) {
                conflict = Some(prover.shrink(suspects.to_vec())?);
                return Ok(ControlFlow::Break(()));
            }
        }
        give_up_beyond(effort, dead_end)
    })?;
    Ok(conflict)
}

/// Whether the `witness` has a legal order once its reads may return any earlier value.
pub(super) fn lag_explains(
    calls: &[Call],
    witness: &[u32],
    budget: &Budget,
) -> Result<bool, Limit> {
    if !witness.iter().any(|&index| calls[index as usize].is_read()) {
        return Ok(false);
    }
    let mut lagging: Vec<Call> = only_requiring(calls, witness).collect();
    for read in lagging.iter_mut().filter(|call| call.required && call.is_read()) {
        read.start = 0;
    }
    lagging.sort_by_key(|call| call.start);
    let problem = Problem::new(lagging, &[UNSET]);
    beam::finds_order(&problem, budget, &mut |dead_end| give_up_beyond(Effort::MODEST, dead_end))
}

fn give_up_beyond(effort: Effort, dead_end: &DeadEnd) -> Result<ControlFlow<()>, Limit> {
    if dead_end.retries >= effort.0 && !dead_end.is_final {
        return Err(Limit::Effort);
    }
    Ok(ControlFlow::Continue(()))
}

/// The calls up to the end of the `chosen`, which are sorted, with all others made optional.
fn only_requiring(calls: &[Call], chosen: &[u32]) -> impl Iterator<Item = Call> {
    let end = chosen.iter().map(|&index| calls[index as usize].end).max().unwrap_or(0);
    let mut chosen = chosen.iter().peekable();
    calls.iter().take_while(move |call| call.start <= end).zip(0..).map(move |(call, index)| Call {
        required: call.required & chosen.next_if_eq(&&index).is_some(),
        ..*call
    })
}

/// Shows that some calls have no legal order, whatever the rest of the history did.
struct Prover<'a> {
    calls: &'a [Call],
    width: usize,
    budget: &'a Budget,
}

impl Prover<'_> {
    fn refutes(&self, suspects: &[u32]) -> Result<bool, Limit> {
        let Some(&first) = suspects.first() else { return Ok(false) };
        let start = self.calls[first as usize].start;
        // Of the calls that ended earlier, all that matters is the value that they may have left.
        let (mut initial, mut calls) = (vec![UNSET], Vec::new());
        for call in only_requiring(self.calls, suspects) {
            if call.end < start {
                initial.extend(call.action.stores());
            } else {
                calls.push(call);
            }
        }
        beam::refutes(&Problem::new(calls, &initial), self.width, self.budget)
    }

    /// Looks for a refutable stretch around a dead end, which spares searching all before it.
    fn window<'a>(
        &self,
        required: &'a [u32],
        dead_end: &DeadEnd,
    ) -> Result<Option<&'a [u32]>, Limit> {
        let centre = required.partition_point(|&i| self.calls[i as usize].start <= dead_end.time);
        let reach = if dead_end.is_final { required.len() } else { dead_end.width };
        let mut radius = 4;
        while radius < reach.min(required.len()) {
            let window =
                &required[centre.saturating_sub(radius)..required.len().min(centre + radius)];
            if self.refutes(window)? {
                return Ok(Some(window));
            }
            radius *= 2;
        }
        Ok(None)
    }

    /// Drops ever smaller stretches of the suspects, as long as the rest can be refuted.
    fn shrink(&self, mut suspects: Vec<u32>) -> Result<Vec<u32>, Limit> {
        let mut stretch = suspects.len();
        while stretch > 1 {
            stretch = stretch.div_ceil(2);
            // From the back, so that the earliest sign of trouble is what remains.
            let mut end = suspects.len();
            while end > 0 {
                let start = end.saturating_sub(stretch);
                let rest = [&suspects[..start], &suspects[end..]].concat();
                if self.refutes(&rest)? {
                    suspects = rest;
                }
                end = start;
            }
        }
        Ok(suspects)
    }
}
