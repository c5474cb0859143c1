//! Workload clients for the systems under test.
//!
//! A driver sends each request once and never retries: a hidden retry could apply an operation
//! twice while the history shows it once. An error is unknown unless the driver knows better.
//!
//! The items serve Landfall's controller and may change in any release.

mod etcd;
mod nats;
mod postgres;
mod prefixed;
mod redis;
mod stdio;
pub mod supervisor;

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use landfall_checker::Model;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

/// The driver that talks to a program of the user's.
pub const STDIO: &str = "stdio";

const DRIVERS: [(&str, Constructor); 5] = [
    ("etcd", |name, options, model| {
        Ok(Box::new(etcd::Etcd { options: read(name, options)?, model }))
    }),
    ("nats", |name, options, _| Ok(Box::new(read::<nats::Nats>(name, options)?))),
    ("postgres", |name, options, model| {
        Ok(Box::new(postgres::Postgres { options: read(name, options)?, model }))
    }),
    ("redis", |name, options, model| {
        Ok(Box::new(redis::Redis { options: read(name, options)?, model }))
    }),
    (STDIO, |name, options, model| Ok(Box::new(stdio::Program::new(read(name, options)?, model)?))),
];

/// Makes a driver from its name, a plan's options for it, and the model.
type Constructor = fn(&str, Value, Model) -> Result<Box<dyn Driver>, String>;

/// Why a driver cannot be made.
#[derive(Debug, thiserror::Error)]
pub enum DriverError {
    /// No driver has this name.
    #[error("there is no driver {0:?}; the drivers are: {names}", names = driver_names())]
    Unknown(String),
    /// The driver does not take these options, or this model.
    #[error("{0}")]
    Unfit(String),
}

/// One operation, in the terms of a history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    /// What to do, such as `read`.
    pub op_type: String,
    /// The key to act on. A transaction has its keys in its steps, and none here.
    #[serde(default)]
    pub key: String,
    /// The argument, or null.
    #[serde(default)]
    pub input: Value,
}

/// Why an operation gave no result.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallError {
    /// What can be said of the operation.
    pub fate: Fate,
    /// What the client saw.
    pub message: String,
}

/// What became of an operation that gave no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    /// The operation certainly did not take effect.
    Definite,
    /// The operation may have taken effect, or may still.
    Unknown,
    /// As unknown, and it is the driver itself that went wrong.
    DriverBroke,
}

impl CallError {
    /// Whether the operation certainly did not take effect.
    pub fn is_definite(&self) -> bool {
        self.fate == Fate::Definite
    }

    fn definite(message: impl ToString) -> Self {
        Self { fate: Fate::Definite, message: message.to_string() }
    }

    fn unknown(message: impl ToString) -> Self {
        Self { fate: Fate::Unknown, message: message.to_string() }
    }

    fn driver_broke(message: String) -> Self {
        Self { fate: Fate::DriverBroke, message }
    }

    /// The driver lacks this operation.
    pub fn unsupported(request: &Request) -> Self {
        Self::driver_broke(format!("the driver has no operation {:?}", request.op_type))
    }
}

/// The node that a client is pinned to, and the client's surroundings.
#[derive(Clone, Debug)]
pub struct Endpoint {
    /// Such as `n2`.
    pub name: String,
    /// Where the node listens.
    pub ip: IpAddr,
    /// How many nodes the cluster has.
    pub nodes: usize,
    /// When to give up on a call.
    pub timeout: Duration,
    /// Where a driver's program runs.
    pub folder: PathBuf,
    /// The file to which that program's stderr is added.
    pub log: Option<PathBuf>,
    /// What the system sees before each key, in a cluster that holds other data.
    pub key_prefix: String,
}

impl Endpoint {
    /// A cluster of one.
    pub fn alone(ip: IpAddr, timeout: Duration) -> Self {
        let (name, folder) = ("n1".into(), ".".into());
        Self { name, ip, nodes: 1, timeout, folder, log: None, key_prefix: String::new() }
    }

    /// The driver's client, with the prefix on its keys.
    pub fn client_of(&self, driver: &dyn Driver) -> Box<dyn Client> {
        let (client, prefix) = (driver.client(self), self.key_prefix.clone());
        if prefix.is_empty() { client } else { Box::new(prefixed::Prefixed { client, prefix }) }
    }

    fn at(&self, port: u16) -> SocketAddr {
        SocketAddr::new(self.ip, port)
    }
}

/// How to talk to one kind of system.
pub trait Driver: Send + Sync {
    /// A client that has not connected yet.
    fn client(&self, endpoint: &Endpoint) -> Box<dyn Client>;

    /// Whether the driver has the operations of this model.
    fn serves(&self, model: Model) -> bool;

    /// Whether a healthy node refuses writes unless it leads.
    fn writes_only_on_leader(&self) -> bool {
        false
    }

    /// Whether the leader answers every read, so that no read shows another node's own state.
    fn reads_only_on_leader(&self) -> bool {
        false
    }

    /// The program that the driver starts, if any, and its arguments.
    fn command(&self) -> &[String] {
        &[]
    }
}

/// One connection to one node.
pub trait Client: Send {
    /// Whether the node serves requests, or why not.
    fn ready(&mut self) -> Result<(), CallError>;

    /// Makes the tables or streams that these keys need. The call can be repeated.
    fn prepare(&mut self, _keys: &[String]) -> Result<(), CallError> {
        Ok(())
    }

    /// The node's term, if it takes itself for the leader. Of several, the highest term leads.
    fn leads_in_term(&mut self) -> Result<Option<u64>, CallError>;

    /// Performs an operation.
    fn call(&mut self, request: &Request) -> Result<Value, CallError>;
}

/// The driver of this name, set up with a plan's options for it.
pub fn by_name(name: &str, options: Value, model: Model) -> Result<Box<dyn Driver>, DriverError> {
    let Some((_, make)) = DRIVERS.into_iter().find(|(own, _)| *own == name) else {
        return Err(DriverError::Unknown(name.into()));
    };
    let driver = make(name, options, model).map_err(DriverError::Unfit)?;
    if driver.serves(model) {
        return Ok(driver);
    }
    let served = Model::ALL.iter().filter(|model| driver.serves(**model));
    let served = Vec::from_iter(served.map(ToString::to_string)).join(", ");
    Err(DriverError::Unfit(format!("the {name} driver has no {model} workload, only: {served}")))
}

fn driver_names() -> String {
    DRIVERS.map(|(name, _)| name).join(", ")
}

fn read<T: DeserializeOwned>(name: &str, options: Value) -> Result<T, String> {
    serde_json::from_value(options)
        .map_err(|error| format!("bad options for the {name} driver: {error}"))
}

/// Bytes that no client can have written are kept as text, for the checker to object to.
fn stored_value(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes).into())
}
