//! The audit log: a line of JSON for each connection and request, without their secrets.

use std::{
    fs::{File, Permissions},
    io::{self, Write},
    os::unix::fs::{FileExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result, bail, ensure};
use landfall_protocol::{
    Refusal, Request,
    secrets::{HIDDEN, hide_in_arguments, hide_in_text},
};
use parking_lot::Mutex;
use rustix::{
    fs::{CWD, Mode, OFlags, ResolveFlags, openat2},
    io::Errno,
};
use serde::Serialize;
use serde_json::Value;

use super::admission::Peer;
use crate::sys::warn;

const MODE: u32 = 0o600;

#[derive(Clone)]
pub struct Log(PathBuf);

/// Writes one connection's entries, if there is an audit log.
pub struct ConnectionLog {
    pub log: Option<Log>,
    pub connection: u64,
    pub peer: Peer,
}

/// A request as the log shows it.
#[derive(Serialize)]
pub struct Redacted(Value);

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Entry<'a> {
    Admitted,
    TurnedAway { refusal: &'a Refusal },
    Request { request: &'a Redacted },
    Refused { request: &'a Redacted, refusal: &'a Refusal },
    Unreadable { cause: String },
    Ended { cause: &'a str },
}

#[derive(Serialize)]
struct Record<'a> {
    time: String,
    agent: u32,
    connection: u64,
    uid: u32,
    pid: u32,
    #[serde(flatten)]
    entry: &'a Entry<'a>,
}

impl Log {
    /// Fails if it cannot be opened, so that a wrong path shows at the start.
    pub fn at(path: &Path) -> Result<Self> {
        let log = Self(path.into());
        log.open().with_context(|| format!("cannot open the audit log {}", path.display()))?;
        Ok(log)
    }

    fn open(&self) -> Result<File> {
        // Without `NONBLOCK`, a FIFO in its place could block for ever.
        let flags = OFlags::RDWR | OFlags::APPEND | OFlags::CREATE | OFlags::NONBLOCK;
        let (flags, mode) = (flags | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::from_raw_mode(MODE));
        let file = match openat2(CWD, &self.0, flags, mode, ResolveFlags::NO_SYMLINKS) {
            Err(Errno::LOOP) => bail!("its path has a symbolic link"),
            opened => File::from(opened?),
        };
        let metadata = file.metadata()?;
        ensure!(metadata.is_file(), "it is not a regular file");
        ensure!(metadata.nlink() <= 1, "it has a second name");
        ensure!(metadata.uid() == 0, "it belongs to user {}", metadata.uid());
        if metadata.mode() & 0o7777 != MODE {
            file.set_permissions(Permissions::from_mode(MODE))?;
        }
        Ok(file)
    }

    /// In one write, so that the lines of agents that share the log do not mix.
    fn append(&self, record: &Record) -> Result<()> {
        static APPENDING: Mutex<()> = Mutex::new(());
        let line = serde_json::to_string(record)? + "\n";
        let _appending = APPENDING.lock();
        let (mut file, mut last) = (self.open()?, [b'\n']);
        // A full disk can cut a line short, and that must not spoil the next.
        file.read_at(&mut last, file.metadata()?.len().saturating_sub(1))?;
        let start = if last == [b'\n'] { "" } else { "\n" };
        Ok(file.write_all([start, &line].concat().as_bytes())?)
    }
}

impl ConnectionLog {
    pub fn redact(&self, request: &Request) -> Redacted {
        let json = self.log.as_ref().and_then(|_| serde_json::to_value(request).ok());
        let mut json = json.unwrap_or_default();
        // A file can hold a secret in any form.
        let files = json.pointer_mut("/set_up_node/files").and_then(Value::as_object_mut);
        files
            .into_iter()
            .flatten()
            .for_each(|(_, text)| *text = landfall_protocol::secrets::HIDDEN.into());
        hide_secrets(&mut json);
        Redacted(json)
    }

    pub fn write(&self, entry: &Entry) -> Result<(), Refusal> {
        let Some(log) = &self.log else { return Ok(()) };
        let time = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        let (agent, Peer { uid, pid }) = (std::process::id(), self.peer);
        let record = Record { time, agent, connection: self.connection, uid, pid, entry };
        log.append(&record).map_err(|error| {
            let cause = format!("cannot write the audit log {}: {error:#}", log.0.display());
            Refusal::failed(cause, "make it writable; until then the agent only heals and removes")
        })
    }

    /// For what happens whether or not it can be put on record.
    pub fn note(&self, entry: &Entry) {
        self.write(entry).unwrap_or_else(warn);
    }
}

impl Entry<'_> {
    /// The parser's own words would quote the frame, secrets and all.
    pub fn unreadable(error: &io::Error) -> Self {
        let of_parser = error.get_ref().and_then(|inner| inner.downcast_ref::<serde_json::Error>());
        let cause = of_parser.map_or_else(
            || error.to_string(),
            |it| format!("no known message, at line {} column {}", it.line(), it.column()),
        );
        Self::Unreadable { cause }
    }
}

/// Goes by shape, so that it covers any request: a list of strings may be a command line, and so
/// may one string.
fn hide_secrets(json: &mut Value) {
    match json {
        Value::String(text) => *text = hide_in_text(text),
        Value::Array(items) => {
            items.iter_mut().for_each(hide_secrets);
            let words = items.iter().map(|item| item.as_str().map(String::from));
            if let Some(words) = words.collect::<Option<Vec<_>>>() {
                *json = hide_in_arguments(&words).into();
            }
        }
        Value::Object(fields) => {
            for (name, value) in fields {
                match (name.as_str(), value) {
                    ("environment" | "env", Value::Object(variables)) => {
                        variables.values_mut().for_each(|value| *value = HIDDEN.into());
                    }
                    (_, value) => hide_secrets(value),
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn secrets_are_hidden_wherever_they_are_in_a_request() {
        let mut request = json!({"new": [{
            "environment": {"HOME": "a"},
            "run": ["db", "--password", "b c", "-c", "A=1 TOKEN=d db --port 1"],
            "url": "pg://me:e@host",
            "nodes": ["key", "n2"],
        }]});
        hide_secrets(&mut request);
        let hidden = json!({"new": [{
            "environment": {"HOME": "***"},
            "run": ["db", "--password", "***", "-c", "A=1 TOKEN=*** db --port 1"],
            "url": "pg://***@host",
            "nodes": ["key", "n2"],
        }]});
        assert_eq!(request, hidden);
    }
}
