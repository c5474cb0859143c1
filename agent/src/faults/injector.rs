//! The life cycle of a prepared fault: `pre_arm`, `apply`, `disarm` and `finish`.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use landfall_protocol::Evidence;

use super::context::ConnectionState;
use crate::{nodes::Nodes, safety::Lease};

/// A prepared fault. A fault that lasts ends with its lease.
pub trait Injector {
    /// The lease of a fault that lasts.
    fn lease(&self) -> Option<&Arc<Lease>> {
        None
    }

    /// Ends its effect at once.
    fn disarm(&self) {
        self.lease().into_iter().for_each(|lease| lease.disarm());
    }

    /// Prepares and arms the fault again if its service has restarted. False if it never would.
    fn follow_restart(&mut self, _nodes: &Nodes, _state: &mut ConnectionState) -> bool {
        false
    }

    /// What has to happen to all faults that are armed together, before any of them is applied.
    fn pre_arm(&mut self, _lasts: Duration) -> Result<()> {
        Ok(())
    }

    /// Whether a fault that ends by itself has done so.
    fn is_over(&self) -> bool {
        false
    }

    /// The effect of a fault that no kernel program makes.
    fn apply(&mut self) -> Result<()> {
        Ok(())
    }

    /// Removes the mechanism, verifies that it is gone, and counts. The lease is disarmed by now.
    fn finish(self: Box<Self>) -> Result<Evidence>;
}

/// A fault that cannot be counted still has evidence: that it is not proven.
pub fn finish(injector: Box<dyn Injector>) -> Evidence {
    let lease = injector.lease().cloned();
    let mut evidence = injector.finish().unwrap_or_else(|error| Evidence {
        gaps: vec![format!("healing or counting failed: {error:#}")],
        ..Evidence::default()
    });
    if let Some(lease) = lease {
        lease.complete(&mut evidence);
    }
    evidence
}

/// A fault that does all its work, and gathers its evidence, when it is applied.
pub struct OneShot<F> {
    work: F,
    evidence: Evidence,
}

impl<F: FnMut() -> Result<Evidence> + 'static> OneShot<F> {
    pub fn boxed(work: F) -> Box<dyn Injector> {
        Box::new(Self { work, evidence: Evidence::default() })
    }
}

impl<F: FnMut() -> Result<Evidence>> Injector for OneShot<F> {
    fn apply(&mut self) -> Result<()> {
        self.evidence = (self.work)()?;
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<Evidence> {
        Ok(self.evidence)
    }
}
