//! Runs a program once, in a cgroup of its own, so that nothing it starts outlives the fault.

use std::{
    path::PathBuf,
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use landfall_protocol::{
    Account, Command, CommandFolder, Evidence, Exit, Fault, Launch, Nanos, monotonic_now,
};

use super::{Family, FaultContext, Injector, Mechanism, OnRestart};
use crate::{
    nodes::LogSink,
    safety::{Lease, LeasedChange},
    sys::{Cgroup, Netns, Placement, Started, launch, wait_until},
};

pub const FAMILY: Family = Family {
    mechanism: |fault| match fault {
        Fault::Command(options) => Some(Box::new(options)),
        _ => None,
    },
    probes: &[],
    undo_kinds: &[],
    helpers: &[],
};

/// A process that left the cgroup could hold the pipe open.
const OUTPUT_TIMEOUT: Duration = Duration::from_secs(2);
const CAVEAT: &str = "That a command ran says nothing of its effect: its witness does.";
const OVERDUE: &str = "was still running when its time was up, and was killed";

impl Mechanism for Command {
    fn on_restart(&self) -> OnRestart {
        OnRestart::Ignore
    }

    fn prepare(&self, context: FaultContext) -> Result<Box<dyn Injector>> {
        let FaultContext { nodes, target, .. } = context;
        let (clients, folder) = if nodes.service(target).is_some() {
            (Netns::own()?, "/".into())
        } else {
            let (lab, node) = nodes.lab_node(target)?;
            let (data, user) = (&node.description.data, self.launch.user.as_deref());
            let folder = match self.folder {
                CommandFolder::Lab => data.parent().context("a lab has a folder")?.into(),
                CommandFolder::Data => data.clone(),
                CommandFolder::Scratch => {
                    node.scratch_folder(user.map(Account::named).transpose()?.as_ref())?
                }
            };
            (lab.clients.clone(), folder)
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
    run: Option<JoinHandle<Result<Evidence>>>,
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
        let name = self.launch.program.file_name().unwrap_or_default().display();
        let label = format!("{name} ({})", child.id());
        self.run = Some(thread::spawn(move || {
            let exit = launch::exit_of(child.wait()?).context("it ended without a status")?;
            let in_time = lease.is_live();
            // A failure shows when the cgroup is removed.
            _ = cgroup.kill();
            wait_until(OUTPUT_TIMEOUT, || output.is_finished());
            Ok(evidence(label, started_at, exit, in_time))
        }));
        Ok(())
    }

    fn is_over(&self) -> bool {
        self.run.as_ref().is_some_and(JoinHandle::is_finished)
    }

    fn finish(self: Box<Self>) -> Result<Evidence> {
        self.change.undo()?;
        let Some(run) = self.run else { return Ok(Evidence::default()) };
        run.join().map_err(|_| anyhow!("the command's thread panicked"))?
    }
}

fn evidence(label: String, started_at: Nanos, exit: Exit, in_time: bool) -> Evidence {
    let mut evidence = Evidence::without_escapes_measured("command", 0, 0);
    evidence.add_landed(1, started_at);
    evidence.caveats.push(CAVEAT.into());
    match exit {
        Exit::Code(0) => evidence.read_back.push(format!("{label} {exit}")),
        Exit::Signal(libc::SIGKILL) if !in_time => evidence.gaps.push(format!("{label} {OVERDUE}")),
        _ => evidence.gaps.push(format!("{label} {exit}")),
    }
    Evidence { by_process: [(label, 1)].into(), ..evidence }
}
