//! Nodes that systemd, Docker or Kubernetes runs. The agent follows them, and never removes one.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use landfall_protocol::{Adopted, Adoption, LabNode, Nanos, Refusal, Service, monotonic_now};

use super::{
    data_folder,
    incarnations::{Incarnation, Incarnations},
    log_file,
    logs::{EventSink, LogSink},
    service::{Downtime, ManagedService, Status},
};
use crate::{
    safety::{Helper, HostLock, HostLocks, JournalEntry, Lease, Leases, journal, undo_helper},
    sys::{Worker, executable, wait_until},
    volume::Volume,
};

/// What `{data}` stands for if the plan names no folder. An empty text would lead to `/`.
const NO_DATA: &str = "/the-plan-names-no-data-folder";

/// A node that was down at the end has to last this long to count as started.
const MIN_UPTIME: Duration = Duration::from_secs(1);

/// A service as a node of one connection.
pub struct ExternalNode {
    pub incarnations: Arc<Incarnations>,
    /// The data folder on the host, or why there is none.
    data: Result<PathBuf, String>,
    // Fields drop in this order: nothing holds the service down when it is started for good.
    workers: Vec<Worker>,
    supervision: Option<Supervision>,
}

/// What ensures that the node runs in the end, whatever dies or freezes.
struct Supervision {
    helper: Option<(Arc<Lease>, Helper)>,
    downtime: Downtime,
    entry: JournalEntry,
    _lock: HostLock,
}

impl ExternalNode {
    /// For a fault or two. Whether it is started again is left to its manager.
    pub fn watch(node: &str, service: &Service, events: EventSink) -> Result<Self> {
        let service = ManagedService::of(service)?;
        let (status, incarnation) = running(&service)?;
        Self::follow(Incarnations::new(node.into(), service, (&status, incarnation), events)?)
    }

    pub fn adopt(
        adoption: Adoption,
        locks: &HostLocks,
        peer: u32,
        events: EventSink,
    ) -> Result<(Self, Adopted)> {
        let Adoption { node, service, data, log } = adoption;
        data.as_deref().map(data_folder::require_plain).transpose()?;
        let service = ManagedService::of(&service)?;
        let _lock = locks.on_service(&service)?;
        let (status, incarnation) = running(&service)?;
        incarnation.processes.guard(&service, peer)?;
        if status.is_transient {
            let cause = format!("{service} is removed when it ends, so a crash would destroy it");
            bail!(Refusal::bad_request(cause, "run it from a unit file, or without --rm"));
        }

        // Faults on syscalls know files by their real paths.
        let real = |path: PathBuf| {
            path.canonicalize().ok().filter(|_| status.mounts.is_none()).unwrap_or(path)
        };
        let (data, pid) = (data.map(real), incarnation.main.pid);
        let members = incarnation.processes.list()?;
        let on_host = data.as_deref().context("the plan gives it no `data`");
        let on_host = on_host
            .and_then(|it| data_folder::on_host(it, status.mounts.as_deref(), pid, &members));
        let folder = data.clone().unwrap_or(NO_DATA.into());
        let adopted = Adopted {
            node: LabNode::reached_at(&node, incarnation.netns.addresses()?, folder),
            program: executable(format!("/proc/{pid}/exe").as_ref()).ok(),
            no_files: on_host.as_ref().err().map(|error| format!("{error:#}")),
            on_volume: on_host.as_ref().is_ok_and(|it| Volume::at(it).is_ok_and(|it| it.is_some())),
            netns: incarnation.netns.inode()?,
        };

        let sink = LogSink { node: node.clone(), events: events.clone() };
        let incarnations =
            Incarnations::new(node, service.clone(), (&status, incarnation), events)?;
        incarnations.may_lose_pod.store(false, Relaxed);
        let mut external = Self::follow(incarnations)?;
        external.data = on_host.map_err(|error| format!("{error:#}"));
        match service.follow_logs(sink.clone()) {
            Ok(worker) => external.workers.push(worker),
            Err(error) if log.is_none() => return Err(error),
            Err(_) => {}
        }
        if let Some(log) = log {
            let incarnations = external.incarnations.clone();
            let main_pid = move || {
                Some(incarnations.latest()).filter(|it| it.is_running()).map(|it| it.main.pid)
            };
            external.workers.push(log_file::follow(log, data.as_deref(), main_pid, sink)?);
        }
        let downtime = external.incarnations.pod_downtime().unwrap_or(service.downtime(&status));
        let entry = journal::record(&downtime)?;
        external.supervision = Some(Supervision { helper: None, downtime, entry, _lock });
        Ok((external, adopted))
    }

    fn follow(incarnations: Incarnations) -> Result<Self> {
        let incarnations = Arc::new(incarnations);
        let followed = incarnations.clone();
        let workers = vec![Worker::start("service", move |wakeup| followed.follow(&wakeup))?];
        let data = Err("no data folder is known".into());
        Ok(Self { incarnations, data, workers, supervision: None })
    }

    /// Whether the agent holds the service down and starts it again.
    pub fn is_adopted(&self) -> bool {
        self.supervision.is_some()
    }

    /// Has a helper start the service, if it is down, as soon as `leases` lapse.
    pub fn ensure_undo_helper(&mut self, leases: &Leases) -> Result<()> {
        let Some(Supervision { helper, downtime, entry, .. }) = &mut self.supervision else {
            return Ok(());
        };
        // A pod's replacement is held down in another place.
        if let Some(now) = self.incarnations.pod_downtime().filter(|now| now != downtime) {
            (*entry, *downtime, *helper) = (journal::record(&now)?, now, None);
        }
        if !helper.as_ref().is_some_and(|(lease, _)| lease.is_live()) {
            let lease = Lease::standalone()?;
            let started = undo_helper::start(downtime, &lease)?;
            lease.arm(monotonic_now(), Nanos::MAX)?;
            leases.add(&lease);
            *self.incarnations.hold_lease.lock() = Some(lease.clone());
            *helper = Some((lease, started));
        }
        Ok(())
    }

    pub fn data_folder(&self) -> Result<&Path> {
        self.data.as_deref().map_err(|why| {
            let cause = format!("the files of {} are out of reach: {why}", self.incarnations.node);
            Refusal::bad_request(cause, "set its `data` to the folder that it alone writes").into()
        })
    }

    /// Refuses to end processes whose end would harm more than them.
    pub fn require_killable(&self) -> Result<()> {
        let Some(why) = self.incarnations.latest().why_unkillable else { return Ok(()) };
        let cause =
            format!("{} {why}, so its processes are not to be ended", self.incarnations.service);
        bail!(Refusal::bad_request(cause, "use a pause or a partition"))
    }

    /// Leaves it running, or says that it could not.
    pub fn release(mut self) -> Result<()> {
        let Some(mut supervision) = self.supervision.take() else { return Ok(()) };
        supervision.helper = None;
        let lasts =
            |incarnation: Arc<Incarnation>| !wait_until(MIN_UPTIME, || !incarnation.is_running());
        let runs = if self.incarnations.refresh().is_running() {
            Ok(true)
        } else {
            let is_for_the_kubelet = self.incarnations.latest().pod.is_some();
            self.incarnations.start().map(|it| is_for_the_kubelet || lasts(it))
        };
        self.workers.clear();
        // There has been one try now, and no later agent is to make another.
        supervision.entry.keep()?;
        let left_down = || format!("{} is left down", self.incarnations.service);
        ensure!(runs.with_context(left_down)?, "{}: it ends when it is started", left_down());
        Ok(())
    }
}

fn running(service: &ManagedService) -> Result<(Status, Incarnation)> {
    let status = service.status()?;
    let Some(incarnation) = Incarnation::of(&status)? else {
        bail!(Refusal::bad_request(format!("{service} has no main process"), "start it first"));
    };
    Ok((status, incarnation))
}
