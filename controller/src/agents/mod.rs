//! Connections to agents. A private one is this executable again, and speaks the same protocol as
//! one on another host.

mod crossings;
mod effects;
mod environment;
mod fleet;
mod kubectl;
mod local_port;
mod observers;
pub mod pods;
mod process;
mod remote;
pub mod trigger;

use std::{ffi::OsStr, ops::Deref, os::unix::process::CommandExt, path::Path, process::Command};

use anyhow::{Context, Result, bail};
use landfall_protocol::{Connection, Event};

#[cfg(test)]
pub use self::environment::EventSink;
use self::process::Process;
pub use self::{
    effects::{Armed, Prepared},
    environment::{Environment, RealEnvironment},
    fleet::{AgentEvent, Fleet, HostAgent},
    observers::Observers,
};
use crate::{
    base::{UserError, text},
    cluster::{Host, Route, SshEnds},
    facts::Origin,
};

const SOCKET: &str = "/run/landfall-agent.sock";

/// Dropping it returns when the agent has healed and cleaned up.
pub struct Agent {
    // Fields drop in this order: the end of the connection is what makes the process exit.
    connection: Connection,
    process: Option<Process>,
    pub origin: Origin,
    pub ssh: Option<SshEnds>,
}

pub fn require_root() -> Result<()> {
    if nix::unistd::geteuid().is_root() {
        return Ok(());
    }
    let words = std::env::args_os().map(|word| text::shell_word(&word.to_string_lossy()));
    bail!(UserError::new(
        "this needs root, to make namespaces and load eBPF programs",
        format!("run it with sudo: sudo env \"PATH=$PATH\" {}", text::joined(words, " "))
    ))
}

impl Agent {
    pub fn connect(
        host: &Host,
        verbose: bool,
        on_event: impl FnMut(Event) + Send + 'static,
    ) -> Result<Self> {
        let socket = match &host.route {
            Route::Ssh { .. } | Route::Via(_) | Route::Kubernetes { .. } => {
                return remote::connect(host, verbose, on_event);
            }
            Route::Socket(socket) => socket,
            Route::Local => match require_root() {
                Ok(()) => {
                    let mut mode = vec![OsStr::new("stdio")];
                    if let Some(log) = &host.audit_log {
                        mode.extend([OsStr::new("--audit-log"), log.as_os_str()]);
                    }
                    return Self::spawn(&mode, Origin::Private, verbose, on_event);
                }
                // The daemon may admit this user's group.
                Err(_) if Path::new(SOCKET).exists() => Path::new(SOCKET),
                Err(error) => return Err(error),
            },
        };
        let mode = ["bridge".as_ref(), "--socket".as_ref(), socket.as_ref()];
        Self::spawn(&mode, Origin::Serving, false, on_event)
    }

    fn spawn(
        mode: &[&OsStr],
        origin: Origin,
        verbose: bool,
        on_event: impl FnMut(Event) + Send + 'static,
    ) -> Result<Self> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("landfall").arg("agent").args(mode).args(verbose.then_some("--verbose"));
        let process = Process::agent(&mut command).context("cannot start the agent")?;
        let (reader, writer) = process.pipes()?;
        let connection = Connection::open(reader, writer, on_event)?;
        Ok(Self { connection, process: Some(process), origin, ssh: None })
    }

    /// An agent without a process.
    #[cfg(test)]
    pub fn behind(connection: Connection) -> Self {
        Self { connection, process: None, origin: Origin::Private, ssh: None }
    }

    /// Ends the connection to a host that no longer answers. Its agent's leases have lapsed by now.
    fn hang_up(&self) {
        self.process.iter().for_each(Process::kill);
    }
}

impl Deref for Agent {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}
