//! Groups a journal's cuts by the changes on either side. A rare step, such as the rename of a
//! snapshot, then gets as many tries as the thousands of appends around it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    ops::RangeInclusive,
};

use fastrand::Rng;
use landfall_protocol::{CutClass, FileClass, Nanos, SECTOR};

use crate::{
    change::{Change, Edit, Verb},
    journal::Journal,
    tree::{Id, Place, Tree},
};

/// So that they fit one frame.
const MOST_CUTS: usize = 8_192;
const MOST_CLASSES: usize = 1_024;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Step {
    Name(Verb),
    Write { can_tear: bool },
    Resize,
    Sync,
    Other,
}

/// A step, the class of its file's name, and whether that file has been made or resized since its last sync.
type Shape = (Step, u64, bool);
const NO_STEP: Shape = (Step::Other, 0, false);

impl Journal {
    /// The last moment before each change within `span`, by class and in a seeded order. A later
    /// moment has the same disk as an earlier one, and more acknowledgements.
    pub fn cuts(&self, span: RangeInclusive<Nanos>, seed: u64) -> Vec<CutClass> {
        let mut namer =
            Namer { tree: &self.base.durable, classes: HashMap::new(), resized: HashSet::new() };
        let (mut classes, mut before) = (BTreeMap::<_, Vec<Nanos>>::new(), NO_STEP);
        let mut add = |before: Shape, after: Shape, at| {
            classes.entry((rank(before.0, after.0), hash((before, after)))).or_default().push(at);
        };
        for entry in self.entries.iter().take_while(|entry| entry.stamp.at <= *span.end()) {
            let Some(after) = namer.shape(&entry.change) else { continue };
            if entry.stamp.at > self.earliest().max(*span.start()) {
                add(before, after, entry.stamp.at - 1);
            }
            before = after;
        }
        if *span.end() >= self.earliest() {
            add(before, NO_STEP, *span.end());
        }
        // What the rare classes leave of their share goes to the common ones.
        let sizes = Vec::from_iter(classes.values().take(MOST_CLASSES).map(Vec::len));
        let fits =
            |each: &usize| sizes.iter().map(|size| size.min(each)).sum::<usize>() <= MOST_CUTS;
        let each = Vec::from_iter(1..=MOST_CUTS).partition_point(fits);
        let mut random = Rng::with_seed(seed);
        let sampled = classes.into_iter().take(MOST_CLASSES).map(|((rank, id), mut times)| {
            random.shuffle(&mut times);
            times.truncate(each);
            CutClass { rank, id, times }
        });
        sampled.collect()
    }
}

fn rank(before: Step, after: Step) -> u8 {
    match (before, after) {
        (Step::Write { can_tear: true }, Step::Sync) | (Step::Name(_), _) | (_, Step::Name(_)) => 0,
        (_, Step::Sync) | (Step::Sync, _) => 1,
        _ => 2,
    }
}

/// The same for names that differ only in numbers.
pub(crate) fn class_of(place: Option<&Place>) -> u64 {
    place.map_or(0, |place| hash(FileClass::of(&place.name.to_string_lossy())))
}

pub(crate) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Follows the names of files through the journal.
struct Namer<'a> {
    tree: &'a Tree,
    classes: HashMap<Id, u64>,
    resized: HashSet<Id>,
}

impl<'a> Namer<'a> {
    /// `None` for a change that makes no new state.
    fn shape(&mut self, change: &'a Change) -> Option<Shape> {
        let (step, id) = match change {
            Change::Name(naming) => {
                let class = class_of(naming.to.as_ref().or(naming.from.as_ref()));
                self.classes.insert(naming.id, class);
                self.resized.extend((naming.verb == Verb::Create).then_some(naming.id));
                return Some((Step::Name(naming.verb), class, false));
            }
            Change::Edit(id, Edit::Write { offset, data }) => {
                (Step::Write { can_tear: offset % SECTOR + data.len() as u64 > SECTOR }, id)
            }
            Change::Edit(id, Edit::Resize(_) | Edit::Punch(_)) => (Step::Resize, id),
            Change::Sync { id, .. } | Change::FailWriteback(id) => (Step::Sync, id),
            Change::SyncAll => {
                self.resized.clear();
                return Some((Step::Sync, 0, false));
            }
            Change::Restart(tree) => {
                (self.tree, self.classes, self.resized) = (tree, HashMap::new(), HashSet::new());
                return Some(NO_STEP);
            }
            _ => return None,
        };
        let first = || class_of(self.tree.get(*id).and_then(|inode| inode.place.as_ref()));
        let was_resized = match step {
            Step::Resize => !self.resized.insert(*id),
            Step::Sync => self.resized.remove(id),
            _ => self.resized.contains(id),
        };
        Some((step, *self.classes.entry(*id).or_insert_with(first), was_resized))
    }
}
