//! One run as oracles and audits see it.

use std::{collections::BTreeMap, ops::Range};

use landfall_checker::Row;
use landfall_drivers::Driver;
use landfall_protocol::{Exit, Nanos, nanos};
use schemars::JsonSchema;
use serde::Deserialize;

use super::statistics::Slice;
use crate::{
    base::NodeId,
    facts::{Fact, Facts, LogLine},
    proof::{JudgedFault, Sighting},
    workloads::WorkloadOptions,
};

#[derive(Clone, Copy)]
pub struct RunView<'a> {
    /// With the driver that this run had.
    pub workload: &'a WorkloadOptions,
    pub facts: &'a Facts,
    pub faults: &'a [JudgedFault],
    /// Of the scenario's runs before this one.
    pub earlier: &'a [&'a Figures],
}

/// What later runs compare their own figures with.
#[derive(Clone)]
pub struct Figures {
    /// Of a baseline run that went its whole course.
    pub slices: Vec<Slice>,
    /// Of a run of the scenario as it is planned: each oracle's figure, by its number.
    pub by_oracle: BTreeMap<usize, f64>,
}

/// Which of the workload's time a statistic covers.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Period {
    #[default]
    Run,
    Faults,
    /// From the last heal on.
    Aftermath,
}

/// How the nodes stood after the workload.
#[derive(Clone, Copy)]
pub enum Ending<'a> {
    Agreed(Nanos),
    Diverged(Nanos, &'a str),
    Unserved(&'a str),
    Unseen,
}

impl<'a> RunView<'a> {
    pub fn ending(self) -> Ending<'a> {
        let found = self.facts.events.iter().find_map(|event| match &event.fact {
            Fact::Recovered => Some(Ending::Agreed(event.at)),
            Fact::NotRecovered { cause, diverged: true } => Some(Ending::Diverged(event.at, cause)),
            Fact::NotRecovered { cause, .. } => Some(Ending::Unserved(cause)),
            _ => None,
        });
        found.unwrap_or(Ending::Unseen)
    }

    pub fn has_final_reads(self) -> bool {
        let may_lag = self.facts.events.iter().any(|event| matches!(event.fact, Fact::MayLag));
        !may_lag && !matches!(self.ending(), Ending::Unseen)
    }

    /// It got to its end, and so did each fault that was armed.
    pub fn is_whole(self) -> bool {
        let are_healed =
            self.faults.iter().all(|fault| fault.targets.is_empty() || fault.window.is_some());
        are_healed && !matches!(self.ending(), Ending::Unseen)
    }

    pub fn first_fault(self) -> Option<Nanos> {
        self.faults.iter().filter_map(|fault| Some(*fault.window.as_ref()?.start())).min()
    }

    pub fn last_heal(self) -> Option<Nanos> {
        self.faults.iter().filter_map(|fault| Some(*fault.window.as_ref()?.end())).max()
    }

    /// In order and apart from one another.
    pub fn spans(self, period: Period) -> Vec<Range<Nanos>> {
        let mut span = self.facts.workload();
        match period {
            Period::Run => {}
            Period::Aftermath => span.start = self.last_heal().unwrap_or(span.start),
            Period::Faults => return windows(self.faults),
        }
        vec![span]
    }

    /// Those that began in these spans.
    pub fn operations_in(self, spans: &[Range<Nanos>]) -> impl Iterator<Item = Row<'a>> {
        self.facts.operations().filter(|op| span_of(spans, op.invoke_ts()).is_some())
    }

    /// The same, without the writes that a follower is right to refuse.
    pub fn due_in(self, spans: &[Range<Nanos>]) -> impl Iterator<Item = Row<'a>> {
        let has_followers = self.driver().writes_only_on_leader();
        let leaders = Vec::from_iter(self.facts.leaders().filter(|_| has_followers));
        self.operations_in(spans).filter(move |op| {
            let leader =
                leaders.iter().rfind(|(since, ..)| *since <= op.invoke_ts()).or(leaders.first());
            let is_on_follower =
                leader.is_some_and(|(_, leader, _)| op.node_seen() != Some(leader));
            let has_failed = !op.succeeded() && !op.timeout_marker();
            !(is_on_follower && has_failed && self.is_write(*op))
        })
    }

    /// When its client stopped waiting, or would have.
    pub fn end_of(self, operation: Row) -> Nanos {
        operation.complete_ts().unwrap_or(operation.invoke_ts() + nanos(self.workload.timeout))
    }

    /// What the nodes printed while they were under test, which a fault at start-up begins.
    pub fn log_lines(self) -> impl Iterator<Item = (&'a String, &'a LogLine)> {
        let start = self.facts.workload().start.min(self.first_fault().unwrap_or(Nanos::MAX));
        let under_test = start..self.facts.end();
        let lines = self.facts.nodes().iter().flat_map(move |node| {
            self.facts.logs.get(&node.name).into_iter().flatten().map(|line| (&node.name, line))
        });
        lines.filter(move |(_, line)| under_test.contains(&line.at))
    }

    /// The last that a node had printed by then, other than a blank line.
    pub fn last_line(self, node: &str, time: Nanos) -> Option<Sighting> {
        let lines = self.log_lines().filter(|(own, line)| *own == node && line.at <= time);
        let last = lines.filter(|(_, line)| !line.text.trim().is_empty()).last();
        last.map(|(node, line)| Sighting::of_line(node, line))
    }

    pub fn driver(self) -> Box<dyn Driver> {
        self.workload.make(&self.workload.driver)
    }

    pub fn is_write(self, operation: Row) -> bool {
        self.workload.properties().is_write(operation)
    }

    /// Whether a fault had just handed the node an error. `any_process` takes in those that were
    /// started since.
    pub fn met_an_error(self, node: &NodeId, at: Nanos, any_process: bool) -> bool {
        self.faults.iter().any(|fault| fault.gave_an_error(node, at, any_process, self.facts))
    }

    /// `strict` takes only a fault that ends processes for an explanation.
    pub fn unexplained_exits(self, strict: bool) -> Vec<Sighting> {
        let is_explained = |at: Nanos, node: &NodeId, exit: Exit| {
            self.faults.iter().any(|fault| fault.killed(node, at, exit))
                || !self.facts.is_member(node, at..=at)
                || (!strict && self.met_an_error(node, at, false))
        };
        let exits = self.facts.exits().filter(|(at, node, exit)| !is_explained(*at, node, *exit));
        exits.map(|(at, node, exit)| Sighting::new(node, at, exit)).collect()
    }
}

/// The times at which any of these faults was active, in order and apart from one another.
pub fn windows<'a>(faults: impl IntoIterator<Item = &'a JudgedFault>) -> Vec<Range<Nanos>> {
    let windows = faults.into_iter().filter_map(|fault| fault.window.as_ref());
    let mut windows = Vec::from_iter(windows.map(|window| *window.start()..*window.end()));
    windows.sort_by_key(|window| window.start);
    windows.dedup_by(|later, earlier| {
        let touches = later.start <= earlier.end;
        if touches {
            earlier.end = earlier.end.max(later.end);
        }
        touches
    });
    windows
}

pub fn span_of(spans: &[Range<Nanos>], at: Nanos) -> Option<&Range<Nanos>> {
    spans.get(spans.partition_point(|span| span.end <= at)).filter(|span| span.contains(&at))
}
