//! How a fault names its nodes.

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
