//! Judges independent keys in parallel, with results that do not depend on the threads' timing.

use std::{
    panic::resume_unwind,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
};

use crate::{
    Violation,
    budget::{Budget, Limit},
    report::Score,
};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Undecided {
    #[error("{0}")]
    Limit(#[from] Limit),
    #[error("a violation was found, but {0} before its witness was confirmed")]
    Unconfirmed(Limit),
    #[error("the verifier rejected a witness, which is a bug in Landfall or in a supplied model")]
    Rejected,
}

impl Undecided {
    fn limit(&self) -> Option<Limit> {
        match self {
            Self::Limit(limit) | Self::Unconfirmed(limit) => Some(*limit),
            Self::Rejected => None,
        }
    }
}

/// No violations means that the key is linearizable.
pub(crate) type Verdict = Result<Violations, Undecided>;
pub(crate) type Violations = Vec<(Score, Violation)>;

/// How hard to try, in steps rather than time. An attempt that needs more says [`Limit::Effort`].
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Round {
    WithoutSearch,
    /// Counted from 0. Each allows several times the work of the round before.
    Search(u32),
    /// As much as the budget allows.
    Last,
}

/// Works in rounds of rising cost, so that a hard key cannot hide an easy violation on another.
pub(crate) fn judge_in_rounds<K: Sync>(
    keys: &[K],
    budget: &Budget,
    attempt: impl Fn(&K, Round, &Budget) -> Verdict + Sync,
) -> Vec<Verdict> {
    let mut verdicts =
        in_parallel(keys, budget, |key, budget| attempt(key, Round::WithoutSearch, budget));
    for level in 0.. {
        let is_open = |&index: &usize| limit_of(&verdicts[index]) == Some(Limit::Effort);
        let open: Vec<usize> = (0..keys.len()).filter(is_open).collect();
        let is_invalid = verdicts.iter().flatten().any(|violations| !violations.is_empty());
        if open.is_empty() || (is_invalid && level > 0) {
            break;
        }
        let round = if open.len() == 1 && !is_invalid { Round::Last } else { Round::Search(level) };
        let again = in_parallel(&open, budget, |&key, budget| attempt(&keys[key], round, budget));
        for (index, verdict) in open.into_iter().zip(again) {
            verdicts[index] = verdict;
        }
        if round == Round::Last {
            break;
        }
    }
    verdicts
}

fn limit_of(verdict: &Verdict) -> Option<Limit> {
    verdict.as_ref().err().and_then(Undecided::limit)
}

/// Threads get equal shares of the memory. A key that needs more is judged again, alone.
pub(crate) fn in_parallel<K: Sync>(
    keys: &[K],
    budget: &Budget,
    judge: impl Fn(&K, &Budget) -> Verdict + Sync,
) -> Vec<Verdict> {
    if keys.len() < 2 {
        return keys.iter().map(|key| judge(key, budget)).collect();
    }
    let threads = thread::available_parallelism().map_or(1, usize::from).min(keys.len());
    let (share, next) = (budget.share(threads), AtomicUsize::new(0));
    let work = || {
        let turns = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        Vec::from_iter(turns.map_while(|index| Some((index, judge(keys.get(index)?, &share)))))
    };
    let mut verdicts = thread::scope(|scope| {
        // If the system refuses a thread, the others do its part.
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, work).ok();
        let helpers: Vec<_> = (1..threads).filter_map(spawn).collect();
        let mut verdicts = work();
        for helper in helpers {
            verdicts.extend(helper.join().unwrap_or_else(|panic| resume_unwind(panic)));
        }
        verdicts
    });
    verdicts.sort_unstable_by_key(|(index, _)| *index);
    let retry = |(index, verdict): (usize, Verdict)| match limit_of(&verdict) {
        Some(Limit::Memory(_)) if threads > 1 => judge(&keys[index], budget),
        _ => verdict,
    };
    verdicts.into_iter().map(retry).collect()
}
