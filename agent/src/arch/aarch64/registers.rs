//! The registers of a thread that is stopped under ptrace, and the syscall that they describe.
//!
//! Unlike on x86-64, a call's result takes the register of its first argument, and its number is
//! apart from the registers. By the time that a thread stops for a signal, the kernel has forgotten
//! that number, and has moved back to a call that is to be restarted.

#![expect(unsafe_code, reason = "raw ptrace requests")]

use libc::c_int;
use nix::errno::Errno;

use super::{
    instructions::{LENGTH, SYSCALL},
    signal_frame,
};
use crate::{
    arch::{
        registers::{Call, Trap},
        syscalls,
    },
    sys::ptrace,
};

/// How the kernel's audit code names this CPU.
pub const AUDIT_ARCH: u32 = 0xc000_00b7;
/// x0 to x30, the stack pointer, the next instruction and the flags.
const WORDS: usize = 34;
const SYSCALL_SET: c_int = 0x404;
const NO_SYSCALL: i32 = -1;
/// A call with this number does nothing, and fails with ENOSYS.
const UNKNOWN_SYSCALL: i32 = 0x7fff;

#[derive(Clone, Copy)]
pub enum Register {
    FirstArgument,
    SecondArgument,
    ThirdArgument,
    FourthArgument,
    FifthArgument,
    SixthArgument,
    Result,
    /// Where a program puts the number of the call that it wants.
    Request,
    Stack,
    Instruction,
    Flags,
    /// The number of the call that the kernel is at.
    Syscall,
}

impl Register {
    fn index(self) -> Option<usize> {
        match self {
            Self::Result => Some(0),
            Self::Request => Some(8),
            Self::Stack => Some(31),
            Self::Instruction => Some(32),
            Self::Flags => Some(33),
            Self::Syscall => None,
            argument => Some(argument as usize),
        }
    }
}

#[derive(Clone)]
pub struct Registers {
    pub(super) words: [u64; WORDS],
    syscall: i32,
    /// What `syscall` was when they were read.
    former_syscall: i32,
}

impl Registers {
    pub fn of(tid: u32) -> Result<Self, Errno> {
        let (words, [syscall]) = (read_set(tid, libc::NT_PRSTATUS)?, read_set(tid, SYSCALL_SET)?);
        Ok(Self { words, syscall, former_syscall: syscall })
    }

    pub fn store(&self, tid: u32) -> Result<(), Errno> {
        if self.syscall == self.former_syscall {
            return write_set(tid, libc::NT_PRSTATUS, &self.words);
        }
        // No request sets both. A tracer that dies in between leaves a call that fails, and not one
        // that runs with another's arguments or passes its first argument off as its result.
        set_syscall(tid, UNKNOWN_SYSCALL)?;
        write_set(tid, libc::NT_PRSTATUS, &self.words)?;
        set_syscall(tid, self.syscall)
    }

    pub fn get(&self, register: Register) -> u64 {
        register.index().map_or(i64::from(self.syscall).cast_unsigned(), |index| self.words[index])
    }

    pub fn put(&mut self, register: Register, value: u64) {
        match register.index() {
            Some(index) => self.words[index] = value,
            None => {
                self.syscall = value as i32;
                // A call that is restarted takes its number from there again.
                self.put(Register::Request, value);
            }
        }
    }

    /// Has a thread that has just made this call go back and make it again.
    pub fn repeat_call(&mut self, call: &Call) {
        self.put(Register::FirstArgument, call.arguments[0]);
        self.put(Register::Instruction, self.get(Register::Instruction) - LENGTH as u64);
    }

    /// The call that is the next instruction of a thread that has stopped for a signal.
    pub(super) fn next_call(&self, tid: u32) -> Option<Call> {
        self.requested_call().filter(|_| is_syscall(tid, self.get(Register::Instruction)))
    }

    /// Whether such a thread's last instruction was a call.
    pub(super) fn is_past_a_call(&self, tid: u32) -> bool {
        follows_a_syscall(tid, self.get(Register::Instruction))
    }

    /// That call.
    pub(super) fn last_call(&self, first_argument: u64) -> Option<Call> {
        let mut call = self.requested_call()?;
        call.arguments[0] = first_argument;
        Some(call)
    }

    fn requested_call(&self) -> Option<Call> {
        // The kernel reads only the lower half.
        let syscall = syscalls::with_number(self.get(Register::Request) & u64::from(u32::MAX))?;
        Some(Call { syscall, arguments: Register::ARGUMENTS.map(|register| self.get(register)) })
    }
}

/// Fails if the thread has died.
pub fn trap(tid: u32, first_argument: impl FnOnce() -> Option<u64>) -> Result<Trap, Errno> {
    let registers = Registers::of(tid)?;
    if registers.is_past_a_call(tid) {
        let call = first_argument().and_then(|first| registers.last_call(first));
        return Ok(call.map_or(Trap::Lost, Trap::Returning));
    }
    // A handler begins with its signal's number, and with its frame at the top of the stack.
    let may_be_handler = (1..=64).contains(&registers.get(Register::FirstArgument));
    let frames_end = registers.get(Register::Stack) + 8 * signal_frame::INSTRUCTION as u64;
    let frame = may_be_handler.then(|| ptrace::read_words(tid, frames_end, 4)).flatten();
    let frame = Vec::from_iter(frame.into_iter().flatten().map(i64::cast_unsigned));
    Ok(if signal_frame::returns_to(&frame).is_some_and(|to| follows_a_syscall(tid, *to)) {
        Trap::Lost
    } else {
        Trap::Function
    })
}

pub fn set(tid: u32, register: Register, value: u64) -> Result<(), Errno> {
    let mut registers = Registers::of(tid)?;
    registers.put(register, value);
    registers.store(tid)
}

/// Has a call that is about to run return `result` instead.
pub fn skip_call(tid: u32, result: u64) -> Result<(), Errno> {
    let mut registers = Registers::of(tid)?;
    (registers.words[0], registers.syscall) = (result, NO_SYSCALL);
    registers.store(tid)
}

/// Changes only which call the kernel is about to run.
pub(super) fn set_syscall(tid: u32, number: i32) -> Result<(), Errno> {
    write_set(tid, SYSCALL_SET, &[number])
}

fn follows_a_syscall(tid: u32, address: u64) -> bool {
    is_syscall(tid, address.wrapping_sub(LENGTH as u64))
}

fn is_syscall(tid: u32, address: u64) -> bool {
    // An aligned word does not reach into the next page.
    let word = ptrace::read_words(tid, address & !7, 1);
    word.is_some_and(|word| (word[0] >> (8 * (address & 4))) as u32 == SYSCALL)
}

/// The start of one of the kernel's sets of registers, as integers. Fails for a shorter set, which
/// a 32-bit program has.
pub(super) fn read_set<T: Copy + Default + Into<i128>, const N: usize>(
    tid: u32,
    set: c_int,
) -> Result<[T; N], Errno> {
    let mut values = [T::default(); N];
    let size = size_of_val(&values);
    let mut buffer = libc::iovec { iov_base: values.as_mut_ptr().cast(), iov_len: size };
    // SAFETY: the request writes at most the buffer's length, and any bytes are integers.
    Errno::result(unsafe {
        libc::ptrace(libc::PTRACE_GETREGSET, tid, set as usize, &raw mut buffer)
    })?;
    if buffer.iov_len == size { Ok(values) } else { Err(Errno::EINVAL) }
}

fn write_set<T>(tid: u32, set: c_int, values: &[T]) -> Result<(), Errno> {
    let mut buffer =
        libc::iovec { iov_base: values.as_ptr().cast_mut().cast(), iov_len: size_of_val(values) };
    // SAFETY: the request only reads the values.
    let done = unsafe { libc::ptrace(libc::PTRACE_SETREGSET, tid, set as usize, &raw mut buffer) };
    Errno::result(done).map(drop)
}

pub(super) fn blocked_signals(tid: u32) -> Result<u64, Errno> {
    const GET_SIGNAL_MASK: libc::c_uint = 0x420a;
    let mut mask = 0_u64;
    // SAFETY: the request writes the given size.
    let done = unsafe { libc::ptrace(GET_SIGNAL_MASK, tid, size_of_val(&mask), &raw mut mask) };
    Errno::result(done).map(|_| mask)
}
