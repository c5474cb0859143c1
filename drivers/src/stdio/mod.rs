//! Any other system, through a program that answers JSON Lines. Each client is one process.

mod process;

use std::time::Duration;

use landfall_checker::Model;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use self::process::Process;
use crate::{CallError, Client, Driver, Endpoint, Request, secrets::cut};

const FORMAT: u32 = 1;
/// An interpreter or a virtual machine has to start.
const START_TIMEOUT: Duration = Duration::from_secs(10);
/// How long after its own timeout a program may take to say that it has timed out.
const GRACE: Duration = Duration::from_secs(2);

/// Any other system, through [a program of yours](../drivers.md). Options that are not listed here
/// go to that program.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct Options {
    /// The command. It runs once for each client, in the plan's folder, as the cluster's user and
    /// with Landfall's environment.
    run: Vec<String>,
    /// A healthy follower refuses writes.
    #[serde(default)]
    writes_only_on_leader: bool,
    /// The program answers `read_own`.
    #[serde(default)]
    own_reads: bool,
    /// For the program itself.
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Clone)]
pub struct Program {
    options: Options,
    model: Model,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Answer {
    id: u64,
    /// Null is an output. An absent output is an error of the program.
    #[serde(default, deserialize_with = "present")]
    output: Option<Value>,
    error: Option<String>,
    #[serde(default)]
    definite: bool,
}

fn present<'de, D: serde::Deserializer<'de>>(value: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(value).map(Some)
}

impl Program {
    pub fn new(options: Options, model: Model) -> Result<Self, String> {
        match options.run.first() {
            Some(program) if !program.is_empty() => Ok(Self { options, model }),
            _ => Err("the stdio driver's option `run` names no program".into()),
        }
    }
}

impl Driver for Program {
    fn client(&self, endpoint: &Endpoint) -> Box<dyn Client> {
        Box::new(NodeClient {
            program: self.clone(),
            endpoint: endpoint.clone(),
            process: None,
            sent: 0,
        })
    }

    fn serves(&self, _: Model) -> bool {
        true
    }

    fn writes_only_on_leader(&self) -> bool {
        self.options.writes_only_on_leader
    }

    fn has_own_reads(&self) -> bool {
        self.options.own_reads
    }

    fn command(&self) -> &[String] {
        &self.options.run
    }
}

struct NodeClient {
    program: Program,
    endpoint: Endpoint,
    process: Option<Process>,
    sent: u64,
}

impl NodeClient {
    fn ask(&mut self, message: Value) -> Result<Value, CallError> {
        let process = self.process.take().map_or_else(|| self.start(), Ok);
        let answered = process.and_then(|mut process| {
            let result = self.exchange(&mut process, message, self.endpoint.timeout + GRACE)?;
            self.process = Some(process);
            Ok(result)
        });
        // A process that broke the protocol has been dropped, and the next call starts another.
        answered
            .unwrap_or_else(|breach| Err(CallError::driver_broke(format!("the driver {breach}"))))
    }

    fn start(&mut self) -> Result<Process, String> {
        let Endpoint { name, ip, nodes, cluster, timeout, .. } = &self.endpoint;
        let role = cluster.iter().find(|peer| peer.name == *name).map(|peer| &peer.role);
        let open = json!({
            "type": "open", "format": FORMAT, "node": name, "ip": ip, "nodes": nodes,
            "timeout": timeout.as_secs_f64(), "model": self.program.model,
            "role": role, "cluster": **cluster,
            "options": self.program.options.others,
        });
        let mut process = Process::start(&self.program.options.run, &self.endpoint)?;
        match self.exchange(&mut process, open, START_TIMEOUT)? {
            Ok(_) => Ok(process),
            Err(error) => Err(format!("refused to open: {}", error.message)),
        }
    }

    /// The outer error is a breach of the protocol.
    fn exchange(
        &mut self,
        process: &mut Process,
        mut message: Value,
        timeout: Duration,
    ) -> Result<Result<Value, CallError>, String> {
        self.sent += 1;
        message["id"] = self.sent.into();
        let line = process.exchange(&message.to_string(), timeout)?;
        let bad_answer = |why: &str| format!("printed {:?}, {why}", cut(line.trim_end(), 200));
        let answer: Answer = serde_json::from_str(line.trim_start_matches('\u{feff}'))
            .map_err(|error| bad_answer(&format!("which is no answer ({error})")))?;
        match answer {
            Answer { id, .. } if id != self.sent => {
                Err(bad_answer(&format!("for the id {}", self.sent)))
            }
            Answer { output: Some(output), error: None, .. } => Ok(Ok(output)),
            Answer { output: None | Some(Value::Null), error: Some(text), definite, .. }
                if !text.is_empty() =>
            {
                Ok(Err(if definite { CallError::definite(text) } else { CallError::unknown(text) }))
            }
            _ => Err(bad_answer("which needs either an output or an error")),
        }
    }
}

impl Client for NodeClient {
    fn ready(&mut self) -> Result<(), CallError> {
        self.ask(json!({ "type": "ready" })).map(drop)
    }

    fn prepare(&mut self, keys: &[String]) -> Result<(), CallError> {
        self.ask(json!({ "type": "prepare", "keys": keys })).map(drop)
    }

    fn leads_in_term(&mut self) -> Result<Option<u64>, CallError> {
        let term = self.ask(json!({ "type": "leader" }))?;
        Option::deserialize(&term).map_err(|_| {
            let term = cut(term, 200);
            CallError::driver_broke(format!(
                "the driver gave {term} for `leader`, which takes a whole number or null"
            ))
        })
    }

    fn call(&mut self, Request { op_type, key, input }: &Request) -> Result<Value, CallError> {
        self.ask(json!({ "type": "call", "op_type": op_type, "key": key, "input": input }))
    }

    fn read_own(&mut self, Request { op_type, key, input }: &Request) -> Result<Value, CallError> {
        self.ask(json!({ "type": "read_own", "op_type": op_type, "key": key, "input": input }))
    }
}
