//! Everything that is stored of one run, and the questions that are asked of it most.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use landfall_checker::{Error, History, Operation, Row};
use landfall_protocol::{Exit, LabNode, Nanos, STARVATION_INTERVAL, nanos};
use serde::Serialize;

use super::{
    crashes::Trial,
    events::{Fact, LogLine, Stamped},
};
use crate::base::NodeId;

#[derive(Clone, Default)]
pub struct Facts {
    pub events: Vec<Stamped>,
    pub calls: Calls,
    pub logs: BTreeMap<String, Vec<LogLine>>,
    /// What oracles' commands printed.
    pub outputs: BTreeMap<String, String>,
    pub trials: Vec<Trial>,
}

impl Facts {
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

    pub fn node_ids(&self) -> impl Iterator<Item = NodeId> + use<'_> {
        self.nodes().iter().map(|node| NodeId::from(&node.name))
    }

    pub fn has_pods(&self) -> bool {
        self.events.iter().any(|event| matches!(event.fact, Fact::PodFound { .. }))
    }

    /// When a node's program was started.
    pub fn starts_of(&self, wanted: &NodeId) -> impl Iterator<Item = Nanos> {
        self.events.iter().filter_map(move |event| {
            matches!(&event.fact, Fact::NodeStarted { node, .. } if node == wanted)
                .then_some(event.at)
        })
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
        self.time_of(|fact| matches!(fact, Fact::TearingDown | Fact::Replaying | Fact::Exploring))
            .unwrap_or(Nanos::MAX)
    }

    /// When the clients or the command began.
    pub fn start(&self) -> Option<Nanos> {
        self.time_of(|fact| matches!(fact, Fact::WorkloadStarted | Fact::CommandStarted { .. }))
    }

    /// When they ran, or an empty span if they never did.
    pub fn workload(&self) -> Range<Nanos> {
        let Some(start) = self.start() else { return 0..0 };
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

    /// When the nodes have had `span` since `start`, without the time that they waited for a processor.
    pub fn unstarved_end(&self, start: Nanos, span: Nanos) -> Nanos {
        let later = &self.events[self.events.partition_point(|event| event.at <= start)..];
        later.iter().fold(start + span, |end, event| match event.fact {
            // The wait can lie anywhere in the time since the measurement before.
            Fact::Starved { lasted } if event.at < end + lasted.max(nanos(STARVATION_INTERVAL)) => {
                end + lasted
            }
            _ => end,
        })
    }

    /// The exits of nodes under test.
    pub fn exits(&self) -> impl Iterator<Item = (Nanos, &NodeId, Exit)> {
        let end = self.end();
        self.events.iter().filter_map(move |event| match &event.fact {
            Fact::NodeExited { node, exit } if event.at < end => Some((event.at, node, *exit)),
            _ => None,
        })
    }

    /// Each leader that was seen, with the time and its term.
    pub fn leaders(&self) -> impl Iterator<Item = (Nanos, &NodeId, u64)> {
        self.events.iter().filter_map(|event| match &event.fact {
            Fact::Leader { node, term } => Some((event.at, node, *term)),
            _ => None,
        })
    }
}

#[derive(Clone, Serialize)]
pub struct HostClock {
    pub host: String,
    pub nodes: Vec<NodeId>,
    pub clock_error: Nanos,
}

/// For a history and each check of it. `landfall check` has the same by default.
pub const MEMORY_LIMIT: u64 = 2 << 30;

/// A run's history, kept as compactly as `landfall check` keeps it.
#[derive(Clone, Default)]
pub struct Calls {
    /// Empty if there is an `error`.
    pub history: History,
    /// Why no history can hold them: one is malformed, or they are too many.
    pub error: Option<Arc<Error>>,
    pub outcomes: Outcomes,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Outcomes {
    pub ok: u64,
    pub failed: u64,
    pub unknown: u64,
}

impl Outcomes {
    pub fn count(&mut self, is_unknown: bool, has_succeeded: bool) {
        *match (is_unknown, has_succeeded) {
            (true, _) => &mut self.unknown,
            (_, true) => &mut self.ok,
            _ => &mut self.failed,
        } += 1;
    }

    pub fn total(self) -> u64 {
        self.ok + self.failed + self.unknown
    }
}

impl Calls {
    pub fn of(operations: impl IntoIterator<Item = Operation>, memory_limit: u64) -> Self {
        let mut outcomes = Outcomes::default();
        let mut counted = operations.into_iter().fuse().inspect(|operation| {
            outcomes.count(operation.timeout_marker, operation.error.is_none());
        });
        let kept = History::from_operations_within(&mut counted, memory_limit);
        counted.for_each(drop);
        match kept {
            Ok(history) => Self { history, error: None, outcomes },
            Err(error) => Self { history: History::default(), error: Some(error.into()), outcomes },
        }
    }
}
