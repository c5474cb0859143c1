//! Has a stopped thread of the target make one syscall, and leaves it as it was.
//!
//! The tracer puts the registers back. The code after the syscall does so too, without touching the
//! stack or the flags, so a thread whose tracer dies meanwhile finds its own way back.

use std::{
    fs::File,
    os::unix::fs::FileExt,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use nix::errno::Errno;

use super::patch::ERRAND_ROOM;
use crate::{
    processes,
    tracer::{
        sys::{self, Register, Registers},
        threads::Still,
    },
};

/// A thread whose cgroup is frozen just then does not get to run, and is called back.
const CALL_BACK_AFTER: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(2);
const SYSCALL: [u8; 2] = [0x0f, 0x05];
/// `jmp [rip]`, which the address follows.
const JUMP_TO_NEXT_WORD: [u8; 6] = [0xff, 0x25, 0, 0, 0, 0];
/// The number and the arguments in their order, then those that `syscall` itself overwrites. Each
/// has the opcode that loads it with the next word.
const USED: [(Register, [u8; 2]); 9] = [
    (Register::Result, [0x48, 0xb8]),
    (Register::FirstArgument, [0x48, 0xbf]),
    (Register::SecondArgument, [0x48, 0xbe]),
    (Register::ThirdArgument, [0x48, 0xba]),
    (Register::FourthArgument, [0x49, 0xba]),
    (Register::FifthArgument, [0x49, 0xb8]),
    (Register::SixthArgument, [0x49, 0xb9]),
    (Register::Return, [0x48, 0xb9]),
    (Register::SavedFlags, [0x49, 0xbb]),
];

/// `None` if no thread is free, or a signal or a freeze came first. The code goes at `place`.
pub fn run(
    memory: &File,
    place: u64,
    still: &mut Still,
    syscall: i64,
    arguments: [u64; 6],
) -> Result<Option<Result<u64, Errno>>> {
    let is_free =
        |tid: &u32| !runs_only_in_the_kernel(*tid) && !is_in_a_restartable_sequence(memory, *tid);
    let Some(tid) = still.borrow(is_free) else { return Ok(None) };
    let before = Registers::of(tid)?;
    memory.write_all_at(&code(&before), place)?;
    let mut errand = before.clone();
    let values = [syscall.cast_unsigned()].into_iter().chain(arguments);
    USED.iter().zip(values).for_each(|((register, _), value)| errand.put(*register, value));
    errand.put(Register::Instruction, place);
    errand.put(Register::Syscall, u64::MAX);
    errand.store(tid)?;

    let (mut result, began) = (None, Instant::now());
    if stops_at_a_call(tid, began)? && stops_at_a_call(tid, began)? {
        let value = sys::result(tid)?;
        result =
            Some(if value < 0 { Err(Errno::from_raw(-value as i32)) } else { Ok(value as u64) });
        // Only from this kind of stop does the kernel restart the call that the thread was in.
        sys::interrupt(tid)?;
        stops_at_a_call(tid, began)?;
    }
    before.store(tid)?;
    Ok(result)
}

fn code(before: &Registers) -> Vec<u8> {
    let mut after = before.clone();
    if let Some(again) = before.call_to_restart() {
        after.put(Register::Result, again);
        after.put(Register::Instruction, before.get(Register::Instruction) - SYSCALL.len() as u64);
    }
    let loads = USED.iter().map(|(register, opcode)| (&opcode[..], *register));
    let mut code = SYSCALL.to_vec();
    for (opcode, register) in loads.chain([(&JUMP_TO_NEXT_WORD[..], Register::Instruction)]) {
        code.extend(opcode.iter().chain(&after.get(register).to_le_bytes()));
    }
    assert!(code.len() <= ERRAND_ROOM);
    code
}

/// Lets the thread go on to its next stop, which is left for the tracer's loop to collect.
fn stops_at_a_call(tid: u32, began: Instant) -> Result<bool> {
    sys::resume(tid, 0, true);
    loop {
        if let Some(is_at_a_call) = sys::peek_at_stop(tid)? {
            return Ok(is_at_a_call);
        }
        if began.elapsed() > CALL_BACK_AFTER {
            sys::interrupt(tid)?;
        }
        ensure!(began.elapsed() < PATIENCE, "it does not get to run");
        thread::sleep(Duration::from_micros(20));
    }
}

/// The threads that io_uring and vhost add to a process stop like others, but run none of its code.
fn runs_only_in_the_kernel(tid: u32) -> bool {
    const IO_WORKER: u32 = 0x10;
    const USER_WORKER: u32 = 0x4000;
    processes::stat(tid).is_some_and(|stat| stat.flags & (IO_WORKER | USER_WORKER) != 0)
}

/// The kernel aborts one when its thread is stopped, but not if the thread leaves it for an errand.
fn is_in_a_restartable_sequence(memory: &File, tid: u32) -> bool {
    let word = |address: u64| {
        let mut bytes = [0; 8];
        memory.read_exact_at(&mut bytes, address).ok().map(|()| u64::from_le_bytes(bytes))
    };
    let is_inside = || {
        let sequence = word(sys::rseq_area(tid)? + 8)?;
        let (start, length) = (word(sequence.checked_add(8)?)?, word(sequence.checked_add(16)?)?);
        Some(Registers::of(tid).ok()?.get(Register::Instruction).wrapping_sub(start) < length)
    };
    is_inside() == Some(true)
}
