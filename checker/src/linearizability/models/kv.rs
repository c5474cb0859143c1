//! A string that starts empty, and is read, replaced and appended to.
//!
//! The state is not the string but the reads that begin with it. All strings that no read begins
//! with are one state, so the orders of appends that nobody saw are not told apart.

use aho_corasick::AhoCorasick;
use foldhash::HashMap;

use crate::{
    Error, History,
    history::ValueId,
    linearizability::{
        machine::{Call, Machine, Object, decode_calls},
        verify::{Answer, Case, models},
    },
};

pub const BLIND_SPOTS: &[&str] = &["A lost put or append shows only if a get follows it."];

const TIMEOUT_BYTES_MAX: usize = 512 << 10;
const MATCHES_MAX: usize = 1 << 25;

pub struct Kv<'a> {
    initial: &'a str,
    /// The distinct results of gets, sorted.
    seen: Vec<&'a [u8]>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Action<'a> {
    Get(&'a str),
    Put(&'a str),
    Append(&'a str),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum State {
    Unknown,
    Unseen,
    /// The first `length` bytes of `seen[first..end]`, and of no others.
    Prefix {
        first: usize,
        end: usize,
        length: usize,
    },
}

pub fn decode<'a>(history: &'a History, rows: &[u32]) -> Result<Object<Kv<'a>>, Error> {
    let mut calls = decode_calls(history, rows, |record| {
        let text = |id, rule| match history.values.as_text(id) {
            None if id == ValueId::NULL => Ok(""),
            text => text.ok_or_else(|| record.wrong_shape(rule, id)),
        };
        let input = || text(record.input, "input must be a string in a history with appends");
        Ok(Some(match record.name {
            "get" | "read" if !record.is_answered => return Ok(None),
            "get" | "read" => Action::Get(text(
                record.output,
                "output must be a string in a history with appends",
            )?),
            "put" | "write" => Action::Put(input()?),
            "delete" => Action::Put(""),
            "append" => Action::Append(input()?),
            _ => return Err(record.wrong_type("get, put, append and delete")),
        }))
    })?;
    let mut last_seen = HashMap::<&[u8], u64>::default();
    for call in &calls {
        if let Action::Get(text) = call.action {
            let last = last_seen.entry(text.as_bytes()).or_default();
            *last = call.end.max(*last);
        }
    }
    end_timeouts(&mut calls, &last_seen);
    let mut seen: Vec<_> = last_seen.into_keys().collect();
    seen.sort_unstable();
    let initial = history.values.as_text(history.initial).unwrap_or_default();
    Ok(Object { machine: Kv { initial, seen }, calls })
}

/// An update of unknown outcome explains nothing after the last get that contains its text.
fn end_timeouts<'a>(calls: &mut [Call<Action<'a>>], last_seen: &HashMap<&[u8], u64>) {
    let text_of = |call: &Call<Action<'a>>| match call.action {
        Action::Put(text) | Action::Append(text) if !call.required && !text.is_empty() => {
            Some(text)
        }
        _ => None,
    };
    let mut texts: Vec<&str> = calls.iter().filter_map(text_of).collect();
    texts.sort_unstable();
    texts.dedup();
    // This only spares the search some work, so it is given up where it would cost much itself.
    let is_affordable =
        (1..=TIMEOUT_BYTES_MAX).contains(&texts.iter().map(|text| text.len()).sum());
    let mut matches_left = MATCHES_MAX;
    let Some(Ok(finder)) = is_affordable.then(|| AhoCorasick::new(&texts)) else { return };
    // For each text, the last get that contains it and the last that begins with it.
    let mut ends = vec![(0, 0); texts.len()];
    for (result, &end) in last_seen {
        for found in finder.find_overlapping_iter(result) {
            let Some(left) = matches_left.checked_sub(1) else { return };
            matches_left = left;
            let (anywhere, in_front) = &mut ends[found.pattern()];
            *anywhere = end.max(*anywhere);
            if found.start() == 0 {
                *in_front = end.max(*in_front);
            }
        }
    }
    for call in calls {
        if let Some(Ok(index)) = text_of(call).map(|text| texts.binary_search(&text)) {
            let (anywhere, in_front) = ends[index];
            let end = if matches!(call.action, Action::Put(_)) { in_front } else { anywhere };
            call.end = end.max(call.start);
        }
    }
}

impl Kv<'_> {
    fn append(&self, state: State, text: &str) -> State {
        let State::Prefix { first, end, length } = state else { return state };
        let (range, text) = (&self.seen[first..end], text.as_bytes());
        let below = range.partition_point(|seen| &seen[length..] < text);
        match range[below..].partition_point(|seen| seen[length..].starts_with(text)) {
            0 => State::Unseen,
            count => {
                let first = first + below;
                State::Prefix { first, end: first + count, length: length + text.len() }
            }
        }
    }

    fn holding(&self, text: &str) -> State {
        self.append(State::Prefix { first: 0, end: self.seen.len(), length: 0 }, text)
    }
}

impl<'a> Machine for Kv<'a> {
    type State = State;
    type Action = Action<'a>;

    fn initial(&self) -> State {
        self.holding(self.initial)
    }

    fn step(&self, state: &State, action: &Action) -> Option<State> {
        match (*action, *state) {
            (Action::Put(text), _) | (Action::Get(text), State::Unknown) => {
                Some(self.holding(text))
            }
            (Action::Append(text), _) => Some(self.append(*state, text)),
            (Action::Get(text), State::Prefix { first, length, .. }) => {
                (self.seen[first][..length] == *text.as_bytes()).then_some(*state)
            }
            (Action::Get(_), State::Unseen) => None,
        }
    }

    fn verifier_finds_order(&self, case: Case) -> Answer {
        models::kv::has_order(&case)
    }

    fn is_read_only(&self, action: &Action) -> bool {
        matches!(action, Action::Get(_))
    }

    fn any_state(&self) -> Option<State> {
        Some(State::Unknown)
    }

    fn hides(&self, later: &Action, earlier: &Action) -> bool {
        matches!(later, Action::Put(_)) && !self.is_read_only(earlier)
    }

    fn absorbs(&self, state: &State, update: &Action) -> bool {
        matches!((state, update), (State::Unknown | State::Unseen, Action::Append(_)))
    }

    fn can_wait(&self, state: &State, _: bool) -> bool {
        *state == State::Unseen
    }
}
