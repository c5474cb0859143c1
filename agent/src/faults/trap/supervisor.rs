//! The agent's hold on a tracer process: starts it, follows its counts, verifies that it let go.

use std::{
    io::BufReader,
    process::{Child, Stdio},
    sync::Arc,
    thread::{self, JoinHandle},
};

use anyhow::{Context, Result, bail};
use landfall_protocol::frame;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{
    helper,
    lease::Lease,
    processes::{self, Processes},
    tracer::{Assignment, Ledger, Progress},
};

pub struct Supervisor {
    tracer: Tracer,
    follower: JoinHandle<Ledger>,
    target: Processes,
    /// Whoever stopped these, it was not the fault.
    stopped_before: Vec<u32>,
}

/// Closing its stdin tells a tracer to finish. One that is frozen is killed by its own timer.
struct Tracer(Child);

impl Drop for Tracer {
    fn drop(&mut self) {
        _ = self.0.wait();
    }
}

impl Supervisor {
    pub fn start(assignment: &Assignment, lease: &Arc<Lease>) -> Result<Self> {
        let stopped_before = stopped(&assignment.target);
        let mut command = helper::command("tracer");
        let mut tracer = Tracer(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
        frame::write(tracer.0.stdin.as_mut().context("no pipe to the tracer")?, assignment)?;
        let mut progress = BufReader::new(tracer.0.stdout.take().context("no pipe from it")?);
        match frame::read(&mut progress)? {
            Some(Progress::Holding) => {}
            Some(Progress::Refused(refusal)) => bail!(refusal),
            _ => bail!("the tracer ended before it held the target"),
        }

        let lease = lease.clone();
        let follower = thread::spawn(move || {
            let mut latest = Ledger::default();
            while let Ok(Some(Progress::Counted(ledger))) = frame::read(&mut progress) {
                latest = *ledger;
            }
            if !latest.complete {
                // The dead tracer's id may soon be another process's.
                lease.disarm();
            }
            latest
        });
        Ok(Self { tracer, follower, target: assignment.target.clone(), stopped_before })
    }

    /// The tracer's last counts, and the gaps in the fault or its healing.
    pub fn finish(self) -> (Ledger, Vec<String>) {
        drop(self.tracer);
        let ledger = self.follower.join().unwrap_or_default();
        let mut gaps = Vec::new();
        if !ledger.complete {
            gaps.push("the tracer died during the fault, and its last counts are lost".into());
        }
        let explained =
            |pid: &u32| self.stopped_before.contains(pid) || ledger.paused.contains(pid);
        for pid in stopped(&self.target).into_iter().filter(|pid| !explained(pid)) {
            _ = kill(Pid::from_raw(pid.cast_signed()), Signal::SIGCONT);
            gaps.push(format!("{} was left stopped, and has been resumed", processes::label(pid)));
        }
        (ledger, gaps)
    }
}

fn stopped(target: &Processes) -> Vec<u32> {
    let mut members = target.list().unwrap_or_default();
    members.retain(|&pid| processes::stat(pid).is_some_and(|stat| stat.state == 'T'));
    members
}
