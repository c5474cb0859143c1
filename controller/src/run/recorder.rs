//! Appends a run's facts to its files as they happen, unbuffered, so that none dies with the run.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    fs::{self, File},
    io,
    net::IpAddr,
    os::unix::fs::FileExt,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use anyhow::{Context, Result};
use landfall_checker::Operation;
use landfall_drivers::{CallError, Fate, Request};
use landfall_protocol::{Event, Exit, Move, Nanos, secrets::hide_in_arguments};
use parking_lot::{Mutex, RwLock};
use serde_json::Value;

use super::progress::Progress;
use crate::{
    agents::AgentEvent,
    base::{NodeId, text::joined},
    facts::{Fact, LogLine, Stamped, Trial},
    runtime::{Clock, interrupt},
    store::{Appended, RunFiles},
};

/// A driver that breaks tends to do so on every call.
const BREAKAGES_KEPT: u64 = 10;
const MOST_DIVERTED_LINES: usize = 4_096;

pub struct Recorder {
    pub progress: Progress,
    pub files: RunFiles,
    /// When the run began, on the controller's clock.
    pub origin: Nanos,
    clock: &'static dyn Clock,
    history: Appended,
    last_op_id: AtomicU64,
    /// Operations that succeeded, failed, and ended unknown.
    outcomes: [AtomicU64; 3],
    breakages: AtomicU64,
    starved: AtomicU64,
    /// When that last grew.
    starved_at: AtomicU64,
    /// The labels of the active faults, as one.
    epoch: RwLock<Option<String>>,
    state: Mutex<State>,
    /// The nodes are on crash states, so what they do is no part of the run's own record.
    is_diverting: AtomicBool,
}

struct State {
    events: Appended,
    logs: BTreeMap<String, Appended>,
    /// A history with a hole could show a violation that never happened.
    first_failure: Option<io::Error>,
    active_faults: BTreeSet<String>,
    exited: BTreeMap<NodeId, Exit>,
    pids: BTreeMap<NodeId, u32>,
    tearing_down: bool,
    diverted: Diverted,
    trials: Option<Appended>,
}

/// What has happened on one crash state.
#[derive(Default)]
pub struct Diverted {
    pub operations: Vec<Operation>,
    pub lines: Vec<(NodeId, Nanos, String)>,
}

/// Where one client writes each call down before making it, over the one before.
pub struct Slot {
    file: Option<File>,
    line: Vec<u8>,
}

impl Recorder {
    pub fn create(
        files: &RunFiles,
        logs: impl IntoIterator<Item = String>,
        progress: Progress,
        clock: &'static dyn Clock,
    ) -> io::Result<Self> {
        files.create_folders()?;
        let logs = logs
            .into_iter()
            .map(|name| Appended::create(files, files.log(&name)).map(|log| (name, log)));
        let state = State {
            events: Appended::create(files, files.events())?,
            logs: logs.collect::<io::Result<_>>()?,
            first_failure: None,
            active_faults: BTreeSet::new(),
            exited: BTreeMap::new(),
            pids: BTreeMap::new(),
            tearing_down: false,
            diverted: Diverted::default(),
            trials: None,
        };
        Ok(Self {
            progress,
            files: files.clone(),
            origin: clock.now(),
            clock,
            history: Appended::create(files, files.history())?,
            last_op_id: 0.into(),
            outcomes: Default::default(),
            breakages: 0.into(),
            starved: 0.into(),
            starved_at: 0.into(),
            epoch: RwLock::default(),
            state: Mutex::new(state),
            is_diverting: false.into(),
        })
    }

    /// The time since the run began.
    pub fn now(&self) -> Nanos {
        self.clock.now() - self.origin
    }

    /// How much of that time the nodes have waited for a processor.
    pub fn starved(&self) -> Nanos {
        self.starved.load(Relaxed)
    }

    pub fn record(&self, fact: Fact) {
        self.record_at(self.now(), fact);
    }

    /// Notes why the run could not go on.
    pub fn cut_short(&self, error: anyhow::Error) {
        let (cause, interrupted) = (format!("{error:#}"), interrupt::requested());
        self.record(Fact::CutShort { cause, interrupted });
    }

    pub fn record_at(&self, at: Nanos, mut fact: Fact) {
        if let Fact::CommandStarted { words, .. } = &mut fact {
            *words = hide_in_arguments(words);
        }
        let stamped = Stamped { at, fact };
        let mut state = self.state.lock();
        match &stamped.fact {
            Fact::NodeStarted { node, pid } => {
                state.exited.remove(node);
                state.pids.insert(node.clone(), *pid);
            }
            Fact::NodeExited { node, exit } => _ = state.exited.insert(node.clone(), *exit),
            Fact::TearingDown => state.tearing_down = true,
            Fact::Exploring => self.is_diverting.store(true, Relaxed),
            _ => {}
        }
        let is_of_nodes = matches!(
            stamped.fact,
            Fact::NodeStarted { .. }
                | Fact::NodeExited { .. }
                | Fact::Leader { .. }
                | Fact::Starved { .. }
                | Fact::MayLag
                | Fact::Differed { .. }
                | Fact::OwnStatesDiffered { .. }
        );
        if is_of_nodes && self.is_diverting.load(Relaxed) {
            return;
        }
        let line = serde_json::to_string(&stamped).map_err(io::Error::from);
        let written = line.and_then(|line| state.events.append((line + "\n").as_bytes()));
        state.notice(written);
        let show = !state.tearing_down;
        // A stalled terminal must not hold up the clients.
        drop(state);
        if show {
            self.progress.event(at, &stamped.fact);
        }
    }

    pub fn record_event(&self, event: AgentEvent) {
        match event {
            AgentEvent::Drift { host, by } => self.record(Fact::ClockDrifted { host, by }),
            AgentEvent::Stall(lasted) => self.record(Fact::Stalled { lasted }),
            AgentEvent::Event(Event::Started { node, at, pid }) => {
                self.record_at(at, Fact::NodeStarted { node: node.into(), pid });
            }
            AgentEvent::Event(Event::Exited { node, at, exit }) => {
                self.record_at(at, Fact::NodeExited { node: node.into(), exit });
            }
            AgentEvent::Event(Event::Starved { at, lasted }) => {
                // Several hosts can report on the same time.
                let lasted = lasted.min(at.saturating_sub(self.starved_at.fetch_max(at, Relaxed)));
                self.starved.fetch_add(lasted, Relaxed);
                self.record_at(at, Fact::Starved { lasted });
            }
            // What waited for the one, or is cut short by the other, puts it on record.
            AgentEvent::Event(Event::Triggered { .. } | Event::Lost { .. }) => {}
            AgentEvent::Event(Event::Moved(moves)) => {
                let is_link_local = |it| matches!(it, IpAddr::V6(it) if it.is_unicast_link_local());
                for Move { node, now, .. } in moves.into_iter().filter(|it| !is_link_local(it.now))
                {
                    self.record(Fact::NodeMoved { node: node.into(), address: now });
                }
            }
            AgentEvent::Event(Event::VolumeLost { node }) => {
                self.record(Fact::VolumeLost { node: node.into() })
            }
            AgentEvent::Event(Event::Log { node, at, line }) if self.is_diverting.load(Relaxed) => {
                let lines = &mut self.state.lock().diverted.lines;
                if lines.len() == MOST_DIVERTED_LINES {
                    lines.drain(..MOST_DIVERTED_LINES / 2);
                }
                lines.push((node.into(), at, line));
            }
            AgentEvent::Event(Event::Log { node, at, line }) => {
                let line = format!("{}\n", LogLine { at, text: line });
                let mut state = self.state.lock();
                let written =
                    state.log(node, &self.files).and_then(|log| log.append(line.as_bytes()));
                state.notice(written);
            }
        }
    }

    /// Since the last call.
    pub fn take_diverted(&self) -> Diverted {
        std::mem::take(&mut self.state.lock().diverted)
    }

    pub fn record_trial(&self, trial: &Trial) {
        let mut state = self.state.lock();
        let mut append = || {
            let file = match &mut state.trials {
                Some(file) => file,
                none => none.insert(Appended::create(&self.files, self.files.trials())?),
            };
            file.append((serde_json::to_string(trial)? + "\n").as_bytes())
        };
        let written = append();
        state.notice(written);
    }

    /// `name` is one that no other client of the run has.
    pub fn slot(&self, name: u64) -> Slot {
        let made = self.files.create_under_way(&format!("{name}.json"));
        let file = made.map_err(|error| self.state.lock().notice(Err(error))).ok();
        Slot { file, line: Vec::new() }
    }

    /// Times `call` and adds it to the history.
    pub fn record_call(
        &self,
        slot: &mut Slot,
        process_id: u64,
        node: &NodeId,
        request: &Request,
        call: impl FnOnce() -> Result<Value, CallError>,
    ) -> Result<Value, CallError> {
        let mut operation = Operation {
            op_id: self.last_op_id.fetch_add(1, Relaxed) + 1,
            process_id,
            op_type: request.op_type.clone(),
            key: (!request.key.is_empty()).then_some(request.key.as_str()).into(),
            input: request.input.clone(),
            timeout_marker: true,
            node_seen: Some(node.to_string()),
            fault_epoch: self.epoch(),
            invoke_ts: self.now(),
            ..Operation::default()
        };
        let is_diverted = self.is_diverting.load(Relaxed);
        let ahead = slot.fill(&operation).and_then(|slot| match &slot.file {
            Some(file) if !is_diverted => file.write_all_at(&slot.line, 0),
            _ => Ok(()),
        });
        let result = call();
        let complete_ts = self.now();

        operation.timeout_marker = result.as_ref().is_err_and(|error| !error.is_definite());
        operation.complete_ts = (!operation.timeout_marker).then_some(complete_ts);
        operation.fault_epoch = operation.fault_epoch.take().or_else(|| self.epoch());
        operation.error = result.as_ref().err().map(|error| error.message.clone());
        let result = result.map(|output| operation.output = output);
        let written = if is_diverted {
            self.state.lock().diverted.operations.push(operation.clone());
            Ok(())
        } else {
            slot.fill(&operation).and_then(|slot| self.history.append(&slot.line))
        };
        if let Err(error) = ahead.and(written) {
            self.state.lock().notice(Err(error));
        }
        let outcome = usize::from(result.is_err()) + usize::from(operation.timeout_marker);
        self.outcomes[outcome].fetch_add(1, Relaxed);
        result.map(|()| operation.output).inspect_err(|error| self.note_error(node, error))
    }

    /// Puts it on record if it is the driver's own.
    pub fn note_error(&self, node: &NodeId, error: &CallError) {
        if error.fate == Fate::DriverBroke && self.breakages.fetch_add(1, Relaxed) < BREAKAGES_KEPT
        {
            self.record(Fact::DriverBroke { node: node.clone(), cause: error.message.clone() });
        }
    }

    pub fn driver_broke(&self) -> bool {
        self.breakages.load(Relaxed) > 0
    }

    /// Sets whether operations carry this fault's label, such as `1:isolate`.
    pub fn mark_fault(&self, label: &str, active: bool) {
        let faults = &mut self.state.lock().active_faults;
        _ = if active { faults.insert(label.into()) } else { faults.remove(label) };
        *self.epoch.write() = (!faults.is_empty()).then(|| joined(&*faults, "+"));
    }

    fn epoch(&self) -> Option<String> {
        self.epoch.read().clone()
    }

    pub fn outcomes(&self) -> [u64; 3] {
        self.outcomes.each_ref().map(|count| count.load(Relaxed))
    }

    /// The nodes whose program is not running, and how it ended.
    pub fn exited(&self) -> BTreeMap<NodeId, Exit> {
        self.state.lock().exited.clone()
    }

    /// That of a node's program, on its host, if it runs.
    pub fn pid_of(&self, node: &NodeId) -> Option<u32> {
        let state = self.state.lock();
        state.pids.get(node).copied().filter(|_| !state.exited.contains_key(node))
    }

    /// Fails if anything could not be written, or was lost meanwhile.
    pub fn finish(&self) -> Result<()> {
        self.progress.finish();
        let mut state = self.state.lock();
        let loss = state
            .logs
            .values()
            .chain([&state.events, &self.history])
            .chain(&state.trials)
            .find_map(Appended::loss);
        let Some(failure) = state.first_failure.take().or(loss.map(io::Error::other)) else {
            return Ok(fs::remove_dir_all(self.files.under_way())?);
        };
        // Without its events, no later command takes it for a run.
        _ = fs::rename(self.files.events(), self.files.abandoned_events());
        Err(failure).context("the run could not be recorded whole, so it is not judged")
    }
}

impl State {
    /// A command's log is made with its first line.
    fn log(&mut self, name: String, files: &RunFiles) -> io::Result<&mut Appended> {
        Ok(match self.logs.entry(name) {
            Entry::Occupied(log) => log.into_mut(),
            // The name comes from the agent, and must not lead out of the folder.
            Entry::Vacant(slot) if slot.key().contains('/') => {
                return Err(io::Error::other(format!("{:?} cannot name a log", slot.key())));
            }
            Entry::Vacant(slot) => {
                let file = Appended::create(files, files.log(slot.key()))?;
                slot.insert(file)
            }
        })
    }

    fn notice(&mut self, written: io::Result<()>) {
        self.first_failure = self.first_failure.take().or(written.err());
    }
}

impl Slot {
    fn fill(&mut self, operation: &Operation) -> io::Result<&Self> {
        self.line.clear();
        operation.write_json_line(&mut self.line).map(|()| &*self)
    }
}
