//! Redis and Valkey: alone, with a Sentinel beside each server, or as a cluster. Each command goes to
//! the client's own server even when that is a replica, as with a client that has missed a failover.

use std::{collections::HashMap, net::SocketAddr};

use landfall_checker::Model;
use landfall_protocol::secrets::HIDDEN;
use redis::{
    ClientTlsConfig, Cmd, Connection, ConnectionAddr, FromRedisValue, IntoConnectionInfo,
    RedisConnectionInfo, RedisResult, TlsCertificates, cmd,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{BuiltIn, CallError, Client, Driver, Endpoint, Request, secrets::cut, stored_value};

/// Redis gives these errors before it runs a command.
const REFUSALS: [&str; 11] = [
    "READONLY",
    "NOREPLICAS",
    "MISCONF",
    "LOADING",
    "MASTERDOWN",
    "OOM",
    "NOAUTH",
    "CLUSTERDOWN",
    "TRYAGAIN",
    "MOVED",
    "ASK",
];
/// Nodes that disagree can point at each other.
const MOST_REDIRECTS: usize = 4;
/// The key whose primary is taken for a cluster's leader.
const FIRST_KEY: &str = "k1";
/// With a shebang, a script that may write is refused as a write is, and not halfway through.
const COMPARE_AND_SET: &str = "#!lua\n\
    if (redis.call('GET', KEYS[1]) or 'null') ~= ARGV[1] then return 0 end\n\
    redis.call('SET', KEYS[1], ARGV[2])\n\
    return 1";
/// Runs the command in the other arguments, if the first holds the lock.
const AS_OWNER: &str = "#!lua\n\
    if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end\n\
    return redis.call(ARGV[2], KEYS[1], unpack(ARGV, 3))";

/// Redis and Valkey. The leader is a primary: the one that its Sentinel names, or in a cluster that
/// of the first key. `READONLY`, `NOREPLICAS`, `MISCONF`, `LOADING`, `MASTERDOWN`, `OOM`, `NOAUTH`,
/// `CLUSTERDOWN`, `TRYAGAIN` and redirects are definite errors.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// By default 6379.
    port: u16,
    /// The name under which a Sentinel on each node watches the primary.
    sentinel: Option<String>,
    /// By default 26379.
    sentinel_port: u16,
    /// The nodes form a Redis Cluster. A redirect is followed if it leads to a node of the cluster.
    cluster: bool,
    /// A write is followed by `WAIT`, and its outcome is unknown unless this many replicas have it.
    wait: u32,
    /// A write is followed by `WAITAOF`, so the primary and those replicas must have synced it.
    /// That takes Redis 7.2 or Valkey.
    wait_aof: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            port: 6379,
            sentinel: None,
            sentinel_port: 26379,
            cluster: false,
            wait: 0,
            wait_aof: false,
        }
    }
}

impl Driver for BuiltIn<Options> {
    fn client(&self, endpoint: &Endpoint) -> Box<dyn Client> {
        Box::new(NodeClient {
            driver: self.clone(),
            endpoint: endpoint.clone(),
            connections: HashMap::new(),
        })
    }

    fn serves(&self, model: Model) -> bool {
        use Model::{CasRegister, Counter, Lease, Log, Mutex, Register, Set, SetFull};
        matches!(model, Register | CasRegister | Set | SetFull | Counter | Log | Lease | Mutex)
    }

    fn writes_only_on_leader(&self) -> bool {
        !self.options.cluster
    }

    fn reads_only_on_leader(&self) -> bool {
        self.options.cluster
    }
}

struct NodeClient {
    driver: BuiltIn<Options>,
    endpoint: Endpoint,
    connections: HashMap<SocketAddr, Connection>,
}

impl NodeClient {
    fn connect(&self, address: SocketAddr) -> Result<Connection, CallError> {
        let (login, timeout) = (self.driver.login(&self.endpoint)?, self.endpoint.timeout);
        let (host, port, mut settings) =
            (address.ip().to_string(), address.port(), RedisConnectionInfo::default());
        if let Some(user) = &login.user {
            settings = settings.set_username(user);
        }
        if let Some(password) = &login.password {
            settings = settings.set_password(password);
        }
        let connect = || -> RedisResult<_> {
            let info = |place: ConnectionAddr| {
                place.into_connection_info().map(|it| it.set_redis_settings(settings))
            };
            let client = match login.tls {
                None => redis::Client::open(info(ConnectionAddr::Tcp(host, port))?)?,
                Some(tls) => {
                    let client_tls = tls.identity.map(|it| ClientTlsConfig {
                        client_cert: it.text.clone().into(),
                        client_key: it.text.into(),
                    });
                    let place =
                        ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None };
                    redis::Client::build_with_tls(
                        info(place)?,
                        TlsCertificates { client_tls, root_cert: Some(tls.ca.text.into()) },
                    )?
                }
            };
            let connection = client.get_connection_with_timeout(timeout)?;
            connection.set_read_timeout(Some(timeout))?;
            connection.set_write_timeout(Some(timeout)).map(|()| connection)
        };
        // A server that does not know AUTH repeats its arguments.
        let hide = |text: String| {
            login.password.iter().fold(text, |text, secret| text.replace(secret, HIDDEN))
        };
        connect().map_err(|error| CallError::definite(hide(error.to_string())))
    }

    /// A refusal's message is the server's line.
    fn ask<T: FromRedisValue>(
        &mut self,
        address: SocketAddr,
        command: &Cmd,
    ) -> Result<T, CallError> {
        let mut connection =
            self.connections.remove(&address).map_or_else(|| self.connect(address), Ok)?;
        let result = command.query(&mut connection);
        let is_refusal = |code: &str| REFUSALS.contains(&code);
        let refusal = result.as_ref().err().filter(|error| error.code().is_some_and(is_refusal));
        // After any other error, a late answer could be taken for the next command's.
        if result.is_ok() || refusal.is_some() {
            self.connections.insert(address, connection);
        }
        if let Some(error) = refusal {
            let (code, detail) = (error.code().unwrap_or(""), error.detail().unwrap_or(""));
            return Err(CallError::definite(format!("{code} {}", cut(detail, 120))));
        }
        result.map_err(CallError::unknown)
    }

    fn ask_own<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T, CallError> {
        self.ask(self.endpoint.at(self.driver.options.port), command)
    }

    /// Also says which server ran it. One that redirects a command has not.
    fn send<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<(T, SocketAddr), CallError> {
        let mut address = self.endpoint.at(self.driver.options.port);
        for _ in 0..=MOST_REDIRECTS {
            let error = match self.ask(address, command) {
                Ok(result) => return Ok((result, address)),
                Err(error) => error,
            };
            let words = Vec::from_iter(error.message.split(' '));
            let [code @ ("MOVED" | "ASK"), _slot, named] = words[..] else { return Err(error) };
            if !self.driver.options.cluster {
                return Err(CallError::definite(format!(
                    "{}; set the option `cluster`",
                    error.message
                )));
            }
            address = self.endpoint.member_at(named, address.port())?;
            if code == "ASK" {
                self.ask::<()>(address, &cmd("ASKING")).map_err(CallError::before_the_write)?;
            }
        }
        Err(CallError::definite("the nodes redirect it in a circle"))
    }

    /// What this node's Sentinel knows of the primary, if there are Sentinels.
    fn primary(&mut self) -> Result<Option<HashMap<String, String>>, CallError> {
        let Options { sentinel: Some(name), sentinel_port, .. } = self.driver.options.clone()
        else {
            return Ok(None);
        };
        self.ask(self.endpoint.at(sentinel_port), cmd("SENTINEL").arg("MASTER").arg(name)).map(Some)
    }

    fn write<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T, CallError> {
        let (result, address) = self.send(command)?;
        let Options { wait: wanted, wait_aof, .. } = self.driver.options;
        let timeout = (self.endpoint.timeout / 2).as_millis().max(1) as u64;
        let reached: Result<(u32, u32), _> = match (wait_aof, wanted) {
            (true, _) => self.ask(address, cmd("WAITAOF").arg(1).arg(wanted).arg(timeout)),
            (false, 0) => return Ok(result),
            (false, _) => self
                .ask(address, cmd("WAIT").arg(wanted).arg(timeout))
                .map(|replicas| (1, replicas)),
        };
        // Whatever went wrong now, the write itself has been made.
        match reached.map_err(|error| CallError::unknown(error.message))? {
            (0, _) => Err(CallError::unknown("the primary has not synced it")),
            (_, replicas) if replicas < wanted => {
                Err(CallError::unknown(format!("fewer than {wanted} replicas have it")))
            }
            _ => Ok(result),
        }
    }

    fn list(&mut self, command: &Cmd) -> Result<Value, CallError> {
        let (items, _): (Vec<Vec<u8>>, _) = self.send(command)?;
        Ok(items.iter().map(|item| stored_value(item)).collect())
    }

    /// A failover needs the votes of primaries that know the replica for one.
    fn cluster_is_whole(&mut self, replication: &str) -> Result<(), CallError> {
        let (info, nodes): (String, String) =
            (self.ask_own(cmd("CLUSTER").arg("INFO"))?, self.ask_own(cmd("CLUSTER").arg("NODES"))?);
        let has_a_part = |line: &&str| line.contains("slave") || line.split(' ').count() > 8;
        let knows_all = nodes.lines().filter(has_a_part).count() >= self.endpoint.nodes;
        match info.contains("cluster_state:ok")
            && knows_all
            && !replication.contains("master_link_status:down")
        {
            true => Ok(()),
            false => Err(CallError::definite("its cluster is not whole yet")),
        }
    }
}

impl Client for NodeClient {
    fn ready(&mut self) -> Result<(), CallError> {
        self.ask_own::<()>(&cmd("PING"))?;
        let info: String = self.ask_own(cmd("INFO").arg("replication"))?;
        if self.driver.options.cluster {
            return self.cluster_is_whole(&info);
        }
        let others = self.endpoint.nodes - 1;
        if !info.contains("master_link_status:up") && info.matches("state=online").count() < others
        {
            return Err(CallError::definite("replication is not up"));
        }
        let Some(primary) = self.primary()? else { return Ok(()) };
        let knows_all =
            |field| primary.get(field).and_then(|count| count.parse().ok()) >= Some(others);
        match knows_all("num-slaves") && knows_all("num-other-sentinels") {
            true => Ok(()),
            false => Err(CallError::definite("its Sentinel does not know every node yet")),
        }
    }

    fn leads_in_term(&mut self) -> Result<Option<u64>, CallError> {
        if self.driver.options.cluster {
            let key = format!("{}{FIRST_KEY}", self.endpoint.key_prefix);
            match self.ask_own::<()>(cmd("EXISTS").arg(key)) {
                Err(error) if error.message.starts_with("MOVED") => return Ok(None),
                other => other?,
            }
            let info: String = self.ask_own(cmd("CLUSTER").arg("INFO"))?;
            return Ok(info
                .lines()
                .find_map(|line| line.strip_prefix("cluster_my_epoch:")?.parse().ok()));
        }
        let Some(primary) = self.primary()? else {
            let info: String = self.ask_own(cmd("INFO").arg("replication"))?;
            return Ok(info.contains("role:master").then_some(0));
        };
        let leads = primary.get("ip").is_some_and(|ip| ip.parse() == Ok(self.endpoint.ip));
        Ok(primary.get("config-epoch").and_then(|epoch| epoch.parse().ok()).filter(|_| leads))
    }

    fn call(&mut self, request: &Request) -> Result<Value, CallError> {
        let (key, input) = (&request.key, &request.input);
        let store = |name| cmd(name).arg(key).arg(input.to_string()).clone();
        let owner = || input["owner"].to_string();
        let as_owner =
            |name| cmd("EVAL").arg(AS_OWNER).arg(1).arg(key).arg(owner()).arg(name).clone();
        // Redis rounds the start of a time to live down to a millisecond.
        let ttl = input["ttl"].as_u64().unwrap_or(0).div_ceil(1_000_000) + 1;
        match (self.driver.model, request.op_type.as_str()) {
            (Model::Set | Model::SetFull, "read") => self.list(cmd("SMEMBERS").arg(key)),
            (Model::Log, "read") => {
                self.list(cmd("LRANGE").arg(key).arg(input.as_u64().unwrap_or(0)).arg(-1))
            }
            (model, "read") => {
                let (found, _): (Option<Vec<u8>>, _) = self.send(cmd("GET").arg(key))?;
                let unwritten = Value::from((model == Model::Counter).then_some(0));
                Ok(found.map_or(unwritten, |bytes| stored_value(&bytes)))
            }
            (_, "write") => self.write(&store("SET")).map(|()| Value::Null),
            (_, "add") => self.write(&store("SADD")).map(|()| Value::Null),
            (_, "inc") => self.write(&store("INCRBY")).map(|()| Value::Null),
            (_, "append") => self.write(&store("RPUSH")).map(|length: i64| (length - 1).into()),
            (_, "cas") => {
                let values = [0, 1].map(|side| input[side].to_string());
                let swapped =
                    self.write(cmd("EVAL").arg(COMPARE_AND_SET).arg(1).arg(key).arg(&values));
                swapped.map(Value::Bool)
            }
            (model, "acquire") => {
                let expiry = (model == Model::Lease).then_some(("PX", ttl));
                let set = self.write(cmd("SET").arg(key).arg(owner()).arg("NX").arg(expiry));
                set.map(|answer: Option<String>| answer.is_some().into())
            }
            (_, "renew") => self.write(as_owner("PEXPIRE").arg(ttl)).map(Value::Bool),
            (Model::Mutex, "release") => self.write(&as_owner("DEL")).map(Value::Bool),
            (_, "release") => self.write(&as_owner("DEL")).map(|_: bool| Value::Null),
            _ => Err(CallError::unsupported(request)),
        }
    }
}
