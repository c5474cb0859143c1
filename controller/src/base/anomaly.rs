//! The kinds of violation, and what each says of a system.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

/// The checkers' anomalies have a variant only if the controller treats them specially.
#[derive(
    Clone, Debug, PartialEq, Eq, strum::EnumString, strum::Display, Serialize, Deserialize,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(into = "String", from = "String")]
pub enum Anomaly {
    NoRecovery,
    SlowRecovery,
    SloMissed,
    WorseThanBaseline,
    Unfair,
    BrokenInvariant,
    DivergentReplicas,
    ReplayDivergence,
    DiffersFromReference,
    ForbiddenLogLine,
    UnexpectedExit,
    ForbiddenOperation,
    WrongAnswer,
    UnauditedWrite,
    RepeatedWrite,
    AbortedWrite,
    UnsentWrite,
    LostWrite,
    LostAppend,
    LostEnqueue,
    StaleRead,
    AbortedRead,
    FutureRead,
    UnwrittenValue,
    Duplicate,
    /// Another of a checker's, or one that the plan's own command names.
    #[strum(default)]
    Other(String),
}

impl Anomaly {
    /// Whether a built-in checker or oracle can find it.
    pub fn is_built_in(&self) -> bool {
        !matches!(self, Self::Other(name) if !landfall_checker::is_anomaly(name))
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
