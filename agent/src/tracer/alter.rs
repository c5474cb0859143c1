//! How a stopped call's registers are changed on its way in, and put right on its way out.

use landfall_agent_common::bypass::{SYNCING_WRITE, is_synced};
use landfall_protocol::syscall::{self, Syscall, names};
use rustix::{
    fs::{SeekFrom, seek},
    process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open},
};

use super::{files, threads, write_unit};
use crate::{
    arch::{
        registers::{self, Call, Register, Registers},
        syscalls,
    },
    sys::proc::status,
};

const RWF_ATOMIC: u32 = 0x40;
const VECTORS: [Syscall; 6] =
    [names::readv, names::preadv, names::preadv2, names::writev, names::pwritev, names::pwritev2];

/// What to set when a call returns. Programs count on a syscall to leave its arguments alone.
pub struct SavedRegisters(Vec<(Register, u64)>);

/// What becomes of a write that is to run in another form.
pub enum Rewrite {
    Done(SavedRegisters),
    /// The write has to go whole, or its thread has died.
    Spared,
    /// With the reason.
    Impossible(&'static str),
}

pub enum Skip {
    Plain,
    /// The call runs with an argument that the kernel refuses.
    BadArgument(SavedRegisters),
    /// A seccomp filter would see the skip, and there is no argument to make invalid.
    Blocked,
    /// The thread has died.
    ThreadDied,
}

impl SavedRegisters {
    /// Sets registers together, so that a tracer that dies leaves no half changed call to run.
    fn after_setting(tid: u32, changes: &[(Register, u64)]) -> Option<Self> {
        let mut registers = Registers::of(tid).ok()?;
        let former = changes.iter().map(|(register, _)| (*register, registers.get(*register)));
        let saved = Self(former.collect());
        changes.iter().for_each(|(register, value)| registers.put(*register, *value));
        registers.store(tid).ok().map(|()| saved)
    }

    /// Returns the call's own result, unless the thread has died.
    pub fn apply(&self, tid: u32) -> Option<i64> {
        let own = registers::result(tid).ok()?;
        Self::after_setting(tid, &self.0).map(|_| own)
    }
}

/// Has a call return `result` without doing its work.
pub fn skip(tid: u32, call: &Call, result: u64) -> Skip {
    if !threads::is_sandboxed(tid) {
        return registers::skip_call(tid, result).map_or(Skip::ThreadDied, |()| Skip::Plain);
    }
    // A filter would refuse a skipped call's number, or kill for it. Should the tracer die, a call
    // with an invalid argument still fails, where another call in its place would pass for a
    // success.
    let Some(position) = syscall::argument_to_invalidate(call.syscall) else {
        return Skip::Blocked;
    };
    let invalid = SavedRegisters::after_setting(tid, &[(Register::ARGUMENTS[position], u64::MAX)]);
    invalid.map_or(Skip::ThreadDied, |SavedRegisters(former)| {
        Skip::BadArgument(SavedRegisters([former, vec![(Register::Result, result)]].concat()))
    })
}

fn rewrite(tid: u32, changes: &[(Register, u64)]) -> Rewrite {
    SavedRegisters::after_setting(tid, changes).map_or(Rewrite::Spared, Rewrite::Done)
}

/// Has a write that is also a sync only write.
pub fn unsync(tid: u32, call: &Call) -> Rewrite {
    let file = call.arguments[syscall::descriptor(call.syscall).unwrap_or(0)];
    if is_synced(files::open_flags(tid, file).unwrap_or(0), 0) {
        return Rewrite::Impossible("a write under O_SYNC or O_DSYNC cannot leave out its sync");
    }
    rewrite(tid, &[(Register::SixthArgument, (files::write_flags(call) & !SYNCING_WRITE).into())])
}

/// For a write that has run and is to fail in its sync. The kernel then leaves the file's position
/// where it was, so that a second try writes to the same place. False if that cannot be done.
pub fn take_back_position(tid: u32, call: &Call) -> bool {
    let written = registers::result(tid).unwrap_or(0);
    let has_own_position = match call.syscall {
        names::pwritev2 => call.arguments[3] != u64::MAX,
        other => matches!(other, names::pwrite64 | names::pwritev),
    };
    let rewind = || {
        let process = pidfd_open(Pid::from_raw(status(tid)?.tgid)?, PidfdFlags::empty()).ok()?;
        let file = pidfd_getfd(process, call.arguments[0] as i32, PidfdGetfdFlags::empty()).ok()?;
        seek(file, SeekFrom::Current(-written)).ok()
    };
    // A copy has also moved on in its source, which may be a pipe.
    written <= 0
        || has_own_position
        || (!syscall::COPY.contains(&call.syscall) && rewind().is_some())
}

/// The position of the argument that says how much a call is to read or write.
fn length_position(syscall: Syscall) -> usize {
    match syscall {
        names::sendfile => 3,
        names::copy_file_range | names::splice => 4,
        _ => 2,
    }
}

/// Whether a call that is to be shortened takes its data in or gives it out.
#[derive(Clone, Copy, PartialEq)]
pub enum Transfer {
    Read,
    Write,
}

/// For a call that was shortened and has just run: whether it ran out of data before the cut.
/// Programs ask for more than a source holds.
pub fn ended_before_cut(tid: u32, call: &Call) -> bool {
    let Ok(registers) = Registers::of(tid) else { return false };
    let asked = registers.get(Register::ARGUMENTS[length_position(call.syscall)]);
    let is_still_a_vector = syscalls::with_number(registers.get(Register::Syscall))
        .is_some_and(|it| VECTORS.contains(&it));
    let asked = match is_still_a_vector {
        true => {
            files::buffers(tid, call.arguments[1], asked).iter().flatten().map(|it| it[1]).sum()
        }
        false => asked,
    };
    let only_writes = syscall::WRITE.contains(&call.syscall) || call.syscall == names::sendto;
    !only_writes && registers.get(Register::Result) < asked
}

/// Cuts a call down to `bytes`, or a vector to its first buffer, if the kernel could have done so.
pub fn shorten(tid: u32, call: &Call, transfer: Transfer, bytes: Option<u64>) -> Rewrite {
    let position = length_position(call.syscall);
    let (length, register) = (call.arguments[position], Register::ARGUMENTS[position]);
    let waits_for_all =
        call.syscall == names::recvfrom && call.arguments[3] & libc::MSG_WAITALL as u64 != 0;
    if files::write_flags(call) & RWF_ATOMIC != 0 || waits_for_all {
        Rewrite::Spared
    } else if VECTORS.contains(&call.syscall) {
        shorten_vector(tid, call, transfer, bytes).unwrap_or(Rewrite::Spared)
    } else {
        let fewer = cut(tid, call, transfer, length, bytes.unwrap_or(length / 2));
        fewer.map_or(Rewrite::Spared, |fewer| rewrite(tid, &[(register, fewer)]))
    }
}

/// The most that a call for `length` bytes can stop at, up to `wanted`.
fn cut(tid: u32, call: &Call, transfer: Transfer, length: u64, wanted: u64) -> Option<u64> {
    let file = call.arguments[syscall::descriptor(call.syscall).unwrap_or(0)];
    let source = syscall::source_descriptor(call.syscall).map(|at| call.arguments[at]);
    let source_unit = source.and_then(|source| write_unit::unit(tid, source, length));
    // Only a write to a pipe is atomic for being small.
    let size = if transfer == Transfer::Read && source.is_none() { u64::MAX } else { length };
    let unit = write_unit::unit(tid, file, size)?.max(source_unit.unwrap_or(1));
    Some(wanted - wanted % unit).filter(|fewer| (1..length).contains(fewer))
}

fn shorten_vector(
    tid: u32,
    call: &Call,
    transfer: Transfer,
    bytes: Option<u64>,
) -> Option<Rewrite> {
    let [_, vector, count, offset, _, flags] = call.arguments;
    let buffers = files::buffers(tid, vector, count)?;
    let length = buffers.iter().try_fold(0_u64, |sum, [_, length]| sum.checked_add(*length))?;
    let first = buffers.iter().position(|[_, length]| *length > 0)?;
    let [address, first_length] = buffers[first];
    let is_too_long = transfer == Transfer::Read && bytes.is_some_and(|most| most < first_length);
    if !is_too_long && cut(tid, call, transfer, length, first_length) == Some(first_length) {
        return Some(rewrite(tid, &[(Register::ThirdArgument, first as u64 + 1)]));
    }
    // The vector is the program's memory, so part of a buffer takes the call's plain form.
    let fewer = cut(tid, call, transfer, length, bytes.unwrap_or(length / 2).min(first_length))?;
    let takes_flags = matches!(call.syscall, names::preadv2 | names::pwritev2);
    if (takes_flags && flags as u32 != 0) || threads::is_sandboxed(tid) {
        let reason = "a vector call with flags or under seccomp cannot be cut inside a buffer";
        return Some(Rewrite::Impossible(reason));
    }
    let has_offset = matches!(call.syscall, names::preadv | names::pwritev)
        || (takes_flags && offset != u64::MAX);
    let plain = match (transfer, has_offset) {
        (Transfer::Read, false) => names::read,
        (Transfer::Read, true) => names::pread64,
        (Transfer::Write, false) => names::write,
        (Transfer::Write, true) => names::pwrite64,
    };
    let changes = [
        (Register::Syscall, syscalls::number(plain)?.into()),
        (Register::SecondArgument, address),
        (Register::ThirdArgument, fewer),
    ];
    Some(rewrite(tid, &changes))
}
