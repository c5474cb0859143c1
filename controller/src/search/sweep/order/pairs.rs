//! Tries pairs of faults, and the points that are left, in turn.

use std::collections::HashSet;

use fastrand::Rng;

use super::{Known, Made, Search};
use crate::{
    base::Role,
    facts::Phase,
    judge::{Action, Attempt, Motive, Point, Site, State},
};

pub struct PairsAndRest;

impl Search for PairsAndRest {
    fn next(&self, known: &Known, random: &mut Rng) -> Option<(Attempt, Motive)> {
        let Known { points, made, untried } = known;
        let tried = HashSet::<_>::from_iter(made.iter().map(|one| one.attempt));
        let mut pairs = pairs(points, made);
        pairs.retain(|pair| !tried.contains(pair));
        random.shuffle(&mut pairs);
        let actions = |attempt: &Attempt| {
            let is_known = points.contains(&attempt.point);
            (attempt.after.as_ref().map(|first| first.action), attempt.point.action, is_known)
        };
        let made_actions = Vec::from_iter(made.iter().map(|one| actions(one.attempt)));
        let pair = pairs.into_iter().min_by_key(|pair| {
            let own = actions(pair);
            (made_actions.iter().filter(|other| **other == own).count(), own.2)
        });
        let pair = pair.map(|pair| (pair, Motive::Pair));
        let remaining =
            untried.iter().copied().min_by_key(|point| (known.tries_nearby(point), point.phase()));
        let remaining = remaining.map(|point| (point.clone().into(), Motive::Remaining));
        if known.count(&Motive::Pair) <= known.count(&Motive::Remaining) {
            pair.or(remaining)
        } else {
            remaining.or(pair)
        }
    }
}

/// A pair begins with a point that passed by itself: the first of its kind, or one that led to new calls.
pub fn pairs(points: &[Point], made: &[Made]) -> Vec<Attempt> {
    let (mut kinds, mut pairs) = (HashSet::new(), Vec::new());
    for Made { attempt, novelty, .. } in made.iter().filter(|one| one.state == State::Passed) {
        let first = &attempt.point;
        if attempt.after.is_some() || first.phase() != Phase::Steady {
            continue;
        }
        let second = |site, action| Point { role: Role::Any, site, action };
        let on_new_calls = novelty.calls.iter().flat_map(|call| {
            Action::ON_CALLS.map(|action| second(Site::Call(call.clone()), action))
        });
        let mut seconds = Vec::from_iter(on_new_calls);
        if kinds.insert(first.kind()) {
            let restarts = first.action.is_crash() || novelty.has_exit;
            if restarts {
                seconds.extend(points.iter().filter(|it| it.phase() == Phase::Restart).cloned());
            }
            if !first.action.is_crash() {
                seconds.push(second(Site::Aftermath, Action::PowerLoss));
            }
        }
        pairs
            .extend(seconds.into_iter().map(|point| Attempt { point, after: Some(first.clone()) }));
    }
    pairs
}
