//! The time and memory that a check may use.

use std::{
    fmt,
    time::{Duration, Instant},
};

/// The limit that ended a check early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Limit {
    Time(Duration),
    Memory(u64),
    /// More operations were in flight at once than a search can track.
    Concurrency(usize),
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Time(limit) => write!(f, "the time limit of {limit:?} was reached"),
            Self::Memory(bytes) => write!(f, "the memory limit of {bytes} bytes was reached"),
            Self::Concurrency(max) => write!(f, "more than {max} operations overlap on one key"),
        }
    }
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
