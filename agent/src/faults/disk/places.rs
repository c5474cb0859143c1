//! Picks where to damage. Databases allocate their files ahead, and nothing reads those zeroes.

use std::{
    collections::HashMap,
    fs::File,
    io,
    ops::Range,
    os::unix::fs::{FileExt, MetadataExt},
};

use anyhow::Result;
use fastrand::Rng;
use landfall_protocol::Damage;
use rustix::{
    fs::{OFlags, SeekFrom, seek},
    io::Errno,
};

use crate::{
    faults::counted,
    target::{Folder, Listed},
};

/// A search gives up after this many bytes.
const MAX_SEARCHED: u64 = 1 << 30;
const NAMES_SHOWN: usize = 5;

/// The files that a fault may damage.
pub struct Candidates<'a> {
    folder: &'a Folder,
    files: Vec<Listed>,
    block: u64,
    /// What there is instead, for when nothing can be damaged.
    pub summary: String,
}

/// A block, which at the end of its file is short.
pub struct Block {
    pub file: Listed,
    pub start: u64,
    pub bytes: Vec<u8>,
}

impl<'a> Candidates<'a> {
    pub fn find(folder: &'a Folder, damage: &Damage) -> Result<Self> {
        let (pattern, all) = (damage.check()?, folder.list()?);
        let mut names = HashMap::<u64, u64>::new();
        all.iter().for_each(|file| *names.entry(file.metadata.ino()).or_default() += 1);
        let matching = all.iter().filter(|file| pattern.is_match(&file.path)).cloned();
        // With a hard link elsewhere, the file is also outside the folder.
        let (files, shared): (Vec<_>, Vec<_>) =
            matching.partition(|file| file.metadata.nlink() <= names[&file.metadata.ino()]);
        let summary = if !files.is_empty() {
            format!("no place for this damage in {}", counted(files.len() as u64, "matching file"))
        } else if let Some(file) = shared.first() {
            format!("{} has a hard link outside the folder", file.path.display())
        } else {
            let some =
                all.iter().take(NAMES_SHOWN).map(|file| format!(", {}", file.path.display()));
            counted(all.len() as u64, "other file") + &String::from_iter(some)
        };
        Ok(Self { folder, files, block: damage.block, summary })
    }

    /// The block that holds `offset`, in one of the files that are long enough.
    pub fn block_at(&self, offset: u64, random: &mut Rng) -> Result<Option<Block>> {
        let files = Vec::from_iter(self.files.iter().filter(|file| file.metadata.len() > offset));
        let Some(file) = random.choice(files) else { return Ok(None) };
        let block = self.read(file, offset / self.block)?;
        Ok(block.filter(|block| block.start + block.bytes.len() as u64 > offset))
    }

    /// One of the blocks that are `wanted` and hold more than zeroes.
    pub fn block_with_data(
        &self,
        random: &mut Rng,
        wanted: impl Fn(&Block) -> bool,
    ) -> Result<Option<Block>> {
        // Each extent, after the number of blocks in the extents before it.
        let (mut extents, mut total) = (Vec::new(), 0);
        for listed in &self.files {
            let Some(file) = self.folder.reopen(listed, OFlags::RDONLY)? else { continue };
            for bytes in data_extents(&file)? {
                extents.push((total, listed, bytes.start / self.block));
                total += bytes.end.div_ceil(self.block) - bytes.start / self.block;
            }
        }
        let zeroes = vec![0; self.block as usize];
        for index in shuffled(total, random).take((MAX_SEARCHED / self.block) as usize) {
            let (before, file, start) = extents[extents.partition_point(|it| it.0 <= index) - 1];
            let block = self.read(file, start + index - before)?;
            let fits = |block: &Block| !zeroes.starts_with(&block.bytes) && wanted(block);
            if let Some(block) = block.filter(fits) {
                return Ok(Some(block));
            }
        }
        Ok(None)
    }

    fn read(&self, listed: &Listed, number: u64) -> Result<Option<Block>> {
        let Some(file) = self.folder.reopen(listed, OFlags::RDONLY)? else { return Ok(None) };
        let start = number * self.block;
        Ok(Some(Block {
            file: listed.clone(),
            start,
            bytes: read_up_to(&file, start, self.block)?,
        }))
    }
}

/// Each number below `total` once, without a list of them all. An odd stride goes round a power of
/// two without repeating itself.
fn shuffled(total: u64, random: &mut Rng) -> impl Iterator<Item = u64> + use<> {
    let (round, first, stride) = (total.next_power_of_two(), random.u64(..), random.u64(..) | 1);
    let numbers = (0..round).map(move |step| first.wrapping_add(step.wrapping_mul(stride)) % round);
    numbers.filter(move |number| *number < total)
}

pub fn read_up_to(file: &File, offset: u64, most: u64) -> io::Result<Vec<u8>> {
    let (mut bytes, mut filled) = (vec![0; most as usize], 0);
    while let more @ 1.. = file.read_at(&mut bytes[filled..], offset + filled as u64)? {
        filled += more;
    }
    bytes.truncate(filled);
    Ok(bytes)
}

/// All but the holes.
fn data_extents(file: &File) -> io::Result<Vec<Range<u64>>> {
    let mut extents = Vec::<Range<u64>>::new();
    loop {
        let from = extents.last().map_or(0, |last| last.end);
        let next = seek(file, SeekFrom::Data(from))
            .and_then(|start| Ok(start..seek(file, SeekFrom::Hole(start))?));
        match next {
            Ok(extent) if !extent.is_empty() => extents.push(extent),
            Ok(_) | Err(Errno::NXIO) => return Ok(extents),
            Err(error) => return Err(error.into()),
        }
    }
}
