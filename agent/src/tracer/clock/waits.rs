//! Has a wait end when the target's clock shows its deadline, and counts what uses the true clock.
//!
//! The call is given a pointer to a deadline in true time. That lies below the thread's stack,
//! since other threads may read the program's own. The call gets its own arguments back when it
//! returns.

use std::{collections::HashMap, ops::Range};

use landfall_protocol::{Nanos, monotonic_now};
use nix::{
    errno::Errno,
    time::{ClockId, clock_gettime},
};

use super::{
    page,
    time_calls::{self, Deadline, Kind, TimeCall},
    trajectory::{Trajectory, never_early},
};
use crate::{
    arch::{
        interruption::{self, Repetition},
        registers::{self, Call, RESTART_BLOCK, RESTART_UNLESS_HANDLED, Register, Registers},
        user_code,
    },
    sys::ptrace,
};

const SECOND: i128 = 1_000_000_000;

#[derive(Default)]
pub struct Waits {
    /// By thread.
    under_way: HashMap<u32, Wait>,
    repetitions: HashMap<u32, Repetition>,
    /// Reads and deadlines that met the true clock during the fault.
    escaped: u64,
    has_missed_some: bool,
}

/// The clocks of a stopped thread's process.
pub struct Clocks<'a> {
    /// By the clock's id. `None` for a clock that is true from now on.
    pub trajectory: &'a dyn Fn(i32) -> Option<Trajectory>,
    pub vdso: Range<u64>,
    /// The clocks are true again from then on, unless the lease is renewed.
    pub lease_deadline: Nanos,
    pub planned_end: Nanos,
}

struct Wait {
    deadline: Deadline,
    call: Call,
    /// What the registers held that were changed.
    own: Vec<(Register, u64)>,
    /// The wait ends before the true clock shows the program's deadline.
    is_shortened: bool,
    /// The wait ends before the target's clock does, and is then made again.
    is_a_stage: bool,
}

impl Waits {
    /// At the start or the end of any call.
    pub fn on_step(&mut self, tid: u32, clocks: &Clocks) {
        if let Some(wait) = self.under_way.remove(&tid) {
            // This fails only if the thread has died.
            _ = wait.end(tid, clocks);
            return;
        }
        self.repetitions.remove(&tid).into_iter().for_each(|it| it.on_step(tid));
        let Some(call) = registers::entering_call(tid) else { return };
        let is_wrong = |clock| matches!((clocks.trajectory)(clock), Some(Trajectory::Wrong { .. }));
        match time_calls::of(tid, call.syscall) {
            Some(TimeCall::Deadline(deadline)) => match Wait::begin(tid, call, deadline, clocks) {
                Ok(wait) => self.under_way.extend(wait.map(|wait| (tid, wait))),
                Err(Errno::ESRCH) => {}
                Err(_) => self.escaped += u64::from(is_wrong(deadline.clock)),
            },
            Some(TimeCall::Read(clock)) if is_wrong(clock) => {
                // The vDSO makes the call itself for some clocks, and the stub shifts that answer.
                let place = Registers::of(tid).map(|it| it.get(Register::Instruction));
                self.escaped += u64::from(place.is_ok_and(|it| !clocks.vdso.contains(&it)));
            }
            Some(TimeCall::RingDeadlines(all)) => {
                self.escaped += all.into_iter().filter(|clock| is_wrong(*clock)).count() as u64;
            }
            Some(TimeCall::Unknown) => self.has_missed_some = true,
            Some(TimeCall::Read(_)) | None => {}
        }
    }

    /// For a thread that was interrupted in a wait whose start the tracer did not see.
    pub fn restart_interrupted(&mut self, tid: u32) {
        let is_a_wait =
            |call: &Call| matches!(time_calls::of(tid, call.syscall), Some(TimeCall::Deadline(_)));
        if let Some(call) = interruption::resumable_call(tid).filter(is_a_wait) {
            self.repetitions.insert(tid, Repetition::of(tid, &call));
        }
    }

    /// `None` if none were seen and some may have been missed.
    pub fn escaped(&self) -> Option<u64> {
        (self.escaped > 0 || !self.has_missed_some).then_some(self.escaped)
    }

    /// Has every wait return to the tracer, for when the clocks change their trajectory.
    pub fn interrupt_all(&self) {
        let waits = self.under_way.iter().filter(|(_, wait)| wait.deadline.kind != Kind::Timer);
        waits.for_each(|(tid, _)| _ = ptrace::interrupt(*tid));
    }

    pub fn have_saved_registers(&self) -> bool {
        self.under_way.values().any(|wait| !wait.own.is_empty())
    }

    pub fn forget(&mut self, tid: u32) {
        self.under_way.remove(&tid);
        self.repetitions.remove(&tid);
    }
}

fn true_time(clock: i32) -> Result<i128, Errno> {
    let time = clock_gettime(ClockId::from_raw(clock))?;
    Ok(i128::from(time.tv_sec()) * SECOND + i128::from(time.tv_nsec()))
}

impl Wait {
    /// `None` for a call that has no deadline after all, or one that the kernel will refuse.
    fn begin(
        tid: u32,
        call: Call,
        deadline: Deadline,
        clocks: &Clocks,
    ) -> Result<Option<Self>, Errno> {
        let (Deadline { clock, pointer, kind }, mut registers) = (deadline, Registers::of(tid)?);
        let length = if kind == Kind::Timer { 4 } else { 2 };
        let Some(mut words) = ptrace::read_words(tid, registers.get(pointer), length) else {
            return Ok(None);
        };
        let [.., seconds, nanoseconds] = &mut words[..] else { return Ok(None) };
        let due = i128::from(*seconds) * SECOND + i128::from(*nanoseconds);
        let is_valid = *seconds >= 0 && (0..SECOND).contains(&(*nanoseconds).into());
        // Zero stops a timer.
        if !is_valid || (kind == Kind::Timer && due == 0) {
            return Ok(None);
        }
        let mut wait =
            Self { deadline, call, own: Vec::new(), is_shortened: false, is_a_stage: false };
        let before = true_time(clock);
        let Some(trajectory) = (clocks.trajectory)(clock) else { return Ok(Some(wait)) };

        let now = true_time(clock)?;
        // Should the tracer die, no wait may outlast the lease because of it. A timer cannot be
        // set in stages.
        let end = if kind == Kind::Timer { clocks.planned_end } else { clocks.lease_deadline };
        let left = i128::from(end.saturating_sub(monotonic_now()));
        let time_until = |ahead| match kind == Kind::Timer && page::is_monotonic(clock) {
            true => trajectory.time_until_across_heal(ahead, left),
            false => trajectory.time_until(ahead),
        };
        let whole = never_early(time_until, due - now, (now - before?).max(0));
        let span = whole.min((due - now).max(left));
        (wait.is_shortened, wait.is_a_stage) = (span < due - now, span < whole);

        // A sleep for a span can go on after the heal. One with a deadline would read that again.
        let time = if kind == Kind::Sleep { span } else { now + span }.min(i64::MAX.into());
        (*seconds, *nanoseconds) = ((time / SECOND) as i64, (time % SECOND) as i64);
        let place = user_code::below_stack(&registers, 32);
        ptrace::write_words(tid, place, &words)?;
        let mut changes = vec![(pointer, place)];
        if kind == Kind::Sleep {
            changes.extend([(Register::SecondArgument, 0), (Register::FourthArgument, 0)]);
        }
        for (register, value) in changes {
            wait.own.push((register, registers.get(register)));
            registers.put(register, value);
        }
        registers.store(tid).map(|()| Some(wait))
    }

    fn end(self, tid: u32, clocks: &Clocks) -> Result<(), Errno> {
        let mut registers = Registers::of(tid)?;
        self.own.iter().for_each(|(register, value)| registers.put(*register, *value));
        let result = registers.get(Register::Result).cast_signed();
        let has_timed_out = match self.deadline.kind {
            Kind::Sleep => result == 0,
            Kind::Wait => result == -i64::from(libc::ETIMEDOUT),
            Kind::Timer => false,
        };
        // A clock that was ahead has jumped back at the heal, which is not to leave a thread stuck.
        let keeps_its_end = self.is_shortened && (clocks.trajectory)(self.deadline.clock).is_none();
        let was_skipped = registers.get(Register::Syscall).cast_signed() < 0;
        if result == RESTART_BLOCK && !keeps_its_end {
            registers.put(Register::Result, RESTART_UNLESS_HANDLED.cast_unsigned());
        } else if has_timed_out && self.is_a_stage && !was_skipped {
            registers.repeat_call(&self.call);
        }
        registers.store(tid)
    }
}
