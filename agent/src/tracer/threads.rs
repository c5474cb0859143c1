//! The traced threads. All that happens to them, except a trap or a step, is passed on as if nobody
//! were tracing.

use std::collections::{HashMap, HashSet, hash_map::Entry};

use anyhow::{Result, bail};
use landfall_protocol::Refusal;
use nix::errno::Errno;

use super::stats::Caller;
use crate::{
    arch::interruption::Interruption,
    sys::{
        DeadManSwitch,
        proc::{self, status},
        ptrace::{self, Change},
    },
};

#[derive(Default)]
pub struct Threads {
    traced: HashMap<u32, TracedThread>,
    processes: HashMap<u32, TracedProcess>,
    /// Each thread stops at the start and the end of every call.
    stepping: bool,
    /// Processes whose threads are to stay stopped until they are released.
    stopping: HashSet<u32>,
}

/// The threads of a process, none of which can run.
pub struct StoppedThreads {
    pub threads: Vec<u32>,
    /// The threads that are stopped where they can make a remote syscall.
    parked: Vec<u32>,
    borrowed: Option<u32>,
}

impl StoppedThreads {
    /// Only one thread can be borrowed. The borrower leaves it in a new stop.
    pub fn borrow(&mut self, is_fit: impl Fn(&u32) -> bool) -> Option<u32> {
        let tid = std::mem::take(&mut self.parked).into_iter().find(is_fit)?;
        Some(*self.borrowed.insert(tid))
    }
}

#[derive(Default)]
struct TracedThread {
    pid: u32,
    /// Found when it is first needed, since threads name themselves after they start.
    caller: Option<Caller>,
    /// The tracer has asked it to stop, and it has not yet.
    interrupted: bool,
    interruption: Interruption,
    /// The thread has stopped, and stays so until its process is released.
    parked: bool,
}

impl TracedThread {
    fn interrupt(&mut self, tid: u32) {
        if !self.interrupted {
            self.interruption.begin(tid);
        }
        self.interrupted = ptrace::interrupt(tid).is_ok();
    }
}

struct TracedProcess {
    dead_man: DeadManSwitch,
    /// Stopped by somebody else's signal.
    paused: bool,
}

impl Threads {
    /// Seizes those threads of `members` that are not traced yet, and says how many they were.
    pub fn seize(&mut self, members: &[u32]) -> Result<usize> {
        let before = self.traced.len();
        for &pid in members {
            for tid in proc::threads(pid).map(|task| task.tid.cast_unsigned()) {
                if !self.traced.contains_key(&tid) {
                    match ptrace::seize(tid) {
                        Ok(()) => self.hold(tid, pid, self.stepping)?,
                        Err(errno) => explain_refusal(tid, pid, errno)?,
                    }
                }
            }
        }
        Ok(self.traced.len() - before)
    }

    /// For processes that no traced process started, such as a node that was restarted. A process
    /// that cannot be seized is left out.
    pub fn seize_newcomers(&mut self, members: &[u32]) {
        const MAX_PASSES: usize = 10;
        for pid in members {
            let passes = if self.holds(*pid) { 0 } else { MAX_PASSES };
            _ = (0..passes).all(|_| self.seize(&[*pid]).is_ok_and(|seized| seized > 0));
        }
    }

    fn hold(&mut self, tid: u32, pid: u32, interrupt: bool) -> Result<()> {
        if let Entry::Vacant(slot) = self.processes.entry(pid) {
            slot.insert(TracedProcess { dead_man: DeadManSwitch::new(pid)?, paused: false });
        }
        let mut thread = TracedThread { pid, ..TracedThread::default() };
        if interrupt {
            thread.interrupt(tid);
        }
        self.traced.insert(tid, thread);
        Ok(())
    }

    /// A running thread has to stop once before it can be stepped.
    pub fn set_stepping(&mut self, stepping: bool) {
        if stepping && !self.stepping {
            self.traced
                .iter_mut()
                .filter(|(_, it)| !it.parked)
                .for_each(|(tid, it)| it.interrupt(*tid));
        }
        self.stepping = stepping;
    }

    /// A thread of a process under `stop_all` stops again before its next instruction.
    pub fn resume(&mut self, tid: u32, signal: libc::c_int) {
        if let Some(thread) = self.traced.get_mut(&tid).filter(|it| self.stopping.contains(&it.pid))
        {
            thread.interrupt(tid);
        }
        ptrace::resume(tid, signal, self.stepping);
    }

    pub fn processes(&self) -> impl Iterator<Item = u32> {
        self.processes.keys().copied()
    }

    pub fn process_of(&self, tid: u32) -> Option<u32> {
        self.traced.get(&tid).map(|thread| thread.pid)
    }

    pub fn holds(&self, pid: u32) -> bool {
        self.processes.contains_key(&pid)
    }

    pub fn is_paused(&self, pid: u32) -> bool {
        self.processes.get(&pid).is_some_and(|process| process.paused)
    }

    pub fn stop_all(&mut self, pid: u32) {
        self.stopping.insert(pid);
        for (tid, thread) in self.traced.iter_mut().filter(|(_, it)| it.pid == pid && !it.parked) {
            thread.interrupt(*tid);
        }
    }

    /// `None` until all threads of a process under `stop_all` have stopped. A thread that `waits`
    /// is kept stopped by a fault.
    pub fn stopped(&self, pid: u32, waits: impl Fn(u32) -> bool) -> Option<StoppedThreads> {
        let mut stopped =
            StoppedThreads { threads: Vec::new(), parked: Vec::new(), borrowed: None };
        let has_ended = || proc::stat(pid).is_some_and(|stat| stat.state == 'Z');
        for (&tid, thread) in self.traced.iter().filter(|(_, thread)| thread.pid == pid) {
            if thread.parked || waits(tid) {
                stopped.threads.push(tid);
                stopped.parked.extend(thread.parked.then_some(tid));
            } else if tid != pid || !has_ended() {
                return None;
            }
        }
        (!stopped.threads.is_empty()).then_some(stopped)
    }

    /// Says whether a thread was borrowed.
    pub fn take_back(&mut self, stopped: StoppedThreads) -> bool {
        let Some(tid) = stopped.borrowed else { return false };
        let Some(thread) = self.traced.get_mut(&tid) else { return false };
        thread.interruption.after_remote_call(tid);
        (thread.parked, thread.interrupted) = (false, true);
        true
    }

    pub fn release(&mut self, pid: u32) {
        self.stopping.remove(&pid);
        for (tid, thread) in self.traced.iter_mut().filter(|(_, it)| it.pid == pid && it.parked) {
            thread.parked = false;
            ptrace::resume(*tid, 0, self.stepping);
        }
    }

    /// Deals with a change, except that a trapped or stepped thread stays stopped. True if the
    /// change was a SIGCONT, which discards pending traps.
    pub fn follow(&mut self, tid: u32, change: Change) -> Result<bool> {
        // A new thread stops once before its first instruction, so it is traced before any trap.
        let is_new = change != Change::Died && !self.traced.contains_key(&tid);
        if is_new && let Some(status) = status(tid) {
            self.hold(tid, status.tgid.cast_unsigned(), false)?;
        }
        let was_interrupted =
            self.traced.get_mut(&tid).is_some_and(|thread| std::mem::take(&mut thread.interrupted));
        match change {
            Change::Trapped | Change::Stepped => {}
            Change::Died => {
                // A process's first thread is the last to be reported, unless it had ended before.
                let pid = self.traced.remove(&tid).map_or(tid, |thread| thread.pid);
                let lives =
                    self.traced.contains_key(&pid) || self.traced.values().any(|it| it.pid == pid);
                if pid == tid || !lives {
                    self.processes.remove(&pid);
                    self.stopping.remove(&pid);
                }
            }
            Change::Signalled(signal) => {
                if let Some(thread) = self.traced.get_mut(&tid) {
                    thread.interruption.yield_to(tid, signal);
                }
                self.resume(tid, signal);
            }
            Change::Paused => {
                self.set_paused(tid, true);
                ptrace::stay_paused(tid);
            }
            Change::Woken => {
                if let Some(thread) = self.traced.get_mut(&tid).filter(|_| was_interrupted) {
                    thread.interruption.hide(tid);
                }
                if !is_new {
                    self.set_paused(tid, false);
                }
                match self.traced.get_mut(&tid).filter(|it| self.stopping.contains(&it.pid)) {
                    Some(thread) => thread.parked = true,
                    None => self.resume(tid, 0),
                }
            }
            Change::Executed { former_tid } => {
                self.traced.remove(&former_tid);
                self.traced.insert(tid, TracedThread { pid: tid, ..TracedThread::default() });
                self.resume(tid, 0);
            }
            Change::Forked => self.resume(tid, 0),
        }
        let is_woken = change == Change::Woken && !is_new && !was_interrupted;
        Ok(is_woken || change == Change::Signalled(libc::SIGCONT))
    }

    fn set_paused(&mut self, tid: u32, paused: bool) {
        if let Some(process) = self.traced.get(&tid).and_then(|it| self.processes.get_mut(&it.pid))
        {
            process.paused = paused;
        }
    }

    pub fn caller(&mut self, tid: u32) -> &Caller {
        let TracedThread { pid, caller, .. } = self.traced.entry(tid).or_default();
        caller
            .get_or_insert_with(|| Caller { process: proc::label(*pid), thread: proc::label(tid) })
    }

    /// Whether a thread has yet to make the stop that the tracer asked for. If the tracer left now,
    /// nobody would hide the `EINTR` of that thread's call.
    pub fn have_pending_interrupt(&self) -> bool {
        self.traced.values().any(|thread| thread.interrupted)
    }

    pub fn have_pending_trap(&self) -> bool {
        let stop = 1 << (libc::SIGSTOP - 1);
        self.traced.keys().filter_map(|tid| status(*tid)).any(|status| status.sigpnd & stop != 0)
    }

    /// Gets ready for the tracer's exit, and returns the processes that somebody else has stopped.
    pub fn prepare_exit(&mut self) -> Vec<u32> {
        if !self.have_pending_trap() {
            // A SIGCONT would only disturb the target or end somebody's pause.
            self.processes.values().for_each(|process| process.dead_man.disarm());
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
        0 => bail!("cannot trace {}: {}", proc::label(pid), errno.desc()),
        tracer => bail!(Refusal::bad_request(
            format!("{} is already traced by {}", proc::label(pid), proc::label(tracer)),
            "detach that debugger, or wait for the other fault to end"
        )),
    }
}
