//! What an agent can be asked to do, and to whom.

use std::{fmt, net::IpAddr, path::PathBuf};

use serde::{Deserialize, Serialize};

/// What a fault is aimed at. Nothing outside it is touched.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// A node of this connection's lab: its network namespace or its cgroup, as the fault needs.
    Node(String),
    /// A process and its descendants.
    Process(u32),
    /// A cgroup v2 folder and those below it.
    Cgroup(PathBuf),
    /// A network namespace file.
    Netns(PathBuf),
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(name) => write!(formatter, "node {name}"),
            Self::Process(pid) => write!(formatter, "process {pid}"),
            Self::Cgroup(path) => write!(formatter, "cgroup {}", path.display()),
            Self::Netns(path) => write!(formatter, "network namespace {}", path.display()),
        }
    }
}

/// One effect on one target. A controller builds wider faults, such as a partition, from several.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Fault {
    /// Drop packets without telling their sender.
    Drop(PacketSelection),
    /// Change nothing, and count each packet that arrives from `peers` as escaped.
    Watch {
        /// The senders that are supposed to be cut off.
        peers: Vec<IpAddr>,
    },
    /// Make syscalls report an error.
    Fail(CallSelection),
    /// Kill every process of the target.
    Kill,
    /// Kill a lab node if it runs, then start it again.
    Restart,
}

/// Which way a packet travels, as the target sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    /// Towards the target.
    In,
    /// From the target.
    Out,
    /// Either way.
    #[default]
    Both,
}

/// The packets to hit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PacketSelection {
    /// The other end; empty means anyone.
    pub peers: Vec<IpAddr>,
    /// Which way.
    pub direction: Direction,
    /// The share of matching packets to hit.
    pub probability: f64,
    /// Decides which those are.
    pub seed: u64,
    /// Permits an empty `peers` in the host's own namespace.
    pub allow_host_network: bool,
}

/// The calls to fail, and how.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallSelection {
    /// Names of syscalls or of classes of them.
    pub syscalls: Vec<String>,
    /// The error's name or number.
    pub errno: String,
    /// Only calls on files that match this glob.
    pub path: Option<String>,
    /// The first matching call to hit, counted from 1. Without `count`, the only one.
    pub nth: Option<u64>,
    /// How many calls to hit at most.
    pub count: Option<u64>,
    /// The share of the remaining calls to hit.
    pub probability: f64,
    /// Decides which those are.
    pub seed: u64,
}
