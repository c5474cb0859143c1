//! Counts what a target does past the syscalls: by io_uring, by AIO, through mappings.
//!
//! The programs on syscalls include it. In the library, its maps would burden the packet program.

use aya_ebpf::{
    helpers::{
        bpf_get_current_task_btf, bpf_probe_read_user,
        generated::{bpf_find_vma, bpf_loop},
    },
    macros::map,
    maps::Array,
};
use landfall_agent_common::{
    bypass::{self, Interest, Layout},
    files::{Automaton, FileRecord},
};
use landfall_agent_ebpf::{
    add, field,
    files::{self, Path, Unnamed},
    scope::Task,
};

#[map]
pub static GLOB: Array<Automaton> = Array::with_max_entries(1, 0);
#[map]
pub static LAYOUT: Array<Layout> = Array::with_max_entries(1, 0);
#[map]
static INTERESTS: Array<Interest> = Array::with_max_entries(bypass::WAYS, 0);

const FICLONE: u32 = 0x4004_9409;
const FICLONERANGE: u32 = 0x4020_940d;
const PROT_WRITE: u64 = 0x2;
const MAP_SHARED: u64 = 0x1;
const MAP_ANONYMOUS: u64 = 0x20;
const VM_SHARED: u64 = 0x8;

/// The request names its file by its place in a table of the ring's.
const FIXED_FILE: u32 = 1 << 0;
const SILENT_ON_SUCCESS: u32 = 1 << 6;

/// The file whose descriptor the registers hold at `register`, or zero.
#[inline(always)]
pub fn file_in(task: Task, registers: u64, register: u32) -> u64 {
    let descriptor = field(registers, register).unwrap_or(u32::MAX);
    files::of_descriptor(task.address, descriptor, &task.scope.files)
}

/// Whether a call that writes to `file` also syncs it.
#[inline(always)]
pub fn is_synced_call(registers: u64, number: u64, file: u64) -> bool {
    let layout = LAYOUT.get(0).filter(|layout| number as u32 == layout.numbers.pwritev2);
    is_synced(file, layout.and_then(|layout| field(registers, layout.arguments[5])).unwrap_or(0))
}

#[inline(always)]
fn is_synced(file: u64, write_flags: u32) -> bool {
    let open_flags = LAYOUT.get(0).and_then(|layout| field(file, layout.open_flags));
    bypass::is_synced(open_flags.unwrap_or(0), write_flags)
}

#[repr(C)]
pub struct Mapping {
    /// Zero if it is plain memory.
    pub file: u64,
    flags: u64,
}

/// `None` also while another thread is changing the process's mappings.
#[inline(always)]
pub fn mapping_at(address: u64) -> Option<Mapping> {
    extern "C" fn note(_task: u64, area: u64, found: &mut Mapping) -> u64 {
        if let Some(layout) = LAYOUT.get(0) {
            found.file = field(area, layout.mapped_file).unwrap_or(0);
            found.flags = field(area, layout.mapping_flags).unwrap_or(0);
        }
        0
    }
    let mut found = Mapping { file: 0, flags: 0 };
    // SAFETY: the helper passes `found` to `note` before it returns.
    let status = unsafe {
        bpf_find_vma(bpf_get_current_task_btf(), address, note as _, (&raw mut found).cast(), 0)
    };
    (status == 0).then_some(found)
}

/// For a call of the target that has returned.
#[inline(always)]
pub fn on_call(task: Task, registers: u64, number: u64, result: i64) -> Option<()> {
    let layout = LAYOUT.get(0).filter(|_| result >= 0)?;
    let argument = |position: usize| field::<u64>(registers, layout.arguments[position]);
    let is_writable = || argument(2).is_some_and(|protection| protection & PROT_WRITE != 0);
    let (numbers, is) = (&layout.numbers, |call: u32| number as u32 == call);
    let (way, file) = match () {
        () if is(numbers.io_submit) => {
            let mut list = argument(2)?;
            // SAFETY: the helper passes `list` to the function before it returns.
            unsafe { bpf_loop(result as u32, on_aio_request as _, (&raw mut list).cast(), 0) };
            return None;
        }
        () if is(numbers.mmap) => {
            let flags = argument(3).filter(|flags| flags & MAP_ANONYMOUS == 0)?;
            let way = bypass::mapping(flags & MAP_SHARED != 0, is_writable());
            (way, file_in(task, registers, layout.arguments[4]))
        }
        () if (is(numbers.mprotect) || is(numbers.pkey_mprotect)) && is_writable() => {
            let mapping = mapping_at(argument(0)?).filter(|it| it.flags & VM_SHARED != 0)?;
            (bypass::WRITABLE_MAPPING, mapping.file)
        }
        () if is(numbers.ioctl) && matches!(argument(1)? as u32, FICLONE | FICLONERANGE) => {
            (bypass::CLONE, task.file(registers))
        }
        () if is(numbers.sync) => (bypass::SYNC_ALL, 0),
        () if is(numbers.syncfs) => (bypass::SYNC_FILESYSTEM, task.file(registers)),
        _ => return None,
    };
    count(way, file, 0)
}

extern "C" fn on_aio_request(index: u64, list: &u64) -> u64 {
    /// The start of `struct iocb`.
    #[repr(C)]
    struct Request {
        data: u64,
        key: u32,
        write_flags: u32,
        opcode: u16,
        priority: u16,
        descriptor: u32,
    }
    let entry = list.wrapping_add(8 * u64::from(index as u32)) as *const *const Request;
    // SAFETY: the helper checks the addresses, and any bytes are valid for both types.
    let request = unsafe { bpf_probe_read_user(entry).and_then(|it| bpf_probe_read_user(it)) };
    match (request, Task::current()) {
        (Ok(Request { opcode, descriptor, write_flags, .. }), Some(task)) => {
            let file = files::of_descriptor(task.address, descriptor, &task.scope.files);
            count(bypass::AIO + u32::from(opcode as u8), file, write_flags);
        }
        _ => _ = count_unlisted(bypass::UNREAD_AIO),
    }
    0
}

/// An io_uring request is counted as it is submitted. But a file of the ring's own table is not
/// known until the request has run, so that one is counted as it completes, if it ever says so.
#[inline(always)]
pub fn on_ring_request(
    request: u64,
    has_completed: bool,
    is_watched: impl Fn(Task) -> bool,
) -> Option<()> {
    let (layout, task) = (&LAYOUT.get(0)?.request, Task::current()?);
    let way = bypass::RING + u32::from(field::<u8>(request, layout.opcode)?);
    INTERESTS.get(way).filter(|interest| interest.files != 0 && is_watched(task))?;
    let flags = field::<u32>(request, layout.flags)? & (FIXED_FILE | SILENT_ON_SUCCESS);
    if has_completed != (flags == FIXED_FILE) {
        return None;
    }
    let file = if has_completed {
        field(request, layout.file)?
    } else if flags & FIXED_FILE == 0 {
        files::of_descriptor(task.address, field(request, layout.descriptor)?, &task.scope.files)
    } else {
        return count_unlisted(way);
    };
    count(way, file, field(request, layout.write_flags)?)
}

#[inline(always)]
fn count(way: u32, file: u64, write_flags: u32) -> Option<()> {
    let interest = INTERESTS.get(way).filter(|interest| interest.files != 0)?;
    if interest.only_synced != 0 && !is_synced(file, write_flags) {
        return None;
    }
    let is_unlisted = interest.files == Interest::UNKNOWN
        || match landfall_list_file(file, interest.files, way) {
            NO_PATH => interest.files == Interest::ANY,
            outcome => outcome == TOO_LONG || outcome == NO_ROOM,
        };
    is_unlisted.then(|| count_unlisted(way))?
}

const NO_PATH: u32 = 0;
pub const TOO_LONG: u32 = 1;
pub const LEFT_OUT: u32 = 2;
const LISTED: u32 = 3;
const NO_ROOM: u32 = 4;

/// If `file` is among `files`, counts a use of `way` for it, or with zero a call that is ruled out.
///
/// It is exported so that the verifier goes through its loops once, and not for each way here.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn landfall_list_file(file: u64, files: u32, way: u32) -> u32 {
    let Some((task, glob)) = Task::current().zip(GLOB.get(0)) else { return TOO_LONG };
    let path = match Path::of(file, &task.scope.files, Some(glob)) {
        Ok(path) => path.for_syscall(way),
        Err(Unnamed::NoPath) => return NO_PATH,
        Err(Unnamed::TooLong) => return TOO_LONG,
    };
    if files == if path.matches { Interest::NOT_MATCHING } else { Interest::MATCHING } {
        return LEFT_OUT;
    }
    let counted = match way {
        0 => path.count(FileRecord::RULED_OUT, [1]),
        _ => path.count(FileRecord::BYPASSES, [1]),
    };
    match counted {
        Some(()) => LISTED,
        None if files == Interest::PATHS && path.matches => LEFT_OUT,
        None => NO_ROOM,
    }
}

/// Counts a use whose file is not known.
#[inline(always)]
pub fn count_unlisted(way: u32) -> Option<()> {
    let interest = INTERESTS.get_ptr_mut(way)?;
    // SAFETY: the pointer is to a map value.
    unsafe { add(&raw mut (*interest).unlisted, 1) };
    Some(())
}
