//! The two streams of a connection, on which no wait is for ever.
//!
//! The streams are polled rather than made non-blocking, since stdio shares its flags with other
//! processes.

use std::{
    fs::File,
    io::{self, ErrorKind, Read, Write},
    os::fd::{AsFd, BorrowedFd},
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use humantime::format_duration;
use landfall_protocol::{FromAgent, frame};
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, ppoll},
    sys::eventfd::{EfdFlags, EventFd},
};
use parking_lot::Mutex;

pub struct TimedStream {
    input: Arc<File>,
    output: Arc<File>,
    /// How long the controller may go without sending, or without taking what it is sent.
    pub silence_limit: Duration,
    /// Held while a frame is written. False once one was left unfinished.
    is_between_frames: Mutex<bool>,
    close_reason: OnceLock<String>,
    /// Readable once `close` has been called.
    closed: EventFd,
}

/// The reading side. It fails with `TimedOut` at its deadline.
pub struct Input {
    pub stream: Arc<TimedStream>,
    pub deadline: Instant,
}

impl TimedStream {
    pub fn new(input: Arc<File>, output: Arc<File>, silence_limit: Duration) -> io::Result<Self> {
        let (closed, close_reason) = (EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?, OnceLock::new());
        let is_between_frames = Mutex::new(true);
        Ok(Self { input, output, silence_limit, is_between_frames, close_reason, closed })
    }

    /// Ends reading, and every wait to write. What can be written at once still is.
    pub fn close(&self, why: impl Into<String>) {
        self.close_reason.get_or_init(|| why.into());
        _ = self.closed.write(1);
    }

    pub fn close_reason(&self) -> Option<&str> {
        self.close_reason.get().map(String::as_str)
    }

    /// Fails only for a message that fits no frame. A failed write closes the stream.
    pub fn send(&self, message: &FromAgent) -> io::Result<()> {
        let mut bytes = Vec::new();
        frame::write(&mut bytes, message)?;
        let mut is_between_frames = self.is_between_frames.lock();
        if *is_between_frames && let Err(error) = self.write(&bytes) {
            *is_between_frames = false;
            let limit = format_duration(self.silence_limit);
            self.close(match error.kind() {
                ErrorKind::TimedOut => format!("the controller read nothing for {limit}"),
                _ => format!("cannot write to the controller: {error}"),
            });
        }
        Ok(())
    }

    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        // A stream that is ready takes this much without blocking.
        bytes.chunks(libc::PIPE_BUF).try_for_each(|chunk| {
            let deadline = Instant::now() + self.silence_limit;
            self.await_ready(self.output.as_fd(), PollFlags::POLLOUT, deadline)?;
            (&*self.output).write_all(chunk)
        })
    }

    fn await_ready(&self, stream: BorrowedFd, to: PollFlags, deadline: Instant) -> io::Result<()> {
        loop {
            let closed = PollFd::new(self.closed.as_fd(), PollFlags::POLLIN);
            let mut both = [PollFd::new(stream, to), closed];
            let left = deadline.saturating_duration_since(Instant::now());
            return match ppoll(&mut both, Some(left.into()), None) {
                Err(Errno::EINTR) => continue,
                Err(errno) => Err(errno.into()),
                Ok(0) => Err(ErrorKind::TimedOut.into()),
                Ok(_) if both[0].any() == Some(false) => Err(ErrorKind::ConnectionAborted.into()),
                Ok(_) => Ok(()),
            };
        }
    }
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self { stream, deadline } = self;
        stream.await_ready(stream.input.as_fd(), PollFlags::POLLIN, *deadline)?;
        if stream.close_reason().is_some() {
            return Err(ErrorKind::ConnectionAborted.into());
        }
        (&*stream.input).read(buffer)
    }
}
