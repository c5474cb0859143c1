//! Accounts in which each idempotency id counts at most once.

use foldhash::HashSet;
use indexmap::IndexMap;

use super::timeline::{acknowledged, final_reads, observations, possible};
use crate::{
    budget::Limit,
    history::ValueId,
    invariants::{
        call::Call,
        claim::{Cause, Claim, Ref},
        context::Context,
    },
    sums::{Bounds, Effect},
};

/// Beyond this much work on its possible sums, a final balance within its bounds is undecided.
const STEPS_MAX: usize = 1 << 20;

/// All the sends of one id.
struct Payment<'a> {
    effect: Effect,
    first: Ref<'a>,
    retry: Option<Ref<'a>>,
}

pub(super) fn judge(context: &mut Context, calls: &[Call]) -> Result<(), Limit> {
    let mut by_id = IndexMap::<ValueId, Payment, foldhash::fast::RandomState>::default();
    for send in possible(calls) {
        let new = Payment { effect: send.effect(), first: send, retry: None };
        let merge = |known: &mut Payment<'_>| {
            known.effect.start = known.effect.start.min(send.start);
            known.effect.end = known.effect.end.min(send.end);
        };
        let payment = by_id.entry(send.value).and_modify(merge).or_insert(new);
        payment.retry = payment.retry.or((payment.first.row != send.row).then_some(send));
    }
    let payments: Vec<_> = by_id.into_values().collect();
    let bounds = Bounds::new(payments.iter().map(|payment| payment.effect));
    let finals = final_reads(calls, observations(calls));
    let final_rows: HashSet<_> = finals.iter().map(|read| read.row).collect();
    let mut has_reported_early_read = false;
    for read in observations(calls) {
        context.spend(1)?;
        let is_final = final_rows.contains(&read.row);
        let [low, high] =
            if is_final { bounds.tight(read.start, read.end) } else { bounds.loose(read.end) };
        let mut excess = read.amount() - read.amount().clamp(low, high);
        if is_final && excess == 0 {
            excess = distance_from_sums(context, &payments, read)?;
        }
        // One wrong effect spoils every later balance, and finding a cause takes a pass.
        if excess != 0 && (is_final || !has_reported_early_read) {
            has_reported_early_read |= !is_final;
            context.spend(calls.len())?;
            let cause = find_cause(calls, &payments, read, excess, is_final);
            context.report(calls, Claim::Unbalanced { read, is_final, low, high, cause });
        }
    }
    if finals.is_empty() {
        context.undecided("no balance was read after the last acknowledged credit or debit");
    }
    if payments.iter().all(|payment| payment.retry.is_none()) {
        context.count_unseen("Accounts on which no id was sent twice, so no retry was tested", 1);
    }
    Ok(())
}

/// By how much a balance exceeds the nearest that a choice among the unanswered ids gives.
fn distance_from_sums(
    context: &mut Context,
    payments: &[Payment],
    read: &Call,
) -> Result<i128, Limit> {
    context.spend(payments.len())?;
    let (mut rest, mut sums, mut steps) = (read.amount(), vec![0], 0);
    for Payment { effect, .. } in payments {
        if effect.end < read.start {
            rest -= effect.amount;
        } else if effect.start <= read.end {
            context.spend(sums.len())?;
            context.meter.hold(4 * size_of_val(&sums[..]))?;
            let count = sums.len();
            sums.extend_from_within(..);
            sums[count..].iter_mut().for_each(|sum| *sum += effect.amount);
            sums.sort();
            sums.dedup();
            steps += sums.len();
            if steps > STEPS_MAX {
                context.undecided("too many outcomes are unknown to list the possible balances");
                return Ok(0);
            }
        }
    }
    Ok(sums.iter().map(|sum| rest - sum).min_by_key(|distance| distance.abs()).unwrap_or(rest))
}

/// Looks for an id whose repetition or loss moves the balance the way that it is off.
fn find_cause<'a>(
    calls: &'a [Call],
    payments: &[Payment<'a>],
    read: &Call,
    excess: i128,
    is_final: bool,
) -> Cause<'a> {
    let retried = payments.iter().filter_map(|payment| Some([payment.first, payment.retry?]));
    let retried = retried.filter(|sends| sends.iter().all(|send| !read.precedes(send)));
    let lost = || acknowledged(calls).filter(|_| is_final);
    let mut alike = retried.filter(|[send, _]| send.amount() * excess.signum() > 0);
    if let Some(sends) = alike.clone().find(|[send, _]| send.amount() == excess) {
        return Cause::Retry(sends);
    }
    if let Some(send) = lost().find(|send| send.amount() == -excess) {
        return Cause::Loss(send);
    }
    let within = |[low, high]: [i128; 2]| (low..=high).contains(&read.amount());
    let every_send = Bounds::new(possible(calls).map(Call::effect)).loose(read.end);
    let every_id = Bounds::new(payments.iter().map(|payment| payment.effect)).loose(read.end);
    match (alike.next(), lost().find(|send| send.amount() * excess.signum() < 0)) {
        (Some(sends), _) if within(every_send) => Cause::Retry(sends),
        (_, Some(send)) if within(every_id) => Cause::Loss(send),
        _ => Cause::Unexplained,
    }
}
