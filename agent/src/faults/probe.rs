//! Finds out what this host can do by doing it to a throwaway lab. Kernel versions and
//! configuration flags do not tell: a policy can refuse what the kernel has.

use std::{
    fs::File,
    process,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use landfall_protocol::{
    Capability, Event, Evidence, Exit, LEASE, LabNetwork, Launch, Probe, Resource, Target,
    VolumeInfo, VolumeSpec, monotonic_now, nanos,
};

use super::{mechanism::Mechanism, table::FaultTable};
use crate::{
    nodes::{Node, Nodes},
    safety::{HelperProgram, helper, to_refusal},
    sys::{Netns, landfall_probe_sync},
};

const NODE: &str = "probe";
/// The test process notices a jump of its clock by this much.
pub const CLOCK_JUMP: Duration = Duration::from_hours(24);
pub const VICTIM: HelperProgram = HelperProgram { name: "probe-victim", run: victim };

/// A capability, a function that tries it and says what it observed, and the help for a failure
/// that brings none of its own.
pub type CapabilityProbe = (Capability, fn(&mut ProbeLab) -> Result<String>, &'static str);

/// A lab of one node.
pub struct ProbeLab {
    // Fields drop in this order: the faults end before their node does.
    faults: FaultTable,
    nodes: Nodes,
    exits: mpsc::Receiver<Exit>,
    triggers: mpsc::Receiver<()>,
    lines: mpsc::Receiver<()>,
}

impl ProbeLab {
    pub const TIMEOUT: Duration = Duration::from_secs(10);
    /// For a host on which no lab works.
    pub const HELP: &str = "use a kernel with network namespaces, veth and bridge, and a writable \
        cgroup2 mount; a container must be privileged";

    pub fn run((capability, attempt, help): CapabilityProbe) -> Probe {
        let lab = Self::new().map_err(|error| (error, Self::HELP));
        match lab.and_then(|mut lab| attempt(&mut lab).map_err(|error| (error, help))) {
            Ok(detail) => Probe { capability, works: true, detail, help: None },
            Err((error, usual_help)) => {
                let refusal = to_refusal(&error);
                let help = refusal.help.unwrap_or_else(|| usual_help.into());
                Probe { capability, works: false, detail: refusal.cause, help: Some(help) }
            }
        }
    }

    fn new() -> Result<Self> {
        let ((exit_sender, exits), (trigger_sender, triggers)) = (mpsc::channel(), mpsc::channel());
        let (line_sender, lines) = mpsc::channel();
        let on_event = move |event| match event {
            Event::Exited { exit, .. } => _ = exit_sender.send(exit),
            Event::Triggered { .. } => _ = trigger_sender.send(()),
            Event::Log { .. } => _ = line_sender.send(()),
            _ => {}
        };
        let nodes = Nodes::new(process::id(), Arc::new(on_event));
        let mut lab = Self { faults: FaultTable::default(), nodes, exits, triggers, lines };
        lab.recreate(LabNetwork::Bridge, &[]).map(|()| lab)
    }

    pub fn recreate(&mut self, network: LabNetwork, limits: &[Resource]) -> Result<()> {
        self.faults.state.network.forget_lab();
        self.nodes.release()?;
        self.nodes.create_lab(&[NODE.into()], network, limits).map(drop)
    }

    pub fn node(&self) -> Result<&Arc<Node>> {
        self.nodes.in_lab(NODE)
    }

    pub fn clients(&self) -> Result<&Netns> {
        Ok(&self.nodes.lab_node(&Target::Node(NODE.into()))?.0.clients)
    }

    pub fn add_volume(&mut self, spec: VolumeSpec) -> Result<VolumeInfo> {
        self.nodes.add_volume(NODE, spec)
    }

    /// Starts the test process on the node, and waits for its first line. A start returns during
    /// the exec, when the program may not be mapped yet.
    pub fn start_victim(&self) -> Result<()> {
        let (program, arguments) = (helper::program(), helper::arguments(&VICTIM.mode()));
        let launch = Launch { program, arguments, ..Launch::default() };
        self.nodes.start(NODE, Some(launch))?;
        self.lines.recv_timeout(Self::TIMEOUT).context("the test process did not start")
    }

    pub fn await_exit(&self) -> Result<Exit> {
        self.exits.recv_timeout(Self::TIMEOUT).context("the test process was not affected")
    }

    pub fn await_trigger(&self) -> Result<()> {
        self.triggers.recv_timeout(Self::TIMEOUT).context("no call was caught")
    }

    /// Runs `observe` while the node is under `fault`.
    pub fn inject<T>(
        &mut self,
        fault: impl Mechanism + 'static,
        observe: impl FnOnce(&Self) -> T,
    ) -> Result<(T, Evidence)> {
        let target = Target::Node(NODE.into());
        let id = [self.faults.prepare(&mut self.nodes, &target, Box::new(fault))?];
        self.faults.arm(&self.nodes, &id, monotonic_now() + nanos(LEASE))?;
        Ok((observe(self), self.faults.heal(&id)?.remove(0)))
    }

    /// Like [`Self::inject`], for a fault that its own counts have to prove.
    pub fn during<T>(
        &mut self,
        fault: impl Mechanism + 'static,
        observe: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<(T, Evidence)> {
        let (observed, evidence) = self.inject(fault, observe)?;
        let doubts = evidence.doubts();
        ensure!(doubts.is_empty(), doubts.join("; "));
        Ok((observed?, evidence))
    }
}

/// The test process. It syncs until that fails, and exits with the error's number. A jump of the
/// clock is ETIME.
fn victim() -> Result<()> {
    let file = File::create("synced")?;
    let created = file.metadata()?.modified()?;
    println!("started");
    // The lab ends this process sooner. On a slow host, setting the fault up can take most of this.
    for _ in 0..Duration::from_mins(1).as_millis() {
        if let Err(error) = landfall_probe_sync(&file) {
            process::exit(error.raw_os_error().unwrap_or_default());
        }
        if created.elapsed().is_ok_and(|age| age > CLOCK_JUMP / 2) {
            process::exit(libc::ETIME);
        }
        thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}
