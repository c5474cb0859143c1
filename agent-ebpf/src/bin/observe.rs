//! Counts and times a target's syscalls, and by file those that change one. It changes nothing.
#![no_std]
#![no_main]

#[path = "../bypass.rs"]
mod bypass;

use aya_ebpf::{
    bindings::BPF_NOEXIST,
    helpers::bpf_get_current_pid_tgid,
    macros::{map, raw_tracepoint},
    maps::{Array, HashMap, LruHashMap, PerCpuArray},
    programs::RawTracePointContext,
};
use landfall_agent_common::{
    bypass::CALL_OF_32_BITS,
    calls::{SYSCALLS, Timing},
    files::{FileRecord, FileSource},
    lease::Phase,
};
use landfall_agent_ebpf::{
    add, field,
    files::{Path, Unnamed},
    lease, next_number, now,
    scope::Task,
    update,
};

#[map]
static SOURCES: Array<FileSource> = Array::with_max_entries(SYSCALLS, 0);
#[map]
static TIMINGS: PerCpuArray<Timing> = PerCpuArray::with_max_entries(SYSCALLS, 0);
/// By the syscall's number in the upper half, and the error's in the lower.
#[map]
static ERRORS: HashMap<u32, u64> = HashMap::with_max_entries(1024, 0);
/// Calls whose file could not be listed.
#[map]
static UNLISTED: Array<u64> = Array::with_max_entries(1, 0);
#[map]
static THREADS: LruHashMap<u64, Thread> = LruHashMap::with_max_entries(1 << 14, 0);

#[derive(Clone, Copy)]
#[repr(C)]
struct Thread {
    /// Tells it from a later thread with its id.
    task: u64,
    /// When its current call began, or zero.
    entered_at: u64,
    number: u32,
    /// Kept because finding it out for a process tree is slow.
    is_targets: u32,
}

#[raw_tracepoint(tracepoint = "sys_enter")]
pub fn landfall_enter(context: RawTracePointContext) -> i32 {
    on_entry(context.arg(1));
    0
}

#[raw_tracepoint(tracepoint = "sys_exit")]
pub fn landfall_exit(context: RawTracePointContext) -> i32 {
    on_exit(context.arg(0), context.arg(1));
    0
}

#[raw_tracepoint]
pub fn landfall_submit(context: RawTracePointContext) -> i32 {
    bypass::on_ring_request(context.arg(0), false, is_watched);
    0
}

#[raw_tracepoint]
pub fn landfall_finish(context: RawTracePointContext) -> i32 {
    bypass::on_ring_request(context.arg(1), true, is_watched);
    0
}

#[inline(always)]
fn is_watched(task: Task) -> bool {
    lease(0).is_some_and(|lease| lease.phase(now()) == Phase::Live)
        && task.is_in_cgroup().unwrap_or_else(|| task.is_in_tree())
}

/// The running task, unless it is in another cgroup than the target, and what is kept of it.
#[inline(always)]
fn running() -> Option<(Task, Option<&'static mut Thread>)> {
    let task = Task::current().filter(|task| task.is_in_cgroup() != Some(false))?;
    // SAFETY: only the thread itself uses its entry.
    let kept =
        THREADS.get_ptr_mut(bpf_get_current_pid_tgid()).map(|thread| unsafe { &mut *thread });
    Some((task, kept.filter(|thread| thread.task == task.address)))
}

#[inline(always)]
fn on_entry(number: u64) -> Option<()> {
    let number = number as u32;
    match running()? {
        (_, Some(thread)) if thread.is_targets != 0 => {
            (thread.number, thread.entered_at) = (number, now())
        }
        (_, Some(_)) => {}
        (task, None) => {
            let is_targets = task.scope.root == 0 || task.is_in_tree();
            let entered_at = if is_targets { now() } else { 0 };
            let thread =
                Thread { task: task.address, entered_at, number, is_targets: is_targets.into() };
            THREADS.insert(bpf_get_current_pid_tgid(), thread, 0).ok()?;
        }
    }
    Some(())
}

#[inline(always)]
fn on_exit(registers: u64, result: i64) -> Option<()> {
    let (task, thread) = running()?;
    let thread = thread.filter(|thread| thread.entered_at != 0)?;
    let (now, number) = (now(), thread.number);
    let took = now - core::mem::take(&mut thread.entered_at);
    if lease(0)?.phase(now) != Phase::Live {
        return None;
    }
    if task.is_in_32_bit_call() {
        return bypass::count_unlisted(CALL_OF_32_BITS);
    }
    update(&TIMINGS, number, |timing| timing.count(took))?;
    // What a signal handler returns to is the result of the call that it interrupted.
    if (-4095..0).contains(&result) && number != bypass::LAYOUT.get(0)?.numbers.rt_sigreturn {
        let key = number << 16 | (-result) as u32;
        let counter = ERRORS.get_ptr_mut(key).or_else(|| {
            let _ = ERRORS.insert(key, 0, u64::from(BPF_NOEXIST));
            ERRORS.get_ptr_mut(key)
        })?;
        // SAFETY: the pointer is to a map value.
        unsafe { add(counter, 1) };
        return None;
    }
    bypass::on_call(task, registers, number.into(), result);
    let source = SOURCES.get(number).filter(|source| source.kind != 0)?;
    let file = match source.kind {
        FileSource::NAME => Some(0),
        FileSource::MAPPED => {
            bypass::mapping_at(field(registers, source.register)?).map(|it| it.file)
        }
        _ => Some(bypass::file_in(task, registers, source.register)),
    };
    let Some(file) = file else {
        next_number(&UNLISTED, 0);
        return None;
    };
    let is_write = source.kind == FileSource::WRITE;
    let synced = u64::from(is_write && bypass::is_synced_call(registers, number.into(), file));
    let amounts = [1, if is_write { result as u64 } else { took }, synced, synced * took];
    let path = match source.kind {
        FileSource::NAME => Path::given(field(registers, source.register)?),
        _ => Path::of(file, &task.scope.files, None),
    };
    let is_listed = match path {
        Ok(path) => path.for_syscall(number).count(FileRecord::CALLS, amounts).is_some(),
        Err(why) => why == Unnamed::NoPath,
    };
    if !is_listed {
        next_number(&UNLISTED, 0);
    }
    Some(())
}
