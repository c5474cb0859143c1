//! The root daemon that injects faults and counts what landed. It knows no scenarios.
//!
//! Namespaces and ptrace belong to threads, so the agent is written with plain threads.

#![deny(clippy::print_stderr, reason = "it panics when stderr is gone: use `complain`")]

mod admission;
mod audit;
mod bridge;
mod btf;
mod cgroup;
mod claims;
mod conversation;
mod daemon;
mod faults;
mod fuse;
mod helper;
mod hierarchy;
mod host;
mod journal;
mod keeper;
mod lab;
mod launch;
mod lease;
mod line;
mod memory;
mod mounts;
mod netlink;
mod netns;
mod nodes;
mod offsets;
mod probe;
mod processes;
mod program;
mod reception;
mod requests;
pub mod secrets;
mod server;
mod service;
mod session;
mod socket;
mod tracer;
mod undo;
mod volume;
mod worker;

use std::{
    fmt::Display,
    fs,
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};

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
    /// Hold a target's threads, and alter its calls and its clocks
    #[command(hide = true)]
    Tracer,
    /// Kill a process tree
    #[command(hide = true)]
    Killer,
    /// Hold a pause
    #[command(hide = true)]
    Pauser,
    /// Undo a change when its lease is over
    #[command(hide = true)]
    Keeper,
    /// Keep a disk fault in force while its lease lasts
    #[command(hide = true)]
    DiskKeeper,
    /// Undo a journal when the agent that wrote it dies
    #[command(hide = true)]
    Watchdog {
        /// The journal's folder
        journal: PathBuf,
    },
    /// Call fsync until it fails, or the clock jumps
    #[command(hide = true)]
    ProbeVictim,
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
    match dispatch(mode) {
        Ok(code) => code,
        Err(error) => {
            complain(format_args!("{error:#}"));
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

fn dispatch(mode: Mode) -> Result<ExitCode> {
    if !matches!(mode, Mode::Bridge { .. }) {
        ensure!(nix::unistd::geteuid().is_root(), "the agent needs root: run it with sudo");
        require_kernel_clock()?;
    }
    // Each fault, and each process of a target, costs descriptors. Nodes inherit the limit, as
    // servers would be given it.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    match mode {
        Mode::Serve { socket, group, audit_log, limits } => {
            daemon::serve(&socket, group.as_deref(), &audit_log, limits.silence_limit)?;
        }
        Mode::Bridge { socket } => bridge::run(&socket)?,
        Mode::Stdio { audit_log, limits } => {
            daemon::serve_stdio(audit_log.as_deref(), limits.silence_limit)?;
        }
        Mode::Tracer => tracer::run()?,
        Mode::Killer => faults::kill::killer::run()?,
        Mode::Pauser => faults::pause::pauser::run()?,
        Mode::Keeper => keeper::run()?,
        Mode::DiskKeeper => faults::disk::keeper::run()?,
        Mode::Watchdog { journal } => journal::watch(&journal)?,
        Mode::ProbeVictim => return probe::victim(),
    }
    Ok(ExitCode::SUCCESS)
}

/// The kernel programs hold a lease's deadline against the host's clock.
fn require_kernel_clock() -> Result<()> {
    // A kernel without time namespaces has no such file.
    let offsets = fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    ensure!(
        !shifts_monotonic_clock(&offsets),
        "this time namespace shifts the monotonic clock, so faults would not end on time: run the \
         agent outside it"
    );
    Ok(())
}

/// Given the text of a process's `timens_offsets`.
fn shifts_monotonic_clock(offsets: &str) -> bool {
    let monotonic = offsets.lines().find_map(|line| line.strip_prefix("monotonic"));
    monotonic.is_some_and(|offset| offset.split_whitespace().any(|part| part != "0"))
}

/// Stderr may be gone, as when ssh is, and the clean-up has to go on.
fn complain(message: impl Display) {
    _ = io::stderr().write_all(format!("landfall-agent: {message}\n").as_bytes());
}

/// Even after a holder's panic, which must keep neither its own connection from cleaning up nor
/// the others from working.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Polls until `done` or for `patience`, and says which.
fn wait_until(patience: Duration, mut done: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + patience;
    while !done() {
        if Instant::now() >= deadline {
            return false;
        }
        thread::sleep(Duration::from_millis(1));
    }
    true
}
