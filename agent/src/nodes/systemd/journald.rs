//! A unit's entries in systemd's journal.

use std::{
    os::fd::AsFd,
    process::{Child, Command, Stdio},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use landfall_protocol::{Nanos, monotonic_now};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use serde_json::Value;

use crate::{
    nodes::logs::{LogSink, read_some, take_lines, time_of_day},
    sys::Worker,
};

const LONGEST_ENTRY: usize = 16 << 20;

pub fn follow(unit: &str, sink: LogSink) -> Result<Worker> {
    let began = monotonic_now();
    let mut reader = journalctl(unit, time_of_day(SystemTime::now()))?;
    let mut entries = reader.stdout.take().context("no pipe from journalctl")?;
    fcntl(&entries, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(Worker::start("journal", move |wakeup| {
        let mut pending = Vec::new();
        while wakeup.wait(Some(entries.as_fd()), None) {
            if !read_some(&mut entries, &mut pending) {
                sink.report_broken("journalctl has ended");
                break;
            }
            take_lines(&mut pending, LONGEST_ENTRY, |entry| {
                if let Some((at, message)) = parse(entry).filter(|(at, _)| *at >= began) {
                    message.split(|byte| *byte == b'\n').for_each(|line| sink.line(at, line));
                }
            });
        }
        _ = reader.kill();
        _ = reader.wait();
    })?)
}

fn parse(entry: &[u8]) -> Option<(Nanos, Vec<u8>)> {
    let mut entry: Value = serde_json::from_slice(entry).ok()?;
    let micros: Nanos = entry["__MONOTONIC_TIMESTAMP"].as_str()?.parse().ok()?;
    let message = match entry["MESSAGE"].take() {
        Value::String(text) => text.into_bytes(),
        bytes => serde_json::from_value(bytes).ok()?,
    };
    Some((micros.saturating_mul(1_000), message))
}

/// Prints the unit's entries since a time of day, as lines of JSON, for as long as they are read.
fn journalctl(unit: &str, since: Duration) -> Result<Child> {
    Command::new("journalctl")
        .args(["--follow", "--no-tail", "--all", "--output=json", "--output-fields=MESSAGE"])
        .args([format!("--since=@{}", since.as_secs()), format!("--unit={unit}")])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .context("cannot run journalctl")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_text_or_a_list_of_bytes() {
        for message in ["\"hi\"", "[104,105]"] {
            let entry = format!(r#"{{"__MONOTONIC_TIMESTAMP":"7","MESSAGE":{message}}}"#);
            assert_eq!(parse(entry.as_bytes()), Some((7_000, b"hi".to_vec())));
        }
    }
}
