//! The time and memory that a check may use.

use std::time::{Duration, Instant};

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

    /// Fails if time is up or `bytes` do not fit.
    pub fn allow(&self, bytes: usize) -> Result<(), Limit> {
        self.reserve(bytes)?.check_time()
    }
}
