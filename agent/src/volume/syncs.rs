//! Watches for calls that sync a whole volume, and tells the target's from a stranger's.

use anyhow::{Context, Result};
use aya::programs::RawTracePoint;
use landfall_agent_common::syncs::{Setup, Tally};
use nix::sys::stat::{major, minor};

use crate::{
    bpf::{Loaded, offsets, program},
    sys::Cgroup,
    target::Processes,
};

pub struct SyncWatch {
    loaded: Loaded,
    seen: Tally,
}

/// The calls since the last look.
pub struct Syncs {
    pub own: u64,
    /// The name of the last other process that made one.
    pub stranger: Option<String>,
}

impl SyncWatch {
    pub fn start(target: &Cgroup) -> Result<Self> {
        let mut loaded = Loaded::new(program::SYNCS, |_| {})?;
        loaded.aim_at(&Processes::Cgroup(target.clone()))?;
        let program: &mut RawTracePoint = loaded.program("landfall_exit")?;
        program.load().context("the kernel refused the program that watches for syncs")?;
        program.attach("sys_exit").context("cannot attach to the syscall tracepoints")?;
        Ok(Self { loaded, seen: Tally::default() })
    }

    /// A volume has a new device each time that it is mounted. Earlier calls are forgotten.
    pub fn follow(&mut self, device: u64) -> Result<()> {
        let device = (major(device) << 20 | minor(device)) as u32;
        self.loaded.set("SETUP", 0, &Setup { device, ..offsets::get()?.syncs })?;
        self.look().map(drop)
    }

    pub fn look(&mut self) -> Result<Syncs> {
        let now: Tally = self.loaded.get("TALLY", 0)?;
        let before = std::mem::replace(&mut self.seen, now);
        let name = || String::from_utf8_lossy(&now.stranger).trim_end_matches('\0').to_owned();
        Ok(Syncs {
            own: now.own - before.own,
            stranger: (now.strangers > before.strangers).then(name),
        })
    }
}
