//! Searches for an order of the writes that no read put in order.
//!
//! It keeps one schedule of all events, and decides the order of two writes only when the schedule
//! has them in conflict. A dead end undoes only the latest guess that led to it and what followed
//! from that guess, so trouble in one part of a history costs no work in the rest. Each dead end is
//! kept as a lemma, and if no guess is left to undo, the lemmas prove that no order exists.

use std::collections::{BTreeSet, VecDeque};

use smallvec::SmallVec;

use super::{
    claim::{Kind, Lemma, Step},
    events::{Event, Events},
    infer::Version,
    schedule::{Hop, Schedule, Tag},
    walk,
};
use crate::{
    History,
    budget::{Budget, Limit},
};

/// An upper estimate of the memory for each event and each version, choices and lemmas apart.
const BYTES_PER_ITEM: usize = 112;

pub(super) enum Answer {
    Ordered,
    Refuted(Vec<Lemma>),
}

/// Two writes of one key, the earlier first.
type Pair<'a> = [&'a Version; 2];

/// A lemma, and the standing choices that it supposes, in ascending order.
struct DeadEnd {
    lemma: usize,
    choices: Vec<Tag>,
}

struct Choice<'a> {
    pair: Pair<'a>,
    /// What rules out the other order. A choice without it is a guess.
    reason: Option<DeadEnd>,
    /// The choices whose reasons suppose this choice.
    dependents: Vec<Tag>,
    stands: bool,
}

struct Solver<'a> {
    events: Events<'a>,
    schedule: Schedule<'a>,
    choices: Vec<Choice<'a>>,
    lemmas: Vec<Lemma>,
    bytes: usize,
    dead_ends_left: usize,
    budget: Budget,
}

/// Takes versions grouped by key, and an `order` of events that keeps the graph's edges.
pub(super) fn solve(
    (events, order): (Events, Vec<Event>),
    versions: &[Version],
    history: &History,
    dead_ends_max: usize,
    budget: &Budget,
) -> Result<Answer, Limit> {
    let budget = budget.reserve((events.len() + versions.len()) * BYTES_PER_ITEM)?;
    let mut solver = Solver {
        events,
        schedule: Schedule::new(events, order, history),
        choices: Vec::new(),
        lemmas: Vec::new(),
        bytes: 0,
        dead_ends_left: dead_ends_max,
        budget,
    };
    let keys = versions.chunk_by(|a, b| a.key == b.key);
    let mut keys: Vec<Vec<&Version>> = keys.map(|key| key.iter().collect()).collect();
    let mut keys_of = vec![SmallVec::<[u32; 4]>::new(); events.graph.nodes()];
    for (versions, key) in keys.iter().zip(0..) {
        let users = versions.iter().flat_map(|v| v.readers.iter().chain([&v.writer]));
        users.for_each(|&txn| keys_of[txn as usize].push(key));
    }

    let mut queue: VecDeque<usize> = (0..keys.len()).collect();
    let mut is_due = vec![true; keys.len()];
    while let Some(key) = queue.pop_front() {
        budget.check_time()?;
        is_due[key] = false;
        keys[key].sort_by_key(|version| solver.schedule.place(events.commit(version.writer)));
        for &[a, b] in keys[key].array_windows() {
            if solver.holds([a, b]) || solver.holds([b, a]) {
                continue;
            }
            if let Some(lemma) = solver.settle([a, b])? {
                return Ok(Answer::Refuted(proof_of(lemma, solver.lemmas)));
            }
            // Settling may end in undoing some other choice, and leave this pair as it was.
            let moved = solver.schedule.moved.drain(..);
            let touched = moved.flat_map(|event| &keys_of[events.node(event) as usize]);
            for key in touched.map(|&key| key as usize).chain([key]) {
                if !std::mem::replace(&mut is_due[key], true) {
                    queue.push_back(key);
                }
            }
        }
    }
    Ok(Answer::Ordered)
}

/// The second write follows the first, and all who read the first.
fn consequences(events: Events, [first, second]: Pair) -> impl Iterator<Item = (Event, Event)> {
    let readers = first.readers.iter().filter(|&&reader| reader != second.writer);
    let missed = readers.map(move |&reader| events.ends(reader, second.writer, Kind::ReadWrite));
    std::iter::once(events.ends(first.writer, second.writer, Kind::WriteWrite)).chain(missed)
}

impl<'a> Solver<'a> {
    fn holds(&self, pair: Pair) -> bool {
        let place = |event| self.schedule.place(event);
        consequences(self.events, pair).all(|(from, to)| place(from) < place(to))
    }

    /// Orders a pair, or reverses a guess that prevents it. Gives a lemma if nothing can be done.
    fn settle(&mut self, mut pair: Pair<'a>) -> Result<Option<usize>, Limit> {
        self.budget.allow(self.bytes)?;
        let Err(mut against) = self.choose(pair) else { return Ok(None) };
        loop {
            self.dead_ends_left = self.dead_ends_left.checked_sub(1).ok_or(Limit::Effort)?;
            self.budget.allow(self.bytes)?;
            let mut dead_end = match self.choose([pair[1], pair[0]]) {
                Ok(tag) => {
                    for &earlier in &against.choices {
                        self.choices[earlier as usize].dependents.push(tag);
                    }
                    self.bytes += 4 * size_of_val(&against.choices[..]);
                    self.choices[tag as usize].reason = Some(against);
                    return Ok(None);
                }
                Err(also) => combine(&mut self.lemmas, pair, [&against, &also]),
            };
            let guess = loop {
                self.bytes += 2 * size_of::<Lemma>();
                let Some(latest) = dead_end.choices.pop() else { return Ok(Some(dead_end.lemma)) };
                let Choice { pair, reason, .. } = &self.choices[latest as usize];
                let Some(reason) = reason else { break latest };
                dead_end = combine(&mut self.lemmas, *pair, [&dead_end, reason]);
            };
            self.undo(guess);
            (pair, against) = (self.choices[guess as usize].pair, dead_end);
        }
    }

    /// Adds the edges of one order, or says which other choices it forms a cycle with.
    fn choose(&mut self, pair: Pair<'a>) -> Result<Tag, DeadEnd> {
        let tag = self.choices.len() as Tag;
        self.choices.push(Choice { pair, reason: None, dependents: Vec::new(), stands: true });
        self.bytes += 2 * size_of::<Choice>() + 16 * pair[0].readers.len();
        let mut edges = consequences(self.events, pair);
        let Err(hops) = edges.try_for_each(|(from, to)| self.schedule.add(from, to, tag)) else {
            return Ok(tag);
        };
        self.undo(tag);
        let mut choices = BTreeSet::new();
        let steps = hops.into_iter().map(|hop| match hop {
            Hop::Fixed(step) => step,
            Hop::Added { from, tag } => {
                choices.insert(tag);
                let ([first, second], from) =
                    (self.choices[tag as usize].pair, self.events.node(from));
                let kind = if from == first.writer { Kind::WriteWrite } else { Kind::ReadWrite };
                Step {
                    from,
                    to: second.writer,
                    kind,
                    key: first.key,
                    supposing: Some(first.writer),
                }
            }
        });
        let cycle = walk::without_hubs(&steps.collect::<Vec<_>>());
        self.bytes += 2 * (size_of::<Lemma>() + size_of_val(&cycle[..]));
        self.lemmas.push(Lemma::Cycle(cycle));
        self.choices.pop();
        choices.remove(&tag);
        Err(DeadEnd { lemma: self.lemmas.len() - 1, choices: choices.into_iter().collect() })
    }

    fn undo(&mut self, tag: Tag) {
        let mut to_undo = vec![tag];
        while let Some(tag) = to_undo.pop() {
            let choice = &mut self.choices[tag as usize];
            if std::mem::take(&mut choice.stands) {
                choice.reason = None;
                to_undo.append(&mut choice.dependents);
                consequences(self.events, choice.pair)
                    .for_each(|(from, _)| self.schedule.remove(from, tag));
            }
        }
    }
}

/// Joins what rules out a pair's order with what rules out its reverse.
fn combine(lemmas: &mut Vec<Lemma>, pair: Pair, cases: [&DeadEnd; 2]) -> DeadEnd {
    let mut choices = [&cases[0].choices[..], &cases[1].choices].concat();
    choices.sort();
    choices.dedup();
    let (writers, cases) = (pair.map(|version| version.writer), cases.map(|case| case.lemma));
    lemmas.push(Lemma::EitherOrder { key: pair[0].key, writers, cases });
    DeadEnd { lemma: lemmas.len() - 1, choices }
}

/// The lemmas that the `last` lemma rests on, numbered afresh.
fn proof_of(last: usize, lemmas: Vec<Lemma>) -> Vec<Lemma> {
    let mut is_used = vec![false; lemmas.len()];
    is_used[last] = true;
    for (index, lemma) in lemmas.iter().enumerate().rev() {
        if let (Lemma::EitherOrder { cases, .. }, true) = (lemma, is_used[index]) {
            cases.iter().for_each(|&case| is_used[case] = true);
        }
    }
    let (mut proof, mut numbers) = (Vec::new(), vec![0; lemmas.len()]);
    for (index, mut lemma) in lemmas.into_iter().enumerate().filter(|(i, _)| is_used[*i]) {
        if let Lemma::EitherOrder { cases, .. } = &mut lemma {
            *cases = cases.map(|case| numbers[case]);
        }
        numbers[index] = proof.len();
        proof.push(lemma);
    }
    proof
}
