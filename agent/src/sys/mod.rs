//! Safe wrappers of kernel calls. Together with `arch`, they hold all of the agent's unsafe code.

pub mod block;
mod cgroup;
mod dead_man_switch;
mod exported;
mod files;
pub mod launch;
pub mod memory;
pub mod mounts;
pub mod netlink;
mod netns;
mod pidfd;
pub mod proc;
pub mod ptrace;
mod shared_memory;
pub mod signal;
mod socket;
mod stdio;
pub mod tap;
pub mod tcx;
mod wait;
mod worker;

pub use self::{
    cgroup::{Cgroup, Hierarchy, Version},
    dead_man_switch::DeadManSwitch,
    exported::landfall_probe_sync,
    files::{entries, executable, identity, unless_gone},
    launch::{Image, Placement, StartMode, Started},
    mounts::PrivateMounts,
    netlink::Netlink,
    netns::Netns,
    pidfd::PidFd,
    shared_memory::SharedMemory,
    socket::peer_groups,
    stdio::{unbuffered, warn},
    wait::{poll_every, readable, wait_for, wait_readable, wait_until},
    worker::{Wakeup, Worker, on_new_thread},
};
