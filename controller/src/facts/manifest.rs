//! What a session was asked for, and on what hosts it ran.

use std::{collections::BTreeMap, path::PathBuf};

use landfall_protocol::{HostInfo, Probe};
use serde::{Deserialize, Serialize};

use crate::base::Tier;

/// That of new sessions. Every earlier one is read too.
pub const FORMAT: u32 = 2;

/// `session.json`: what was asked for, and on what kind of host.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub landfall: String,
    /// UTC.
    pub started: String,
    pub kernel: String,
    /// The plan's path as it was given. The folder holds a copy.
    pub plan: String,
    /// The folder that the plan was in.
    pub plan_home: PathBuf,
    pub plan_sha256: String,
    /// The user who asked for the run.
    pub operator: String,
    pub programs: Vec<Build>,
    pub tier: Tier,
    pub seed: u64,
    /// The ids of the scenarios that were selected.
    pub scenarios: Vec<String>,
    /// Of this host, for labs.
    pub capabilities: Vec<Probe>,
    /// Those of nodes that are not in a lab.
    #[serde(default)]
    pub hosts: Vec<HostRecord>,
    /// The scenarios that cannot run on those, each with the reason.
    #[serde(default)]
    pub unfit: BTreeMap<String, String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct HostRecord {
    pub name: String,
    pub agent: Origin,
    #[serde(flatten)]
    pub about: HostInfo,
    pub capabilities: Vec<Probe>,
}

/// A program that the plan names, as it was found.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Build {
    pub name: String,
    /// Both are null if it is missing.
    pub path: Option<PathBuf>,
    pub sha256: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// Started for this connection, from a program that was there.
    Private,
    /// A daemon.
    Serving,
    /// Uploaded for this connection.
    Temporary,
}
