//! The threads that the tracer holds. All that happens to them, except a trap, is passed on
//! as if nobody were tracing.

use std::collections::{HashMap, hash_map::Entry};

use anyhow::{Result, bail};
use landfall_protocol::Refusal;
use nix::errno::Errno;
use procfs::process::{Process, Status};

use super::{
    deadman::DeadMan,
    sys::{self, Change},
};
use crate::processes::{self, Processes};

#[derive(Default)]
pub struct Threads {
    /// Each thread's process.
    held: HashMap<u32, u32>,
    processes: HashMap<u32, HeldProcess>,
    pub deaths: u64,
    /// SIGCONT discards pending traps.
    pub saw_continue: bool,
}

struct HeldProcess {
    dead_man: DeadMan,
    label: String,
    /// Stopped by somebody else's signal.
    paused: bool,
}

impl Threads {
    /// Seizes the target's threads that are not held yet, and says how many those were.
    pub fn seize(&mut self, target: &Processes) -> Result<usize> {
        let before = self.held.len();
        for pid in target.list()? {
            let tasks = Process::new(pid.cast_signed()).and_then(|process| process.tasks());
            for tid in tasks.into_iter().flatten().flatten().map(|task| task.tid.cast_unsigned()) {
                if !self.held.contains_key(&tid) {
                    match sys::seize(tid) {
                        Ok(()) => self.hold(tid, pid)?,
                        Err(errno) => explain_refusal(tid, pid, errno)?,
                    }
                }
            }
        }
        Ok(self.held.len() - before)
    }

    fn hold(&mut self, tid: u32, pid: u32) -> Result<()> {
        if let Entry::Vacant(slot) = self.processes.entry(pid) {
            let (dead_man, label) = (DeadMan::new(pid)?, processes::label(pid));
            slot.insert(HeldProcess { dead_man, label, paused: false });
        }
        self.held.insert(tid, pid);
        Ok(())
    }

    /// Deals with a change, unless it is a trap: then the thread stays stopped and this is true.
    pub fn follow(&mut self, tid: u32, change: Change) -> Result<bool> {
        // A new thread stops once before its first instruction, so it is held before any trap.
        let is_new = change != Change::Died && !self.held.contains_key(&tid);
        if is_new && let Some(status) = status(tid) {
            self.hold(tid, status.tgid.cast_unsigned())?;
        }
        match change {
            Change::Trapped => return Ok(true),
            Change::Died => {
                self.deaths += 1;
                self.held.remove(&tid);
                // A process's first thread is the last to be reported.
                self.processes.remove(&tid);
            }
            Change::Signalled(signal) => {
                self.saw_continue |= signal == libc::SIGCONT;
                sys::resume(tid, signal);
            }
            Change::Paused => {
                self.change_process(tid, |process| process.paused = true);
                sys::stay_paused(tid);
            }
            Change::Woken => {
                self.saw_continue |= !is_new;
                self.change_process(tid, |process| process.paused &= is_new);
                sys::resume(tid, 0);
            }
            Change::Executed { former_tid } => {
                if former_tid != tid {
                    self.held.remove(&former_tid);
                }
                self.change_process(tid, |process| process.label = processes::label(tid));
                sys::resume(tid, 0);
            }
            Change::Forked => sys::resume(tid, 0),
        }
        Ok(false)
    }

    fn change_process(&mut self, tid: u32, change: impl FnOnce(&mut HeldProcess)) {
        if let Some(process) = self.held.get(&tid).and_then(|pid| self.processes.get_mut(pid)) {
            change(process);
        }
    }

    /// The name of a thread's process.
    pub fn label(&self, tid: u32) -> String {
        let process = self.held.get(&tid).and_then(|pid| self.processes.get(pid));
        process.map_or_else(|| tid.to_string(), |process| process.label.clone())
    }

    pub fn paused(&self) -> Vec<u32> {
        self.processes.iter().filter(|(_, process)| process.paused).map(|(pid, _)| *pid).collect()
    }

    pub fn have_pending_trap(&self) -> bool {
        let stop = 1 << (libc::SIGSTOP - 1);
        self.held.keys().filter_map(|tid| status(*tid)).any(|status| status.sigpnd & stop != 0)
    }

    /// With no trap under way, a SIGCONT would only disturb the target or end somebody's pause.
    pub fn defuse(&mut self) {
        self.processes.values().for_each(|process| process.dead_man.defuse());
    }
}

fn status(tid: u32) -> Option<Status> {
    Process::new(tid.cast_signed()).ok()?.status().ok()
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
            "detach that debugger, or wait for the other syscall fault to end"
        )),
    }
}
