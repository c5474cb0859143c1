//! The life cycle of a prepared fault, from `pre_arm` and `apply` to the evidence of `finish`.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use landfall_protocol::{Evidence, Nanos, monotonic_now};

use super::mechanism::ConnectionState;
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
pub struct OneShot {
    work: Box<dyn FnMut() -> Result<Evidence>>,
    evidence: Evidence,
}

impl OneShot {
    pub fn boxed(work: impl FnMut() -> Result<Evidence> + 'static) -> Box<dyn Injector> {
        Box::new(Self { work: Box::new(work), evidence: Evidence::default() })
    }
}

impl Injector for OneShot {
    fn is_over(&self) -> bool {
        true
    }

    fn apply(&mut self) -> Result<()> {
        self.evidence = (self.work)()?;
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<Evidence> {
        Ok(self.evidence)
    }
}

/// The evidence of a fault that lands on each process that is found dead or started.
pub fn read_back(
    mechanism: &str,
    armed_at: Nanos,
    landed_on: Vec<String>,
    escaped: u64,
) -> Evidence {
    let (ended_at, landed) = (monotonic_now(), landed_on.len() as u64);
    let hit_at = (landed > 0).then_some(ended_at);
    let nobody = (landed + escaped == 0).then(|| "no running process".to_owned());
    Evidence {
        armed_at,
        ended_at,
        first_hit_at: hit_at,
        last_hit_at: hit_at,
        by_process: landed_on.into_iter().map(|label| (label, 1)).collect(),
        seen_instead: Vec::from_iter(nobody),
        ..Evidence::counted(mechanism, landed, 0, escaped)
    }
}

/// A count with its noun, such as `1 packet` or `2 packets`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The gap of a fault whose target or peer is no longer the one that the fault was prepared for.
pub fn lost_track_of(party: &str) -> String {
    format!("{party} was recreated, and not followed")
}
