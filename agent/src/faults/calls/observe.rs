//! Records what a target's processes do, and changes nothing.

use std::{cmp::Reverse, collections::BTreeMap, os::fd::AsFd, sync::Arc};

use anyhow::{Context, Result};
use aya::{maps::PerCpuArray, programs::RawTracePoint};
use landfall_agent_common::{
    calls::{LATENCY_BUCKETS, Timing, is_restart},
    files::{FileRecord, FileSource},
};
use landfall_protocol::{
    Bypass, Evidence, FileCalls, FileClass, FileUse, Nanos, Observation, SyscallUse,
    syscall::{COPY, NAMING, SYNC, Selection, Syscall, WRITE, descriptor, path_arguments},
};
use nix::errno::Errno;

use super::bypass::{Bypasses, Files};
use crate::{
    arch::syscalls,
    bpf::{Loaded, offsets, program},
    faults::{FaultContext, Injector, Mechanism, OnRestart, counted},
    safety::Lease,
    target::Processes,
};

const PROGRAMS: [(&str, &str); 2] =
    [("landfall_enter", "sys_enter"), ("landfall_exit", "sys_exit")];
const COUNTED_FILES: u32 = 4_096;
/// So that the evidence of many nodes fits one frame each.
const LISTED_FILES: usize = 256;

pub struct ObserveCalls;

impl Mechanism for ObserveCalls {
    fn on_restart(&self) -> OnRestart {
        OnRestart::REARM
    }

    fn prepare(&self, context: FaultContext) -> Result<Box<dyn Injector>> {
        // What changes nothing needs no guard.
        Ok(Box::new(Observer::new(&context.nodes.members(context.target)?)?))
    }
}

struct Observer {
    loaded: Loaded,
    lease: Arc<Lease>,
    bypasses: Bypasses,
}

impl Observer {
    fn new(target: &Processes) -> Result<Self> {
        target.require_kernel_ids()?;
        let mut loaded =
            Loaded::new(program::OBSERVE, |it| _ = it.map_max_entries("FILES", COUNTED_FILES))?;
        loaded.aim_at(target)?;
        let (arguments, calls) =
            (offsets::get()?.layout.arguments, [WRITE, COPY, SYNC, NAMING].concat());
        for (call, number) in syscalls::numbered(&calls) {
            let (kind, position) = match (descriptor(call), path_arguments(call)) {
                (Some(position), _) if SYNC.contains(&call) => (FileSource::SYNC, position),
                (Some(position), _) => (FileSource::WRITE, position),
                (None, [(_, name), ..]) => (FileSource::NAME, *name),
                (None, []) => (FileSource::MAPPED, 0),
            };
            let source = FileSource { kind, register: arguments[position] };
            loaded.set("SOURCES", number, &source)?;
        }
        let selection = Selection { named: calls.clone() };
        let bypasses = Bypasses::watch(&mut loaded, target, (&selection, &calls), Files::Paths)?;
        for (name, tracepoint) in PROGRAMS {
            let program: &mut RawTracePoint = loaded.program(name)?;
            program.load().context("the kernel refused the observing program")?;
            program.attach(tracepoint).context("cannot attach to the syscall tracepoints")?;
        }
        Ok(Self { lease: Lease::in_map(loaded.lease_map()?, 0)?, loaded, bypasses })
    }

    fn syscalls(&mut self) -> Result<Vec<SyscallUse>> {
        let errors: Vec<(u32, u64)> = self.loaded.entries("ERRORS")?;
        let mut uses = Vec::new();
        for (timings, number) in
            self.loaded.map::<PerCpuArray<_, Timing>>("TIMINGS")?.iter().zip(0..)
        {
            let timings = timings?;
            let buckets: [u64; LATENCY_BUCKETS] =
                std::array::from_fn(|bucket| timings.iter().map(|it| it.calls[bucket]).sum());
            let (calls, longest) =
                (buckets.iter().sum(), timings.iter().map(|it| it.longest).max());
            let Some(longest) = longest.filter(|_| calls > 0) else { continue };
            let own_errors = errors.iter().filter(|(key, _)| key >> 16 == number);
            uses.push(SyscallUse {
                name: syscalls::with_number(number.into())
                    .map_or(number.to_string(), |it| it.to_string()),
                calls,
                errors: BTreeMap::from_iter(
                    own_errors.map(|(key, count)| (error_name(*key as u16), *count)),
                ),
                total: timings.iter().map(|timing| timing.total).sum(),
                p50: percentile(&buckets, 50).min(longest),
                p99: percentile(&buckets, 99).min(longest),
                longest,
            });
        }
        uses.sort_by_key(|one| Reverse(one.calls));
        Ok(uses)
    }
}

/// The calls of one syscall on one path.
struct Record {
    syscall: Syscall,
    path: String,
    calls: u64,
    /// Bytes for a write, and otherwise time.
    amount: u64,
    /// The writes among them that were also syncs, and their time.
    synced: (u64, Nanos),
}

fn records(loaded: &mut Loaded) -> Result<Vec<Record>> {
    let record = |(key, path, counts): (u64, String, [u64; 4])| {
        let syscall = syscalls::with_number(FileRecord::syscall_of(key).into())?;
        let (calls, amount) = (counts[FileRecord::CALLS], counts[FileRecord::CALLS + 1]);
        let synced = (counts[FileRecord::SYNCED], counts[FileRecord::SYNCED + 1]);
        Some(Record { syscall, path, calls, amount, synced })
    };
    let mut records = Vec::from_iter(loaded.files()?.into_iter().filter_map(record));
    records.sort_by(|one, other| one.path.cmp(&other.path));
    Ok(records)
}

fn by_file(records: &[Record]) -> Vec<FileUse> {
    let file_use = |records: &[Record]| {
        let sum = |class: &[Syscall]| {
            let own = records.iter().filter(|record| class.contains(&record.syscall));
            own.fold((0, 0), |(calls, amount), it| (calls + it.calls, amount + it.amount))
        };
        let (writes, bytes) = sum(&[WRITE, COPY].concat());
        let synced = records.iter().map(|record| record.synced);
        let (syncs, sync_time) =
            synced.fold(sum(SYNC), |all, more| (all.0 + more.0, all.1 + more.1));
        FileUse { path: records[0].path.clone(), writes, bytes, syncs, sync_time }
    };
    let all = records.chunk_by(|one, next| one.path == next.path).map(file_use);
    let mut files = Vec::from_iter(all.filter(|file| file.writes + file.syncs > 0));
    files.sort_by_key(|file| Reverse(file.writes + file.syncs));
    files
}

fn by_class(records: &[Record]) -> Vec<FileCalls> {
    let mut classes = BTreeMap::new();
    for Record { syscall, path, calls, .. } in records {
        let first =
            || FileCalls { syscall: syscall.to_string(), path: path.clone(), files: 0, calls: 0 };
        let class = classes.entry((*syscall, FileClass::of(path))).or_insert_with(first);
        (class.files, class.calls) = (class.files + 1, class.calls + calls);
    }
    let mut classes = Vec::from_iter(classes.into_values());
    classes.sort_by_key(|class| Reverse(class.calls));
    classes
}

impl Injector for Observer {
    fn apply(&mut self) -> Result<()> {
        self.bypasses.look_at_mappings()
    }

    fn lease(&self) -> Option<&Arc<Lease>> {
        Some(&self.lease)
    }

    fn finish(mut self: Box<Self>) -> Result<Evidence> {
        let (syscalls, records) = (self.syscalls()?, records(&mut self.loaded)?);
        let (mut files, mut file_calls) = (by_file(&records), by_class(&records));
        let cut: u64 =
            files.drain(files.len().min(LISTED_FILES)..).map(|it| it.writes + it.syncs).sum();
        let cut_by_class: u64 =
            file_calls.drain(file_calls.len().min(LISTED_FILES)..).map(|it| it.calls).sum();
        let unlisted = self.loaded.get::<u64>("UNLISTED", 0)?;
        let (unlisted, unclassed) = (unlisted + cut, unlisted + cut_by_class);
        let mut skipped = self.bypasses.missed_runs()?;
        for (name, _) in PROGRAMS {
            skipped +=
                program::missed_runs(self.loaded.program::<RawTracePoint>(name)?.fd()?.as_fd())?;
        }
        let mut evidence =
            Evidence::counted("tracepoints", 0, syscalls.iter().map(|it| it.calls).sum(), 0);
        if unlisted > 0 {
            let calls = counted(unlisted, "call");
            let caveat =
                format!("The files of {calls} are not listed: they are too many or too long.");
            evidence.caveats.push(caveat);
        }
        if skipped > 0 {
            evidence.gaps.push(format!("the kernel skipped {}", counted(skipped, "call")));
        }
        let (bypasses, peers) = (Some(shortened(self.bypasses.finish(&mut self.loaded)?)), vec![]);
        evidence.observation =
            Some(Observation { syscalls, files, file_calls, unclassed, bypasses, peers });
        Ok(evidence)
    }
}

/// Bypasses that do not fit the list still count, without their paths.
fn shortened(mut bypasses: Vec<Bypass>) -> Vec<Bypass> {
    let mut rest = BTreeMap::<_, u64>::new();
    for Bypass { way, count, .. } in bypasses.drain(bypasses.len().min(LISTED_FILES)..) {
        *rest.entry(way).or_default() += count;
    }
    bypasses.extend(rest.into_iter().map(|(way, count)| Bypass { way, path: None, count }));
    bypasses
}

fn error_name(number: u16) -> String {
    match Errno::from_raw(number.into()) {
        _ if is_restart(-i64::from(number)) => "interrupted".into(),
        Errno::UnknownErrno => number.to_string(),
        errno => format!("{errno:?}"),
    }
}

/// The upper end of the bucket in which this share of the calls is reached.
fn percentile(buckets: &[u64], percent: u64) -> Nanos {
    let wanted = (buckets.iter().sum::<u64>() * percent).div_ceil(100);
    let mut so_far = 0;
    let reaches = |calls: &u64| {
        so_far += calls;
        so_far >= wanted
    };
    buckets.iter().position(reaches).map_or(0, |digits| 1 << digits)
}
