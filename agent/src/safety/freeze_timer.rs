//! Has the kernel kill this process if it freezes, so that its dead-man switches resume its target.

use std::{cell::RefCell, time::Duration};

use anyhow::Result;
use nix::{
    sys::{
        signal::{SigEvent, SigevNotify, Signal},
        timer::{Expiration, Timer, TimerSetTimeFlags},
    },
    time::ClockId,
};

pub struct FreezeTimer {
    timer: RefCell<Timer>,
    limit: Duration,
}

impl FreezeTimer {
    /// Shorter than a lease, so that a frozen helper dies before the lease ends.
    pub const LIMIT: Duration = Duration::from_millis(2_500);

    pub fn start() -> Result<Self> {
        Self::with_limit(Self::LIMIT)
    }

    pub fn with_limit(limit: Duration) -> Result<Self> {
        let kill_self = SigevNotify::SigevSignal { signal: Signal::SIGKILL, si_value: 0 };
        let timer = Timer::new(ClockId::CLOCK_MONOTONIC, SigEvent::new(kill_self))?.into();
        let timer = Self { timer, limit };
        timer.postpone()?;
        Ok(timer)
    }

    pub fn postpone(&self) -> Result<()> {
        let expiration = Expiration::OneShot(self.limit.into());
        Ok(self.timer.borrow_mut().set(expiration, TimerSetTimeFlags::empty())?)
    }
}
