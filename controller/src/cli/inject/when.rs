//! The options that make any fault wait for a trigger.

use std::{
    fs::File,
    io::{BufRead, BufReader, Seek, SeekFrom},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, bail};
use clap::Args;
use landfall_protocol::Target;

use crate::{
    agents::{
        Fleet,
        trigger::{self, Trigger},
    },
    base::{UserError, parse_duration},
    faults::{Condition, cgroup},
    runtime::{interrupt, note, poll_for},
};

#[derive(Args)]
#[command(next_help_heading = "Trigger")]
pub struct Options {
    /// Wait for a syscall of this name or class. Its thread waits until the fault is live
    #[arg(long, global = true, value_delimiter = ',', value_name = "NAME")]
    when_syscall: Vec<String>,
    /// Only one on a file that matches
    #[arg(long, global = true, requires = "when_syscall", value_name = "GLOB")]
    when_path: Option<String>,
    /// Catch the syscall before it runs, not after
    #[arg(long, global = true, requires = "when_syscall")]
    when_before: bool,
    /// Wait for a call of this function
    #[arg(long, global = true, conflicts_with = "when_syscall", value_name = "NAME")]
    when_function: Option<String>,
    /// Wait for the Nth such call
    #[arg(long, global = true, value_name = "N")]
    when_nth: Option<u64>,
    /// Whose calls [default: the target's]
    #[arg(long, global = true, value_name = "PID")]
    when_pid: Option<u32>,
    /// The same for a cgroup
    #[arg(long, global = true, conflicts_with = "when_pid", value_name = "PATH")]
    when_cgroup: Option<PathBuf>,
    /// Wait for a new line that holds TEXT in the file of --log-file
    #[arg(long, global = true, requires = "log_file", value_name = "TEXT")]
    #[arg(conflicts_with_all = ["when_syscall", "when_function"])]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    when_log: Option<String>,
    /// The file that --when-log follows
    #[arg(long, global = true, requires = "when_log", value_name = "FILE")]
    log_file: Option<PathBuf>,
    /// How long to wait for the trigger
    #[arg(long, global = true, value_parser = parse_duration, default_value = "1m", value_name = "TIME")]
    within: Duration,
}

pub struct When {
    source: Source,
    within: Duration,
}

#[expect(clippy::large_enum_variant, reason = "a command has one")]
enum Source {
    Calls(Option<Target>, Condition),
    Log(PathBuf, String),
}

/// The fault was never armed, which makes the command inconclusive.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NeverFired(pub String);

impl Options {
    pub fn check(self) -> Result<Option<When>> {
        let cgroup = self.when_cgroup.as_deref().map(cgroup).transpose()?;
        let (whose, nth) = (self.when_pid.map(Target::Process).or(cgroup), self.when_nth);
        let source = if let Some(name) = self.when_function {
            Source::Calls(whose, Condition::function(name, nth)?)
        } else if !self.when_syscall.is_empty() {
            let call =
                Condition::syscall(self.when_syscall, self.when_path, nth, self.when_before)?;
            Source::Calls(whose, call)
        } else if whose.is_some() || nth.is_some() {
            let cause = "--when-nth, --when-pid and --when-cgroup are about calls";
            bail!(UserError::new(cause, "add --when-syscall or --when-function"));
        } else if let Some((file, text)) = self.log_file.zip(self.when_log) {
            Source::Log(file, text)
        } else {
            return Ok(None);
        };
        Ok(Some(When { source, within: self.within }))
    }
}

impl When {
    /// Returns once the trigger has fired, with what holds its thread.
    pub fn wait<'a>(&self, fleet: &'a Fleet, targets: &[Target]) -> Result<Option<Trigger<'a>>> {
        let (whose, condition) = match &self.source {
            Source::Log(file, text) => return self.follow(file, text).map(|()| None),
            Source::Calls(whose, condition) => (whose.as_slice(), condition),
        };
        let mut watched = Vec::new();
        for target in if whose.is_empty() { targets } else { whose } {
            if matches!(target, Target::Netns(_)) {
                let help = "add --when-pid or --when-cgroup";
                bail!(UserError::new("a namespace makes no calls", help));
            }
            if watched.iter().all(|(_, known, _)| known != target) {
                let name = target.pod().map_or_else(|| target.to_string(), ToString::to_string);
                watched.push((name.into(), target.clone(), condition.clone()));
            }
        }
        let trigger = Trigger::set(fleet, watched)?;
        note("waiting");
        if trigger.wait(self.within).is_none() {
            bail!(NeverFired(trigger::never_fired(self.within, &trigger.release()?)));
        }
        Ok(Some(trigger))
    }

    fn follow(&self, file: &Path, text: &str) -> Result<()> {
        let opened = File::open(file).and_then(|mut log| log.seek(SeekFrom::End(0)).map(|_| log));
        let mut log = BufReader::new(opened.map_err(|error| {
            UserError::new(format!("cannot follow {}: {error}", file.display()), "name a log file")
        })?);
        note("waiting");
        let (mut line, mut has_come) = (Vec::new(), false);
        poll_for(self.within, || {
            while !has_come && log.read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
                has_come = String::from_utf8_lossy(&line).contains(text);
                if line.ends_with(b"\n") {
                    line.clear();
                }
            }
            has_come || interrupt::requested()
        });
        if !has_come {
            bail!(NeverFired(trigger::never_fired(self.within, &[])));
        }
        Ok(())
    }
}
