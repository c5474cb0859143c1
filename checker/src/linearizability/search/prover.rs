//! Turns a dead end of the search into a claim about a few calls.

use std::cell::Cell;

use super::sweep::{Problem, Scratch, Sweep};
use crate::{
    budget::{Budget, Limit, Meter},
    linearizability::machine::{Claim, Machine, Object},
};

/// The work that one attempt at a proof may take, and that all attempts together may take.
const WORK_EACH: usize = 1 << 20;
const WORK_IN_ALL: usize = 1 << 25;
/// The most calls before a dead end that are tried on their own.
const WINDOW_MAX: usize = 512;
/// A core that stays larger is no use to a reader, and harder to confirm than the one it came from.
const SHRUNK_MAX: usize = 64;

pub(super) struct Prover<'a, M: Machine> {
    object: &'a Object<M>,
    boost: usize,
    budget: Budget,
    work_left: Cell<usize>,
}

impl<'a, M: Machine> Prover<'a, M> {
    pub fn new(object: &'a Object<M>, boost: usize, budget: Budget) -> Self {
        Self { object, boost, budget, work_left: Cell::new(WORK_IN_ALL.saturating_mul(boost)) }
    }

    /// Looks for a proof among the first few of the `suspects`.
    pub fn window(&self, suspects: &[usize]) -> Result<Option<Claim>, Limit> {
        let has_vague_state = self.object.machine.any_state().is_some();
        for needs_past in [false, true].into_iter().skip(usize::from(!has_vague_state)) {
            let mut count = 4;
            while count <= WINDOW_MAX.saturating_mul(self.boost) && count / 2 < suspects.len() {
                let claim = Claim::new(suspects[..count.min(suspects.len())].to_vec(), needs_past);
                if self.proves(&claim)? {
                    return self.shrink(claim).map(Some);
                }
                count *= 2;
            }
        }
        Ok(None)
    }

    fn proves(&self, claim: &Claim) -> Result<bool, Limit> {
        let allowance = WORK_EACH.saturating_mul(self.boost).min(self.work_left.get());
        let meter = Meter::new(self.budget, allowance);
        let exhaust = || {
            meter.spend(claim.core.last().map_or(0, |last| last / 8))?;
            let problem = Problem::new(self.object, claim);
            let (mut sweep, mut scratch) = (Sweep::new(&problem), Scratch::new());
            while !sweep.is_stuck() && !sweep.is_finished() {
                sweep.advance(usize::MAX, &mut scratch, &meter)?;
            }
            Ok(sweep.is_stuck())
        };
        let outcome = exhaust();
        self.work_left.set(self.work_left.get() - (allowance - meter.left()));
        match outcome {
            Err(Limit::Effort | Limit::Memory(_)) => Ok(false),
            outcome => outcome,
        }
    }

    /// Frees ever smaller parts of the core, as long as the claim can still be proven.
    pub fn shrink(&self, whole: Claim) -> Result<Claim, Limit> {
        self.work_left.set(WORK_IN_ALL.saturating_mul(self.boost));
        let (mut claim, mut part) = (whole.clone(), whole.core.len());
        while part > 1 {
            part = part.div_ceil(2);
            let mut kept = 0;
            while kept < claim.core.len() && self.work_left.get() > 0 {
                let mut smaller = claim.clone();
                smaller.core.drain(kept..claim.core.len().min(kept + part));
                match self.proves(&smaller)? {
                    true => claim = smaller,
                    false => kept += part,
                }
            }
        }
        Ok(if claim.core.len() <= SHRUNK_MAX { claim } else { whole })
    }
}
