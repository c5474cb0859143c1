//! The crash states that a run's nodes were started on, and what they did there.

use landfall_checker::Operation;
use landfall_protocol::{Loss, Nanos, Persistence};
use serde::{Deserialize, Serialize};

use crate::base::NodeId;

/// A line of `states.jsonl`. They are numbered from 1.
#[derive(Clone, Serialize, Deserialize)]
pub struct Trial {
    pub aim: Aim,
    /// A second one is from a crash during or after the first.
    pub recoveries: Vec<Recovery>,
}

/// Why a state was tried.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Aim {
    /// An early state that has lost nothing. If it fails, the others would say nothing.
    Control,
    Search,
    /// The same again, because the nodes did not serve.
    Confirm,
    /// A failing state with fewer losses.
    Reduce,
    /// The cut of a failing state, under the model of ext4.
    Compare,
}

/// One start of all nodes on one crash state.
#[derive(Clone, Serialize, Deserialize)]
pub struct Recovery {
    /// The time of the crash.
    pub cut: Nanos,
    pub persistence: Persistence,
    pub loss: Loss,
    /// How many pieces of changes were lost, on all nodes.
    pub lost: usize,
    /// A write, and then a read of each key.
    pub operations: Vec<Operation>,
    pub trouble: Option<Trouble>,
}

/// Why the nodes did not all serve and agree.
#[derive(Clone, Serialize, Deserialize)]
pub struct Trouble {
    pub cause: String,
    /// Nodes that served went on differing.
    pub diverged: bool,
    /// The nodes that serve may be behind one that does not, so no key was read.
    pub may_lag: bool,
    /// The end of the nodes' output, each line with its time.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub last_lines: Vec<(NodeId, Nanos, String)>,
}
