//! Has the kernel resume a process when the tracer dies.
//!
//! A trap is a SIGSTOP, so a tracer that dies at the wrong moment would leave its target stopped
//! for good. Here the tracer holds both ends of a pipe, each set to signal the target when the
//! other closes. The kernel closes them on any death, SIGKILL included.

use std::{io, os::fd::OwnedFd};

use anyhow::Result;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::sys;

pub struct DeadMan([OwnedFd; 2]);

impl DeadMan {
    pub fn new(pid: u32) -> Result<Self> {
        let (reader, writer) = io::pipe()?;
        let ends = [OwnedFd::from(reader), OwnedFd::from(writer)];
        for end in &ends {
            sys::direct_sigcont(end, pid)?;
            fcntl(end, FcntlArg::F_SETFL(OFlag::O_ASYNC))?;
        }
        Ok(Self(ends))
    }

    pub fn defuse(&self) {
        for end in &self.0 {
            // If this fails the target gets a needless SIGCONT, which is the safe side.
            _ = fcntl(end, FcntlArg::F_SETFL(OFlag::empty()));
        }
    }
}
