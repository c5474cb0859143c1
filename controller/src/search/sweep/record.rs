//! `sweep.json`: the points, and which scenario tried what. All else is judged anew from the runs.

use serde::{Deserialize, Serialize};

use super::discovery::Discovery;
use crate::judge::{Attempt, Motive};

pub const FILE: &str = "sweep.json";

#[derive(Default, Serialize, Deserialize)]
pub struct SweepRecord {
    /// Over all invocations of `landfall sweep`.
    pub seconds: f64,
    /// How many ran side by side in the last of those.
    pub labs: usize,
    /// How many cores the host used during the observed run.
    pub busy_cores: Option<f64>,
    pub discovery: Option<Discovery>,
    /// The first is the observed run.
    pub entries: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub attempt: Option<(Attempt, Motive)>,
    pub plan_sha256: String,
    /// The sweep's seconds when its first whole run had been judged.
    pub judged_after: Option<f64>,
}
