//! The syscall of a thread that is stopped under ptrace, whichever registers hold it.

#![expect(unsafe_code, reason = "a raw ptrace request")]

use landfall_protocol::syscall::Syscall;
use libc::c_uint;
use nix::errno::Errno;

pub use super::cpu::registers::{Register, Registers, set, skip_call, trap};
use super::{cpu::registers::AUDIT_ARCH, syscalls};

/// The kernel's results for an interrupted call: it goes on with the deadline that it has read, or
/// is made again. Either is EINTR if a signal's handler runs.
pub const RESTART_BLOCK: i64 = -516;
pub const RESTART_UNLESS_HANDLED: i64 = -514;

#[derive(Clone, Copy)]
pub struct Call {
    pub syscall: Syscall,
    pub arguments: [u64; 6],
}

/// Where a kernel program's stop has found a thread.
pub enum Trap {
    /// The call's result has not reached the program yet.
    Returning(Call),
    /// Another signal came first, and its handler's frame already holds the real result. Or the
    /// call's first argument is not to be had.
    Lost,
    Function,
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

/// The 64-bit call that a stepped thread is about to make, if it is.
pub fn entering_call(tid: u32) -> Option<Call> {
    const GET_SYSCALL_INFO: c_uint = 0x420e;
    const ENTRY: u64 = (AUDIT_ARCH as u64) << 32 | 1;
    // The kind of stop and the architecture, two pointers, the call's number and its arguments.
    let mut info = [0_u64; 10];
    // SAFETY: the request writes at most the given size.
    let filled = unsafe { libc::ptrace(GET_SYSCALL_INFO, tid, size_of_val(&info), &raw mut info) };
    let [kind, _, _, number, arguments @ ..] = info;
    let is_entry = filled > 0 && kind & 0xffff_ffff_0000_00ff == ENTRY;
    Some(Call { syscall: syscalls::with_number(number).filter(|_| is_entry)?, arguments })
}

pub fn result(tid: u32) -> Result<i64, Errno> {
    Ok(Registers::of(tid)?.get(Register::Result).cast_signed())
}
