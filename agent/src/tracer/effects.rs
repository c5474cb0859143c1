//! What the tracer does to a call that has stopped for it.

use std::collections::HashMap;

use anyhow::Result;
use landfall_protocol::{CallEffect, Nanos, monotonic_now};

use super::{
    JobId,
    alter::{self, Rewrite, SavedRegisters, Skip, Transfer},
    files,
    job::Job,
    threads::Threads,
};
use crate::{
    arch::registers::{self, Call, Register, Trap},
    sys::{Cgroup, ptrace},
    target::Processes,
};

pub struct Effects {
    /// A traced thread can be moved out of the cgroup.
    cgroup: Option<Cgroup>,
    /// Threads that are kept waiting. One can wait for several jobs.
    holds: Vec<Hold>,
    /// By thread.
    altered: HashMap<u32, Altered>,
    /// The triggers that have caught their call, until they are reported.
    pub fired: Vec<(JobId, Nanos)>,
}

struct Hold {
    tid: u32,
    job: JobId,
    since: Nanos,
    until: Nanos,
}

/// A call that runs with other arguments than the program gave it.
struct Altered {
    job: JobId,
    saved: SavedRegisters,
    /// For a write that runs, and lands only if it takes some bytes: the call and its file.
    lands_on: Option<(Call, Option<String>)>,
}

enum Outcome {
    Landed,
    Spared,
    /// With the reason.
    Escaped(&'static str),
    /// The outcome is known when the call returns.
    Open,
}

/// A stopped call on its way past the jobs.
struct Stop<'a> {
    tid: u32,
    call: Option<Call>,
    is_entry: bool,
    /// A job has decided its result, which no other then changes.
    is_settled: bool,
    threads: &'a mut Threads,
}

impl Effects {
    pub fn new(target: &Processes) -> Self {
        let cgroup = target.as_cgroup().cloned();
        Self { cgroup, holds: Vec::new(), altered: HashMap::new(), fired: Vec::new() }
    }

    /// For a thread that is stepped, at the start or the end of any call.
    pub fn on_step(&mut self, tid: u32, jobs: &mut [Job], threads: &mut Threads) -> Result<()> {
        let Some(Altered { job, saved, lands_on }) = self.altered.remove(&tid) else {
            return self.on_entry(tid, 0, jobs, threads);
        };
        let was_whole = lands_on.as_ref().is_some_and(|it| alter::ended_before_cut(tid, &it.0));
        let result = saved.apply(tid);
        if let Some((job, (_, file))) = jobs.iter_mut().find(|it| it.id == job).zip(lands_on) {
            if result > Some(0) && !was_whole {
                job.stats.count_landing(&job.lease, file.as_deref(), threads.caller(tid));
            } else if result > Some(1) && job.effect == (CallEffect::Short { bytes: None }) {
                job.stats.count_escape("a copy asked for over twice its data, so give `bytes`");
            } else {
                job.stats.spared += 1;
            }
        }
        Ok(())
    }

    /// Offers a call that is about to run to the jobs that were armed from `since` on.
    fn on_entry(
        &mut self,
        tid: u32,
        since: Nanos,
        jobs: &mut [Job],
        threads: &mut Threads,
    ) -> Result<()> {
        let Some(call) = registers::entering_call(tid) else { return Ok(()) };
        let mut stop = Stop { tid, call: Some(call), is_entry: true, is_settled: false, threads };
        for job in jobs.iter_mut().filter(|job| job.before.contains(&call.syscall)) {
            let is_due = !stop.is_settled && job.is_live()? && job.lease.start >= since;
            if is_due && self.cgroup.as_ref().is_none_or(|cgroup| cgroup.holds(tid)) {
                self.offer(job, &mut stop);
            }
        }
        Ok(())
    }

    /// For a thread that a kernel program has stopped. Several jobs' traps make one stop.
    pub fn on_trap(&mut self, tid: u32, jobs: &mut [Job], threads: &mut Threads) -> Result<()> {
        let first_argument = || {
            let notes = jobs.iter_mut().filter_map(|job| job.take_note(tid));
            notes.max_by_key(|note| note.at).map(|note| note.first_argument)
        };
        let call = match registers::trap(tid, first_argument) {
            Ok(Trap::Returning(call)) => Some(call),
            Ok(Trap::Function) => None,
            Ok(Trap::Lost) => {
                jobs.iter_mut().for_each(|job| job.stats.traps_were_lost = true);
                return Ok(());
            }
            Err(_) => return Ok(()),
        };
        let mut stop = Stop { tid, call, is_entry: false, is_settled: false, threads };
        let wants =
            |job: &&mut Job| call.map_or(job.is_for_function, |it| job.after.contains(&it.syscall));
        for job in jobs.iter_mut().filter(wants) {
            // The job can have been armed and healed since the tracer last looked.
            if job.is_live()? || job.lease.start != 0 {
                job.stats.stops += 1;
                self.offer(job, &mut stop);
            }
        }
        Ok(())
    }

    fn offer(&mut self, job: &mut Job, stop: &mut Stop) {
        let (tid, call) = (stop.tid, stop.call);
        let files_of = |call: Call| files::of(tid, &call, job.selection.operands(call.syscall));
        let Some(files) = call.map_or(Some(Vec::new()), files_of) else { return };
        if let Some(file) = job.file_among(&files) {
            match if job.chooses_next() { self.apply(job, stop, file) } else { Outcome::Spared } {
                Outcome::Landed => {
                    job.stats.count_landing(&job.lease, file, stop.threads.caller(tid))
                }
                Outcome::Spared => job.stats.spared += 1,
                Outcome::Escaped(reason) => job.stats.count_escape(reason),
                Outcome::Open => {}
            }
        }
    }

    fn apply(&mut self, job: &mut Job, stop: &mut Stop, file: Option<&str>) -> Outcome {
        let (tid, now) = (stop.tid, monotonic_now());
        let synced_write = stop.call.filter(|it| job.selection.operands(it.syscall).only_synced);
        let until = match job.effect {
            CallEffect::Fail { .. } => {
                let has_run = synced_write.filter(|_| !stop.is_entry && !stop.is_settled);
                if has_run.is_some_and(|call| !alter::take_back_position(tid, &call)) {
                    return Outcome::Escaped(
                        "a copy or write that was also a sync could not be failed",
                    );
                }
                return self.settle(-(job.errno as i64), job, stop);
            }
            CallEffect::Lie if synced_write.is_some() => {
                return self.rewrite(job, (stop, file), |call| alter::unsync(tid, call));
            }
            CallEffect::Lie => return self.settle(0, job, stop),
            CallEffect::Short { bytes } => {
                return self.rewrite(job, (stop, file), |call| {
                    alter::shorten(tid, call, Transfer::Write, bytes)
                });
            }
            CallEffect::ShortRead { bytes } => {
                return self.rewrite(job, (stop, file), |call| {
                    alter::shorten(tid, call, Transfer::Read, bytes)
                });
            }
            _ if job.ended_at.is_some() => return Outcome::Spared,
            CallEffect::Slow { by } => {
                let others = self.holds.iter().filter(|it| it.tid == tid && it.until != Nanos::MAX);
                others.map(|hold| hold.until).fold(now, Nanos::max) + by
            }
            CallEffect::Hold { .. } => {
                self.fired.push((job.id, now));
                Nanos::MAX
            }
        };
        self.holds.push(Hold { tid, job: job.id, since: now, until });
        Outcome::Landed
    }

    fn rewrite(
        &mut self,
        job: &Job,
        (stop, file): (&mut Stop, Option<&str>),
        change: impl FnOnce(&Call) -> Rewrite,
    ) -> Outcome {
        let Some(call) = stop.call else { return Outcome::Spared };
        match change(&call) {
            Rewrite::Done(saved) => {
                stop.is_settled = true;
                let lands_on = Some((call, file.map(Into::into)));
                self.altered.insert(stop.tid, Altered { job: job.id, saved, lands_on });
                Outcome::Open
            }
            Rewrite::Spared => Outcome::Spared,
            Rewrite::Impossible(reason) => Outcome::Escaped(reason),
        }
    }

    fn settle(&mut self, result: i64, job: &mut Job, stop: &mut Stop) -> Outcome {
        let (tid, result) = (stop.tid, result.cast_unsigned());
        if std::mem::replace(&mut stop.is_settled, true) {
            return Outcome::Spared;
        }
        let Some(call) = stop.call.filter(|_| stop.is_entry) else {
            return registers::set(tid, Register::Result, result)
                .map_or(Outcome::Spared, |()| Outcome::Landed);
        };
        match alter::skip(tid, &call, result) {
            Skip::Plain => Outcome::Landed,
            Skip::ThreadDied => Outcome::Spared,
            Skip::Blocked => {
                job.stats.met_seccomp_filter = true;
                Outcome::Escaped("a seccomp filter kept a call from being skipped")
            }
            Skip::BadArgument(saved) => {
                job.stats.met_seccomp_filter = true;
                self.altered.insert(tid, Altered { job: job.id, saved, lands_on: None });
                Outcome::Landed
            }
        }
    }

    pub fn keeps_waiting(&self, tid: u32) -> bool {
        self.holds.iter().any(|hold| hold.tid == tid)
    }

    pub fn next_release(&self) -> Option<Nanos> {
        self.holds.iter().map(|hold| hold.until).min()
    }

    /// Resumes the threads that have waited long enough, or whose job has ended.
    pub fn release(&mut self, jobs: &mut [Job], threads: &mut Threads) -> Result<()> {
        let now = monotonic_now();
        let has_ended = |id| jobs.iter().all(|job| job.id != id || job.ended_at.is_some());
        let over: Vec<_> =
            self.holds.extract_if(.., |it| it.until <= now || has_ended(it.job)).collect();
        for (position, hold @ Hold { tid, since, until, .. }) in over.iter().enumerate() {
            hold.count(now, jobs);
            if over[..position].iter().any(|it| it.tid == *tid) {
                continue;
            }
            // The fault that a trigger has set off is due to its very call.
            if *until == Nanos::MAX && !self.altered.contains_key(tid) {
                self.on_entry(*tid, *since, jobs, threads)?;
            }
            if !self.keeps_waiting(*tid) {
                threads.resume(*tid, 0);
            }
        }
        Ok(())
    }

    /// For a thread that has ended. Its call was held until now, or has taken nothing.
    pub fn forget(&mut self, tid: u32, jobs: &mut [Job]) {
        let now = monotonic_now();
        self.holds.extract_if(.., |hold| hold.tid == tid).for_each(|hold| hold.count(now, jobs));
        let open = self.altered.remove(&tid).filter(|altered| altered.lands_on.is_some());
        if let Some(job) = open.and_then(|open| jobs.iter_mut().find(|it| it.id == open.job)) {
            job.stats.spared += 1;
        }
    }

    pub fn has_saved_registers(&self) -> bool {
        !self.altered.is_empty()
    }

    /// A write can wait for ever. Interrupted, it returns for its repair, and is then made again.
    pub fn interrupt_altered_calls(&self, jobs: &[Job]) {
        let has_ended = |id| jobs.iter().all(|job| job.id != id || job.ended_at.is_some());
        let overdue = self.altered.iter().filter(|(_, altered)| has_ended(altered.job));
        overdue.for_each(|(tid, _)| _ = ptrace::interrupt(*tid));
    }
}

impl Hold {
    fn count(&self, now: Nanos, jobs: &mut [Job]) {
        let own = jobs.iter_mut().filter(|job| job.id == self.job);
        own.for_each(|job| job.stats.count_hold(now - self.since));
    }
}
