//! The state is the queue, of the values that the core names.

use foldhash::HashSet;

use crate::{
    history::ValueId,
    linearizability::verify::{
        Answer, Case,
        orders::{Move, Object},
    },
};

/// `None` stands for any value that no dequeue returned.
type Item = Option<ValueId>;

#[derive(PartialEq, Eq, Hash)]
enum Action {
    Push(Item),
    Pop(ValueId),
    PopAny,
    IsEmpty,
}

/// Taking every call on one value out of a legal order leaves it legal. So does taking out an
/// enqueue whose value nobody got, with the unanswered dequeue that took it.
pub fn has_order(case: &Case) -> Answer {
    // A queue has no state that allows all that any other allows.
    let facts = Case { needs_past: true, ..case.clone() }.facts();
    let dequeues = case.all_facts().filter(|fact| fact.name == "dequeue");
    let returned: HashSet<_> = dequeues.map(|fact| fact.output).collect();
    let due = facts.iter().filter(|fact| fact.is_due);
    let named: HashSet<_> =
        due.map(|fact| if fact.name == "enqueue" { fact.input } else { fact.output }).collect();

    let mut moves = Vec::new();
    for fact in &facts {
        let (action, may_help) = match (fact.name, fact.input, fact.output) {
            ("enqueue", value, _) if !returned.contains(&value) => (Action::Push(None), false),
            ("enqueue", value, _) => (Action::Push(Some(value)), named.contains(&value)),
            _ if !fact.is_answered => (Action::PopAny, true),
            (_, _, ValueId::NULL) => (Action::IsEmpty, false),
            (_, _, value) => (Action::Pop(value), named.contains(&value)),
        };
        if fact.is_due || may_help {
            moves.push(Move::new(fact, action));
        }
    }
    let step = |queue: &Vec<Item>, action: &Action| match *action {
        Action::Push(item) => Some(queue.iter().copied().chain([item]).collect()),
        Action::Pop(value) => queue.strip_prefix(&[Some(value)]).map(<[_]>::to_vec),
        Action::PopAny => queue.get(1..).map(<[_]>::to_vec),
        Action::IsEmpty => queue.is_empty().then(Vec::new),
    };
    let heap_bytes = |queue: &Vec<Item>| size_of_val(&queue[..]);
    Object { start: Vec::new(), step: &step, heap_bytes: &heap_bytes }.has_order(&moves, case.meter)
}
