//! The CPU time and the memory of a whole process.

use std::{
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result};
use procfs::process::Process;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use wait4::Wait4;

const MEMORY_LIMIT: u64 = 12 << 30;

#[derive(Clone, Copy)]
pub struct Measurement {
    /// `None` if the program gave no verdict, by its own word or by reaching a limit.
    pub valid: Option<bool>,
    pub cpu: Duration,
    pub peak_bytes: u64,
}

/// All three programs exit 0 for valid and 1 for invalid.
pub fn measure(command: &mut Command, cpu_seconds: u64) -> Result<Measurement> {
    let spawned = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    let mut child = spawned.with_context(|| format!("cannot start {:?}", command.get_program()))?;
    let limits = [(Resource::Cpu, cpu_seconds), (Resource::As, MEMORY_LIMIT), (Resource::Core, 0)];
    for (resource, most) in limits {
        let limit = Rlimit { current: Some(most), maximum: Some(most) };
        prlimit(Some(Pid::from_child(&child)), resource, limit)?;
    }
    let ended = child.wait4()?;
    Ok(Measurement {
        valid: ended.status.code().filter(|code| *code <= 1).map(|code| code == 0),
        cpu: ended.rusage.utime + ended.rusage.stime,
        peak_bytes: ended.rusage.maxrss,
    })
}

pub fn resident_megabytes(pid: u32) -> Result<f64> {
    let pages = Process::new(pid.cast_signed())?.statm()?.resident;
    Ok((pages * procfs::page_size()) as f64 / 1e6)
}
