//! The least and the most that a sum of amounts can be while a read is under way.

/// An amount that may count from `start` on, and must count after `end`.
#[derive(Clone, Copy)]
pub(crate) struct Effect {
    pub start: u64,
    pub end: u64,
    pub amount: i128,
}

/// Running totals of the negative and of the positive amounts, by time.
struct Totals(Vec<(u64, [i128; 2])>);

impl Totals {
    fn new(amounts: impl Iterator<Item = (u64, i128)>) -> Self {
        let mut totals: Vec<_> = amounts.map(|(time, n)| (time, [n.min(0), n.max(0)])).collect();
        totals.sort_unstable_by_key(|(time, _)| *time);
        let mut sums = [0; 2];
        for (_, parts) in &mut totals {
            sums = [sums[0] + parts[0], sums[1] + parts[1]];
            *parts = sums;
        }
        Self(totals)
    }

    fn while_time(&self, counts: impl Fn(u64) -> bool) -> [i128; 2] {
        let count = self.0.partition_point(|(time, _)| counts(*time));
        self.0[..count].last().map_or([0; 2], |(_, sums)| *sums)
    }
}

pub(crate) struct Bounds {
    begun: Totals,
    ended: Totals,
}

impl Bounds {
    pub fn new(effects: impl Iterator<Item = Effect> + Clone) -> Self {
        Self {
            begun: Totals::new(effects.clone().map(|effect| (effect.start, effect.amount))),
            ended: Totals::new(effects.map(|effect| (effect.end, effect.amount))),
        }
    }

    /// The least and the most that a read which ends at `end` can return if it may lag.
    pub fn loose(&self, end: u64) -> [i128; 2] {
        self.begun.while_time(|start| start <= end)
    }

    /// The same for a read that must hold every amount that ended before `start`.
    pub fn tight(&self, start: u64, end: u64) -> [i128; 2] {
        let [may_fall, may_rise] = self.loose(end);
        let [fell, rose] = self.ended.while_time(|ended| ended < start);
        [rose + may_fall, fell + may_rise]
    }
}
