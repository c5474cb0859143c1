//! A clock fault in the tracer: sends the clock calls of every traced process to a stub, and at the
//! end sends them back.
//!
//! A fork inherits the stub and its page. A new program gets its own before its first instruction.
//! A vDSO is changed only while all threads of its process are stopped. The threads are stepped
//! from call to call meanwhile, so that their [waits] follow the wrong clock.

mod member;
mod page;
mod remote_syscall;
mod tally;
mod time_calls;
mod trajectory;
mod vdso;
mod waits;

use std::collections::HashMap;

use anyhow::{Context, Result};
use landfall_protocol::{ClockFault, Nanos, monotonic_now, nanos};

use self::{
    member::Member,
    tally::{Notes, Tally, Window},
    trajectory::Trajectory,
    vdso::Vdso,
    waits::{Clocks, Waits},
};
use super::{JobId, TICK, effects::Effects, job::Job, threads::Threads};
use crate::{
    arch::vdso_patch::Patch,
    safety::{FreezeTimer, helper},
    sys::{Cgroup, identity, proc, ptrace::Change},
    target::Processes,
};

pub struct Skew {
    pub job: JobId,
    /// A traced process can be moved out of the cgroup, and back.
    cgroup: Option<Cgroup>,
    members: HashMap<u32, Member>,
    /// Processes in the cgroup that the tracer does not hold, each with when it was first seen.
    untraced: HashMap<u32, Nanos>,
    shared: Shared,
    waits: Waits,
    planned_end: Nanos,
}

/// What all members work with.
struct Shared {
    fault: ClockFault,
    patch: Patch,
    tally: Tally,
    notes: Notes,
    window: Option<Window>,
    is_ending: bool,
}

impl Skew {
    pub fn new(job: JobId, fault: ClockFault, target: &Processes) -> Result<Self> {
        let patch = Patch::of(Vdso::of(std::process::id()).context("the agent")?.read()?)?;
        let (members, untraced, tally, notes, window, is_ending) = Default::default();
        let shared = Shared { fault, patch, tally, notes, window, is_ending };
        let (cgroup, waits) = (target.as_cgroup().cloned(), Waits::default());
        Ok(Self { job, cgroup, members, untraced, shared, waits, planned_end: 0 })
    }

    /// A process for which there is still something to do now.
    pub fn unsettled(&self, threads: &Threads) -> Option<u32> {
        let is_done = |member: &Member| member.is_settled || member.is_paused_or_frozen;
        threads.processes().find(|pid| !self.members.get(pid).is_some_and(is_done))
    }

    pub fn is_healed(&self, threads: &Threads) -> bool {
        let is_restored = self.catches_up_for().is_some() || !self.waits.have_saved_registers();
        self.shared.is_ending && self.unsettled(threads).is_none() && is_restored
    }

    /// For how much longer a monotonic clock is ahead, once the fault is over.
    pub fn catches_up_for(&self) -> Option<Nanos> {
        let now = monotonic_now();
        let pages = self.members.values().filter_map(|member| member.page(&self.shared));
        let ahead = pages.filter(|page| self.shared.is_ending && page.is_ahead_at(now));
        ahead.map(|page| page.is_true_at().saturating_sub(now)).max()
    }

    /// Whether the fault is over and no wait needs the tracer any more. Interrupts the waits that
    /// do.
    pub fn try_finish(&self) -> bool {
        let is_true = self.shared.is_ending && self.catches_up_for().is_none();
        if is_true && self.waits.have_saved_registers() {
            self.waits.interrupt_all();
            return false;
        }
        is_true
    }

    /// Why some process cannot have a wrong clock.
    pub fn failure(&self) -> Option<&String> {
        self.shared.notes.0.gaps.first()
    }

    /// For a thread that the tracer has yet to resume.
    pub fn note(&mut self, tid: u32, change: Change, threads: &mut Threads) {
        let pid = threads.process_of(tid).unwrap_or(tid);
        match change {
            Change::Executed { .. } => {
                self.waits.forget(tid);
                self.members.insert(tid, Member::at_exec(tid, self.is_to_be_wrong(tid), threads));
            }
            Change::Died => self.waits.forget(tid),
            Change::Woken | Change::Paused if !self.shared.is_ending => {
                self.waits.restart_interrupted(tid);
                let wakes = change == Change::Woken && threads.is_paused(pid);
                if let Some(member) = self.members.get_mut(&pid).filter(|_| wakes) {
                    member.stop_on_resume(threads);
                }
            }
            Change::Stepped => self.on_step(tid, pid),
            _ => {}
        }
    }

    fn on_step(&mut self, tid: u32, pid: u32) {
        let member = self.members.get(&pid);
        let page = member.and_then(|member| member.page(&self.shared));
        // A process that has left the target is about to lose its stub.
        let is_inside = member.is_some_and(|member| member.is_to_be_wrong);
        let trajectory = |clock| {
            let trajectory = page?.trajectory(clock, monotonic_now())?;
            (is_inside || matches!(trajectory, Trajectory::CatchingUp { .. })).then_some(trajectory)
        };
        let clocks = Clocks {
            trajectory: &trajectory,
            vdso: member.map(|member| member.vdso.clone()).unwrap_or_default(),
            lease_deadline: page.map_or(0, |page| page.deadline()),
            planned_end: self.planned_end,
        };
        self.waits.on_step(tid, &clocks);
    }

    fn is_to_be_wrong(&self, pid: u32) -> bool {
        !self.shared.is_ending && self.cgroup.as_ref().is_none_or(|cgroup| cgroup.holds(pid))
    }

    /// Passes the lease on to the pages, and counts.
    pub fn follow(&mut self, job: &mut Job) {
        let (now, shared) = (monotonic_now(), &mut self.shared);
        let stage = |shared: &Shared| (shared.window.is_some(), shared.is_ending);
        let before = stage(shared);
        self.planned_end = job.lease.end;
        shared.window = match (shared.window, job.ended_at) {
            (None, None) => (job.lease.deadline != 0).then_some((now, job.lease.deadline)),
            (Some((start, _)), None) => Some((start, job.lease.deadline)),
            (window, Some(_)) => window.map(|(start, deadline)| (start, deadline.min(now))),
        };
        if let Some((start, deadline)) = shared.window {
            shared.tally.pages().for_each(|page| page.set_window(start, deadline));
        }
        shared.tally.collect(&job.lease, &mut job.stats);
        shared.tally.keep(self.members.values().filter_map(|member| member.token));
        if job.ended_at.is_some() {
            shared.is_ending = true;
            self.members.values_mut().for_each(|member| member.set_wrong(false, shared));
        }
        if stage(shared) != before {
            self.waits.interrupt_all();
        }
    }

    /// Given the processes that the cgroup has now, once the tracer has tried to seize them.
    pub fn update_members(&mut self, inside: &[u32], threads: &Threads) {
        let (now, shared) = (monotonic_now(), &mut self.shared);
        for (pid, member) in &mut self.members {
            member.set_wrong(!shared.is_ending && inside.contains(pid), shared);
        }
        let is_still_untraced = |pid: &u32| inside.contains(pid) && !threads.holds(*pid);
        for (pid, since) in self.untraced.extract_if(|pid, _| !is_still_untraced(pid)) {
            shared.notes.uncovered(pid, Some(since), shared.window);
        }
        // A fork is traced before its first stop is reported.
        let is_untraced = |pid| {
            proc::status(pid).is_some_and(|it| it.tracerpid.cast_unsigned() != std::process::id())
        };
        for pid in inside.iter().filter(|pid| !threads.holds(**pid) && is_untraced(**pid)) {
            self.untraced.entry(*pid).or_insert(now);
        }
    }

    pub fn advance(
        &mut self,
        threads: &mut Threads,
        effects: &Effects,
        timer: &FreezeTimer,
    ) -> Result<()> {
        self.members.retain(|pid, _| threads.holds(*pid));
        for pid in Vec::from_iter(threads.processes()) {
            let mut member = self.members.remove(&pid).unwrap_or_else(|| self.newcomer(pid));
            if !member.is_settled {
                timer.postpone()?;
                member.advance(&mut self.shared, threads, effects);
            }
            self.members.insert(pid, member);
        }
        Ok(())
    }

    /// A process that the agent is starting waits for the tracer. Any other may have run since the
    /// last look.
    fn newcomer(&self, pid: u32) -> Member {
        let program = identity(format!("/proc/{pid}/exe").as_ref()).ok();
        let waits = program == identity(&helper::program()).ok();
        Member::new(pid, self.is_to_be_wrong(pid), (!waits).then(|| monotonic_now() - nanos(TICK)))
    }

    /// Releases every process, and completes the job's statistics.
    pub fn finish(&mut self, job: &mut Job, threads: &mut Threads) {
        self.follow(job);
        let (mut notes, window) = (std::mem::take(&mut self.shared.notes), self.shared.window);
        self.untraced.drain().for_each(|(pid, since)| notes.uncovered(pid, Some(since), window));
        for (&pid, member) in &mut self.members {
            threads.release(pid);
            if !member.is_settled && member.token.is_some() {
                notes.left_redirected(pid);
            }
            member.is_settled = true;
        }
        notes.0.read_back = self.shared.tally.read_back();
        notes.0.escaped = self.waits.escaped();
        job.stats.notes = notes.0;
    }
}
