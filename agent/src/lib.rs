//! The root daemon that injects faults and counts what landed. It knows no scenarios.
//!
//! Namespaces and ptrace belong to threads, so the agent is written with plain threads.

#![deny(clippy::print_stderr, reason = "it panics when stderr is gone: use `warn`")]

// `docs/architecture.md` gives the order of these layers, and a test holds them to it.
mod arch;
mod bpf;
mod daemon;
mod faults;
mod nodes;
mod safety;
mod sys;
mod target;
mod tracer;
mod volume;

use std::{io, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};

pub use crate::nodes::PodScope;
use crate::{
    safety::{helper, journal, undo},
    sys::{proc, warn},
};

const DEFAULT_SOCKET: &str = "/run/landfall-agent.sock";
const DEFAULT_AUDIT_LOG: &str = "/var/log/landfall-agent.jsonl";

/// What the agent's process is to do.
#[derive(clap::Subcommand)]
#[non_exhaustive]
pub enum Mode {
    /// Serve controllers on a Unix socket that only root, or a group, can use
    Serve {
        /// Where to listen
        #[arg(long, default_value = DEFAULT_SOCKET)]
        socket: PathBuf,
        /// Also admit the members of this group, which makes them root in effect
        #[arg(long, value_name = "NAME")]
        group: Option<String>,
        /// Where to record every connection and request
        #[arg(long, value_name = "PATH", default_value = DEFAULT_AUDIT_LOG)]
        audit_log: PathBuf,
        /// What a connection may not exceed
        #[command(flatten)]
        limits: Limits,
        /// On a Kubernetes node, which pods it serves
        #[command(flatten)]
        pods: PodScope,
    },
    /// Carry stdin and stdout to a serving agent, for use under ssh or the like
    Bridge {
        /// Where the agent listens
        #[arg(long, default_value = DEFAULT_SOCKET)]
        socket: PathBuf,
    },
    /// Serve one controller on stdin and stdout, then clean up and exit
    Stdio {
        /// Record every request in this file
        #[arg(long, value_name = "PATH")]
        audit_log: Option<PathBuf>,
        /// What the connection may not exceed
        #[command(flatten)]
        limits: Limits,
    },
    /// Run one of the agent's helper processes
    #[command(hide = true)]
    Helper {
        /// Which one
        name: String,
    },
    /// Undo a journal when the agent that wrote it dies
    #[command(hide = true)]
    Watchdog {
        /// The journal's folder
        journal: PathBuf,
    },
}

/// The limits on a connection that can be set.
#[derive(clap::Args)]
pub struct Limits {
    /// End a connection whose controller sends nothing, or reads nothing, for this long
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = silence_limit)]
    silence_limit: Duration,
}

fn silence_limit(text: &str) -> Result<Duration> {
    let limit = humantime::parse_duration(text)?;
    let allowed = Duration::from_secs(1)..=Duration::from_hours(24);
    ensure!(allowed.contains(&limit), "give from 1s to 24h");
    Ok(limit)
}

/// Runs the agent. It starts its helpers from the current executable, where `prefix` holds the
/// arguments that lead up to a [`Mode`].
pub fn run(mode: Mode, prefix: &'static [&'static str], verbose: bool) -> ExitCode {
    if verbose {
        log_to_stderr();
    }
    helper::set_prefix(prefix);
    undo::register(daemon::undo_kinds());
    match dispatch(mode) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            warn(format_args!("{error:#}"));
            ExitCode::from(2)
        }
    }
}

fn log_to_stderr() {
    // The kernel programs' messages arrive under the names of their crates.
    let ours = ["landfall", "packet", "calls"].map(|target| (target, Level::DEBUG));
    let output =
        tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    tracing_subscriber::registry().with(output).with(Targets::new().with_targets(ours)).init();
}

fn dispatch(mode: Mode) -> Result<()> {
    if !matches!(mode, Mode::Bridge { .. }) {
        ensure!(nix::unistd::geteuid().is_root(), "the agent needs root: run it with sudo");
        // The kernel programs hold a lease's deadline against the host's clock.
        ensure!(
            !proc::shifts_monotonic_clock("self"),
            "this time namespace shifts the monotonic clock, so faults would not end on time: run \
             the agent outside it"
        );
    }
    // Each fault, and each process of a target, costs descriptors. Nodes inherit the limit, as
    // servers would be given it.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    match mode {
        Mode::Serve { socket, group, audit_log, limits, pods } => {
            pods.adopt()?;
            daemon::serve(&socket, group.as_deref(), &audit_log, limits.silence_limit)
        }
        Mode::Bridge { socket } => daemon::bridge(&socket),
        Mode::Stdio { audit_log, limits } => {
            daemon::serve_stdio(audit_log.as_deref(), limits.silence_limit)
        }
        Mode::Helper { name } => daemon::run_helper(&name),
        Mode::Watchdog { journal } => journal::watch(&journal),
    }
}
