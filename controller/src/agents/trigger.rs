//! Triggers: a fault that is prepared waits for a log line, a syscall or a call of a function.

use std::{sync::mpsc, time::Duration};

use landfall_protocol::{ConnectionError, Event, FaultId, Nanos, Target};
use parking_lot::Mutex;

use super::{effects::Prepared, fleet::Fleet};
use crate::{
    base::NodeId,
    facts::Part,
    faults::{Condition, Effect},
};

pub struct Firing {
    pub node: NodeId,
    pub at: Nanos,
    /// The log line, if one was awaited.
    pub line: Option<String>,
}

/// Hands agents' events to the triggers that wait for them.
#[derive(Default)]
pub struct Listeners(Mutex<Vec<Listener>>);

struct Listener {
    node: NodeId,
    awaits: Awaited,
    firings: mpsc::Sender<Firing>,
}

enum Awaited {
    Log(String),
    /// With its host's first node.
    Fault(NodeId, FaultId),
}

impl Listeners {
    /// `host` is the first node of the event's host. Says whether a trigger has fired.
    pub fn offer(&self, host: &NodeId, event: &Event) -> bool {
        let mut listeners = self.0.lock();
        let before = listeners.len();
        listeners.retain(|Listener { node, awaits, firings }| {
            let (at, line) = match (event, awaits) {
                (Event::Log { node: writer, at, line }, Awaited::Log(text))
                    if *node == **writer && line.contains(text) =>
                {
                    (*at, Some(line.clone()))
                }
                (Event::Triggered { fault, at }, Awaited::Fault(own, id))
                    if (host, fault) == (own, id) =>
                {
                    (*at, None)
                }
                _ => return true,
            };
            // Another node may have been first.
            _ = firings.send(Firing { node: node.clone(), at, line });
            false
        });
        listeners.len() < before
    }
}

/// A trigger that is set. A thread that it catches waits until [`Self::release`].
pub struct Trigger<'a> {
    fleet: &'a Fleet,
    holds: Prepared<'a>,
    firings: mpsc::Receiver<Firing>,
}

impl<'a> Trigger<'a> {
    /// `watched` has each node's id, its target and its condition.
    pub fn set(
        fleet: &'a Fleet,
        watched: Vec<(NodeId, Target, Condition)>,
    ) -> Result<Self, ConnectionError> {
        let (sender, firings) = mpsc::channel();
        let listen = |node: &NodeId, awaits| {
            let listener = Listener { node: node.clone(), awaits, firings: sender.clone() };
            fleet.listeners.0.lock().push(listener);
        };
        let mut effects = Vec::new();
        for (node, target, condition) in watched {
            match condition {
                Condition::Log(text) => listen(&node, Awaited::Log(text)),
                Condition::Call(fault) => effects.push(Effect { node, target, fault }),
            }
        }
        let holds = Prepared::new(fleet, effects)?;
        for (node, id) in holds.nodes_and_ids() {
            listen(node, Awaited::Fault(fleet.host_of(node).first_node().clone(), id));
        }
        holds.arm(Nanos::MAX)?;
        Ok(Self { fleet, holds, firings })
    }

    /// The first firing, unless time runs out, the user interrupts or an agent is lost.
    pub fn wait(&self, timeout: Duration) -> Option<Firing> {
        let mut firing = None;
        self.fleet.wait(timeout, || {
            firing = self.firings.try_recv().ok();
            firing.is_some()
        })?;
        firing
    }

    /// Lets the caught thread go on, and returns what each node's trigger counted.
    pub fn release(self) -> Result<Vec<Part>, ConnectionError> {
        self.holds.heal()
    }
}

/// Why a fault was never armed.
pub fn never_fired(timeout: Duration, parts: &[Part]) -> String {
    let seen = parts.iter().map(|Part { node, evidence, .. }| match evidence.matched {
        0 => format!("; {node} saw instead: {}", evidence.seen_instead.join(", ")),
        _ if evidence.landed > 0 => format!("; {node} made the call just too late"),
        _ if evidence.escapes().is_some() => {
            format!("; on {node}: {}", evidence.doubts().join(", "))
        }
        matched => format!("; {node} made only {matched} such calls"),
    });
    let timeout = humantime::format_duration(Duration::from_millis(timeout.as_millis() as u64));
    format!("the trigger did not fire within {timeout}{}", String::from_iter(seen))
}
