//! One process of a paused target: stopping it, and telling whether it has stayed stopped.
//!
//! A stopped process is sent a second SIGSTOP, which stays pending until any SIGCONT discards it.
//! That mark shows a wake-up however short, and is not disturbed by a tracer coming or going.

use std::time::{Duration, Instant};

use anyhow::Result;
use landfall_protocol::{Nanos, monotonic_now};
use procfs::process::Status;
use rustix::process::Signal;

use crate::sys::{
    DeadManSwitch, PidFd,
    proc::{self, status},
    signal, wait_until,
};

/// After this, the thread that was to take the signal is thought to be stuck in the kernel.
const STUCK_AFTER: Duration = Duration::from_millis(200);
/// How long a thread may take from a signal to the state that it leads to.
const SETTLING: Duration = Duration::from_millis(500);

pub struct Member {
    pub process: PidFd,
    /// `None` if somebody else had stopped it.
    dead_man: Option<DeadManSwitch>,
    signalled: Instant,
    is_marked: bool,
    pub has_run: bool,
    /// When it was found dead, as after another fault's kill.
    pub died_at: Option<Nanos>,
}

/// A process's live threads at one look.
pub struct Threads(Vec<Status>);

impl Threads {
    pub fn of(pid: u32) -> Self {
        let statuses = proc::threads(pid).filter_map(|task| status(task.tid.cast_unsigned()));
        Self(statuses.filter(|status| !status.state.starts_with(['Z', 'X'])).collect())
    }

    pub fn any_is_stopped(&self) -> bool {
        self.0.iter().any(|thread| thread.state.starts_with('T'))
    }

    /// If a tracer has them all, a number that changes when one of them runs.
    pub fn switches_if_all_traced(&self) -> Option<u64> {
        let traced = |thread: &Status| {
            thread.voluntary_ctxt_switches.filter(|_| thread.state.starts_with('t'))
        };
        self.0.iter().map(traced).sum()
    }

    /// A thread that waits in the kernel, as the parent of a vfork does, stops on its way out.
    fn running(&self) -> impl Iterator<Item = &Status> {
        self.0.iter().filter(|thread| !thread.state.starts_with(['T', 't', 'D']))
    }

    fn are_stopped(&self) -> bool {
        self.running().next().is_none()
    }
}

impl Member {
    /// `None` if it has ended.
    pub fn stop(process: PidFd) -> Result<Option<Self>> {
        let dead_man = process.stop()?;
        Ok(dead_man.is_some().then(|| Self { dead_man, ..Self::leave_alone(process) }))
    }

    pub fn leave_alone(process: PidFd) -> Self {
        Self {
            process,
            dead_man: None,
            signalled: Instant::now(),
            is_marked: false,
            has_run: false,
            died_at: None,
        }
    }

    pub fn is_ours(&self) -> bool {
        self.dead_man.is_some()
    }

    /// Takes the stop a step further, and says whether it was complete already.
    pub fn settle(&mut self) -> bool {
        let threads = Threads::of(self.process.pid);
        if !self.is_ours() || self.process.is_dead() {
            return true;
        }
        let (is_stopped, is_pending) = (threads.are_stopped(), self.has_pending_stop());
        if is_stopped && is_pending {
            self.is_marked |= threads.any_is_stopped();
            return true;
        }
        if is_stopped {
            self.process.signal(Signal::STOP);
        } else if self.signalled.elapsed() > STUCK_AFTER {
            self.signalled = Instant::now();
            if let Some(thread) = threads.running().next() {
                signal::stop_thread(thread.tgid, thread.pid);
            }
        }
        self.is_marked = is_stopped;
        false
    }

    /// Notes whether it has run since it was settled.
    pub fn watch(&mut self) {
        let pid = self.process.pid;
        let stops_in_time = || wait_until(SETTLING, || Threads::of(pid).are_stopped());
        if self.process.is_dead() {
            self.died_at.get_or_insert_with(monotonic_now);
        }
        if self.has_run {
            return;
        }
        let stayed = if self.is_marked {
            self.has_pending_stop()
        } else if !self.is_ours() {
            // A tracer's coming or going wakes a stopped thread for an instant, inside the kernel.
            Threads::of(pid).are_stopped() || Threads::of(pid).are_stopped()
        } else {
            // The kernel or a tracer was holding it, so the first signal had yet to be taken.
            stops_in_time() && wait_until(SETTLING, || self.settle())
        };
        self.has_run = !stayed && !self.is_ending();
    }

    /// SIGKILL wakes a process, but not to run its own code.
    fn is_ending(&self) -> bool {
        let kill = 1 << (libc::SIGKILL - 1);
        self.process.is_dead() || self.pending_signals().is_none_or(|pending| pending & kill != 0)
    }

    pub fn resume(&self) {
        if let Some(dead_man) = &self.dead_man {
            self.process.signal(Signal::CONT);
            dead_man.disarm();
        }
    }

    pub fn is_left_stopped(&self) -> bool {
        self.is_ours() && !wait_until(SETTLING, || !Threads::of(self.process.pid).any_is_stopped())
    }

    fn has_pending_stop(&self) -> bool {
        self.pending_signals().is_some_and(|pending| pending >> (libc::SIGSTOP - 1) & 1 == 1)
    }

    fn pending_signals(&self) -> Option<u64> {
        Some(status(self.process.pid)?.shdpnd)
    }
}
