//! Keeps a program from noticing that the tracer has interrupted its call.
//!
//! The kernel has decided whether to restart a call before the thread stops, so the tracer has to do
//! here what it can ask for on x86-64.

use std::fs;

use landfall_protocol::syscall::{Syscall, names};

use super::{
    instructions::LENGTH,
    registers::{self, Register, Registers},
};
use crate::{
    arch::{
        registers::{Call, entering_call},
        syscalls,
    },
    sys::proc,
};

const INTERRUPTED: u64 = (-libc::EINTR as i64).cast_unsigned();
/// The calls that answer any stop with EINTR, but for those on a socket or a semaphore. A thread
/// could have gone on to another one since the look at its call, and would change the wrong one.
const REPEATED: [Syscall; 5] = [
    names::epoll_pwait,
    names::epoll_pwait2,
    names::rt_sigtimedwait,
    names::io_getevents,
    names::io_uring_enter,
];
/// The waits that the kernel restarts after a stop, and never after a signal's handler.
const ENDED_BY_HANDLERS: [Syscall; 6] = [
    names::ppoll,
    names::pselect6,
    names::nanosleep,
    names::clock_nanosleep,
    names::rt_sigsuspend,
    names::restart_syscall,
];

/// What is kept of one thread's interruptions.
#[derive(Default)]
pub struct Interruption {
    /// The call that the thread was in just before.
    call: Option<Call>,
    /// The registers with which it was sent back to that call.
    sent_back: Option<Box<Registers>>,
}

impl Interruption {
    /// Before the tracer interrupts the thread. Afterwards, EINTR has replaced the first argument.
    pub fn begin(&mut self, tid: u32) {
        self.call = current_call(tid).filter(|call| REPEATED.contains(&call.syscall));
    }

    /// Has the call made again, if the interruption has ended it.
    pub fn hide(&mut self, tid: u32) {
        let Some(call) = self.call.take() else { return };
        let Ok(mut registers) = Registers::of(tid) else { return };
        let is_same = |last: Call| (last.syscall, last.arguments) == (call.syscall, call.arguments);
        if registers.get(Register::Result) == INTERRUPTED
            && registers.is_past_a_call(tid)
            && registers.last_call(call.arguments[0]).is_some_and(is_same)
        {
            registers.repeat_call(&call);
            self.sent_back = registers.store(tid).ok().map(|()| registers.into());
        }
    }

    /// After a call of the tracer's own, the kernel no longer knows that the thread was waiting.
    pub fn after_remote_call(&mut self, tid: u32) {
        let waits = |it: &Registers| {
            it.next_call(tid).is_some_and(|call| ENDED_BY_HANDLERS.contains(&call.syscall))
        };
        if let Some(registers) = Registers::of(tid).ok().filter(waits) {
            self.sent_back = Some(registers.into());
        }
    }

    /// Before the thread gets a signal. If a handler runs, the call ends with EINTR after all.
    pub fn yield_to(&mut self, tid: u32, signal: i32) {
        let is_handled = || proc::status(tid).is_some_and(|it| it.sigcgt >> (signal - 1) & 1 == 1);
        let Some(mut registers) = self.sent_back.take_if(|_| is_handled()) else { return };
        if Registers::of(tid).is_ok_and(|now| now.words == registers.words) {
            registers.put(Register::Result, INTERRUPTED);
            registers
                .put(Register::Instruction, registers.get(Register::Instruction) + LENGTH as u64);
            _ = registers.store(tid);
        }
    }
}

/// The call in which a thread sleeps, or at whose start or end it has stopped.
fn current_call(tid: u32) -> Option<Call> {
    let text = fs::read_to_string(format!("/proc/{tid}/syscall")).ok()?;
    let mut words = text.split(' ');
    let syscall = syscalls::with_number(words.next()?.parse().ok()?)?;
    let mut arguments = [0; 6];
    for argument in &mut arguments {
        *argument = u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok()?;
    }
    Some(Call { syscall, arguments })
}

/// The interrupted call that the kernel may go on with from notes of its own.
pub fn resumable_call(tid: u32) -> Option<Call> {
    Registers::of(tid).ok()?.next_call(tid)
}

/// Has a [`resumable_call`] made anew instead.
pub struct Repetition(Call);

impl Repetition {
    pub fn of(_tid: u32, call: &Call) -> Self {
        Self(*call)
    }

    /// At the thread's next step. If the kernel goes on with the call, only the number has changed.
    pub fn on_step(self, tid: u32) {
        let goes_on =
            |it: Call| it.syscall == names::restart_syscall && it.arguments == self.0.arguments;
        if let Some(number) = syscalls::number(self.0.syscall)
            && entering_call(tid).is_some_and(goes_on)
        {
            _ = registers::set(tid, Register::Request, number.into())
                .and_then(|()| registers::set_syscall(tid, number.cast_signed()));
        }
    }
}
