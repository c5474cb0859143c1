//! What an agent can be asked to do, and to whom.

use std::{fmt, path::PathBuf};

use serde::{Deserialize, Serialize};
use strum::Display;

use crate::{
    CallFault, ClockFault, Command, DiskFault, FunctionCall, Launch, Limit, Nanos, PacketEffect,
    PacketFault, PacketSelection, Pod, Refusal, Service, Stop,
};

/// What a fault is aimed at. Nothing outside it is touched.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// A node of this connection: its network namespace or its cgroup, as the fault needs.
    Node(String),
    /// A process and its descendants.
    Process(u32),
    /// A cgroup v2 folder and those below it.
    Cgroup(PathBuf),
    /// A network namespace file.
    Netns(PathBuf),
    /// A folder, for a fault on its files or on the volume that is mounted there.
    Folder(PathBuf),
    /// A unit, a container or a pod, through its restarts.
    Service(Service),
}

impl Target {
    /// The pod that it names, if any.
    pub fn pod(&self) -> Option<&Pod> {
        if let Self::Service(Service::Pod(pod)) = self { Some(pod) } else { None }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(name) => write!(formatter, "node {name}"),
            Self::Process(pid) => write!(formatter, "process {pid}"),
            Self::Cgroup(path) => write!(formatter, "cgroup {}", path.display()),
            Self::Netns(path) => write!(formatter, "network namespace {}", path.display()),
            Self::Folder(path) => write!(formatter, "folder {}", path.display()),
            Self::Service(service) => service.fmt(formatter),
        }
    }
}

/// One effect on one target. A controller builds wider faults, such as a partition, from several.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Fault {
    /// Drop, hold back or alter packets.
    Packets(PacketFault),
    /// Fail, slow or alter syscalls.
    Calls(CallFault),
    /// A trigger on a call of a function.
    Function(FunctionCall),
    /// Change nothing, and record what the target's processes do in the evidence's `observation`.
    Observe,
    /// Break a volume, or damage files.
    Disk(DiskFault),
    /// Kill every process of the target.
    Kill,
    /// Kill a node if it runs, then start it again.
    Restart,
    /// The same, but start this in its place from now on, and read it back.
    Relaunch(Launch),
    /// Start a node that has ended. If its manager has been quicker, leave it running.
    Start,
    /// Ask the target to end.
    Stop(Stop),
    /// Keep every process of the target from running.
    Pause,
    /// Keep the target short of a resource.
    Limit(Limit),
    /// Run a program beside a node.
    Command(Command),
    /// Give the target a wrong time.
    Clock(ClockFault),
    /// Read back the deletion of a pod, which the controller asks the API server for.
    Deletion {
        /// How long the pod may take to go, and a node's replacement to start.
        within: Nanos,
    },
}

impl Fault {
    /// Whether [`Request::Over`](crate::Request::Over) tells when it can be healed.
    pub fn ends_by_itself(&self) -> bool {
        matches!(self, Self::Restart | Self::Relaunch(_) | Self::Stop(_) | Self::Command(_))
            || matches!(self, Self::Start | Self::Deletion { .. })
    }
}

impl PacketEffect {
    /// The fault that has this effect on `packets`.
    pub fn on(self, packets: PacketSelection) -> Fault {
        Fault::Packets(PacketFault { effect: self, packets })
    }
}

/// Passes a number from 0 to 1, and refuses any other.
pub fn probability(number: f64) -> Result<f64, Refusal> {
    let (fits, cause) = ((0.0..=1.0).contains(&number), format!("{number} is not a probability"));
    Refusal::unless(fits, "probability", cause, "give a number from 0 to 1").map(|()| number)
}

/// Something that a host may or may not be able to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
pub enum Capability {
    /// Run nodes in namespaces and cgroups of their own.
    #[strum(to_string = "local lab")]
    Lab,
    /// Drop packets.
    #[strum(to_string = "drop packets")]
    Drop,
    /// Delay and alter packets, which takes them through the agent.
    #[strum(to_string = "delay and alter packets")]
    Detour,
    /// Make journalled volumes, and cut their power.
    #[strum(to_string = "journalled volumes")]
    JournalledVolume,
    /// The same with ext4.
    #[strum(to_string = "ext4 volumes")]
    Ext4Volume,
    /// The same with XFS.
    #[strum(to_string = "XFS volumes")]
    XfsVolume,
    /// Fail syscalls.
    #[strum(to_string = "fail syscalls")]
    Fail,
    /// Trigger on calls of functions.
    #[strum(to_string = "trigger on functions")]
    Function,
    /// Observe processes.
    #[strum(to_string = "observe")]
    Observe,
    /// Kill and restart nodes.
    #[strum(to_string = "kill and restart")]
    Kill,
    /// Pause processes.
    #[strum(to_string = "pause")]
    Pause,
    /// Limit a lab node's CPU time.
    #[strum(to_string = "limit CPU")]
    LimitCpu,
    /// Limit its memory.
    #[strum(to_string = "limit memory")]
    LimitMemory,
    /// Limit its IO.
    #[strum(to_string = "limit IO")]
    LimitIo,
    /// Give processes a wrong time.
    #[strum(to_string = "skew clocks")]
    Clock,
}

impl Capability {
    /// Every capability.
    pub const ALL: [Self; 15] = [
        Self::Lab,
        Self::Drop,
        Self::Detour,
        Self::Fail,
        Self::Function,
        Self::Observe,
        Self::Kill,
        Self::Pause,
        Self::Clock,
        Self::LimitCpu,
        Self::LimitMemory,
        Self::LimitIo,
        Self::JournalledVolume,
        Self::Ext4Volume,
        Self::XfsVolume,
    ];
}
