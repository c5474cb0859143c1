//! A wrong clock for one target.

use std::time::Duration;

use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Nanos, Refusal, nanos};

/// Keeps the wall clock after 1970.
const LARGEST_OFFSET: Duration = Duration::from_hours(50 * 8_766);
const FASTEST_RATE: f64 = 100.0;
const LEAST_DRIFT: f64 = 1e-6;
const SHORTEST_PHASE: Duration = Duration::from_millis(1);
/// It takes twice as long to lose again.
const LARGEST_MONOTONIC_LEAD: Duration = Duration::from_mins(10);

/// The target's clock shows the true time, plus `offset`, plus what `rate` has gained since arming.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClockFault {
    /// Which are wrong.
    pub clock: Clock,
    /// In nanoseconds. A negative one sets it back.
    pub offset: i64,
    /// Its seconds in a true one.
    pub rate: f64,
    /// It is wrong for this long, then true for as long, and so on.
    pub strobe: Option<Nanos>,
}

/// A family of clocks.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Clock {
    /// Those that tell the date.
    #[default]
    Wall,
    /// Those that count from the boot. They never run backwards.
    Monotonic,
    /// Both families.
    Both,
}

impl Default for ClockFault {
    fn default() -> Self {
        Self { clock: Clock::Wall, offset: 0, rate: 1.0, strobe: None }
    }
}

impl ClockFault {
    /// For a fault of this length.
    pub fn check(&self, lasts: Duration) -> Result<(), Refusal> {
        let Self { clock, offset, rate, strobe } = *self;
        let is_near = offset.unsigned_abs() <= nanos(LARGEST_OFFSET);
        Refusal::unless(is_near, "offset", "the offset is over 50 years", "give a smaller one")?;
        let cause = format!("a clock cannot run at {rate} times its rate");
        Refusal::unless((0.0..=FASTEST_RATE).contains(&rate), "rate", &cause, "give 0 to 100")?;
        let is_wrong = offset != 0 || (rate - 1.0).abs() >= LEAST_DRIFT;
        Refusal::unless(
            is_wrong,
            "kind",
            "this leaves the clock as it is",
            "give an offset, or a rate other than 1",
        )?;
        let is_visible =
            strobe.is_none_or(|phase| (nanos(SHORTEST_PHASE)..nanos(lasts)).contains(&phase));
        Refusal::unless(
            is_visible,
            "strobe",
            "the clock could not strobe",
            "give from 1ms to less than the fault lasts",
        )?;
        if clock == Clock::Wall {
            return Ok(());
        }
        let (cause, help) =
            ("a monotonic clock cannot run backwards", "slow it with a rate below 1");
        Refusal::unless(offset >= 0, "offset", cause, help)?;
        Refusal::unless(strobe.is_none(), "strobe", cause, "strobe the wall clock alone")?;
        let lead = offset as f64 + (rate - 1.0).max(0.0) * nanos(lasts) as f64;
        Refusal::unless(
            lead <= nanos(LARGEST_MONOTONIC_LEAD) as f64,
            "clock",
            "the monotonic clock would get over 10 minutes ahead, which it could not soon lose again",
            "lower the offset or the rate, or shorten the fault",
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_that_could_not_be_kept_is_refused() {
        let wall = ClockFault { offset: -1, ..ClockFault::default() };
        let monotonic = ClockFault { clock: Clock::Both, rate: 7.0, ..ClockFault::default() };
        let is_kept = |fault: ClockFault| fault.check(Duration::from_secs(100)).is_ok();
        assert!(is_kept(wall) && is_kept(monotonic) && is_kept(ClockFault { rate: 0.0, ..wall }));
        for fault in [
            ClockFault::default(),
            ClockFault { rate: 1.000_000_000_1, ..ClockFault::default() },
            ClockFault { offset: i64::MIN, ..wall },
            ClockFault { rate: f64::NAN, ..wall },
            ClockFault { strobe: Some(0), ..wall },
            ClockFault { strobe: Some(100_000_000_000), ..wall },
            ClockFault { offset: -1, ..monotonic },
            ClockFault { strobe: Some(1_000_000), ..monotonic },
            ClockFault { rate: 7.1, ..monotonic },
        ] {
            assert!(!is_kept(fault), "{fault:?}");
        }
    }
}
