//! `inventory.json`: the length and digest of each file of each finished run.
//!
//! A log that has lost its last lines looks like a log. Only a record that is kept elsewhere tells
//! the two apart.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufRead, BufReader},
    path::Path,
};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::base::{UserError, text::joined};

pub const FILE: &str = "inventory.json";
const FLAWS_NAMED: usize = 20;

/// By path in the session.
pub type Inventory = BTreeMap<String, Contents>;

/// Carriage returns at the ends of lines are left out, since a checkout or a copy can add them.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Contents {
    pub bytes: u64,
    sha256: String,
}

impl Contents {
    pub fn of(path: &Path) -> io::Result<Self> {
        Self::of_first(u64::MAX, BufReader::new(File::open(path)?))
    }

    fn of_first(limit: u64, mut file: impl BufRead) -> io::Result<Self> {
        let (mut digest, mut bytes, mut line) = (Sha256::new(), 0, Vec::new());
        while bytes < limit && file.read_until(b'\n', &mut line)? > 0 {
            let end = line.pop_if(|byte| *byte == b'\n');
            while line.pop_if(|byte| *byte == b'\r').is_some() {}
            line.extend(end);
            line.truncate((limit - bytes).try_into().unwrap_or(usize::MAX));
            digest.update(&line);
            bytes += line.len() as u64;
            line.clear();
        }
        Ok(Self { bytes, sha256: hex::encode(digest.finalize()) })
    }

    /// A file may have grown, since a program that outlives its run can still write to its log.
    fn flaw_of(&self, path: &Path) -> Option<String> {
        match File::open(path).and_then(|file| Self::of_first(self.bytes, BufReader::new(file))) {
            Ok(found) if found == *self => None,
            Ok(Self { bytes, .. }) if bytes < self.bytes => {
                Some(format!("has {bytes} of its {} bytes", self.bytes))
            }
            Ok(_) => Some("has changed since the run".into()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Some("is gone".into()),
            Err(error) => Some(format!("cannot be read: {error}")),
        }
    }
}

pub fn check(inventory: &Inventory, root: &Path) -> Result<(), UserError> {
    require_none(inventory.iter().filter_map(|(name, contents)| {
        let path = root.join(name);
        Some(format!("{} {}", path.display(), contents.flaw_of(&path)?))
    }))
}

/// Each flaw is a sentence that names a file.
pub fn require_none(flaws: impl IntoIterator<Item = String>) -> Result<(), UserError> {
    let mut flaws = Vec::from_iter(flaws);
    if flaws.is_empty() {
        return Ok(());
    }
    if flaws.len() > FLAWS_NAMED {
        let more = flaws.split_off(FLAWS_NAMED).len();
        flaws.push(format!("and {more} more"));
    }
    Err(UserError::new(
        format!("the session is not whole, so it is not judged:\n  {}", joined(flaws, "\n  ")),
        "put the files back, or run the plan anew; the reports in findings/ are left as they were",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_line_ends_and_later_lines_make_no_difference() {
        let whole = Contents::of_first(u64::MAX, &b"one\ntwo\r\nthr"[..]).unwrap();
        let is_same =
            |text: &str| Contents::of_first(whole.bytes, text.as_bytes()).unwrap() == whole;
        assert!(is_same("one\r\ntwo\r\r\nthr") && is_same("one\ntwo\nthree\nfour\n"));
        assert!(
            !["", "one\n", "one\ntwo\nth", "one\ntwo\nthe", "two\none\nthr"]
                .into_iter()
                .any(is_same)
        );
    }
}
