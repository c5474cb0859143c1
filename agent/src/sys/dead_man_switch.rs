//! Has the kernel resume a process when the tracer dies.
//!
//! A trap is a SIGSTOP, so a tracer that dies at the wrong moment would leave its target stopped
//! for good. Here the tracer holds both ends of a pipe, each set to signal the target when the
//! other closes. The kernel closes them on any death, SIGKILL included.

use std::{
    io,
    os::fd::{AsRawFd, OwnedFd},
};

use anyhow::Result;
use libc::c_int;
use nix::{
    errno::Errno,
    fcntl::{FcntlArg, OFlag, fcntl},
};

pub struct DeadManSwitch([OwnedFd; 2]);

impl DeadManSwitch {
    pub fn new(pid: u32) -> Result<Self> {
        let (reader, writer) = io::pipe()?;
        let ends = [OwnedFd::from(reader), OwnedFd::from(writer)];
        for end in &ends {
            direct_sigcont(end, pid)?;
            fcntl(end, FcntlArg::F_SETFL(OFlag::O_ASYNC))?;
        }
        Ok(Self(ends))
    }

    pub fn disarm(&self) {
        for end in &self.0 {
            // If this fails the target gets a needless SIGCONT, which is the safe side.
            _ = fcntl(end, FcntlArg::F_SETFL(OFlag::empty()));
        }
    }
}

/// Makes a descriptor's asynchronous notifications a SIGCONT to `pid`.
#[expect(unsafe_code, reason = "nix has neither command")]
fn direct_sigcont(fd: &OwnedFd, pid: u32) -> Result<(), Errno> {
    const F_SETSIG: c_int = 10;
    for (command, value) in [(F_SETSIG, libc::SIGCONT), (libc::F_SETOWN, pid.cast_signed())] {
        // SAFETY: both commands take a plain number.
        match Errno::result(unsafe { libc::fcntl(fd.as_raw_fd(), command, value) }) {
            // A process that is gone needs no resuming.
            Ok(_) | Err(Errno::ESRCH) => {}
            Err(errno) => return Err(errno),
        }
    }
    Ok(())
}
