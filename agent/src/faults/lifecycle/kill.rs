//! Kills a target. The fault lands when the deaths are read back, not when a signal is sent.

use anyhow::{Result, ensure};
use landfall_protocol::{Capability, Exit, Fault, Probe};

use crate::{
    faults::{FaultContext, Injector, Killer, Mechanism, OnRestart, OneShot, ProbeLab},
    nodes::Incarnations,
};

const PROBE_HELP: &str = "use Linux 5.14 or later, which has cgroup.kill";

pub struct Kill;

impl Mechanism for Kill {
    fn from_fault(fault: &Fault) -> Option<Self> {
        (*fault == Fault::Kill).then_some(Self)
    }

    fn probe(capability: Capability) -> Option<Probe> {
        (capability == Capability::Kill).then(|| ProbeLab::run(capability, PROBE_HELP, probe))
    }

    fn on_restart(&self) -> OnRestart {
        OnRestart::HoldDown { is_certain: true }
    }

    fn prepare(&self, context: FaultContext) -> Result<Box<dyn Injector>> {
        let mut killer = Killer::new(context.processes()?)?;
        Ok(OneShot::boxed(move || killer.kill()))
    }
}

pub fn kill_service(incarnations: &Incarnations) -> Result<()> {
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
