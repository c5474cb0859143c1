//! Redis, alone or with a Sentinel beside each server. A client stays on its server even when that
//! is a replica, as a client that has missed a failover does.

use std::collections::HashMap;

use landfall_checker::Model;
use redis::{Cmd, Connection, ConnectionAddr, FromRedisValue, cmd};
use serde::Deserialize;
use serde_json::Value;

use crate::{CallError, Client, Driver, Endpoint, Request, stored_value};

/// Redis gives these errors before it runs a command.
const REFUSALS: [&str; 6] = ["READONLY", "NOREPLICAS", "MISCONF", "LOADING", "MASTERDOWN", "OOM"];
/// With a shebang, a script that may write is refused as a write is, and not halfway through.
const COMPARE_AND_SET: &str = "#!lua\n\
    if (redis.call('GET', KEYS[1]) or 'null') ~= ARGV[1] then return 0 end\n\
    redis.call('SET', KEYS[1], ARGV[2])\n\
    return 1";
/// Runs the command in the other arguments, if the first holds the lock.
const AS_OWNER: &str = "#!lua\n\
    if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end\n\
    return redis.call(ARGV[2], KEYS[1], unpack(ARGV, 3))";

#[derive(Clone)]
pub struct Redis {
    pub options: Options,
    pub model: Model,
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    port: u16,
    /// The name under which the Sentinels watch the primary.
    sentinel: Option<String>,
    sentinel_port: u16,
    /// How many replicas must have a write before it counts as acknowledged.
    wait: u32,
}

impl Default for Options {
    fn default() -> Self {
        Self { port: 6379, sentinel: None, sentinel_port: 26379, wait: 0 }
    }
}

impl Driver for Redis {
    fn client(&self, endpoint: &Endpoint) -> Box<dyn Client> {
        let link = |port| Link { endpoint: endpoint.clone(), port, connection: None };
        let (server, sentinel) = (link(self.options.port), link(self.options.sentinel_port));
        Box::new(NodeClient { redis: self.clone(), server, sentinel })
    }

    fn serves(&self, model: Model) -> bool {
        use Model::{CasRegister, Counter, Lease, Log, Register, Set, SetFull};
        matches!(model, Register | CasRegister | Set | SetFull | Counter | Log | Lease)
    }

    fn writes_only_on_leader(&self) -> bool {
        true
    }
}

struct NodeClient {
    redis: Redis,
    server: Link,
    sentinel: Link,
}

struct Link {
    endpoint: Endpoint,
    port: u16,
    connection: Option<Connection>,
}

impl Link {
    fn connect(&self) -> redis::RedisResult<Connection> {
        let Endpoint { ip, timeout, .. } = self.endpoint;
        let client = redis::Client::open(ConnectionAddr::Tcp(ip.to_string(), self.port))?;
        let connection = client.get_connection_with_timeout(timeout)?;
        connection.set_read_timeout(Some(timeout))?;
        connection.set_write_timeout(Some(timeout))?;
        Ok(connection)
    }

    fn ask<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T, CallError> {
        let connection = self.connection.take().map_or_else(|| self.connect(), Ok);
        let mut connection = connection.map_err(CallError::definite)?;
        let result = command.query(&mut connection);
        let is_refusal = |code: &str| REFUSALS.contains(&code);
        let refusal = result.as_ref().err().filter(|error| error.code().is_some_and(is_refusal));
        // After any other error, a late answer could be taken for the next command's.
        if result.is_ok() || refusal.is_some() {
            self.connection = Some(connection);
        }
        if let Some(error) = refusal {
            let (code, detail) = (error.code().unwrap_or(""), error.detail().unwrap_or(""));
            return Err(CallError::definite(format!("{code} {detail:.120}")));
        }
        result.map_err(CallError::unknown)
    }
}

impl NodeClient {
    /// What this node's Sentinel knows of the primary, if there are Sentinels.
    fn primary(&mut self) -> Result<Option<HashMap<String, String>>, CallError> {
        let Some(name) = &self.redis.options.sentinel else { return Ok(None) };
        self.sentinel.ask(cmd("SENTINEL").arg("MASTER").arg(name)).map(Some)
    }

    fn write<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T, CallError> {
        let (result, wanted) = (self.server.ask(command)?, self.redis.options.wait);
        if wanted > 0 {
            let timeout = (self.server.endpoint.timeout / 2).as_millis().max(1) as u64;
            let reached = self.server.ask::<u32>(cmd("WAIT").arg(wanted).arg(timeout));
            // Whatever went wrong now, the write itself has been made.
            if reached.map_err(|error| CallError::unknown(error.message))? < wanted {
                return Err(CallError::unknown(format!("fewer than {wanted} replicas have it")));
            }
        }
        Ok(result)
    }

    fn list(&mut self, command: &Cmd) -> Result<Value, CallError> {
        let items: Vec<Vec<u8>> = self.server.ask(command)?;
        Ok(items.iter().map(|item| stored_value(item)).collect())
    }
}

impl Client for NodeClient {
    fn ready(&mut self) -> Result<(), CallError> {
        self.server.ask::<()>(&cmd("PING"))?;
        let info: String = self.server.ask(cmd("INFO").arg("replication"))?;
        let others = self.server.endpoint.nodes - 1;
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
        let Some(primary) = self.primary()? else {
            let info: String = self.server.ask(cmd("INFO").arg("replication"))?;
            return Ok(info.contains("role:master").then_some(0));
        };
        let leads = primary.get("ip").is_some_and(|ip| ip.parse() == Ok(self.server.endpoint.ip));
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
        match (self.redis.model, request.op_type.as_str()) {
            (Model::Set | Model::SetFull, "read") => self.list(cmd("SMEMBERS").arg(key)),
            (Model::Log, "read") => {
                self.list(cmd("LRANGE").arg(key).arg(input.as_u64().unwrap_or(0)).arg(-1))
            }
            (model, "read") => {
                let found: Option<Vec<u8>> = self.server.ask(cmd("GET").arg(key))?;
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
            (_, "acquire") => {
                let set = self.write(cmd("SET").arg(key).arg(owner()).arg("NX").arg("PX").arg(ttl));
                set.map(|answer: Option<String>| answer.is_some().into())
            }
            (_, "renew") => self.write(as_owner("PEXPIRE").arg(ttl)).map(Value::Bool),
            (_, "release") => self.write(&as_owner("DEL")).map(|_: bool| Value::Null),
            _ => Err(CallError::unsupported(request)),
        }
    }
}
