//! Starts nodes again that have ended by themselves, as a service manager would.

use std::{collections::BTreeMap, slice, time::Duration};

use anyhow::Result;
use landfall_protocol::nanos;

use super::Nemesis;
use crate::{
    base::NodeId,
    faults::ClusterView,
    runtime::{Done, beside},
};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// For each node after each fault, so that one which cannot start is left in peace.
const MOST_RESTARTS: u32 = 5;

impl Nemesis<'_> {
    /// For as long as `work` lasts, a node stays down for `pause`, or without one for good.
    pub fn supervised<T>(
        &self,
        pause: Option<Duration>,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let Some(pause) = pause else { return work() };
        let supervise = |done: &Done| -> Result<()> {
            // For each node: since when it is down, and how often it was started again.
            let mut nodes =
                BTreeMap::from_iter(self.cluster.plan.nodes.iter().map(|node| (node, (None, 0))));
            let mut faults_over = 0;
            while done.outlasts(POLL_INTERVAL) {
                let over = self.stages.lock().healed.len();
                if std::mem::replace(&mut faults_over, over) < over {
                    nodes.values_mut().for_each(|(_, restarts)| *restarts = 0);
                }
                for (node, (down_since, restarts)) in &mut nodes {
                    let now = self.fleet.now();
                    *down_since = self.is_left_down(node).then(|| down_since.unwrap_or(now));
                    let is_due = down_since.is_some_and(|since| now - since >= nanos(pause));
                    if is_due && *restarts < MOST_RESTARTS {
                        // A fault may have taken the node meanwhile.
                        let guard = self.requests.lock();
                        if self.is_left_down(node) {
                            self.restart(slice::from_ref(*node), guard)?;
                        }
                        (*down_since, *restarts) = (None, *restarts + 1);
                    } else if is_due {
                        *self.abandoned_after.lock() = Some(faults_over);
                    }
                }
            }
            Ok(())
        };
        let (supervised, result) = beside(self.fleet.clock, supervise, work);
        result.and_then(|done| supervised.map(|()| done))
    }

    /// Waits for the kubelet to restart each pod that is down. Only then does it show whether a pod
    /// has been evicted.
    pub fn await_kubelet(&self) -> Result<()> {
        let (guard, mut down) = (self.requests.lock(), self.cluster.members());
        down.retain(|node| self.cluster.plan.features.has_pods && self.is_left_down(node));
        self.restart(&down, guard)
    }

    /// Whether a node with clients is down for good, and no other that it may need is still starting.
    pub fn has_abandoned_a_node(&self) -> bool {
        let over = self.stages.lock().healed.len();
        let is_settled =
            |node: &NodeId| self.is_left_down(node) || self.cluster.ready(node).is_ok();
        let has_used_them_up = *self.abandoned_after.lock() == Some(over);
        let serving = self.cluster.serving();
        has_used_them_up
            && serving.iter().any(|it| self.is_left_down(it))
            && serving.iter().all(is_settled)
    }

    fn is_left_down(&self, node: &NodeId) -> bool {
        !self.restarting.lock().values().flatten().any(|it| it == node)
            && self.cluster.stopped().contains(node)
    }
}
