//! Makes a fault's injector, wrapped so that it deals with the restarts of a service.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::Result;
use landfall_protocol::Evidence;

use super::{
    injector::Injector,
    mechanism::{FaultContext, Mechanism, OnRestart},
    rearming::Rearming,
};
use crate::nodes::Incarnations;

pub fn prepare(mechanism: Box<dyn Mechanism>, context: FaultContext) -> Result<Box<dyn Injector>> {
    let Some(service) = context.nodes.service(context.target) else {
        return mechanism.prepare(context);
    };
    let incarnations = service.incarnations.clone();
    match mechanism.on_restart() {
        OnRestart::Ignore => mechanism.prepare(context),
        OnRestart::Rearm { .. } => Ok(Box::new(Rearming::new(mechanism, incarnations, context)?)),
        OnRestart::HoldDown { is_certain } => {
            service.require_killable()?;
            let fault = mechanism.prepare(context)?;
            Ok(if service.is_adopted() {
                Box::new(HoldDown { fault, incarnations, is_certain })
            } else {
                fault
            })
        }
    }
}

/// A kill, a stop or a power loss, after which the service stays down until it is asked for.
struct HoldDown {
    fault: Box<dyn Injector>,
    incarnations: Arc<Incarnations>,
    /// The processes are sure to end once arming has begun. A power loss can still be called off.
    is_certain: bool,
}

impl Injector for HoldDown {
    fn pre_arm(&mut self, lasts: Duration) -> Result<()> {
        self.incarnations.is_to_stay_down.store(true, Relaxed);
        if self.is_certain {
            self.incarnations.service.skip_next_restart();
        }
        self.fault.pre_arm(lasts)
    }

    fn is_over(&self) -> bool {
        self.fault.is_over()
    }

    fn apply(&mut self) -> Result<()> {
        self.fault.apply()
    }

    fn finish(self: Box<Self>) -> Result<Evidence> {
        let evidence = self.fault.finish();
        // The controller goes by its events when it starts nodes again.
        self.incarnations.report_end();
        self.incarnations.is_to_stay_down.store(false, Relaxed);
        evidence
    }
}
