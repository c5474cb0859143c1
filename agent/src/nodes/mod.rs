//! Starts, stops and follows nodes: those of the agent's own lab, and those of a service manager.

mod data_folder;
mod docker;
pub mod external;
pub mod incarnations;
pub mod lab;
mod log_file;
pub mod logs;
mod manager;
pub mod service;
mod systemd;
pub mod table;

/// Every service manager that the agent can work with.
const MANAGERS: &[&dyn manager::ServiceManager] = &[&systemd::Systemd, &docker::Docker];
