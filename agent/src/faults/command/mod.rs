//! Runs a program once, in a cgroup of its own, so that nothing it starts outlives the fault.

use std::{
    path::PathBuf,
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use landfall_protocol::{Command, Evidence, Exit, Fault, Launch, Nanos, monotonic_now};

use super::{FaultContext, Injector, Mechanism, OnRestart, Registration};
use crate::{
    nodes::LogSink,
    safety::{Lease, LeasedChange},
    sys::{Cgroup, Netns, Placement, Started, launch, wait_until},
};

pub const MECHANISMS: &[Registration] = &[Registration::of::<Command>()];

/// A process that left the cgroup could hold the pipe open.
const OUTPUT_TIMEOUT: Duration = Duration::from_secs(2);

impl Mechanism for Command {
    fn from_fault(fault: &Fault) -> Option<Self> {
        if let Fault::Command(options) = fault { Some(options.clone()) } else { None }
    }

    fn on_restart(&self) -> OnRestart {
        OnRestart::Ignore
    }

    fn prepare(&self, context: FaultContext) -> Result<Box<dyn Injector>> {
        let FaultContext { nodes, target, .. } = context;
        let (clients, folder) = if nodes.service(target).is_some() {
            (Netns::own()?, "/".into())
        } else {
            let (lab, node) = nodes.lab_node(target)?;
            // Standing in the data folder would bar a power loss meanwhile.
            (
                lab.clients.clone(),
                node.description.data.parent().context("a lab has a folder")?.into(),
            )
        };
        let netns = if self.on_node { nodes.netns(target)? } else { clients };
        launch::require_program(&self.launch)?;
        let cgroup = Cgroup::own()?.child(&format!("landfall-{:016x}", fastrand::u64(..)));
        let lease = Lease::standalone()?;
        let change = LeasedChange::record(&cgroup, &lease)?;
        cgroup.create()?;
        let (launch, log) =
            (self.launch.clone(), LogSink { node: self.log.clone(), events: nodes.events.clone() });
        Ok(Box::new(CommandRun { launch, log, netns, folder, cgroup, lease, change, run: None }))
    }
}

struct CommandRun {
    launch: Launch,
    log: LogSink,
    netns: Netns,
    folder: PathBuf,
    cgroup: Cgroup,
    lease: Arc<Lease>,
    change: LeasedChange,
    run: Option<JoinHandle<Result<Finished>>>,
}

struct Finished {
    pid: u32,
    started_at: Nanos,
    exit: Exit,
    in_time: bool,
}

impl Injector for CommandRun {
    fn lease(&self) -> Option<&Arc<Lease>> {
        Some(&self.lease)
    }

    fn apply(&mut self) -> Result<()> {
        let placement =
            Placement { netns: &self.netns, cgroups: vec![&self.cgroup], folder: &self.folder };
        let Started { mut child, output, .. } =
            placement.start(&self.launch, launch::StartMode::Plain)?;
        let started_at = monotonic_now();
        let output = self.log.clone().forward(output);
        let (cgroup, lease) = (self.cgroup.clone(), self.lease.clone());
        self.run = Some(thread::spawn(move || {
            let exit = launch::exit_of(child.wait()?).context("it ended without a status")?;
            let in_time = lease.is_live();
            // A failure shows when the cgroup is removed.
            _ = cgroup.kill();
            wait_until(OUTPUT_TIMEOUT, || output.is_finished());
            Ok(Finished { pid: child.id(), started_at, exit, in_time })
        }));
        Ok(())
    }

    fn is_over(&self) -> bool {
        self.run.as_ref().is_some_and(JoinHandle::is_finished)
    }

    fn finish(self: Box<Self>) -> Result<Evidence> {
        let Self { launch, change, run, .. } = *self;
        change.undo()?;
        let Some(run) = run else { return Ok(Evidence::default()) };
        let finished = run.join().map_err(|_| anyhow!("the command's thread panicked"))??;
        let name = launch.program.file_name().unwrap_or_default().display();
        let label = format!("{name} ({})", finished.pid);
        let outcome = match finished.exit {
            Exit::Signal(libc::SIGKILL) if !finished.in_time => {
                format!("{label} was still running when its time was up, and was killed")
            }
            exit => format!("{label} {exit}"),
        };
        let mut evidence = Evidence {
            first_hit_at: Some(finished.started_at),
            last_hit_at: Some(finished.started_at),
            by_process: [(label, 1)].into(),
            caveats: vec![
                "That a command ran says nothing of its effect: its witness does.".into(),
            ],
            ..Evidence::without_escapes_measured("command", 1, 0)
        };
        let succeeded = finished.exit == Exit::Code(0);
        if succeeded { &mut evidence.read_back } else { &mut evidence.gaps }.push(outcome);
        Ok(evidence)
    }
}
