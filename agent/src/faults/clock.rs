//! A wrong time for one target. The tracer does the work.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use landfall_protocol::{ClockFault, Evidence};

use super::{Injector, counted};
use crate::{
    lab::Node,
    lease::{Lease, LeaseMap},
    processes::Processes,
    tracer::{Assignment, Task, Tracers, Work},
};

const MECHANISM: &str = "vDSO redirect";
const SPAN_CAVEAT: &str = "A sleep or a timeout that is given as a span lasts its true length.";

pub struct WrongClock {
    fault: ClockFault,
    lease: Arc<Lease>,
    work: Work,
    _slow_start: Option<Arc<()>>,
}

impl WrongClock {
    pub fn new(
        target: Processes,
        node: Option<&Node>,
        fault: ClockFault,
        tracers: &mut Tracers,
    ) -> Result<Self> {
        // Its length is known only when it is armed.
        fault.check(Duration::from_nanos(fault.strobe.unwrap_or(0).saturating_add(1)))?;
        let (lease, lease_map) = LeaseMap::single()?;
        let assignment = Assignment { task: Task::Clock(fault), cookie: u64::MAX, lease_map };
        let work = tracers.begin(target, &assignment, &lease, Box::new(drop))?;
        Ok(Self { fault, lease, work, _slow_start: node.map(Node::start_only_when_traced) })
    }
}

impl Injector for WrongClock {
    fn lease(&self) -> Option<&Arc<Lease>> {
        Some(&self.lease)
    }

    fn brace(&mut self, lasts: Duration) -> Result<()> {
        // A copy for a restarted service may have less than a phase left.
        Ok(ClockFault { strobe: None, ..self.fault }.check(lasts)?)
    }

    fn strike(&mut self) -> Result<()> {
        self.work.await_effect();
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<Evidence> {
        let (ledger, gaps) = self.work.finish();
        let mut evidence = Evidence {
            first_hit_at: ledger.first_hit_at,
            last_hit_at: ledger.last_hit_at,
            by_process: ledger.by_process,
            gaps,
            caveats: Vec::from_iter((self.fault.rate != 1.0).then(|| SPAN_CAVEAT.into())),
            ..Evidence::without_escapes_measured(MECHANISM, ledger.landed, ledger.spared)
        };
        evidence.absorb(&Evidence { escaped: None, ..ledger.remarks.clone() });
        ledger.remarks.escaped.into_iter().for_each(|count| evidence.add_escaped(count));
        if let Some(count) = evidence.escapes() {
            let calls = counted(count, "direct syscall");
            evidence.gaps.push(format!("the true clock was read or waited on in {calls}"));
        }
        evidence.series.landed = ledger.series;
        if evidence.matched == 0 {
            evidence.seen_instead.push("no read of that clock through the vDSO".into());
        }
        Ok(evidence)
    }
}
