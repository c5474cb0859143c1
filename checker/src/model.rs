//! The names of what a history can be judged against.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::Error;

/// Declares an enum that is parsed, shown and serialised by one table of names.
macro_rules! named_enum {
    ($(#[$doc:meta])* $type:ident, $kind:literal { $($(#[$variant_doc:meta])* $variant:ident = $name:literal $(| $alias:literal)*,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum $type {
            $($(#[$variant_doc])* #[serde(rename = $name $(, alias = $alias)*)] $variant,)*
        }

        impl $type {
            /// Every variant.
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];

            /// Its name, and then its aliases.
            pub fn names(self) -> &'static [&'static str] {
                match self { $(Self::$variant => &[$name $(, $alias)*],)* }
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $name,)* })
            }
        }

        impl FromStr for $type {
            type Err = Error;

            fn from_str(name: &str) -> Result<Self, Error> {
                match name {
                    $($name $(| $alias)* => Ok(Self::$variant),)*
                    _ => Err(Error::UnknownName {
                        kind: $kind,
                        name: name.to_owned(),
                        choices: [$($name),*].join(", "),
                    }),
                }
            }
        }
    };
}

named_enum! {
    /// The object that the operations act on.
    Model, "model" {
        /// One register per key, unset at first, with `read`, `write` and `cas`.
        Register = "register",
        /// The same as [`Model::Register`], under Jepsen's name.
        CasRegister = "cas-register",
        /// One string per key, empty at first, that is read, replaced, appended to and deleted.
        Kv = "kv" | "map",
        /// Registers that are read and written together, in atomic transactions.
        MultiRegister = "multi-register",
        /// One lock per key, which is acquired and released.
        Mutex = "mutex" | "lock",
        /// A lock that is renewed, and expires if it is not.
        Lease = "lease",
        /// One number per key, zero at first, that is added to and read.
        Counter = "counter",
        /// One first-in, first-out queue per key.
        Queue = "queue",
        /// One append-only sequence per key, read by offset.
        Log = "log",
        /// One key's writes, of which each watcher is told in order.
        Watch = "watch",
        /// Transactions that append to lists and read them.
        ListAppend = "list-append",
        /// Transactions that read and write registers.
        RwRegister = "rw-register",
        /// A set that is added to, judged by its final read.
        Set = "set",
        /// A set that is added to, judged element by element over all reads.
        SetFull = "set-full",
        /// Accounts between which money moves, read all at once.
        Bank = "bank",
        /// Accounts that are credited and debited under idempotency ids.
        Ledger = "ledger",
        /// Keys that are written once and read in groups.
        LongFork = "long-fork",
        /// Keys whose writes and reads return a version.
        Session = "session",
        /// A group that nodes join, leave and view.
        Membership = "membership-table" | "membership",
        /// A model that the caller supplies.
        Other = "other",
    }
}

named_enum! {
    /// The guarantee that a history is held to.
    Consistency, "consistency level" {
        /// Each operation takes effect at one instant between its invocation and its completion.
        Linearizable = "linearizable",
        /// Transactions do not interleave their writes.
        ReadUncommitted = "read-uncommitted",
        /// Nor do they see what is not committed.
        ReadCommitted = "read-committed",
        /// Nor does any item that they read change under them.
        RepeatableRead = "repeatable-read",
        /// Each transaction reads one snapshot, and concurrent transactions write different keys.
        SnapshotIsolation = "snapshot-isolation",
        /// Transactions take effect in some total order.
        Serializable = "serializable",
        /// Snapshot isolation in which a process sees its own earlier transactions.
        StrongSessionSnapshotIsolation = "strong-session-snapshot-isolation",
        /// Snapshot isolation in which a snapshot holds every commit that had ended.
        StrongSnapshotIsolation = "strong-snapshot-isolation",
        /// Serializable in an order that keeps each process's own.
        StrongSessionSerializable = "strong-session-serializable",
        /// Serializable in an order that keeps real time.
        StrictSerializable = "strict-serializable" | "strong-serializable",
        /// A read lies between what was acknowledged before it and attempted before its end.
        Bounds = "bounds",
        /// What was acknowledged is there at the end, unless it was rightly replaced.
        NoLostAck = "no-lost-ack",
        /// No business key takes effect twice.
        ExactlyOnce = "exactly-once",
        /// Every consumer sees a prefix of one order.
        PrefixOrder = "prefix-order",
        /// All four session guarantees.
        SessionGuarantees = "session-guarantees",
        /// A session sees its own writes.
        ReadYourWrites = "read-your-writes",
        /// The version that a session sees of a key never falls.
        MonotonicReads = "monotonic-reads",
        /// Once changes have ended, all nodes hold the same, right view.
        MembershipAgreement = "membership-agreement",
        /// Once changes have ended, all replicas hold the same data.
        ReplicaReconciliation = "replica-reconciliation",
    }
}

impl Model {
    /// The levels that this model can be judged at, its default first. A model with none has one
    /// fixed rule.
    pub fn levels(self) -> &'static [Consistency] {
        use Consistency::*;
        match self {
            Self::Register | Self::CasRegister | Self::Kv => {
                &[Linearizable, NoLostAck, ReplicaReconciliation]
            }
            Self::MultiRegister | Self::Mutex | Self::Lease | Self::Other => &[Linearizable],
            Self::Counter => &[Bounds, Linearizable],
            Self::Queue => &[Linearizable, NoLostAck, ExactlyOnce],
            Self::Log => &[Linearizable, NoLostAck, ExactlyOnce, PrefixOrder],
            Self::Watch => &[PrefixOrder, NoLostAck],
            Self::ListAppend | Self::RwRegister => &[
                StrictSerializable,
                StrongSessionSerializable,
                StrongSnapshotIsolation,
                StrongSessionSnapshotIsolation,
                Serializable,
                SnapshotIsolation,
                RepeatableRead,
                ReadCommitted,
                ReadUncommitted,
            ],
            Self::Ledger => &[ExactlyOnce],
            Self::Session => &[SessionGuarantees, ReadYourWrites, MonotonicReads],
            Self::Membership => &[MembershipAgreement],
            Self::Set | Self::SetFull | Self::Bank | Self::LongFork => &[],
        }
    }

    /// The level that a check uses when `wanted` is asked for.
    ///
    /// # Errors
    ///
    /// [`Error::Unfit`] if the model cannot be judged at that level.
    pub fn level(self, wanted: Option<Consistency>) -> Result<Option<Consistency>, Error> {
        match wanted {
            None => Ok(self.levels().first().copied()),
            Some(level) if self.levels().contains(&level) => Ok(wanted),
            Some(consistency) => Err(Error::Unfit { model: self, consistency }),
        }
    }
}
