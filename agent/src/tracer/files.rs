//! The files that a stopped thread's call is about, as its own mount namespace names them.

use std::{
    ffi::{CStr, OsStr},
    fs::{self, File},
    os::{
        fd::AsRawFd,
        unix::{ffi::OsStrExt, fs::FileExt},
    },
    path::{Component, Path, PathBuf},
};

use landfall_agent_common::bypass::is_synced;
use landfall_protocol::syscall::{Operands, names, path_arguments};
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use crate::arch::registers::Call;

/// The files that `operands` picks, or `None` for a write that is selected only as a sync and is
/// none. A rename's new name comes first. A socket or pipe is no file.
pub fn of(tid: u32, call: &Call, operands: Operands) -> Option<Vec<String>> {
    let counts = |position: &usize| {
        let open_flags = || open_flags(tid, call.arguments[*position]).unwrap_or(0);
        !operands.only_synced || is_synced(open_flags(), write_flags(call))
    };
    let positions = Vec::from_iter(operands.file.filter(counts).into_iter().chain(operands.source));
    if operands.only_synced && positions.is_empty() {
        return None;
    }
    let opened = positions.into_iter().filter_map(|at| of_descriptor(tid, call.arguments[at]));
    let named = path_arguments(call.syscall).iter().filter_map(|&(folder, path)| {
        let path = read_path(tid, call.arguments[path])?;
        let folder = folder.map_or(libc::AT_FDCWD as u64, |folder| call.arguments[folder]);
        Some(if path.is_absolute() { path } else { of_descriptor(tid, folder)?.join(path) })
    });
    let named = Vec::from_iter(named);
    let real = named.iter().filter_map(|path| without_links(tid, path));
    let [address, length, ..] = call.arguments;
    let mapped = (call.syscall == names::msync).then(|| mapped(tid, address, length));
    let all = opened.chain(named.iter().map(|path| normalize(path))).chain(real);
    Some(all.chain(mapped.into_iter().flatten()).map(|it| it.to_string_lossy().into()).collect())
}

/// The flags that a descriptor was opened with.
pub fn open_flags(tid: u32, descriptor: u64) -> Option<u32> {
    let info = fs::read_to_string(format!("/proc/{tid}/fdinfo/{}", descriptor as i32)).ok()?;
    u32::from_str_radix(info.lines().find_map(|line| line.strip_prefix("flags:"))?.trim(), 8).ok()
}

/// The `RWF_` flags of a write.
pub fn write_flags(call: &Call) -> u32 {
    if call.syscall == names::pwritev2 { call.arguments[5] as u32 } else { 0 }
}

/// The address and the length of each of the `count` buffers in the vector at `address`.
pub fn buffers(tid: u32, address: u64, count: u64) -> Option<Vec<[u64; 2]>> {
    let count = usize::try_from(count).ok().filter(|count| *count <= libc::UIO_MAXIOV as usize)?;
    let mut vector = vec![0; count * size_of::<libc::iovec>()];
    File::open(format!("/proc/{tid}/mem")).ok()?.read_exact_at(&mut vector, address).ok()?;
    let words = Vec::from_iter(vector.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)));
    Some(words.as_chunks().0.into())
}

/// The files that are mapped in a range of memory.
fn mapped(tid: u32, address: u64, length: u64) -> Vec<PathBuf> {
    let overlaps = |range: &OsStr| {
        let (start, end) = range.to_str()?.split_once('-')?;
        let [start, end] = [start, end].map(|number| u64::from_str_radix(number, 16).ok());
        Some(start? < address.saturating_add(length) && address < end?)
    };
    let all = fs::read_dir(format!("/proc/{tid}/map_files")).into_iter().flatten().flatten();
    let within = all.filter(|entry| overlaps(&entry.file_name()) == Some(true));
    within.filter_map(|entry| target_of(&entry.path())).collect()
}

/// Where a name leads if there are symbolic links among its folders.
fn without_links(tid: u32, path: &Path) -> Option<PathBuf> {
    let root = File::open(format!("/proc/{tid}/root")).ok()?;
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let folder = openat2(root, path.parent()?, flags, Mode::empty(), ResolveFlags::IN_ROOT).ok()?;
    let folder = target_of(format!("/proc/self/fd/{}", folder.as_raw_fd()).as_ref())?;
    Some(folder.join(path.file_name()?))
}

fn of_descriptor(tid: u32, descriptor: u64) -> Option<PathBuf> {
    let link = match descriptor as i32 {
        libc::AT_FDCWD => format!("/proc/{tid}/cwd"),
        descriptor => format!("/proc/{tid}/fd/{descriptor}"),
    };
    target_of(link.as_ref())
}

fn target_of(link: &Path) -> Option<PathBuf> {
    let path = fs::read_link(link).ok().filter(|path| path.is_absolute())?;
    let bytes = path.as_os_str().as_bytes();
    Some(OsStr::from_bytes(bytes.strip_suffix(b" (deleted)").unwrap_or(bytes)).into())
}

fn read_path(tid: u32, address: u64) -> Option<PathBuf> {
    let mut bytes = [0; libc::PATH_MAX as usize];
    // The read stops short at memory that is not mapped.
    let length = File::open(format!("/proc/{tid}/mem")).ok()?.read_at(&mut bytes, address).ok()?;
    Some(OsStr::from_bytes(CStr::from_bytes_until_nul(&bytes[..length]).ok()?.to_bytes()).into())
}

/// Without `.` and `..`. Symbolic links are left as the program named them.
fn normalize(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut normal, component| {
        match component {
            Component::ParentDir => _ = normal.pop(),
            other => normal.push(other),
        }
        normal
    })
}
