//! Helper processes: the agent's own executable in another mode, with frames on stdin and stdout.

use std::{
    fs::File,
    io,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::OnceLock,
    time::Duration,
};

use anyhow::{Context, Result};
use landfall_protocol::{Refusal, frame};
use serde::{Serialize, de::DeserializeOwned};

use super::{freeze_timer::FreezeTimer, refusal::to_refusal};
use crate::sys::{unbuffered, wait_readable};

static PREFIX: OnceLock<&[&str]> = OnceLock::new();

/// What a helper process runs. `daemon` finds the program by its name.
#[derive(Clone, Copy)]
pub struct HelperProgram {
    pub name: &'static str,
    pub run: fn() -> Result<()>,
}

impl HelperProgram {
    /// The arguments that select it.
    pub fn mode(self) -> [&'static str; 2] {
        ["helper", self.name]
    }

    /// Starts it with pipes for its stdin and stdout.
    pub fn spawn(self) -> io::Result<Child> {
        command(&self.mode()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()
    }
}

/// `prefix` holds the arguments that come before a mode's own.
pub fn set_prefix(prefix: &'static [&'static str]) {
    PREFIX.get_or_init(|| prefix);
}

/// This very executable, even if its file has been replaced since it started.
pub fn program() -> PathBuf {
    "/proc/self/exe".into()
}

pub fn arguments(mode: &[&str]) -> Vec<String> {
    let prefix = PREFIX.get().copied().unwrap_or_default();
    prefix.iter().chain(mode).map(ToString::to_string).collect()
}

/// A helper in its own process group, out of reach of the signals that end the agent's.
pub fn command(mode: &[&str]) -> Command {
    let mut command = Command::new(program());
    command.arg0(std::env::args_os().next().unwrap_or_default());
    command.args(arguments(mode)).process_group(0);
    command
}

/// The agent's end. Dropping it kills the helper.
pub struct Helper {
    name: &'static str,
    process: Child,
}

impl Helper {
    /// Returns when the helper has accepted its assignment.
    pub fn start(program: HelperProgram, assignment: &impl Serialize) -> Result<Self> {
        let mut helper = Self { name: program.name, process: program.spawn()? };
        helper.ask::<()>(assignment)?;
        Ok(helper)
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn ask<T: DeserializeOwned>(&mut self, request: &impl Serialize) -> Result<T> {
        // A write fails only if the helper is dead, and then no answer comes.
        _ = frame::write(
            self.process.stdin.as_mut().context("the helper's stdin is closed")?,
            request,
        );
        self.listen()
    }

    /// Closes the helper's stdin, and returns its last answer.
    pub fn finish<T: DeserializeOwned>(mut self) -> Result<T> {
        drop(self.process.stdin.take());
        self.listen()
    }

    fn listen<T: DeserializeOwned>(&mut self) -> Result<T> {
        let answers = self.process.stdout.as_mut().context("no pipe from the helper")?;
        let answer: Option<Result<T, Refusal>> = frame::read(answers).ok().flatten();
        Ok(answer.with_context(|| format!("the {} died", self.name))??)
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// The helper's end.
pub struct HelperEnd {
    input: File,
    output: File,
}

impl HelperEnd {
    /// With the assignment, which has yet to be answered.
    pub fn open<T: DeserializeOwned>() -> Result<(Self, T)> {
        let (mut input, output) = (unbuffered(io::stdin())?, unbuffered(io::stdout())?);
        let assignment = frame::read(&mut input)?.context("no assignment")?;
        Ok((Self { input, output }, assignment))
    }

    /// Waits for the agent to say "act". False if the agent closed the channel instead, or died.
    pub fn await_go_ahead(&mut self, timer: &FreezeTimer) -> Result<bool> {
        while !self.has_input(FreezeTimer::LIMIT / 10) {
            timer.postpone()?;
        }
        Ok(self.next_request::<()>()?.is_some())
    }

    /// `None` once the agent has closed the channel, or died.
    pub fn next_request<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        frame::read(&mut self.input)
    }

    /// Waits for a request, or for the end of the channel.
    pub fn has_input(&self, timeout: Duration) -> bool {
        wait_readable(&self.input, timeout)
    }

    pub fn answer<T: Serialize>(&mut self, result: Result<T>) {
        // If the agent is gone, there is nobody to tell and still a target to see to.
        _ = frame::write(&mut self.output, &result.map_err(|error| to_refusal(&error)));
    }
}
