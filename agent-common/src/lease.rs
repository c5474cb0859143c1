//! The lease that every kernel program consults before it acts.

/// How many slices a fault's time series has.
pub const SLICES: u32 = 50;

/// When a fault may act. All times are `CLOCK_MONOTONIC` nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Lease {
    /// The fault acts before this time. Zero means disarmed. The only field that changes while a
    /// fault is armed, so a program never needs two fields from the same update.
    pub deadline: u64,
    /// When the fault was armed.
    pub start: u64,
    /// When the fault is planned to end.
    pub end: u64,
}

/// What a lease says about one instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Not armed yet, healed, or past the planned end.
    Off,
    /// The fault acts.
    Live,
    /// The fault should still act, but nobody renewed it.
    Lapsed,
}

impl Lease {
    /// The phase at `now`.
    #[inline(always)]
    pub fn phase(&self, now: u64) -> Phase {
        if now < self.deadline {
            Phase::Live
        } else if self.deadline != 0 && now < self.end {
            Phase::Lapsed
        } else {
            Phase::Off
        }
    }

    /// The length of one slice of the time series.
    #[inline(always)]
    pub fn slice_length(&self) -> u64 {
        self.end.saturating_sub(self.start).div_ceil(SLICES as u64).max(1)
    }

    /// The slice of the time series that holds `now`.
    #[inline(always)]
    pub fn slice(&self, now: u64) -> u32 {
        (now.saturating_sub(self.start) / self.slice_length()).min(SLICES as u64 - 1) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEASE: Lease = Lease { deadline: 400, start: 100, end: 600 };

    #[test]
    fn a_lease_lapses_at_its_deadline_and_is_off_from_its_end() {
        let phases = [399, 400, 599, 600].map(|now| LEASE.phase(now));
        assert_eq!(phases, [Phase::Live, Phase::Lapsed, Phase::Lapsed, Phase::Off]);
    }

    #[test]
    fn a_disarmed_lease_has_not_lapsed() {
        assert_eq!(Lease { deadline: 0, ..LEASE }.phase(200), Phase::Off);
    }

    #[test]
    fn slices_cover_the_window_and_clamp_outside_it() {
        assert_eq!([0, 109, 110, 599, 9_999].map(|now| LEASE.slice(now)), [0, 0, 1, 49, 49]);
    }
}
