//! Starts, stops and follows nodes: those of the agent's own lab, and those of a service manager.

mod cri;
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
    cri::{LivePod, PodScope},
    incarnations::{Incarnation, Incarnations},
    lab::Node,
    logs::LogSink,
    service::Downtime,
    table::{Nodes, Pods},
};

/// Every service manager that the agent can work with.
const MANAGERS: &[&dyn service::ServiceManager] = &[&systemd::Systemd, &docker::Docker, &cri::Cri];
