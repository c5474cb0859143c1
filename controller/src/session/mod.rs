//! The session folder: where `run` puts raw facts, and all that `judge` knows of them.

mod access;
mod appended;
mod calls;
mod facts;
mod folder;
mod inventory;
mod repair;
mod stored;
mod unlisted;

use std::{
    collections::BTreeMap,
    io::{self, Read},
    path::PathBuf,
};

use landfall_protocol::{HostInfo, Probe};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use self::{
    access::Access,
    appended::Appended,
    calls::{Calls, MEMORY_LIMIT, Outcomes},
    facts::{
        COMMAND_LOG, Difference, Fact, Facts, HostClock, Link, LogLine, Part, Purpose, Replay,
        Stamped, command_log,
    },
    folder::{Folder, Phase, RunFiles},
    stored::Session,
};
use crate::{agent::Origin, plan::Tier};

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

pub fn sha256(mut contents: impl Read) -> io::Result<String> {
    let (mut digest, mut buffer) = (Sha256::new(), vec![0; 1 << 16]);
    loop {
        match contents.read(&mut buffer)? {
            0 => return Ok(hex::encode(digest.finalize())),
            length => digest.update(&buffer[..length]),
        }
    }
}
