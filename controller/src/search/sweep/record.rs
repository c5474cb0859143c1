//! `sweep.json`: the points, and which scenario tried what. All else is judged anew from the runs.

use serde::{Deserialize, Serialize};

use super::discovery::Discovery;
use crate::judge::{Attempt, Motive, Shard};

pub const FILE: &str = "sweep.json";

/// What one scenario tries, in order.
pub type Batch = Vec<(Attempt, Motive)>;

#[derive(Default, Serialize, Deserialize)]
pub struct SweepRecord {
    /// Over all invocations of `landfall sweep`.
    pub seconds: f64,
    /// The most that ran side by side in the last of those.
    pub labs: usize,
    /// The last of those used up its budget, or had nothing left to try.
    #[serde(default)]
    pub has_ended: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    pub discovery: Option<Discovery>,
    /// The first is the observed run.
    pub entries: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
#[serde(from = "AnyEntry")]
pub struct Entry {
    pub attempts: Batch,
    pub plan_sha256: String,
    /// The sweep's seconds when its first whole run had been judged.
    pub judged_after: Option<f64>,
}

/// In format 1, a scenario had at most one attempt.
#[derive(Deserialize)]
struct AnyEntry {
    attempt: Option<(Attempt, Motive)>,
    #[serde(default)]
    attempts: Batch,
    plan_sha256: String,
    judged_after: Option<f64>,
}

impl From<AnyEntry> for Entry {
    fn from(AnyEntry { attempt, attempts, plan_sha256, judged_after }: AnyEntry) -> Self {
        Self { attempts: attempt.into_iter().chain(attempts).collect(), plan_sha256, judged_after }
    }
}
