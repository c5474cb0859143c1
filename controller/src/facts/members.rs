//! Which nodes belonged to the cluster at each time, and when its actions ran.

use std::ops::RangeInclusive;

use landfall_protocol::Nanos;

use super::{events::Fact, run::Facts};
use crate::base::NodeId;

impl Facts {
    /// Whether a node belonged to the cluster all through this span.
    pub fn is_member(&self, wanted: &NodeId, span: RangeInclusive<Nanos>) -> bool {
        let mut is_member = true;
        for event in self.events.iter().take_while(|event| event.at <= *span.end()) {
            match &event.fact {
                Fact::SetApart { spares, .. } if spares.contains(wanted) => is_member = false,
                Fact::Left { node } if node == wanted => is_member = false,
                Fact::Joined { node } if node == wanted => is_member = event.at <= *span.start(),
                _ => {}
            }
        }
        is_member
    }

    /// The members that clients talked to all through this span.
    pub fn serving(&self, span: RangeInclusive<Nanos>) -> Vec<NodeId> {
        let apart = self.find(|fact| match fact {
            Fact::SetApart { without_clients, .. } => Some(without_clients),
            _ => None,
        });
        let has_clients = |node: &NodeId| apart.is_none_or(|(_, apart)| !apart.contains(node));
        self.node_ids()
            .filter(|node| has_clients(node) && self.is_member(node, span.clone()))
            .collect()
    }

    pub fn serving_at_end(&self) -> Vec<NodeId> {
        self.serving(Nanos::MAX..=Nanos::MAX)
    }

    /// When a scheduled action ran, if it started.
    pub fn action_span(&self, number: usize) -> Option<RangeInclusive<Nanos>> {
        let (start, ()) = self.find(|fact| {
            matches!(fact, Fact::ActionStarted { action, .. } if *action == number).then_some(())
        })?;
        let end = self.find(|fact| {
            matches!(fact, Fact::ActionEnded { action, .. } if *action == number).then_some(())
        });
        Some(start..=end.map_or(Nanos::MAX, |(at, ())| at))
    }
}
