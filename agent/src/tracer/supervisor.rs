//! The agent's side of tracer processes: starts them, follows their counts, and verifies that they
//! detach.

use std::{
    collections::HashMap,
    io::BufReader,
    process::{Child, ChildStdout},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc,
    },
    thread,
};

use anyhow::{Context, Result, bail};
use landfall_protocol::{Nanos, frame};
use nix::sys::signal::Signal;
use parking_lot::Mutex;

use super::{Assignment, JobId, Progress, Request, Task, stats::JobStats};
use crate::{
    safety::Lease,
    sys::{proc, signal},
    target::Processes,
};

/// Told when a trigger has caught its call.
pub type OnFire = Box<dyn Fn(Nanos) + Send + Sync>;

/// A thread has one tracer, so a target's faults share it.
#[derive(Default)]
pub struct Tracers {
    running: Vec<Weak<Tracer>>,
    last_job: JobId,
}

/// By job. `None` once the tracer's output has ended.
type Inboxes = Mutex<Option<HashMap<JobId, Inbox>>>;

struct Tracer {
    target: Processes,
    /// Closing its stdin tells a tracer to finish. A tracer that is frozen is killed by its own
    /// timer.
    process: Mutex<Child>,
    inboxes: Arc<Inboxes>,
    /// Whoever stopped these, it was not a fault.
    stopped_before: Vec<u32>,
    /// The tracer has had a fault that stops threads by a signal, which may be left pending.
    has_trapped: AtomicBool,
}

struct Inbox {
    /// Gets the answer to `Begin`, and the job's last statistics.
    answers: mpsc::Sender<Progress>,
    latest: Box<JobStats>,
    lease: Arc<Lease>,
    on_fire: Arc<OnFire>,
}

/// A job that a tracer has.
pub struct JobHandle {
    id: JobId,
    tracer: Arc<Tracer>,
    answers: mpsc::Receiver<Progress>,
    /// The last statistics, if they came in place of another answer.
    early: Option<Progress>,
}

impl Tracers {
    pub fn begin(
        &mut self,
        target: Processes,
        assignment: &Assignment,
        lease: &Arc<Lease>,
        on_fire: OnFire,
    ) -> Result<JobHandle> {
        self.last_job += 1;
        self.running.retain(|tracer| tracer.strong_count() > 0);
        let (id, on_fire) = (self.last_job, Arc::new(on_fire));
        let mut running = self.running.iter().filter_map(Weak::upgrade);
        if let Some(tracer) = running.rfind(|tracer| tracer.target == target) {
            match tracer.clone().begin(id, assignment, lease, &on_fire)? {
                Some(job) => return Ok(job),
                // Its last fault has run out meanwhile.
                None => tracer.await_exit(),
            }
        }
        let tracer = Tracer::start(target)?;
        self.running.push(Arc::downgrade(&tracer));
        tracer
            .begin(id, assignment, lease, &on_fire)?
            .context("the tracer ended before it held the target")
    }
}

impl Tracer {
    fn start(target: Processes) -> Result<Arc<Self>> {
        let stopped_before = stopped(&target);
        let mut process = super::TRACER.spawn()?;
        let output = process.stdout.take().context("no pipe from the tracer")?;
        let inboxes = Arc::new(Mutex::new(Some(HashMap::new())));
        let tracer = Arc::new(Self {
            target,
            process: process.into(),
            inboxes: inboxes.clone(),
            stopped_before,
            has_trapped: false.into(),
        });
        let weak = Arc::downgrade(&tracer);
        thread::spawn(move || follow(output, &inboxes, &weak));
        tracer.send(&tracer.target);
        Ok(tracer)
    }

    /// A tracer that does not get it has ended, which shows in its output.
    fn send(&self, message: &impl serde::Serialize) {
        self.process.lock().stdin.iter_mut().for_each(|input| _ = frame::write(input, message));
    }

    /// `None` if the tracer has ended.
    fn begin(
        self: Arc<Self>,
        id: JobId,
        assignment: &Assignment,
        lease: &Arc<Lease>,
        on_fire: &Arc<OnFire>,
    ) -> Result<Option<JobHandle>> {
        self.has_trapped.fetch_or(!matches!(assignment.task, Task::Clock(_)), Relaxed);
        let ((sender, answers), lease, on_fire) = (mpsc::channel(), lease.clone(), on_fire.clone());
        let inbox = Inbox { answers: sender, latest: Box::default(), lease, on_fire };
        self.inboxes.lock().as_mut().map(|inboxes| inboxes.insert(id, inbox));
        self.send(&Request::Begin(id, assignment.clone()));
        match answers.recv() {
            Ok(Progress::Ready) => Ok(Some(JobHandle { id, tracer: self, answers, early: None })),
            Ok(Progress::Refused(refusal)) => bail!(refusal),
            _ => Ok(None),
        }
    }

    fn await_exit(&self) {
        _ = self.process.lock().wait();
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        self.await_exit();
    }
}

fn follow(output: ChildStdout, inboxes: &Inboxes, tracer: &Weak<Tracer>) {
    let (mut output, mut begun) = (BufReader::new(output), Vec::new());
    // Kept here, a tracer that lingers can take the target's next fault, and nobody else waits for
    // it.
    let mut lingering = Vec::new();
    while let Ok(Some((id, progress))) = frame::read::<(JobId, Progress)>(&mut output) {
        if matches!(&progress, Progress::Counted(stats) if stats.lingers) {
            lingering.extend(tracer.upgrade());
        }
        let mut inboxes = inboxes.lock();
        let Some(inboxes) = inboxes.as_mut() else { continue };
        let Some(mut inbox) = inboxes.remove(&id) else { continue };
        match progress {
            Progress::Ready => {
                begun.push(id);
                _ = inbox.answers.send(progress);
            }
            Progress::Fired(at) => (inbox.on_fire)(at),
            Progress::Counted(stats) if !stats.complete => inbox.latest = stats,
            Progress::Counted(_) | Progress::Refused(_) => {
                begun.retain(|other| *other != id);
                _ = inbox.answers.send(progress);
                continue;
            }
        }
        inboxes.insert(id, inbox);
    }
    let unfinished = inboxes.lock().take().into_iter().flatten();
    for (_, inbox) in unfinished.filter(|(id, _)| begun.contains(id)) {
        // The dead tracer's id may soon be another process's.
        inbox.lease.disarm();
        _ = inbox.answers.send(Progress::Counted(inbox.latest));
    }
}

impl JobHandle {
    /// Returns when the tracer has seen that the lease is armed.
    pub fn await_effect(&mut self) {
        self.tracer.send(&Request::CheckLease(self.id));
        self.early = self.answers.recv().ok().filter(|answer| !matches!(answer, Progress::Ready));
    }

    /// The tracer's last counts, and the gaps in the fault or its healing.
    pub fn finish(mut self) -> (JobStats, Vec<String>) {
        self.tracer.send(&Request::End(self.id));
        let Some(Progress::Counted(stats)) = self.early.take().or_else(|| self.answers.recv().ok())
        else {
            return (JobStats::default(), vec!["the tracer's counts are lost".into()]);
        };
        let mut gaps = Vec::new();
        if !stats.complete {
            gaps.push("the tracer died during the fault, and its last counts are lost".into());
        } else if stats.stopped_at_exit.is_none() {
            return (*stats, gaps);
        }
        self.tracer.await_exit();
        if !self.tracer.has_trapped.load(Relaxed) {
            return (*stats, gaps);
        }
        let paused = stats.stopped_at_exit.iter().flatten();
        let explained = Vec::from_iter(paused.chain(&self.tracer.stopped_before));
        for pid in stopped(&self.tracer.target).into_iter().filter(|pid| !explained.contains(&pid))
        {
            signal::send(pid, Signal::SIGCONT);
            gaps.push(format!("{} was left stopped, and has been resumed", proc::label(pid)));
        }
        (*stats, gaps)
    }
}

impl Drop for JobHandle {
    fn drop(&mut self) {
        self.tracer.send(&Request::End(self.id));
        // The last statistics say whether the tracer lingers.
        _ = self.answers.recv();
    }
}

fn stopped(target: &Processes) -> Vec<u32> {
    let mut members = target.list().unwrap_or_default();
    members.retain(|&pid| proc::stat(pid).is_some_and(|stat| stat.state == 'T'));
    members
}
