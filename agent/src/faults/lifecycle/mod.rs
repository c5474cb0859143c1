//! Faults that end a target's processes, or start them again.

mod deletion;
mod restart;
mod stop;

use anyhow::{Result, ensure};
use landfall_protocol::{Capability, Exit, Fault};

use self::restart::Restart;
use super::{Family, FaultContext, Injector, Killer, Mechanism, OnRestart, OneShot, ProbeLab};
use crate::nodes::Incarnations;

pub const FAMILY: Family = Family {
    mechanism: |fault| match fault {
        Fault::Kill => Some(Box::new(Kill)),
        Fault::Restart => Some(Box::new(Restart { launch: None, kills: true })),
        Fault::Relaunch(it) => Some(Box::new(Restart { launch: Some(it), kills: true })),
        Fault::Start => Some(Box::new(Restart { launch: None, kills: false })),
        Fault::Deletion { within } => Some(Box::new(deletion::Deletion { within })),
        Fault::Stop(options) => Some(Box::new(options)),
        _ => None,
    },
    probes: &[(Capability::Kill, probe, PROBE_HELP)],
    undo_kinds: &[],
    helpers: &[],
};

const PROBE_HELP: &str = "use Linux 5.14 or later, which has cgroup.kill";

/// It lands when the deaths are read back, not when a signal is sent.
struct Kill;

impl Mechanism for Kill {
    fn on_restart(&self) -> OnRestart {
        OnRestart::HoldDown { is_certain: true }
    }

    fn prepare(&self, context: FaultContext) -> Result<Box<dyn Injector>> {
        let mut killer = Killer::new(context.processes()?)?;
        Ok(OneShot::boxed(move || killer.kill()))
    }
}

fn kill_service(incarnations: &Incarnations) -> Result<()> {
    let incarnation = incarnations.latest();
    // Once the main process has ended, what is in its cgroup may be the next incarnation's.
    if incarnation.is_running() {
        Killer::new(incarnation.processes.clone())?.kill().map(drop)
    } else {
        Ok(())
    }
}

fn probe(lab: &mut ProbeLab) -> Result<String> {
    lab.start_victim()?;
    let (exit, evidence) = lab.during(Kill, ProbeLab::await_exit)?;
    ensure!(exit == Exit::Signal(libc::SIGKILL), "the test process {exit}");
    Ok(format!("{}: a running process {exit}", evidence.mechanism))
}
