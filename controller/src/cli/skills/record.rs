//! What earlier installs made. Only that is Landfall's to replace or remove.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Below the home folder, and outside the place of a clone.
pub const PATH: &str = ".local/state/landfall/skills.json";
pub const FORMAT: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    /// Each with its digest.
    pub files: BTreeMap<PathBuf, String>,
    /// Each with its target.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// By the file that holds it.
    pub blocks: BTreeMap<PathBuf, Placed>,
    pub folders: BTreeSet<PathBuf>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Placed {
    pub digest: String,
    /// How many were put before it.
    pub line_ends: usize,
    pub made_the_file: bool,
}

impl Record {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.links.is_empty() && self.blocks.is_empty()
    }
}

pub fn digest(contents: &[u8]) -> String {
    hex::encode(Sha256::digest(contents))
}
