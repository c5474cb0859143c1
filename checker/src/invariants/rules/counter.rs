//! The bounds within which a sum must lie.

use super::timeline::{observations, possible};
use crate::{
    budget::Limit,
    invariants::{call::Call, claim::Claim, context::Context},
    sums::Bounds,
};

pub(super) fn judge(context: &mut Context, calls: &[Call]) -> Result<(), Limit> {
    let bounds = Bounds::new(possible(calls).map(Call::effect));
    let mut adds: Vec<_> = possible(calls).collect();
    adds.sort_by_key(|add| add.end);
    for read in observations(calls) {
        context.spend(1)?;
        let [low, high] = bounds.tight(read.start, read.end);
        if !(low..=high).contains(&read.amount()) {
            let latest = adds[..adds.partition_point(|add| add.precedes(read))].last().copied();
            context.report(calls, Claim::OutOfBounds { read, low, high, latest });
        }
    }
    let last_read = observations(calls).map(|read| read.start).max();
    let unread = adds.iter().filter(|add| add.end < u64::MAX && Some(add.end) >= last_read);
    context.count_unseen(
        "Acknowledged adds that no read follows, whose loss cannot show",
        unread.count(),
    );
    context.count_unseen(
        "Counters never read, on which nothing was tested",
        last_read.is_none().into(),
    );
    Ok(())
}
