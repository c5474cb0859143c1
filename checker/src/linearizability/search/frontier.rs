//! Partial orders of calls, and sets of them in which no order dominates another.

use std::hash::{BuildHasher, Hash};

use foldhash::{HashMap, fast::FixedState};
use smallvec::SmallVec;

/// Where an open call stands. Either bit is a constraint, so a subset of bits is at least as good.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mark {
    /// An update that may still take effect but need not, or a read that is satisfied.
    Free = 0,
    Pending = 1,
    Used = 2,
}

/// A [`Mark`] for each slot.
#[derive(Clone, Default)]
pub(super) struct Marks(SmallVec<[u64; 2]>);

impl Marks {
    pub fn get(&self, slot: usize) -> Mark {
        match self.0.get(slot / 32).map_or(0, |word| word >> (slot % 32 * 2) & 3) {
            0 => Mark::Free,
            1 => Mark::Pending,
            _ => Mark::Used,
        }
    }

    pub fn set(&mut self, slot: usize, mark: Mark) {
        if self.0.len() <= slot / 32 {
            self.0.resize(slot / 32 + 1, 0);
        }
        let (word, shift) = (&mut self.0[slot / 32], slot % 32 * 2);
        *word = *word & !(3 << shift) | (mark as u64) << shift;
    }

    pub fn weight(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    fn is_within(&self, other: &Self) -> bool {
        let others = other.0.iter().chain(std::iter::repeat(&0));
        self.0.iter().zip(others).all(|(mine, theirs)| mine & !theirs == 0)
    }
}

/// All that matters of an order of the calls so far.
#[derive(Clone)]
pub(super) struct Order<S> {
    pub state: S,
    pub marks: Marks,
}

pub(super) struct Frontier<S> {
    /// In order of arrival. An order that a later order dominates leaves a gap.
    pub orders: Vec<Option<Order<S>>>,
    by_state: HashMap<u64, SmallVec<[usize; 2]>>,
}

impl<S: Eq + Hash> Frontier<S> {
    pub fn new() -> Self {
        Self { orders: Vec::new(), by_state: HashMap::default() }
    }

    pub fn clear(&mut self) {
        // Clearing takes as long as the table is large.
        self.by_state.clear();
        self.by_state.shrink_to(4 * self.orders.len().max(64));
        self.orders.clear();
    }

    /// Whether `order` was worth keeping. Adds the comparisons made to `work`.
    pub fn add(&mut self, order: Order<S>, work: &mut usize) -> bool {
        let rivals = self.by_state.entry(FixedState::default().hash_one(&order.state)).or_default();
        *work += 4 + rivals.len() / 2;
        let dominates =
            |a: &Order<S>, b: &Order<S>| a.marks.is_within(&b.marks) && a.state == b.state;
        if rivals
            .iter()
            .flat_map(|&rival| &self.orders[rival])
            .any(|rival| dominates(rival, &order))
        {
            return false;
        }
        rivals.retain(|rival| self.orders[*rival].take_if(|old| dominates(&order, old)).is_none());
        rivals.push(self.orders.len());
        self.orders.push(Some(order));
        true
    }
}
