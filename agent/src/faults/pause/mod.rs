//! Pauses a target with SIGSTOP. The signals come from a process of its own, the pauser, whose
//! death for any reason has the kernel resume the target.

mod member;
mod pauser;

use std::sync::Arc;

use anyhow::Result;
use landfall_protocol::{Capability, Evidence, Fault, Target};

use self::pauser::PAUSER;
use super::{Family, FaultContext, Injector, Mechanism, OnRestart, ProbeLab, process_locks};
use crate::{
    nodes::Nodes,
    safety::{Helper, Lease, LockSet},
};

pub const FAMILY: Family = Family {
    mechanism: |fault| match fault {
        Fault::Pause => Some(Box::new(Pause)),
        _ => None,
    },
    probes: &[(Capability::Pause, probe, PROBE_HELP)],
    undo_kinds: &[],
    helpers: &[PAUSER],
};

const MECHANISM: &str = "SIGSTOP";
const PROBE_HELP: &str = "use a kernel where root may make eBPF maps";

pub struct Pause;

impl Mechanism for Pause {
    fn locks(&self, nodes: &Nodes, target: &Target) -> Result<LockSet> {
        process_locks(nodes, target)
    }

    fn on_restart(&self) -> OnRestart {
        OnRestart::Ignore
    }

    fn prepare(&self, context: FaultContext) -> Result<Box<dyn Injector>> {
        let (target, lease) = (context.processes()?, Lease::standalone()?);
        Ok(Box::new(Paused { pauser: Helper::start(PAUSER, &(target, lease.map_id))?, lease }))
    }
}

struct Paused {
    pauser: Helper,
    lease: Arc<Lease>,
}

impl Injector for Paused {
    fn lease(&self) -> Option<&Arc<Lease>> {
        Some(&self.lease)
    }

    fn apply(&mut self) -> Result<()> {
        self.pauser.ask(&())
    }

    fn finish(self: Box<Self>) -> Result<Evidence> {
        Ok(self.pauser.finish().unwrap_or_else(|error| Evidence {
            gaps: vec![format!("{error:#} during the fault, which resumed the target")],
            ..Evidence::without_escapes_measured(MECHANISM, 0, 0)
        }))
    }
}

fn probe(lab: &mut ProbeLab) -> Result<String> {
    lab.start_victim()?;
    let ((), evidence) = lab.during(Pause, |_| Ok(()))?;
    Ok(format!("{}: a running process was paused and resumed", evidence.mechanism))
}
