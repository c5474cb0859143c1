//! Tries one point of each kind, before a second of any.

use fastrand::Rng;

use super::{Known, Search};
use crate::judge::{Attempt, Motive, Point, State};

/// Of a kind none of whose points has been reached, before others get their turn.
const TRIES_OF_A_KIND: usize = 3;

pub struct UntriedKinds;

impl Search for UntriedKinds {
    fn next(&self, known: &Known, _: &mut Rng) -> Option<(Attempt, Motive)> {
        let is_open = |point: &&Point| {
            let mut alike = known.singles().filter(|one| one.attempt.point.kind() == point.kind());
            alike.clone().count() < TRIES_OF_A_KIND
                && alike.all(|one| one.state == State::NotReached)
        };
        let of_new_kind = known.untried.iter().copied().filter(is_open).min_by_key(|point| {
            let by_action = known.tries(|other| other.action == point.action);
            let call = point.call().map(|call| (call.family(), call.nth));
            let misses = known.tries(|other| other.kind() == point.kind() && other.is_near(point));
            (point.phase(), misses, by_action, point.action, point.role, call)
        });
        of_new_kind.map(|point| (point.clone().into(), Motive::UntriedKind))
    }
}
