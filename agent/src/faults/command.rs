//! Runs a program once, in a cgroup of its own, so that nothing it starts outlives the fault.

use std::{
    path::PathBuf,
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use landfall_protocol::{self as protocol, Evidence, Exit, Nanos, monotonic_now};

use super::Injector;
use crate::{
    cgroup::Cgroup,
    conversation::Helper,
    journal::{self, Entry},
    keeper,
    lab::EventSink,
    launch::{self, Site, Started},
    lease::{Lease, LeaseMap},
    netns::Netns,
    undo::Undo,
    wait_until,
};

/// A process that left the cgroup could hold the pipe open.
const OUTPUT_PATIENCE: Duration = Duration::from_secs(2);

/// Where a command runs, and where its output goes.
pub struct Surroundings {
    pub netns: Netns,
    pub folder: PathBuf,
    pub events: EventSink,
}

pub struct Command {
    command: protocol::Command,
    around: Surroundings,
    cgroup: Cgroup,
    lease: Arc<Lease>,
    keeper: Helper,
    entry: Entry,
    running: Option<JoinHandle<Result<Ending>>>,
}

struct Ending {
    pid: u32,
    started_at: Nanos,
    exit: Exit,
    in_time: bool,
}

impl Command {
    pub fn new(around: Surroundings, command: protocol::Command) -> Result<Self> {
        launch::require_program(&command.launch)?;
        let cgroup = Cgroup::own()?.child(&format!("landfall-{:016x}", fastrand::u64(..)));
        let undo = Undo::Cgroup(cgroup.clone());
        let entry = journal::record(undo.clone())?;
        cgroup.create()?;
        let (lease, lease_map) = LeaseMap::single()?;
        let keeper = keeper::start(&undo, lease_map)?;
        Ok(Self { command, around, cgroup, lease, keeper, entry, running: None })
    }
}

impl Injector for Command {
    fn lease(&self) -> Option<&Arc<Lease>> {
        Some(&self.lease)
    }

    fn strike(&mut self) -> Result<()> {
        let Surroundings { netns, folder, events } = &self.around;
        let site = Site { netns, cgroups: vec![&self.cgroup], folder };
        let Started { mut child, output, .. } =
            site.start(&self.command.launch, launch::Manner::Plain)?;
        let started_at = monotonic_now();
        let output = launch::report_output(output, self.command.log.clone(), events.clone());
        let (cgroup, lease) = (self.cgroup.clone(), self.lease.clone());
        self.running = Some(thread::spawn(move || {
            let exit = launch::exit_of(child.wait()?).context("it ended without a status")?;
            let in_time = lease.is_live();
            // A failure shows when the cgroup is removed.
            _ = cgroup.kill();
            wait_until(OUTPUT_PATIENCE, || output.is_finished());
            Ok(Ending { pid: child.id(), started_at, exit, in_time })
        }));
        Ok(())
    }

    fn is_over(&self) -> bool {
        self.running.as_ref().is_some_and(JoinHandle::is_finished)
    }

    fn finish(self: Box<Self>) -> Result<Evidence> {
        let Self { command, keeper, mut entry, running, .. } = *self;
        drop(keeper);
        entry.undo()?;
        let Some(running) = running else { return Ok(Evidence::default()) };
        let ending = running.join().map_err(|_| anyhow!("the command's thread panicked"))??;
        let name = command.launch.program.file_name().unwrap_or_default().display();
        let label = format!("{name} ({})", ending.pid);
        let told = match ending.exit {
            Exit::Signal(libc::SIGKILL) if !ending.in_time => {
                format!("{label} was still running when its time was up, and was killed")
            }
            exit => format!("{label} {exit}"),
        };
        let mut evidence = Evidence {
            first_hit_at: Some(ending.started_at),
            last_hit_at: Some(ending.started_at),
            by_process: [(label, 1)].into(),
            caveats: vec![
                "That a command ran says nothing of its effect: its witness does.".into(),
            ],
            ..Evidence::without_escapes_measured("command", 1, 0)
        };
        let succeeded = ending.exit == Exit::Code(0);
        if succeeded { &mut evidence.read_back } else { &mut evidence.gaps }.push(told);
        Ok(evidence)
    }
}
