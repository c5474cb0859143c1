//! Turns a dead end of the search into a claim about a few calls.

use std::cell::Cell;

use super::sweep::{Problem, Scratch, Sweep};
use crate::{
    budget::{Budget, Limit, Meter},
    linearizability::machine::{Claim, Machine, Object},
};

/// The least work for finding a proof, and for shrinking it.
const WORK_TO_FIND: usize = 1 << 21;
const WORK_TO_SHRINK: usize = 1 << 24;
/// A core that stays larger is no use to a reader, and harder to confirm than the whole core.
const SHRUNK_MAX: usize = 64;

pub(super) struct Prover<'a, M: Machine> {
    object: &'a Object<M>,
    /// What one attempt may take.
    work_each: usize,
    budget: Budget,
    work_left: Cell<usize>,
}

impl<'a, M: Machine> Prover<'a, M> {
    pub fn new(object: &'a Object<M>, work: usize, budget: Budget) -> Self {
        let work = work.max(WORK_TO_FIND);
        Self { object, work_each: work / 4, budget, work_left: Cell::new(work) }
    }

    /// Looks for a proof among the first few of the `suspects`.
    pub fn window(&self, suspects: &[usize]) -> Result<Option<Claim>, Limit> {
        let has_any_state = self.object.machine.any_state().is_some();
        for needs_past in [false, true].into_iter().skip(usize::from(!has_any_state)) {
            let mut count = 4;
            while self.work_left.get() > 0 && count / 2 < suspects.len() {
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
        let allowance = self.work_each.min(self.work_left.get());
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
        self.work_left.set(WORK_TO_SHRINK.max(self.work_each.saturating_mul(8)));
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
