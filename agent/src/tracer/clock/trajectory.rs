//! How a wrong clock will run from now on, worked out as the [stub](crate::arch::clock_stub) does
//! it.

use landfall_protocol::Nanos;

/// A rate of 1, in the unit of a drift.
const TRUE_RATE: i128 = 1 << 32;
/// The stub rounds a clock down by up to this much.
const STEP: i128 = 1_024;

/// All values are nanoseconds.
#[derive(Clone, Copy, Debug)]
pub enum Trajectory {
    /// Under the fault, which has lasted for `age`. `phase` is a strobe's, or 0.
    Wrong { offset: i64, drift: i64, phase: Nanos, age: Nanos },
    /// After the heal, at half speed.
    CatchingUp { lead: Nanos },
}

impl Trajectory {
    /// How long the clock takes to show a time that the true clock shows in `ahead`. A clock that
    /// stands still takes for ever, which is `i64::MAX`.
    pub fn time_until(self, ahead: i128) -> i128 {
        match self {
            Self::CatchingUp { lead } => ahead.min(2 * (ahead + STEP - i128::from(lead))).max(0),
            Self::Wrong { offset, drift, phase, age } => {
                let (drift, phase, age) = (i128::from(drift), i128::from(phase), i128::from(age));
                let left = ahead + STEP - i128::from(offset) - ((drift * age) >> 32);
                let wrong = match TRUE_RATE + drift {
                    _ if left <= 0 => 0,
                    ..=0 => i64::MAX.into(),
                    rate => left * TRUE_RATE / rate + 1,
                };
                // The even phases of a strobe are the wrong ones.
                let in_phase = |span: i128, parity| match (age + span) / phase {
                    number if number % 2 == parity => span,
                    number => (number + 1) * phase - age,
                };
                if phase == 0 { wrong } else { in_phase(wrong, 0).min(in_phase(ahead.max(0), 1)) }
            }
        }
    }

    /// Like [`Self::time_until`], for a monotonic clock whose fault is healed in `left`.
    pub fn time_until_across_heal(self, ahead: i128, left: i128) -> i128 {
        let span = self.time_until(ahead);
        let Self::Wrong { offset, drift, age, .. } = self else { return span };
        if span <= left {
            return span;
        }
        let lead = i128::from(offset) + ((i128::from(drift) * (i128::from(age) + left)) >> 32);
        left + Self::CatchingUp { lead: lead.try_into().unwrap_or(0) }.time_until(ahead - left)
    }
}

/// `time_until` for a trajectory that was read at some time in the last `lag`. A slow clock has
/// fallen further behind since then.
pub fn never_early(time_until: impl Fn(i128) -> i128, ahead: i128, lag: i128) -> i128 {
    time_until(ahead).max(time_until(ahead + lag) - lag)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: i64 = 1_000_000;

    /// How far past the true time of now the clock is after `span`.
    fn shown(trajectory: Trajectory, span: i64) -> i64 {
        span + match trajectory {
            Trajectory::CatchingUp { lead } => (lead as i64 - span / 2).max(0),
            Trajectory::Wrong { offset, drift, phase, age } => {
                let age = age as i64 + span;
                let is_true = phase != 0 && age / phase as i64 % 2 == 1;
                let gained = (drift as f64 / TRUE_RATE as f64 * age as f64) as i64;
                if is_true { 0 } else { offset + gained }
            }
        }
    }

    #[test]
    fn a_timer_that_is_due_after_the_heal_follows_the_catching_up() {
        let fast = Trajectory::Wrong { offset: 0, drift: TRUE_RATE as i64, phase: 0, age: 0 };
        let after = |ahead: i64| {
            let span = fast
                .time_until_across_heal((ahead * MILLISECOND).into(), (100 * MILLISECOND).into());
            span as i64 / MILLISECOND
        };
        // At the heal it shows 200 ms, and it is true again at 300 ms.
        assert_eq!([100, 250, 1_000].map(after), [50, 200, 1_000]);
    }

    #[test]
    fn a_wait_is_not_early_however_long_ago_its_trajectory_was_read() {
        let at_rate = |drift| Trajectory::Wrong { offset: 0, drift, phase: 0, age: 0 };
        let catching_up = Trajectory::CatchingUp { lead: 50 * MILLISECOND as u64 };
        let (ahead, lag) = (60 * MILLISECOND, 5 * MILLISECOND);
        for trajectory in [at_rate(-3 << 30), at_rate(3 << 32), catching_up] {
            let span = never_early(|it| trajectory.time_until(it), ahead.into(), lag.into()) as i64;
            for ago in [0, lag / 2, lag] {
                assert!(shown(trajectory, ago + span) >= ago + ahead, "{trajectory:?}, {ago}");
            }
        }
    }

    #[test]
    fn a_wait_ends_when_the_clock_first_shows_its_deadline() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let mut time = |from: i64| random.i64(from * MILLISECOND..200 * MILLISECOND);
            let (ahead, offset, age, phase) = (time(-200), time(-200), time(0) as u64, time(5));
            let (drift, phase) = (random.i64(-3 << 30..8 << 32), random.u64(0..2) * phase as u64);
            let wrong = Trajectory::Wrong { offset, drift, phase, age };
            for trajectory in [wrong, Trajectory::CatchingUp { lead: age }] {
                let span = trajectory.time_until(ahead.into()) as i64;
                assert!(
                    shown(trajectory, span) >= ahead,
                    "{trajectory:?} for {ahead}: {span} is early"
                );
                let mut before = (0..span - 10_000).step_by(MILLISECOND as usize);
                let has_passed = |at| shown(trajectory, at) >= ahead + STEP as i64 + 2;
                assert!(!before.any(has_passed), "{trajectory:?} for {ahead}: {span} is late");
            }
        }
    }
}
