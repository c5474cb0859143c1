//! What a run can be asked to put on record for an oracle, and how that is read back.

use std::{path::PathBuf, time::Duration};

use landfall_drivers::Request;
use landfall_protocol::{Nanos, Refusal};

use super::view::RunView;
use crate::{
    base::{NodeId, Time, text::brief},
    cluster::Cluster,
    facts::Fact,
    proof::Sighting,
    workloads::{Answer, DriverChoice},
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

pub enum Collect {
    /// Make this call on each node in turn, beside the workload.
    Probe(Request),
    /// Make calls beside the workload, and repeat each on this reference.
    Mirror(DriverChoice),
    /// Once the nodes agree, run a command for this one, or else for each.
    OnNodes { command: OracleCommand, node: Option<NodeId> },
    /// Run a command on the history, and on a good and a bad one: these, or else Landfall's.
    Checker { command: OracleCommand, good: Option<PathBuf>, bad: Option<PathBuf> },
    /// At the very end, restart all nodes and read their state again.
    Replay { snapshot: Option<OracleCommand>, restore: Option<OracleCommand> },
}

/// A program and its arguments, with placeholders.
pub struct OracleCommand {
    pub words: Vec<String>,
    pub timeout: Duration,
}

impl OracleCommand {
    pub fn of(words: &[String], timeout: Option<Time>) -> Self {
        Self { words: words.into(), timeout: timeout.map_or(DEFAULT_TIMEOUT, |time| time.0) }
    }

    /// `also` are the placeholders that only this command has.
    pub fn check(
        &self,
        option: &'static str,
        also: &[&str],
        cluster: &Cluster,
    ) -> Result<(), Refusal> {
        cluster
            .check_command(option, &self.words, also)
            .and(Time(self.timeout).positive("timeout").map(drop))
    }
}

/// One run of an oracle's command.
pub struct CommandResult<'a> {
    pub step: &'a str,
    pub at: Nanos,
    /// Its exit code and what it printed, or why it has none.
    pub result: Result<(i32, &'a str), String>,
}

pub fn commands_of(view: RunView<'_>, number: usize) -> impl Iterator<Item = CommandResult<'_>> {
    view.facts.events.iter().filter_map(move |event| match &event.fact {
        Fact::Commanded { oracle, step, output, ending } if *oracle == number => {
            let printed = view.facts.outputs.get(output).map_or("", String::as_str);
            let result = ending.clone().map(|code| (code, printed));
            Some(CommandResult { step, at: event.at, result })
        }
        _ => None,
    })
}

/// A call that an oracle made itself.
pub struct OwnCall<'a> {
    pub sighting: Sighting,
    pub request: &'a Request,
    pub result: &'a Answer,
    pub reference: Option<&'a Answer>,
}

pub fn calls_of(view: RunView<'_>, number: usize) -> Vec<OwnCall<'_>> {
    let calls = view.facts.events.iter().filter_map(|event| match &event.fact {
        Fact::Probed { oracle, node, request, result, reference } if *oracle == number => {
            let Request { op_type, key, input } = request;
            let told = result.as_ref().map_or_else(|error| error.message.clone(), brief);
            let text = format!("{op_type} {key} {}: {told}", brief(input));
            let sighting = Sighting::new(node, event.at, text);
            Some(OwnCall { sighting, request, result, reference: reference.as_ref() })
        }
        _ => None,
    });
    calls.collect()
}

pub const NEVER_AGREED: &str = "the nodes never served and agreed at the end";
