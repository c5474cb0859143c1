//! The tracer: a process of its own that holds a target's threads for all its syscall and clock
//! faults.
//!
//! It is never the target's parent, because waiting for any child would steal exit statuses. It
//! lets go by exiting, because interrupting and detaching threads would make their calls fail with
//! EINTR. Whenever and however it dies, its dead-man pipes resume the target.

mod alter;
mod clock;
pub mod deadman;
mod effects;
mod files;
mod job;
pub mod ledger;
mod supervisor;
mod sys;
mod threads;
mod whole;

use std::{
    fs::File,
    io,
    os::fd::AsFd,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use landfall_protocol::{CallFault, ClockFault, Nanos, Refusal, frame, monotonic_now, nanos};
use nix::{
    poll::{PollFd, PollFlags, ppoll},
    sys::{
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
    },
};
use serde::{Deserialize, Serialize};

use self::{clock::Skew, effects::Effects, job::Job, sys::Change, threads::Threads};
pub use self::{
    job::choice,
    ledger::Ledger,
    supervisor::{OnFire, Tracers, Work},
};
use crate::{
    daemon::unbuffered,
    fuse::Fuse,
    processes::{self, Processes},
    server,
};

/// How often the tracer looks at the leases, and for processes that have entered a cgroup.
const TICK: Duration = Duration::from_millis(10);
const REPORT_INTERVAL: Duration = Duration::from_millis(100);
/// After the last trap is possible, those under way still have to arrive.
const DRAIN: Duration = Duration::from_millis(30);
const LONGEST_DRAIN: Duration = Duration::from_secs(1);
/// For all processes to take a clock fault's stub.
const SKEW_PATIENCE: Duration = Duration::from_secs(10);
const HIGHEST_PRIORITY: i32 = -20;

pub type JobId = u64;

/// The frames on the tracer's stdin, after one that holds the target's [`Processes`].
#[derive(Serialize, Deserialize)]
pub enum Order {
    Begin(JobId, Assignment),
    /// Its lease has been armed. The answer is `Holding`, once the tracer acts on that.
    Look(JobId),
    End(JobId),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Assignment {
    pub task: Task,
    pub cookie: u64,
    pub lease_map: u32,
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
    Holding,
    Refused(Refusal),
    Fired(Nanos),
    Counted(Box<Ledger>),
}

struct Tracer {
    target: Processes,
    /// `None` once the agent is gone.
    orders: Option<File>,
    output: File,
    threads: Threads,
    jobs: Vec<Job>,
    effects: Effects,
    /// For the one job that is about clocks. It outlasts the job while a monotonic clock is ahead.
    skew: Option<Skew>,
    child_signals: SignalFd,
    fuse: Fuse,
    reported_at: Instant,
}

/// Returns, and so frees the target, when its last job is over.
pub fn run() -> Result<()> {
    // Stopped threads wait for it, so it must not wait behind the target's busy ones.
    _ = rustix::process::setpriority_process(None, HIGHEST_PRIORITY);
    let mut orders = unbuffered(io::stdin())?;
    let child_signal = SigSet::from(Signal::SIGCHLD);
    child_signal.thread_block()?;
    let target: Processes = frame::read(&mut orders)?.context("no target")?;
    let mut tracer = Tracer {
        effects: Effects::new(&target),
        target,
        orders: Some(orders),
        output: unbuffered(io::stdout())?,
        threads: Threads::default(),
        jobs: Vec::new(),
        skew: None,
        child_signals: SignalFd::with_flags(&child_signal, SfdFlags::SFD_NONBLOCK)?,
        fuse: Fuse::light()?,
        reported_at: Instant::now(),
    };
    tracer.take_order()?;
    while tracer.has_work() {
        tracer.tick()?;
    }
    Ok(())
}

impl Tracer {
    fn has_work(&self) -> bool {
        !self.jobs.is_empty() || self.skew.is_some()
    }

    fn take_order(&mut self) -> Result<()> {
        match self.orders.as_mut().and_then(|orders| frame::read(orders).ok()?) {
            Some(Order::Begin(id, assignment)) => {
                let refusal = self.begin(id, &assignment).err().map(|it| server::refusal(&it));
                self.tell(id, refusal.map_or(Progress::Holding, Progress::Refused));
            }
            Some(Order::End(id)) => {
                for job in self.jobs.iter_mut().filter(|job| job.id == id) {
                    job.check_lease()?;
                    job.end();
                }
            }
            Some(Order::Look(id)) => {
                self.check_leases()?;
                self.tell(id, Progress::Holding);
            }
            None => {
                self.orders = None;
                self.jobs.iter_mut().for_each(Job::abandon);
            }
        }
        Ok(())
    }

    fn begin(&mut self, id: JobId, assignment: &Assignment) -> Result<()> {
        let mut job = Job::new(id, assignment)?;
        if job.is_for_function && self.jobs.iter().any(|other| other.is_for_function) {
            let cause = "the target already has a trigger on a function";
            return Err(Refusal::bad_request(cause, "let one fire before the next begins").into());
        }
        let skew = match assignment.task {
            Task::Clock(_) if self.skew.is_some() => {
                let left = self.skew.as_ref().and_then(Skew::catches_up_for);
                let cause = left.map_or("the target already has a clock fault".into(), |left| {
                    format!("an earlier fault keeps it wrong for {:.1} s more", left as f64 / 1e9)
                });
                return Err(
                    Refusal::bad_request(cause, "let one end before the next begins").into()
                );
            }
            Task::Clock(fault) => Some(Skew::new(id, fault, &self.target)?),
            _ => None,
        };
        self.fuse.postpone()?;
        sys::announce(assignment.cookie);
        // Threads that start meanwhile are caught by the next pass, or by a parent already held.
        while self.threads.seize(&self.target.list()?)? > 0 {
            self.fuse.postpone()?;
        }
        for other in &mut self.jobs {
            let overlaps = other.after.iter().any(|call| job.after.contains(call));
            other.ledger.shared_traps |= overlaps;
            job.ledger.shared_traps |= overlaps;
        }
        self.jobs.push(job);
        self.fit_stepping();
        skew.map_or(Ok(()), |skew| self.install(skew))
    }

    /// If some process cannot take it, the job ends, which restores the others.
    fn install(&mut self, skew: Skew) -> Result<()> {
        let (id, began) = (skew.job, Instant::now());
        self.skew = Some(skew);
        self.fit_stepping();
        let failure = loop {
            self.fuse.postpone()?;
            self.serve(Duration::from_millis(1))?;
            let skew = self.skew.as_ref().expect("only a tick ends it");
            match (skew.failure(), skew.unsettled(&self.threads)) {
                (Some(failure), _) => break failure.clone(),
                (None, None) => return Ok(()),
                (None, Some(pid)) if began.elapsed() > SKEW_PATIENCE => {
                    let cause = "has a thread that does not stop, or a signal's frame on a stack \
                                 that leads into the first bytes of a clock function";
                    break format!("{} {cause}", processes::label(pid));
                }
                _ => {}
            }
        };
        self.jobs.iter_mut().filter(|job| job.id == id).for_each(Job::end);
        Err(anyhow::anyhow!(failure))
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
        self.fuse.postpone()?;
        self.check_leases()?;
        let cgroup = self.target.as_cgroup().filter(|_| !self.jobs.is_empty());
        if let Some(Ok(members)) = cgroup.map(|cgroup| cgroup.processes()) {
            // The syscalls of one that cannot be seized are counted as escaped.
            self.threads.seize_newcomers(&members);
            self.skew.iter_mut().for_each(|skew| skew.confine(&members, &self.threads));
        }
        self.effects.hurry_repairs(&self.jobs);
        self.fit_stepping();
        let drained = self.drained();
        let has_order = self.serve(if drained.is_empty() { TICK } else { Duration::ZERO })?;
        drained.into_iter().for_each(|id| self.complete(id));
        let is_over =
            |skew: &mut Skew| skew.winds_up() && self.jobs.iter().all(|it| it.id != skew.job);
        if self.skew.take_if(is_over).is_some() && self.jobs.is_empty() {
            self.threads.part();
        }
        if self.reported_at.elapsed() >= REPORT_INTERVAL {
            self.reported_at = Instant::now();
            for job in self.jobs.iter().filter(|job| job.ledger.landed + job.ledger.spared > 0) {
                self.tell(job.id, Progress::Counted(Box::new(job.ledger.clone())));
            }
        }
        if has_order && self.has_work() { self.take_order() } else { Ok(()) }
    }

    fn fit_stepping(&mut self) {
        let steps = |job: &Job| job.ended_at.is_none() && !job.before.is_empty();
        let is_needed = self.skew.is_some() || self.effects.has_repairs();
        self.threads.set_stepping(is_needed || self.jobs.iter().any(steps));
    }

    /// The ended jobs for which no trap is under way any more, except those that have stopped.
    fn drained(&self) -> Vec<JobId> {
        let ended_for =
            |job: &Job, span| job.ended_at.is_some_and(|at| monotonic_now() >= at + nanos(span));
        let is_quiet = || !self.threads.have_pending_trap() && !self.effects.has_repairs();
        let is_drained = |job: &&Job| match self.skew.as_ref().filter(|skew| skew.job == job.id) {
            Some(skew) => ended_for(job, SKEW_PATIENCE) || skew.is_healed(&self.threads),
            None => ended_for(job, LONGEST_DRAIN) || (ended_for(job, DRAIN) && is_quiet()),
        };
        self.jobs.iter().filter(is_drained).map(|job| job.id).collect()
    }

    fn complete(&mut self, id: JobId) {
        let Some(mut job) = self.jobs.extract_if(.., |job| job.id == id).next() else { return };
        if let Some(skew) = self.skew.as_mut().filter(|skew| skew.job == id) {
            skew.finish(&mut job, &mut self.threads);
            job.ledger.lingers = !skew.winds_up();
            self.skew.take_if(|_| !job.ledger.lingers);
        }
        if job.ledger.lingers {
            // Whoever reads the agent's errors to their end would wait for the tracer.
            _ = File::create("/dev/null").map(nix::unistd::dup2_stderr);
        }
        let parting = (!self.has_work()).then(|| self.threads.part());
        self.tell(
            id,
            Progress::Counted(Box::new(Ledger { complete: true, parting, ..job.ledger })),
        );
    }

    /// Handles the target's stops for a while, or until an order has come, and says which.
    fn serve(&mut self, span: Duration) -> Result<bool> {
        let deadline = monotonic_now() + nanos(span);
        loop {
            self.child_signals.read_signal()?;
            // All are collected before any is resumed, or the first threads could starve the rest.
            let changes: Vec<_> = std::iter::from_fn(sys::next_change).collect();
            changes.into_iter().try_for_each(|(tid, change)| self.on_change(tid, change))?;
            self.effects.release(&mut self.jobs, &mut self.threads)?;
            if let Some(skew) = &mut self.skew {
                skew.advance(&mut self.threads, &self.effects, &self.fuse)?;
            }
            for (id, at) in std::mem::take(&mut self.effects.fired) {
                self.tell(id, Progress::Fired(at));
            }

            let now = monotonic_now();
            let wake_at = self.effects.next_release().map_or(deadline, |at| at.min(deadline));
            let signals = self.child_signals.as_fd();
            let mut inputs = [signals, self.orders.as_ref().map_or(signals, AsFd::as_fd)]
                .map(|input| PollFd::new(input, PollFlags::POLLIN));
            _ = ppoll(
                &mut inputs,
                Some(Duration::from_nanos(wake_at.saturating_sub(now)).into()),
                None,
            );
            let has_order = self.orders.is_some() && inputs[1].any() == Some(true);
            if has_order || now >= deadline {
                return Ok(has_order);
            }
        }
    }

    fn on_change(&mut self, tid: u32, change: Change) -> Result<()> {
        if let Some(skew) = &mut self.skew {
            skew.note(tid, change, &mut self.threads);
        }
        if self.threads.follow(tid, change)? {
            self.jobs.iter_mut().for_each(|job| job.ledger.traps_were_lost = true);
        }
        match change {
            Change::Trapped => self.effects.on_trap(tid, &mut self.jobs, &mut self.threads)?,
            Change::Stepped => self.effects.on_step(tid, &mut self.jobs, &mut self.threads)?,
            Change::Died => {
                self.effects.forget(tid, &mut self.jobs);
                self.jobs.iter_mut().for_each(|job| job.ledger.deaths += 1);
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
    fn tell(&self, id: JobId, progress: Progress) {
        _ = frame::write(&mut &self.output, &(id, progress));
    }
}
