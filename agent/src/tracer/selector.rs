//! Which trapped calls fail: by file, position, count and chance.

use std::fs;

use anyhow::{Result, bail};
use globset::{Glob, GlobMatcher};
use landfall_agent_common::chance;
use landfall_protocol::{CallSelection, Refusal};
use nix::errno::Errno;
use syscalls::Sysno;

use super::sys::Call;
use crate::faults;

/// The class `sync`. The trap lets a call run, which is right for these and wrong for most others.
pub const SYNC_CALLS: [Sysno; 5] =
    [Sysno::fsync, Sysno::fdatasync, Sysno::sync_file_range, Sysno::syncfs, Sysno::msync];

pub struct Selector {
    pub syscalls: Vec<Sysno>,
    pub errno: Errno,
    path: Option<GlobMatcher>,
    first: u64,
    hits_left: u64,
    seed: u64,
    threshold: u64,
    matched: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Choice {
    Hit,
    Spare,
    OtherFile,
}

impl Selector {
    pub fn new(selection: &CallSelection) -> Result<Self> {
        if selection.nth == Some(0) || selection.count == Some(0) {
            bail!(Refusal::bad_request("nth or count is 0", "calls are counted from 1"));
        }
        Ok(Self {
            syscalls: syscalls(&selection.syscalls)?,
            errno: errno(&selection.errno)?,
            path: selection.path.as_deref().map(glob).transpose()?,
            first: selection.nth.unwrap_or(1),
            hits_left: selection.count.or(selection.nth.map(|_| 1)).unwrap_or(u64::MAX),
            seed: selection.seed,
            threshold: faults::threshold(selection.probability)?,
            matched: 0,
        })
    }

    pub fn choose(&mut self, file: Option<&str>) -> Choice {
        if self.path.as_ref().is_some_and(|glob| !file.is_some_and(|file| glob.is_match(file))) {
            return Choice::OtherFile;
        }
        self.matched += 1;
        let eligible = self.matched >= self.first && self.hits_left > 0;
        if !eligible || !chance::hits(self.seed, self.matched, self.threshold) {
            return Choice::Spare;
        }
        self.hits_left -= 1;
        Choice::Hit
    }
}

/// The file that a call was made on, as the thread's own mount namespace names it.
pub fn file_of(tid: u32, call: &Call) -> Option<String> {
    let fd = (call.syscall != Sysno::msync).then_some(call.first_argument as i32)?;
    let path = fs::read_link(format!("/proc/{tid}/fd/{fd}")).ok()?;
    let path = path.to_string_lossy();
    Some(path.strip_suffix(" (deleted)").unwrap_or(&path).to_owned())
}

fn syscalls(names: &[String]) -> Result<Vec<Sysno>> {
    let is_named = |syscall: &Sysno, name: &str| name == "sync" || name == syscall.name();
    let known = |name: &&String| SYNC_CALLS.iter().any(|syscall| is_named(syscall, name));
    let cause = match names.iter().find(|name| !known(name)) {
        Some(name) => format!("cannot fail the syscall {name:?}"),
        None if names.is_empty() => "no syscall is named".into(),
        None => {
            let named = |syscall: &Sysno| names.iter().any(|name| is_named(syscall, name));
            return Ok(SYNC_CALLS.into_iter().filter(named).collect());
        }
    };
    let choices = SYNC_CALLS.map(|syscall| syscall.name()).join(", ");
    bail!(Refusal::bad_request(cause, format!("name one of {choices}, or sync for all of them")))
}

fn errno(text: &str) -> Result<Errno> {
    let mut known = (1..=libc::EHWPOISON).map(Errno::from_raw).filter(|errno| *errno as i32 != 0);
    let found = known.find(|errno| {
        format!("{errno:?}").eq_ignore_ascii_case(text) || text.parse() == Ok(*errno as i32)
    });
    let unknown = || format!("{text:?} is not an errno");
    Ok(found.ok_or_else(|| Refusal::bad_request(unknown(), "give a name such as EIO or ENOSPC"))?)
}

/// `*` crosses slashes, and a relative pattern matches the end of a path.
fn glob(pattern: &str) -> Result<GlobMatcher> {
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

    fn selection() -> CallSelection {
        let (syscalls, errno) = (vec!["fsync".into()], "EIO".into());
        CallSelection {
            syscalls,
            errno,
            path: None,
            nth: None,
            count: None,
            probability: 1.0,
            seed: 0,
        }
    }

    fn hits_among_six(selection: CallSelection) -> Vec<u64> {
        let mut selector = Selector::new(&selection).unwrap();
        (1..=6).filter(|_| selector.choose(Some("/a")) == Choice::Hit).collect()
    }

    #[test]
    fn nth_and_count_pick_a_run_of_calls() {
        assert_eq!(hits_among_six(selection()), [1, 2, 3, 4, 5, 6]);
        assert_eq!(hits_among_six(CallSelection { nth: Some(3), ..selection() }), [3]);
        assert_eq!(hits_among_six(CallSelection { count: Some(2), ..selection() }), [1, 2]);
        let both = CallSelection { nth: Some(3), count: Some(2), ..selection() };
        assert_eq!(hits_among_six(both), [3, 4]);
    }

    #[test]
    fn calls_on_other_files_do_not_count_towards_nth() {
        let wal = CallSelection { path: Some("wal/*.wal".into()), nth: Some(2), ..selection() };
        let mut selector = Selector::new(&wal).unwrap();
        let files = [Some("/d/wal/0.wal"), Some("/d/db"), None, Some("/d/wal/1.wal")];
        let choices = files.map(|file| selector.choose(file));
        assert_eq!(choices, [Choice::Spare, Choice::OtherFile, Choice::OtherFile, Choice::Hit]);
    }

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
}
