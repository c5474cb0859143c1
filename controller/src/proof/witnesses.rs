//! What the nodes show of a fault. A witness counts only inside its window and on its nodes.

use std::fmt;

use landfall_protocol::{Nanos, nanos};
use serde::Serialize;

use super::JudgedFault;
use crate::{
    base::{
        NodeId,
        text::{joined, seconds},
    },
    facts::{Facts, LogLine},
    faults::{Place, Sign, Witness, command_log},
};

/// How long the default window outlasts a restart or a command, whose effects come later.
const AFTER_RESTART: Nanos = 10_000_000_000;

#[derive(Clone, Serialize)]
pub struct JudgedWitness {
    pub wanted: String,
    pub seen: Option<Sighting>,
}

#[derive(Clone, Serialize)]
pub struct Sighting {
    pub node: String,
    pub at: Nanos,
    pub text: String,
}

impl Sighting {
    pub fn new(node: &str, at: Nanos, text: impl ToString) -> Self {
        Self { node: node.into(), at, text: text.to_string() }
    }

    pub fn of_line(log: &str, line: &LogLine) -> Self {
        Self::new(log, line.at, &line.text)
    }
}

impl fmt::Display for Sighting {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} at {:.4} s: {}", self.node, self.at as f64 / 1e9, self.text)
    }
}

/// One result for each node that must show the sign, or one for all if any of them will do.
pub fn judge_witness(
    witness: &Witness,
    index: usize,
    faults: &[JudgedFault],
    facts: &Facts,
) -> Vec<JudgedWitness> {
    let fault = &faults[index];
    let Some(window) = &fault.window else { return Vec::new() };
    let start = *window.start();
    let default = match fault.kind.restarts || fault.kind.has_output {
        true => fault.evidence.ended_at.saturating_sub(start) + AFTER_RESTART,
        false => window.end() - start,
    };
    let within = witness.within.map_or(default, nanos);
    let in_time = |at: Nanos| (start..=start + within).contains(&at) && at < facts.end();

    let first_on = |log: &String| match &witness.sign {
        Sign::Log(wanted) => {
            let mut lines = facts.logs.get(log)?.iter();
            let line = lines.find(|line| in_time(line.at) && line.text.contains(wanted))?;
            Some(Sighting::of_line(log, line))
        }
        Sign::Exit => {
            let others = || faults.iter().filter(|other| other.number != fault.number);
            let (at, _, exit) = facts.exits().find(|&(at, node, exit)| {
                *node == **log && in_time(at) && !others().any(|it| it.killed(node, at, exit))
            })?;
            Some(Sighting::new(log, at, exit))
        }
    };

    let all = facts.nodes().iter().map(|node| node.name.clone());
    let each = |log: &dyn Fn(&NodeId) -> String| {
        fault.targets.iter().map(|node| vec![log(node)]).collect()
    };
    let alternatives: Vec<Vec<String>> = match &witness.on {
        Place::Target => each(&NodeId::to_string),
        Place::Others => vec![all.filter(|node| !fault.hits(node)).collect()],
        Place::Any => vec![all.collect()],
        Place::Command => each(&|node| command_log(fault.number, node)),
        Place::Named(node) => vec![vec![node.to_string()]],
    };
    let sign = match &witness.sign {
        Sign::Log(text) => format!("a log line with {text:?}"),
        Sign::Exit => "an exit".into(),
    };
    let judge_any = |nodes: Vec<String>| JudgedWitness {
        wanted: format!("{sign} on {} within {}", joined(&nodes, " or "), seconds(within)),
        seen: nodes.iter().filter_map(first_on).min_by_key(|sighting| sighting.at),
    };
    alternatives.into_iter().map(judge_any).collect()
}
