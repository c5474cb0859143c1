//! A node's log lines, as events. Where a service manager has timed a line, that time counts: a
//! line that was written before a fault and read during it must not pass for a witness.

use std::{
    io::{BufRead, BufReader, ErrorKind, PipeReader, Read},
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, SystemTime},
};

use landfall_protocol::{Event, Nanos, monotonic_now, nanos};

/// Longer log lines are split.
pub const MAX_LINE: usize = 64 * 1024;

pub type EventSink = Arc<dyn Fn(Event) + Send + Sync>;

/// Where one node's lines go.
#[derive(Clone)]
pub struct LogSink {
    pub node: String,
    pub events: EventSink,
}

impl LogSink {
    pub fn line(&self, at: Nanos, text: &[u8]) {
        for piece in text.chunks(MAX_LINE) {
            let line = String::from_utf8_lossy(piece).trim_end_matches(['\r', '\n']).into();
            (self.events)(Event::Log { node: self.node.clone(), at, line });
        }
    }

    /// A time of day that has passed, on the agent's clock.
    pub fn moment_of(time: SystemTime) -> Nanos {
        monotonic_now().saturating_sub(nanos(time.elapsed().unwrap_or_default()))
    }

    /// Sends each line of a program's output. The thread ends when the pipe's last writer does.
    pub fn forward(self, output: PipeReader) -> JoinHandle<()> {
        thread::spawn(move || {
            let (mut output, mut line) = (BufReader::new(output), Vec::new());
            while let Ok(1..) = (&mut output).take(MAX_LINE as u64).read_until(b'\n', &mut line) {
                self.line(monotonic_now(), &line);
                line.clear();
            }
        })
    }

    /// A log with a hole could hide what an oracle looks for.
    pub fn report_broken(&self, why: impl std::fmt::Display) {
        let cause = format!("its log cannot be followed: {why}");
        (self.events)(Event::Lost { node: self.node.clone(), cause });
    }
}

pub fn time_of_day(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}

/// Adds a piece of what has arrived to `pending`. False at the stream's end.
pub fn read_some(stream: &mut impl Read, pending: &mut Vec<u8>) -> bool {
    let mut piece = [0; 1 << 16];
    match stream.read(&mut piece) {
        Ok(length) => {
            pending.extend(&piece[..length]);
            length > 0
        }
        Err(error) => matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted),
    }
}

/// Takes the whole lines out of `pending`, and one that has grown past `longest`.
pub fn take_lines(pending: &mut Vec<u8>, longest: usize, each: impl FnMut(&[u8])) {
    let whole = pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
    let taken = if pending.len() - whole > longest { pending.len() } else { whole };
    pending[..taken].split_inclusive(|byte| *byte == b'\n').for_each(each);
    pending.drain(..taken);
}
