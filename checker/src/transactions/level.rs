//! What each consistency level forbids.

use strum::{Display, VariantArray};

use crate::Consistency;

/// Each level forbids all that the earlier levels forbid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Isolation {
    Uncommitted,
    Committed,
    Snapshot,
    Serial,
}

/// The order from outside the data that transactions must keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, VariantArray)]
pub(super) enum Timing {
    #[strum(to_string = "")]
    Free,
    #[strum(to_string = "-process")]
    Process,
    #[strum(to_string = "-realtime")]
    RealTime,
}

/// Adya's kinds of cycle. A level that forbids a kind forbids the earlier kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, VariantArray)]
pub(super) enum Class {
    G0,
    G1c,
    #[strum(to_string = "G-single-item")]
    Single,
    #[strum(to_string = "G-nonadjacent-item")]
    Nonadjacent,
    #[strum(to_string = "G2-item")]
    G2,
}

/// The name of a cycle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Shape {
    pub class: Class,
    pub timing: Timing,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Level {
    pub isolation: Isolation,
    pub timing: Timing,
}

impl Level {
    pub fn of(consistency: Consistency) -> Option<Self> {
        use Consistency::*;
        let (isolation, timing) = match consistency {
            ReadUncommitted => (Isolation::Uncommitted, Timing::Free),
            ReadCommitted => (Isolation::Committed, Timing::Free),
            SnapshotIsolation => (Isolation::Snapshot, Timing::Free),
            StrongSessionSnapshotIsolation => (Isolation::Snapshot, Timing::Process),
            StrongSnapshotIsolation => (Isolation::Snapshot, Timing::RealTime),
            // The two differ only in predicate reads, which these models lack.
            RepeatableRead | Serializable => (Isolation::Serial, Timing::Free),
            StrongSessionSerializable => (Isolation::Serial, Timing::Process),
            StrictSerializable => (Isolation::Serial, Timing::RealTime),
            _ => return None,
        };
        Some(Self { isolation, timing })
    }

    pub fn forbids(self, shape: Shape) -> bool {
        let widest = match self.isolation {
            Isolation::Uncommitted => Class::G0,
            Isolation::Committed => Class::G1c,
            Isolation::Snapshot => Class::Nonadjacent,
            Isolation::Serial => Class::G2,
        };
        shape.class <= widest && shape.timing <= self.timing
    }

    pub fn reads_committed(self) -> bool {
        self.isolation >= Isolation::Committed
    }

    /// Whether all reads of a transaction come from one state, plus its own writes.
    pub fn reads_one_state(self) -> bool {
        self.isolation >= Isolation::Snapshot
    }
}
