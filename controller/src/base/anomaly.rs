//! The kinds of violation, and what each says of a system.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};
use strum::EnumMessage;

/// The checkers' anomalies have a variant only if the controller treats them specially. Reports
/// show the comment of each other variant as its meaning.
#[derive(
    Clone,
    Debug,
    PartialEq,
    Eq,
    Hash,
    strum::EnumString,
    strum::Display,
    strum::EnumIter,
    EnumMessage,
    Serialize,
    Deserialize,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(into = "String", from = "String")]
pub enum Anomaly {
    /// A node did not serve again after a fault had ended.
    NoRecovery,
    /// A node served again too late after a fault had ended.
    SlowRecovery,
    /// Latency, errors or throughput missed a limit.
    SloMissed,
    /// A figure was much worse than in runs without faults.
    WorseThanBaseline,
    /// One node or key fared much worse than the rest.
    Unfair,
    /// The plan's command found the final state wrong.
    BrokenInvariant,
    DivergentReplicas,
    /// A node rebuilt another state than it had before its restart.
    ReplayDivergence,
    /// A result differed from the reference's.
    DiffersFromReference,
    /// A node logged a line that the plan forbids.
    ForbiddenLogLine,
    /// A node ended, and no fault explains that.
    UnexpectedExit,
    /// A call succeeded that has to be refused.
    ForbiddenOperation,
    /// A call gave another answer than the plan wants.
    WrongAnswer,
    /// An acknowledged write is missing from the server's audit.
    UnauditedWrite,
    /// The server applied a write more often than it was sent.
    RepeatedWrite,
    /// The server applied a write that definitely failed.
    AbortedWrite,
    /// The server applied a write that no client sent.
    UnsentWrite,
    LostWrite,
    LostAppend,
    LostEnqueue,
    StaleRead,
    AbortedRead,
    FutureRead,
    UnwrittenValue,
    Duplicate,
    // Another of a checker's, or one that the plan's own command names.
    #[strum(default)]
    Other(String),
}

impl Anomaly {
    /// In a sentence, unless only the plan's own command knows it.
    pub fn meaning(&self) -> Option<&'static str> {
        self.get_documentation().or_else(|| landfall_checker::anomaly_meaning(&self.to_string()))
    }

    /// Whether a built-in checker or oracle can find it.
    pub fn is_built_in(&self) -> bool {
        self.meaning().is_some()
    }

    /// An acknowledged write is missing from the final reads.
    pub fn is_loss(&self) -> bool {
        matches!(self, Self::LostWrite | Self::LostAppend | Self::LostEnqueue)
    }

    /// No later read could explain it.
    pub fn needs_no_final_read(&self) -> bool {
        matches!(
            self,
            Self::AbortedRead | Self::Duplicate | Self::FutureRead | Self::UnwrittenValue
        )
    }

    pub fn is_of_performance(&self) -> bool {
        matches!(self, Self::SloMissed | Self::WorseThanBaseline | Self::Unfair)
    }

    /// A stall of the controller, or a driver that hangs, can cause it.
    pub fn is_of_timing(&self) -> bool {
        self.is_of_performance() || matches!(self, Self::SlowRecovery | Self::NoRecovery)
    }

    /// No driver has a part in seeing it.
    pub fn is_of_nodes(&self) -> bool {
        matches!(self, Self::ForbiddenLogLine | Self::UnexpectedExit)
    }

    pub fn severity(&self) -> &'static str {
        match self {
            Self::NoRecovery | Self::UnexpectedExit => "P1",
            Self::ForbiddenLogLine => "P3",
            _ if self.is_of_timing() => "P2",
            _ => "P0",
        }
    }

    /// The tag that it gives a finding.
    pub fn tag(&self) -> &'static str {
        match self {
            Self::UnauditedWrite | Self::ReplayDivergence => "durability",
            _ if self.is_loss() => "durability",
            Self::StaleRead | Self::DivergentReplicas => "replication",
            Self::Duplicate | Self::RepeatedWrite => "idempotency",
            Self::Other(name) if name.starts_with("duplicate") => "idempotency",
            _ if self.is_of_timing() || *self == Self::UnexpectedExit => "liveness",
            _ => "safety",
        }
    }
}

impl From<String> for Anomaly {
    fn from(name: String) -> Self {
        name.parse().unwrap_or(Self::Other(name))
    }
}

impl From<Anomaly> for String {
    fn from(anomaly: Anomaly) -> Self {
        anomaly.to_string()
    }
}

/// By name, as reports list them.
impl Ord for Anomaly {
    fn cmp(&self, other: &Self) -> Ordering {
        self.to_string().cmp(&other.to_string())
    }
}

impl PartialOrd for Anomaly {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
