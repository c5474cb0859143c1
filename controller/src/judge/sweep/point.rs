//! A fault point: one thing that can go wrong, at one place in the life of one role.

use std::{fmt, time::Duration};

use landfall_protocol::{
    FileClass,
    syscall::{COPY, SYNC, Sysno, WRITE},
};
use serde::{Deserialize, Serialize};

use crate::{base::Role, facts::Phase};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Point {
    pub role: Role,
    #[serde(flatten)]
    pub site: Site,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "site", rename_all = "snake_case")]
pub enum Site {
    /// One of the role's own.
    Call(Call),
    /// Between the role and `peer`. A cut in one direction is of what the role `sends`, or else gets.
    Link { peer: Role, sends: bool },
    /// As soon as the fault before it has ended.
    Aftermath,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Call {
    pub phase: Phase,
    pub syscall: String,
    /// One of its class, from the data folder on. It is empty for that folder itself.
    pub file: String,
    /// The program gave just this name, so it can be anywhere.
    pub is_relative: bool,
    /// Counted from the phase's start.
    pub nth: u64,
    /// How long it is waited for.
    pub patience_ms: u64,
}

/// Those that tend to find most come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    PowerLoss,
    Error,
    CutBothWays,
    KillBefore,
    KillAfter,
    CutOneWay,
    CutPartly,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Family {
    Sync,
    Write,
    Naming,
}

/// Points of one kind ask much the same of a system.
pub type PointKind = (Action, Option<(Phase, Family)>, Option<Role>);

/// What one scenario of a sweep does.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Attempt {
    #[serde(flatten)]
    pub point: Point,
    /// Makes it a pair, with `point` in the recovery from this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<Point>,
}

impl Action {
    pub const ON_CALLS: [Self; 4] =
        [Self::Error, Self::KillBefore, Self::KillAfter, Self::PowerLoss];
    pub const ON_LINKS: [Self; 3] = [Self::CutBothWays, Self::CutOneWay, Self::CutPartly];

    pub fn is_crash(self) -> bool {
        matches!(self, Self::KillBefore | Self::KillAfter | Self::PowerLoss)
    }
}

impl Call {
    pub fn class(&self) -> FileClass {
        FileClass::of(&self.file)
    }

    pub fn family(&self) -> Family {
        match self.syscall.parse::<Sysno>() {
            Ok(call) if SYNC.contains(&call) => Family::Sync,
            Ok(call) if WRITE.contains(&call) || COPY.contains(&call) => Family::Write,
            _ => Family::Naming,
        }
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.patience_ms)
    }

    /// Such as `fdatasync on wal/#.log`.
    pub fn subject(&self) -> String {
        match self.file.as_str() {
            "" => format!("{} on the data folder", self.syscall),
            _ => format!("{} on {}", self.syscall, self.class()),
        }
    }
}

impl Point {
    pub fn call(&self) -> Option<&Call> {
        if let Site::Call(call) = &self.site { Some(call) } else { None }
    }

    pub fn phase(&self) -> Phase {
        self.call().map_or(Phase::Steady, |call| call.phase)
    }

    pub fn kind(&self) -> PointKind {
        let is_distinctive = self.role == Role::All || self.call().is_none();
        let call = self.call().map(|call| (call.phase, call.family()));
        (self.action, call, is_distinctive.then_some(self.role))
    }

    /// Whether the other is on the same link, or on the same calls in the same phase.
    pub fn is_near(&self, other: &Self) -> bool {
        match (&self.site, &other.site) {
            (Site::Call(own), Site::Call(other)) => {
                (own.phase, &own.syscall, &own.file) == (other.phase, &other.syscall, &other.file)
            }
            (Site::Link { .. }, Site::Link { .. }) => self.role == other.role,
            _ => false,
        }
    }
}

impl Attempt {
    /// A point in recovery needs something to recover from.
    pub fn begins_with_a_kill(&self) -> bool {
        self.after.is_none() && self.point.phase() == Phase::Restart
    }

    pub fn points(&self) -> impl Iterator<Item = &Point> {
        self.after.iter().chain([&self.point])
    }
}

impl From<Point> for Attempt {
    fn from(point: Point) -> Self {
        Self { point, after: None }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::PowerLoss => "power loss",
            Self::Error => "error",
            Self::KillBefore => "kill before",
            Self::KillAfter => "kill after",
            Self::CutBothWays => "cut both ways",
            Self::CutOneWay => "cut one way",
            Self::CutPartly => "partial cut",
        })
    }
}

impl fmt::Display for Point {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { role, site, action } = self;
        match site {
            Site::Call(call) => {
                let phase = match call.phase {
                    Phase::Steady => "",
                    Phase::Restart => " in recovery",
                    Phase::StartUp => " at start-up",
                };
                let at =
                    if matches!(action, Action::Error | Action::PowerLoss) { " at" } else { "" };
                let (subject, nth) = (call.subject(), call.nth);
                write!(formatter, "{role}: {action}{at} {subject}, call {nth}{phase}")
            }
            Site::Link { peer, sends } => {
                let way = if *action == Action::CutOneWay && *sends { "to" } else { "from" };
                let peer =
                    if *action == Action::CutPartly { peer.to_string() } else { "the rest".into() };
                write!(formatter, "{role}: {action} {way} {peer}")
            }
            Site::Aftermath => write!(formatter, "{role}: {action} at once"),
        }
    }
}

impl fmt::Display for Attempt {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let own = self.point.to_string();
        match (&self.after, own.split_once(": ")) {
            (Some(first), Some((_, second))) => write!(formatter, "{first}; then {second}"),
            _ => formatter.write_str(&own),
        }
    }
}
