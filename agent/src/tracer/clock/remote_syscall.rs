//! Has a stopped thread of the target make one syscall, and leaves it as it was.
//!
//! The tracer puts the registers back. The code after the syscall does so too, without touching the
//! stack, so a thread whose tracer dies meanwhile finds its own way back.

use std::{
    fs::File,
    os::unix::fs::FileExt,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use nix::errno::Errno;

use crate::{
    arch::{
        registers::{self, Register, Registers},
        user_code,
    },
    sys::{poll_every, proc, ptrace},
    tracer::threads::StoppedThreads,
};

/// A thread whose cgroup is frozen just then does not get to run, and is called back.
const INTERRUPT_AFTER: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(2);

/// `None` if no thread is free, or a signal or a freeze came first. The code goes at `place`.
pub fn run(
    memory: &File,
    place: u64,
    stopped: &mut StoppedThreads,
    syscall: i64,
    arguments: [u64; 6],
) -> Result<Option<Result<u64, Errno>>> {
    let is_free = |tid: &u32| {
        !runs_only_in_the_kernel(*tid)
            && !is_in_a_restartable_sequence(memory, *tid)
            && user_code::can_make_syscall(*tid)
    };
    let Some(tid) = stopped.borrow(is_free) else { return Ok(None) };
    let began = Instant::now();
    if user_code::hides_its_restart(tid) && !goes_round_its_call(tid, began)? {
        return Ok(None);
    }
    let before = Registers::of(tid)?;
    memory.write_all_at(&user_code::syscall_code(tid, &before)?, place)?;
    user_code::syscall_registers(&before, place, syscall, arguments).store(tid)?;

    let mut result = None;
    if stops_at_a_call(tid, began)? && stops_at_a_call(tid, began)? {
        let value = registers::result(tid)?;
        result =
            Some(if value < 0 { Err(Errno::from_raw(-value as i32)) } else { Ok(value as u64) });
        // Only from this kind of stop does the kernel restart the call that the thread was in.
        ptrace::interrupt(tid)?;
        stops_at_a_call(tid, began)?;
    }
    before.store(tid)?;
    Ok(result)
}

/// Has the thread go back into the call that it was interrupted in, and stop as it did before.
/// False if something else came in between.
fn goes_round_its_call(tid: u32, began: Instant) -> Result<bool> {
    // Any stop uses up an interrupt, so the call's start and its end each take one.
    for _ in 0..2 {
        if !stops_at_a_call(tid, began)? {
            return Ok(false);
        }
        ptrace::interrupt(tid)?;
    }
    Ok(!stops_at_a_call(tid, began)?)
}

/// Lets the thread go on to its next stop, which is left for the tracer's loop to collect.
fn stops_at_a_call(tid: u32, began: Instant) -> Result<bool> {
    ptrace::resume(tid, 0, true);
    let look = || match ptrace::peek_at_stop(tid) {
        Ok(None) if began.elapsed() > INTERRUPT_AFTER => ptrace::interrupt(tid).err().map(Err),
        stop => stop.transpose(),
    };
    let stop = poll_every(Duration::from_micros(20), TIMEOUT.saturating_sub(began.elapsed()), look);
    Ok(stop.context("it does not get to run")??)
}

/// The threads that io_uring and vhost add to a process stop like others, but run none of its code.
fn runs_only_in_the_kernel(tid: u32) -> bool {
    const IO_WORKER: u32 = 0x10;
    const USER_WORKER: u32 = 0x4000;
    proc::stat(tid).is_some_and(|stat| stat.flags & (IO_WORKER | USER_WORKER) != 0)
}

/// The kernel aborts one when its thread is stopped, but not if the thread leaves it for a remote
/// syscall.
fn is_in_a_restartable_sequence(memory: &File, tid: u32) -> bool {
    let word = |address: u64| {
        let mut bytes = [0; 8];
        memory.read_exact_at(&mut bytes, address).ok().map(|()| u64::from_le_bytes(bytes))
    };
    let is_inside = || {
        let sequence = word(ptrace::rseq_area(tid)? + 8)?;
        let (start, length) = (word(sequence.checked_add(8)?)?, word(sequence.checked_add(16)?)?);
        Some(Registers::of(tid).ok()?.get(Register::Instruction).wrapping_sub(start) < length)
    };
    is_inside() == Some(true)
}
