//! What the agent needs of a service manager, such as systemd or Docker, and what it does with one
//! of its services: starting it, holding it down, and starting it again after a crash.

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use landfall_protocol::{Exit, Refusal, Service};
use procfs::process::StatFlags;
use serde::{Deserialize, Serialize};

use super::{cri::PodStatus, logs::LogSink};
use crate::{
    safety::Undoable,
    sys::{Cgroup, PidFd, Worker, poll_every, proc},
    target::Processes,
};

/// Under what a controller waits for an answer.
const START_TIMEOUT: Duration = Duration::from_secs(20);
const ASK_INTERVAL: Duration = Duration::from_millis(20);
/// A manager that has yet to notice an exit ignores a start.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// In a [`Downtime`], the key of a pod's cgroup.
const FROZEN_POD: &str = "pod";

#[derive(Clone)]
pub struct ManagedService {
    manager: &'static dyn ServiceManager,
    name: String,
}

/// A service that a fault may leave down, as `{"MANAGER": "ID"}`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Downtime(BTreeMap<String, String>);

impl ManagedService {
    pub fn of(service: &Service) -> Result<Self> {
        service.check()?;
        for &manager in super::MANAGERS {
            if let Some(name) = manager.resolve(service)? {
                return Ok(Self { manager, name });
            }
        }
        bail!("no service manager knows {service}")
    }

    pub fn status(&self) -> Result<Status> {
        self.manager.status(&self.name)
    }

    pub fn follow_logs(&self, sink: LogSink) -> Result<Worker> {
        self.manager.follow_logs(&self.name, sink)
    }

    /// Undoing it starts this very service, and never a later one of its name.
    pub fn downtime(&self, status: &Status) -> Downtime {
        Downtime([(self.manager.names().kind.into(), status.id.clone())].into())
    }

    /// Returns when it runs, or has been started once. A second start would hide a crash.
    pub fn start(&self) -> Result<()> {
        let (deadline, mut asked_at) = (Instant::now() + START_TIMEOUT, None::<Instant>);
        let mut before = None;
        loop {
            let status = self.status()?;
            let is_new = *before.get_or_insert(status.started_at.clone()) != status.started_at;
            let has_ended = !status.started_at.is_empty() && status.last_exit.is_some();
            if status.main()?.is_some() || (is_new && has_ended) {
                return Ok(());
            }
            let ended = status.last_exit.map(|exit| format!(": it {exit}")).unwrap_or_default();
            ensure!(Instant::now() < deadline, "{self} does not start{ended}");
            if asked_at.is_none_or(|at| at.elapsed() > RETRY_INTERVAL) {
                self.manager.start(&self.name)?;
                asked_at = Some(Instant::now());
            } else {
                thread::sleep(ASK_INTERVAL);
            }
        }
    }

    pub fn skip_next_restart(&self) {
        self.manager.skip_next_restart(&self.name);
    }

    /// For when the main process `pid` has ended. Returns how it ended.
    pub fn hold_down(&self, pid: u32, started_at: &str) -> Exit {
        self.manager.hold_down(&self.name, &|| self.exit_of(pid, started_at))
    }

    /// Waits until the manager knows how the main process `pid` ended.
    pub fn exit_of(&self, pid: u32, started_at: &str) -> Exit {
        let ask = || match self.status() {
            // That would be how a later process ended.
            Ok(status) if !["", started_at].contains(&status.started_at.as_str()) => {
                Some(Exit::Unknown)
            }
            Ok(Status { last_exit: Some(exit), .. }) => Some(exit),
            Ok(status) if status.pid == Some(pid) => None,
            _ => Some(Exit::Unknown),
        };
        poll_every(ASK_INTERVAL / 4, START_TIMEOUT, ask).unwrap_or(Exit::Unknown)
    }
}

impl fmt::Display for ManagedService {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.manager.names().noun, self.name)
    }
}

impl PartialEq for ManagedService {
    fn eq(&self, other: &Self) -> bool {
        (self.manager.names().kind, &self.name) == (other.manager.names().kind, &other.name)
    }
}

impl Downtime {
    pub fn of_pod(cgroup: &Cgroup) -> Self {
        Self([(FROZEN_POD.into(), cgroup.0.display().to_string())].into())
    }

    fn service(&self) -> Option<ManagedService> {
        super::MANAGERS.iter().find_map(|&manager| {
            Some(ManagedService { manager, name: self.0.get(manager.names().kind)?.clone() })
        })
    }
}

impl Undoable for Downtime {
    const KIND: &str = "down";

    fn describe(&self) -> String {
        let pod = self.0.get(FROZEN_POD).map(|cgroup| format!("the pod in {cgroup}"));
        let name = pod.or_else(|| Some(self.service()?.to_string()));
        let name = name.unwrap_or_else(|| format!("{:?}", self.0));
        format!("the downtime of {name}")
    }

    /// A service that its owner has removed needs no start.
    fn undo(&self) -> Result<()> {
        if let Some(cgroup) = self.0.get(FROZEN_POD) {
            return Cgroup(cgroup.into()).set_frozen(false);
        }
        let service = self.service().context("its service manager is unknown")?;
        service.manager.find(&service.name)?.map_or(Ok(()), |_| service.start())
    }
}

/// A `name` is a service's full name or its [`Status::id`].
pub trait ServiceManager: Sync {
    fn names(&self) -> Names;

    /// The full name, which stays when the service is recreated. `None` for another manager's.
    fn resolve(&self, service: &Service) -> Result<Option<String>>;

    /// `None` if there is no such service.
    fn find(&self, name: &str) -> Result<Option<Status>>;

    /// The refusal of a service that does not exist.
    fn missing(&self, name: &str) -> Refusal {
        let Names { noun, list_command, .. } = self.names();
        Refusal::bad_request(format!("there is no {noun} {name}"), format!("see `{list_command}`"))
    }

    fn status(&self, name: &str) -> Result<Status> {
        Ok(self.find(name)?.ok_or_else(|| self.missing(name))?)
    }

    /// Asks for a start, and need not wait for it.
    fn start(&self, name: &str) -> Result<()>;

    /// Called just before a kill, for a manager that may restart sooner than `hold_down` can act.
    fn skip_next_restart(&self, _name: &str) {}

    /// Called when the main process has ended: keeps the manager from starting another, and returns
    /// what `read_exit` gives. If that fails, the next start is on record, and the fault not
    /// proven.
    fn hold_down(&self, name: &str, read_exit: &dyn Fn() -> Exit) -> Exit;

    /// Sends on what the service prints from now on, across restarts.
    fn follow_logs(&self, name: &str, sink: LogSink) -> Result<Worker>;
}

pub struct Names {
    /// The manager's name in the journal, which a later release has to read.
    pub kind: &'static str,
    /// What messages call one of its services.
    pub noun: &'static str,
    /// The command with which a user lists the services.
    pub list_command: &'static str,
}

#[derive(Default)]
pub struct Status {
    /// Names this very service, and never a later one of the same name. Its cgroup is named after
    /// it.
    pub id: String,
    /// The main process, which may have ended just now.
    pub pid: Option<u32>,
    /// How the last one ended, while there is none.
    pub last_exit: Option<Exit>,
    /// When its latest main process started, in the manager's own terms. Empty if it has forgotten.
    pub started_at: String,
    /// The restarts that the manager has made by itself since it was last asked for a start.
    pub restarts: u32,
    /// Whether its network ends with it, whoever else uses that.
    pub owns_network: bool,
    /// The service is removed when it ends, so it could not be started again.
    pub is_transient: bool,
    /// A container's mounts: each folder inside, with the host's folder that it shows.
    pub mounts: Option<Vec<(PathBuf, PathBuf)>>,
    /// For a pod's container, unless the pod is gone.
    pub pod: Option<PodStatus>,
}

impl Status {
    /// The main process and all that is with it, if it lives. Its cgroup has to bear the service's
    /// name, or else the manager's process ids are not the agent's.
    pub fn main(&self) -> Result<Option<(PidFd, Processes)>> {
        let Some(main) = self.pid.map(PidFd::new).transpose()?.flatten() else { return Ok(None) };
        let groups = proc::cgroups(main.pid);
        let tree = Processes::tree(main.pid);
        let (Some(groups), Ok(tree), false) = (groups, tree, main.is_dead()) else {
            return Ok(None);
        };

        let is_own = |path: &&Path| {
            path.file_name().is_some_and(|name| name.to_string_lossy().contains(&self.id))
        };
        let own = groups.iter().filter_map(|group| {
            Some((group.hierarchy, Path::new(&group.pathname).ancestors().filter(is_own).last()?))
        });
        let processes = match own.min() {
            Some((0, path)) => Processes::Cgroup(Cgroup::at(path)?),
            Some(_) => tree,
            None if is_between_cgroups(main.pid) => return Ok(None),
            None => bail!(Refusal::bad_request(
                format!("{} is not in the cgroup of {}", main.label, self.id),
                "run the agent in the PID namespace of systemd or of the container engine"
            )),
        };
        Ok(Some((main, processes)))
    }
}

/// A process enters its cgroup just after it is forked, and leaves it as it exits.
fn is_between_cgroups(pid: u32) -> bool {
    let passing = StatFlags::PF_EXITING | StatFlags::PF_FORKNOEXEC;
    proc::stat(pid).is_none_or(|stat| stat.flags & passing.bits() != 0)
}
