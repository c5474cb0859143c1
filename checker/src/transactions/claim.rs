//! What the checker hands to the verifier.

use super::level::{Class, Level, Shape, Timing};
use crate::history::ValueId;

/// A transaction, by its row in the history.
pub(super) type Txn = u32;

/// A defect that one or two transactions show on one key, with no graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub(super) enum Flaw {
    /// The other transaction failed.
    #[strum(to_string = "G1a")]
    AbortedRead,
    /// The other transaction went on to write the key again.
    #[strum(to_string = "G1b")]
    IntermediateRead,
    UnwrittenValue,
    DuplicateElements,
    FutureRead,
    Internal,
    /// Of the two transactions' reads, neither is a prefix of the other.
    #[strum(to_string = "incompatible-order")]
    ForkedReads,
    /// The read contradicts the order of the other transaction's appends.
    #[strum(to_string = "incompatible-order")]
    ReorderedAppends,
    LostUpdate,
}

impl Flaw {
    pub fn is_forbidden(self, level: Level) -> bool {
        match self {
            Self::AbortedRead | Self::IntermediateRead | Self::FutureRead => {
                level.reads_committed()
            }
            Self::Internal | Self::LostUpdate => level.reads_one_state(),
            Self::UnwrittenValue
            | Self::DuplicateElements
            | Self::ForkedReads
            | Self::ReorderedAppends => true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct FoundFlaw {
    pub flaw: Flaw,
    pub key: ValueId,
    pub reader: Txn,
    /// The reader again, for a flaw that involves no other transaction.
    pub other: Txn,
}

/// Why one transaction comes before another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// The second wrote a later version than the first.
    WriteWrite,
    /// The second read what the first wrote.
    WriteRead,
    /// The second wrote a later version than the first read.
    ReadWrite,
    /// Carries a `ReadWrite` on from a hub of the graph. It is in no finished cycle.
    Relay,
    Process,
    RealTime,
}

impl Kind {
    pub fn timing(self) -> Timing {
        match self {
            Self::Process => Timing::Process,
            Self::RealTime => Timing::RealTime,
            _ => Timing::Free,
        }
    }
}

/// One dependency of a cycle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Step {
    pub from: Txn,
    pub to: Txn,
    pub kind: Kind,
    pub key: ValueId,
    /// The step holds only if this transaction wrote the key before `to` did.
    pub supposing: Option<Txn>,
}

pub(super) fn shape_of(cycle: &[Step]) -> Shape {
    let count = |kind| cycle.iter().filter(|step| step.kind == kind).count();
    let mut neighbours = cycle.iter().zip(cycle.iter().cycle().skip(1));
    let class = match count(Kind::ReadWrite) {
        0 if count(Kind::WriteRead) == 0 => Class::G0,
        0 => Class::G1c,
        1 => Class::Single,
        _ if neighbours.any(|(a, b)| a.kind == Kind::ReadWrite && b.kind == a.kind) => Class::G2,
        _ => Class::Nonadjacent,
    };
    let timing = cycle.iter().map(|step| step.kind.timing()).max().unwrap_or(Timing::Free);
    Shape { class, timing }
}

/// One part of a proof. It rules out a set of suppositions, and the last part rules out the empty
/// set. Most proofs are one cycle that supposes nothing.
#[derive(Clone, Debug)]
pub(super) enum Lemma {
    Cycle(Vec<Step>),
    /// The earlier lemma `cases[i]` rules out that `writers[i]` wrote the key before the other.
    EitherOrder {
        key: ValueId,
        writers: [Txn; 2],
        cases: [usize; 2],
    },
}
