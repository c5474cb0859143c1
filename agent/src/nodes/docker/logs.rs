//! A container's output, from Docker's engine. The stream ends whenever the container does.

use std::{
    os::{fd::AsFd, unix::net::UnixStream},
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result};
use landfall_protocol::monotonic_now;

use super::api::request;
use crate::{
    nodes::logs::{LogSink, MAX_LINE, read_some, take_lines, time_of_day},
    sys::{Wakeup, Worker},
};

const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// A container that is being made again is missing for a moment.
const ABSENCE_TIMEOUT: Duration = Duration::from_secs(20);
const FRAME_HEADER: usize = 8;

struct Reader {
    /// A terminal's output is one stream. Any other comes in frames of stdout and stderr.
    is_framed: bool,
    /// The time of day after the latest line.
    next: Duration,
    sink: LogSink,
}

pub fn follow(name: String, is_framed: bool, sink: LogSink) -> Result<Worker> {
    let next = time_of_day(SystemTime::now());
    let mut first = Some(open(&name, next).context("cannot read its log")?);
    let mut reader = Reader { is_framed, next, sink };
    Ok(Worker::start("container log", move |wakeup| {
        let mut seen_at = Instant::now();
        loop {
            match first.take().map_or_else(|| open(&name, reader.next), Ok) {
                Ok(stream) => {
                    if !reader.read(stream, &wakeup) {
                        return;
                    }
                    seen_at = Instant::now();
                }
                Err(error) if seen_at.elapsed() > ABSENCE_TIMEOUT => {
                    return reader.sink.report_broken(format!("{error:#}"));
                }
                Err(_) => {}
            }
            if !wakeup.wait(None, Some(RETRY_INTERVAL)) {
                return;
            }
        }
    })?)
}

/// A container's output since a time of day, each line after its own time, until it stops.
fn open(name: &str, since: Duration) -> Result<UnixStream> {
    let since = format!("{}.{:09}", since.as_secs(), since.subsec_nanos());
    let path =
        format!("/containers/{name}/logs?follow=1&stdout=1&stderr=1&timestamps=1&since={since}");
    request("GET", &path)?.with_context(|| format!("there is no container {name}"))
}

impl Reader {
    /// False when the thread is to end.
    fn read(&mut self, mut stream: UnixStream, wakeup: &Wakeup) -> bool {
        _ = stream.set_nonblocking(true);
        let mut pending = Vec::new();
        while wakeup.wait(Some(stream.as_fd()), None) {
            if !read_some(&mut stream, &mut pending) {
                return true;
            }
            self.take(&mut pending);
        }
        false
    }

    fn take(&mut self, pending: &mut Vec<u8>) {
        if !self.is_framed {
            return take_lines(pending, MAX_LINE, |line| self.emit(line));
        }
        let mut rest = &pending[..];
        while let Some((header, after)) = rest.split_first_chunk::<FRAME_HEADER>() {
            let [.., a, b, c, d] = *header;
            let length = u32::from_be_bytes([a, b, c, d]) as usize;
            let Some((line, after)) = after.split_at_checked(length) else { break };
            self.emit(line);
            rest = after;
        }
        pending.drain(..pending.len() - rest.len());
    }

    fn emit(&mut self, line: &[u8]) {
        let timed = line.iter().position(|byte| *byte == b' ').and_then(|space| {
            let time = humantime::parse_rfc3339(str::from_utf8(&line[..space]).ok()?).ok()?;
            Some((time, &line[space + 1..]))
        });
        let Some((time, text)) = timed else { return self.sink.line(monotonic_now(), line) };
        self.next = self.next.max(time_of_day(time) + Duration::from_nanos(1));
        self.sink.line(LogSink::moment_of(time), text);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, mpsc};

    use landfall_protocol::Event;

    use super::*;

    #[test]
    fn a_frame_that_comes_in_pieces_is_one_line_at_the_time_that_it_bears() {
        let (sender, events) = mpsc::channel();
        let sink =
            LogSink { node: "n1".into(), events: Arc::new(move |it| sender.send(it).unwrap()) };
        let mut reader = Reader { is_framed: true, next: Duration::ZERO, sink };
        let text = b"1970-01-01T00:00:02.000000005Z a b\n";
        let mut pending = Vec::new();
        for byte in [&[2, 0, 0, 0, 0, 0, 0, text.len() as u8], &text[..]].concat() {
            pending.push(byte);
            reader.take(&mut pending);
        }
        let events = Vec::from_iter(events.try_iter());
        assert!(matches!(&events[..], [Event::Log { at: 0, line, .. }] if line == "a b"));
        assert_eq!((reader.next, pending.len()), (Duration::new(2, 6), 0));
    }
}
