//! A claimed violation, before it is confirmed and put into words.

use super::shortage::Recurrence;
use crate::report::Score;

/// Why some calls cannot all be true. Numbers are indices of calls.
#[derive(Clone, Debug)]
pub(super) enum Witness {
    /// `reader` saw a value that no call had begun to store.
    Unwritten { reader: u32 },
    /// `read` returned a value that `overwrite` had replaced, or had seen replaced.
    Stale {
        /// The last call that could have stored the value. None for the initial value.
        write: Option<u32>,
        /// A call that saw the value, if `write` itself did not end before `overwrite`.
        seen_by: Option<u32>,
        overwrite: u32,
        read: u32,
    },
    /// Two cas replaced a value that was stored once. The `proofs` show that both took effect.
    Fork { swaps: [u32; 2], proofs: [u32; 2] },
    /// One value came back more often than it can have been stored.
    Shortage(Vec<Recurrence>),
    /// These calls have no legal order.
    Conflict(Vec<u32>),
}

impl Witness {
    /// The answered calls whose results contradict each other.
    pub fn core(&self) -> Vec<u32> {
        let mut core = match *self {
            Self::Unwritten { reader } => vec![reader],
            Self::Stale { seen_by, overwrite, read, .. } => {
                seen_by.into_iter().chain([overwrite, read]).collect()
            }
            Self::Fork { proofs, .. } => proofs.to_vec(),
            Self::Shortage(ref recurrences) => {
                recurrences.iter().flat_map(|c| [c.away, c.back]).collect()
            }
            Self::Conflict(ref calls) => calls.clone(),
        };
        core.sort_unstable();
        core.dedup();
        core
    }
}

/// A witness, and how it compares with others.
pub(super) type Rated = (Score, Witness);
