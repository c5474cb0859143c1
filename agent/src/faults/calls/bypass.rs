//! Finds the work that a target does past the syscalls, where no fault can hit it: by io_uring, by
//! AIO, through mappings, or as a 32-bit program.

use std::{
    collections::BTreeMap,
    fs,
    os::fd::{AsFd, OwnedFd},
    path::Path,
};

use anyhow::{Context, Result};
use aya::programs::{RawTracePoint, links::FdLink};
use globset::{Glob, GlobMatcher};
use landfall_agent_common::{
    bypass::{self, AIO, Interest, RING},
    files::FileRecord,
};
use landfall_protocol::{
    Bypass,
    syscall::{self, READ, Selection, Syscall, WRITE, names::*},
};

use super::automaton;
use crate::{
    bpf::{Loaded, offsets, program},
    target::Processes,
};

/// A program maps these for its code, its locale, shared memory, a JVM's counters and the caches of
/// users' names, and keeps no data there.
const SYSTEM_FILES: &str = "/{dev/,run/,usr/,tmp/hsperfdata_,var/cache/nscd/,var/lib/sss/mc/}*";

/// Each kind of request: its name, its numbers, and the calls whose work it does.
const REQUESTS: &[(&str, &[u32], &[Syscall])] = &[
    ("AIO read", &[AIO, AIO + 7], READ),
    ("AIO write", &[AIO + 1, AIO + 8], WRITE),
    ("AIO sync", &[AIO + 2, AIO + 3], &[fsync, fdatasync]),
    ("io_uring read", &[RING + 1, RING + 4, RING + 22, RING + 49, RING + 60], READ),
    ("io_uring write", &[RING + 2, RING + 5, RING + 23, RING + 61], WRITE),
    ("io_uring sync", &[RING + 3], &[fsync, fdatasync]),
    ("io_uring sync_file_range", &[RING + 8], &[sync_file_range]),
    ("io_uring send", &[RING + 9, RING + 26, RING + 47, RING + 48], &[sendto, sendmsg]),
    ("io_uring recv", &[RING + 10, RING + 27, RING + 58], &[recvfrom, recvmsg]),
    ("io_uring accept", &[RING + 13], &[accept, accept4]),
    ("io_uring connect", &[RING + 16], &[connect]),
    ("io_uring fallocate", &[RING + 17], &[fallocate]),
    ("io_uring open", &[RING + 18, RING + 28], &[openat, openat2]),
    ("io_uring close", &[RING + 19], &[close]),
    ("io_uring stat", &[RING + 21], &[statx]),
    ("io_uring splice", &[RING + 30], &[splice]),
    ("io_uring shutdown", &[RING + 34], &[shutdown]),
    ("io_uring rename", &[RING + 35], &[renameat, renameat2]),
    ("io_uring unlink", &[RING + 36], &[unlinkat]),
    ("io_uring mkdir", &[RING + 37], &[mkdirat]),
    ("io_uring symlink", &[RING + 38], &[symlinkat]),
    ("io_uring link", &[RING + 39], &[linkat]),
    ("io_uring socket", &[RING + 45], &[socket]),
    ("io_uring truncate", &[RING + 55], &[ftruncate]),
    ("io_uring bind", &[RING + 56], &[bind]),
    ("io_uring listen", &[RING + 57], &[listen]),
];

/// The files on which work counts.
#[derive(Clone, Copy)]
pub enum Files<'a> {
    /// Sockets and pipes too.
    Any,
    /// All that have a path.
    Paths,
    Matching(&'a Glob),
}

/// A way round the selected calls.
struct BypassKind {
    name: &'static str,
    interest: Interest,
}

pub struct Bypasses {
    target: Processes,
    /// By their numbers.
    kinds: BTreeMap<u32, BypassKind>,
    glob: Option<GlobMatcher>,
    /// Whether the kernel's table holds the glob.
    pub filters_in_kernel: bool,
    /// By way and path.
    found: BTreeMap<(&'static str, Option<String>), u64>,
    attached: Vec<(FdLink, OwnedFd)>,
}

fn kinds(selection: &Selection, calls: &[Syscall], files: Files) -> BTreeMap<u32, BypassKind> {
    let (on_files, on_mappings) = match files {
        Files::Any => (Interest::ANY, Interest::NOT_MATCHING),
        Files::Paths => (Interest::PATHS, Interest::PATHS),
        Files::Matching(_) => (Interest::MATCHING, Interest::MATCHING),
    };
    let mut kinds = BTreeMap::new();
    let mut add = |number, name, files, only_synced: bool| {
        let interest = Interest { files, only_synced: only_synced.into(), unlisted: 0 };
        kinds.insert(number, BypassKind { name, interest });
    };
    for (name, numbers, does) in REQUESTS {
        let selected = does.iter().filter(|call| calls.contains(call));
        let operands = selected.map(|call| (*call, selection.operands(*call)));
        let Some((call, operands)) = operands.min_by_key(|(_, it)| it.only_synced) else {
            continue;
        };
        // Only a request's own descriptor is read.
        let is_known = operands.source.is_none() && syscall::path_arguments(call).is_empty();
        let files = if is_known { on_files } else { Interest::UNKNOWN };
        let only_synced = is_known && operands.only_synced;
        numbers.iter().for_each(|number| add(*number, *name, files, only_synced));
        if numbers[0] >= AIO {
            add(bypass::UNREAD_AIO, "unreadable AIO request", Interest::UNKNOWN, false);
        }
    }
    let has_glob = matches!(files, Files::Matching(_));
    let [writes, reads, syncs] = [WRITE, READ, syscall::SYNC].map(|class| selection.has_all(class));
    for (is_wanted, number, name, files) in [
        (writes || reads, bypass::WRITABLE_MAPPING, "writable mapping", on_mappings),
        (writes, bypass::CLONE, "clone", on_files),
        (reads, bypass::SHARED_MAPPING, "mapping", on_mappings),
        (reads && has_glob, bypass::PRIVATE_MAPPING, "mapping", on_mappings),
        (syncs && !calls.contains(&sync), bypass::SYNC_ALL, "sync call", Interest::UNKNOWN),
        (syncs && has_glob, bypass::SYNC_FILESYSTEM, "syncfs call", Interest::NOT_MATCHING),
        (!calls.is_empty(), bypass::CALL_OF_32_BITS, "32-bit call", Interest::UNKNOWN),
    ] {
        if is_wanted {
            add(number, name, files, false);
        }
    }
    kinds
}

impl Bypasses {
    /// Sets the maps, and attaches what sees io_uring. The caller's own program has to see the
    /// target's [`Self::calls`] return. `calls` are the selected calls that count.
    pub fn watch(
        loaded: &mut Loaded,
        target: &Processes,
        (selection, calls): (&Selection, &[Syscall]),
        files: Files,
    ) -> Result<Self> {
        let (layout, kinds) = (offsets::get()?.layout, kinds(selection, calls, files));
        loaded.set("LAYOUT", 0, &layout)?;
        let glob = match files {
            Files::Matching(glob) => Some(glob.clone()),
            Files::Any | Files::Paths if kinds.contains_key(&bypass::WRITABLE_MAPPING) => {
                Some(landfall_protocol::glob(SYSTEM_FILES)?)
            }
            _ => None,
        };
        let table = glob.as_ref().map(automaton::compile);
        let filters_in_kernel = !matches!(table, Some(None));
        table.into_iter().flatten().try_for_each(|table| loaded.set("GLOB", 0, &*table))?;
        for (number, BypassKind { interest, .. }) in &kinds {
            let files = match interest.files {
                Interest::MATCHING | Interest::NOT_MATCHING if !filters_in_kernel => {
                    Interest::PATHS
                }
                files => files,
            };
            loaded.set("INTERESTS", *number, &Interest { files, ..*interest })?;
        }
        let mut attached = Vec::new();
        if layout.request.opcode != 0 && kinds.range(RING..AIO).next().is_some() {
            // Linux 6.1 has the second name.
            let submission = ["io_uring_submit_req", "io_uring_submit_sqe"];
            attached.push(attach(loaded, "landfall_submit", &submission)?);
            attached.push(attach(loaded, "landfall_finish", &["io_uring_complete"])?);
        }
        let (target, glob) = (target.clone(), glob.map(|glob| glob.compile_matcher()));
        Ok(Self { target, kinds, glob, filters_in_kernel, found: BTreeMap::new(), attached })
    }

    /// The syscalls that begin one of the ways.
    pub fn calls(&self) -> impl Iterator<Item = Syscall> {
        self.kinds
            .keys()
            .flat_map(|kind| match *kind {
                bypass::UNREAD_AIO => &[io_submit][..],
                bypass::WRITABLE_MAPPING => &[mmap, mprotect, pkey_mprotect],
                bypass::CLONE => &[ioctl],
                bypass::SYNC_ALL => &[sync],
                _ => &[],
            })
            .copied()
    }

    /// The kernel programs see only the mappings that are made while they run.
    pub fn look_at_mappings(&mut self) -> Result<()> {
        if self.kinds.contains_key(&bypass::WRITABLE_MAPPING) {
            for (kind, path) in self.target.list()?.into_iter().flat_map(mappings) {
                self.note(kind, Some(path), 1);
            }
        }
        Ok(())
    }

    fn note(&mut self, number: u32, path: Option<String>, count: u64) {
        let Some(BypassKind { name, interest }) = self.kinds.get(&number) else { return };
        let matches = self.glob.as_ref().zip(path.as_ref()).map(|(glob, path)| glob.is_match(path));
        if let (Interest::MATCHING, Some(false)) | (Interest::NOT_MATCHING, Some(true)) =
            (interest.files, matches)
        {
            return;
        }
        let total = self.found.entry((name, path)).or_default();
        // No count shows how much went through a mapping, so each file counts once.
        let is_mapping = (bypass::WRITABLE_MAPPING..=bypass::PRIVATE_MAPPING).contains(&number);
        *total = if is_mapping { 1 } else { *total + count };
    }

    /// How often the kernel skipped the programs.
    pub fn missed_runs(&self) -> Result<u64> {
        self.attached.iter().map(|(_, program)| program::missed_runs(program)).sum()
    }

    /// The most used first.
    pub fn finish(&mut self, loaded: &mut Loaded) -> Result<Vec<Bypass>> {
        // A file can have got its name since it was mapped.
        self.look_at_mappings()?;
        for (key, path, counts) in loaded.files()? {
            if counts[FileRecord::BYPASSES] > 0 {
                self.note(FileRecord::syscall_of(key), Some(path), counts[FileRecord::BYPASSES]);
            }
        }
        for number in Vec::from_iter(self.kinds.keys().copied()) {
            let unlisted = loaded.get::<Interest>("INTERESTS", number)?.unlisted;
            if unlisted > 0 {
                self.note(number, None, unlisted);
            }
        }
        let found = std::mem::take(&mut self.found).into_iter();
        let bypass = |((way, path), count): ((&str, _), _)| Bypass { way: way.into(), path, count };
        let mut all = Vec::from_iter(found.map(bypass));
        all.sort_by_key(|bypass| std::cmp::Reverse(bypass.count));
        Ok(all)
    }
}

fn attach(loaded: &mut Loaded, name: &str, tracepoints: &[&str]) -> Result<(FdLink, OwnedFd)> {
    let program: &mut RawTracePoint = loaded.program(name)?;
    program.load().context("the kernel refused the program for io_uring")?;
    let id = tracepoints.iter().find_map(|tracepoint| program.attach(tracepoint).ok());
    let id = id.with_context(|| format!("cannot attach to the tracepoint {}", tracepoints[0]))?;
    Ok((program.take_link(id)?.into(), program.fd()?.as_fd().try_clone_to_owned()?))
}

/// The way and the path of each file that a process has mapped. Shared memory counts as deleted.
fn mappings(pid: u32) -> Vec<(u32, String)> {
    // A thread that has ended shows none, even if it is the first.
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let mut lists = threads.filter_map(|thread| fs::read(thread.path().join("maps")).ok());
    let list = lists.find(|list| !list.is_empty()).unwrap_or_default();
    let of_line = |line: &str| {
        let [_, rights, _, _, _, path] = line.splitn(6, ' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let path = Some(path.trim_start())
            .filter(|path| Path::new(path).is_absolute() && !path.ends_with(" (deleted)"))?;
        Some((bypass::mapping(rights.contains('s'), rights.contains('w')), path.into()))
    };
    String::from_utf8_lossy(&list).lines().filter_map(of_line).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_jvms_counters_are_no_data() {
        let system = landfall_protocol::glob(super::SYSTEM_FILES).unwrap().compile_matcher();
        assert!(system.is_match("/tmp/hsperfdata_root/412") && system.is_match("/dev/shm/ring"));
        assert!(!system.is_match("/tmp/store/db") && !system.is_match("/var/lib/store/run/db"));
    }
}
