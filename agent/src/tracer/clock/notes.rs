//! What a clock fault's evidence has to say beside its counts.

use std::time::Duration;

use landfall_protocol::{Evidence, Nanos, monotonic_now, nanos};

use crate::sys::proc::{label, may_have_done_io};

/// A process that had the true time for longer was not under the fault as planned, even if idle.
const LONGEST_UNCOVERED: Duration = Duration::from_secs(1);
/// Of gaps and of caveats, so that a job's statistics always fit a frame.
const MAX_LINES: usize = 16;

/// From when to when clocks are wrong.
pub type Window = (Nanos, Nanos);

#[derive(Default)]
pub struct Notes(pub Evidence);

impl Notes {
    pub fn failure(&mut self, pid: u32, verb: &str, error: &anyhow::Error) {
        add(&mut self.0.gaps, format!("cannot {verb} the clock of {}: {error:#}", label(pid)));
    }

    /// The process has been able to read the true time from `since` until now.
    pub fn uncovered(&mut self, pid: u32, since: Option<Nanos>, window: Option<Window>) {
        let Some((since, (start, deadline))) = since.zip(window) else { return };
        let length = deadline.min(monotonic_now()).saturating_sub(since.max(start));
        if length > 0 {
            let matters = length > nanos(LONGEST_UNCOVERED) || may_have_done_io(pid);
            let lines = if matters { &mut self.0.gaps } else { &mut self.0.caveats };
            let (name, length) = (label(pid), length.div_ceil(1_000_000));
            add(lines, format!("{name} had the true time for up to {length} ms of the fault"));
        }
    }

    pub fn catching_up(&mut self, lead: Nanos) {
        let lead = lead as f64 / 1e9;
        let caveat = format!(
            "The monotonic clock was {lead:.1} s ahead at the heal. It runs at half speed for {:.1} s, \
             during which the process stays traced. A new program has the true one at once.",
            2.0 * lead
        );
        add(&mut self.0.caveats, caveat);
    }

    pub fn left_redirected(&mut self, pid: u32) {
        let caveat = "could not be stopped, and keeps a redirect that no longer acts.";
        add(&mut self.0.caveats, format!("{} {caveat}", label(pid)));
    }
}

fn add(lines: &mut Vec<String>, line: String) {
    if lines.len() < MAX_LINES && !lines.contains(&line) {
        lines.push(line);
    }
}
