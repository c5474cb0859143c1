//! Keeps random faults that overlap on different nodes, and within the plan's tolerance.

use std::time::Duration;

use anyhow::Result;

use super::Nemesis;
use crate::{
    base::NodeId,
    faults::{ClusterView, Fault, Layout},
};

/// So many picks by chance are tried before a fault waits for another to end.
const PICKS: u64 = 8;
/// A node that was down counts as under its fault until it serves, but no longer than this.
const TIME_TO_SERVE: Duration = Duration::from_secs(5);

impl Nemesis<'_> {
    /// Picks the fault's nodes. One that alone goes past the tolerance waits until it is alone.
    pub(super) fn lay_out(
        &self,
        fault: &Fault,
        number: usize,
        followed: &[NodeId],
    ) -> Result<Layout> {
        let lay_out = |pick| {
            fault.lay_out(self.cluster, number, followed, self.seed.wrapping_add(pick << 32))
        };
        let Some(tolerance) = fault.tolerance else { return lay_out(0) };
        loop {
            let before = self.under_fault.lock().clone();
            for pick in 0..PICKS {
                let layout = match lay_out(pick) {
                    Ok(layout) => layout,
                    // The fault that is under way may be why there is no leader.
                    Err(_) if !before.is_empty() => break,
                    Err(error) => return Err(error),
                };
                // A cut between all nodes has no targets, and an election holds all others back.
                let own = if layout.targets.is_empty() || fault.kind.elects {
                    &self.cluster.plan.nodes
                } else {
                    &layout.targets
                };
                let mut under_fault = self.under_fault.lock();
                let taken = Vec::from_iter(under_fault.values().flatten());
                let absent = self
                    .cluster
                    .plan
                    .first_members()
                    .len()
                    .saturating_sub(self.cluster.members().len());
                let fits = taken.len() + own.len() + absent <= tolerance
                    && own.iter().all(|node| !taken.contains(&node));
                if fits || taken.is_empty() {
                    under_fault.insert(number, own.clone());
                    return Ok(layout);
                }
            }
            self.fleet.clock.wait(Duration::MAX, &mut || *self.under_fault.lock() != before);
        }
    }

    /// For when a fault has ended.
    pub(super) fn free_nodes(&self, fault: &Fault, number: usize) {
        let nodes = self.under_fault.lock().get(&number).cloned().unwrap_or_default();
        if fault.kind.holds_down() || fault.kind.restarts {
            // The clients show it if one does not come back.
            self.cluster
                .plan
                .serving(&nodes)
                .iter()
                .for_each(|it| _ = self.await_service(it, TIME_TO_SERVE));
        }
        self.under_fault.lock().remove(&number);
        self.fleet.clock.notify();
    }
}
