//! A process that is held by pidfd, so that a signal cannot reach a later process with the same id.

use std::{
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::{
    io::Errno,
    process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal},
};

use super::{dead_man_switch::DeadManSwitch, proc, wait::wait_readable};

pub struct PidFd {
    pub pid: u32,
    pub label: String,
    pidfd: OwnedFd,
}

impl PidFd {
    /// `None` if the process is gone, and only then.
    pub fn new(pid: u32) -> Result<Option<Self>> {
        let id = Pid::from_raw(pid.cast_signed()).context("a process without an id")?;
        match pidfd_open(id, PidfdFlags::empty()) {
            Ok(pidfd) => Ok(Some(Self { pid, label: proc::label(pid), pidfd })),
            Err(Errno::SRCH) => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot hold process {pid}")),
        }
    }

    pub fn signal(&self, signal: Signal) {
        // If this fails, the process is either gone or found unaffected afterwards.
        _ = pidfd_send_signal(&self.pidfd, signal);
    }

    /// The process stays stopped only while the result lives. `None` if it has ended.
    pub fn stop(&self) -> Result<Option<DeadManSwitch>> {
        let dead_man = DeadManSwitch::new(self.pid);
        if self.is_dead() {
            // Its id may be another's by now.
            dead_man.iter().for_each(DeadManSwitch::disarm);
            return Ok(None);
        }
        let dead_man = dead_man?;
        self.signal(Signal::STOP);
        Ok(Some(dead_man))
    }

    pub fn is_dead(&self) -> bool {
        wait_readable(self, Duration::ZERO)
    }
}

/// A pidfd is readable once the process has ended.
impl AsFd for PidFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }
}
