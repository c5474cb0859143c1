//! Workload clients for the systems under test.
//!
//! A driver sends each request once and never retries: a hidden retry could apply an operation
//! twice while the history shows it once. An error is unknown unless the driver knows better.
//!
//! The items serve Landfall's controller and may change in any release.

mod etcd;

use std::{net::IpAddr, sync::Arc, time::Duration};

use serde_json::Value;

const NAMES: [&str; 1] = ["etcd"];

/// One operation, in the terms of a history.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    /// What to do, such as `read`.
    pub op_type: &'static str,
    /// What to do it to.
    pub key: String,
    /// The argument, or null.
    pub input: Value,
}

/// Why an operation gave no result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallError {
    /// The operation certainly did not take effect. Otherwise it may have, or may still.
    pub definite: bool,
    /// What the client saw.
    pub message: String,
}

impl CallError {
    fn definite(message: impl ToString) -> Self {
        Self { definite: true, message: message.to_string() }
    }

    fn unknown(message: impl ToString) -> Self {
        Self { definite: false, message: message.to_string() }
    }
}

/// How to talk to one kind of system.
pub trait Driver: Send + Sync {
    /// A client pinned to one node, which gives up on each call after `timeout`.
    fn client(&self, node: IpAddr, timeout: Duration) -> Box<dyn Client>;
}

/// One connection to one node.
pub trait Client: Send {
    /// Whether the node serves requests, or why not.
    fn ready(&mut self) -> Result<(), CallError>;

    /// The node's term, if it takes itself for the leader. Of several, the highest term leads.
    fn leads_in_term(&mut self) -> Option<u64>;

    /// Performs an operation.
    fn call(&mut self, request: &Request) -> Result<Value, CallError>;
}

/// The driver of this name, set up with a plan's options for it.
pub fn by_name(name: &str, options: Value) -> Result<Arc<dyn Driver>, String> {
    let bad_options = |error| format!("bad options for the {name} driver: {error}");
    match name {
        "etcd" => Ok(Arc::new(serde_json::from_value::<etcd::Etcd>(options).map_err(bad_options)?)),
        _ => Err(format!("there is no driver {name:?}; the drivers are: {}", NAMES.join(", "))),
    }
}
