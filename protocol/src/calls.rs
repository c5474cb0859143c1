//! Which syscalls a fault fails. A controller checks a selection before it starts anything, and
//! the agent checks it again.

use globset::{Glob, GlobMatcher};
use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use crate::{Refusal, probability};

/// The class `sync`, and all that can be failed: the trap lets a call run, which is right for
/// these and wrong for most others.
pub const SYNC_CALLS: [&str; 5] = ["fsync", "fdatasync", "sync_file_range", "syncfs", "msync"];

const HIGHEST_ERRNO: i32 = 133;

/// The calls to fail, and how.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallSelection {
    /// Names of syscalls or of classes of them.
    pub syscalls: Vec<String>,
    /// The error's name or number.
    pub errno: String,
    /// Only calls on files that match this glob.
    pub path: Option<String>,
    /// The first matching call to hit, counted from 1. Without `count`, the only one.
    pub nth: Option<u64>,
    /// How many calls to hit at most.
    pub count: Option<u64>,
    /// The share of the remaining calls to hit.
    pub probability: f64,
    /// Decides which those are.
    pub seed: u64,
}

/// What the texts of a [`CallSelection`] mean.
pub struct ParsedCalls {
    /// Syscall names, with classes expanded.
    pub syscalls: Vec<&'static str>,
    /// The error to report.
    pub errno: Errno,
    /// Matches a file's whole path.
    pub path: Option<GlobMatcher>,
}

impl CallSelection {
    /// Fails every call of these syscalls, on any file.
    pub fn every(syscalls: Vec<String>, errno: &str) -> Self {
        Self {
            syscalls,
            errno: errno.into(),
            path: None,
            nth: None,
            count: None,
            probability: 1.0,
            seed: 0,
        }
    }

    /// Checks every field.
    pub fn parse(&self) -> Result<ParsedCalls, Refusal> {
        if self.nth == Some(0) || self.count == Some(0) {
            return Err(Refusal::bad_request("nth or count is 0", "calls are counted from 1"));
        }
        probability(self.probability)?;
        Ok(ParsedCalls {
            syscalls: syscalls(&self.syscalls)?,
            errno: errno(&self.errno)?,
            path: self.path.as_deref().map(glob).transpose()?,
        })
    }
}

fn syscalls(names: &[String]) -> Result<Vec<&'static str>, Refusal> {
    let unknown = names.iter().find(|name| *name != "sync" && !SYNC_CALLS.contains(&name.as_str()));
    let cause = match unknown {
        Some(name) => format!("cannot fail the syscall {name:?}"),
        None if names.is_empty() => "no syscall is named".into(),
        None => {
            let named = |syscall: &&str| names.iter().any(|name| name == "sync" || name == syscall);
            return Ok(SYNC_CALLS.into_iter().filter(named).collect());
        }
    };
    let cure = format!("name one of {}, or sync for all of them", SYNC_CALLS.join(", "));
    Err(Refusal::bad_request(cause, cure))
}

fn errno(text: &str) -> Result<Errno, Refusal> {
    let mut known = (1..=HIGHEST_ERRNO).map(Errno::from_raw).filter(|errno| *errno as i32 != 0);
    let found = known.find(|errno| {
        format!("{errno:?}").eq_ignore_ascii_case(text) || text.parse() == Ok(*errno as i32)
    });
    found.ok_or_else(|| {
        Refusal::bad_request(
            format!("{text:?} is not an errno"),
            "give a name such as EIO or ENOSPC",
        )
    })
}

/// `*` crosses slashes, and a relative pattern matches the end of a path.
fn glob(pattern: &str) -> Result<GlobMatcher, Refusal> {
    let anywhere = if pattern.starts_with('/') { "" } else { "**/" };
    let glob = Glob::new(&format!("{anywhere}{}", pattern.trim_start_matches("./")));
    let glob = glob.map_err(|error| {
        let cause = format!("{pattern:?} is not a glob: {}", error.kind());
        Refusal::bad_request(cause, "write one such as '*.wal' or '/data/wal/*'")
    })?;
    Ok(glob.compile_matcher())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_named_in_any_case_or_numbered() {
        assert_eq!(["EIO", "eio", "5"].map(|text| errno(text).unwrap()), [Errno::EIO; 3]);
        assert!(["EIOO", "0", "512", "UnknownErrno"].iter().all(|text| errno(text).is_err()));
    }

    #[test]
    fn only_sync_calls_can_be_named() {
        assert_eq!(syscalls(&["sync".into()]).unwrap(), SYNC_CALLS);
        assert!(syscalls(&["write".into()]).unwrap_err().to_string().contains("\"write\""));
    }

    #[test]
    fn a_relative_glob_matches_whole_components_at_the_end() {
        let matches = |pattern, path| glob(pattern).unwrap().is_match(path);
        assert!(matches("*.wal", "/data/wal/0.wal") && matches("wal/*", "/data/wal/0.wal"));
        assert!(!matches("wal/*", "/data/nowal/0") && !matches("/wal/*", "/data/wal/0"));
    }
}
