//! Lists the orders of some calls, one end of a call at a time.

use std::{
    collections::{BTreeMap, VecDeque},
    hash::Hash,
};

use foldhash::{HashMap, fast::RandomState};
use indexmap::IndexMap;

use super::{Answer, case::Fact};
use crate::budget::{Limit, Meter};

/// A call, in the terms of one of the verifier's models.
pub(super) struct Move<A> {
    pub start: u64,
    pub end: u64,
    pub is_due: bool,
    pub action: A,
    /// A time, and an action that does the same from then on. Equal actions spare work.
    pub later: Option<(u64, A)>,
}

impl<A> Move<A> {
    pub fn new(fact: &Fact, action: A) -> Self {
        Self { start: fact.start, end: fact.end, is_due: fact.is_due, action, later: None }
    }

    fn action_at(&self, now: u64) -> &A {
        let later = self.later.as_ref().filter(|(from, _)| *from <= now);
        later.map_or(&self.action, |(_, action)| action)
    }
}

/// A sequential object.
pub(super) struct Object<'a, S, A> {
    pub start: S,
    pub step: &'a dyn Fn(&S, &A) -> Option<S>,
    pub heap_bytes: &'a dyn Fn(&S) -> usize,
}

/// Open calls that have taken effect, sorted.
type Placed = Vec<usize>;

struct Prefix<S> {
    state: S,
    due: Placed,
    others: Placed,
}

/// Open calls that have one action and are all due or all optional, by end.
type Kinds<'a, A> = IndexMap<(&'a A, bool), Vec<usize>, RandomState>;

impl<S: Clone + Eq + Hash, A: Eq + Hash> Object<'_, S, A> {
    pub fn has_order(&self, moves: &[Move<A>], meter: &Meter) -> Answer {
        let mut events = Vec::new();
        for (index, call) in moves.iter().enumerate() {
            events.extend([(call.start, false, index), (call.end, true, index)]);
        }
        events.sort_unstable();

        let state = self.start.clone();
        let mut prefixes = vec![Prefix { state, due: Vec::new(), others: Vec::new() }];
        let (mut open, mut pending) =
            (BTreeMap::new(), moves.iter().filter(|it| it.is_due).count());
        for (now, is_end, index) in events {
            if pending == 0 || prefixes.is_empty() {
                break;
            }
            let call = &moves[index];
            if !is_end {
                open.insert((call.end, index), call);
                continue;
            }
            let mut kinds = Kinds::default();
            for (&(_, index), call) in &open {
                kinds.entry((call.action_at(now), call.is_due)).or_default().push(index);
            }
            prefixes = self.extend(prefixes, &kinds, (index, call.is_due), meter)?;
            open.remove(&(call.end, index));
            pending -= usize::from(call.is_due);
        }
        Ok(!prefixes.is_empty())
    }

    /// Every way to go on until the `ending` call has taken effect, or else may be left out.
    fn extend(
        &self,
        prefixes: Vec<Prefix<S>>,
        kinds: &Kinds<A>,
        (ending, must_happen): (usize, bool),
        meter: &Meter,
    ) -> Result<Vec<Prefix<S>>, Limit> {
        let (mut queue, mut extended) = (VecDeque::from(prefixes), Vec::new());
        let (mut seen, mut bytes) = (HashMap::<_, Vec<Placed>>::default(), 0);
        while let Some(mut prefix) = queue.pop_front() {
            let rivals = seen.entry((prefix.state.clone(), prefix.due.clone())).or_default();
            meter.spend(4 + rivals.len() + kinds.len())?;
            // Having used up more of the calls that need not happen is no advantage.
            let has_used = |index| prefix.others.binary_search(index).is_ok();
            if rivals.iter().any(|others| others.iter().all(has_used)) {
                continue;
            }
            rivals.push(prefix.others.clone());
            let each = 2 * size_of_val(&prefix) + (self.heap_bytes)(&prefix.state);
            let each = each + 8 * (prefix.due.len() + prefix.others.len());
            bytes += 2 * each;
            meter.hold(bytes + queue.len() * each)?;

            let placed = if must_happen { &mut prefix.due } else { &mut prefix.others };
            if let Ok(position) = placed.binary_search(&ending) {
                placed.remove(position);
                extended.push(prefix);
                continue;
            }
            for (&(action, is_due), indices) in kinds {
                // Of calls that do the same, the call that ends first may as well go first.
                let placed = if is_due { &prefix.due } else { &prefix.others };
                let unplaced = |&index| Some((index, placed.binary_search(&index).err()?));
                if let Some((index, position)) = indices.iter().find_map(unplaced)
                    && let Some(state) = (self.step)(&prefix.state, action)
                {
                    let (mut due, mut others) = (prefix.due.clone(), prefix.others.clone());
                    (if is_due { &mut due } else { &mut others }).insert(position, index);
                    queue.push_back(Prefix { state, due, others });
                }
            }
            if !must_happen {
                extended.push(prefix);
            }
        }
        extended.sort_by_key(|prefix| prefix.others.len());
        Ok(extended)
    }
}
