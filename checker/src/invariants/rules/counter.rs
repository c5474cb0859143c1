//! The bounds within which a sum must lie.

use super::timeline::{observations, possible};
use crate::{
    budget::Limit,
    invariants::{call::Call, claim::Claim, inquiry::Inquiry},
};

/// An amount that may count from `start` on, and must count after `end`.
#[derive(Clone, Copy)]
pub(super) struct Effect {
    pub start: u64,
    pub end: u64,
    pub amount: i128,
}

impl Effect {
    pub fn of(call: &Call) -> Self {
        Self { start: call.start, end: call.end, amount: call.amount() }
    }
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

pub(super) struct Bounds {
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

    /// The least and the most that `read` can return if it may lag.
    pub fn loose(&self, read: &Call) -> [i128; 2] {
        self.begun.while_time(|start| start <= read.end)
    }

    /// The same if it holds all that ended before it began.
    pub fn tight(&self, read: &Call) -> [i128; 2] {
        let [may_fall, may_rise] = self.loose(read);
        let [fell, rose] = self.ended.while_time(|end| end < read.start);
        [rose + may_fall, fell + may_rise]
    }
}

pub(super) fn judge(inquiry: &mut Inquiry, calls: &[Call]) -> Result<(), Limit> {
    let bounds = Bounds::new(possible(calls).map(Effect::of));
    let mut adds: Vec<_> = possible(calls).collect();
    adds.sort_by_key(|add| add.end);
    for read in observations(calls) {
        inquiry.spend(1)?;
        let [low, high] = bounds.tight(read);
        if !(low..=high).contains(&read.amount()) {
            let latest = adds[..adds.partition_point(|add| add.precedes(read))].last().copied();
            inquiry.accuse(calls, Claim::OutOfBounds { read, low, high, latest });
        }
    }
    let last_read = observations(calls).map(|read| read.start).max();
    let unread = adds.iter().filter(|add| add.end < u64::MAX && Some(add.end) >= last_read);
    inquiry
        .overlook("Acknowledged adds that no read follows, whose loss cannot show", unread.count());
    inquiry
        .overlook("Counters never read, on which nothing was tested", last_read.is_none().into());
    Ok(())
}
