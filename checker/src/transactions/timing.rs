//! The edges that follow from when transactions ran, and in which process.

use foldhash::HashMap;

use super::{
    claim::{Kind, Step, Txn},
    graph::GraphBuilder,
    level::Timing,
};
use crate::{
    Error, History,
    history::{Outcome, ValueId},
};

/// Nothing for an unknown outcome, which may take effect later than any answer.
pub(super) fn acknowledged_at(history: &History, txn: Txn) -> Option<u64> {
    history.complete_ts[txn as usize].filter(|_| history.outcome[txn as usize] == Outcome::Ok)
}

/// Adds the edges up to `wanted`. Only a level that is `required` to keep just the order of
/// processes needs each process to have an order.
pub(super) fn link(
    history: &History,
    committed: &[bool],
    (required, wanted): (Timing, Timing),
    builder: &mut GraphBuilder,
) -> Result<(), Error> {
    if wanted == Timing::Free {
        return Ok(());
    }
    let mut by_start: Vec<Txn> = (0..).zip(committed).filter(|t| *t.1).map(|t| t.0).collect();
    by_start.sort_unstable_by_key(|&txn| span(history, txn));
    let mut latest = HashMap::<u64, Txn>::default();
    for &txn in &by_start {
        let process = history.process_id[txn as usize];
        if let Some(&previous) = latest.get(&process) {
            if order_of(history, previous, txn) == Some(Kind::Process) {
                builder.link(previous, txn, Kind::Process, ValueId::NULL);
            } else if required == Timing::Process {
                let previous = history.op_label(previous as usize);
                let cause = format!("overlaps op {previous}, so their process has no order");
                return Err(history.malformed(txn as usize, cause));
            }
        }
        if acknowledged_at(history, txn).is_some() {
            latest.insert(process, txn);
        }
    }
    if wanted == Timing::RealTime {
        link_real_time(history, &by_start, builder);
    }
    Ok(())
}

/// How one transaction precedes another, if it does. Within a process, equal times do not overlap.
fn order_of(history: &History, first: Txn, second: Txn) -> Option<Kind> {
    let (before, after) = (span(history, first), span(history, second));
    match history.process_id[first as usize] == history.process_id[second as usize] {
        true => (before.1 <= after.0 && before != after).then_some(Kind::Process),
        false => (before.1 < after.0).then_some(Kind::RealTime),
    }
}

/// The one step that stands for any path through time from one transaction to another.
pub(super) fn step(history: &History, from: Txn, to: Txn) -> Option<Step> {
    let kind = order_of(history, from, to)?;
    Some(Step { from, to, kind, key: ValueId::NULL, supposing: None })
}

fn span(history: &History, txn: Txn) -> (u64, u64) {
    (history.invoke_ts[txn as usize], acknowledged_at(history, txn).unwrap_or(u64::MAX))
}

/// Builds a chain of instants. A transaction leads to the first instant after its end, and follows
/// from the last instant before its start.
fn link_real_time(history: &History, by_start: &[Txn], builder: &mut GraphBuilder) {
    let ends = by_start.iter().filter_map(|&txn| Some((acknowledged_at(history, txn)?, txn)));
    let mut ends: Vec<_> = ends.collect();
    ends.sort_unstable();
    let (mut ends, mut instant) = (&ends[..], None);
    for &txn in by_start {
        let start = history.invoke_ts[txn as usize];
        let ended;
        (ended, ends) = ends.split_at(ends.iter().take_while(|end| end.0 < start).count());
        if !ended.is_empty() {
            let next = builder.add_hub();
            for earlier in ended.iter().map(|end| end.1).chain(instant.replace(next)) {
                builder.link(earlier, next, Kind::RealTime, ValueId::NULL);
            }
        }
        if let Some(instant) = instant {
            builder.link(instant, txn, Kind::RealTime, ValueId::NULL);
        }
    }
}
