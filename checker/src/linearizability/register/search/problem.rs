//! Calls, simplified and laid out as the events that a search steps through.

use foldhash::{HashMap, HashSet, fast::RandomState};
use indexmap::IndexSet;

use crate::linearizability::register::call::{Action, ByValue, Call, Flow, NEVER, Val};

/// Stands for every value that no call asks about.
const OTHER: Val = 0;

#[derive(Clone, Copy)]
pub(super) enum Event {
    Start(u32),
    End(u32),
    /// An unanswered call has outlived all that began before it. From here on its time no longer
    /// matters, so it is only counted, with the other spares of its class.
    Retire {
        call: u32,
        class: u32,
    },
}

pub(super) struct Problem {
    /// Sorted by start, with values numbered anew.
    pub calls: Vec<Call>,
    pub initial: Vec<Val>,
    pub events: Vec<Event>,
    /// The most calls that are in flight at once.
    pub concurrency: usize,
    /// One call for each class of spares.
    pub classes: Vec<Call>,
    pub write_classes: Vec<u32>,
    pub classes_needing: ByValue,
    pub classes_storing: ByValue,
    last_mention: Vec<u64>,
    writers: ByValue,
    readers: ByValue,
    /// For each reader, the earliest end among it and the later readers of its value.
    deadline: Vec<u64>,
}

impl Problem {
    /// `calls` are sorted by start. The register may begin with any of the `initial` values.
    pub fn new(mut calls: Vec<Call>, initial: &[Val]) -> Self {
        drop_useless(&mut calls);
        let (initial, value_count) = renumber(&mut calls, initial);
        require_sole_writers(&mut calls, &initial, value_count);

        let mut last_mention = vec![0; value_count];
        for call in &calls {
            if let Some(value) = mentioned(call.action) {
                last_mention[value as usize] = last_mention[value as usize].max(call.end);
            }
        }
        let Flow { writers, readers, .. } = Flow::new(&calls, value_count);
        let mut deadline: Vec<u64> = calls.iter().map(|call| call.end).collect();
        for pair in (0..value_count as Val).flat_map(|value| readers.get(value).windows(2).rev()) {
            deadline[pair[0] as usize] = deadline[pair[0] as usize].min(deadline[pair[1] as usize]);
        }
        let sources =
            |value| writers.get(value).len() + usize::from(initial.binary_search(&value).is_ok());
        let can_hide_other = calls
            .iter()
            .any(|call| matches!(call.action, Action::Mismatch(old) if sources(old) > 1));
        let (events, classes) = schedule(&calls, &last_mention, can_hide_other);
        let in_flight = events.iter().scan(0, |count, event| {
            *count = if matches!(event, Event::Start(_)) { *count + 1 } else { *count - 1 };
            Some(*count)
        });
        let is_write = |class: &u32| classes[*class as usize].action.needs().is_none();
        Self {
            concurrency: in_flight.max().unwrap_or(0),
            write_classes: (0..classes.len() as u32).filter(is_write).collect(),
            classes_needing: ByValue::new(&classes, value_count, |class| class.action.needs()),
            classes_storing: ByValue::new(&classes, value_count, |class| class.action.stores()),
            calls,
            initial,
            events,
            classes,
            last_mention,
            writers,
            readers,
            deadline,
        }
    }

    /// Merges the values that no call asks about from `time` on.
    pub fn canonical(&self, value: Val, time: u64) -> Val {
        if self.last_mention[value as usize] < time { OTHER } else { value }
    }

    /// Among the calls from `first` on: by when `value` is needed, and when it can first be stored.
    pub fn next_need_and_store(&self, value: Val, first: u32) -> (u64, u64) {
        let next = |group: &[u32]| group.get(group.partition_point(|&call| call < first)).copied();
        (
            next(self.readers.get(value)).map_or(NEVER, |call| self.deadline[call as usize]),
            next(self.writers.get(value)).map_or(NEVER, |call| self.calls[call as usize].start),
        )
    }
}

pub(super) fn is_unanswered(call: &Call) -> bool {
    !call.required && call.end == NEVER
}

fn mentioned(action: Action) -> Option<Val> {
    if let Action::Mismatch(value) = action { Some(value) } else { action.needs() }
}

/// Keeps an optional call only if it may supply a value, or replace a value for a mismatch.
fn drop_useless(calls: &mut Vec<Call>) {
    let (mut wanted, mut refused) = (HashSet::default(), HashSet::default());
    let mut sources = HashMap::<Val, Vec<Val>>::default();
    for call in calls.iter_mut() {
        match (call.action, call.required) {
            (Action::Swap(old, new), _) if old == new => call.action = Action::Read(old),
            (Action::Swap(old, new), false) => sources.entry(new).or_default().push(old),
            (Action::Mismatch(old), true) => _ = refused.insert(old),
            _ => {}
        }
    }
    let required = calls.iter().filter(|call| call.required);
    let mut queue: Vec<Val> = required.filter_map(|call| call.action.needs()).collect();
    while let Some(value) = queue.pop() {
        wanted.insert(value);
        queue.extend(sources.remove(&value).unwrap_or_default());
    }
    calls.retain(|call| match call.action {
        _ if call.required => true,
        Action::Write(value) => wanted.contains(&value) || !refused.is_empty(),
        Action::Swap(old, new) => wanted.contains(&new) || refused.contains(&old),
        Action::Read(_) | Action::Mismatch(_) => false,
    });
}

/// Returns the initial values in the new numbers, and how many numbers there are.
fn renumber(calls: &mut [Call], initial: &[Val]) -> (Vec<Val>, usize) {
    let mentioned: IndexSet<Val, RandomState> =
        calls.iter().filter_map(|call| mentioned(call.action)).collect();
    let number = |value: Val| mentioned.get_index_of(&value).map_or(OTHER, |i| i as Val + 1);
    for call in calls {
        call.action = match call.action {
            Action::Read(value) => Action::Read(number(value)),
            Action::Write(value) => Action::Write(number(value)),
            Action::Swap(old, new) => Action::Swap(number(old), number(new)),
            Action::Mismatch(old) => Action::Mismatch(number(old)),
        };
    }
    let mut initial: Vec<Val> = initial.iter().map(|&value| number(value)).collect();
    initial.sort_unstable();
    initial.dedup();
    (initial, mentioned.len() + 1)
}

/// The only source of a value that was seen did take effect, before the first reader ended.
fn require_sole_writers(calls: &mut [Call], initial: &[Val], value_count: usize) {
    let writers = ByValue::new(calls, value_count, |call| call.action.stores());
    let optional_source = |calls: &[Call], reader: usize| {
        let value = calls[reader].action.needs()?;
        let &[writer] = writers.get(value) else { return None };
        let is_source = !calls[writer as usize].required && initial.binary_search(&value).is_err();
        is_source.then_some(writer as usize)
    };
    let mut readers: Vec<usize> = (0..calls.len())
        .filter(|&reader| calls[reader].required && optional_source(calls, reader).is_some())
        .collect();
    readers.sort_by_key(|&reader| calls[reader].end);
    for mut reader in readers {
        while let Some(writer) = optional_source(calls, reader) {
            let seen_by = calls[reader].end;
            let call = &mut calls[writer];
            (call.required, call.end) = (true, seen_by.clamp(call.start, call.end));
            reader = writer;
        }
    }
}

/// Orders the events, with starts first among equal times, and sorts spares into classes.
///
/// A call's start matters only for inserting the call ahead of a write. Storing [`OTHER`] there
/// helps only a mismatch on a value that is stored twice. Otherwise such calls retire at once, so
/// that a burst of timeouts takes up no slots.
fn schedule(calls: &[Call], last_mention: &[u64], can_hide_other: bool) -> (Vec<Event>, Vec<Call>) {
    let mut latest_end = 0;
    let mut exits = Vec::with_capacity(calls.len());
    for (call, index) in calls.iter().zip(0u32..) {
        if is_unanswered(call) {
            let waits = can_hide_other || call.action.stores() != Some(OTHER);
            exits.push((if waits { latest_end.max(call.start) } else { call.start }, index));
        } else {
            latest_end = latest_end.max(call.end);
            exits.push((call.end, index));
        }
    }
    exits.sort_unstable();

    let (mut events, mut classes) = (Vec::with_capacity(2 * calls.len()), Vec::new());
    let mut class_numbers = HashMap::default();
    let mut starts = calls.iter().zip(0..).peekable();
    for (time, index) in exits {
        while let Some((_, started)) = starts.next_if(|(call, _)| call.start <= time) {
            events.push(Event::Start(started));
        }
        let call = calls[index as usize];
        if !is_unanswered(&call) {
            events.push(Event::End(index));
            continue;
        }
        let action = match call.action {
            Action::Write(value) if last_mention[value as usize] < time => Action::Write(OTHER),
            action => action,
        };
        let class = *class_numbers.entry(action).or_insert_with(|| {
            classes.push(Call { action, ..call });
            classes.len() as u32 - 1
        });
        events.push(Event::Retire { call: index, class });
    }
    (events, classes)
}
