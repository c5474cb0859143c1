//! Starts, stops and follows nodes: those of the agent's own lab, and those of a service manager.

mod data_folder;
mod docker;
mod external;
mod incarnations;
mod lab;
mod log_file;
mod logs;
mod service;
mod systemd;
mod table;

pub use self::{
    incarnations::{Incarnation, Incarnations},
    lab::Node,
    logs::LogSink,
    service::Downtime,
    table::Nodes,
};

/// Every service manager that the agent can work with.
const MANAGERS: &[&dyn service::ServiceManager] = &[&systemd::Systemd, &docker::Docker];
