//! Keeps a service's manager from restarting the processes that a fault has ended.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::Result;
use landfall_protocol::Evidence;

use super::injector::Injector;
use crate::nodes::Incarnations;

/// A kill, a stop or a power loss, after which the service stays down until it is asked for.
pub struct HoldDown {
    pub fault: Box<dyn Injector>,
    pub incarnations: Arc<Incarnations>,
    /// The processes are sure to end once arming has begun. A power loss can still be called off.
    pub is_certain: bool,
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
