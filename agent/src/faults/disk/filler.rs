//! Disk full: a file without a name takes all free space, and ends with the process that holds it.

use std::{
    fs::File,
    io::{self, ErrorKind},
    os::unix::fs::{FileExt, MetadataExt},
};

use anyhow::{Result, bail};
use landfall_protocol::{Evidence, monotonic_now};
use rustix::{
    fs::{FallocateFlags, fallocate, fstatvfs},
    io::Errno,
};

use super::helper::LastingFault;
use crate::volume::Volume;

const BLOCK: u64 = 4096;
/// What cannot be allocated ahead is written, and that is never this much.
const MAX_BLOCKS_WRITTEN: usize = 16 * 1024;
const CAVEAT: &str = "the errors that are counted are the agent's own; a program that writes only \
                      into space it already has meets none";

pub struct Filler {
    file: File,
    /// XFS shows a few blocks as free that no write can have.
    free_when_full: u64,
    evidence: Evidence,
}

impl Filler {
    pub fn fill(volume: &Volume) -> Result<Self> {
        let file = volume.require_mounted()?.unnamed_file()?;
        let evidence = Evidence::without_escapes_measured("filler file", 0, 0);
        let mut filler = Self { file, free_when_full: 0, evidence };
        filler.top_up()?;
        Ok(filler)
    }

    /// Allocating writes nothing, so the image does not grow on the host's disk.
    fn top_up(&mut self) -> Result<()> {
        let mut blocks = self.free()?;
        while blocks > 0 {
            match fallocate(&self.file, FallocateFlags::empty(), self.end()?, blocks * BLOCK) {
                Ok(()) => blocks = blocks.min(self.free()?),
                Err(Errno::NOSPC) => blocks = (blocks / 2).min(self.free()?),
                Err(error) => bail!("cannot fill the volume: {error}"),
            }
        }
        for _ in 0..MAX_BLOCKS_WRITTEN {
            match self.file.write_all_at(&[0; BLOCK as usize], self.end()?) {
                Err(error) if error.kind() == ErrorKind::StorageFull => {
                    return self.count_refusal();
                }
                written => written?,
            }
        }
        bail!("the volume takes writes although it should be full")
    }

    fn count_refusal(&mut self) -> Result<()> {
        self.free_when_full = self.free()?;
        self.evidence.add_landed(1, monotonic_now());
        Ok(())
    }

    fn end(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn free(&self) -> io::Result<u64> {
        let room = fstatvfs(&self.file)?;
        Ok(room.f_bavail * room.f_frsize / BLOCK)
    }
}

impl LastingFault for Filler {
    fn maintain(&mut self) -> Result<()> {
        let free = self.free()?;
        if free > self.free_when_full {
            return self.top_up();
        }
        self.free_when_full = free;
        Ok(())
    }

    fn release(mut self: Box<Self>) -> Result<Evidence> {
        self.evidence.bytes = Some(self.file.metadata()?.blocks() * 512);
        self.evidence.caveats.push(CAVEAT.into());
        self.file.set_len(0)?;
        // ext4 hands out freed blocks only once their release is in the log.
        self.file.sync_all()?;
        if let Err(error) = self.file.write_all_at(&[0; BLOCK as usize], 0) {
            self.evidence.gaps.push(format!("not healed: a write still fails: {error}"));
        }
        Ok(self.evidence)
    }
}
