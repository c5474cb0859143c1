//! Workload clients for the systems under test.
//!
//! A driver sends each request once and never retries: a hidden retry could apply an operation
//! twice while the history shows it once. An error is unknown unless the driver knows better.
//!
//! The items serve Landfall's controller and may change in any release.

mod access;
mod amqp;
mod background;
mod etcd;
mod mongodb;
mod nats;
mod prefixed;
mod redis;
pub mod secrets;
mod sql;
mod stdio;
pub mod supervisor;
mod transactions;
mod zookeeper;

use std::{
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use landfall_checker::Model;
use landfall_protocol::Account;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use self::{
    access::{Access, Login},
    secrets::cut,
};

/// The driver that talks to a program of the user's.
pub const STDIO: &str = "stdio";

const DRIVERS: [DriverKind; 9] = [
    BuiltIn::<amqp::Options>::kind("amqp"),
    BuiltIn::<etcd::Options>::kind("etcd"),
    BuiltIn::<mongodb::Options>::kind("mongodb"),
    BuiltIn::<sql::mysql::Options>::kind("mysql"),
    BuiltIn::<nats::Options>::kind("nats"),
    BuiltIn::<sql::postgres::Options>::kind("postgres"),
    BuiltIn::<redis::Options>::kind("redis"),
    BuiltIn::<zookeeper::Options>::kind("zookeeper"),
    DriverKind {
        name: STDIO,
        options: stdio::Options::json_schema,
        make: |name, options, model| {
            Ok(Box::new(stdio::Program::new(read(name, options)?, model)?))
        },
    },
];

/// Makes a driver from its name, a plan's options for it, and the model.
type Constructor = fn(&str, Value, Model) -> Result<Box<dyn Driver>, String>;

/// A driver that plans can name.
#[derive(Clone, Copy)]
pub struct DriverKind {
    /// Such as `etcd`.
    pub name: &'static str,
    /// Describes it and its own options.
    pub options: fn(&mut SchemaGenerator) -> Schema,
    make: Constructor,
}

impl DriverKind {
    /// Every driver.
    pub fn all() -> impl Iterator<Item = Self> {
        DRIVERS.into_iter()
    }

    /// Describes the options that all built-in drivers share.
    pub fn shared_options(generator: &mut SchemaGenerator) -> Schema {
        Access::json_schema(generator)
    }
}

/// A driver of Landfall's own, which is told by the type of its options.
#[derive(Clone)]
struct BuiltIn<O> {
    options: O,
    access: Access,
    model: Model,
}

impl<O: DeserializeOwned + JsonSchema + 'static> BuiltIn<O>
where
    Self: Driver,
{
    const fn kind(name: &'static str) -> DriverKind {
        DriverKind { name, options: O::json_schema, make: Self::make }
    }

    fn make(name: &str, mut options: Value, model: Model) -> Result<Box<dyn Driver>, String> {
        let access = read(name, Access::split_from(&mut options))?;
        Ok(Box::new(Self { options: read(name, options)?, access, model }))
    }
}

impl<O> BuiltIn<O> {
    fn login(&self, endpoint: &Endpoint) -> Result<Login, CallError> {
        self.access.load(&endpoint.folder).map_err(CallError::driver_broke)
    }
}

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

    /// For an error of a step that changes nothing.
    fn before_the_write(self) -> Self {
        if self.fate == Fate::Unknown { Self::definite(self.message) } else { self }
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
    /// How many members serve clients, when the client is made.
    pub nodes: usize,
    /// Every node, also those that serve no clients and those that may join later.
    pub cluster: Arc<[Peer]>,
    /// Who a driver's program runs as, if not as Landfall does.
    pub user: Option<Account>,
    /// When to give up on a call.
    pub timeout: Duration,
    /// Where a driver's program runs.
    pub folder: PathBuf,
    /// The file to which that program's stderr is added.
    pub log: Option<PathBuf>,
    /// What the system sees before each key, in a cluster that holds other data.
    pub key_prefix: String,
}

/// A node of the cluster.
#[derive(Clone, Debug, Serialize)]
pub struct Peer {
    /// Such as `n2`.
    pub name: String,
    /// Where it listens.
    pub ip: IpAddr,
    /// The name of its role.
    pub role: String,
    /// Whether clients talk to it.
    pub clients: bool,
}

impl Endpoint {
    /// A cluster of one.
    pub fn alone(ip: IpAddr, timeout: Duration) -> Self {
        let (name, folder) = ("n1".into(), ".".into());
        let cluster = [Peer { name: "n1".into(), ip, role: "node".into(), clients: true }].into();
        let (user, log, key_prefix) = Default::default();
        Self { name, ip, nodes: 1, cluster, user, timeout, folder, log, key_prefix }
    }

    /// The driver's client, with the prefix on its keys.
    pub fn client_of(&self, driver: &dyn Driver) -> Box<dyn Client> {
        let (client, prefix) = (driver.client(self), self.key_prefix.clone());
        if prefix.is_empty() { client } else { Box::new(prefixed::Prefixed { client, prefix }) }
    }

    fn at(&self, port: u16) -> SocketAddr {
        SocketAddr::new(self.ip, port)
    }

    /// The address that a node has given for another, if that is one of the cluster's.
    fn member_at(&self, named: &str, wanted_port: u16) -> Result<SocketAddr, CallError> {
        let found = named.rsplit_once(':').and_then(|(host, port)| {
            let mut addresses =
                (host.trim_matches(['[', ']']), port.parse().ok()?).to_socket_addrs().ok()?;
            addresses.find(|address| {
                address.port() == wanted_port
                    && self.cluster.iter().any(|peer| peer.ip == address.ip())
            })
        });
        found.ok_or_else(|| {
            CallError::definite(format!(
                "it points to {}, which is no node of the cluster",
                cut(named, 100)
            ))
        })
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

    /// Whether [`Client::read_own`] shows more than a plain read does.
    fn has_own_reads(&self) -> bool {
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

    /// Performs a read on the node's own state, however far that lags, and asks no other node.
    fn read_own(&mut self, read: &Request) -> Result<Value, CallError> {
        self.call(read)
    }
}

/// The driver of this name, set up with a plan's options for it.
pub fn by_name(name: &str, options: Value, model: Model) -> Result<Box<dyn Driver>, DriverError> {
    let Some(DriverKind { make, .. }) = DriverKind::all().find(|kind| kind.name == name) else {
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

/// The password that a built-in driver would send. It fails if that, or a file for TLS, cannot be read.
pub fn password_in(mut options: Value, folder: &Path) -> Result<Option<String>, String> {
    let access: Access = read("built-in", Access::split_from(&mut options))?;
    Ok(access.load(folder)?.password)
}

fn driver_names() -> String {
    DRIVERS.map(|kind| kind.name).join(", ")
}

fn read<T: DeserializeOwned>(name: &str, options: Value) -> Result<T, String> {
    serde_json::from_value(options)
        .map_err(|error| format!("bad options for the {name} driver: {error}"))
}

/// Bytes that no client can have written are kept as text, for the checker to object to.
fn stored_value(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes).into())
}
