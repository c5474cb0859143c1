//! Frames between the agent and one of its helper processes, over the helper's stdin and stdout.

use std::{fs::File, io, process::Child, time::Duration};

use anyhow::{Context, Result};
use landfall_protocol::{Refusal, frame};
use serde::{Serialize, de::DeserializeOwned};

use super::{freeze_timer::FreezeTimer, helper::HelperProgram, refusal::to_refusal};
use crate::sys::{unbuffered, wait_readable};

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
        Ok(frame::read::<()>(&mut self.input)?.is_some())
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
