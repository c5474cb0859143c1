//! Follows a service from one main process to the next, whoever restarts it.

use std::{
    net::IpAddr,
    os::fd::AsFd,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use landfall_protocol::{Event, Exit, Nanos, monotonic_now, nanos};
use nix::time::{ClockId, clock_gettime};
use parking_lot::Mutex;

use super::{
    logs::EventSink,
    service::{ManagedService, Status},
};
use crate::{
    sys::{Netns, PidFd, Wakeup, proc},
    target::Processes,
};

const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// Asking a manager is slow, so it is asked often only once the cgroup has a process again.
const ASK_INTERVALS: [Duration; 2] = [Duration::from_millis(250), Duration::from_millis(10)];

/// One run of a service: from the start of a main process to its end.
pub struct Incarnation {
    /// Counted from 1.
    pub number: u64,
    pub main: PidFd,
    pub began_at: Nanos,
    pub processes: Processes,
    pub netns: Netns,
    /// Whether no other process is in that namespace.
    pub has_own_network: bool,
    /// Set if ending the processes would destroy more than them.
    pub why_unkillable: Option<&'static str>,
}

pub struct Incarnations {
    pub node: String,
    pub service: ManagedService,
    pub events: EventSink,
    /// Whether the next exit is to last.
    pub is_to_stay_down: AtomicBool,
    /// The first incarnation's addresses, if it had a network of its own.
    addresses: Vec<IpAddr>,
    latest: Mutex<Arc<Incarnation>>,
    /// Locked for as long as a start or an exit is being looked into.
    reported: Mutex<Reported>,
}

/// How far the events have got.
struct Reported {
    /// Whether the latest incarnation's exit has been reported.
    has_ended: bool,
    /// Of the latest start, which may have been of an incarnation too short to be caught.
    started_at: String,
    /// The manager's count at the next start, unless one in between is missed.
    next_restarts: u32,
    incarnations: u64,
}

impl Incarnation {
    pub fn of(status: &Status) -> Result<Option<Self>> {
        let Some((main, processes)) = status.main()? else { return Ok(None) };
        let netns = Netns::open(format!("/proc/{}/ns/net", main.pid).as_ref());
        let (Ok(netns), Some(stat)) = (netns, proc::stat(main.pid)) else { return Ok(None) };
        let since_boot = Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME)?);
        let started = Duration::from_millis(stat.starttime * 1_000 / procfs::ticks_per_second());
        let began_at = monotonic_now().saturating_sub(nanos(since_boot.saturating_sub(started)));

        let inside = Vec::from_iter(proc::all_pids()?.filter(|pid| netns.holds(*pid)));
        let members = processes.list()?;
        let has_own_network = inside.iter().all(|pid| members.contains(pid) || !netns.holds(*pid));
        let lends_network = status.owns_network && !has_own_network;
        let why_unkillable = match status.is_transient {
            true => Some("is removed when it ends"),
            false => lends_network.then_some("lends its network to another container"),
        };
        Ok(Some(Self {
            number: 1,
            main,
            began_at,
            processes,
            netns,
            has_own_network,
            why_unkillable,
        }))
    }

    pub fn is_running(&self) -> bool {
        !self.main.is_dead()
    }
}

impl Incarnations {
    pub fn new(
        node: String,
        service: ManagedService,
        (status, first): (&Status, Incarnation),
        events: EventSink,
    ) -> Result<Self> {
        let addresses = if first.has_own_network { first.netns.addresses()? } else { Vec::new() };
        events(Event::Started { node: node.clone(), at: monotonic_now(), pid: first.main.pid });
        let (started_at, next_restarts) = (status.started_at.clone(), status.restarts + 1);
        let reported =
            Reported { has_ended: false, started_at, next_restarts, incarnations: 1 }.into();
        let (latest, is_to_stay_down) = (Arc::new(first).into(), false.into());
        Ok(Self { node, service, events, is_to_stay_down, addresses, latest, reported })
    }

    /// The incarnation may have ended.
    pub fn latest(&self) -> Arc<Incarnation> {
        self.latest.lock().clone()
    }

    /// Reports each exit and start, until `wakeup` ends.
    pub fn follow(&self, wakeup: &Wakeup) {
        let mut asked_at = Instant::now();
        loop {
            let incarnation = self.latest();
            if incarnation.is_running() {
                if !wakeup.wait(Some(incarnation.main.as_fd()), None) {
                    return;
                }
                continue;
            }
            self.report_end();
            let has_process =
                matches!(&incarnation.processes, Processes::Cgroup(it) if it.is_populated());
            if asked_at.elapsed() >= ASK_INTERVALS[usize::from(has_process)] {
                self.refresh();
                asked_at = Instant::now();
            }
            if !wakeup.wait(None, Some(POLL_INTERVAL)) {
                return;
            }
        }
    }

    /// The latest incarnation, as of now.
    pub fn refresh(&self) -> Arc<Incarnation> {
        self.report_end();
        // A manager that does not answer now may do so later.
        _ = self.look_for_next();
        self.latest()
    }

    /// If the latest incarnation is over, returns once that has been reported.
    pub fn report_end(&self) {
        let (at, mut reported) = (monotonic_now(), self.reported.lock());
        let incarnation = self.latest();
        if reported.has_ended || incarnation.is_running() {
            return;
        }
        let exit = if self.is_to_stay_down.swap(false, Relaxed) {
            reported.next_restarts = 0;
            self.service.hold_down(incarnation.main.pid, &reported.started_at)
        } else {
            self.service.exit_of(incarnation.main.pid, &reported.started_at)
        };
        (self.events)(Event::Exited { node: self.node.clone(), at, exit });
        reported.has_ended = true;
    }

    /// Returns once the service runs or has tried to, and that has been reported.
    pub fn start(&self) -> Result<Arc<Incarnation>> {
        self.report_end();
        self.service.start()?;
        self.look_for_next().with_context(|| format!("cannot follow {}", self.service))?;
        Ok(self.latest())
    }

    fn look_for_next(&self) -> Result<()> {
        let mut reported = self.reported.lock();
        if !reported.has_ended {
            return Ok(());
        }
        let status = self.service.status()?;
        let incarnation = Incarnation::of(&status)?;
        let is_new = !["", &reported.started_at].contains(&status.started_at.as_str());
        let too_short = status.last_exit.filter(|_| is_new && incarnation.is_none());
        if incarnation.is_none() && too_short.is_none() {
            return Ok(());
        }
        let unseen = (status.restarts > reported.next_restarts).then_some(Exit::Unknown);
        for exit in unseen.into_iter().chain(too_short) {
            (self.events)(Event::Started { node: self.node.clone(), at: monotonic_now(), pid: 0 });
            (self.events)(Event::Exited { node: self.node.clone(), at: monotonic_now(), exit });
            reported.incarnations += 1;
        }
        (reported.started_at, reported.next_restarts) = (status.started_at, status.restarts + 1);
        let Some(mut incarnation) = incarnation else { return Ok(()) };
        incarnation.number = reported.incarnations + 1;
        let (node, now) = (self.node.clone(), incarnation.netns.addresses()?);
        let is_reached_at =
            |it: &&IpAddr| !matches!(it, IpAddr::V6(v6) if v6.is_unicast_link_local());
        if let Some(gone) = self.addresses.iter().filter(is_reached_at).find(|it| !now.contains(it))
        {
            let cause = format!("it came back without its address {gone}; give it a fixed one");
            (self.events)(Event::Lost { node: node.clone(), cause });
        }
        (self.events)(Event::Started { node, at: monotonic_now(), pid: incarnation.main.pid });
        (reported.has_ended, reported.incarnations) = (false, incarnation.number);
        *self.latest.lock() = Arc::new(incarnation);
        Ok(())
    }
}
