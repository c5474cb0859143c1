//! Finds a value that came back more often than the calls of unknown outcome could bring it back.
//!
//! Each timeout can explain one wrong read, so with repeated values and many timeouts a violation
//! may show only in the count. A search would try every way to share the timeouts out.

use super::call::{Call, Flow, Val};

/// `back` needed a value after `away` had left another, so some call stored it in between.
#[derive(Clone, Copy, Debug)]
pub(super) struct Recurrence {
    pub away: u32,
    pub back: u32,
}

/// Recurrences of one value, one after another, which are more than its possible stores.
pub(super) fn find(flow: &Flow) -> Option<Vec<Recurrence>> {
    let known_values = KnownValues::new(flow.calls);
    let found =
        (0..flow.value_count as Val).filter_map(|value| of_value(flow, &known_values, value));
    found.min_by_key(Vec::len)
}

fn of_value(flow: &Flow, known_values: &KnownValues, value: Val) -> Option<Vec<Recurrence>> {
    let mut readers = flow.readers.get(value).to_vec();
    // Taking each recurrence that ends first gives the most of them.
    readers.sort_by_key(|&reader| flow.call(reader).end);
    let mut writers = flow.writers.get(value).iter().map(|&writer| flow.call(writer)).peekable();
    let (mut recurrences, mut unknown) = (Vec::new(), 0);
    // Until then, an acknowledged store or an earlier recurrence can account for the value.
    let mut covered_until = None;
    for back in readers {
        let Call { start, end, .. } = *flow.call(back);
        while let Some(writer) = writers.next_if(|writer| writer.start <= end) {
            unknown += usize::from(!writer.required);
            covered_until = covered_until.max(writer.required.then_some(writer.end));
        }
        let Some(away) = known_values.latest_before(start, value) else { continue };
        if Some(flow.call(away).start) > covered_until {
            recurrences.push(Recurrence { away, back });
            covered_until = Some(end);
            if recurrences.len() > unknown {
                return Some(recurrences);
            }
        }
    }
    None
}

/// A call that left a known value: its start, that value, and its index.
type KnownValue = (u64, Val, u32);

/// At each call's end, the two ended calls that began last and left different values.
struct KnownValues(Vec<(u64, [Option<KnownValue>; 2])>);

impl KnownValues {
    fn new(calls: &[Call]) -> Self {
        let known = calls.iter().zip(0..).filter(|(call, _)| call.required);
        let known = known.filter_map(|(call, index)| {
            Some((call.end, (call.start, call.action.stores().or(call.action.needs())?, index)))
        });
        let mut by_end: Vec<(u64, KnownValue)> = known.collect();
        by_end.sort_unstable();
        let mut latest = [None; 2];
        let with_latest = |(end, known_value)| {
            let mut rivals = [latest[0], latest[1], Some(known_value)];
            rivals.sort_unstable_by(|a, b| b.cmp(a));
            let value = |rival: &Option<KnownValue>| rival.map(|(_, value, _)| value);
            let other = rivals.into_iter().find(|rival| value(rival) != value(&rivals[0]));
            latest = [rivals[0], other.flatten()];
            (end, latest)
        };
        Self(by_end.into_iter().map(with_latest).collect())
    }

    /// Of the calls that ended before `time` and left something other than `value`, the last to begin.
    fn latest_before(&self, time: u64, value: Val) -> Option<u32> {
        let (_, latest) = self.0[..self.0.partition_point(|(end, _)| *end < time)].last()?;
        latest.iter().flatten().find(|(_, left, _)| *left != value).map(|(.., index)| *index)
    }
}
