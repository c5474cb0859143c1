//! How a fault names its nodes, and which nodes those are when it starts.

use fastrand::Rng;
use landfall_protocol::Refusal;
use schemars::JsonSchema;
use serde::{
    Deserialize,
    de::{IntoDeserializer, value},
};

use crate::{base::NodeId, cluster::Cluster};

pub const ROLES: &[&str] = &["leader", "follower", "random", "stopped", "others", "all"];

/// Picks nodes when a fault starts, among those that the fault has not picked yet.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[schemars(with = "String", inline)]
#[serde(rename_all = "lowercase")]
pub enum Selector {
    Leader,
    Follower,
    Random,
    /// Every node whose program is not running.
    Stopped,
    /// The targets of the fault that this one follows.
    Same,
    #[serde(alias = "all")]
    Others,
    #[serde(untagged)]
    Named(NodeId),
}

impl Selector {
    /// The narrowest selectors pick first, so that "random" never takes the node that "leader" needs.
    pub fn pick_order(&self) -> u8 {
        match self {
            Self::Named(_) | Self::Leader | Self::Stopped | Self::Same => 0,
            Self::Follower => 1,
            Self::Random => 2,
            Self::Others => 3,
        }
    }
}

impl From<&str> for Selector {
    fn from(word: &str) -> Self {
        let read: Result<Self, value::Error> = Self::deserialize(word.into_deserializer());
        read.expect("any word is a role or a name")
    }
}

/// That each selector can pick a node of its own.
pub fn check_selectors(
    option: &'static str,
    selectors: &[Selector],
    cluster: &Cluster,
) -> Result<(), Refusal> {
    for (position, selector) in selectors.iter().enumerate() {
        if let Selector::Named(node) = selector {
            cluster.check_node(option, node, ROLES)?;
        }
        let repeats = matches!(selector, Selector::Follower | Selector::Random);
        let once = repeats || !selectors[..position].contains(selector);
        Refusal::unless(once, option, "a node is named twice", "name each once")?;
    }
    let cause = format!("{} nodes are named, of {}", selectors.len(), cluster.nodes.len());
    Refusal::unless(selectors.len() <= cluster.nodes.len(), option, cause, "name fewer")
}

/// The cluster at the moment a fault starts.
pub struct ClusterState {
    pub nodes: Vec<NodeId>,
    pub leader: Option<NodeId>,
    pub stopped: Vec<NodeId>,
}

impl ClusterState {
    /// The nodes of each group. No node is picked twice.
    pub fn pick(
        &self,
        groups: &[Vec<Selector>],
        random: &mut Rng,
    ) -> Result<Vec<Vec<NodeId>>, String> {
        self.pick_among(self.nodes.clone(), groups, random)
    }

    pub fn pick_among(
        &self,
        mut free: Vec<NodeId>,
        groups: &[Vec<Selector>],
        random: &mut Rng,
    ) -> Result<Vec<Vec<NodeId>>, String> {
        let mut picked = vec![Vec::new(); groups.len()];
        let mut wanted = Vec::from_iter(
            groups.iter().zip(0..).flat_map(|(group, at)| group.iter().map(move |one| (one, at))),
        );
        wanted.sort_by_key(|(selector, _)| selector.pick_order());
        for (selector, group) in wanted {
            let mut fitting = free.clone();
            fitting.retain(|node| self.fits(selector, node));
            if fitting.is_empty() {
                return Err(match selector {
                    Selector::Named(name) => format!("{name} is picked twice"),
                    Selector::Leader if self.leader.is_none() => "there is no leader".into(),
                    role => format!("no node is left for the target {role:?}").to_lowercase(),
                });
            }
            if matches!(selector, Selector::Follower | Selector::Random) {
                fitting = Vec::from_iter(random.choice(fitting));
            }
            free.retain(|node| !fitting.contains(node));
            picked[group].extend(fitting);
        }
        Ok(picked)
    }

    fn fits(&self, selector: &Selector, node: &NodeId) -> bool {
        let running = !self.stopped.contains(node);
        match selector {
            Selector::Named(named) => node == named,
            Selector::Leader => self.leader.as_ref() == Some(node),
            Selector::Follower => {
                running && self.leader.as_ref().is_some_and(|leader| leader != node)
            }
            Selector::Random => running,
            Selector::Stopped => !running,
            Selector::Others => true,
            // Where it has a meaning, names have taken its place.
            Selector::Same => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Selector::*, *};
    use crate::base::text::list;

    fn picked(
        groups: &[Vec<Selector>],
        leader: Option<u32>,
        seed: u64,
    ) -> Result<Vec<String>, String> {
        let (nodes, leader) =
            ((1..=4).map(NodeId::numbered).collect(), leader.map(NodeId::numbered));
        let state = ClusterState { nodes, leader, stopped: vec!["n4".into()] };
        Ok(state.pick(groups, &mut Rng::with_seed(seed))?.iter().map(list).collect())
    }

    #[test]
    fn roles_pick_distinct_nodes_whatever_their_order() {
        for seed in 0..20 {
            let groups =
                picked(&[vec![Others], vec![Random, Follower], vec![Leader]], Some(2), seed)
                    .unwrap();
            assert_eq!([&groups[0], &groups[2]], ["n4", "n2"]);
            assert!(["n1, n3", "n3, n1"].contains(&groups[1].as_str()), "{groups:?}");
        }
        assert_eq!(picked(&[vec![Stopped, Named("n1".into())]], None, 0).unwrap(), ["n4, n1"]);
    }

    #[test]
    fn a_role_that_nobody_has_is_an_error() {
        assert_eq!(picked(&[vec![Leader]], None, 0).unwrap_err(), "there is no leader");
        assert!(picked(&[vec![Follower]], None, 0).unwrap_err().contains("follower"));
    }
}
