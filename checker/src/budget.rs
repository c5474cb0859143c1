//! The time and memory that a check may use.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

/// The limit that ended a check early.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Limit {
    #[error("the time limit of {0:?} was reached")]
    Time(Duration),
    #[error("the memory limit of {0} bytes was reached")]
    Memory(u64),
    #[error("more than {0} operations overlap")]
    Concurrency(usize),
    #[error("a hard search was cut short once the verdict was known")]
    Effort,
}

#[derive(Clone, Copy)]
pub(crate) struct Budget {
    started: Instant,
    time: Duration,
    memory: u64,
    reserved: u64,
}

impl Budget {
    pub fn new(time: Duration, memory: u64) -> Self {
        Self { started: Instant::now(), time, memory, reserved: 0 }
    }

    pub fn unlimited() -> Self {
        Self::new(Duration::MAX, u64::MAX)
    }

    pub fn check_time(&self) -> Result<(), Limit> {
        if self.started.elapsed() < self.time { Ok(()) } else { Err(Limit::Time(self.time)) }
    }

    /// For tight loops, in which reading the clock at each `turn` would dominate.
    pub fn check_time_rarely(&self, turn: usize) -> Result<(), Limit> {
        if turn % 256 == 255 { self.check_time() } else { Ok(()) }
    }

    /// The bytes that fit beside `held`.
    pub fn room(&self, held: usize) -> usize {
        usize::try_from(self.memory - self.reserved).unwrap_or(usize::MAX).saturating_sub(held)
    }

    /// What is left while the caller holds `bytes`.
    pub fn reserve(&self, bytes: usize) -> Result<Self, Limit> {
        let reserved = self.reserved.saturating_add(bytes as u64);
        if reserved > self.memory {
            return Err(Limit::Memory(self.memory));
        }
        Ok(Self { reserved, ..*self })
    }

    /// One of `parts` equal shares of the memory that is left.
    pub fn share(&self, parts: usize) -> Self {
        Self { reserved: self.memory - (self.memory - self.reserved) / parts as u64, ..*self }
    }

    /// Fails if time is up or `bytes` do not fit.
    pub fn allow(&self, bytes: usize) -> Result<(), Limit> {
        self.reserve(bytes)?.check_time()
    }
}

/// A budget with an allowance of work. Unlike time, work runs out at the same point in every run.
pub(crate) struct Meter {
    pub budget: Budget,
    left: Cell<usize>,
}

impl Meter {
    /// The clock is read once in this much work.
    const WORK_PER_TICK: usize = 1 << 12;

    pub fn new(budget: Budget, allowance: usize) -> Self {
        Self { budget, left: Cell::new(allowance) }
    }

    pub fn left(&self) -> usize {
        self.left.get()
    }

    pub fn spend(&self, work: usize) -> Result<(), Limit> {
        let before = self.left.replace(self.left().saturating_sub(work));
        if before / Self::WORK_PER_TICK != self.left() / Self::WORK_PER_TICK {
            self.budget.check_time()?;
        }
        if self.left() == 0 { Err(Limit::Effort) } else { Ok(()) }
    }

    /// Fails if `bytes` do not fit.
    pub fn hold(&self, bytes: usize) -> Result<(), Limit> {
        self.budget.reserve(bytes).map(drop)
    }
}
