//! Keeps a program from noticing that the tracer has interrupted its call.

use landfall_protocol::syscall::names;

use super::registers::{Register, Registers, set};
use crate::arch::registers::{Call, RESTART_BLOCK, RESTART_UNLESS_HANDLED};

/// What is kept of one thread's interruptions. Here the registers say all.
#[derive(Default)]
pub struct Interruption(());

impl Interruption {
    /// Before the tracer interrupts the thread.
    pub fn begin(&mut self, _tid: u32) {}

    /// A few calls, such as `epoll_wait`, answer any stop with EINTR. This has them made again, as
    /// the others are, unless a signal's handler is due anyway.
    pub fn hide(&mut self, tid: u32) {
        let Ok(registers) = Registers::of(tid) else { return };
        let can_repeat = registers.call().is_some_and(|call| call.syscall != names::close);
        if can_repeat && registers.get(Register::Result).cast_signed() == -i64::from(libc::EINTR) {
            _ = set(tid, Register::Result, RESTART_UNLESS_HANDLED.cast_unsigned());
        }
    }

    /// After the thread has made a call for the tracer.
    pub fn after_remote_call(&mut self, _tid: u32) {}

    /// Before the thread gets a signal.
    pub fn yield_to(&mut self, _tid: u32, _signal: i32) {}
}

/// The interrupted call that the kernel may go on with from notes of its own.
pub fn resumable_call(tid: u32) -> Option<Call> {
    let registers = Registers::of(tid).ok()?;
    registers.call().filter(|_| registers.get(Register::Result).cast_signed() == RESTART_BLOCK)
}

/// Has a [`resumable_call`] made anew instead.
pub struct Repetition;

impl Repetition {
    pub fn of(tid: u32, _: &Call) -> Self {
        _ = set(tid, Register::Result, RESTART_UNLESS_HANDLED.cast_unsigned());
        Self
    }

    /// At the thread's next step.
    pub fn on_step(self, _tid: u32) {}
}
