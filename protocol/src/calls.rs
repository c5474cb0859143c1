//! Syscall faults: which calls, and what happens to them. A controller checks a fault before it
//! starts anything, and the agent checks it again.

use std::{collections::BTreeSet, time::Duration};

use globset::{Glob, GlobSet};
use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use crate::{
    Fault, Nanos, Refusal, nanos, probability,
    syscall::{self, Selection, Syscall, names},
};

const HIGHEST_ERRNO: i32 = 133;
/// In bytes. No path is longer.
const LONGEST_GLOB: usize = 4096;
const LONGEST_HOLD: Duration = Duration::from_secs(3_600);

/// One effect on some of a target's syscalls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallFault {
    /// What happens to them.
    pub effect: CallEffect,
    /// Which they are.
    pub calls: CallSelection,
}

/// What happens to a call that is hit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallEffect {
    /// It reports an error.
    Fail {
        /// The error's name or number.
        errno: String,
        /// Whether the call is carried out all the same. By default only a sync is.
        run: Option<bool>,
    },
    /// It returns late.
    Slow {
        /// By how much.
        by: Nanos,
    },
    /// A sync reports success without running.
    Lie,
    /// A write takes only the start of its data, and says so.
    Short {
        /// How much it takes at most. By default, half.
        bytes: Option<u64>,
    },
    /// A read gives only the start of what was asked for.
    ShortRead {
        /// How much it gives at most. By default, half.
        bytes: Option<u64>,
    },
    /// A trigger. The thread that makes the call waits until this fault is healed, and the agent
    /// sends [`crate::Event::Triggered`]. It hits one call.
    Hold {
        /// The thread waits before the call runs, not after.
        #[serde(default)]
        before: bool,
    },
}

/// The calls to hit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CallSelection {
    /// Names of syscalls or of classes of them.
    pub syscalls: Vec<String>,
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

/// A trigger on a call of a function. It holds the thread as [`CallEffect::Hold`] does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FunctionCall {
    /// The function's symbol, or its name in the source of a Rust or Go program.
    pub name: String,
    /// Which call, counted from 1. By default the first.
    pub nth: Option<u64>,
}

/// What the texts of a [`CallFault`] mean.
pub struct ParsedCalls {
    /// Tells which files of a call count.
    pub selection: Selection,
    /// The selected calls that are caught once they have run.
    pub after: Vec<Syscall>,
    /// Those that have to be caught before.
    pub before: Vec<Syscall>,
    /// The error of [`CallEffect::Fail`].
    pub errno: Option<Errno>,
    /// Matches a file's whole path.
    pub path: Option<Glob>,
}

impl Default for CallSelection {
    fn default() -> Self {
        Self { syscalls: Vec::new(), path: None, nth: None, count: None, probability: 1.0, seed: 0 }
    }
}

impl CallSelection {
    /// Every call of a syscall or class, on any file.
    pub fn every(name: &str) -> Self {
        Self { syscalls: vec![name.into()], ..Self::default() }
    }

    /// Checks all but the syscalls, and returns what matches a file's whole path.
    pub fn check(&self) -> Result<Option<Glob>, Refusal> {
        counted_from_one("nth", self.nth).and(counted_from_one("count", self.count))?;
        probability(self.probability)?;
        self.path.as_deref().map(glob).transpose()
    }

    /// How many calls to hit at most, if not all.
    pub fn most(&self) -> Option<u64> {
        self.count.or(self.nth.and(Some(1)))
    }
}

impl CallEffect {
    /// Fails calls with this error, and lets only syncs run.
    pub fn fail(errno: &str) -> Self {
        Self::Fail { errno: errno.into(), run: None }
    }

    /// The fault that has this effect on `calls`.
    pub fn on(self, calls: CallSelection) -> Fault {
        Fault::Calls(CallFault { effect: self, calls })
    }

    fn acts_before(&self, call: Syscall, selection: &Selection) -> bool {
        match *self {
            Self::Fail { run, .. } => !run.unwrap_or(selection.is_sync(call)),
            Self::Slow { .. } => !syscall::returns_plainly(call),
            Self::Hold { before } => before,
            Self::Lie | Self::Short { .. } | Self::ShortRead { .. } => true,
        }
    }

    /// Why it cannot be done to a call.
    fn objection(
        &self,
        call: Syscall,
        selection: &Selection,
    ) -> Option<(&'static str, &'static str)> {
        let writes = [syscall::WRITE, syscall::COPY, &[names::sendto]].concat().contains(&call);
        let reads = [syscall::READ, syscall::COPY, &[names::recvfrom]].concat().contains(&call);
        match self {
            _ if !syscall::returns(call) => Some(("has no result", "name another syscall")),
            Self::Lie if !syscall::SYNC.contains(&call) => {
                Some(("is not a sync, so it cannot lie", "name sync, or one of its calls"))
            }
            Self::Short { .. } if !writes => {
                Some(("cannot be cut short", "name write, one of its calls, or sendto"))
            }
            Self::ShortRead { .. } if !reads => {
                Some(("is no read to cut short", "name read, one of its calls, or recvfrom"))
            }
            _ if !self.acts_before(call, selection) && !syscall::returns_plainly(call) => {
                Some(("cannot be caught once it has run", "catch it before it runs"))
            }
            _ => None,
        }
    }
}

impl CallFault {
    /// Checks every field, and that they fit together.
    pub fn parse(&self) -> Result<ParsedCalls, Refusal> {
        self.parse_for(Ok)
    }

    /// As [`Self::parse`], for a CPU on which `in_place_of` gives the call that does each one's work.
    pub fn parse_for(
        &self,
        in_place_of: impl Fn(Syscall) -> Result<Syscall, Refusal>,
    ) -> Result<ParsedCalls, Refusal> {
        let Self { effect, calls } = self;
        let path = calls.check()?;
        let named = syscall::named(&calls.syscalls)
            .and_then(|named| {
                named.into_iter().map(in_place_of).collect::<Result<BTreeSet<_>, _>>()
            })
            .map_err(|no| no.about("syscall"))?;
        let selection = Selection { named: named.into_iter().collect() };
        if let Some((call, (why, help))) = selection
            .named
            .iter()
            .find_map(|call| Some((call, effect.objection(*call, &selection)?)))
        {
            return Err(Refusal::bad_request(format!("{call} {why}"), help).about("syscall"));
        }
        let (mut before, mut after): (Vec<_>, Vec<_>) =
            selection.calls().iter().partition(|call| effect.acts_before(**call, &selection));
        let has_file = |call: &Syscall| {
            let is_gone = *call == names::close && !effect.acts_before(*call, &selection);
            (syscall::descriptor(*call).is_some() && !is_gone)
                || *call == names::msync
                || !syscall::path_arguments(*call).is_empty()
        };
        for side in [&mut before, &mut after].into_iter().filter(|_| calls.path.is_some()) {
            side.retain(has_file);
        }
        if before.is_empty() && after.is_empty() {
            let cause = format!("{} has no path to match", selection.named[0]);
            return Err(Refusal::bad_request(cause, "leave out the path").about("path"));
        }
        let (mut errno, help) = (None, "give a time above zero, of up to 1h");
        match *effect {
            CallEffect::Fail { errno: ref name, .. } => errno = Some(parse_errno(name)?),
            CallEffect::Slow { by } => {
                let fits = (1..=nanos(LONGEST_HOLD)).contains(&by);
                Refusal::unless(fits, "by", "calls cannot be slowed by that much", help)?;
            }
            CallEffect::Short { bytes } | CallEffect::ShortRead { bytes } => {
                Refusal::unless(
                    bytes != Some(0),
                    "bytes",
                    "a short call takes something",
                    "give 1 or more",
                )?;
            }
            _ => {}
        }
        Ok(ParsedCalls { selection, after, before, errno, path })
    }
}

impl FunctionCall {
    /// Checks every field.
    pub fn check(&self) -> Result<(), Refusal> {
        if self.name.trim().is_empty() {
            return Err(Refusal::bad_request("no function is named", "give its symbol"));
        }
        counted_from_one("nth", self.nth)
    }
}

fn counted_from_one(option: &'static str, number: Option<u64>) -> Result<(), Refusal> {
    Refusal::unless(number != Some(0), option, "nth or count is 0", "calls are counted from 1")
}

fn parse_errno(text: &str) -> Result<Errno, Refusal> {
    let aliases = [("EWOULDBLOCK", Errno::EAGAIN), ("ENOTSUP", Errno::EOPNOTSUPP)];
    let alias = aliases.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    let mut known = (1..=HIGHEST_ERRNO).map(Errno::from_raw).filter(|errno| *errno as i32 != 0);
    let found = known.find(|errno| {
        format!("{errno:?}").eq_ignore_ascii_case(text) || text.parse() == Ok(*errno as i32)
    });
    found.or(alias.map(|(_, errno)| *errno)).ok_or_else(|| {
        Refusal::bad_request(
            format!("{text:?} is not an errno"),
            "give a name such as EIO or ENOSPC",
        )
        .about("errno")
    })
}

/// `*` crosses slashes, and a relative pattern matches the end of a path.
pub fn glob(pattern: &str) -> Result<Glob, Refusal> {
    let anywhere = if pattern.starts_with('/') { "" } else { "**/" };
    checked_glob(anywhere, pattern.trim_start_matches("./"))
}

/// A glob that is known to compile, since `compile_matcher` panics on one that does not.
pub(crate) fn checked_glob(prefix: &str, pattern: &str) -> Result<Glob, Refusal> {
    let refuse =
        |cause| Refusal::bad_request(cause, "write one such as '*.wal' or 'wal/*'").about("path");
    if pattern.len() > LONGEST_GLOB {
        let length = pattern.len();
        return Err(refuse(format!(
            "a glob of {length} bytes is over the limit of {LONGEST_GLOB}"
        )));
    }
    let glob = Glob::new(&format!("{prefix}{pattern}"))
        .map_err(|error| refuse(format!("{pattern:?} is not a glob: {}", error.kind())))?;
    // A set matches some globs without compiling them, but only those that are plain text.
    GlobSet::new([&glob]).map_err(|_| refuse(format!("the glob {pattern:?} is too complex")))?;
    Ok(glob)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(effect: CallEffect, names: &str) -> Result<ParsedCalls, String> {
        let syscalls = names.split(' ').map(Into::into).collect();
        let calls = CallSelection { syscalls, ..CallSelection::default() };
        CallFault { effect, calls }.parse().map_err(|refusal| refusal.cause)
    }

    #[test]
    fn errors_are_named_in_any_case_or_numbered() {
        assert_eq!(["EIO", "eio", "5"].map(|text| parse_errno(text).unwrap()), [Errno::EIO; 3]);
        assert_eq!(parse_errno("EWOULDBLOCK").unwrap(), Errno::EAGAIN);
        assert!(["EIOO", "0", "512", "UnknownErrno"].iter().all(|text| parse_errno(text).is_err()));
    }

    #[test]
    fn a_failed_call_runs_only_if_it_is_a_sync_unless_the_user_chooses() {
        let sides = |run| {
            let parsed = parse(CallEffect::Fail { errno: "EIO".into(), run }, "fsync connect");
            parsed.map(|parsed| (parsed.before, parsed.after)).unwrap()
        };
        assert_eq!(sides(None), (vec![names::connect], vec![names::fsync]));
        assert_eq!((sides(Some(true)).0, sides(Some(false)).1), (vec![], vec![]));
    }

    #[test]
    fn an_effect_is_refused_for_calls_that_it_cannot_work_on() {
        let refusal = |effect, names| parse(effect, names).err().unwrap();
        assert_eq!(refusal(CallEffect::fail("EIO"), "exit_group"), "exit_group has no result");
        assert!(refusal(CallEffect::Lie, "fsync open").starts_with("open is not a sync"));
        assert!(refusal(CallEffect::Short { bytes: None }, "fsync").contains("cut short"));
        assert!(refusal(CallEffect::Hold { before: false }, "clone").contains("once it has run"));
    }

    #[test]
    fn a_relative_glob_matches_whole_components_at_the_end() {
        let matches = |pattern, path| glob(pattern).unwrap().compile_matcher().is_match(path);
        assert!(matches("*.wal", "/data/wal/0.wal") && matches("wal/*", "/data/wal/0.wal"));
        assert!(!matches("wal/*", "/data/nowal/0") && !matches("/wal/*", "/data/wal/0"));
    }
}
