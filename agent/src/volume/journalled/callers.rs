//! What `/proc` says of the thread behind a request.

use std::{collections::HashMap, fs};

use landfall_protocol::Nanos;
use procfs::process::StatFlags;

use crate::{
    sys::{Cgroup, proc},
    tracer::stats::Caller,
};

/// Ids of threads are used again.
const REMEMBERED_FOR: Nanos = 1_000_000_000;

pub struct Callers {
    pub target: Cgroup,
    is_stranger: HashMap<u32, bool>,
    since: Nanos,
}

impl Callers {
    pub fn new(target: Cgroup) -> Self {
        Self { target, is_stranger: HashMap::new(), since: 0 }
    }

    /// The kernel's own threads write mapped pages back and carry out AIO, for the target.
    pub fn is_stranger(&mut self, tid: u32, now: Nanos) -> bool {
        if now > self.since + REMEMBERED_FOR {
            (self.is_stranger, self.since) = (HashMap::new(), now);
        }
        *self.is_stranger.entry(tid).or_insert_with(|| {
            let no_stranger = (StatFlags::PF_KTHREAD | StatFlags::PF_EXITING).bits();
            tid != 0
                && !self.target.holds(tid)
                && proc::stat(tid).is_some_and(|stat| stat.flags & no_stranger == 0)
        })
    }

    /// A thread can be neither killed, stopped nor frozen until its request is answered.
    pub fn is_wanted_back(&self, tid: u32) -> bool {
        let signals = 1 << (libc::SIGKILL - 1) | 1 << (libc::SIGSTOP - 1);
        let is_signalled = proc::status(tid).is_some_and(|status| {
            let mut threads = proc::threads(status.tgid.cast_unsigned());
            (status.sigpnd | status.shdpnd) & signals != 0
                || threads.any(|thread| thread.stat().is_ok_and(|stat| stat.state == 'T'))
        });
        is_signalled || self.target.is_frozen()
    }
}

pub fn describe(tid: u32) -> Caller {
    let process = proc::status(tid).map(|status| proc::label(status.tgid.cast_unsigned()));
    match process {
        Some(process) => Caller { process, thread: proc::label(tid) },
        None => Caller { process: "the kernel".into(), thread: "the kernel".into() },
    }
}

/// How many of a thread's write calls have returned, on a kernel that counts them.
pub fn writes_made(tid: u32) -> Option<u64> {
    let counts = fs::read_to_string(format!("/proc/{tid}/task/{tid}/io")).ok()?;
    counts.lines().find_map(|line| line.strip_prefix("syscw:")?.trim().parse().ok())
}
