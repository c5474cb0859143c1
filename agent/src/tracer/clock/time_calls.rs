//! The syscalls in which the kernel would use its own clock in place of the target's.

use std::fs;

use landfall_protocol::syscall::{Syscall, names};
use libc::{CLOCK_BOOTTIME, CLOCK_MONOTONIC, CLOCK_REALTIME};

use crate::arch::registers::{Register, Registers};

// Flags of `io_uring_enter`.
const WAKES_POLLING_THREAD: i32 = 1 << 1;
const RING_IS_REGISTERED: i32 = 1 << 4;
const ENTER_IS_ABSOLUTE: i32 = 1 << 5;
// Flags of a timeout in a ring.
const TIMEOUT_IS_ABSOLUTE: u32 = 1;
const TIMEOUT_ON_BOOTTIME: u32 = 1 << 2;
const TIMEOUT_ON_REALTIME: u32 = 1 << 3;

/// Clocks are given by their ids.
pub enum TimeCall {
    Deadline(Deadline),
    /// The call returns this clock's time.
    Read(i32),
    /// The call hands io_uring a deadline on each of these clocks.
    RingDeadlines(Vec<i32>),
    /// The call may hold a deadline that cannot be seen.
    Unknown,
}

/// A time on `clock` at which something is to happen.
#[derive(Clone, Copy)]
pub struct Deadline {
    pub clock: i32,
    /// The argument that points to it.
    pub pointer: Register,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// The call returns 0 then.
    Sleep,
    /// The call fails with ETIMEDOUT then.
    Wait,
    /// The call returns at once. An interval comes before the deadline in memory.
    Timer,
}

/// For a thread that is about to make this call. `None` for nearly all.
pub fn of(tid: u32, syscall: Syscall) -> Option<TimeCall> {
    // Most calls are told apart without asking for the registers.
    let number =
        |index: usize| Some(Registers::of(tid).ok()?.get(Register::ARGUMENTS[index]) as i32);
    let deadline = |clock: Option<i32>, index: usize, kind| {
        let known = |clock| {
            TimeCall::Deadline(Deadline { clock, pointer: Register::ARGUMENTS[index], kind })
        };
        Some(clock.map_or(TimeCall::Unknown, known))
    };
    let is_absolute = || number(1).is_some_and(|flags| flags & libc::TIMER_ABSTIME != 0);
    match syscall {
        names::clock_nanosleep if is_absolute() => deadline(number(0), 2, Kind::Sleep),
        names::futex => deadline(Some(futex_clock(number(1)?)?), 3, Kind::Wait),
        names::futex_waitv => deadline(number(4), 3, Kind::Wait),
        names::futex_wait => deadline(number(5), 4, Kind::Wait),
        names::mq_timedsend | names::mq_timedreceive => {
            deadline(Some(CLOCK_REALTIME), 4, Kind::Wait)
        }
        names::timerfd_settime if is_absolute() => {
            let clock = description(tid, number(0)?).and_then(|it| field(&it, "clockid:"));
            deadline(clock, 2, Kind::Timer)
        }
        names::timer_settime if is_absolute() => {
            deadline(timer_clock(tid, number(0)?), 2, Kind::Timer)
        }
        names::clock_gettime | names::clock_adjtime => number(0).map(TimeCall::Read),
        names::gettimeofday | names::time | names::adjtimex => Some(TimeCall::Read(CLOCK_REALTIME)),
        names::io_uring_enter => {
            let clocks = ring_deadlines(tid, number(0)?, number(1)?, number(3)?);
            Some(clocks.map_or(TimeCall::Unknown, TimeCall::RingDeadlines))
        }
        _ => None,
    }
}

/// `None` for an operation that takes a span, or no time.
fn futex_clock(operation: i32) -> Option<i32> {
    let is_on_the_wall = operation & libc::FUTEX_CLOCK_REALTIME != 0;
    match operation & libc::FUTEX_CMD_MASK {
        libc::FUTEX_LOCK_PI => Some(CLOCK_REALTIME),
        libc::FUTEX_WAIT_BITSET | libc::FUTEX_WAIT_REQUEUE_PI | libc::FUTEX_LOCK_PI2 => {
            Some(if is_on_the_wall { CLOCK_REALTIME } else { CLOCK_MONOTONIC })
        }
        _ => None,
    }
}

fn timer_clock(tid: u32, timer: i32) -> Option<i32> {
    let timers = fs::read_to_string(format!("/proc/{tid}/timers")).ok()?;
    field(format!("\n{timers}").split_once(&format!("\nID: {timer}\n"))?.1, "ClockID:")
}

/// The kernel lists the requests that a ring has yet to submit.
fn ring_deadlines(tid: u32, ring: i32, submits: i32, flags: i32) -> Option<Vec<i32>> {
    let mut clocks = Vec::from_iter((flags & ENTER_IS_ABSOLUTE != 0).then_some(CLOCK_MONOTONIC));
    if flags & WAKES_POLLING_THREAD != 0 || (submits != 0 && flags & RING_IS_REGISTERED != 0) {
        return None;
    }
    if submits == 0 {
        return Some(clocks);
    }
    let listed = description(tid, ring)?;
    let requests = listed.split_once("SQEs:")?.1.lines();
    for timeout in requests.filter(|line| line.contains("opcode:") && line.contains("TIMEOUT")) {
        let flags = timeout.split_once("rw_flags:0x")?.1.split(',').next()?;
        match u32::from_str_radix(flags, 16).ok()? {
            flags if flags & TIMEOUT_IS_ABSOLUTE == 0 => {}
            flags if flags & TIMEOUT_ON_REALTIME != 0 => clocks.push(CLOCK_REALTIME),
            flags if flags & TIMEOUT_ON_BOOTTIME != 0 => clocks.push(CLOCK_BOOTTIME),
            _ => clocks.push(CLOCK_MONOTONIC),
        }
    }
    Some(clocks)
}

fn description(tid: u32, descriptor: i32) -> Option<String> {
    fs::read_to_string(format!("/proc/{tid}/fdinfo/{descriptor}")).ok()
}

fn field(text: &str, name: &str) -> Option<i32> {
    text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
}
