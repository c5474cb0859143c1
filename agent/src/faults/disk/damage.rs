//! Damage to files: a flipped bit, a cut-off end, a torn or a misdirected block.

use std::{
    fs::File,
    os::unix::fs::{FileExt, MetadataExt},
    path::Path,
};

use anyhow::{Result, ensure};
use fastrand::Rng;
use landfall_protocol::{
    Change, Damage, Evidence, FileChange, Harm, Refusal, SECTOR, monotonic_now,
};
use rustix::fs::OFlags;

use super::{
    helper::LastingFault,
    places::{Block, Candidates, read_up_to},
};
use crate::{
    faults::counted,
    target::{Folder, Listed},
};

const BYTES_SHOWN: usize = 64;
/// A cut-off end is kept in memory until it is restored.
const LONGEST_RESTORED: u64 = 256 << 20;
/// Damage has to outlast a power loss. Unlike fsync, this leaves the program's dirty pages dirty.
const DURABLY: OFlags = OFlags::RDWR.union(OFlags::DSYNC);
const CAVEAT: &str = "the bytes were changed; only a witness shows that the program read them";

/// Damage that has been done, with what it takes to undo it.
pub struct Damaged {
    folder: Folder,
    edits: Vec<Edit>,
    pub evidence: Evidence,
}

struct Edit {
    file: Listed,
    offset: u64,
    old: Vec<u8>,
    /// `None` where the file is to end at `offset`.
    new: Option<Vec<u8>>,
    source: Option<String>,
    /// The start and the bytes of the block as the edit leaves it. Zeroes alone could be anyone's.
    block: (u64, Vec<u8>),
}

impl Damaged {
    pub fn apply(folder: &Path, damage: &Damage) -> Result<Self> {
        let (folder, armed_at) = (Folder::open(folder)?, monotonic_now());
        let mut evidence = Evidence { armed_at, ..Evidence::counted("write to the file", 0, 0, 0) };
        let (candidates, mut edits) = (Candidates::find(&folder, damage)?, Vec::new());
        let mut random = Rng::with_seed(damage.seed);
        // An error must not lose the record of the edits before it.
        let mut edit_all = || -> Result<()> {
            for _ in 0..damage.count {
                let Some(mut edit) = choose(damage, &folder, &candidates, &edits, &mut random)?
                else {
                    break;
                };
                let Some(file) = folder.reopen(&edit.file, DURABLY)? else { continue };
                let change = edit.apply(&file, damage.restore)?;
                count(&mut evidence, folder.name(&edit.file.path), change, edit.is_in(&file)?);
                edits.push(edit);
            }
            Ok(())
        };
        match edit_all() {
            Err(error) if edits.is_empty() => return Err(error),
            Err(error) => evidence.gaps.push(format!("{error:#}")),
            Ok(()) if edits.is_empty() => evidence.seen_instead.push(candidates.summary),
            Ok(()) if edits.len() < damage.count as usize => {
                let places = counted(edits.len() as u64, "place");
                evidence.gaps.push(format!("only {places} of {} could be damaged", damage.count));
            }
            Ok(()) => {}
        }
        evidence.caveats.extend((evidence.landed > 0).then(|| CAVEAT.into()));
        evidence.ended_at = monotonic_now();
        Ok(Self { folder, edits, evidence })
    }
}

fn count(evidence: &mut Evidence, file: String, change: Change, was_read_back: bool) {
    if was_read_back {
        evidence.add_landed(1, monotonic_now());
        *evidence.by_file.entry(file.clone()).or_default() += 1;
    } else {
        evidence.add_escaped(1);
    }
    evidence.changes.push(FileChange { file, change });
}

/// `None` if there is no place where the damage would change anything.
fn choose(
    damage: &Damage,
    folder: &Folder,
    candidates: &Candidates,
    earlier: &[Edit],
    random: &mut Rng,
) -> Result<Option<Edit>> {
    // A second edit in a block could undo the first.
    let is_fresh = |block: &Block| {
        !earlier.iter().any(|edit| {
            edit.file.metadata.ino() == block.file.metadata.ino()
                && (block.start..block.start + damage.block).contains(&edit.offset)
        })
    };
    let block = match damage.offset {
        Some(offset) => candidates.block_at(offset, random)?,
        None => candidates.block_with_data(random, is_fresh)?,
    };
    let Some(Block { file, start, bytes: old }) = block else { return Ok(None) };
    let given = damage.offset.map(|offset| (offset - start) as usize);
    let data = Vec::from_iter((0..old.len()).filter(|at| old[*at] != 0));
    let Some(at) = given.or_else(|| random.choice(&data).copied()) else { return Ok(None) };

    let (mut new, mut source) = (old.clone(), None);
    match damage.harm {
        Harm::Truncate => {
            let offset = start + at as u64;
            let block = (start, old[..at].into());
            return Ok(Some(Edit { file, offset, old: Vec::new(), new: None, source, block }));
        }
        Harm::BitFlip => new[at] ^= 1 << random.u8(..8),
        Harm::TornBlock => {
            let sector = SECTOR as usize;
            // The first sector stays, unless it holds all the data.
            let earliest = if data.last() >= Some(&sector) { sector } else { 0 };
            new[given.unwrap_or((at - at % sector).max(earliest))..].fill(0);
        }
        Harm::MisdirectedBlock => {
            let fitted = |block: &Block| {
                let mut bytes = block.bytes.clone();
                bytes.resize(old.len(), 0);
                bytes
            };
            let other = candidates.block_with_data(random, |block| fitted(block) != old)?;
            let Some(other) = other else { return Ok(None) };
            new = fitted(&other);
            source = Some(format!("{}:{}", folder.name(&other.file.path), other.start));
        }
    }
    let differs = |at: &usize| old[*at] != new[*at];
    let span = (0..old.len()).find(differs).zip((0..old.len()).rfind(differs));
    Ok(span.map(|(first, last)| Edit {
        file,
        offset: start + first as u64,
        old: old[first..=last].into(),
        new: Some(new[first..=last].into()),
        source,
        block: (start, new.clone()),
    }))
}

impl Edit {
    fn apply(&mut self, file: &File, will_restore: bool) -> Result<Change> {
        let offset = self.offset;
        let shown = |bytes: &[u8]| hex::encode(&bytes[..bytes.len().min(BYTES_SHOWN)]);
        if let Some(new) = &self.new {
            file.write_all_at(new, offset)?;
            let (length, source) = (new.len() as u64, self.source.clone());
            let (old, new) = (shown(&self.old), shown(new));
            return Ok(Change::Overwritten { offset, length, old, new, source });
        }
        let length = file.metadata()?.len().saturating_sub(offset);
        ensure!(length > 0, "{} shrank while it was being cut", self.file.path.display());
        let kept = if will_restore { length } else { BYTES_SHOWN as u64 };
        let cause = format!("{length} bytes would be cut off, which is too many to restore");
        ensure!(kept <= LONGEST_RESTORED, Refusal::bad_request(cause, "cut later, or for good"));
        self.old = read_up_to(file, offset, kept)?;
        file.set_len(offset)?;
        file.sync_all()?;
        Ok(Change::Truncated { offset, length, old: shown(&self.old) })
    }

    fn is_in(&self, file: &File) -> Result<bool> {
        Ok(match &self.new {
            Some(new) => read_up_to(file, self.offset, new.len() as u64)? == *new,
            None => file.metadata()?.len() == self.offset,
        })
    }

    /// False where the program has written since: old bytes there would be new damage.
    fn restore(&self, folder: &Folder) -> Result<bool> {
        let Some(file) = folder.reopen(&self.file, DURABLY)? else { return Ok(false) };
        let (start, block) = &self.block;
        if !self.is_in(&file)? || read_up_to(&file, *start, block.len() as u64)? != *block {
            return Ok(false);
        }
        file.write_all_at(&self.old, self.offset)?;
        let found = read_up_to(&file, self.offset, self.old.len() as u64)?;
        ensure!(found == self.old, "the old bytes do not read back");
        Ok(true)
    }
}

impl LastingFault for Damaged {
    fn release(mut self: Box<Self>) -> Result<Evidence> {
        for edit in self.edits.iter().rev() {
            let place = format!("{} at {}", self.folder.name(&edit.file.path), edit.offset);
            match edit.restore(&self.folder) {
                Ok(true) => {}
                Ok(false) => {
                    self.evidence.caveats.push(format!("{place} changed since, and was left so"));
                }
                Err(error) => self.evidence.gaps.push(format!("not healed: {place}: {error:#}")),
            }
        }
        Ok(self.evidence)
    }
}
