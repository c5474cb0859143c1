//! A fault point: one thing that can go wrong, at one place in the life of one role.

use std::{fmt, time::Duration};

use landfall_protocol::{
    FileClass,
    syscall::{COPY, SYNC, Syscall, WRITE},
};
use serde::{Deserialize, Serialize};

use crate::{base::Role, facts::Phase};

/// In place of a call's file, where that is not known.
pub const ANY_FILE: &str = "*";
/// Which occurrences of a call are tried from this one on depends on how many a run happened to make.
const FIRST_LATE_CALL: u64 = 3;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Point {
    /// After another point, any node is the node of that one.
    pub role: Role,
    #[serde(flatten)]
    pub site: Site,
    pub action: Action,
    /// When it comes, if another point is before it.
    #[serde(default, skip_serializing_if = "Follows::is_usual")]
    pub follows: Follows,
    /// The cluster's size, if that is not the plan's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nodes: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "site", rename_all = "snake_case")]
pub enum Site {
    /// One of the role's own.
    Call(Call),
    /// Between the role and `peer`. A cut in one direction is of what the role `sends`, or else gets.
    Link { peer: Role, sends: bool },
    /// The node as a whole, at any moment.
    #[serde(alias = "aftermath")]
    Node,
    /// Calls of these syscalls, whatever they work on.
    Syscalls { syscalls: Vec<String> },
    /// The files of this one's class.
    Files { file: String },
    /// One of the cluster's actions.
    Operation { operation: String, changes_members: bool },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Call {
    pub phase: Phase,
    pub syscall: String,
    /// One of its class, from the data folder on. It is empty for that folder itself.
    pub file: String,
    /// The program gave just this name, so it can be anywhere.
    pub is_relative: bool,
    /// Counted from the phase's start.
    pub nth: u64,
    /// The most such calls that one node was seen to make.
    #[serde(default)]
    pub seen: u64,
    /// How long it is waited for.
    pub patience_ms: u64,
    /// The operator's action that brings it about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub during: Option<String>,
    /// Its work goes past the syscalls, so only a volume can fail it, and no trigger can wait for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_bypass: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Follows {
    /// As soon as the one before it has ended.
    #[default]
    AtOnce,
    /// While that one lasts.
    Meanwhile,
    /// Once the cluster has served for a moment again.
    Later,
}

/// Those that tend to find most come first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    #[strum(to_string = "operator's action")]
    Operate,
    #[strum(to_string = "crash states")]
    CrashStates,
    #[strum(to_string = "power loss")]
    PowerLoss,
    #[strum(to_string = "error")]
    Error,
    #[strum(to_string = "cut both ways")]
    CutBothWays,
    #[strum(to_string = "lasting error")]
    LastingError,
    #[strum(to_string = "short write")]
    ShortWrite,
    #[strum(to_string = "short read")]
    ShortRead,
    #[strum(to_string = "failed writeback")]
    FailedWriteback,
    /// Every sync fails for as long as an outage lasts, and so through the node's own recovery.
    #[strum(to_string = "failing disk")]
    FailingDisk,
    /// The same for every write.
    #[strum(to_string = "full disk")]
    FullDisk,
    #[strum(to_string = "kill before")]
    KillBefore,
    #[strum(to_string = "kill after")]
    KillAfter,
    #[strum(to_string = "kill")]
    Kill,
    #[strum(to_string = "stall")]
    Stall,
    #[strum(to_string = "delayed packets")]
    Delay,
    #[strum(to_string = "pause")]
    Pause,
    #[strum(to_string = "clock back")]
    ClockBack,
    #[strum(to_string = "clock ahead")]
    ClockAhead,
    /// A kill that keeps the node down until it has fallen behind.
    #[strum(to_string = "outage")]
    Outage,
    /// It is asked to end, and stays down as in an outage.
    #[strum(to_string = "graceful stop")]
    Stop,
    #[strum(to_string = "cut one way")]
    CutOneWay,
    #[strum(to_string = "partial cut")]
    CutPartly,
    #[strum(to_string = "lost packets")]
    PacketLoss,
    #[strum(to_string = "flapping cut")]
    Flap,
    #[strum(to_string = "reset connections")]
    Reset,
    #[strum(to_string = "slow syncs")]
    SlowSyncs,
    /// Each call of the syscalls that a node seldom makes is late.
    #[strum(to_string = "slow rare calls")]
    SlowRareCalls,
    /// A few calls of the other syscalls are late.
    #[strum(to_string = "stalled threads")]
    StalledThreads,
    #[strum(to_string = "election")]
    Elect,
    #[strum(to_string = "slow clock")]
    ClockSlow,
    #[strum(to_string = "fast clock")]
    ClockFast,
    #[strum(to_string = "flipped bit")]
    BitFlip,
    #[strum(to_string = "truncation")]
    Truncation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Family {
    Sync,
    Write,
    Naming,
    Read,
}

/// Points of one kind ask much the same of a system.
pub type PointKind = (Action, Option<(Phase, Family, bool)>, Option<Role>, Option<u32>);

impl Action {
    pub const ON_CALLS: [Self; 9] = [
        Self::Error,
        Self::LastingError,
        Self::ShortWrite,
        Self::ShortRead,
        Self::FailedWriteback,
        Self::Stall,
        Self::KillBefore,
        Self::KillAfter,
        Self::PowerLoss,
    ];

    pub fn is_crash(self) -> bool {
        use Action::*;
        matches!(self, KillBefore | KillAfter | Kill | Outage | PowerLoss | CrashStates)
    }

    /// Whether a call does less than it was asked to.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Error | Self::LastingError | Self::ShortWrite | Self::FailedWriteback)
    }

    /// The calls that it fails, if it does so on all files.
    pub fn on_whole_disk(self) -> Option<Family> {
        match self {
            Self::FailingDisk => Some(Family::Sync),
            Self::FullDisk => Some(Family::Write),
            _ => None,
        }
    }

    pub fn is_on_clock(self) -> bool {
        matches!(self, Self::ClockBack | Self::ClockAhead | Self::ClockSlow | Self::ClockFast)
    }
}

impl Follows {
    fn is_usual(&self) -> bool {
        *self == Self::default()
    }
}

impl Call {
    pub fn class(&self) -> FileClass {
        FileClass::of(&self.file)
    }

    pub fn family(&self) -> Family {
        match (self.syscall.as_str(), self.syscall.parse::<Syscall>()) {
            ("sync", _) => Family::Sync,
            ("read" | "open", _) => Family::Read,
            (_, Ok(call)) if SYNC.contains(&call) => Family::Sync,
            (_, Ok(call)) if WRITE.contains(&call) || COPY.contains(&call) => Family::Write,
            _ => Family::Naming,
        }
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.patience_ms)
    }

    /// What tells it from the other calls of its phase.
    pub fn place(&self) -> (Option<String>, bool, String, u64) {
        (self.during.clone(), self.is_bypass, self.subject(), self.nth)
    }

    /// Such as `fdatasync on wal/#.log`.
    pub fn subject(&self) -> String {
        match self.file.as_str() {
            "" => format!("{} on the data folder", self.syscall),
            ANY_FILE => format!("{} on any file", self.syscall),
            _ => format!("{} on {}", self.syscall, self.class()),
        }
    }
}

impl Point {
    pub fn new(role: Role, site: Site, action: Action) -> Self {
        Self { role, site, action, follows: Follows::default(), nodes: None }
    }

    pub fn call(&self) -> Option<&Call> {
        if let Site::Call(call) = &self.site { Some(call) } else { None }
    }

    pub fn phase(&self) -> Phase {
        self.call().map_or(Phase::Steady, |call| call.phase)
    }

    pub fn is_inside_an_action(&self) -> bool {
        self.call().is_some_and(|call| call.during.is_some())
    }

    pub fn kind(&self) -> PointKind {
        let is_distinctive = self.role == Role::All || self.call().is_none();
        let call = self.call().map(|call| (call.phase, call.family(), self.is_inside_an_action()));
        (self.action, call, is_distinctive.then_some(self.role), self.nodes)
    }

    /// What it has in common with the same point of another observed run: no count, time or file's name.
    pub fn identity(&self) -> String {
        let class = |file: &str| FileClass::of(file).to_string();
        let site = match &self.site {
            Site::Call(call) => Site::Call(Call {
                file: class(&call.file),
                nth: call.nth.min(FIRST_LATE_CALL),
                is_relative: false,
                seen: 0,
                patience_ms: 0,
                ..call.clone()
            }),
            Site::Syscalls { .. } => Site::Syscalls { syscalls: Vec::new() },
            Site::Files { file } => Site::Files { file: class(file) },
            site @ (Site::Link { .. } | Site::Node | Site::Operation { .. }) => site.clone(),
        };
        serde_json::to_string(&Self { site, ..self.clone() }).expect("it is plain data")
    }

    /// Nothing that was observed says that it can land: a node may never read the time, or stop in time.
    pub fn is_guess(&self) -> bool {
        let is_unobserved = |call: &Call| call.family() == Family::Read || call.is_bypass;
        self.action.is_on_clock()
            || matches!(self.action, Action::Stop | Action::StalledThreads)
            || self.call().is_some_and(is_unobserved)
    }

    /// A scenario has at most one such point, as its first. Damage on a second node could be more
    /// than the system has promised to survive.
    pub fn needs_fresh_cluster(&self) -> bool {
        self.phase() == Phase::StartUp
            || matches!(self.site, Site::Files { .. } | Site::Operation { .. })
    }

    pub fn who(&self) -> String {
        match (self.action, self.nodes) {
            (Action::Operate, _) => "the operator".into(),
            (_, Some(1)) => "a single node".into(),
            _ => self.role.to_string(),
        }
    }

    pub fn what(&self) -> String {
        let action = self.action;
        match &self.site {
            Site::Call(call) => {
                let phase = match (&call.during, call.phase) {
                    (Some(name), _) => &format!(" during {name}"),
                    (None, Phase::Steady) => "",
                    (None, Phase::Restart) => " in recovery",
                    (None, Phase::StartUp) => " at start-up",
                };
                let is_kill = matches!(action, Action::KillBefore | Action::KillAfter);
                let at = if is_kill { "" } else { " at" };
                format!("{action}{at} {}, call {}{phase}", call.subject(), call.nth)
            }
            Site::Link { peer, sends } => match action {
                Action::CutPartly => format!("{action} from {peer}"),
                Action::CutOneWay if *sends => format!("{action} to the rest"),
                Action::CutOneWay | Action::CutBothWays => format!("{action} from the rest"),
                _ => action.to_string(),
            },
            Site::Node | Site::Syscalls { .. } => action.to_string(),
            Site::Files { file } => format!("{action} in {}", FileClass::of(file)),
            Site::Operation { operation, .. } => operation.clone(),
        }
    }
}

impl fmt::Display for Point {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.who(), self.what())
    }
}
