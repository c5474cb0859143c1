//! Which packets a network fault matches, and what it counts.

mod address;
mod detour;
mod flow;
mod headers;
pub mod owners;
mod rule;
mod tally;

pub use address::Address;
pub use detour::{ROUTES, Route, Tag, Ticket, TrackingOffsets};
pub use flow::{Flow, STRAYS, StrayCount, StrayKey, fingerprint};
pub use headers::{Headers, Packet};
pub use rule::{NetworkKey, Rule, Sight};
pub use tally::{COUNTED_PEERS, PeerCount, PeerKey, Seen, Tally};

/// How many faults share one copy of the packet programs. A slot is a bit in a [`Ticket`].
pub const SLOTS: u32 = 8;

/// Loopback has this index in every namespace.
pub const LOOPBACK_INDEX: u32 = 1;

/// Slots in the order in which their faults see a packet, in one word so that it changes at once.
pub fn order(slots: impl DoubleEndedIterator<Item = u32>) -> u64 {
    slots.rev().fold(0, |order, slot| order << 4 | u64::from(slot + 1))
}

/// Takes the first slot off an [`order`].
#[inline(always)]
pub fn next_slot(order: &mut u64) -> Option<u32> {
    let first = (*order & 0xf) as u32;
    *order >>= 4;
    first.checked_sub(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_order_gives_back_its_slots() {
        let mut word = order([3, 0, 7].into_iter());
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| next_slot(&mut word))), [3, 0, 7]);
    }
}
