//! What happened in one run of a scenario. Times are nanoseconds since the run began, on the
//! controller's monotonic clock.

use std::{
    collections::BTreeMap,
    fmt,
    fs::{self, File},
    io::{self, BufRead, BufReader},
    ops::Range,
    path::Path,
    str::FromStr,
};

use anyhow::{Context, Result};
use landfall_checker::Row;
use landfall_drivers::{CallError, Request};
use landfall_protocol::{Evidence, Exit, LabNode, Nanos};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Calls, MEMORY_LIMIT, RunFiles};
use crate::{
    plan::{Draw, Kind},
    text::{list, milliseconds, seconds},
};

/// The name of a command scenario's log.
pub const COMMAND_LOG: &str = "command";

/// A line of `events.jsonl`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stamped {
    pub at: Nanos,
    #[serde(flatten)]
    pub fact: Fact,
}

/// Faults are numbered from 1, in the order of the plan.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Fact {
    Began {
        seed: u64,
        purpose: Purpose,
        utc: String,
    },
    /// Every agent's times are off by at most `clock_error`.
    LabReady {
        nodes: Vec<LabNode>,
        clock_error: Nanos,
    },
    /// The same for one host, unless the nodes are in a lab.
    HostReached {
        host: String,
        nodes: Vec<String>,
        clock_error: Nanos,
    },
    /// Its times until now can be off by this much more.
    ClockDrifted {
        host: String,
        by: Nanos,
    },
    /// The system saw this before each key of the history.
    KeysPrefixed {
        prefix: String,
    },
    NodeStarted {
        node: String,
        pid: u32,
    },
    NodeExited {
        node: String,
        exit: Exit,
    },
    /// The random faults, which follow the plan's own in number.
    Scheduled {
        draws: Vec<Draw>,
    },
    /// A fault at start-up kept the nodes from serving. The clients begin all the same.
    NotReady {
        cause: String,
    },
    WorkloadStarted,
    /// That of a command scenario.
    CommandStarted {
        words: Vec<String>,
        user: String,
    },
    /// By itself.
    CommandEnded {
        exit: Exit,
    },
    Leader {
        node: String,
        term: u64,
    },
    /// `parts` are what a trigger on calls counted, and `line` what one on the log saw.
    Triggered {
        fault: usize,
        node: String,
        line: Option<String>,
        parts: Vec<Part>,
    },
    /// `must_hit` are the nodes on which something has to land.
    FaultArmed {
        fault: usize,
        kind: Kind,
        targets: Vec<String>,
        must_hit: Vec<String>,
        links: Vec<Link>,
    },
    /// How long after the first host the last one armed its part.
    Spread {
        fault: usize,
        spread: Nanos,
    },
    FaultHealed {
        fault: usize,
        parts: Vec<Part>,
    },
    FaultFailed {
        fault: usize,
        cause: String,
    },
    /// The controller itself did not run for this long, up to now.
    Stalled {
        lasted: Nanos,
    },
    /// Only the first few are kept.
    DriverBroke {
        node: String,
        cause: String,
    },
    /// An oracle's own call, outside the history. Oracles are numbered from 1 too.
    Probed {
        oracle: usize,
        node: String,
        request: Request,
        result: Result<Value, CallError>,
        /// What a differential oracle's reference made of it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reference: Option<Result<Value, CallError>>,
    },
    WorkloadEnded,
    Recovered,
    /// No final reads were made: a node does not serve, and the others may lag behind it.
    MayLag,
    /// The nodes have had their time to agree on this key.
    Differed {
        key: String,
    },
    /// `diverged` says that nodes which served went on differing. Unless `Differed` names the key,
    /// it is the one that was read last.
    NotRecovered {
        cause: String,
        diverged: bool,
    },
    /// An oracle's command ended with this code, or did not for this reason. Its stdout is kept
    /// under the name `output`.
    Commanded {
        oracle: usize,
        step: String,
        output: String,
        ending: Result<i32, String>,
    },
    /// Exits from here on are a replay oracle's doing.
    Replaying,
    Replayed {
        oracle: usize,
        outcome: Result<Replay, String>,
    },
    /// The run could not go on, or was `interrupted` from outside and so can be made again.
    CutShort {
        cause: String,
        interrupted: bool,
    },
    /// Exits from here on are Landfall's doing.
    TearingDown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// The first run of its seed.
    Seed,
    /// Takes the place of the run before it, in which a lease lapsed.
    Repeat,
    /// Finds out whether a violation recurs.
    Rerun,
    /// Finds out whether it needs the faults.
    Calm,
    /// Finds out whether it needs the driver.
    SecondDriver,
    /// Gives an oracle figures to compare with.
    Baseline,
}

impl Purpose {
    /// Whether the run is of the scenario as it is planned.
    pub fn is_test(self) -> bool {
        matches!(self, Self::Seed | Self::Repeat | Self::Rerun)
    }

    pub fn has_faults(self) -> bool {
        !matches!(self, Self::Calm | Self::Baseline)
    }
}

/// How many reads after a replay were compared with the live state, and the first that differed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replay {
    pub compared: u64,
    pub difference: Option<Difference>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Difference {
    pub node: String,
    pub key: String,
    pub live: Value,
    pub replayed: Value,
}

#[derive(Clone, Serialize)]
pub struct HostClock {
    pub host: String,
    pub nodes: Vec<String>,
    pub clock_error: Nanos,
}

/// One direction between two nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub from: String,
    pub to: String,
}

/// One node's share of a fault.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    pub node: String,
    /// It only counted what arrived over links that were meant to be cut.
    pub watcher: bool,
    pub evidence: Evidence,
}

impl Part {
    pub fn ran_out_of_memory(&self) -> bool {
        self.evidence.oom_kills.is_some_and(|kills| kills > 0)
    }
}

/// The name of the log that a `command` fault writes for one of its targets.
pub fn command_log(fault: usize, node: &str) -> String {
    format!("fault-{fault}-{node}")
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

/// Everything that is stored of one run.
#[derive(Clone, Default)]
pub struct Facts {
    pub events: Vec<Stamped>,
    pub calls: Calls,
    pub logs: BTreeMap<String, Vec<LogLine>>,
    /// What oracles' commands printed.
    pub outputs: BTreeMap<String, String>,
}

impl Facts {
    pub fn load(files: &RunFiles) -> Result<Self> {
        let mut facts = Self {
            events: read_lines(&files.events(), |line| Ok(serde_json::from_str(line)?))?,
            calls: read_calls(&files.history())?,
            ..Self::default()
        };
        facts.events.sort_by_key(|event| event.at);
        let mut logs = Vec::from_iter(facts.nodes().iter().map(|node| node.name.clone()));
        for event in &facts.events {
            if let Fact::CommandStarted { .. } = event.fact {
                logs.push(COMMAND_LOG.into());
            }
            if let Fact::FaultArmed { fault, kind: Kind::Command, targets, .. } = &event.fact {
                logs.extend(targets.iter().map(|node| command_log(*fault, node)));
            }
            if let Fact::Commanded { output, ending: Ok(_), .. } = &event.fact {
                let path = files.output(output);
                let bytes =
                    fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
                let text = String::from_utf8_lossy(&bytes);
                facts.outputs.insert(output.clone(), text.trim_start_matches('\u{feff}').into());
            }
        }
        for log in logs {
            let lines = read_lines(&files.log(&log), str::parse)?;
            facts.logs.insert(log, lines);
        }
        Ok(facts)
    }

    /// In the order in which they were recorded.
    pub fn operations(&self) -> impl DoubleEndedIterator<Item = Row<'_>> + Clone {
        self.calls.history.rows()
    }

    /// The first event of which `pick` makes something, with its time.
    pub fn find<'a, T>(&'a self, pick: impl Fn(&'a Fact) -> Option<T>) -> Option<(Nanos, T)> {
        self.events.iter().find_map(|event| Some((event.at, pick(&event.fact)?)))
    }

    pub fn time_of(&self, wanted: fn(&Fact) -> bool) -> Option<Nanos> {
        self.events.iter().find(|event| wanted(&event.fact)).map(|event| event.at)
    }

    pub fn nodes(&self) -> &[LabNode] {
        let nodes = self.find(|fact| match fact {
            Fact::LabReady { nodes, .. } => Some(nodes),
            _ => None,
        });
        nodes.map_or(&[], |(_, nodes)| nodes)
    }

    /// Each with the most that its times are off by.
    pub fn hosts(&self) -> Vec<HostClock> {
        let drift = |name: &String| {
            let drifts = self.events.iter().filter_map(|event| match &event.fact {
                Fact::ClockDrifted { host, by } if host == name => Some(*by),
                _ => None,
            });
            drifts.max().unwrap_or(0)
        };
        let reached = self.events.iter().filter_map(|event| match &event.fact {
            Fact::HostReached { host, nodes, clock_error } => {
                let clock_error = clock_error + drift(host);
                Some(HostClock { host: host.clone(), nodes: nodes.clone(), clock_error })
            }
            _ => None,
        });
        reached.collect()
    }

    /// The most that any agent's times are off by.
    pub fn clock_error(&self) -> Option<Nanos> {
        let (_, first) = self.find(|fact| match fact {
            Fact::LabReady { clock_error, .. } => Some(*clock_error),
            _ => None,
        })?;
        Some(self.hosts().iter().map(|host| host.clock_error).fold(first, Nanos::max))
    }

    /// When the nodes stopped being under test.
    pub fn end(&self) -> Nanos {
        self.time_of(|fact| matches!(fact, Fact::TearingDown | Fact::Replaying))
            .unwrap_or(Nanos::MAX)
    }

    /// When the clients or the command began.
    pub fn start(&self) -> Option<Nanos> {
        self.time_of(|fact| matches!(fact, Fact::WorkloadStarted | Fact::CommandStarted { .. }))
    }

    /// When they ran, or an empty span if they never did.
    pub fn workload(&self) -> Range<Nanos> {
        let Some(start) = self.start() else {
            return 0..0;
        };
        let end = self.time_of(|fact| {
            matches!(fact, Fact::WorkloadEnded | Fact::CommandEnded { .. } | Fact::CutShort { .. })
        });
        start..end.unwrap_or(start).max(start)
    }

    /// When the controller did not run.
    pub fn stalls(&self) -> impl Iterator<Item = Range<Nanos>> {
        self.events.iter().filter_map(|event| match event.fact {
            Fact::Stalled { lasted } => Some(event.at.saturating_sub(lasted)..event.at),
            _ => None,
        })
    }

    /// The exits of nodes under test.
    pub fn exits(&self) -> impl Iterator<Item = (Nanos, &String, Exit)> {
        let end = self.end();
        self.events.iter().filter_map(move |event| match &event.fact {
            Fact::NodeExited { node, exit } if event.at < end => Some((event.at, node, *exit)),
            _ => None,
        })
    }

    /// Each leader that was seen, with the time and its term.
    pub fn leaders(&self) -> impl Iterator<Item = (Nanos, &String, u64)> {
        self.events.iter().filter_map(|event| match &event.fact {
            Fact::Leader { node, term } => Some((event.at, node, *term)),
            _ => None,
        })
    }
}

/// One line at a time, since an operation takes many times more room as JSON than in a history.
fn read_calls(path: &Path) -> Result<Calls> {
    let (lines, mut damage) = (lines(path, |line| Ok(serde_json::from_str(line)?))?, None);
    let operations = lines.map_while(|line| line.map_err(|error| damage = Some(error)).ok());
    let calls = Calls::of(operations, MEMORY_LIMIT);
    damage.map_or(Ok(calls), Err)
}

pub fn read_lines<T>(path: &Path, parse: impl Fn(&str) -> Result<T>) -> Result<Vec<T>> {
    lines(path, parse)?.collect()
}

/// A file that was never written has no lines.
fn lines<T>(
    path: &Path,
    parse: impl Fn(&str) -> Result<T>,
) -> Result<impl Iterator<Item = Result<T>>> {
    let file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        opened => Some(opened.with_context(|| format!("cannot read {}", path.display()))?),
    };
    let lines = file.into_iter().flat_map(|file| BufReader::new(file).lines());
    Ok(lines.zip(1..).map(move |(line, number)| {
        parse(&line?).with_context(|| format!("{}:{number} is damaged", path.display()))
    }))
}

impl fmt::Display for Fact {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sentence = match self {
            Self::Began { seed, purpose, .. } => match purpose {
                Purpose::Seed => format!("seed {seed}"),
                Purpose::Repeat => format!("seed {seed} again, because a lease lapsed"),
                Purpose::Rerun => format!("seed {seed} again, to see if the violation recurs"),
                Purpose::Calm => format!("seed {seed} without faults, for comparison"),
                Purpose::SecondDriver => format!("seed {seed} with the second driver"),
                Purpose::Baseline => format!("seed {seed}, as a baseline"),
            },
            Self::LabReady { nodes, .. } => format!("{} nodes set up", nodes.len()),
            Self::HostReached { host, nodes, clock_error } => {
                format!(
                    "{host} has {}, and a clock error of {}",
                    list(nodes),
                    milliseconds(*clock_error)
                )
            }
            Self::ClockDrifted { host, by } => {
                format!("the clock of {host} has drifted by {}", milliseconds(*by))
            }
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
            Self::DriverBroke { node, cause } => format!("on {node}, {cause}"),
            Self::Probed { oracle, node, .. } => format!("oracle {oracle} asked {node}"),
            Self::Commanded { oracle, step, ending, .. } => match ending {
                Ok(code) => format!("oracle {oracle}, {step}: exit code {code}"),
                Err(cause) => format!("oracle {oracle}, {step}: {cause}"),
            },
            Self::Replaying => "stopping the nodes, for a replay".into(),
            Self::Replayed { outcome: Ok(_), .. } => "the replayed state has been read".into(),
            Self::Replayed { outcome: Err(cause), .. } => format!("no replay: {cause}"),
            Self::NotRecovered { cause, .. } => format!("not recovered: {cause}"),
            Self::CutShort { cause, .. } => format!("cut short: {cause}"),
            Self::TearingDown => "cleaning up".into(),
        };
        formatter.write_str(&sentence)
    }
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
