//! Asks a target's main process to end. It lands on each process that is gone within the grace.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use landfall_protocol::{Evidence, Nanos, Stop, monotonic_now};
use rustix::process::Signal;

use super::kill_service;
use crate::{
    faults::{FaultContext, Injector, Mechanism, OnRestart, read_back},
    nodes::{Incarnations, Node},
    sys::{PidFd, Wakeup, Worker, proc},
    target::Processes,
};

const TICK: Duration = Duration::from_millis(10);
const ORPHAN_CAVEAT: &str = "A child that is forked just as its parent ends leaves the tree unseen. A cgroup would show it.";

/// A node, which the agent knows well enough to start again.
#[derive(Clone)]
enum Restartable {
    InLab(Arc<Node>),
    Adopted(Arc<Incarnations>),
}

impl Restartable {
    /// The process that was started last, which may have ended.
    fn main_pid(&self) -> Option<u32> {
        match self {
            Self::InLab(node) => node.last_pid(),
            Self::Adopted(service) => Some(service.latest().main.pid),
        }
    }

    /// Kills what is left of it, and returns once its exit has been reported.
    fn kill_remaining(&self) -> Result<()> {
        match self {
            Self::InLab(node) => node.cgroup.kill().map(|()| node.await_last_events()),
            Self::Adopted(service) => kill_service(service).map(|()| service.report_end()),
        }
    }
}

impl Mechanism for Stop {
    fn on_restart(&self) -> OnRestart {
        OnRestart::HoldDown { is_certain: true }
    }

    fn prepare(&self, context: FaultContext) -> Result<Box<dyn Injector>> {
        let node = match context.nodes.service(context.target) {
            Some(it) => it.is_adopted().then(|| Restartable::Adopted(it.incarnations.clone())),
            None => context.lab_node().cloned().map(Restartable::InLab),
        };
        let (target, signal) = (context.processes()?, self.parse_signal()?);
        let request = StopRequest { target, node, signal, grace: self.grace };
        Ok(Box::new(Stopping { request, waiting: None }))
    }
}

struct Stopping {
    request: StopRequest,
    /// A grace can be long, and other faults must not wait for it.
    waiting: Option<Worker<Result<Evidence>>>,
}

#[derive(Clone)]
struct StopRequest {
    target: Processes,
    node: Option<Restartable>,
    signal: nix::sys::signal::Signal,
    grace: Nanos,
}

impl Injector for Stopping {
    fn apply(&mut self) -> Result<()> {
        let (request, armed_at) = (self.request.clone(), monotonic_now());
        let signal = Signal::from_named_raw(request.signal as i32).context("an unknown signal")?;
        let members = request.target.pidfds()?;
        let main =
            Vec::from_iter(members.iter().filter(|member| request.is_main(member, &members)));
        main.iter().for_each(|member| member.signal(signal));
        let sent = main.iter().map(|member| format!("{} went to {}", request.signal, member.label));
        let sent = sent.collect();
        self.waiting = Some(Worker::start("stop", move |wakeup| {
            Ok(Evidence { read_back: sent, ..request.await_end(members, armed_at, &wakeup)? })
        })?);
        Ok(())
    }

    fn is_over(&self) -> bool {
        self.waiting.as_ref().is_some_and(Worker::is_done)
    }

    fn finish(self: Box<Self>) -> Result<Evidence> {
        self.waiting.map_or_else(|| Ok(Evidence::default()), |waiting| waiting.finish()?)
    }
}

impl StopRequest {
    fn is_main(&self, member: &PidFd, members: &[PidFd]) -> bool {
        if let Some(node) = &self.node {
            return node.main_pid() == Some(member.pid);
        }
        let parent = proc::parent(member.pid);
        parent.is_some_and(|parent| members.iter().all(|other| other.pid != parent))
    }

    fn await_end(&self, members: Vec<PidFd>, armed_at: Nanos, wakeup: &Wakeup) -> Result<Evidence> {
        let (mut alive, mut ended, mut goes_on) = (members, Vec::new(), true);
        let mut known = Vec::from_iter(alive.iter().map(|member| member.pid));
        let first = known.clone();
        loop {
            // What is forked on the way out has to end too.
            for pid in self.target.list()? {
                if !known.contains(&pid) {
                    known.push(pid);
                    alive.extend(PidFd::new(pid)?);
                }
            }
            let dead = alive.extract_if(.., |member| member.is_dead());
            ended.extend(dead.filter(|dead| first.contains(&dead.pid)).map(|dead| dead.label));
            let is_empty = alive.is_empty() && self.target.list()?.is_empty();
            if is_empty || !goes_on || monotonic_now() - armed_at >= self.grace {
                break;
            }
            goes_on = wakeup.wait(None, Some(TICK));
        }

        let waited = (monotonic_now() - armed_at) as f64 / 1e9;
        let fate = if self.node.is_some() { "was killed" } else { "was left running" };
        let outlived = |member: &PidFd| {
            format!("{} outlived {} by {waited:.1} s, and {fate}", member.label, self.signal)
        };
        let gaps = alive.iter().map(outlived).collect();
        // Or the node could not be started again. And its exit is to be timed before the stop's
        // end.
        self.node.iter().try_for_each(|node| node.kill_remaining())?;
        let mechanism = format!("{} by pidfd", self.signal);
        let is_tree = matches!(self.target, Processes::Tree { .. });
        let caveats = Vec::from_iter(is_tree.then(|| ORPHAN_CAVEAT.into()));
        let counted = read_back(&mechanism, armed_at, ended, alive.len() as u64);
        let escaped = if is_tree { counted.escapes() } else { counted.escaped };
        Ok(Evidence { gaps, caveats, escaped, ..counted })
    }
}
