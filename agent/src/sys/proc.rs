//! What `/proc` says of a process. A process can end at any time, and then has nothing to show.

use std::{fmt::Display, fs};

use anyhow::Result;
use procfs::{
    FromRead, ProcResult, ProcessCGroup,
    process::{
        FDInfo, FDPermissions, FDTarget, Process, Stat, StatFlags, Status, Task, all_processes,
    },
};

pub fn open(pid: u32) -> ProcResult<Process> {
    Process::new(pid.cast_signed())
}

pub fn all_pids() -> ProcResult<impl Iterator<Item = u32>> {
    Ok(all_processes()?.flatten().map(|process| process.pid.cast_unsigned()))
}

pub fn threads(pid: u32) -> impl Iterator<Item = Task> {
    open(pid).and_then(|process| process.tasks()).into_iter().flatten().flatten()
}

pub fn descriptors(pid: u32) -> impl Iterator<Item = FDInfo> {
    open(pid).and_then(|process| process.fd()).into_iter().flatten().flatten()
}

/// A process's cgroup in each hierarchy.
pub fn cgroups(pid: u32) -> Option<Vec<ProcessCGroup>> {
    Some(open(pid).ok()?.cgroups().ok()?.0)
}

/// The path of a process's version 2 cgroup, from the root of the hierarchy.
pub fn cgroup_path(pid: u32) -> Option<String> {
    Some(cgroups(pid)?.into_iter().find(|group| group.hierarchy == 0)?.pathname)
}

pub fn parent(pid: u32) -> Option<u32> {
    Some(stat(pid)?.ppid.cast_unsigned())
}

pub fn stat(pid: u32) -> Option<Stat> {
    open(pid).ok()?.stat().ok()
}

/// A process as evidence names it, such as `etcd (4711)`.
pub fn label(pid: u32) -> String {
    stat(pid).map_or_else(|| pid.to_string(), |stat| format!("{} ({pid})", stat.comm))
}

/// The status of a process or a thread. A name can be any bytes, which `procfs` would refuse.
pub fn status(id: u32) -> Option<Status> {
    let bytes = fs::read(format!("/proc/{id}/status")).ok()?;
    Status::from_read(String::from_utf8_lossy(&bytes).as_bytes()).ok()
}

/// Whether a process is gone, or has been killed and is about to be.
pub fn is_ending(pid: u32) -> bool {
    let kill = 1 << (libc::SIGKILL - 1);
    let is_doomed = status(pid).is_none_or(|status| (status.sigpnd | status.shdpnd) & kill != 0);
    // A thread that has taken the signal is marked so until it begins to exit.
    let leaving = (StatFlags::PF_SIGNALED | StatFlags::PF_EXITING).bits();
    is_doomed || stat(pid).is_none_or(|stat| stat.flags & leaving != 0)
}

/// Whether a process has written to a disk, or has a socket or a file open for writing beside its
/// standard streams. A process that cannot be examined may have done anything.
pub fn may_have_done_io(pid: u32) -> bool {
    let is_at_work = |open: FDInfo| match open.target {
        _ if open.fd <= libc::STDERR_FILENO => false,
        FDTarget::Socket(_) => true,
        FDTarget::Path(_) => open.mode().contains(FDPermissions::WRITE),
        _ => false,
    };
    let examine = || -> Result<bool> {
        let process = open(pid)?;
        Ok(process.io()?.write_bytes > 0 || process.fd()?.flatten().any(is_at_work))
    };
    examine().unwrap_or(true) || is_ending(pid)
}

/// Whether a time namespace shifts the clock of `process`, which is an id or `self`.
pub fn shifts_monotonic_clock(process: impl Display) -> bool {
    // A kernel without time namespaces has no such file.
    let offsets = fs::read_to_string(format!("/proc/{process}/timens_offsets")).unwrap_or_default();
    let monotonic = offsets.lines().find_map(|line| line.strip_prefix("monotonic"));
    monotonic.is_some_and(|offset| offset.split_whitespace().any(|part| part != "0"))
}
