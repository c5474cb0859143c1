//! A wrong time for one target. The tracer does the work.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use landfall_protocol::{Capability, ClockFault, Evidence, Exit, Fault, Target, nanos};

use super::{
    CLOCK_JUMP, Family, FaultContext, Injector, Mechanism, OnRestart, ProbeLab, counted,
    process_locks,
};
use crate::{
    nodes::Nodes,
    safety::{Lease, LockSet},
    tracer::{Assignment, JobHandle, Task},
};

pub const FAMILY: Family = Family {
    mechanism: |fault| match fault {
        Fault::Clock(options) => Some(Box::new(options)),
        _ => None,
    },
    probes: &[(Capability::Clock, probe, PROBE_HELP)],
    undo_kinds: &[],
    helpers: &[],
};

const MECHANISM: &str = "vDSO redirect";
const SPAN_CAVEAT: &str = "A sleep or a timeout that is given as a span lasts its true length.";
const PROBE_HELP: &str = "use a kernel with a vDSO, where root may use ptrace and write to \
    a process's code through /proc/PID/mem";

impl Mechanism for ClockFault {
    fn locks(&self, nodes: &Nodes, target: &Target) -> Result<LockSet> {
        process_locks(nodes, target)
    }

    fn on_restart(&self) -> OnRestart {
        OnRestart::REARM
    }

    fn prepare(&self, context: FaultContext) -> Result<Box<dyn Injector>> {
        let (fault, target) = (*self, context.processes()?);
        // The fault's length is known only when it is armed.
        fault.check(Duration::from_nanos(fault.strobe.unwrap_or(0).saturating_add(1)))?;
        let lease = Lease::standalone()?;
        let (task, lease_map) = (Task::Clock(fault), lease.map_id);
        let assignment = Assignment { task, cookie: u64::MAX, lease_map, notes_map: None };
        let job = context.state.tracers.begin(target, &assignment, &lease, Box::new(drop))?;
        let _traced_starts = context.lab_node().map(|node| node.start_only_when_traced());
        Ok(Box::new(WrongClock { fault, lease, job, _traced_starts }))
    }
}

struct WrongClock {
    fault: ClockFault,
    lease: Arc<Lease>,
    job: JobHandle,
    _traced_starts: Option<Arc<()>>,
}

impl Injector for WrongClock {
    fn lease(&self) -> Option<&Arc<Lease>> {
        Some(&self.lease)
    }

    fn pre_arm(&mut self, lasts: Duration) -> Result<()> {
        // A copy for a restarted service may have less than a phase left.
        Ok(ClockFault { strobe: None, ..self.fault }.check(lasts)?)
    }

    fn apply(&mut self) -> Result<()> {
        self.job.await_effect();
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<Evidence> {
        let (stats, gaps) = self.job.finish();
        let caveats = Vec::from_iter((self.fault.rate != 1.0).then(|| SPAN_CAVEAT.into()));
        let (mechanism, spared) = (MECHANISM.into(), stats.spared);
        let mut evidence = Evidence { mechanism, spared, gaps, caveats, ..stats.hits };
        evidence.matched += spared;
        evidence.absorb(&Evidence { escaped: None, ..stats.notes.clone() });
        stats.notes.escaped.into_iter().for_each(|count| evidence.add_escaped(count));
        if let Some(count) = evidence.escapes() {
            let calls = counted(count, "direct syscall");
            evidence.gaps.push(format!("the true clock was read or waited on in {calls}"));
        }

        if evidence.matched == 0 {
            evidence.seen_instead.push("no read of that clock through the vDSO".into());
        }
        Ok(evidence)
    }
}

fn probe(lab: &mut ProbeLab) -> Result<String> {
    lab.start_victim()?;
    let fault = ClockFault { offset: nanos(CLOCK_JUMP).cast_signed(), ..ClockFault::default() };
    let (exit, evidence) = lab.during(fault, ProbeLab::await_exit)?;
    ensure!(exit == Exit::Code(libc::ETIME), "the test process {exit} instead of seeing the jump");
    Ok(format!("{}: a running process saw its clock jump", evidence.mechanism))
}
