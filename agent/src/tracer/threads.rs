//! The threads that the tracer holds. All that happens to them, except a trap or a step, is passed on
//! as if nobody were tracing.

use std::collections::{HashMap, HashSet, hash_map::Entry};

use anyhow::{Result, bail};
use landfall_protocol::Refusal;
use nix::errno::Errno;
use procfs::process::Process;

use super::{
    deadman::DeadMan,
    ledger::Caller,
    sys::{self, Change},
};
use crate::processes::{self, status};

#[derive(Default)]
pub struct Threads {
    held: HashMap<u32, HeldThread>,
    processes: HashMap<u32, HeldProcess>,
    /// Each thread stops at the start and the end of every call.
    stepping: bool,
    /// Processes whose threads are to stand still until they are released.
    gathered: HashSet<u32>,
}

/// The threads of a process, none of which can run.
pub struct Still {
    pub threads: Vec<u32>,
    /// Those that stand where they can be sent on an errand.
    parked: Vec<u32>,
    borrowed: Option<u32>,
}

impl Still {
    /// Only one can be had. The borrower leaves it in a new stop.
    pub fn borrow(&mut self, is_fit: impl Fn(&u32) -> bool) -> Option<u32> {
        let tid = std::mem::take(&mut self.parked).into_iter().find(is_fit)?;
        Some(*self.borrowed.insert(tid))
    }
}

#[derive(Default)]
struct HeldThread {
    pid: u32,
    /// Found when it is first needed, since threads name themselves after they start.
    caller: Option<Caller>,
    /// The tracer has asked it to stop, and it has not yet.
    interrupted: bool,
    /// It has, and its process is gathered.
    parked: bool,
}

struct HeldProcess {
    dead_man: DeadMan,
    /// Stopped by somebody else's signal.
    paused: bool,
}

impl Threads {
    /// Seizes those threads of `members` that are not held yet, and says how many they were.
    pub fn seize(&mut self, members: &[u32]) -> Result<usize> {
        let before = self.held.len();
        for &pid in members {
            let tasks = Process::new(pid.cast_signed()).and_then(|process| process.tasks());
            for tid in tasks.into_iter().flatten().flatten().map(|task| task.tid.cast_unsigned()) {
                if !self.held.contains_key(&tid) {
                    match sys::seize(tid) {
                        Ok(()) => self.hold(tid, pid, self.stepping)?,
                        Err(errno) => explain_refusal(tid, pid, errno)?,
                    }
                }
            }
        }
        Ok(self.held.len() - before)
    }

    /// For processes that no held one started, such as a node that was restarted.
    /// One that cannot be seized is left out.
    pub fn seize_newcomers(&mut self, members: &[u32]) {
        const MOST_PASSES: usize = 10;
        for pid in members {
            let passes = if self.holds(*pid) { 0 } else { MOST_PASSES };
            _ = (0..passes).all(|_| self.seize(&[*pid]).is_ok_and(|seized| seized > 0));
        }
    }

    fn hold(&mut self, tid: u32, pid: u32, interrupt: bool) -> Result<()> {
        if let Entry::Vacant(slot) = self.processes.entry(pid) {
            slot.insert(HeldProcess { dead_man: DeadMan::new(pid)?, paused: false });
        }
        let interrupted = interrupt && sys::interrupt(tid).is_ok();
        self.held.insert(tid, HeldThread { pid, interrupted, ..HeldThread::default() });
        Ok(())
    }

    /// A running thread has to stop once before it can be stepped.
    pub fn set_stepping(&mut self, stepping: bool) {
        if stepping && !self.stepping {
            self.held
                .iter_mut()
                .filter(|(_, it)| !it.parked)
                .for_each(|(tid, it)| it.interrupted = sys::interrupt(*tid).is_ok());
        }
        self.stepping = stepping;
    }

    /// A gathered thread stops again before its next instruction.
    pub fn resume(&mut self, tid: u32, signal: libc::c_int) {
        if let Some(thread) = self.held.get_mut(&tid).filter(|it| self.gathered.contains(&it.pid)) {
            thread.interrupted = sys::interrupt(tid).is_ok();
        }
        sys::resume(tid, signal, self.stepping);
    }

    pub fn processes(&self) -> impl Iterator<Item = u32> {
        self.processes.keys().copied()
    }

    pub fn process_of(&self, tid: u32) -> Option<u32> {
        self.held.get(&tid).map(|thread| thread.pid)
    }

    pub fn holds(&self, pid: u32) -> bool {
        self.processes.contains_key(&pid)
    }

    pub fn is_paused(&self, pid: u32) -> bool {
        self.processes.get(&pid).is_some_and(|process| process.paused)
    }

    pub fn gather(&mut self, pid: u32) {
        self.gathered.insert(pid);
        for (tid, thread) in self.held.iter_mut().filter(|(_, it)| it.pid == pid && !it.parked) {
            thread.interrupted = sys::interrupt(*tid).is_ok();
        }
    }

    /// Once all threads of a gathered process have stopped. One that `waits` is kept by a fault.
    pub fn still(&self, pid: u32, waits: impl Fn(u32) -> bool) -> Option<Still> {
        let mut still = Still { threads: Vec::new(), parked: Vec::new(), borrowed: None };
        let has_ended = || processes::stat(pid).is_some_and(|stat| stat.state == 'Z');
        for (&tid, thread) in self.held.iter().filter(|(_, thread)| thread.pid == pid) {
            if thread.parked || waits(tid) {
                still.threads.push(tid);
                still.parked.extend(thread.parked.then_some(tid));
            } else if tid != pid || !has_ended() {
                return None;
            }
        }
        (!still.threads.is_empty()).then_some(still)
    }

    /// Says whether a thread was borrowed.
    pub fn take_back(&mut self, still: Still) -> bool {
        let Some(thread) = still.borrowed.and_then(|tid| self.held.get_mut(&tid)) else {
            return false;
        };
        (thread.parked, thread.interrupted) = (false, true);
        true
    }

    pub fn release(&mut self, pid: u32) {
        self.gathered.remove(&pid);
        for (tid, thread) in self.held.iter_mut().filter(|(_, it)| it.pid == pid && it.parked) {
            thread.parked = false;
            sys::resume(*tid, 0, self.stepping);
        }
    }

    /// Deals with a change, except that a trapped or stepped thread stays stopped. True if the
    /// change was a SIGCONT, which discards pending traps.
    pub fn follow(&mut self, tid: u32, change: Change) -> Result<bool> {
        // A new thread stops once before its first instruction, so it is held before any trap.
        let is_new = change != Change::Died && !self.held.contains_key(&tid);
        if is_new && let Some(status) = status(tid) {
            self.hold(tid, status.tgid.cast_unsigned(), false)?;
        }
        let was_interrupted =
            self.held.get_mut(&tid).is_some_and(|thread| std::mem::take(&mut thread.interrupted));
        match change {
            Change::Trapped | Change::Stepped => {}
            Change::Died => {
                // A process's first thread is the last to be reported, unless it had ended before.
                let pid = self.held.remove(&tid).map_or(tid, |thread| thread.pid);
                let lives =
                    self.held.contains_key(&pid) || self.held.values().any(|it| it.pid == pid);
                if pid == tid || !lives {
                    self.processes.remove(&pid);
                    self.gathered.remove(&pid);
                }
            }
            Change::Signalled(signal) => self.resume(tid, signal),
            Change::Paused => {
                self.set_paused(tid, true);
                sys::stay_paused(tid);
            }
            Change::Woken => {
                if was_interrupted {
                    sys::hide_interruption(tid);
                }
                if !is_new {
                    self.set_paused(tid, false);
                }
                match self.held.get_mut(&tid).filter(|it| self.gathered.contains(&it.pid)) {
                    Some(thread) => thread.parked = true,
                    None => self.resume(tid, 0),
                }
            }
            Change::Executed { former_tid } => {
                self.held.remove(&former_tid);
                self.held.insert(tid, HeldThread { pid: tid, ..HeldThread::default() });
                self.resume(tid, 0);
            }
            Change::Forked => self.resume(tid, 0),
        }
        let is_woken = change == Change::Woken && !is_new && !was_interrupted;
        Ok(is_woken || change == Change::Signalled(libc::SIGCONT))
    }

    fn set_paused(&mut self, tid: u32, paused: bool) {
        if let Some(process) = self.held.get(&tid).and_then(|it| self.processes.get_mut(&it.pid)) {
            process.paused = paused;
        }
    }

    pub fn caller(&mut self, tid: u32) -> &Caller {
        let HeldThread { pid, caller, .. } = self.held.entry(tid).or_default();
        caller.get_or_insert_with(|| Caller {
            process: processes::label(*pid),
            thread: processes::label(tid),
        })
    }

    pub fn have_pending_trap(&self) -> bool {
        let stop = 1 << (libc::SIGSTOP - 1);
        self.held.keys().filter_map(|tid| status(*tid)).any(|status| status.sigpnd & stop != 0)
    }

    /// Gets ready for the tracer's exit, and returns the processes that somebody else has stopped.
    pub fn part(&mut self) -> Vec<u32> {
        if !self.have_pending_trap() {
            // A SIGCONT would only disturb the target or end somebody's pause.
            self.processes.values().for_each(|process| process.dead_man.defuse());
        }
        self.processes.iter().filter(|(_, process)| process.paused).map(|(pid, _)| *pid).collect()
    }
}

/// Whether a seccomp filter sees the thread's calls. It can get one at any time.
pub fn is_sandboxed(tid: u32) -> bool {
    status(tid).is_some_and(|status| status.seccomp.is_some_and(|mode| mode != 0))
}

/// Succeeds if a thread that could not be seized needs no seizing.
fn explain_refusal(tid: u32, pid: u32, errno: Errno) -> Result<()> {
    let Some(status) = status(tid).filter(|status| !status.state.starts_with(['Z', 'X'])) else {
        return Ok(());
    };
    match status.tracerpid.cast_unsigned() {
        tracer if tracer == std::process::id() || errno == Errno::ESRCH => Ok(()),
        0 => bail!("cannot trace {}: {}", processes::label(pid), errno.desc()),
        tracer => bail!(Refusal::bad_request(
            format!("{} is already traced by {}", processes::label(pid), processes::label(tracer)),
            "detach that debugger, or wait for the other fault to end"
        )),
    }
}
