//! The crash states that a run's nodes were started on, and what they did there.

use landfall_checker::Operation;
use landfall_protocol::{FileOperation, Loss, Nanos, Persistence};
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
    /// An early state that has lost nothing. If it fails, only states after a later one that
    /// passes say anything.
    Control,
    Search,
    /// A failing state again, with new clients. Only such a trial is a witness, since a slow host or
    /// a client that remembers a later state can fail any other.
    Confirm,
    /// A failing state with fewer losses.
    Reduce,
    /// The cut of a failing state, under the model of ext4.
    Compare,
}

impl Aim {
    /// Whether the nodes get all of `recover_within`. A hang would cost that at every step.
    pub fn is_patient(self) -> bool {
        matches!(self, Self::Control | Self::Confirm)
    }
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
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Trouble {
    pub cause: String,
    /// Nodes that served went on differing.
    pub diverged: bool,
    /// The nodes that serve may be behind one that does not, so no key was read.
    pub may_lag: bool,
    /// A node had ended.
    pub has_exit: bool,
    /// The nodes were given less than `recover_within`, and used it up.
    pub is_hasty: bool,
    /// They did not get all their time, for want of a processor.
    #[serde(skip)]
    pub is_starved: bool,
    /// A node's first alarming line and the end of its output, each line with its time.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub last_lines: Vec<(NodeId, Nanos, String)>,
}

/// What one node had not synced when the power failed, and whether a crash state holds it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeOperation {
    pub node: NodeId,
    #[serde(flatten)]
    pub operation: FileOperation,
}
