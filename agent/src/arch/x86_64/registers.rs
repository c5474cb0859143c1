//! The registers of a thread that is stopped under ptrace, and the syscall that they describe.

#![expect(unsafe_code, reason = "raw ptrace requests")]

use libc::c_uint;
use nix::errno::Errno;

use crate::{
    arch::{
        registers::{Call, Trap},
        syscalls,
    },
    sys::ptrace::fetch,
};

/// How the kernel's audit code names this CPU.
pub const AUDIT_ARCH: u32 = 0xc000_003e;
/// The length of the `syscall` instruction.
const SYSCALL_LENGTH: u64 = 2;

/// Each register has the index of its word in x86-64's `user_regs_struct`.
#[derive(Clone, Copy)]
pub enum Register {
    /// `syscall` leaves the flags here.
    SavedFlags = 6,
    FourthArgument = 7,
    SixthArgument = 8,
    FifthArgument = 9,
    Result = 10,
    /// `syscall` leaves its return address here.
    Return = 11,
    ThirdArgument = 12,
    SecondArgument = 13,
    FirstArgument = 14,
    Syscall = 15,
    Instruction = 16,
    Stack = 19,
}

#[derive(Clone)]
pub struct Registers([u64; 27]);

impl Registers {
    pub fn of(tid: u32) -> Result<Self, Errno> {
        const GET_REGISTERS: c_uint = 12;
        // SAFETY: the request fills in a `user_regs_struct`, which is this many words.
        unsafe { fetch(GET_REGISTERS, tid).map(Self) }
    }

    pub fn store(&self, tid: u32) -> Result<(), Errno> {
        const SET_REGISTERS: c_uint = 13;
        // SAFETY: the request reads a `user_regs_struct`, which is this many words.
        Errno::result(unsafe { libc::ptrace(SET_REGISTERS, tid, 0usize, self.0.as_ptr()) })
            .map(drop)
    }

    pub fn get(&self, register: Register) -> u64 {
        self.0[register as usize]
    }

    pub fn put(&mut self, register: Register, value: u64) {
        self.0[register as usize] = value;
    }

    /// Has a thread that has just made this call go back and make it again.
    pub fn repeat_call(&mut self, _: &Call) {
        self.go_back_to_make(self.get(Register::Syscall));
    }

    pub(super) fn go_back_to_make(&mut self, number: u64) {
        self.put(Register::Result, number);
        self.put(Register::Instruction, self.get(Register::Instruction) - SYSCALL_LENGTH);
    }

    /// The number of the call that the kernel would have the thread make again.
    pub(super) fn call_to_restart(&self) -> Option<u64> {
        let number =
            Some(self.get(Register::Syscall)).filter(|number| number.cast_signed() >= 0)?;
        match -self.get(Register::Result).cast_signed().max(-1_000) {
            512..=514 => Some(number),
            516 => Some(libc::SYS_restart_syscall as u64),
            _ => None,
        }
    }

    pub(super) fn call(&self) -> Option<Call> {
        let syscall = syscalls::with_number(self.get(Register::Syscall))?;
        Some(Call { syscall, arguments: Register::ARGUMENTS.map(|register| self.get(register)) })
    }
}

/// Fails if the thread has died.
pub fn trap(tid: u32, _first_argument: impl FnOnce() -> Option<u64>) -> Result<Trap, Errno> {
    let registers = Registers::of(tid)?;
    let is_returning = registers.get(Register::Return) == registers.get(Register::Instruction);
    Ok(match registers.call() {
        Some(call) if is_returning => Trap::Returning(call),
        Some(_) => Trap::Lost,
        None => Trap::Function,
    })
}

pub fn set(tid: u32, register: Register, value: u64) -> Result<(), Errno> {
    let offset = register as usize * size_of::<u64>();
    // SAFETY: the request takes an offset and a value, and touches none of the tracer's memory.
    Errno::result(unsafe { libc::ptrace(libc::PTRACE_POKEUSER, tid, offset, value) }).map(drop)
}

/// Has a call that is about to run return `result` instead.
pub fn skip_call(tid: u32, result: u64) -> Result<(), Errno> {
    // In this order, a tracer that dies in between leaves the call as it was.
    set(tid, Register::Result, result).and_then(|()| set(tid, Register::Syscall, u64::MAX))
}
