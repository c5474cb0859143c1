//! What sort of state a crash leaves, whichever bytes and whichever moment it is about. A search
//! that tries one state of each shape meets each way to go wrong early.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use landfall_protocol::{StateHarm, StateSummary};

use crate::{
    crash::Crash,
    cuts::{class_of, hash},
    pieces::Effect,
    tree::Tree,
};

/// A write that is torn in more places counts as torn in this many.
const MOST_RUNS: usize = 3;
/// So that a summary fits one frame.
const MOST_HARMS: usize = 1_024;

impl Crash<'_> {
    /// `tree` is this crash's own.
    pub fn summary(&self, tree: &Tree) -> StateSummary {
        // For each sort of piece in each change: whether its runs are lost, such as kept, lost, kept.
        let mut runs = BTreeMap::<_, Vec<bool>>::new();
        let mut classes = HashMap::new();
        for (piece, is_lost) in self.pieces.iter().zip(&self.is_lost) {
            let (sort, id, place) = match piece.effect {
                Effect::Name(naming) => {
                    (naming.verb as u8, naming.id, naming.to.as_ref().or(naming.from.as_ref()))
                }
                Effect::Padding { .. } => continue,
                Effect::Bytes { id, .. } => (b'w', id, None),
                Effect::Hole { id, .. } => (b'h', id, None),
                Effect::Length { id, from, to } => (if to < from { b't' } else { b'l' }, id, None),
            };
            let place = place.or_else(|| tree.get(id)?.place.as_ref());
            let class = *classes.entry(place).or_insert_with(|| class_of(place));
            let is_name = matches!(piece.effect, Effect::Name(_));
            let shows = if is_name {
                place.is_some_and(|it| tree.get(it.folder).is_some())
            } else {
                tree.get(id).is_some()
            };
            if !shows {
                continue;
            }
            // A file's first contents are made otherwise than its later ones.
            let is_first =
                !is_name && self.disk.durable.get(id).is_some_and(|it| it.contents.length() == 0);
            let own = runs.entry((piece.position, (sort, is_first), class)).or_default();
            if own.last() != Some(is_lost) && own.len() < MOST_RUNS {
                own.push(*is_lost);
            }
        }
        let sorts =
            BTreeSet::from_iter(runs.into_iter().map(|((_, sort, class), it)| (sort, class, it)));
        let harms = sorts.iter().filter(|(.., runs)| runs.contains(&true));
        let harms = harms.map(|(sort, class, runs)| StateHarm {
            file: *class,
            change: hash(sort),
            is_torn: runs.len() > 1,
        });
        let harms = BTreeSet::from_iter(harms).into_iter().take(MOST_HARMS).collect();
        let first_lost = self.is_lost.iter().position(|is_lost| *is_lost);
        let outlived_a_sync =
            first_lost.is_some_and(|it| self.pieces[it].position < self.disk.last_sync);
        let was_overtaken = first_lost.is_some_and(|first| self.is_lost[first..].contains(&false));
        StateSummary {
            digest: tree.digest(),
            lost: self.lost(),
            shape: hash((sorts, outlived_a_sync)),
            harms,
            suspicion: 2 * u8::from(outlived_a_sync) + u8::from(was_overtaken),
        }
    }
}
