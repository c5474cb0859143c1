//! Steers a sweep: narrow while that works, and wider, from further back, where it gets stuck.

use std::ops::ControlFlow;

use super::{problem::Problem, runs::PartialRuns, sweep::Sweep};
use crate::budget::{Budget, Limit};

const WIDTH_MIN: usize = 8;
const REWIND_EVENTS_MIN: usize = 32;
const CHECKPOINT_EVENTS: usize = 32;
const CONCURRENCY_MAX: usize = 4096;

/// Calls `$function` with the smallest slot sets that the problem fits in.
macro_rules! with_fitting_slots {
    ($function:ident($problem:ident $(, $argument:expr)*)) => {
        match $problem.concurrency {
            0..=64 => $function::<1>($problem $(, $argument)*),
            65..=256 => $function::<4>($problem $(, $argument)*),
            257..=CONCURRENCY_MAX => $function::<{ CONCURRENCY_MAX / 64 }>($problem $(, $argument)*),
            _ => Err(Limit::Concurrency(CONCURRENCY_MAX)),
        }
    };
}

/// A point that no state got past.
pub(super) struct DeadEnd {
    pub time: u64,
    /// Whether every state was tried, so that there is no legal order.
    pub is_final: bool,
    /// How often the sweep has been widened to get here.
    pub retries: u32,
    pub width: usize,
}

/// Is told of each dead end, and may end the search there.
type Observer<'a> = &'a mut dyn FnMut(&DeadEnd) -> Result<ControlFlow<()>, Limit>;

/// Whether a legal order was found before a final dead end, or before `observer` ended the search.
pub(super) fn finds_order(
    problem: &Problem,
    budget: &Budget,
    observer: Observer,
) -> Result<bool, Limit> {
    with_fitting_slots!(widen_until_through(problem, budget, observer))
}

/// Whether `width` states at a time suffice to show that there is no legal order.
pub(super) fn refutes(problem: &Problem, width: usize, budget: &Budget) -> Result<bool, Limit> {
    with_fitting_slots!(exhaust(problem, width, budget))
}

fn exhaust<const W: usize>(
    problem: &Problem,
    width: usize,
    budget: &Budget,
) -> Result<bool, Limit> {
    let (mut sweep, mut work) = (Sweep::<W>::new(problem), PartialRuns::default());
    while sweep.is_exhaustive && !sweep.is_stuck() && !sweep.is_finished() {
        budget.check_time()?;
        sweep.advance(width, &mut work, budget)?;
    }
    Ok(sweep.is_exhaustive && sweep.is_stuck())
}

fn widen_until_through<const W: usize>(
    problem: &Problem,
    budget: &Budget,
    observer: Observer,
) -> Result<bool, Limit> {
    let (mut sweep, mut work) = (Sweep::<W>::new(problem), PartialRuns::default());
    let mut checkpoints = Vec::new();
    let (mut retries, mut furthest) = (0, 0);
    let mut remaining = *budget;
    while !sweep.is_finished() {
        if sweep.position.is_multiple_of(CHECKPOINT_EVENTS) {
            thin_out(&mut checkpoints, sweep.position);
            checkpoints.push(sweep.clone());
            remaining = budget.reserve(checkpoints.iter().map(Sweep::bytes).sum())?;
            budget.check_time()?;
        }
        if sweep.position > furthest + REWIND_EVENTS_MIN {
            retries = 0;
        }
        let width = grown(WIDTH_MIN, retries);
        sweep.advance(width, &mut work, &remaining)?;
        if !sweep.is_stuck() {
            continue;
        }
        let dead_end = DeadEnd { time: sweep.time, is_final: sweep.is_exhaustive, retries, width };
        if observer(&dead_end)?.is_break() || dead_end.is_final {
            return Ok(false);
        }
        (retries, furthest) = (retries + 1, furthest.max(sweep.position));
        let target = sweep.position.saturating_sub(grown(REWIND_EVENTS_MIN, retries));
        checkpoints.retain(|checkpoint| checkpoint.position <= target);
        sweep = checkpoints.pop().expect("the first checkpoint is never thinned out");
    }
    Ok(true)
}

fn grown(least: usize, retries: u32) -> usize {
    least.saturating_mul(3usize.saturating_pow(retries))
}

/// Leaves checkpoints about as far apart as they are old, so that there are O(log n).
fn thin_out<const W: usize>(checkpoints: &mut Vec<Sweep<W>>, now: usize) {
    checkpoints.retain(|Sweep { position, .. }| {
        *position == 0 || (now - position) >> position.trailing_zeros() < 4
    });
}
