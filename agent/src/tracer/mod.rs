//! The tracer: a process of its own that traces a target's threads for all its syscall and clock
//! faults.
//!
//! The tracer is never the target's parent, because waiting for any child would steal exit
//! statuses. It detaches by exiting, because interrupting and detaching threads would make their
//! calls fail with EINTR. Whenever and however it dies, its dead-man switches resume the target.

mod alter;
mod clock;
mod effects;
mod files;
mod job;
pub mod stats;
mod supervisor;
mod threads;
mod write_unit;

use std::{
    fs::File,
    io,
    os::fd::AsFd,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use landfall_protocol::{CallFault, ClockFault, Nanos, Refusal, frame, monotonic_now, nanos};
use nix::sys::{
    signal::{SigSet, Signal},
    signalfd::{SfdFlags, SignalFd},
};
use serde::{Deserialize, Serialize};

use self::{clock::Skew, effects::Effects, job::Job, threads::Threads};
pub use self::{
    job::{choice, choice_among},
    stats::JobStats,
    supervisor::{JobHandle, OnFire, Tracers},
};
use crate::{
    safety::{FreezeTimer, HelperProgram, to_refusal},
    sys::{
        proc,
        ptrace::{self, Change},
        readable, unbuffered,
    },
    target::Processes,
};

/// How often the tracer looks at the leases, and for processes that have entered a cgroup.
const TICK: Duration = Duration::from_millis(10);
const REPORT_INTERVAL: Duration = Duration::from_millis(100);
/// After the last trap is possible, the traps under way still have to arrive.
const DRAIN: Duration = Duration::from_millis(30);
const LONGEST_DRAIN: Duration = Duration::from_secs(1);
/// For all processes to take a clock fault's stub.
const SKEW_TIMEOUT: Duration = Duration::from_secs(10);
const HIGHEST_PRIORITY: i32 = -20;

pub type JobId = u64;

/// The frames on the tracer's stdin, after one that holds the target's [`Processes`].
#[derive(Serialize, Deserialize)]
pub enum Request {
    Begin(JobId, Assignment),
    /// The job's lease has been armed. The answer is `Ready`, once the tracer acts on that.
    CheckLease(JobId),
    End(JobId),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Assignment {
    pub task: Task,
    pub cookie: u64,
    pub lease_map: u32,
    /// Where the kernel program, if there is one, leaves a note of each call that it traps.
    pub notes_map: Option<u32>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Task {
    Calls(CallFault),
    Function { nth: Option<u64> },
    Clock(ClockFault),
}

/// The frames on the tracer's stdout, each after its job's id.
#[derive(Serialize, Deserialize)]
pub enum Progress {
    Ready,
    Refused(Refusal),
    Fired(Nanos),
    Counted(Box<JobStats>),
}

struct Tracer {
    target: Processes,
    /// `None` once the agent is gone.
    requests: Option<File>,
    output: File,
    threads: Threads,
    jobs: Vec<Job>,
    effects: Effects,
    /// For the one job that is about clocks. It outlasts the job while a monotonic clock is ahead.
    skew: Option<Skew>,
    child_signals: SignalFd,
    timer: FreezeTimer,
    reported_at: Instant,
}

pub const TRACER: HelperProgram = HelperProgram { name: "tracer", run };

/// Returns, and so frees the target, when its last job is over.
fn run() -> Result<()> {
    // Stopped threads wait for it, so it must not wait behind the target's busy ones.
    _ = rustix::process::setpriority_process(None, HIGHEST_PRIORITY);
    let mut requests = unbuffered(io::stdin())?;
    let child_signal = SigSet::from(Signal::SIGCHLD);
    child_signal.thread_block()?;
    let target: Processes = frame::read(&mut requests)?.context("no target")?;
    let mut tracer = Tracer {
        effects: Effects::new(&target),
        target,
        requests: Some(requests),
        output: unbuffered(io::stdout())?,
        threads: Threads::default(),
        jobs: Vec::new(),
        skew: None,
        child_signals: SignalFd::with_flags(&child_signal, SfdFlags::SFD_NONBLOCK)?,
        timer: FreezeTimer::start()?,
        reported_at: Instant::now(),
    };
    tracer.take_request()?;
    while tracer.has_work() {
        tracer.tick()?;
    }
    Ok(())
}

impl Tracer {
    fn has_work(&self) -> bool {
        !self.jobs.is_empty() || self.skew.is_some()
    }

    fn take_request(&mut self) -> Result<()> {
        match self.requests.as_mut().and_then(|requests| frame::read(requests).ok()?) {
            Some(Request::Begin(id, assignment)) => {
                let refusal = self.begin(id, &assignment).err().map(|it| to_refusal(&it));
                self.send(id, refusal.map_or(Progress::Ready, Progress::Refused));
            }
            Some(Request::End(id)) => {
                for job in self.jobs.iter_mut().filter(|job| job.id == id) {
                    job.check_lease()?;
                    job.end();
                }
            }
            Some(Request::CheckLease(id)) => {
                self.check_leases()?;
                self.send(id, Progress::Ready);
            }
            None => {
                self.requests = None;
                self.jobs.iter_mut().for_each(Job::abandon);
            }
        }
        Ok(())
    }

    fn begin(&mut self, id: JobId, assignment: &Assignment) -> Result<()> {
        let mut job = Job::new(id, assignment)?;
        if job.is_for_function && self.jobs.iter().any(|other| other.is_for_function) {
            let cause = "the target already has a trigger on a function";
            bail!(Refusal::bad_request(cause, "let one fire before the next begins"));
        }
        let skew = match assignment.task {
            Task::Clock(_) if self.skew.is_some() => {
                let left = self.skew.as_ref().and_then(Skew::catches_up_for);
                let cause = left.map_or("the target already has a clock fault".into(), |left| {
                    format!("an earlier fault keeps it wrong for {:.1} s more", left as f64 / 1e9)
                });
                bail!(Refusal::bad_request(cause, "let one end before the next begins"));
            }
            Task::Clock(fault) => Some(Skew::new(id, fault, &self.target)?),
            _ => None,
        };
        self.timer.postpone()?;
        ptrace::announce(assignment.cookie);
        // Threads that start meanwhile are caught by the next pass, or by a parent already traced.
        while self.threads.seize(&self.target.list()?)? > 0 {
            self.timer.postpone()?;
        }
        for other in &mut self.jobs {
            let overlaps = other.after.iter().any(|call| job.after.contains(call));
            other.stats.shared_traps |= overlaps;
            job.stats.shared_traps |= overlaps;
        }
        self.jobs.push(job);
        self.update_stepping();
        skew.map_or(Ok(()), |skew| self.install(skew))
    }

    /// If some process cannot take it, the job ends, which restores the others.
    fn install(&mut self, skew: Skew) -> Result<()> {
        let (id, began) = (skew.job, Instant::now());
        self.skew = Some(skew);
        self.update_stepping();
        let failure = loop {
            self.timer.postpone()?;
            self.serve(Duration::from_millis(1))?;
            let skew = self.skew.as_ref().expect("only a tick ends it");
            match (skew.failure(), skew.unsettled(&self.threads)) {
                (Some(failure), _) => break failure.clone(),
                (None, None) => return Ok(()),
                (None, Some(pid)) if began.elapsed() > SKEW_TIMEOUT => {
                    let cause = "has a thread that does not stop, or a signal's frame on a stack \
                                 that leads into the first bytes of a clock function";
                    break format!("{} {cause}", proc::label(pid));
                }
                _ => {}
            }
        };
        self.jobs.iter_mut().filter(|job| job.id == id).for_each(Job::end);
        bail!(failure)
    }

    fn check_leases(&mut self) -> Result<()> {
        for job in &mut self.jobs {
            job.check_lease()?;
            if let Some(skew) = self.skew.as_mut().filter(|skew| skew.job == job.id) {
                skew.follow(job);
            }
        }
        Ok(())
    }

    fn tick(&mut self) -> Result<()> {
        self.timer.postpone()?;
        self.check_leases()?;
        let cgroup = self.target.as_cgroup().filter(|_| !self.jobs.is_empty());
        if let Some(Ok(members)) = cgroup.map(|cgroup| cgroup.processes()) {
            // The syscalls of a process that cannot be seized are counted as escaped.
            self.threads.seize_newcomers(&members);
            self.skew.iter_mut().for_each(|skew| skew.update_members(&members, &self.threads));
        }
        self.effects.interrupt_altered_calls(&self.jobs);
        self.update_stepping();
        let drained = self.drained();
        let has_request = self.serve(if drained.is_empty() { TICK } else { Duration::ZERO })?;
        drained.into_iter().for_each(|id| self.complete(id));
        let is_over =
            |skew: &mut Skew| skew.try_finish() && self.jobs.iter().all(|it| it.id != skew.job);
        if self.skew.take_if(is_over).is_some() && self.jobs.is_empty() {
            self.threads.prepare_exit();
        }
        if self.reported_at.elapsed() >= REPORT_INTERVAL {
            self.reported_at = Instant::now();
            for job in self.jobs.iter().filter(|job| job.stats.hits.landed + job.stats.spared > 0) {
                self.send(job.id, Progress::Counted(Box::new(job.stats.clone())));
            }
        }
        if has_request && self.has_work() { self.take_request() } else { Ok(()) }
    }

    fn update_stepping(&mut self) {
        let steps = |job: &Job| job.ended_at.is_none() && !job.before.is_empty();
        let is_needed = self.skew.is_some() || self.effects.has_saved_registers();
        self.threads.set_stepping(is_needed || self.jobs.iter().any(steps));
    }

    /// The ended jobs for which no trap is under way any more, except those that have stopped.
    fn drained(&self) -> Vec<JobId> {
        let ended_for =
            |job: &Job, span| job.ended_at.is_some_and(|at| monotonic_now() >= at + nanos(span));
        let is_quiet = || {
            !self.threads.have_pending_trap()
                && !self.threads.have_pending_interrupt()
                && !self.effects.has_saved_registers()
        };
        let is_drained = |job: &&Job| match self.skew.as_ref().filter(|skew| skew.job == job.id) {
            Some(skew) => ended_for(job, SKEW_TIMEOUT) || skew.is_healed(&self.threads),
            None => ended_for(job, LONGEST_DRAIN) || (ended_for(job, DRAIN) && is_quiet()),
        };
        self.jobs.iter().filter(is_drained).map(|job| job.id).collect()
    }

    fn complete(&mut self, id: JobId) {
        let Some(mut job) = self.jobs.extract_if(.., |job| job.id == id).next() else { return };
        if let Some(skew) = self.skew.as_mut().filter(|skew| skew.job == id) {
            skew.finish(&mut job, &mut self.threads);
            job.stats.lingers = !skew.try_finish();
            self.skew.take_if(|_| !job.stats.lingers);
        }
        if job.stats.lingers {
            // Whoever reads the agent's errors to their end would wait for the tracer.
            _ = File::create("/dev/null").map(nix::unistd::dup2_stderr);
        }
        let stopped_at_exit = (!self.has_work()).then(|| self.threads.prepare_exit());
        let stats = JobStats { complete: true, stopped_at_exit, ..job.stats };
        self.send(id, Progress::Counted(Box::new(stats)));
    }

    /// Handles the target's stops for a while, or until a request has come, and says which.
    fn serve(&mut self, span: Duration) -> Result<bool> {
        let deadline = monotonic_now() + nanos(span);
        loop {
            self.child_signals.read_signal()?;
            // All are collected before any is resumed, or the first threads could starve the rest.
            let changes: Vec<_> = std::iter::from_fn(ptrace::next_change).collect();
            changes.into_iter().try_for_each(|(tid, change)| self.on_change(tid, change))?;
            self.effects.release(&mut self.jobs, &mut self.threads)?;
            if let Some(skew) = &mut self.skew {
                skew.advance(&mut self.threads, &self.effects, &self.timer)?;
            }
            for (id, at) in std::mem::take(&mut self.effects.fired) {
                self.send(id, Progress::Fired(at));
            }

            let now = monotonic_now();
            let wake_at = self.effects.next_release().map_or(deadline, |at| at.min(deadline));
            let signals = self.child_signals.as_fd();
            let inputs = [signals, self.requests.as_ref().map_or(signals, AsFd::as_fd)];
            let timeout = Duration::from_nanos(wake_at.saturating_sub(now));
            let has_request = readable(inputs, Some(timeout))[1] && self.requests.is_some();
            if has_request || now >= deadline {
                return Ok(has_request);
            }
        }
    }

    fn on_change(&mut self, tid: u32, change: Change) -> Result<()> {
        if let Some(skew) = &mut self.skew {
            skew.note(tid, change, &mut self.threads);
        }
        if self.threads.follow(tid, change)? {
            self.jobs.iter_mut().for_each(|job| job.stats.traps_were_lost = true);
        }
        match change {
            Change::Trapped => self.effects.on_trap(tid, &mut self.jobs, &mut self.threads)?,
            Change::Stepped => self.effects.on_step(tid, &mut self.jobs, &mut self.threads)?,
            Change::Died => {
                self.effects.forget(tid, &mut self.jobs);
                self.jobs.iter_mut().for_each(|job| job.stats.deaths += 1);
            }
            // Its other threads are gone, and the id may have been one of theirs.
            Change::Executed { .. } => self.effects.forget(tid, &mut self.jobs),
            _ => {}
        }
        if matches!(change, Change::Trapped | Change::Stepped) && !self.effects.keeps_waiting(tid) {
            self.threads.resume(tid, 0);
        }
        Ok(())
    }

    /// If the agent is gone, there is nobody to tell and still a target to release.
    fn send(&self, id: JobId, progress: Progress) {
        _ = frame::write(&mut &self.output, &(id, progress));
    }
}
