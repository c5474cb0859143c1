//! What a fault is aimed at, as processes, a network namespace or a folder, and the guards that
//! keep a fault off the host.

mod folder;
mod network;
mod processes;

pub use self::{
    folder::{Folder, Listed},
    network::guard_host_network,
    processes::Processes,
};
