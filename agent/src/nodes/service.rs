//! One service of one manager: starting it, holding it down, and starting it again after a crash.

use std::{
    collections::BTreeMap,
    fmt, thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use landfall_protocol::{Exit, Service};
use serde::{Deserialize, Serialize};

use super::{
    logs::LogSink,
    manager::{ServiceManager, Status},
};
use crate::{
    safety::Undoable,
    sys::{Worker, poll_every},
};

/// Under what a controller waits for an answer.
const START_TIMEOUT: Duration = Duration::from_secs(20);
const ASK_INTERVAL: Duration = Duration::from_millis(20);
/// A manager that has yet to notice an exit ignores a start.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct ManagedService {
    manager: &'static dyn ServiceManager,
    name: String,
}

/// A service that a fault may leave down, as `{"MANAGER": "ID"}`.
#[derive(Serialize, Deserialize)]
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
    fn service(&self) -> Option<ManagedService> {
        super::MANAGERS.iter().find_map(|&manager| {
            Some(ManagedService { manager, name: self.0.get(manager.names().kind)?.clone() })
        })
    }
}

impl Undoable for Downtime {
    const KIND: &str = "down";

    fn describe(&self) -> String {
        let name = self.service().map_or_else(|| format!("{:?}", self.0), |it| it.to_string());
        format!("the downtime of {name}")
    }

    /// A service that its owner has removed needs no start.
    fn undo(&self) -> Result<()> {
        let service = self.service().context("its service manager is unknown")?;
        service.manager.find(&service.name)?.map_or(Ok(()), |_| service.start())
    }
}
