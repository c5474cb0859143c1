//! What a fault is aimed at, as processes, a network namespace or a folder, and the guards that
//! keep a fault off the host.

pub mod folder;
pub mod network;
pub mod processes;
