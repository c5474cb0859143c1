//! A shard: one of several sweeps that divide the points among them, and never talk to each other.

use std::{fmt, path::PathBuf, str::FromStr};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::point::Point;

const MOST_SHARDS: u32 = 1_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Shard {
    /// From 1.
    pub number: u32,
    pub of: u32,
}

/// One of the shards that a merged report should have.
#[derive(Serialize)]
pub struct JudgedShard {
    pub shard: Shard,
    pub state: ShardState,
    /// As it was given.
    pub folder: Option<PathBuf>,
    pub seed: Option<u64>,
    /// The points of its share, and how many of those are covered.
    pub found: Option<usize>,
    pub covered: Option<usize>,
    /// The way to its folder from that of the merged report, if that is written.
    #[serde(skip)]
    pub way: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum ShardState {
    Missing,
    /// It was interrupted or killed, or never got as far as its points.
    Unfinished,
    /// It has used up its budget or its share.
    Finished,
}

impl Shard {
    pub fn all(of: u32) -> impl Iterator<Item = Self> {
        (1..=of).map(move |number| Self { number, of })
    }

    /// The one of so many that has this point, on any machine.
    pub fn with(point: &Point, of: u32) -> Self {
        let digest = Sha256::digest(point.identity());
        let start = u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]);
        Self { number: start % of + 1, of }
    }

    pub fn has(self, point: &Point) -> bool {
        Self::with(point, self.of) == self
    }

    /// What a merged report calls one of its scenarios, such as `2:P7`.
    pub fn qualify(self, id: &str) -> String {
        format!("{}:{id}", self.number)
    }

    /// What a scenario is called in its own folder.
    pub fn unqualified(id: &str) -> &str {
        id.split_once(':').map_or(id, |(_, own)| own)
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text.split_once('/').and_then(|(k, n)| k.parse().ok().zip(n.parse().ok()));
        match numbers {
            None => Err("write it as K/N, such as 2/4 for the second of four shards".into()),
            Some((_, of)) if !(1..=MOST_SHARDS).contains(&of) => {
                Err(format!("a sweep has from 1 to {MOST_SHARDS} shards, not {of}"))
            }
            Some((number, of)) if !(1..=of).contains(&number) => Err(format!(
                "the shards are numbered from 1 to {of}, so there is no shard {number}"
            )),
            Some((number, of)) => Ok(Self { number, of }),
        }
    }
}

impl TryFrom<String> for Shard {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Shard> for String {
    fn from(shard: Shard) -> Self {
        shard.to_string()
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.number, self.of)
    }
}
