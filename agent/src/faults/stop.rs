//! Asks a target's main process to end. It lands on each process that is gone within the grace.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use landfall_protocol::{self as protocol, Evidence, Nanos, monotonic_now};
use rustix::process::Signal;

use super::{Injector, held::Held, read_back};
use crate::{
    lab::Node,
    processes::{self, Processes},
    worker::{Bell, Task},
};

const TICK: Duration = Duration::from_millis(10);
const ORPHAN_CAVEAT: &str = "A child that is forked just as its parent ends leaves the tree unseen. A cgroup would show it.";

/// A node, which the agent knows well enough to start again.
pub trait Tended: Send + Sync {
    /// The process that was started last, which may have ended.
    fn main_pid(&self) -> Option<u32>;

    /// Kills what is left of it, and returns once its exit has been reported.
    fn finish_off(&self) -> Result<()>;
}

impl Tended for Node {
    fn main_pid(&self) -> Option<u32> {
        self.last_pid()
    }

    fn finish_off(&self) -> Result<()> {
        self.cgroup.kill().map(|()| self.await_last_events())
    }
}

pub struct Stop {
    order: Order,
    /// A grace can be long, and other faults must not wait for it.
    waiting: Option<Task<Result<Evidence>>>,
}

#[derive(Clone)]
struct Order {
    target: Processes,
    node: Option<Arc<dyn Tended>>,
    signal: nix::sys::signal::Signal,
    grace: Nanos,
}

impl Stop {
    pub fn new(
        target: Processes,
        node: Option<Arc<dyn Tended>>,
        stop: &protocol::Stop,
    ) -> Result<Self> {
        let order = Order { target, node, signal: stop.parse_signal()?, grace: stop.grace };
        Ok(Self { order, waiting: None })
    }
}

impl Injector for Stop {
    fn strike(&mut self) -> Result<()> {
        let (order, armed_at) = (self.order.clone(), monotonic_now());
        let signal = Signal::from_named_raw(order.signal as i32).context("an unknown signal")?;
        let members = Held::all(&order.target)?;
        let main = Vec::from_iter(members.iter().filter(|member| order.is_main(member, &members)));
        main.iter().for_each(|member| member.signal(signal));
        let sent = main.iter().map(|member| format!("{} went to {}", order.signal, member.label));
        let sent = sent.collect();
        self.waiting = Some(Task::start("stop", move |bell| {
            Ok(Evidence { read_back: sent, ..order.await_end(members, armed_at, &bell)? })
        })?);
        Ok(())
    }

    fn is_over(&self) -> bool {
        self.waiting.as_ref().is_some_and(Task::is_done)
    }

    fn finish(self: Box<Self>) -> Result<Evidence> {
        self.waiting.map_or_else(|| Ok(Evidence::default()), |waiting| waiting.finish()?)
    }
}

impl Order {
    fn is_main(&self, member: &Held, members: &[Held]) -> bool {
        if let Some(node) = &self.node {
            return node.main_pid() == Some(member.pid);
        }
        let parent = processes::stat(member.pid).map(|stat| stat.ppid.cast_unsigned());
        parent.is_some_and(|parent| members.iter().all(|other| other.pid != parent))
    }

    fn await_end(&self, members: Vec<Held>, armed_at: Nanos, bell: &Bell) -> Result<Evidence> {
        let (mut alive, mut ended, mut goes_on) = (members, Vec::new(), true);
        let mut known = Vec::from_iter(alive.iter().map(|member| member.pid));
        let first = known.clone();
        loop {
            // What is forked on the way out has to end too.
            for pid in self.target.list()? {
                if !known.contains(&pid) {
                    known.push(pid);
                    alive.extend(Held::new(pid)?);
                }
            }
            let dead = alive.extract_if(.., |member| member.is_dead());
            ended.extend(dead.filter(|dead| first.contains(&dead.pid)).map(|dead| dead.label));
            let is_empty = alive.is_empty() && self.target.list()?.is_empty();
            if is_empty || !goes_on || monotonic_now() - armed_at >= self.grace {
                break;
            }
            goes_on = bell.wait(None, Some(TICK));
        }

        let waited = (monotonic_now() - armed_at) as f64 / 1e9;
        let fate = if self.node.is_some() { "was killed" } else { "was left running" };
        let outlived = |member: &Held| {
            format!("{} outlived {} by {waited:.1} s, and {fate}", member.label, self.signal)
        };
        let gaps = alive.iter().map(outlived).collect();
        // Or it could not be started again. And its exit is to be timed before the stop's end.
        self.node.iter().try_for_each(|node| node.finish_off())?;
        let mechanism = format!("{} by pidfd", self.signal);
        let is_tree = matches!(self.target, Processes::Tree { .. });
        let caveats = Vec::from_iter(is_tree.then(|| ORPHAN_CAVEAT.into()));
        let counted = read_back(&mechanism, armed_at, ended, alive.len() as u64);
        let escaped = if is_tree { counted.escapes() } else { counted.escaped };
        Ok(Evidence { gaps, caveats, escaped, ..counted })
    }
}
