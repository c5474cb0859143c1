//! Safe wrappers of kernel calls. Together with `arch`, they hold all of the agent's unsafe code.

pub mod block;
pub mod cgroup;
pub mod dead_man_switch;
pub mod executable;
pub mod exported;
pub mod files;
pub mod hierarchy;
pub mod launch;
pub mod memory;
pub mod mounts;
pub mod netlink;
pub mod netns;
pub mod pidfd;
pub mod proc;
pub mod ptrace;
pub mod shared_memory;
pub mod signal;
pub mod socket;
pub mod stdio;
pub mod tap;
pub mod tcx;
pub mod wait;
pub mod worker;
