//! What happened in one run of a scenario. Times are nanoseconds since the run began, on the
//! controller's monotonic clock.

use std::{fmt, str::FromStr};

use anyhow::{Context, Result};
use landfall_drivers::{CallError, Request};
use landfall_protocol::{Evidence, Exit, LabNode, Nanos};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::NodeOperation;
use crate::{
    base::{
        Link, NodeId, Purpose,
        text::{joined, list, milliseconds, seconds},
    },
    faults::Kind,
};

/// The name of a command scenario's log.
pub const COMMAND_LOG: &str = "command";

/// A line of `events.jsonl`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Stamped {
    pub at: Nanos,
    #[serde(flatten)]
    pub fact: Fact,
}

/// Faults are numbered from 1, in the order of the plan.
#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Fact {
    /// The first of every run.
    Began { seed: u64, purpose: Purpose, utc: String },
    /// Every agent's times are off by at most `clock_error`.
    LabReady { nodes: Vec<LabNode>, clock_error: Nanos },
    /// The same for one host, unless the nodes are in a lab.
    HostReached { host: String, nodes: Vec<NodeId>, clock_error: Nanos },
    /// Its times until now can be off by this much more.
    ClockDrifted { host: String, by: Nanos },
    /// Only if there are any. The spares are no members at first.
    SetApart { without_clients: Vec<NodeId>, spares: Vec<NodeId> },
    /// It is a member from now on.
    Joined { node: NodeId },
    /// It is no member from now on, so its exit is no surprise.
    Left { node: NodeId },
    /// Scheduled actions are numbered from 1 too.
    ActionStarted { action: usize, name: String, nodes: Vec<NodeId> },
    /// One that finds no node fails without having started.
    ActionEnded { action: usize, name: String, failure: Option<String> },
    /// The system saw this before each key of the history.
    KeysPrefixed { prefix: String },
    /// The pod that a node was when the run began.
    PodFound { node: NodeId, pod: String },
    /// The replacement of its pod has this address.
    NodeMoved { node: NodeId, address: std::net::IpAddr },
    /// At first, or again.
    NodeStarted { node: NodeId, pid: u32 },
    /// For any reason.
    NodeExited { node: NodeId, exit: Exit },
    /// The random faults, which follow the plan's own in number.
    Scheduled { draws: Vec<Draw> },
    /// A fault at start-up kept the nodes from serving. The clients begin all the same.
    NotReady { cause: String },
    /// The times of planned faults count from here.
    WorkloadStarted,
    /// That of a command scenario.
    CommandStarted { words: Vec<String>, user: String },
    /// By itself.
    CommandEnded { exit: Exit },
    /// By what the nodes say of themselves.
    Leader { node: NodeId, term: u64 },
    /// All before this fault is over, and the clients have succeeded since.
    Serving { fault: usize },
    /// `parts` are what a trigger on calls counted, and `line` what one on the log saw.
    Triggered { fault: usize, node: NodeId, line: Option<String>, parts: Vec<Part> },
    /// `must_hit` are the nodes on which something has to land.
    FaultArmed {
        fault: usize,
        kind: Kind,
        targets: Vec<NodeId>,
        must_hit: Vec<NodeId>,
        links: Vec<Link>,
    },
    /// How long after the first host the last one armed its part.
    Spread { fault: usize, spread: Nanos },
    /// With the evidence of each of its parts.
    FaultHealed { fault: usize, parts: Vec<Part> },
    /// It could not be carried out.
    FaultFailed { fault: usize, cause: String },
    /// The controller, or its way to pods, stood still for this long, up to now.
    Stalled { lasted: Nanos },
    /// Since the last such fact, the nodes of one host have waited this long for a processor.
    Starved { lasted: Nanos },
    /// Only the first few are kept.
    DriverBroke { node: NodeId, cause: String },
    /// An oracle's own call, outside the history. Oracles are numbered from 1 too.
    Probed {
        oracle: usize,
        node: NodeId,
        request: Request,
        result: Result<Value, CallError>,
        /// What a differential oracle's reference made of it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reference: Option<Result<Value, CallError>>,
    },
    /// The check of recovery follows.
    WorkloadEnded,
    /// Every node serves, and all agree.
    Recovered,
    /// No final reads were made: a node does not serve, and the others may lag behind it.
    MayLag,
    /// The nodes have had their time to agree on this key.
    Differed { key: String },
    /// What each node held of it by itself, if that is where they differ.
    OwnStatesDiffered { states: Vec<(NodeId, Value)> },
    /// `diverged` says that nodes which served went on differing. Unless `Differed` names the key,
    /// it is the one that was read last.
    NotRecovered { cause: String, diverged: bool },
    /// An oracle's command ended with this code, or did not for this reason. Its stdout is kept
    /// under the name `output`.
    Commanded { oracle: usize, step: String, output: String, ending: Result<i32, String> },
    /// Exits from here on are a replay oracle's doing.
    Replaying,
    /// The state after a replay was compared, or could not be.
    Replayed { oracle: usize, outcome: Result<Replay, String> },
    /// The nodes are killed, and started on other crash states. What they do goes into trials.
    Exploring,
    /// The run had a power loss on journalled volumes, and there is no use in other crash states.
    NotExplored { cause: String },
    /// What the state of this trial has lost, and the one before it if it is a second crash.
    /// If it `is_saved`, its files are among the artifacts.
    StateExplained {
        trial: usize,
        losses: Vec<String>,
        #[serde(default)]
        operations: Vec<NodeOperation>,
        earlier_losses: Vec<String>,
        is_minimal: bool,
        is_saved: bool,
    },
    /// How many states the search tried, and why it could not go on, if it could not.
    Explored { states: usize, cut_short: Option<String> },
    /// A node's volume is gone, so what the run shows is not the system's doing.
    VolumeLost { node: NodeId },
    /// The run could not go on, or was `interrupted` from outside and so can be made again.
    CutShort { cause: String, interrupted: bool },
    /// Exits from here on are Landfall's doing.
    TearingDown,
}

/// How many reads after a replay were compared with the live state, and the first that differed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replay {
    pub compared: u64,
    pub difference: Option<Difference>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Difference {
    pub node: NodeId,
    pub key: String,
    pub live: Value,
    pub replayed: Value,
}

/// One node's share of a fault.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    pub node: NodeId,
    /// It only counted what arrived over links that were meant to be cut.
    pub watcher: bool,
    pub evidence: Evidence,
}

impl Part {
    pub fn ran_out_of_memory(&self) -> bool {
        self.evidence.oom_kills.is_some_and(|kills| kills > 0)
    }
}

/// A line of a node's log: the time in seconds, a space, and what the node wrote.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogLine {
    pub at: Nanos,
    pub text: String,
}

impl fmt::Display for LogLine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seconds, rest) = (self.at / 1_000_000_000, self.at % 1_000_000_000);
        write!(formatter, "{seconds}.{rest:09} {}", self.text)
    }
}

impl FromStr for LogLine {
    type Err = anyhow::Error;

    fn from_str(line: &str) -> Result<Self> {
        let (time, text) = line.split_once(' ').context("no time")?;
        Ok(Self { at: time.replace('.', "").parse()?, text: text.into() })
    }
}

impl fmt::Display for Fact {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sentence = match self {
            Self::Began { seed, purpose, .. } => match purpose {
                Purpose::Seed => format!("seed {seed}"),
                Purpose::Repeat => format!("seed {seed} again, because a lease lapsed"),
                Purpose::Rerun => format!("seed {seed} again, to see if the violation recurs"),
                Purpose::WithoutFaults => format!("seed {seed} without faults, for comparison"),
                Purpose::SecondDriver => format!("seed {seed} with the second driver"),
                Purpose::Baseline => format!("seed {seed}, as a baseline"),
            },
            Self::LabReady { nodes, .. } => format!("{} nodes set up", nodes.len()),
            Self::HostReached { host, nodes, clock_error } => {
                let error = milliseconds(*clock_error);
                format!("{host} has {}, and a clock error of {error}", list(nodes))
            }
            Self::ClockDrifted { host, by } => {
                format!("the clock of {host} has drifted by {}", milliseconds(*by))
            }
            Self::SetApart { without_clients, spares } => {
                let groups = [("without clients", without_clients), ("spare", spares)];
                let groups = groups.iter().filter(|(_, nodes)| !nodes.is_empty());
                joined(groups.map(|(label, nodes)| format!("{label}: {}", list(*nodes))), "; ")
            }
            Self::Joined { node } => format!("{node} has joined"),
            Self::Left { node } => format!("{node} is no member any more"),
            Self::ActionStarted { name, nodes, .. } => format!("{name} started on {}", list(nodes)),
            Self::ActionEnded { name, failure: None, .. } => format!("{name} ended"),
            Self::ActionEnded { name, failure: Some(cause), .. } => {
                format!("{name} failed: {cause}")
            }
            Self::OwnStatesDiffered { .. } => "the nodes' own states still differ".into(),
            Self::PodFound { node, pod } => format!("{node} is pod {pod}"),
            Self::NodeMoved { node, address } => format!("the new pod of {node} is at {address}"),
            Self::KeysPrefixed { prefix } => format!("keys begin with {prefix}"),
            Self::Spread { fault, spread } => {
                format!("fault {fault} began on all hosts within {}", milliseconds(*spread))
            }
            Self::NodeStarted { node, pid } => format!("{node} started as process {pid}"),
            Self::NodeExited { node, exit } => format!("{node} {exit}"),
            Self::NotReady { cause } => format!("the cluster does not serve: {cause}"),
            Self::WorkloadStarted => "workload started".into(),
            Self::CommandStarted { words, user } => {
                format!("{} started as {user}", list(words.first()))
            }
            Self::CommandEnded { exit } => format!("the command {exit}"),
            Self::Leader { node, term } => format!("{node} leads in term {term}"),
            Self::Serving { fault } => format!("the cluster serves, so fault {fault} is next"),
            Self::Triggered { fault, node, .. } => format!("fault {fault} triggered by {node}"),
            Self::FaultArmed { fault, kind, targets, .. } => {
                format!("fault {fault} armed: {kind} {}", list(targets))
            }
            Self::FaultHealed { fault, parts } => {
                let landed: u64 = parts.iter().map(|part| part.evidence.landed).sum();
                format!("fault {fault} ended: {landed} landed")
            }
            Self::FaultFailed { fault, cause } => format!("fault {fault} failed: {cause}"),
            Self::WorkloadEnded => "workload ended".into(),
            Self::Recovered => "every node serves, and all agree".into(),
            Self::MayLag => "no final reads, since the nodes that serve may lag".into(),
            Self::Differed { key } => format!("the nodes still differ on {key}"),
            Self::Scheduled { draws } => format!("{} random faults drawn", draws.len()),
            Self::Stalled { lasted } => {
                format!("the controller stood still for {}", seconds(*lasted))
            }
            Self::Starved { lasted } => {
                format!("the nodes waited {} for a processor", milliseconds(*lasted))
            }
            Self::DriverBroke { node, cause } => format!("on {node}, {cause}"),
            Self::Probed { oracle, node, .. } => format!("oracle {oracle} asked {node}"),
            Self::Commanded { oracle, step, ending, .. } => match ending {
                Ok(code) => format!("oracle {oracle}, {step}: exit code {code}"),
                Err(cause) => format!("oracle {oracle}, {step}: {cause}"),
            },
            Self::Replaying => "stopping the nodes, for a replay".into(),
            Self::Replayed { outcome: Ok(_), .. } => "the replayed state has been read".into(),
            Self::Replayed { outcome: Err(cause), .. } => format!("no replay: {cause}"),
            Self::Exploring => "recovering other crash states".into(),
            Self::NotExplored { cause } => format!("no other crash states, since {cause}"),
            Self::StateExplained { .. } => "a crash state has failed".into(),
            Self::Explored { states, cut_short: None } => format!("{states} crash states tried"),
            Self::Explored { cut_short: Some(cause), .. } => {
                format!("no more crash states: {cause}")
            }
            Self::VolumeLost { node } => format!("the volume of {node} was lost"),
            Self::NotRecovered { cause, .. } => format!("not recovered: {cause}"),
            Self::CutShort { cause, .. } => format!("cut short: {cause}"),
            Self::TearingDown => "cleaning up".into(),
        };
        formatter.write_str(&sentence)
    }
}

/// It is kept with the run, so that judging does not depend on a generator's version.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Draw {
    /// Counted from 0.
    pub choice: usize,
    pub at: Nanos,
    /// If its choice has a range of lengths.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lasts: Option<Nanos>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_line_reads_back_as_it_was_written() {
        for text in ["", "1.5 looks like a time", "  indented"] {
            let line = LogLine { at: 3_000_000_042, text: text.into() };
            assert_eq!(line.to_string().parse::<LogLine>().unwrap(), line);
        }
    }
}
