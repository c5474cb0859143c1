//! The page that the tracer shares with one process and all that it forks. It tells the
//! [stub](crate::arch::clock_stub) what to do and until when, and holds the stub's counts. The
//! target can write to it, so it holds no code and no address.

use std::{fs::File, sync::atomic::Ordering::SeqCst, time::Duration};

use anyhow::{Context, Result};
use landfall_protocol::{Clock, ClockFault, Nanos, nanos};
use nix::time::{ClockId, clock_gettime};

use super::trajectory::Trajectory;
use crate::{
    arch::clock_page::{
        CLOCK_IDS, DEADLINE, DRIFT, LANDED, LATEST, MONOTONIC_CLOCKS, OFFSET, PHASE, RATCHETED,
        SHIFTS, SIZE, SPARED, START, STRIPE_BITS, STRIPE_SIZE, STRIPES, TOKEN, WALL_CLOCKS, WRONG,
    },
    sys::SharedMemory,
};

/// A coarse clock lags by up to a tick.
const CATCH_UP_MARGIN: Duration = Duration::from_millis(20);
const NO_SHIFT_YET: i64 = i64::MIN;

pub struct Page(SharedMemory);

impl Page {
    /// The shared mapping that a process has at `address`.
    pub fn open(pid: u32, address: u64) -> Result<Self> {
        let end = address + procfs::page_size().max(SIZE as u64);
        let path = format!("/proc/{pid}/map_files/{address:x}-{end:x}");
        let file = File::options().read(true).write(true).open(&path);
        let file = file.with_context(|| format!("cannot open {path}"))?;
        Ok(Self(SharedMemory::map(&file, SIZE)?))
    }

    /// For a new page, before any stub uses it.
    pub fn fill(&self, token: u64, fault: &ClockFault) {
        let wrong = match fault.clock {
            Clock::Wall => WALL_CLOCKS,
            Clock::Monotonic => MONOTONIC_CLOCKS,
            Clock::Both => WALL_CLOCKS | MONOTONIC_CLOCKS,
        };
        // A drift is worked out from a second read, whose jitter must not show as a step back.
        let ratcheted = if fault.rate == 1.0 { MONOTONIC_CLOCKS } else { wrong };
        let drift = ((fault.rate - 1.0) * 2_f64.powi(32)) as i64;
        for (offset, value) in [
            (TOKEN, token),
            (WRONG, wrong),
            (RATCHETED, ratcheted),
            (START, Nanos::MAX),
            (OFFSET, fault.offset.cast_unsigned()),
            (DRIFT, drift.cast_unsigned()),
            (PHASE, fault.strobe.unwrap_or(0)),
        ] {
            self.set(offset, value);
        }
        for shifts in stripes().map(|stripe| stripe + SHIFTS) {
            [shifts, shifts + 8]
                .into_iter()
                .for_each(|at| self.set(at, NO_SHIFT_YET.cast_unsigned()));
        }
    }

    /// For a program that may have read its monotonic clocks already.
    pub fn never_go_below_now(&self) {
        for id in (0..CLOCK_IDS).filter(|id| MONOTONIC_CLOCKS >> id & 1 == 1) {
            let now = clock_gettime(ClockId::from_raw(id)).map_or(0, |now| nanos(now.into()));
            self.set(LATEST + 8 * id as usize, now);
        }
    }

    pub fn token(&self) -> u64 {
        self.get(TOKEN)
    }

    pub fn set_window(&self, start: Nanos, deadline: Nanos) {
        self.set(START, start);
        self.set(DEADLINE, deadline);
    }

    /// How far ahead the monotonic clock is at the deadline.
    pub fn lead(&self) -> Nanos {
        let length = self.get(DEADLINE).checked_sub(self.get(START));
        let Some(length) = length.filter(|_| self.get(WRONG) & MONOTONIC_CLOCKS != 0) else {
            return 0;
        };
        let [offset, drift] = [OFFSET, DRIFT].map(|at| i128::from(self.get(at).cast_signed()));
        (offset + ((drift * i128::from(length)) >> 32)).clamp(0, i64::MAX.into()) as Nanos
    }

    /// `None` if the clock with this id is true from `now` on, or is not wrong yet.
    pub fn trajectory(&self, clock: i32, now: Nanos) -> Option<Trajectory> {
        let bit = (0..CLOCK_IDS).contains(&clock).then(|| 1 << clock)?;
        let age = now.checked_sub(self.get(START)).filter(|_| self.get(WRONG) & bit != 0)?;
        let Some(since_the_end) = now.checked_sub(self.get(DEADLINE)) else {
            let [offset, drift] = [OFFSET, DRIFT].map(|at| self.get(at).cast_signed());
            return Some(Trajectory::Wrong { offset, drift, phase: self.get(PHASE), age });
        };
        let lead = self.lead().saturating_sub(since_the_end / 2);
        (lead > 0 && MONOTONIC_CLOCKS & bit != 0).then_some(Trajectory::CatchingUp { lead })
    }

    pub fn deadline(&self) -> Nanos {
        self.get(DEADLINE)
    }

    /// Whether the monotonic clock would step back if the stub were taken out.
    pub fn is_ahead_at(&self, now: Nanos) -> bool {
        self.lead() > 0 && self.is_true_at() > now
    }

    /// From then on the stub changes nothing.
    pub fn is_true_at(&self) -> Nanos {
        let catching_up = if self.lead() == 0 { 0 } else { nanos(CATCH_UP_MARGIN) };
        self.get(DEADLINE).saturating_add(2 * self.lead()).saturating_add(catching_up)
    }

    /// The reads that were shifted, and those that a strobe left true.
    pub fn counts(&self) -> [u64; 2] {
        [LANDED, SPARED]
            .map(|at| stripes().fold(0, |sum: u64, it| sum.saturating_add(self.get(it + at))))
    }

    /// The shifts of the last answers, for the wall clock (0) or the monotonic one (1).
    pub fn shifts(&self, family: usize) -> impl Iterator<Item = i64> {
        let all = stripes().map(move |stripe| self.get(stripe + SHIFTS + 8 * family).cast_signed());
        all.filter(|shift| *shift != NO_SHIFT_YET)
    }

    fn get(&self, offset: usize) -> u64 {
        self.0.word(offset).load(SeqCst)
    }

    fn set(&self, offset: usize, value: u64) {
        self.0.word(offset).store(value, SeqCst);
    }
}

fn stripes() -> impl Iterator<Item = usize> {
    (0..1 << STRIPE_BITS).map(|stripe| STRIPES + stripe * STRIPE_SIZE)
}

pub fn is_monotonic(clock: i32) -> bool {
    1_u64.checked_shl(clock.cast_unsigned()).is_some_and(|bit| MONOTONIC_CLOCKS & bit != 0)
}
