//! Faults, targets, evidence and the messages that carry them between a controller and an agent.
//!
//! The stable interface is the wire format, described in `docs/agent.md`. The Rust items serve
//! Landfall's own crates and may change in any release.

mod calls;
mod clock;
mod connection;
mod crash;
mod disk;
mod evidence;
mod fault;
mod file_class;
mod filters;
pub mod frame;
mod message;
mod mounts;
mod observation;
mod packets;
mod process;
pub mod secrets;
mod service;
mod stream;
pub mod syscall;
mod time;
mod tunnel;
mod user;

pub use calls::{CallEffect, CallFault, CallSelection, FunctionCall, ParsedCalls, glob};
pub use clock::{Clock, ClockFault};
pub use connection::{AgentLink, Connection, ConnectionError, Liveness};
pub use crash::{
    CrashReply, CrashRequest, CrashState, CutClass, FileOperation, Loss, OperationFate,
    Persistence, StateHarm, StateSummary,
};
pub use disk::{
    Change, Damage, DiskFault, FileChange, Filesystem, Harm, SECTOR, VolumeInfo, VolumeRequest,
    VolumeSpec, WriteHarm,
};
pub use evidence::{Evidence, Series};
pub use fault::{Capability, Fault, Target, probability};
pub use file_class::FileClass;
pub use filters::{Peer, Ports, Protocol};
pub use message::{
    Cleanup, Event, Exit, FaultId, FromAgent, Lab, LabNetwork, LabNode, Launch, Probe, Refusal,
    RefusalKind, Reply, Request, ToAgent,
};
pub use mounts::MountView;
pub use observation::{Bypass, FileCalls, FileUse, Observation, PeerUse, SyscallUse};
pub use packets::{Direction, Flap, PacketEffect, PacketFault, PacketSelection, Stray, Trace};
pub use process::{Command, CommandFolder, Limit, Resource, Stop};
pub use service::{Adopted, Adoption, Executable, HostInfo, Move, Pod, Service};
pub use stream::receive_eagerly;
pub use time::{ClockMap, HEARTBEAT, LEASE, Nanos, STARVATION_INTERVAL, monotonic_now, nanos};
pub use tunnel::{TunnelFrame, Tunnels};
pub use user::Account;

/// The version of the wire format. Each adds to the one before, and an agent refuses a later one than
/// its own, since it would ignore the new fields.
pub const VERSION: u32 = 2;
