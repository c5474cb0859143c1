//! What a sweep tries next.

mod neighbours;
mod pairs;
mod untried_kinds;

pub use self::pairs::pairs;

use std::collections::HashSet;

use fastrand::Rng;

use super::novelty::Novelty;
use crate::judge::{Attempt, Motive, Point, State};

/// The first that has something to try decides.
const SEARCHES: &[&dyn Search] =
    &[&untried_kinds::UntriedKinds, &neighbours::Neighbours, &pairs::PairsAndRest];

trait Search {
    fn next(&self, known: &Known, random: &mut Rng) -> Option<(Attempt, Motive)>;
}

/// What a sweep has found and tried so far.
struct Known<'a> {
    points: &'a [Point],
    made: &'a [Made<'a>],
    /// The points that were not tried by themselves, in an order that the seed decides.
    untried: Vec<&'a Point>,
}

/// An attempt that is made or under way.
pub struct Made<'a> {
    pub id: &'a str,
    pub attempt: &'a Attempt,
    pub motive: &'a Motive,
    /// Untried while it is under way.
    pub state: State,
    pub novelty: &'a Novelty,
}

pub fn next(points: &[Point], made: &[Made], seed: u64) -> Option<(Attempt, Motive)> {
    let mut random = Rng::with_seed(Rng::with_seed(seed).u64(..) ^ made.len() as u64);
    let tried = HashSet::<_>::from_iter(made.iter().map(|one| one.attempt));
    let mut untried =
        Vec::from_iter(points.iter().filter(|it| !tried.contains(&Attempt::from((*it).clone()))));
    random.shuffle(&mut untried);
    let known = Known { points, made, untried };
    SEARCHES.iter().find_map(|search| search.next(&known, &mut random))
}

impl Known<'_> {
    /// The attempts that are no pairs.
    fn singles(&self) -> impl Iterator<Item = &Made<'_>> + Clone {
        self.made.iter().filter(|one| one.attempt.after.is_none())
    }

    fn tries(&self, is_alike: impl Fn(&Point) -> bool) -> usize {
        self.singles().filter(|one| is_alike(&one.attempt.point)).count()
    }

    /// Another action on the same calls tells more than another occurrence.
    fn tries_nearby(&self, point: &Point) -> (usize, usize) {
        let near = |other: &Point| other.is_near(point);
        (self.tries(|other| near(other) && other.action == point.action), self.tries(near))
    }

    fn count(&self, motive: &Motive) -> usize {
        self.made.iter().filter(|one| one.motive == motive).count()
    }
}
