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
use landfall_protocol::{Event, Exit, Move, Nanos, monotonic_now, nanos};
use nix::time::{ClockId, clock_gettime};
use parking_lot::Mutex;

use super::{
    cri::LivePod,
    logs::EventSink,
    service::{Downtime, ManagedService, Status},
};
use crate::{
    safety::Lease,
    sys::{Netns, PidFd, Wakeup, proc},
    target::Processes,
};

const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// Asking a manager is slow, so it is asked often only once the cgroup has a process again.
const ASK_INTERVALS: [Duration; 2] = [Duration::from_millis(250), Duration::from_millis(10)];
/// A pod's next container has another cgroup, so nothing tells that it is coming.
const POD_ASK_INTERVAL: Duration = Duration::from_millis(100);
/// A pod can be down for minutes, and a busy runtime takes the CPU from the node's other pods. So
/// each answer is followed by a rest that is this many times as long as it took.
const POD_REST: u32 = 4;
const LONGEST_POD_REST: Duration = Duration::from_secs(2);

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
    pub pod: Option<LivePod>,
}

pub struct Incarnations {
    pub node: String,
    pub service: ManagedService,
    pub events: EventSink,
    /// Whether the next exit is to last.
    pub is_to_stay_down: AtomicBool,
    /// While it is live, a helper stands by to end a hold.
    pub hold_lease: Mutex<Option<Arc<Lease>>>,
    /// Whether its pod may go. In a run, only a fault's own deletion may take it.
    pub may_lose_pod: AtomicBool,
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
    /// The time of the latest exit.
    ended_at: Nanos,
    /// Of the latest start, which may have been of an incarnation too short to be caught.
    started_at: String,
    /// The manager's count at the next start, unless one in between is missed.
    next_restarts: u32,
    incarnations: u64,
    /// That of its pod, while there is one.
    sandbox: Option<String>,
}

impl Incarnation {
    pub fn of(status: &Status) -> Result<Option<Self>> {
        let Some((main, processes)) = status.main()? else { return Ok(None) };
        let netns = Netns::open(format!("/proc/{}/ns/net", main.pid).as_ref());
        let (Ok(netns), Some(stat)) = (netns, proc::stat(main.pid)) else { return Ok(None) };
        let since_boot = Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME)?);
        let started = Duration::from_millis(stat.starttime * 1_000 / procfs::ticks_per_second());
        let began_at = monotonic_now().saturating_sub(nanos(since_boot.saturating_sub(started)));

        let pod = status.pod.as_ref().map(|pod| pod.guard(processes.as_cgroup(), &netns));
        let pod = pod.transpose()?;
        // A pod's other containers belong to it.
        let has_own_network = pod.is_some() || {
            let inside = Vec::from_iter(proc::all_pids()?.filter(|pid| netns.holds(*pid)));
            let members = processes.list()?;
            inside.iter().all(|pid| members.contains(pid) || !netns.holds(*pid))
        };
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
            pod,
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
        let sandbox = status.pod.as_ref().map(|pod| pod.sandbox.clone());
        let reported = Reported {
            has_ended: false,
            ended_at: 0,
            started_at,
            next_restarts,
            incarnations: 1,
            sandbox,
        };
        Ok(Self {
            node,
            service,
            events,
            is_to_stay_down: false.into(),
            hold_lease: None.into(),
            may_lose_pod: true.into(),
            addresses,
            latest: Arc::new(first).into(),
            reported: reported.into(),
        })
    }

    /// How many starts have been reported, with those that were too short to be caught.
    pub fn starts(&self) -> u64 {
        self.reported.lock().incarnations
    }

    pub fn is_gone(&self, pod: &LivePod) -> bool {
        self.reported.lock().sandbox.as_ref() != Some(&pod.status.sandbox)
    }

    /// What ends a hold on its latest pod.
    pub fn pod_downtime(&self) -> Option<Downtime> {
        self.latest().pod.as_ref().map(|pod| Downtime::of_pod(&pod.cgroup))
    }

    pub fn report_lost(&self, cause: impl Into<String>) {
        (self.events)(Event::Lost { node: self.node.clone(), cause: cause.into() });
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
            let (now, mut rest) = (Instant::now(), POLL_INTERVAL);
            if incarnation.pod.is_some() {
                if !self.refresh().is_running() {
                    rest = POD_ASK_INTERVAL.max(now.elapsed() * POD_REST).min(LONGEST_POD_REST);
                }
            } else if now - asked_at >= ASK_INTERVALS[usize::from(has_process)] {
                self.refresh();
                asked_at = Instant::now();
            }
            if !wakeup.wait(None, Some(rest)) {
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
        let is_held = self.is_to_stay_down.swap(false, Relaxed);
        let exit = if is_held {
            match &incarnation.pod {
                // If this fails, the next start is on record, and the fault is not proven.
                Some(pod) => _ = pod.cgroup.set_frozen(true),
                None => reported.next_restarts = 0,
            }
            self.service.hold_down(incarnation.main.pid, &reported.started_at)
        } else {
            self.service.exit_of(incarnation.main.pid, &reported.started_at)
        };
        (self.events)(Event::Exited { node: self.node.clone(), at, exit });
        (reported.has_ended, reported.ended_at) = (true, at);
        // A process can take its time to stop, and the helper may have acted and gone by then.
        if is_held && self.hold_lease.lock().as_ref().is_some_and(|lease| !lease.is_live()) {
            _ = self.let_go();
        }
    }

    fn let_go(&self) -> Result<()> {
        match &self.latest().pod {
            Some(pod) => pod.cgroup.set_frozen(false),
            None => self.service.start(),
        }
    }

    /// Returns once the service runs or has tried to, and that has been reported. A pod is only
    /// let go, since the kubelet can wait for minutes before a restart.
    pub fn start(&self) -> Result<Arc<Incarnation>> {
        self.report_end();
        self.let_go()?;
        if self.latest().pod.is_none() {
            self.look_for_next().with_context(|| format!("cannot follow {}", self.service))?;
        }
        Ok(self.latest())
    }

    fn look_for_next(&self) -> Result<()> {
        let mut reported = self.reported.lock();
        if !reported.has_ended {
            return Ok(());
        }
        let status = self.service.status()?;
        let sandbox = status.pod.as_ref().map(|pod| pod.sandbox.clone());
        if sandbox != reported.sandbox {
            let had_one = std::mem::replace(&mut reported.sandbox, sandbox).is_some();
            if had_one && !self.may_lose_pod.load(Relaxed) {
                self.report_lost("its pod was evicted or deleted, and not by a fault");
            }
            reported.next_restarts = 0;
        }
        let incarnation = Incarnation::of(&status)?;
        let is_new = !["", &reported.started_at].contains(&status.started_at.as_str());
        let too_short = status.last_exit.filter(|_| is_new && incarnation.is_none());
        if incarnation.is_none() && too_short.is_none() {
            return Ok(());
        }
        let unseen = (status.restarts > reported.next_restarts).then_some(Exit::Unknown);
        for exit in unseen.into_iter().chain(too_short) {
            (self.events)(Event::Started { node: self.node.clone(), at: monotonic_now(), pid: 0 });
            let at = monotonic_now();
            (self.events)(Event::Exited { node: self.node.clone(), at, exit });
            reported.ended_at = at;
            reported.incarnations += 1;
        }
        (reported.started_at, reported.next_restarts) = (status.started_at, status.restarts + 1);
        let Some(mut incarnation) = incarnation else { return Ok(()) };
        incarnation.number = reported.incarnations + 1;
        // The kubelet may have been quicker than a hold, which nobody would then ask to end.
        if let Some(pod) = incarnation.pod.as_ref().filter(|_| self.hold_lease.lock().is_some()) {
            pod.cgroup.set_frozen(false)?;
        }
        self.compare_addresses(&incarnation)?;
        // A start that a starved agent notices late may have been during a hold, which it disproves.
        let since = status.pod.and_then(|pod| pod.running_since);
        let at = since.map_or_else(monotonic_now, |since| since.max(reported.ended_at + 1));
        (self.events)(Event::Started { node: self.node.clone(), at, pid: incarnation.main.pid });
        (reported.has_ended, reported.incarnations) = (false, incarnation.number);
        *self.latest.lock() = Arc::new(incarnation);
        Ok(())
    }

    /// Clients reach a pod through the agent, wherever it is. They would lose any other service.
    fn compare_addresses(&self, next: &Incarnation) -> Result<()> {
        let now = next.netns.addresses()?;
        let is_link_local =
            |it: &IpAddr| matches!(it, IpAddr::V6(v6) if v6.is_unicast_link_local());
        let mut gone = self.addresses.iter().filter(|it| !is_link_local(it) && !now.contains(it));
        if next.pod.is_none() {
            if let Some(gone) = gone.next() {
                self.report_lost(format!(
                    "it came back without its address {gone}; give it a fixed one"
                ));
            }
        } else if next.netns != self.latest().netns {
            let sort = |address: &IpAddr| (address.is_ipv4(), is_link_local(address));
            let mut free = now.clone();
            let moves = self.addresses.iter().filter_map(|first| {
                let now = free.remove(free.iter().position(|it| sort(it) == sort(first))?);
                Some(Move { node: self.node.clone(), first: *first, now })
            });
            (self.events)(Event::Moved(moves.collect()));
        }
        Ok(())
    }
}
