//! Decides any object's calls by search: narrow while that works, and wider where it gets stuck.

mod frontier;
mod open;
mod prover;
mod sweep;

use prover::Prover;
use sweep::{Problem, Scratch, Sweep};

use super::machine::{Claim, Machine, Object};
use crate::budget::{Limit, Meter};

const WIDTH_MIN: usize = 8;
/// The steps between checkpoints, and the least that a retry goes back.
const STRIDE: usize = 32;

/// Returns calls that have no legal order, or nothing if all have one.
pub(super) fn conflict<M: Machine>(
    object: &Object<M>,
    meter: &Meter,
) -> Result<Option<Claim>, Limit> {
    let core = (0..object.calls.len()).filter(|&index| object.calls[index].required).collect();
    let problem = Problem::new(object, &Claim { core, needs_past: true });
    let (mut sweep, mut scratch) = (Sweep::new(&problem), Scratch::new());
    let mut checkpoints: Vec<Sweep<M>> = Vec::new();
    let (mut boost, mut furthest) = (1usize, 0);
    let mut left_at_last_proof = meter.left();
    while !sweep.is_finished() {
        if sweep.steps.is_multiple_of(STRIDE) {
            // Older checkpoints are kept more sparsely, which leaves O(log n).
            let is_kept = |steps: usize| (sweep.steps - steps) / 4 < 1 << steps.trailing_zeros();
            checkpoints.retain(|old| old.steps == 0 || is_kept(old.steps));
            checkpoints.push(sweep.clone());
            scratch.held = checkpoints.iter().map(Sweep::bytes).sum();
        }
        if sweep.steps > furthest + STRIDE {
            boost = 1;
        }
        sweep.advance(WIDTH_MIN.saturating_mul(boost), &mut scratch, meter)?;
        if !sweep.is_stuck() {
            continue;
        }
        // Most dead ends give way to a retry or two, which is cheaper than looking for a proof.
        if sweep.is_exhaustive || boost > 4 {
            let budget = meter.budget.reserve(scratch.held)?;
            // Proofs get as much work as the sweep has had, so that neither starves the other.
            let work = std::mem::replace(&mut left_at_last_proof, meter.left()) - meter.left();
            let prover = || Prover::new(object, work, budget);
            // Calls that are still open matter only if a read was ruled out ahead of its end.
            for suspects in [sweep.ended(), sweep.begun()] {
                if let Some(claim) = prover().window(&suspects)? {
                    return Ok(Some(claim));
                }
            }
            if sweep.is_exhaustive {
                return prover().shrink(Claim::new(sweep.begun(), true)).map(Some);
            }
        }
        (boost, furthest) = (boost.saturating_mul(4), furthest.max(sweep.steps));
        let target = sweep.steps.saturating_sub(STRIDE.saturating_mul(boost) / 2);
        checkpoints.retain(|old| old.steps <= target);
        sweep = checkpoints.pop().expect("the first checkpoint always stays");
    }
    Ok(None)
}
