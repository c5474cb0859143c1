//! What the agent needs of a program that runs services, such as systemd or Docker.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use landfall_protocol::{Exit, Refusal, Service};
use procfs::process::StatFlags;

use super::logs::LogSink;
use crate::{
    sys::{Cgroup, PidFd, Worker, proc},
    target::Processes,
};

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
                "run the agent in the PID namespace of systemd or of Docker's engine"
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
