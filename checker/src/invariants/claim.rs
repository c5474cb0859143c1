//! The violations that a rule can claim.

use super::call::{Call, Verb};
use crate::history::{Outcome, ValueId};

pub(super) type Ref<'a> = &'a Call<'a>;

/// A call, and the offset or the index in its result at which it shows a value.
pub(super) type Occurrence<'a> = (Ref<'a>, i128);

pub(super) enum Claim<'a> {
    /// Nothing can have written `value` in time. `attempt` is the write that comes closest.
    Unwritten {
        read: Ref<'a>,
        value: ValueId,
        attempt: Option<Ref<'a>>,
    },
    /// `proof` wrote or saw `value`, yet `read` and all reads after it lack it.
    Lost {
        proof: Ref<'a>,
        value: ValueId,
        read: Ref<'a>,
    },
    /// More values never came out of a queue than unanswered dequeues can have taken.
    Undelivered {
        enqueues: Vec<Ref<'a>>,
        unanswered: usize,
        empty: Ref<'a>,
    },
    /// Whichever write `read` stems from, one of `missed` came later and left no trace, or is
    /// that write and did not clear the string.
    Reverted {
        read: Ref<'a>,
        missed: Vec<Ref<'a>>,
    },
    /// `read` returns a string that does not begin as any put and any append can make it.
    UnwrittenText {
        read: Ref<'a>,
    },
    /// `read` returns a value that was stored only once, and that `cas` replaced.
    Replaced {
        read: Ref<'a>,
        cas: Ref<'a>,
    },
    /// `read` holds `value` more often than it was added.
    Surplus {
        read: Ref<'a>,
        value: ValueId,
    },
    Redelivered {
        value: ValueId,
        first: Occurrence<'a>,
        second: Occurrence<'a>,
    },
    TwoOffsets {
        value: ValueId,
        first: Occurrence<'a>,
        second: Occurrence<'a>,
    },
    /// Two calls show different values at one offset of a log.
    Conflict {
        offset: i128,
        sides: [(Ref<'a>, ValueId); 2],
    },
    /// `watch` has the value of `write` at an offset other than the one that the write was given.
    Misplaced {
        watch: Ref<'a>,
        offset: i128,
        write: Ref<'a>,
    },
    OutOfBounds {
        read: Ref<'a>,
        low: i128,
        high: i128,
        latest: Option<Ref<'a>>,
    },
    /// No choice of ids gives this balance. Only a final read must hold all acknowledged ids.
    Unbalanced {
        read: Ref<'a>,
        is_final: bool,
        low: i128,
        high: i128,
        cause: Cause<'a>,
    },
    WrongTotal {
        reads: [(Ref<'a>, i128); 2],
    },
    /// The balances do not add up to the total that the caller gave.
    NotTheTotal {
        read: Ref<'a>,
        total: i128,
        given: i128,
    },
    WrongAccounts {
        first: Ref<'a>,
        read: Ref<'a>,
    },
    BadBalance {
        read: Ref<'a>,
        account: ValueId,
        balance: ValueId,
    },
    /// Each read saw one key and missed another, which the next read saw, and so round.
    Fork {
        reads: Vec<[Ref<'a>; 2]>,
    },
    /// A session got a lower version than it had before.
    Regressed {
        earlier: Ref<'a>,
        later: Ref<'a>,
    },
    Diverged {
        reads: [Ref<'a>; 2],
    },
    /// `view` contradicts the deciding join or leave of a member.
    WrongView {
        change: Ref<'a>,
        view: Ref<'a>,
    },
    SplitViews {
        member: ValueId,
        with: Ref<'a>,
        without: Ref<'a>,
    },
}

/// What would account for a wrong balance.
pub(super) enum Cause<'a> {
    Retry([Ref<'a>; 2]),
    Loss(Ref<'a>),
    Unexplained,
}

impl Claim<'_> {
    pub fn anomaly(&self) -> &'static str {
        match self {
            Self::Unwritten { attempt: None, .. } | Self::UnwrittenText { .. } => "unwritten-value",
            Self::Unwritten { attempt: Some(write), .. } => match write.outcome {
                Outcome::Failed => "aborted-read",
                _ => "future-read",
            },
            Self::Lost { .. }
            | Self::Undelivered { .. }
            | Self::Reverted { .. }
            | Self::Replaced { .. }
            | Self::Unbalanced { cause: Cause::Loss(_), .. } => "lost-write",
            Self::Surplus { .. }
            | Self::Redelivered { .. }
            | Self::TwoOffsets { .. }
            | Self::Unbalanced { cause: Cause::Retry(_), .. } => "duplicate",
            Self::Unbalanced { .. } => "wrong-balance",
            Self::Conflict { .. } => "divergent-order",
            Self::Misplaced { offset, write, .. } if *offset < write.amount() => "watch-gap",
            Self::Misplaced { .. } => "watch-went-back",
            Self::OutOfBounds { read, low, .. } if read.amount() < *low => "counter-too-low",
            Self::OutOfBounds { .. } => "counter-too-high",
            Self::WrongTotal { .. } | Self::NotTheTotal { .. } => "wrong-total",
            Self::WrongAccounts { .. } => "wrong-accounts",
            Self::BadBalance { balance: ValueId::NULL, .. } => "nil-balance",
            Self::BadBalance { .. } => "negative-balance",
            Self::Fork { .. } => "long-fork",
            Self::Regressed { earlier, later } => match (earlier.verb, later.verb) {
                (Verb::Read, Verb::Read) => "non-monotonic-read",
                (_, Verb::Read) => "missed-own-write",
                (Verb::Read, _) => "write-behind-read",
                _ => "non-monotonic-write",
            },
            Self::Diverged { .. } => "divergent-replicas",
            Self::WrongView { change, .. } if change.verb == Verb::Leave => "ghost-member",
            Self::WrongView { .. } => "missing-member",
            Self::SplitViews { .. } => "divergent-views",
        }
    }
}
