//! A first-in, first-out queue that starts empty.

mod repeats;
mod unique;

use foldhash::HashSet;
use repeats::Guess;

use crate::{
    Error, History,
    budget::Meter,
    history::ValueId,
    linearizability::{
        explain::Finding,
        machine::{Call, Claim, Machine, Object, Shortcut, decode_calls},
        verify::{self, Answer, Case, models},
    },
};

pub const BLIND_SPOTS: &[&str] =
    &["A lost value shows only if a later value is dequeued, or the queue is found empty."];

/// Stands for every value that no dequeue returned, since nothing tells such values apart.
const UNSEEN: ValueId = ValueId::NULL;

/// The work that may go into confirming a defect that rests on a guess.
const WORK_PER_GUESS: usize = 1 << 20;

pub struct Queue;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Action {
    Enqueue(ValueId),
    Dequeue(ValueId),
    FindEmpty,
    /// A dequeue of unknown outcome.
    Discard,
}

pub fn decode(history: &History, rows: &[u32]) -> Result<Object<Queue>, Error> {
    let mut seen = HashSet::default();
    let mut calls = decode_calls(history, rows, |record| {
        Ok(Some(match record.name {
            "enqueue" if record.input == ValueId::NULL => {
                return Err("enqueues null, which stands for an empty queue".to_owned());
            }
            "enqueue" => Action::Enqueue(record.input),
            "dequeue" if !record.is_answered => Action::Discard,
            "dequeue" if record.output == ValueId::NULL => Action::FindEmpty,
            "dequeue" => {
                seen.insert(record.output);
                Action::Dequeue(record.output)
            }
            "drain" => {
                return Err(
                    "is a drain, which only no-lost-ack and exactly-once can judge".to_owned()
                );
            }
            _ => return Err(record.wrong_type("enqueue and dequeue")),
        }))
    })?;
    for call in &mut calls {
        if matches!(call.action, Action::Enqueue(value) if !seen.contains(&value)) {
            call.action = Action::Enqueue(UNSEEN);
        }
    }
    Ok(Object { machine: Queue, calls })
}

impl Machine for Queue {
    type State = Vec<ValueId>;
    type Action = Action;

    fn initial(&self) -> Vec<ValueId> {
        Vec::new()
    }

    fn step(&self, queue: &Vec<ValueId>, action: &Action) -> Option<Vec<ValueId>> {
        match (*action, queue.split_first()) {
            (Action::Enqueue(value), _) => Some([queue, &[value][..]].concat()),
            (Action::Dequeue(value), Some((head, rest))) if value == *head => Some(rest.to_vec()),
            (Action::Discard, Some((_, rest))) => Some(rest.to_vec()),
            (Action::FindEmpty, None) => Some(Vec::new()),
            _ => None,
        }
    }

    fn verifier_finds_order(&self, case: Case) -> Answer {
        models::queue::has_order(&case)
    }

    fn is_read_only(&self, action: &Action) -> bool {
        *action == Action::FindEmpty
    }

    /// Taking all calls on some values out of a legal order leaves it legal.
    fn bears_on(&self, core: &HashSet<&Action>, other: &Action) -> bool {
        match *other {
            Action::Enqueue(UNSEEN) => false,
            Action::Enqueue(value) | Action::Dequeue(value) => {
                core.contains(&Action::Enqueue(value)) || core.contains(&Action::Dequeue(value))
            }
            Action::FindEmpty | Action::Discard => true,
        }
    }

    fn heap_bytes(&self, queue: &Vec<ValueId>) -> usize {
        size_of_val(&queue[..])
    }

    fn shortcut(&self, calls: &[Call<Action>], history: &History, meter: &Meter) -> Shortcut {
        let Some(defects) = unique::defects(calls, history) else {
            return guess(calls, history, meter);
        };
        let (mut confirmed, mut unconfirmed) = (Vec::new(), None);
        for (core, finding) in defects {
            let case = Claim::new(core, true).to_case(calls, history, meter);
            match verify::accept(self.verifier_finds_order(case)) {
                Ok(()) => confirmed.push(finding),
                Err(why) => unconfirmed = Some(why),
            }
        }
        unconfirmed.filter(|_| confirmed.is_empty()).map_or(Ok(Some(confirmed)), Err)
    }
}

fn guess(calls: &[Call<Action>], history: &History, meter: &Meter) -> Shortcut {
    let mut guess = Guess::new(calls);
    while let Some(defects) =
        guess.unique_calls().and_then(|calls| unique::defects(&calls, history))
    {
        meter.spend(8 * calls.len())?;
        let Some((core, finding)) = defects.into_iter().next() else { return Ok(Some(Vec::new())) };
        let guessed = guess.guessed_calls(&core);
        let claim = Claim::new([&core[..], &guessed].concat(), true);
        let trial = Meter::new(meter.budget, WORK_PER_GUESS);
        let has_order = Queue.verifier_finds_order(claim.to_case(calls, history, &trial));
        meter.spend(WORK_PER_GUESS - trial.left())?;
        match has_order {
            Ok(false) if guessed.is_empty() => return Ok(Some(vec![finding])),
            Ok(false) => return Ok(Some(vec![Finding::of_claim(&Queue, calls, &claim, history)])),
            Ok(true) if guess.revise(&core) => {}
            _ => break,
        }
    }
    Ok(None)
}
