//! Turns what a command prints into the lines of its log.

use std::{
    io::{self, PipeReader, Read},
    mem,
    os::fd::AsFd,
};

use landfall_protocol::Event;
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, poll},
};

use crate::{agents::AgentEvent, facts::COMMAND_LOG, run::recorder::Recorder};

const WAIT_MILLISECONDS: u8 = 10;
/// About what a line's time takes in the log.
const STAMP: u64 = 12;

pub struct Output<'a> {
    /// Read apart, so that one cannot break into a line of the other.
    streams: [Stream; 2],
    size: u64,
    limit: u64,
    pub lines: u64,
    recorder: &'a Recorder,
}

struct Stream {
    /// `None` after its end.
    pipe: Option<PipeReader>,
    line: Vec<u8>,
}

impl<'a> Output<'a> {
    pub fn new(pipes: [PipeReader; 2], limit: u64, recorder: &'a Recorder) -> Self {
        let streams = pipes.map(|pipe| Stream { pipe: Some(pipe), line: Vec::new() });
        Self { streams, size: 0, limit, lines: 0, recorder }
    }

    /// Whether something was left out.
    pub fn is_full(&self) -> bool {
        self.size > self.limit
    }

    /// Waits a moment, and says whether there may be more to keep. It does not wait for the pipes'
    /// end, since the command can have handed them to a process that it did not start.
    pub fn read(&mut self) -> io::Result<bool> {
        let (ready, mut buffer) = (self.ready()?, [0; 1 << 16]);
        for &stream in &ready {
            let Some(pipe) = &mut self.streams[stream].pipe else { continue };
            match pipe.read(&mut buffer)? {
                0 => self.streams[stream].pipe = None,
                length => self.take(stream, &buffer[..length]),
            }
        }
        Ok(!ready.is_empty() && !self.is_full())
    }

    /// Keeps the lines that lack their end.
    pub fn end_lines(&mut self) {
        (0..self.streams.len()).for_each(|stream| self.end_line(stream));
    }

    fn ready(&self) -> io::Result<Vec<usize>> {
        let open = self.streams.iter().enumerate().filter_map(|(index, stream)| {
            Some((index, PollFd::new(stream.pipe.as_ref()?.as_fd(), PollFlags::POLLIN)))
        });
        let (indices, mut pipes): (Vec<_>, Vec<_>) = open.unzip();
        while let Err(error) = poll(&mut pipes, WAIT_MILLISECONDS) {
            if error != Errno::EINTR {
                return Err(error.into());
            }
        }
        let ready = indices.into_iter().zip(pipes).filter(|(_, pipe)| pipe.any() != Some(false));
        Ok(ready.map(|(index, _)| index).collect())
    }

    fn take(&mut self, stream: usize, bytes: &[u8]) {
        for &byte in bytes {
            // A progress line ends with a carriage return.
            let ends_line = matches!(byte, b'\n' | b'\r');
            self.size += if ends_line { STAMP } else { 1 };
            if self.is_full() {
                return;
            } else if ends_line {
                self.end_line(stream);
            } else {
                self.streams[stream].line.push(byte);
            }
        }
    }

    fn end_line(&mut self, stream: usize) {
        let line = mem::take(&mut self.streams[stream].line);
        if !line.is_empty() {
            let (node, at) = (COMMAND_LOG.into(), self.recorder.now());
            let line = String::from_utf8_lossy(&line).into();
            self.recorder.record_event(AgentEvent::Event(Event::Log { node, at, line }));
            self.lines += 1;
        }
    }
}
