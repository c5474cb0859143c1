//! The process at our end of a connection: the agent itself, or what carries its frames.

use std::{
    io,
    os::unix::process::CommandExt,
    process::{Child, ChildStderr, ChildStdin, ChildStdout, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result};
use landfall_drivers::supervisor::{KillPolicy, Supervised};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use parking_lot::{Mutex, MutexGuard};

use crate::runtime::poll_for;

/// After this an agent that has not exited is killed, which sets off its watchdog.
const EXIT_TIMEOUT: Duration = Duration::from_secs(15);

/// In its own group, Ctrl-C does not reach it: it has to outlive us for as long as cleaning up takes.
pub struct Process(Mutex<Started>);

enum Started {
    /// It knows its controller as its parent, and ends with its stdin.
    Agent(Child),
    /// Such as ssh, which can hang where it does not read its stdin.
    Carrier(Supervised),
}

impl Process {
    pub fn agent(command: &mut Command) -> io::Result<Self> {
        let child = with_pipes(command).process_group(0).spawn()?;
        Ok(Self(Mutex::new(Started::Agent(child))))
    }

    /// An agent's watchdog, or a connection that ssh shares with the user, has to outlive it.
    pub fn carrier(mut command: Command) -> io::Result<Self> {
        with_pipes(&mut command).stderr(Stdio::piped());
        let policy = KillPolicy { grace: EXIT_TIMEOUT, spares_other_groups: true };
        Ok(Self(Mutex::new(Started::Carrier(Supervised::start_with(command, policy, |_| {})?))))
    }

    pub fn pipes(&self) -> Result<(ChildStdout, ChildStdin)> {
        let mut started = self.started();
        let child = started.child();
        child.stdout.take().zip(child.stdin.take()).context("no pipes to the agent")
    }

    /// Only a carrier has one.
    pub fn stderr(&self) -> Option<ChildStderr> {
        self.started().child().stderr.take()
    }

    pub fn kill(&self) {
        match &mut *self.started() {
            Started::Carrier(supervised) => supervised.kill(),
            Started::Agent(child) => {
                if matches!(child.try_wait(), Ok(None)) {
                    _ = killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL);
                }
            }
        }
    }

    fn started(&self) -> MutexGuard<'_, Started> {
        self.0.lock()
    }
}

impl Started {
    fn child(&mut self) -> &mut Child {
        match self {
            Self::Agent(child) => child,
            Self::Carrier(supervised) => &mut supervised.supervisor,
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        while !poll_for(EXIT_TIMEOUT, || !matches!(self.started().child().try_wait(), Ok(None))) {
            self.kill();
        }
    }
}

fn with_pipes(command: &mut Command) -> &mut Command {
    command.stdin(Stdio::piped()).stdout(Stdio::piped())
}
