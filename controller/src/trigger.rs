//! Triggers: a fault that is prepared waits for a log line, a syscall or a call of a function.

use std::{
    sync::{Mutex, mpsc},
    time::{Duration, Instant},
};

use landfall_protocol::{ConnectionError, Event, Fault, FaultId, Nanos, Target};

use crate::{
    agent::Fleet,
    effects::{Effect, Prepared},
    interrupt,
    session::Part,
};

/// How often a wait looks up from its channel.
const GLANCE: Duration = Duration::from_millis(2);

#[derive(Clone)]
pub enum Cue {
    /// A line that holds this text.
    Log(String),
    /// A fault that holds a thread, and says so.
    Call(Fault),
}

pub struct Firing {
    pub node: String,
    pub at: Nanos,
    /// The log line, if that was the cue.
    pub line: Option<String>,
}

/// Hands agents' events to the triggers that wait for them.
#[derive(Default)]
pub struct Listeners(Mutex<Vec<Listener>>);

struct Listener {
    node: String,
    awaits: Awaited,
    firings: mpsc::Sender<Firing>,
}

enum Awaited {
    Log(String),
    /// With its station's number.
    Fault(usize, FaultId),
}

impl Listeners {
    pub fn offer(&self, station: usize, event: &Event) {
        self.0.lock().expect("no holder panics").retain(|Listener { node, awaits, firings }| {
            let (at, line) = match (event, awaits) {
                (Event::Log { node: writer, at, line }, Awaited::Log(text))
                    if writer == node && line.contains(text) =>
                {
                    (*at, Some(line.clone()))
                }
                (Event::Triggered { fault, at }, Awaited::Fault(own, id))
                    if (station, fault) == (*own, id) =>
                {
                    (*at, None)
                }
                _ => return true,
            };
            // Another node may have been first.
            _ = firings.send(Firing { node: node.clone(), at, line });
            false
        });
    }
}

/// A trigger that is set. A thread that it catches waits until [`Self::release`].
pub struct Trigger<'a> {
    fleet: &'a Fleet,
    holds: Prepared<'a>,
    firings: mpsc::Receiver<Firing>,
}

impl<'a> Trigger<'a> {
    /// `watched` has each node's name, its target and its cue.
    pub fn set(
        fleet: &'a Fleet,
        watched: Vec<(String, Target, Cue)>,
    ) -> Result<Self, ConnectionError> {
        let (sender, firings) = mpsc::channel();
        let listen = |node: &str, awaits| {
            let listener = Listener { node: node.into(), awaits, firings: sender.clone() };
            fleet.listeners.0.lock().expect("no holder panics").push(listener);
        };
        let mut effects = Vec::new();
        for (node, target, cue) in watched {
            match cue {
                Cue::Log(text) => listen(&node, Awaited::Log(text)),
                Cue::Call(fault) => effects.push(Effect { node, target, fault }),
            }
        }
        let holds = Prepared::new(fleet, effects)?;
        for (node, id) in holds.nodes_and_ids() {
            listen(node, Awaited::Fault(fleet.station_of(node).number, id));
        }
        holds.arm(Nanos::MAX)?;
        Ok(Self { fleet, holds, firings })
    }

    /// The first firing, unless time runs out, the user interrupts or an agent is lost.
    pub fn wait(&self, patience: Duration) -> Option<Firing> {
        let look = || match self.firings.recv_timeout(GLANCE) {
            Ok(firing) => Some(Some(firing)),
            Err(_) => self.fleet.require_whole().is_err().then_some(None),
        };
        wait_for(patience, look).flatten()
    }

    /// Lets the caught thread go on, and returns what each node's trigger counted.
    pub fn release(self) -> Result<Vec<Part>, ConnectionError> {
        self.holds.heal()
    }
}

/// `look` has to take a moment when it finds nothing.
pub fn wait_for<T>(patience: Duration, mut look: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + patience;
    let goes_on = |_: &()| Instant::now() < deadline && !interrupt::requested();
    std::iter::repeat(()).take_while(goes_on).find_map(|()| look())
}

/// Why a fault was never armed.
pub fn never_fired(patience: Duration, parts: &[Part]) -> String {
    let seen = parts.iter().map(|Part { node, evidence, .. }| match evidence.matched {
        0 => format!("; {node} saw instead: {}", evidence.seen_instead.join(", ")),
        _ if evidence.landed > 0 => format!("; {node} made the call just too late"),
        _ if evidence.escapes().is_some() => {
            format!("; on {node}: {}", evidence.doubts().join(", "))
        }
        matched => format!("; {node} made only {matched} such calls"),
    });
    let patience = humantime::format_duration(Duration::from_millis(patience.as_millis() as u64));
    format!("the trigger did not fire within {patience}{}", String::from_iter(seen))
}

/// A trigger that lapsed or lost its tracer may have let its thread go too soon.
pub fn doubts(parts: &[Part]) -> impl Iterator<Item = String> {
    parts.iter().flat_map(|Part { node, evidence, .. }| {
        let lapse = evidence.lapsed_at.map(|_| "its lease lapsed".to_owned());
        let escapes = evidence
            .escapes()
            .map(|count| format!("it missed {count} calls, so it fired at a later one"));
        let all = lapse.into_iter().chain(escapes).chain(evidence.gaps.iter().cloned());
        all.map(move |doubt| format!("the trigger on {node}: {doubt}"))
    })
}
