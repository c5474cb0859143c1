//! The registers of a thread that is stopped under ptrace, and the syscall that they describe.

#![expect(unsafe_code, reason = "raw ptrace requests")]

use landfall_protocol::syscall::Sysno;
use libc::c_uint;
use nix::errno::Errno;

use crate::sys::ptrace::fetch;

/// The length of the `syscall` instruction.
const SYSCALL_LENGTH: u64 = 2;

#[derive(Clone, Copy)]
pub struct Call {
    pub syscall: Sysno,
    pub arguments: [u64; 6],
}

/// Where a kernel program's stop has found a thread.
pub enum Trap {
    /// The call's result has not reached the program yet.
    Returning(Call),
    /// Another signal came first.
    InHandler,
    Function,
}

/// Each register has the index of its word in x86-64's `user_regs_struct`. No other architecture
/// gets this far: the kernel programs are refused where `pt_regs` lacks these registers.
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

impl Register {
    pub const ARGUMENTS: [Self; 6] = [
        Self::FirstArgument,
        Self::SecondArgument,
        Self::ThirdArgument,
        Self::FourthArgument,
        Self::FifthArgument,
        Self::SixthArgument,
    ];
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

    /// Has a thread that has just made a syscall go back and make syscall `number`.
    pub fn repeat_call(&mut self, number: u64) {
        self.put(Register::Result, number);
        self.put(Register::Instruction, self.get(Register::Instruction) - SYSCALL_LENGTH);
    }

    /// The number of the call that the kernel would have the thread make again.
    pub fn call_to_restart(&self) -> Option<u64> {
        let number =
            Some(self.get(Register::Syscall)).filter(|number| number.cast_signed() >= 0)?;
        match -self.get(Register::Result).cast_signed().max(-1_000) {
            512..=514 => Some(number),
            516 => Some(libc::SYS_restart_syscall as u64),
            _ => None,
        }
    }

    fn call(&self) -> Option<Call> {
        let syscall = Sysno::new(self.get(Register::Syscall) as usize)?;
        Some(Call { syscall, arguments: Register::ARGUMENTS.map(|register| self.get(register)) })
    }
}

/// Fails if the thread has died.
pub fn trap(tid: u32) -> Result<Trap, Errno> {
    let registers = Registers::of(tid)?;
    let is_returning = registers.get(Register::Return) == registers.get(Register::Instruction);
    Ok(match registers.call() {
        Some(call) if is_returning => Trap::Returning(call),
        Some(_) => Trap::InHandler,
        None => Trap::Function,
    })
}

/// The 64-bit call that a stepped thread is about to make, if it is.
pub fn entering_call(tid: u32) -> Option<Call> {
    const GET_SYSCALL_INFO: c_uint = 0x420e;
    const ENTRY_ON_X86_64: u64 = 0xc000_003e << 32 | 1;
    // The kind of stop and the architecture, two pointers, the call's number and its arguments.
    let mut info = [0_u64; 10];
    // SAFETY: the request writes at most the given size.
    let filled = unsafe { libc::ptrace(GET_SYSCALL_INFO, tid, size_of_val(&info), &raw mut info) };
    let [kind, _, _, number, arguments @ ..] = info;
    let is_entry = filled > 0 && kind & 0xffff_ffff_0000_00ff == ENTRY_ON_X86_64;
    Some(Call { syscall: Sysno::new(number as usize).filter(|_| is_entry)?, arguments })
}

pub fn result(tid: u32) -> Result<i64, Errno> {
    Ok(Registers::of(tid)?.get(Register::Result).cast_signed())
}

pub fn set(tid: u32, register: Register, value: u64) -> Result<(), Errno> {
    let offset = register as usize * size_of::<u64>();
    // SAFETY: the request takes an offset and a value, and touches none of the tracer's memory.
    Errno::result(unsafe { libc::ptrace(libc::PTRACE_POKEUSER, tid, offset, value) }).map(drop)
}

/// A few calls, such as `epoll_wait`, answer any stop with EINTR. This has them made again, as
/// the others are, unless a signal's handler is due anyway.
pub fn hide_interruption(tid: u32) {
    const RESTART_UNLESS_HANDLED: i64 = -514;
    let Ok(registers) = Registers::of(tid) else { return };
    let can_repeat = registers.call().is_some_and(|call| call.syscall != Sysno::close);
    if can_repeat && registers.get(Register::Result).cast_signed() == -i64::from(libc::EINTR) {
        _ = set(tid, Register::Result, RESTART_UNLESS_HANDLED.cast_unsigned());
    }
}
