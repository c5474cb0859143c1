//! The messages of a connection.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};

use crate::{
    Adopted, Adoption, Capability, CrashReply, CrashRequest, Evidence, Executable, Fault, HostInfo,
    Move, Nanos, Pod, Resource, Stray, Target, TunnelFrame, VolumeInfo, VolumeRequest,
};

/// Names a fault within one connection.
pub type FaultId = u64;

/// A frame from a controller.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "a frame is handled as soon as it is read")]
pub enum ToAgent {
    /// Renews this connection's leases. It has no reply and never waits behind a request.
    Heartbeat,
    /// Asks for a [`FromAgent::Pong`] with this number, and never waits behind a request.
    Ping(Nanos),
    /// Gets one answer. Answers come in the order of the requests.
    Request(Request),
    /// A part of a client's connection to a pod. It never waits behind a request.
    Tunnel(TunnelFrame),
}

/// A frame from an agent.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromAgent {
    /// The answer to a request that was carried out.
    Reply(Reply),
    /// The answer to one that was not.
    Refusal(Refusal),
    /// Something that happened in the lab.
    Event(Event),
    /// A part of a pod's answer to a client.
    Tunnel(TunnelFrame),
    /// The answer to a ping. Of pings that come in a burst, some get none.
    Pong {
        /// The ping's number.
        sent: Nanos,
        /// The agent's clock.
        at: Nanos,
    },
}

/// What a controller asks for.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Must come first.
    Hello {
        /// The controller's [`crate::VERSION`].
        version: u32,
    },
    /// Read the agent's monotonic clock.
    Clock,
    /// Find out, by trying, whether something works here.
    Probe(Capability),
    /// Tell of the agent and its host.
    Describe,
    /// Look for a program on the agent's host.
    FindProgram {
        /// A name or an absolute path.
        name: String,
        /// Folders, as in `PATH`.
        search_path: String,
    },
    /// Follow a service as a node. At `DestroyLab` or the connection's end, and whenever heartbeats
    /// stop, it is started if it is down.
    Adopt(Adoption),
    /// Undo what dead agents left behind.
    Cleanup,
    /// Make a lab. It lasts until `DestroyLab` or the connection's end.
    CreateLab {
        /// The nodes' names.
        nodes: Vec<String>,
        /// How they are connected.
        #[serde(default)]
        network: LabNetwork,
        /// What they can be given limits on.
        #[serde(default)]
        limits: Vec<Resource>,
    },
    /// Empty the data folder of a lab node that is not running, and set it up.
    SetUpNode {
        /// The node.
        node: String,
        /// Who is to own the folder, if not root.
        user: Option<String>,
        /// The text of each file to write, by its path in the folder.
        files: BTreeMap<PathBuf, String>,
    },
    /// Ask whether a lab node listens on a TCP port.
    Listens(String),
    /// Send [`Event::Starved`] for the lab, if there is one.
    WatchStarvation,
    /// Start a node's program.
    StartNode {
        /// The node.
        node: String,
        /// What to run; `None` repeats the last launch.
        launch: Option<Launch>,
    },
    /// Kill the lab's processes and remove all that was made for it, and let go of services.
    DestroyLab,
    /// List the addresses of a target's network namespace, other than those of loopback.
    Addresses(Target),
    /// Ask which pod a target is now.
    Pod(Target),
    /// Have this connection's packet faults take these addresses for their peers' first ones.
    Readdress(Vec<Move>),
    /// Make, sync, remove or list volumes.
    Volumes(VolumeRequest),
    /// Work out, load or save a crash state.
    Crashes {
        /// The lab node whose volume it is of.
        node: String,
        /// What to do.
        request: CrashRequest,
    },
    /// Do the slow part of a fault, without any effect yet.
    Prepare {
        /// Whom to hit.
        target: Target,
        /// With what.
        fault: Fault,
    },
    /// Make prepared faults live, together.
    Arm {
        /// The faults.
        faults: Vec<FaultId>,
        /// Their planned end, on the agent's clock.
        until: Nanos,
        /// A moment to wait for, at most a second ahead, so that several hosts begin together.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        at: Option<Nanos>,
    },
    /// Ask whether faults that end by themselves, as a stop or a command does, have all ended.
    Over(Vec<FaultId>),
    /// Stop faults together, verify that they are gone and hand over their evidence.
    Heal(Vec<FaultId>),
    /// Hand over the next [`Stray::PAGE`] of the strays that healed faults with these traces noted.
    Strays(Vec<u64>),
}

/// What a request that was carried out gives.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// For requests without a result.
    Done,
    /// For `Clock`, and for `Arm` the time at which the faults went live.
    Time(Nanos),
    /// For `Probe`.
    Probe(Probe),
    /// For `Describe`.
    Host(HostInfo),
    /// For `FindProgram`.
    Program(Option<Executable>),
    /// For `Adopt`.
    Adopted(Adopted),
    /// For `Cleanup`.
    Cleanup(Cleanup),
    /// For `CreateLab`.
    Lab(Lab),
    /// For `Addresses`.
    Addresses(Vec<IpAddr>),
    /// For `Pod`.
    Pod(Pod),
    /// For `Volumes`.
    Volumes(Vec<VolumeInfo>),
    /// For `Crashes`.
    Crashes(CrashReply),
    /// For `Prepare`.
    Prepared(FaultId),
    /// For `Listens`.
    Listens(bool),
    /// For `Over`.
    Over(bool),
    /// For `Heal`, in the order of the request.
    Evidence(Vec<Evidence>),
    /// For `Strays`.
    Strays(Vec<Stray>),
}

/// Why a request was not carried out.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{cause}")]
pub struct Refusal {
    /// Whose problem it is.
    pub kind: RefusalKind,
    /// What is wrong.
    pub cause: String,
    /// What to do about it.
    #[serde(rename = "cure")]
    pub help: Option<String>,
    /// The option at fault, so that a plan's error can point at its key. It is not sent.
    #[serde(skip)]
    pub option: Option<&'static str>,
}

/// Whose problem a refusal is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RefusalKind {
    /// The request is wrong or unsafe.
    BadRequest,
    /// The request is fine, but this host could not carry it out.
    Failed,
}

impl Refusal {
    /// The request is wrong or unsafe.
    pub fn bad_request(cause: impl Into<String>, help: impl Into<String>) -> Self {
        let (cause, help) = (cause.into(), Some(help.into()));
        Self { kind: RefusalKind::BadRequest, cause, help, option: None }
    }

    /// The request is fine, but this host cannot carry it out.
    pub fn failed(cause: impl Into<String>, help: impl Into<String>) -> Self {
        Self { kind: RefusalKind::Failed, ..Self::bad_request(cause, help) }
    }

    /// Refuses a request unless `holds`, and names the option at fault.
    pub fn unless(
        holds: bool,
        option: &'static str,
        cause: impl Into<String>,
        help: impl Into<String>,
    ) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(Self::bad_request(cause, help).about(option)) }
    }

    /// Names the option at fault.
    pub fn about(self, option: &'static str) -> Self {
        Self { option: Some(option), ..self }
    }
}

/// The result of trying a capability.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Probe {
    /// What was tried.
    pub capability: Capability,
    /// Whether it worked.
    pub works: bool,
    /// What was observed.
    pub detail: String,
    /// What to do, if it did not work.
    #[serde(rename = "cure")]
    pub help: Option<String>,
}

/// The result of undoing what dead agents left.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cleanup {
    /// What was removed.
    pub removed: Vec<String>,
    /// What could not be, and why.
    pub failed: Vec<String>,
    /// How many journals belong to live agents, and were left alone.
    pub in_use: u32,
}

/// How a lab's nodes reach each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LabNetwork {
    /// Each has a namespace of its own, on a bridge.
    #[default]
    Bridge,
    /// They share the clients' namespace, and node N has 127.0.0.N. Since any of them can send
    /// from any address, faults name them by `peer_targets`.
    Loopback,
    /// They are in the agent's own namespace, as the other programs of its host are.
    Host,
}

/// Nodes on a private network.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lab {
    /// The namespace file from which clients reach every node.
    pub client_netns: PathBuf,
    /// The addresses that clients send from. Empty on loopback.
    pub client_addresses: Vec<IpAddr>,
    /// The nodes, in the order requested.
    pub nodes: Vec<LabNode>,
}

/// One node of a lab.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LabNode {
    /// Its name.
    pub name: String,
    /// Its IPv4 address, if it has just one.
    pub ipv4: Option<Ipv4Addr>,
    /// The same for IPv6, apart from link-local ones.
    pub ipv6: Option<Ipv6Addr>,
    /// Every address that it can be reached at, the link-local one included.
    pub addresses: Vec<IpAddr>,
    /// Its data folder. In a lab that is empty at first, and its working directory.
    pub data: PathBuf,
}

impl LabNode {
    /// One whose addresses were found, and not given to it.
    pub fn reached_at(name: &str, addresses: Vec<IpAddr>, data: PathBuf) -> Self {
        let (mut v4, mut v6) = (Vec::new(), Vec::new());
        for address in &addresses {
            match *address {
                IpAddr::V4(address) => v4.push(address),
                IpAddr::V6(address) if !address.is_unicast_link_local() => v6.push(address),
                IpAddr::V6(_) => {}
            }
        }
        let (ipv4, ipv6) = (v4.pop().filter(|_| v4.is_empty()), v6.pop().filter(|_| v6.is_empty()));
        Self { name: name.into(), ipv4, ipv6, addresses, data }
    }
}

/// A program to run. No shell is involved.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    /// The executable.
    pub program: PathBuf,
    /// Its arguments.
    pub arguments: Vec<String>,
    /// Its whole environment.
    pub environment: BTreeMap<String, String>,
    /// Who it runs as, if not root. See [`Account::named`](crate::Account::named).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// More arguments, which are left out when a node's last launch is repeated.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub first_arguments: Vec<String>,
}

/// Something that happened to a lab node or a trigger, timed on the agent's clock.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// Its program started.
    Started {
        /// The node.
        node: String,
        /// When.
        at: Nanos,
        /// The program's process.
        pid: u32,
    },
    /// Its program wrote a line to stdout or stderr.
    Log {
        /// The node.
        node: String,
        /// When the agent read the line.
        at: Nanos,
        /// The line, without its ending.
        line: String,
    },
    /// Its program ended.
    Exited {
        /// The node.
        node: String,
        /// When.
        at: Nanos,
        /// How.
        exit: Exit,
    },
    /// A service can no longer be followed, so what comes after would not be the whole story.
    Lost {
        /// The node.
        node: String,
        /// Why.
        cause: String,
    },
    /// A pod's replacement has other addresses, which the agents of its peers need to know.
    Moved(Vec<Move>),
    /// The process that serves a node's journalled volume has died, and the data with it.
    VolumeLost {
        /// The node.
        node: String,
    },
    /// Since the last such event, the lab's nodes have had work and no processor for a part of the time.
    Starved {
        /// When it was measured.
        at: Nanos,
        /// How long.
        lasted: Nanos,
    },
    /// A trigger has caught its call, and holds the thread until it is healed.
    Triggered {
        /// The trigger.
        fault: FaultId,
        /// When.
        at: Nanos,
    },
}

impl Event {
    /// Moves its time to another clock.
    pub fn convert_time(&mut self, convert: impl Fn(Nanos) -> Nanos) {
        match self {
            Self::Started { at, .. }
            | Self::Log { at, .. }
            | Self::Exited { at, .. }
            | Self::Starved { at, .. }
            | Self::Triggered { at, .. } => *at = convert(*at),
            Self::Lost { .. } | Self::Moved(_) | Self::VolumeLost { .. } => {}
        }
    }
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    /// By itself, with this code.
    #[strum(to_string = "exited with code {0}")]
    Code(i32),
    /// By this signal.
    #[strum(to_string = "was killed by signal {0}")]
    Signal(i32),
    /// Its manager had started another before it was asked.
    #[strum(to_string = "ended")]
    Unknown,
}

impl Exit {
    /// As a shell does, a container runtime adds 128 to the number of a fatal signal.
    pub fn of_container(code: i32) -> Self {
        if (129..=192).contains(&code) { Self::Signal(code - 128) } else { Self::Code(code) }
    }

    /// Whether SIGKILL can have been its cause.
    pub fn fits_a_kill(self) -> bool {
        matches!(self, Self::Signal(9) | Self::Unknown)
    }
}
