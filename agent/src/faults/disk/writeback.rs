//! Writeback failure: the volume's gate is made read-only, so the device above it fails each write.
//! The kernel then does what it does for a bad disk: it reports EIO once, and forgets the data.

use std::{os::unix::fs::FileExt, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use landfall_protocol::{Evidence, Nanos, Refusal, SECTOR, monotonic_now};
use rustix::fs::{Advice, OFlags, fadvise};
use serde::{Deserialize, Serialize};

use super::helper::LastingFault;
use crate::{
    safety::Undoable,
    sys::{wait_for, wait_until},
    target::Folder,
    volume::{Mounted, Volume},
};

const BLOCK: u64 = 4096;
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct ClosedGate {
    volume: Volume,
    mounted: Mounted,
    failed_before: u64,
    /// The count of sectors that the gate had written once it was closed.
    passed_before: u64,
    /// The latest count of sectors that the data device was asked to write.
    asked: u64,
    hits: Option<(Nanos, Nanos)>,
}

/// A closed gate, as the journal has it.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum GateToOpen {
    /// With the gate's device.
    ByPath(Volume, PathBuf),
    /// As release 0.1.0 wrote it.
    ByMount(Volume),
}

impl Undoable for GateToOpen {
    const KIND: &str = "closed_gate";

    fn describe(&self) -> String {
        let (Self::ByPath(volume, _) | Self::ByMount(volume)) = self;
        format!("the writeback failure of {volume}")
    }

    fn undo(&self) -> Result<()> {
        match self {
            Self::ByPath(volume, gate) => volume.open_gate_at(gate),
            Self::ByMount(volume) => volume.open_gate().map(drop),
        }
    }
}

pub fn require_open_gate(volume: &Volume, mounted: &Mounted) -> Result<()> {
    let cause = format!("{volume} is under a writeback failure");
    ensure!(!mounted.gate.is_read_only()?, Refusal::bad_request(cause, "let that fault end first"));
    Ok(())
}

impl ClosedGate {
    pub fn close(volume: Volume) -> Result<Self> {
        let mounted = volume.require_mounted()?;
        // Old metadata would fall due during the fault, and ext4 does not get over losing that.
        mounted.data.flush()?;
        let (failed_before, asked) = (failed_sectors(&mounted)?, mounted.data.writes()?.sectors);
        mounted.gate.set_read_only(true)?;
        // Writes that were under way at the closing are no escapes.
        wait_until(IDLE_TIMEOUT, || !mounted.gate.writes().is_ok_and(|it| it.in_flight > 0));
        let passed_before = mounted.gate.writes()?.sectors;
        Ok(Self { volume, mounted, failed_before, passed_before, asked, hits: None })
    }

    /// The pages that failed count as clean, and would go on showing what the disk does not hold.
    fn evict_clean_pages(&self) -> Result<()> {
        let folder = Folder::open(&self.volume.folder)?;
        for listed in folder.list()? {
            if let Some(file) = folder.reopen(&listed, OFlags::RDONLY)? {
                fadvise(file, 0, None, Advice::DontNeed)?;
            }
        }
        Ok(())
    }

    fn sync_a_block(&self) -> Result<()> {
        let file = self.mounted.unnamed_file()?;
        file.write_all_at(&[0; BLOCK as usize], 0)?;
        Ok(file.sync_data()?)
    }
}

impl LastingFault for ClosedGate {
    fn maintain(&mut self) -> Result<()> {
        ensure!(self.mounted.gate.is_read_only()?, "something made the device writable");
        let (asked, now) = (self.mounted.data.writes()?.sectors, monotonic_now());
        if asked > self.asked {
            self.hits = Some((self.hits.map_or(now, |(first, _)| first), now));
        }
        self.asked = asked;
        Ok(())
    }

    fn release(self: Box<Self>) -> Result<Evidence> {
        let passed = self.mounted.gate.writes();
        self.mounted.gate.set_read_only(false)?;
        let escaped = (passed?.sectors.wrapping_sub(self.passed_before) * SECTOR).div_ceil(BLOCK);
        let now = monotonic_now();
        let bytes = failed_sectors(&self.mounted)?.wrapping_sub(self.failed_before) * SECTOR;
        let hits = (bytes > 0).then(|| self.hits.unwrap_or((now, now)));
        let healed = self.evict_clean_pages().and_then(|()| self.sync_a_block());
        Ok(Evidence {
            bytes: Some(bytes),
            first_hit_at: hits.map(|(first, _)| first),
            last_hit_at: hits.map(|(_, last)| last),
            seen_instead: Vec::from_iter(
                (bytes == 0).then(|| "no write reached the device".into()),
            ),
            gaps: Vec::from_iter(healed.err().map(|error| format!("not healed: {error:#}"))),
            ..Evidence::counted("read-only loop device", bytes.div_ceil(BLOCK), 0, escaped)
        })
    }
}

/// What the data device was asked to write and did not pass on, since some time in the past. The
/// two devices' counters agree only while no write is under way.
fn failed_sectors(mounted: &Mounted) -> Result<u64> {
    let when_idle = || -> Result<Option<u64>> {
        let (asked, passed) = (mounted.data.writes()?, mounted.gate.writes()?);
        let is_still = asked.in_flight + passed.in_flight == 0 && mounted.data.writes()? == asked;
        Ok(is_still.then(|| asked.sectors.wrapping_sub(passed.sectors)))
    };
    wait_for(IDLE_TIMEOUT, when_idle)?
        .context("the volume is never idle, so its failed writes cannot be counted")
}
