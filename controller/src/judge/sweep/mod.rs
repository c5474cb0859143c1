//! What a sweep has shown: the state of every point, and its failures by cause.

mod attempt;
mod point;
mod shard;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

pub use self::{
    attempt::Attempt,
    point::{ANY_FILE, Action, Call, Family, Follows, Point, PointKind, Site},
    shard::{JudgedShard, Shard, ShardState},
};
use crate::{base::Anomaly, judge::status::JudgedSession};

/// This is a sweep's `report.json`.
#[derive(Serialize)]
pub struct JudgedSweep {
    #[serde(flatten)]
    pub session: JudgedSession,
    pub sweep: Coverage,
}

#[derive(Serialize)]
pub struct Coverage {
    pub seconds: f64,
    pub labs: usize,
    #[serde(flatten)]
    pub counts: Counts,
    /// Sequences of two points or more.
    pub pairs: Counts,
    /// How many were begun, with those that were repeated.
    pub attempts: usize,
    pub crash_states: u64,
    /// After each scenario.
    pub progress: Vec<Milestone>,
    pub causes: Vec<JudgedCause>,
    /// Every point, and then the sequences that were tried.
    pub points: Vec<JudgedPoint>,
    pub blind_spots: BTreeSet<String>,
    /// Each way in which it is not complete.
    pub left_out: Vec<String>,
    /// The keys of `tolerates` that are false.
    pub not_promised: Vec<String>,
    /// Which it is, in the report of one shard.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    /// All that there should be, in a merged report.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shards: Vec<JudgedShard>,
}

/// What a sweep had done by some time.
#[derive(Clone, Copy, Serialize)]
pub struct Milestone {
    pub seconds: f64,
    pub attempts: usize,
    pub covered: usize,
}

/// `tried = landed + not_reached`, and `landed = passed + failed + undecided`.
#[derive(Clone, Copy, Serialize)]
pub struct Counts {
    pub found: usize,
    pub tried: usize,
    pub landed: usize,
    pub passed: usize,
    pub failed: usize,
    pub undecided: usize,
    pub not_reached: usize,
}

#[derive(Serialize)]
pub struct JudgedPoint {
    pub name: String,
    #[serde(flatten)]
    pub attempt: Attempt,
    pub state: State,
    pub scenario: Option<String>,
    /// The number of its last fault in that scenario.
    pub fault: Option<usize>,
    pub motive: Option<Motive>,
    pub reason: String,
    /// What it was the first to show.
    #[serde(rename = "news")]
    pub new_signs: Vec<String>,
}

#[derive(Serialize)]
pub struct JudgedCause {
    pub id: String,
    pub anomalies: BTreeSet<Anomaly>,
    pub trigger: String,
    /// The first has the reruns and the reduction.
    pub scenarios: Vec<String>,
    pub found_after: f64,
    pub is_reduced: bool,
    pub reproduce: String,
}

impl Counts {
    pub fn covered(self) -> usize {
        self.passed + self.failed
    }

    pub fn of<'a>(points: impl Iterator<Item = &'a JudgedPoint> + Clone) -> Self {
        let [untried, not_reached, undecided, passed, failed] =
            [State::Untried, State::NotReached, State::Undecided, State::Passed, State::Failed]
                .map(|state| points.clone().filter(|point| point.state == state).count());
        let landed = passed + failed + undecided;
        let tried = landed + not_reached;
        Self { found: tried + untried, tried, landed, passed, failed, undecided, not_reached }
    }
}

/// Of several tries, the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Untried,
    #[strum(to_string = "not reached")]
    NotReached,
    /// It landed, and the verdict is neither a PASS nor a FAIL.
    Undecided,
    Passed,
    Failed,
}

/// Why an attempt was made when it was.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Motive {
    UntriedKind,
    /// It extends an attempt that showed something new in this scenario.
    Near(String),
    /// It may be why this scenario failed.
    Suspect(String),
    Again,
    Pair,
    Remaining,
}
