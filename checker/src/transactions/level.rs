//! What each consistency level forbids.

use std::fmt;

use crate::Consistency;

/// Each forbids all that the ones before it forbid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Isolation {
    Uncommitted,
    Committed,
    Snapshot,
    Serial,
}

/// The order from outside the data that transactions must keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Timing {
    Free,
    Process,
    RealTime,
}

impl Timing {
    pub const ALL: [Self; 3] = [Self::Free, Self::Process, Self::RealTime];
}

/// Adya's kinds of cycle. A level that forbids one forbids those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Class {
    G0,
    G1c,
    Single,
    Nonadjacent,
    G2,
}

impl Class {
    pub const ALL: [Self; 5] = [Self::G0, Self::G1c, Self::Single, Self::Nonadjacent, Self::G2];
}

/// The name of a cycle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Shape {
    pub class: Class,
    pub timing: Timing,
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.class {
            Class::G0 => "G0",
            Class::G1c => "G1c",
            Class::Single => "G-single-item",
            Class::Nonadjacent => "G-nonadjacent-item",
            Class::G2 => "G2-item",
        })?;
        f.write_str(match self.timing {
            Timing::Free => "",
            Timing::Process => "-process",
            Timing::RealTime => "-realtime",
        })
    }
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
