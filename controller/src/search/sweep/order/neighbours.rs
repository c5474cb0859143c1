//! Tries the points next to one whose run showed something new.

use fastrand::Rng;

use super::{Known, Search};
use crate::judge::{Attempt, Motive};

/// For each run that showed something new.
const NEIGHBOURS: usize = 2;

pub struct Neighbours;

impl Search for Neighbours {
    fn next(&self, known: &Known, _: &mut Rng) -> Option<(Attempt, Motive)> {
        known.singles().filter(|one| !one.novelty.signs.is_empty()).find_map(|novel| {
            let motive =
                Some(Motive::Near(novel.id.into())).filter(|it| known.count(it) < NEIGHBOURS)?;
            let near =
                known.untried.iter().copied().filter(|point| point.is_near(&novel.attempt.point));
            Some((near.min_by_key(|point| known.tries_nearby(point))?.clone().into(), motive))
        })
    }
}
