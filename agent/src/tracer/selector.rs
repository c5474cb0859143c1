//! Which trapped calls fail: by file, position, count and chance.

use std::fs;

use anyhow::Result;
use globset::GlobMatcher;
use landfall_agent_common::chance;
use landfall_protocol::{CallSelection, ParsedCalls};
use nix::errno::Errno;
use syscalls::Sysno;

use super::sys::Call;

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
        let ParsedCalls { syscalls, errno, path } = selection.parse()?;
        Ok(Self {
            syscalls: syscalls.into_iter().filter_map(|name| name.parse().ok()).collect(),
            errno,
            path,
            first: selection.nth.unwrap_or(1),
            hits_left: selection.count.or(selection.nth.map(|_| 1)).unwrap_or(u64::MAX),
            seed: selection.seed,
            threshold: chance::threshold(selection.probability),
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

#[cfg(test)]
mod tests {
    use super::*;

    fn selection() -> CallSelection {
        CallSelection::every(vec!["fsync".into()], "EIO")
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
}
