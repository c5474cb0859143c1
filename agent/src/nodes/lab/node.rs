//! One node's program: started inside its namespace and cgroup, its output and exit reported.

use std::{
    process::Child,
    sync::{Arc, OnceLock},
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Result, bail};
use landfall_protocol::{Event, LabNode, Launch, Refusal, monotonic_now};
use parking_lot::Mutex;
use procfs::{net::TcpState, process::FDTarget};

use crate::{
    nodes::logs::{EventSink, LogSink},
    sys::{Cgroup, Image, Netns, Placement, StartMode, Started, launch, proc, wait_until},
    volume::{Journalled, SyncWatch},
};

pub struct Node {
    pub description: LabNode,
    pub netns: Netns,
    pub cgroup: Cgroup,
    /// The node's cgroups in version 1 hierarchies, where it can be limited.
    pub v1_cgroups: Vec<Cgroup>,
    pub events: EventSink,
    /// Its volume, if that is a journalled one.
    pub journalled: OnceLock<Arc<Journalled>>,
    /// On a real volume, a stranger can save what a power loss should take.
    pub syncs: Mutex<Option<SyncWatch>>,
    state: Mutex<State>,
    /// Each fault that traces the node has a clone.
    traced_starts: Arc<()>,
}

#[derive(Default)]
struct State {
    launch: Option<Launch>,
    pid: Option<u32>,
    reporters: Vec<JoinHandle<()>>,
}

impl Node {
    pub fn new(description: LabNode, netns: Netns, cgroup: Cgroup, events: EventSink) -> Self {
        let (v1_cgroups, journalled, syncs, state, traced_starts) = Default::default();
        Self {
            description,
            netns,
            cgroup,
            v1_cgroups,
            events,
            journalled,
            syncs,
            state,
            traced_starts,
        }
    }

    /// For as long as the result is kept, a start waits for the tracer to find it.
    pub fn start_only_when_traced(&self) -> Arc<()> {
        self.traced_starts.clone()
    }

    /// Starts `launch`, or else the last one again. Returns the process id, and with `read_back`
    /// what the process runs.
    pub fn start(&self, launch: Option<Launch>, read_back: bool) -> Result<(u32, Option<Image>)> {
        let name = &self.description.name;
        if self.cgroup.is_populated() {
            bail!(Refusal::bad_request(format!("{name} is running"), "kill it first"));
        }
        self.await_last_events();
        let mut state = self.state.lock();
        let Some(launch) = launch.or_else(|| state.launch.clone()) else {
            bail!(Refusal::bad_request(format!("{name} was never started"), "say what to run"));
        };
        let cgroups = [&self.cgroup].into_iter().chain(&self.v1_cgroups).collect();
        let placement = Placement { netns: &self.netns, cgroups, folder: &self.description.data };
        let mode = match Arc::strong_count(&self.traced_starts) {
            _ if read_back => StartMode::ReadBack,
            1 => StartMode::Plain,
            _ => StartMode::Traced,
        };
        let Started { child, output, image } = placement.start(&launch, mode)?;

        let pid = child.id();
        (self.events)(Event::Started { node: name.clone(), at: monotonic_now(), pid });
        let output = LogSink { node: name.clone(), events: self.events.clone() }.forward(output);
        let reporters = vec![output, self.report_exit(child)];
        let launch = Launch { first_arguments: Vec::new(), ..launch };
        *state = State { launch: Some(launch), pid: Some(pid), reporters };
        Ok((pid, image))
    }

    /// Whether one of its processes has a TCP socket that listens.
    pub fn listens(&self) -> Result<bool> {
        Ok(self.cgroup.processes()?.into_iter().any(|pid| {
            let Ok(process) = proc::open(pid) else { return false };
            let sockets = [process.tcp(), process.tcp6()].into_iter().flatten().flatten();
            let listening = Vec::from_iter(sockets.filter(|it| it.state == TcpState::Listen));
            proc::descriptors(pid).any(|open| {
                listening
                    .iter()
                    .any(|it| matches!(open.target, FDTarget::Socket(own) if own == it.inode))
            })
        }))
    }

    pub fn last_launch(&self) -> Option<Launch> {
        self.state.lock().launch.clone()
    }

    /// The process that was started last, which may have ended.
    pub fn last_pid(&self) -> Option<u32> {
        self.state.lock().pid
    }

    /// Kills it, and returns once its last events are sent.
    pub fn halt(&self) -> Result<()> {
        self.cgroup.kill().map(|()| self.await_last_events())
    }

    /// After the node's processes have ended, waits until their last events are sent.
    pub fn await_last_events(&self) {
        let state = self.state.lock();
        // Bounded, because a process that left the cgroup could hold the pipe open.
        wait_until(Duration::from_secs(2), || state.reporters.iter().all(JoinHandle::is_finished));
    }

    fn report_exit(&self, mut child: Child) -> JoinHandle<()> {
        let (events, node) = (self.events.clone(), self.description.name.clone());
        thread::spawn(move || {
            if let Some(exit) = child.wait().ok().and_then(launch::exit_of) {
                events(Event::Exited { node, at: monotonic_now(), exit });
            }
        })
    }
}
